"""Takes a problem to the state before its first round: it places the data, bins it, and finds the intercept."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jboost._base.settings import UpTo, capacity_of
from jboost._common.arrays import pad_axis
from jboost._common.threads import limited_threads
from jboost._config.params import Params
from jboost._config.plan import Plan, TreeCapacity
from jboost._data.binning.placement import place_table
from jboost._distributed.layout import Layout
from jboost._forest.sizes import Sizes
from jboost._jax.checks import Report, require
from jboost._jax.host import on_host_if_cheap
from jboost._kernels.tables import BinMatrix, Table
from jboost._programs.program import Job
from jboost._train.config import Config, Hyperparameters
from jboost._train.continuing import check_continuable, with_earlier_trees
from jboost._train.evaluation import Evaluation
from jboost._train.problem import Problem
from jboost._train.runner.assembly import ModelSpec
from jboost._train.runner.early_stopping import Best
from jboost._train.runner.first_margins import (
    FirstMargins,
    check_direction,
    first_margins,
    first_margins_of_set,
    row_margins,
)
from jboost._train.runner.members import Members
from jboost._train.runner.memory import check_proportion
from jboost._train.runner.optimizer import RowOptimizer
from jboost._train.runner.recorders import Recorder
from jboost._train.runner.run import compile_ahead
from jboost._train.runner.state import Carry, Run, Training
from jboost._train.targets import Targets
from jboost._tree.constraints import Constraints
from jboost.objectives._quantile import RefitsLeaves

NEVER = np.int32(2**31 - 1)  # a patience that never runs out


class Binned(NamedTuple):
    """A problem's training table, on its devices and on its way to bins. All members share it."""

    table: Table | None  # the values, unless they came as bins or in chunks
    bins: Job

    @classmethod
    def of(cls, problem: Problem) -> Self:
        backend, is_padded = problem.placement.backend, problem.placement.pads_rows
        with limited_threads(problem.params.nthread):
            source = problem.source.place(backend, is_padded)
            bins = source.start_binning(problem.targets.weights, problem.params.max_bin, backend, is_padded)
        return cls(source.table, bins)


def start(
    problem: Problem,
    recorder: Recorder,
    members: Members | None = None,
    grid: Params | None = None,
    binned: Binned | None = None,
) -> tuple[Run, Carry, Report]:
    """Do all that comes before the first round. Return the run, its first carry, and each member's checks on the input.

    Args:
        problem: From `read_problem`.
        recorder: What the rounds are going to keep, so that their loop can compile meanwhile.
        members: The batch of fits. By default, there is one fit on all rows.
        grid: The parameters of the members, if they have a grid's axis. The problem's own are its first.
        binned: The problem's table, if an earlier run has binned it.
    """
    placement, params, earlier = problem.placement, problem.params, problem.init_model
    backend, schema, binned = placement.backend, problem.source.schema, binned or Binned.of(problem)
    bins: BinMatrix = binned.bins.shapes
    spec, tree, plan = _plan(problem, bins)

    def of_grid_point(hyperparameters: Hyperparameters) -> tuple[Config, Any, Any, Report]:
        config = hyperparameters.config(plan, tree, schema, bins.shape[1])
        base_score = hyperparameters.params.base_score if earlier is None else None
        return config, base_score, hyperparameters.rates, hyperparameters.check()

    config, base_score, rates, report = problem.map_grid(of_grid_point, grid)
    members = members or Members()
    if members.stop_together:  # the best round is wanted even without early stopping
        config = dataclasses.replace(config, patience=placement.xp.where(config.patience > 0, config.patience, NEVER))
    report = members.repeat(report, by_grid=True) + members.repeat(problem.report + _check_capacity(config, spec))

    targets, sets = _place_rows(problem, plan, bins)
    members = _placed(members, bins, targets.layout)
    options: dict[str, Any] = dict(outputs=plan.outputs, backend=backend)
    is_new = earlier is None
    jobs = [first_margins.submit(config.objective, base_score, targets, members, from_labels=is_new, **options)]
    for evaluation in (dataclasses.replace(x, table=None) for x in sets):
        jobs.append(first_margins_of_set.submit(config.objective, config.metrics, evaluation, members, **options))

    # An earlier model's thresholds need not be cuts of these bins, so its trees are walked on the values.
    needs_values = plan.terms or (config.booster.changes_earlier_trees and earlier is not None)
    table, constraints = binned.table if needs_values else None, Constraints.of(params, schema, bins.shape[1])
    first = _first_carry(problem, config, spec, members, bins, table is None)

    def assembled(bins: BinMatrix, own: FirstMargins, *others: FirstMargins) -> tuple[Run, Carry]:
        intercept = own.intercept if earlier is None else earlier.intercept
        training = Training(config, constraints, bins, targets, sets, intercept, table, members)
        may_end_early = bool(params.early_stopping_rounds) or isinstance(params.n_rounds, UpTo)
        run = Run(training, rates, problem.first_round, may_end_early, problem.source.layout.rows, spec, placement)
        # Folds keep no trees, so they keep their best round's sums.
        best = first.best._replace(sums=members.folds and placement.xp.zeros(own.sums.shape, np.float32))
        return run, first._replace(sums=own.sums, eval_sums=tuple(other.sums for other in others), best=best)

    if placement.is_eager and problem.optimizer is None:
        compile_ahead(*assembled(bins, *(job.shapes for job in jobs)), recorder)
    own, *others = (job.result() for job in jobs)  # first, so that the host reads their checks while the device bins
    reports = [own.report, *(other.report.about(f"{name}'s ") for name, other in zip(problem.sets, others))]
    run, carry = assembled(binned.bins.result(), own, *others)
    if earlier is not None:
        carry, cuts_report = with_earlier_trees(carry, earlier, run.training, binned.table, placement)
        carry = carry._replace(booster=config.booster.with_trees(carry.booster, earlier, run.training.bins))
        reports.append(cuts_report)
    if problem.update is not None:
        margins = row_margins(carry.sums, run.training.intercept, targets.base_margin, backend=backend)
        state = problem.optimizer.init(margins)
        carry = carry._replace(optimizer=RowOptimizer(state, np.float32(0), problem.update))
    if (params.early_stopping_rounds or members.stop_together) and not config.metrics[-1]._knows_direction:
        reports.append(check_direction(run.training, backend=backend))
    reports, _ = placement.fetch((reports, own.intercept))  # the model needs the intercept, and one wait serves both
    return run, carry, sum(reports, report)


