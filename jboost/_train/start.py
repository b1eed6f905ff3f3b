"""From a problem to the state before its first round: places the data, bins it, and finds the intercept."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._base.settings import PerRound, capacity_of
from jboost._config.params import Params
from jboost._config.plan import Config, Plan, Rules, TreeCapacity, learning_rates, metrics_of, on_host
from jboost._data.placement import place_table
from jboost._data.sources import Source
from jboost._jax.checks import Report, require
from jboost._jax.host import fetch, on_host_if_cheap
from jboost._jax.transforms import is_compiling, is_traced
from jboost._kernels.backend import Backend
from jboost._kernels.runtime.device import Device
from jboost._kernels.tables import BinMatrix, Table
from jboost._model.model import Model, Sizes
from jboost._programs.capacity import SMALL_TABLE, margin_capacity, round_up
from jboost._programs.keys import is_built_in
from jboost._train.assembly import ModelSpec
from jboost._train.continuing import add_rounds, check_continuable, earlier_sums
from jboost._train.dropout import Dropout, with_trees_of
from jboost._train.early_stopping import Best
from jboost._train.evaluation import Evaluation
from jboost._train.first_margins import FirstMargins, check_direction, first_margins, first_margins_of_set, row_margins
from jboost._train.memory import check_proportion
from jboost._train.optimizer import RowOptimizer
from jboost._train.problem import Problem
from jboost._train.state import Carry, Training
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


def start(problem: Problem, *, eager: bool, prepare: Callable[[Training, Carry], Any] = lambda *_: None) -> Start:
    """Does all that comes before the first round.

    Args:
        problem: From `read_problem`.
        eager: Whether sizes are rounded up to the capacity of their size class. On a mesh, only those of trees are.
        prepare: Is given the shapes of the result, while the programs that compute it may still be compiling.
    """
    params, backend, earlier = problem.params, problem.backend, problem.init_model
    padded = eager and problem.source.layout.mesh is None
    source = problem.source.place(backend, padded)
    binning = source.start_binning(problem.targets.weights, params.max_bin, backend, padded)
    bins: BinMatrix = binning.shapes

    first_round = np.int32(0) if earlier is None else on_host_if_cheap(earlier.n_rounds)
    best_round = np.int32(-1) if earlier is None else on_host_if_cheap(earlier.best_round)
    device, names = backend.device if eager else None, tuple(problem.sets)
    held_out = {name: evaluation.targets for name, evaluation in problem.sets.items()}
    config, spec, report = configure(params, problem.key, source, problem.targets, held_out, bins, first_round, device)
    objective, outputs = config.objective, config.plan.outputs
    if (capacity := problem.capacity) is not None:
        spec = dataclasses.replace(spec, capacity=capacity)
        message = f"The model would have {{value}} rounds, but its capacity is {capacity}. Give fit a larger capacity."
        report += require(config.end_round <= capacity, config.end_round, message)
    check_proportion(
        params, spec.sizes._replace(rounds=capacity or spec.sizes.rounds), source.layout.rows, source.schema.n_features
    )
    if earlier is not None:
        check_continuable(earlier, objective, config.plan)
    rates = learning_rates(params, first_round)
    report += problem.report + check_rates(params, rates)
    constraints = Constraints.of(params, source.schema, bins.shape[1])

    # A user's function sees exactly the user's rows.
    max_rows = bins.shape[0] if padded and is_built_in(objective) and problem.optimizer is None else None
    is_cheap = objective._by_row and not isinstance(objective, RefitsLeaves)
    targets = place_targets(problem.targets, max_rows, config.plan, is_cheap, backend)
    sets = tuple(_place_set(evaluation, config, padded, backend) for evaluation in problem.sets.values())

    base_score = params.base_score if earlier is None else None
    static = dict(outputs=outputs, backend=backend)
    jobs = [first_margins.submit(objective, targets, base_score, from_labels=earlier is None, **static)]
    jobs += [first_margins_of_set.submit(objective, config.metrics, s.targets, **static) for s in sets]

    # An earlier model's thresholds need not be cuts of these bins, so its trees are dropped on the values.
    table = source.table if config.plan.terms or (config.plan.dropout and earlier is not None) else None
    learned = objective._first_biases(), first_dropout(spec, earlier, config.plan, bins, table, eager)

    def assembled(bins: BinMatrix, own: FirstMargins, *others: FirstMargins) -> tuple[Training, Carry]:
        intercept = own.intercept if earlier is None else earlier.intercept
        eval_sums, best = tuple(other.sums for other in others), Best.before(best_round, config)
        training = Training(config, constraints, bins, targets, sets, intercept, table)
        return training, Carry(own.sums, eval_sums, first_round, np.int32(-1), best, None, *learned)

    if problem.optimizer is None and not is_traced(config):  # a user's function may have closed over a tracer
        prepare(*assembled(bins, *(job.shapes for job in jobs)))
    own, *others = (job.result() for job in jobs)  # first, so that the host reads their checks while the device bins
    reports = [own.report, *(other.report.about(f"{name}'s ") for name, other in zip(names, others))]
    training, carry = assembled(binning.result(), own, *others)
    if earlier is not None:
        carry, cuts_report = _with_earlier_trees(carry, earlier, training, source, backend)
        reports.append(cuts_report)
    if problem.optimizer is not None:
        margins = row_margins(carry.sums, training.intercept, targets.base_margin, backend=backend)
        carry = carry._replace(optimizer=RowOptimizer.of(problem.optimizer, margins))
    if params.early_stopping_rounds:
        reports.append(check_direction(objective, config.metrics[-1], sets[-1].targets, training.intercept, backend))
    if not is_traced(reports):
        reports, _ = fetch((reports, own.intercept))  # the model needs the intercept, and one wait serves both
    return Start(training, carry, rates, spec, sum(reports, report))


def first_dropout(
    spec: ModelSpec, earlier: Model | None, plan: Plan, bins: BinMatrix, table: Table | None, eager: bool
) -> Dropout | None:
    if plan.dropout is None:
        return None
    grown = spec.sizes._replace(nodes=plan.tree.nodes, bitset_words=bins.bitset_words)
    sizes = dataclasses.replace(spec, sizes=grown).sizes_after(earlier)
    sizes = sizes._replace(rounds=round_up(sizes.rounds, minimum=64) if eager else sizes.rounds)
    return Dropout.empty(sizes, table is None, np if eager else jnp)


def _with_earlier_trees(
    carry: Carry, earlier: Model, training: Training, source: Source, backend: Backend
) -> tuple[Carry, Report]:
    layout = training.targets.layout
    if source.table is None:
        sums, report = add_rounds(carry.sums, earlier, np.int32(0), training.bins, layout=layout, backend=backend)
    else:
        sums, report = earlier_sums(earlier, source.table, layout, backend), Report()
    eval_sums = tuple(earlier_sums(earlier, s.table, s.targets.layout, backend) for s in training.sets)
    dropout = carry.dropout and with_trees_of(carry.dropout, earlier, training.bins)
    return carry._replace(sums=sums, eval_sums=eval_sums, dropout=dropout), report


def configure(
    params: Params,
    key: Array,
    source: Source,
    targets: Targets,
    sets: dict[str, Targets],
    bins: BinMatrix,
    first_round: Any,
    device: Device | None,
) -> tuple[Config, ModelSpec, Report]:
    """Given a device, the trees get the capacity of their size class on it. Without one they get just enough."""
    objective, schema = on_host(params._objective()), source.schema
    metrics = on_host(metrics_of(params, objective)) if sets else ()
    report = sum((settings._report() for settings in (params, objective, *metrics)), Report())
    outputs = objective.n_outputs(targets.labels.shape)
    _check_overrides(objective, metrics)
    objective, metrics = as_now(objective, metrics, targets, sets.values())
    objective._check_use((source.layout.rows, *targets.labels.shape[1:]))
    tree = TreeCapacity.of(params, source.layout.rows)
    plan = Plan.of(params, tree, outputs, schema.n_features)
    plan = plan if device is None else plan.rounded_up(bins.n_cells, device)
    rules = Rules.of(params, objective, tree, schema, bins.shape[1])
    config = Config.of(params, objective, metrics, rules, key, first_round, plan)
    sizes = Sizes(
        capacity_of(params.n_rounds),
        outputs,
        plan.parallel,
        tree.nodes,
        schema.bitset_words,
        plan.terms,
        plan.is_vector,
    )
    labels = tuple(metric.label for metric in metrics)
    return config, ModelSpec(sizes, schema, tuple(sets), labels, targets.base_margin is not None), report


def as_now(
    objective: Objective, metrics: tuple[Metric, ...], targets: Targets, held_out: Iterable[Targets]
) -> tuple[Objective, tuple[Metric, ...]]:
    """Mark a user's objective and metrics with what they do now, so that no program of an earlier call runs."""
    objective, shapes = objective._as_now(*targets.shapes), [own.shapes for own in held_out]
    return objective, tuple(metric._as_now(objective, shapes) for metric in metrics)


