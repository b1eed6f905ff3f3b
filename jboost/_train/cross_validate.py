"""`cross_validate`: a grid of hyperparameters on some folds, as one batch of the runner."""

import itertools
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._base.pickling import public_in
from jboost._base.settings import capacity_of
from jboost._common.arrays import AnyArray, pad_axis
from jboost._common.errors import check_choice, explaining_memory
from jboost._config.params import Params, as_params
from jboost._config.plan import key_data, on_host
from jboost._data.arrays import by_row
from jboost._data.labels.queries import read_queries
from jboost._distributed.entry import entry_point
from jboost._jax.checks import OnError, Report, enforce
from jboost._jax.dependence import depends_on
from jboost._kernels.backend import Backend, BackendName
from jboost._model.margins import add_intercept
from jboost._numerics.exact import per_row
from jboost._programs.program import Program
from jboost._tables.frames import check_indexes
from jboost._train.evaluation import EvalSet, Scores
from jboost._train.folds import check_groups_stay_whole, read_folds
from jboost._train.problem import Problem, read_problem
from jboost._train.progress import ProgressBar
from jboost._train.runner.final_checks import RootMaxima, final_checks
from jboost._train.runner.members import Fold, Members
from jboost._train.runner.recorders import KeepSummaries, RoundSummary
from jboost._train.runner.run import run_rounds
from jboost._train.runner.start import Binned, start
from jboost._train.runner.state import Carry, Run, Training
from jboost._train.statistics.encoding import encode_for_folds, read_labelled, wants_statistics
from jboost.metrics._base import Metric
from jboost.metrics._custom import FunctionMetric
from jboost.objectives._base import Objective

SETS = {"train": "train", "test": "held"}  # the name of each score's set, and the side of the fold that it is
MARGINS_AT_ONCE = 2**27  # over all members and folds; each takes some 30 bytes during a round


@public_in("jboost")
class CrossValidation(NamedTuple):
    """The result of `cross_validate`. For a grid, every array has a leading batch axis.

    Attributes:
        history: `history["train" or "test"][metric]` is `[folds, rounds]`, and NaN for rounds that were not run.
        best_round: By the last metric's mean over the held-out folds, counted from 0.
        best_score: That mean.
        predictions: Each row's, at the best round, from the mean margin of the folds that held it out. NaN if none did.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> result = jboost.cross_validate(stump, X, y, folds=4)
        >>> result.history["test"]["rmse"].shape, result.predictions.shape
        ((4, 1), (8,))
    """

    history: Scores
    best_round: Array
    best_score: Array
    predictions: Array