def _plan(problem: Problem, bins: BinMatrix) -> tuple[ModelSpec, TreeCapacity, Plan]:
    """Find the sizes of the model, of the largest tree that the parameters allow, and of the compiled round."""
    params, source, earlier, placement = problem.params, problem.source, problem.init_model, problem.placement
    tree = TreeCapacity.of(params, source.layout.rows)
    plan = Plan.of(params, tree, problem.outputs, source.schema.n_features)
    sizes = Sizes(
        rounds=capacity_of(params.n_rounds),
        outputs=plan.outputs,
        parallel=plan.parallel,
        nodes=tree.nodes,
        bitset_words=source.schema.bitset_words,
        terms=plan.terms,
        is_vector=plan.is_vector,
    )
    kept_rounds = 1 if problem.has_folds else problem.capacity or sizes.rounds  # folds keep no trees
    check_proportion(params, sizes._replace(rounds=kept_rounds), source.layout.rows, source.schema.n_features)
    if earlier is not None:
        check_continuable(earlier, problem.objective, plan)
    labels = tuple(metric.label for metric in problem.hyperparameters.metrics)
    has_base_margin = problem.targets.base_margin is not None
    spec = ModelSpec(sizes, source.schema, tuple(problem.sets), labels, has_base_margin, problem.capacity)
    return spec, tree, plan.rounded_up(bins.n_cells, placement.backend.device) if placement.is_eager else plan


def _check_capacity(config: Config, spec: ModelSpec) -> Report:
    message = f"The model would have {{value}} rounds, but its capacity is {spec.capacity}. Give fit a larger capacity."
    return Report() if spec.capacity is None else require(config.end_round <= spec.capacity, config.end_round, message)


def _place_rows(problem: Problem, plan: Plan, bins: BinMatrix) -> tuple[Targets, tuple[Evaluation, ...]]:
    """Put the labels and the evaluation sets on the device. A user's function sees exactly the user's rows."""
    placement = problem.placement
    objective = problem.objective
    metrics = problem.hyperparameters.metrics
    pads_training = placement.pads_rows and not objective._is_users
    pads_sets, are_sets_cheap = pads_training and not any(x._is_users for x in metrics), all(x._by_row for x in metrics)
    if problem.has_folds:
        is_padded, is_cheap = pads_sets, objective._by_row and are_sets_cheap
    else:
        is_padded = pads_training and problem.optimizer is None
        is_cheap = objective._by_row and not isinstance(objective, RefitsLeaves)
    targets = problem.targets.placed(
        bins.shape[0] if is_padded else None, plan.tree_outputs, is_cheap, placement.backend
    )

    def placed(evaluation: Evaluation) -> Evaluation:
        table, own = evaluation.table, evaluation.targets
        if evaluation.side:
            return Evaluation(None, targets, side=evaluation.side)
        if own.layout.mesh is None:
            table = place_table(table, own.layout, placement.backend, padded=placement.pads_rows)
        max_rows = table.shape[0] if pads_sets else None
        return Evaluation(table, own.placed(max_rows, plan.tree_outputs, are_sets_cheap, placement.backend))

    return targets, tuple(map(placed, problem.sets.values()))


def _placed(members: Members, bins: BinMatrix, layout: Layout) -> Members:
    """Pad the folds' arrays like the rows and the columns that they pick from, and put them on the device."""
    if (folds := members.folds) is None:
        return members
    train, held = _spread(tuple(pad_axis(x, layout.rows, axis=1) for x in (folds.train, folds.held)), layout)
    mask = None if folds.feature_mask is None else pad_axis(folds.feature_mask, bins.shape[1], axis=1)
    return dataclasses.replace(members, folds=folds._replace(train=train, held=held, feature_mask=mask))


def _spread(by_fold: Any, layout: Layout) -> Any:
    return jax.device_put(by_fold) if layout.mesh is None else jax.jit(layout.spread, static_argnums=1)(by_fold, 1)


def _first_carry(
    problem: Problem, config: Config, spec: ModelSpec, members: Members, bins: BinMatrix, walks_bins: bool
) -> Carry:
    """Make the parts of the first carry that have no rows."""
    earlier = problem.init_model
    as_grown = spec.sizes._replace(nodes=config.plan.tree.nodes, bitset_words=bins.bitset_words)
    sizes = dataclasses.replace(spec, sizes=as_grown).sizes_after(earlier)
    best = Best.before(np.int32(-1) if earlier is None else on_host_if_cheap(earlier.best_round), config)
    carry = Carry(
        sums=None,
        eval_sums=(),
        round=problem.first_round,
        failed_round=np.int32(-1),
        best=best._replace(patience_left=None),
        optimizer=None,
        biases=problem.objective._first_biases(),
        booster=config.booster.init(sizes, walks_bins, problem.placement),
    )
    carry = members.repeat(carry)
    return carry._replace(best=carry.best._replace(patience_left=members.repeat(best.patience_left, by_grid=True)))