def _check_overrides(objective: Objective, metrics: tuple[Metric, ...]) -> None:
    """A fit never calls the methods that read and check a user's arrays."""
    if type(objective).gradients is not Objective.gradients:
        raise TypeError(
            f"{type(objective).__name__} overrides gradients, which a fit does not call. Override row_gradients, or "
            "pass a function of all rows to jboost.objectives.from_gradients."
        )
    for metric in metrics:
        if type(metric).__call__ is not Metric.__call__:
            raise TypeError(
                f"{type(metric).__name__} overrides __call__, which a fit does not call. Override row_scores, or "
                "pass a function of all rows to jboost.metrics.from_function."
            )


def check_rates(params: Params, rates: Array) -> Report:
    """Those of a schedule. `Params` checks the others."""
    if not callable(params.learning_rate):
        return Report()
    return Params._kind("learning_rate").check("learning_rate", PerRound(rates))


def place_targets(targets: Targets, max_rows: int | None, plan: Plan, is_cheap: bool, backend: Backend) -> Targets:
    """Puts them on the device, padded to their size class but to at most `max_rows`. None means no padding."""
    if targets.layout.mesh is not None:
        return targets
    if max_rows is None:
        return jax.tree.map(lambda x: x if isinstance(x, Array) or is_compiling() else jax.device_put(x), targets)
    rows = targets.layout.rows
    is_small = max_rows == round_up(max_rows) and rows * 8 * plan.margins <= SMALL_TABLE
    return targets.padded(
        min(max_rows, margin_capacity(rows, plan.margins, backend.device, is_cheap)) if is_small else max_rows, backend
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