@entry_point
def cross_validate(
    params: Params | Mapping[str, Any],
    X: Any,
    y: Any,
    folds: Any = 5,
    *,
    stratified: bool = False,
    groups: Any = None,
    sample_weight: Any = None,
    base_margin: Any = None,
    qid: Any = None,
    key: Array | None = None,
    backend: BackendName = "auto",
    progress: bool | None = None,
    on_error: OnError = "raise",
) -> CrossValidation:
    """Fit every fold, for one `Params` or a grid of them, as one batch on a table that is binned once.

    The cuts have seen the features and weights of all rows, held-out ones included, but no labels. Early stopping
    watches the mean over the folds, and stops them together.

    Args:
        params: A `Params`, a dict, or the result of `grid`.
        X: As for `fit`, like the arguments that are not described here.
        y: The labels.
        folds: How many shuffled folds to make. Or each row's fold, with -1 for a row that is never held out; or a
            list of `(train, test)` row numbers; or one of scikit-learn's splitters.
        stratified: Whether every fold gets the same spread of labels.
        groups: Rows of one group stay in one fold. The default is `qid`.
        key: Shuffles the folds, and overrides `params.seed` in the fits. All members of a grid get the same folds.
        progress: As for `fit`.
        on_error: As for `fit`. With "nan", only the members that fail become NaN.

    Returns:
        The scores of each fold and round, and a held-out prediction for each row.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> sweep = jboost.grid(stump, learning_rate=[0.1, 1.0])
        >>> int(jboost.cross_validate(sweep, X, y, folds=4).best_score.argmin())
        1
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    params = as_params(params)._for_labels(y)
    if len(params._batch_shape) > 1:
        raise ValueError(
            f"cross_validate takes one batch axis, but params has the shape {params._batch_shape}. Use jboost.grid."
        )
    check_indexes(X=X, groups=groups, folds=folds)
    if groups is not None and not (isinstance(folds, numbers.Integral) or hasattr(folds, "split")):
        raise ValueError("groups applies only when folds is a number or a splitter")
    grid, given_X, sides = on_host(params), X, None

    def make_folds(labels: AnyArray, queries: AnyArray | None) -> Fold:
        with jax.ensure_compile_time_eval():
            numbered = queries if groups is None else read_queries(groups, None, len(labels), "groups as ")[0]
        fold = Fold(*read_folds(folds, labels, numbered, stratified, key_data(_first(grid).seed, key)))
        if groups is not None and hasattr(folds, "split"):
            check_groups_stay_whole(fold.train, fold.held, numbered)
        return fold

    with explaining_memory():
        if wants_statistics(grid):
            data, labels = read_labelled(_first(grid), X, y, sample_weight, qid, None)
            if groups is not None:
                data = data._replace(groups=read_queries(groups, None, len(labels), "groups as ")[0])
            encoding = encode_for_folds(grid, X, data, sides := make_folds(labels, data.groups))
            grid, given_X, sides = encoding.params, encoding.X, sides._replace(feature_mask=encoding.feature_masks)
        first, rows = _first(grid), EvalSet(given_X, y, sample_weight, base_margin, qid)
        problem = read_problem(first, rows, key=key, backend=backend, fold_sets=SETS, other_inputs=(grid, groups))
        if sides is None:
            with jax.ensure_compile_time_eval():
                gathered = problem.targets.layout.gather((problem.targets.labels, problem.targets.qid))
            sides = make_folds(*gathered)
        _check_metrics_use_weights(problem)
        with problem.placement.on_device() as finish:
            return finish(_validate(problem, grid, sides, progress, on_error))


def _first(params: Params) -> Params:
    """Return the first point of a grid. It supplies the parameters that all points must share."""
    return jax.tree.map(lambda x: x[0], params) if params._batch_shape else params


def _validate(
    problem: Problem, params: Params, folds: Fold, progress: bool | None, on_error: OnError
) -> CrossValidation:
    """Run the grid in as few equal batches as memory allows."""
    placement, binned, rounds = problem.placement, Binned.of(problem), capacity_of(problem.params.n_rounds)
    (count,) = params._batch_shape or (1,)
    outputs = problem.outputs
    batches = math.ceil(count / max(MARGINS_AT_ONCE // (folds.train.size * outputs), 1))
    size, earlier_rounds = math.ceil(count / batches), itertools.count(0, rounds)

    def validate_batch(grid: Params | None) -> CrossValidation:
        members = Members(folds, None if grid is None else size, stop_together=True)
        run, carry, report = start(problem, KeepSummaries(), members, grid, binned)
        if on_error == "raise" and placement.is_eager:
            enforce(report.over_batch(), ())
        summaries, done = [], next(earlier_rounds)
        for chunk in run_rounds(run, carry, KeepSummaries()):
            carry, done = chunk.carry, done + len(chunk.statuses.live)
            summaries.append(chunk.records.summary)
            bar.update(done, True, {})
        result, failures = _results(run, carry, jax.tree.map(lambda *x: placement.xp.concatenate(x), *summaries))
        return enforce((report + failures).over_batch(int(on_error == "nan" and grid is not None)), result, on_error)

    with ProgressBar(batches * rounds, progress if placement.is_eager else False) as bar:
        if batches == 1:
            return validate_batch(params if params._batch_shape else None)
        # The last point fills the last batch, since a shorter one would be compiled anew.
        picks = np.minimum(np.arange(batches * size, dtype=np.int32), count - 1).reshape(batches, size)
        results = placement.map(validate_batch, jax.tree.map(lambda x: x[picks], params))
    return jax.tree.map(lambda x: x.reshape(picks.size, *x.shape[2:])[:count], results)


def _results(run: Run, carry: Carry, by_round: RoundSummary) -> tuple[CrossValidation, Report]:
    """Put together the results of a batch that has ended, and check each of its members."""
    xp, roots = run.placement.xp, RootMaxima(by_round.roots.gain.max(axis=0), by_round.roots.cover.max(axis=0))
    predictions, report = _held_out_predictions(run.training, carry, roots, backend=run.placement.backend)
    predictions, report, ends = run.placement.fetch((predictions, report, carry.round))
    best = run.placement.fetch(carry.best._replace(sums=None))
    scores = xp.moveaxis(pad_axis(by_round.scores, run.spec.sizes.rounds), 0, -3)  # [..., rounds, sets, metrics]
    was_run = xp.arange(run.spec.sizes.rounds, dtype=np.int32).reshape(*[1] * ends.ndim, -1) < ends[..., None]
    history = run.spec.named(xp.where(was_run[..., None, None], scores, np.float32(np.nan)))
    real_rows = (slice(None),) * (ends.ndim - 1) + (slice(run.rows),)
    return CrossValidation(history, best.round[..., 0], best.score[..., 0], predictions[real_rows]), report


@Program
def _held_out_predictions(
    training: Training, carry: Carry, roots: RootMaxima, *, backend: Backend
) -> tuple[Array, Report]:
    """Predict each row by the folds that held it out, at the best round, and run each member's final checks."""
    layout, members = training.targets.layout, training.members
    assert members.folds is not None
    is_held = (members.folds.held > 0).astype(jnp.float32)

    def of_member(training: Training, _: None, carry: Carry, roots: RootMaxima) -> tuple[Array, Report]:
        margins = add_intercept(carry.best.sums, training.intercept, training.targets.base_margin)
        return margins, final_checks(training, carry, roots)

    def over_folds(objective: Objective, margins: Array) -> Array:
        margins = (margins * is_held[:, None]).sum(axis=0) / jnp.maximum(is_held.sum(axis=0), 1)[None]
        predictions = objective.inverse_link(by_row(margins))
        return layout.gather(jnp.where(per_row(is_held.any(axis=0), predictions), predictions, jnp.nan))

    margins, report = training.map(of_member, None, carry, roots)
    combine = over_folds if members.grid_size is None else jax.vmap(over_folds)
    return layout.replicate((combine(training.config.objective, margins), report))


def _check_metrics_use_weights(problem: Problem) -> None:
    """Refuse a user's metric that ignores its weights. A fold is a set of weights, so it would score all rows."""
    objective, targets = problem.objective, problem.targets
    for metric in (x for x in problem.hyperparameters.metrics if isinstance(x, FunctionMetric)):
        rows = len(targets.labels)

        def score(weights: Array, metric: Metric = metric, rows: int = rows) -> Array:
            margins = by_row(jnp.zeros((problem.outputs, rows), jnp.float32))
            labels, qid = jax.tree.map(jnp.asarray, (targets.labels, targets.qid))
            return metric._bind_margins(objective, labels, weights, qid, problem.placement.backend)(margins)

        if not depends_on(score, jnp.ones(rows, jnp.float32)):
            raise ValueError(
                f"The metric {metric.label} ignores its weights, which cross_validate uses to pick each fold's rows"
            )
