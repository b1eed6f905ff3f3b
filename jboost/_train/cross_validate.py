"""`cross_validate`."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._data.arrays import by_row
from jboost._data.queries import read_queries
from jboost._data.sources import devices_for, open_source
from jboost._dependence import depends_on
from jboost._errors import OnError, Report, check_choice, enforce
from jboost._exact import per_row
from jboost._kernels import Backend, BackendName, choose_backend
from jboost._meshes import ignoring_current_mesh
from jboost._params import Params, as_params
from jboost._predict.predict import with_start
from jboost._train.data import Targets, read_targets
from jboost._train.evaluation import Evaluation, Scores, Watch, metrics_of
from jboost._train.folds import read_folds
from jboost._train.loop import run_all
from jboost._train.problem import Data, Problem, for_compilation
from jboost._train.state import first_state
from jboost.metrics._custom import FunctionMetric

FOLDS = "folds"
MARGINS_AT_ONCE = 2**27  # over all lanes and folds; each takes some 30 bytes during a round


class CrossValidation(NamedTuple):
    """The result of `cross_validate`. For a grid, every array has a leading axis of lanes."""

    history: Scores  # history["train" or "test"][metric] is [folds, rounds], and NaN for rounds that were not run
    best_round: Array  # by the last metric's mean over the held-out folds, counted from 0
    best_score: Array  # that mean
    predictions: Array  # each row's, at the best round, by the folds that held it out; NaN if none did


@ignoring_current_mesh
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
    on_error: OnError = "raise",
) -> CrossValidation:
    """Fits every fold, for one `Params` or a grid, as one compiled program over data that is binned once.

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
        key: Shuffles the folds, and overrides `params.seed` in the fits. All lanes of a grid get the same folds.
        on_error: As for `fit`. With "nan", only the lanes that fail become NaN.
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    params = as_params(params)
    if len(params._lanes) > 1:
        raise ValueError(f"cross_validate takes one axis of lanes, but params has {params._lanes}. Use jboost.grid.")
    first = jax.tree.map(lambda x: x[0], params) if params._lanes else params
    source = open_source(X, first, devices_for(X, None), others=sample_weight)
    layout = source.layout
    if groups is not None and not (isinstance(folds, numbers.Integral) or hasattr(folds, "split")):
        raise ValueError("groups applies only when folds is a number or a splitter")
    with jax.ensure_compile_time_eval():  # a splitter needs the values of what a user's `jit` has closed over
        targets = read_targets(first._objective(), layout, y, sample_weight, base_margin, qid)
        labels, queries = layout.gather((targets.labels, targets.qid))
        groups = queries if groups is None else read_queries(groups, None, layout.rows, "groups as ")[0]
    chosen = choose_backend(backend, layout.mesh, source.arrays, targets, params, key)
    train, test = layout.spread(
        read_folds(folds, labels, groups, stratified, for_compilation(first, key)[1], chosen), 1
    )
    prepared = (
        jax.vmap(lambda lane: for_compilation(lane, key))(params) if params._lanes else for_compilation(params, key)
    )
    data = Data(source.to_bins(targets.weights, chosen), targets, ())
    result, report = _validate(*prepared, data, train, test, chosen, on_error)
    return enforce(report, result)


@jax.jit(static_argnames=("backend", "on_error"))
def _validate(
    params: Params, key: Array, data: Data, train: Array, test: Array, backend: Backend, on_error: OnError
) -> tuple[CrossValidation, Report]:
    def one_lane(lane: tuple[Params, Array]) -> tuple[CrossValidation, Report]:
        result, report = _one_lane(*lane, data, train, test, backend)
        report = report.over_lanes()
        return (enforce(report, result, "nan"), Report()) if on_error == "nan" else (result, report)

    if not params._lanes:
        return one_lane((params, key))
    outputs = jax.tree.map(lambda x: x[0], params)._objective().n_outputs(data.targets.labels.shape)
    result, report = _map_lanes(one_lane, (params, key), len(key), max(MARGINS_AT_ONCE // (train.size * outputs), 1))
    return result, report.over_lanes()


def _map_lanes(function: Callable[[Any], Any], lanes: Any, count: int, most: int) -> Any:
    """`vmap` over equal batches. The last lane fills the last batch, since a shorter one would be compiled anew."""
    if count <= most:
        return jax.vmap(function)(lanes)
    batches = math.ceil(count / most)
    picks = np.minimum(np.arange(batches * math.ceil(count / batches), dtype=np.int32), count - 1).reshape(batches, -1)
    results = lax.map(jax.vmap(function), jax.tree.map(lambda x: x[picks], lanes))
    return jax.tree.map(lambda x: x.reshape(picks.size, *x.shape[2:])[:count], results)


def _check_metrics(params: Params, targets: Targets, margins: Array, backend: Backend) -> None:
    """A fold is a set of weights, so a function that ignores them would score the training rows too."""
    objective = params._objective()
    for metric in metrics_of(params, objective):

        def score(weights: Array, metric: Any = metric) -> Array:
            return metric._bind_margins(objective, targets.labels, weights, targets.qid, backend)(margins)

        if isinstance(metric, FunctionMetric) and not depends_on(score, jnp.ones(len(margins), jnp.float32)):
            raise ValueError(
                f"The metric {metric.label} ignores its weights, which cross_validate uses to pick each fold's rows"
            )


def _one_lane(
    params: Params, key: Array, data: Data, train: Array, test: Array, backend: Backend
) -> tuple[CrossValidation, Report]:
    outputs = params._objective().n_outputs(data.targets.labels.shape)
    _check_metrics(params, data.targets, by_row(jnp.zeros((outputs, train.shape[1]), jnp.float32)), backend)

    def one_fold(train: Array, test: Array) -> tuple[Any, ...]:
        weights = data.targets.weights
        own, held_out = (
            dataclasses.replace(data.targets, weights=n if weights is None else n * weights) for n in (train, test)
        )
        fold = Data(data.bins, own, (Evaluation(None, own, "train"), Evaluation(None, held_out, "test")))
        state, report = first_state(Problem(params, fold, key, None, None, backend), None, "raise")
        watch = Watch.across_folds(params, state.model.objective, fold.sets, FOLDS, state._sums)
        state, status = run_all(dataclasses.replace(state, _watch=watch), fold)
        assert state._watch is not None and state._watch.best_sums is not None
        model, margins = state.model, with_start(state._watch.best_sums, state.model.intercept, own.base_margin)
        return model.history, model.best_round, state._watch.best_score, margins, report + status.report

    history, best_round, best_score, margins, report = jax.vmap(one_fold, axis_name=FOLDS)(train, test)
    held_out = (test > 0).astype(jnp.float32)
    margins = (margins * held_out[:, None]).sum(axis=0) / jnp.maximum(held_out.sum(axis=0), 1)[None]
    predictions = params._objective().inverse_link(by_row(margins))
    predictions = jnp.where(per_row(held_out.any(axis=0), predictions), predictions, jnp.nan)
    return CrossValidation(history, best_round[0], best_score[0], data.targets.layout.gather(predictions)), report
