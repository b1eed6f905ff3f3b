"""From a problem to the state before its first round: places the data, bins it, and finds the intercept."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._base.settings import PerRound, capacity_of, value_of
from jboost._config.params import Params
from jboost._config.plan import CELL_BYTES, Config, Plan, Rules, TreeCapacity, learning_rates, metrics_of, on_host
from jboost._data.arrays import by_row
from jboost._data.placement import place_table
from jboost._data.sources import Source
from jboost._jax.checks import Report, require
from jboost._jax.host import fetch, on_host_if_cheap
from jboost._jax.transforms import is_compiling, is_traced
from jboost._kernels.backend import Backend
from jboost._kernels.runtime.device import Device
from jboost._kernels.tables import BinMatrix
from jboost._model.model import Sizes
from jboost._predict.predict import with_start
from jboost._programs.capacity import SMALL_TABLE, margin_capacity, round_up
from jboost._programs.keys import is_built_in
from jboost._programs.program import Program
from jboost._train.assembly import ModelSpec
from jboost._train.continuing import add_rounds, check_continuable, earlier_sums
from jboost._train.early_stopping import Best
from jboost._train.evaluation import Evaluation
from jboost._train.optimizer import RowOptimizer
from jboost._train.problem import Problem
from jboost._train.round import Carry, Training
from jboost._train.targets import Targets
from jboost._tree.constraints import Constraints
from jboost.metrics import Metric
from jboost.objectives import Objective
from jboost.objectives._quantile import RefitsLeaves


class Start(NamedTuple):
    training: Training
    carry: Carry
    rates: Array  # float32[rounds]
    spec: ModelSpec
    report: Report  # on the input


def start(
    problem: Problem, *, padded: bool, rounded: bool, prepare: Callable[[Training, Carry], Any] = lambda *_: None
) -> Start:
    """
    Args:
        padded: Whether tables and labels get the capacity of their class.
        rounded: Whether trees do.
        prepare: Is told the shapes of the result, while the programs that compute it may still be compiling.
    """
    params, backend, earlier = problem.params, problem.backend, problem.init_model
    source = problem.source.place(backend, padded)
    binning = source.start_binning(problem.targets.weights, params.max_bin, backend, padded)
    bins: BinMatrix = binning.shapes

    first_round, best_round = (
        (np.int32(0), np.int32(-1))
        if earlier is None
        else map(on_host_if_cheap, (earlier.n_rounds, earlier.best_round))
    )
    config, spec, report = configure(
        params,
        problem.key,
        source,
        problem.targets,
        tuple(problem.sets),
        bins,
        first_round,
        backend.device if rounded else None,
    )
    if earlier is not None:
        check_continuable(earlier, config.objective, config.plan)
    rates = learning_rates(params, first_round)
    report += check_rates(params, rates)

    # A user's function sees exactly the user's rows.
    is_cheap = config.objective._by_row and not isinstance(config.objective, RefitsLeaves)
    pad_targets = padded and is_built_in(config.objective) and problem.optimizer is None
    targets = place_targets(problem.targets, bins.shape[0] if pad_targets else None, config.plan, is_cheap, backend)
    sets = tuple(_place_set(evaluation, config, padded, backend) for evaluation in problem.sets.values())
    base_score = params.base_score if earlier is None else None
    own = first_margins.submit(
        config.objective, targets, base_score, outputs=config.plan.outputs, from_labels=earlier is None, backend=backend
    )
    others = [
        _first_margins_of_set.submit(
            config.objective, config.metrics, s.targets, outputs=config.plan.outputs, backend=backend
        )
        for s in sets
    ]
    constraints = Constraints.of(params, source.schema, bins.shape[1])

    def assembled(bins: BinMatrix, own: Any, others: list[Any]) -> tuple[Training, Carry]:
        carry = Carry(
            own[0], tuple(sums for sums, _ in others), first_round, np.int32(-1), Best.before(best_round, config), None
        )
        return Training(
            config, constraints, bins, targets, sets, own[1] if earlier is None else earlier.intercept
        ), carry

    if problem.optimizer is None:
        prepare(*assembled(bins, own.shapes, [job.shapes for job in others]))
    # The checks run first, so that the host can read them while the device bins.
    reports = [own.result()[2], *(job.result()[1].about(f"{name}'s ") for name, job in zip(problem.sets, others))]
    training, carry = assembled(binning.result(), own.result(), [job.result() for job in others])
    if earlier is not None:
        if source.table is None:
            sums, cuts_report = add_rounds(
                carry.sums, earlier, np.int32(0), training.bins, layout=targets.layout, backend=backend
            )
            reports.append(cuts_report)
        else:
            sums = earlier_sums(earlier, source.table, targets.layout, backend)
        carry = carry._replace(
            sums=sums, eval_sums=tuple(earlier_sums(earlier, s.table, s.targets.layout, backend) for s in sets)
        )
    if problem.optimizer is not None:
        carry = carry._replace(
            optimizer=_first_optimizer(
                carry.sums, training.intercept, targets.base_margin, optimizer=problem.optimizer, backend=backend
            )
        )
    return Start(training, carry, rates, spec, sum(reports if is_traced(reports) else fetch(reports), report))


def configure(
    params: Params,
    key: Array,
    source: Source,
    targets: Targets,
    set_names: tuple[str, ...],
    bins: BinMatrix,
    first_round: Any,
    device: Device | None,
) -> tuple[Config, ModelSpec, Report]:
    """The trees get the capacity of their class on a device, or without one just enough."""
    objective, schema = on_host(params._objective()), source.schema
    metrics = on_host(metrics_of(params, objective)) if set_names else ()
    report = sum((settings._report() for settings in (params, objective, *metrics)), Report())
    outputs = objective.n_outputs(targets.labels.shape)
    tree = TreeCapacity.of(params, source.layout.rows)
    plan = Plan(tree, outputs, params.num_parallel_tree, params.sampling_method)
    if device is not None:
        plan = dataclasses.replace(plan, tree=tree.rounded_up(plan.trees * bins.n_cells * CELL_BYTES, device))
    rules = Rules.of(params, objective, tree, schema.n_features, bins.shape[1])
    end_round = first_round + value_of(params.n_rounds)
    patience = value_of(params.early_stopping_rounds or 0)
    sizes = Sizes(capacity_of(params.n_rounds), outputs, plan.parallel, tree.nodes, schema.bitset_words)
    config = Config(objective, metrics, rules, params.subsample, key, end_round, patience, plan)
    return config, ModelSpec(sizes, schema, set_names, tuple(metric.label for metric in metrics)), report


def check_rates(params: Params, rates: Array) -> Report:
    """Those of a schedule. `Params` checks the others."""
    return (
        Params._kind("learning_rate").check("learning_rate", PerRound(rates))
        if callable(params.learning_rate)
        else Report()
    )


def place_targets(targets: Targets, max_rows: int | None, plan: Plan, is_cheap: bool, backend: Backend) -> Targets:
    """With the capacity of their class, within `max_rows`, or without that as they are."""
    if targets.layout.mesh is not None:
        return targets
    if max_rows is None:
        return jax.tree.map(lambda x: x if isinstance(x, Array) or is_compiling() else jax.device_put(x), targets)
    rows = targets.layout.rows
    is_small = max_rows == round_up(max_rows) and rows * 8 * plan.trees <= SMALL_TABLE
    return targets.padded(
        min(max_rows, margin_capacity(rows, plan.trees, backend.device, is_cheap)) if is_small else max_rows, backend
    )


def _place_set(evaluation: Evaluation, config: Config, padded: bool, backend: Backend) -> Evaluation:
    table, layout = evaluation.table, evaluation.targets.layout
    if layout.mesh is None:
        table = place_table(table, layout, backend, padded=padded)
    pad = padded and is_built_in((config.objective, config.metrics))
    is_cheap = all(metric._by_row for metric in config.metrics)
    return Evaluation(
        table, place_targets(evaluation.targets, table.shape[0] if pad else None, config.plan, is_cheap, backend)
    )


@Program
def first_margins(
    objective: Objective,
    targets: Targets,
    base_score: Array | None,
    *,
    outputs: int,
    from_labels: bool,
    backend: Backend,
) -> tuple[Array, Array, Report]:
    """The sums of no trees, the intercept, and checks of the targets."""
    objective, base_score = lax.optimization_barrier((objective, base_score))  # a constant would round differently
    report, intercept = targets.report(objective), jnp.zeros(outputs, jnp.float32)
    if targets.base_margin is None and base_score is not None:
        if base_score.shape not in ((), (1,), (outputs,)):
            raise ValueError(
                f"base_score has shape {base_score.shape}, but must be one number, or one for each of {outputs} outputs"
            )
        scores = jnp.broadcast_to(base_score, (outputs,))
        intercept = objective.link(scores)
        message = f"base_score must be a prediction that {objective.name} can make, but is {{value}}"
        report += require(jnp.isfinite(intercept), scores, message)
    elif targets.base_margin is None and from_labels:
        intercept = jnp.broadcast_to(targets.intercept(objective), (outputs,))
    return _no_sums(targets, outputs), *targets.layout.copy((intercept, report))


@Program
def _first_margins_of_set(
    objective: Objective, metrics: tuple[Metric, ...], targets: Targets, *, outputs: int, backend: Backend
) -> tuple[Array, Report]:
    return _no_sums(targets, outputs), targets.layout.copy(Evaluation(None, targets).report(objective, metrics))


def _no_sums(targets: Targets, outputs: int) -> Array:
    return targets.layout.keep(jnp.zeros((outputs, targets.layout.room), jnp.float32), axis=1)


@Program
def _first_optimizer(
    sums: Array, intercept: Array, base_margin: Array | None, *, optimizer: Any, backend: Backend
) -> RowOptimizer:
    return RowOptimizer.of(optimizer, by_row(with_start(sums, intercept, base_margin)))
