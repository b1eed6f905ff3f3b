"""`cross_validate`."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._data.arrays import by_row
from jboost._data.bins import read_or_take_bins
from jboost._data.queries import read_queries
from jboost._errors import OnError, Report, check_choice, enforce
from jboost._exact import per_row
from jboost._kernels import Backend, BackendName, choose_backend
from jboost._params import Params, as_params
from jboost._predict.predict import with_start
from jboost._train.data import read_targets
from jboost._train.evaluation import Evaluation, Scores, Watch
from jboost._train.folds import read_folds
from jboost._train.loop import run_all
from jboost._train.problem import Data, Problem, for_compilation
from jboost._train.state import first_state

FOLDS = "folds"
MARGINS_AT_ONCE = 2**27  # over all lanes and folds; each takes some 30 bytes during a round


class CrossValidation(NamedTuple):
    """The result of `cross_validate`. For a grid, every array has a leading axis of lanes."""

    history: Scores  # history["train" or "test"][metric] is [folds, rounds], and NaN for rounds that were not run
    best_round: Array  # by the last metric's mean over the held-out folds, counted from 0
    best_score: Array  # that mean
    predictions: Array  # each row's, at the best round, by the folds that held it out; NaN if none did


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
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    params = as_params(params)
    if len(params._lanes) > 1:
        raise ValueError(f"cross_validate takes one axis of lanes, but params has {params._lanes}. Use jboost.grid.")
    first = jax.tree.map(lambda x: x[0], params) if params._lanes else params
    table, to_bins = read_or_take_bins(X, first)
    targets = read_targets(first._objective(), table.shape[0], y, sample_weight, base_margin, qid)
    chosen = choose_backend(backend, table, targets, params, key)
    groups = targets.qid if groups is None else read_queries(groups, None, table.shape[0], "groups as ")[0]
    train, test = read_folds(folds, targets.labels, groups, stratified, for_compilation(first, key)[1], chosen)
    prepared = (
        jax.vmap(lambda lane: for_compilation(lane, key))(params) if params._lanes else for_compilation(params, key)
    )
    result, report = _validate(*prepared, Data(to_bins(targets.weights, chosen), targets, ()), train, test, chosen)
    return enforce(report.over_lanes(), result, on_error)


@jax.jit(static_argnames="backend")
def _validate(
    params: Params, key: Array, data: Data, train: Array, test: Array, backend: Backend
) -> tuple[CrossValidation, Report]:
    if not params._lanes:
        return _one_lane(params, key, data, train, test, backend)
    first = jax.tree.map(lambda x: x[0], params)
    most = max(MARGINS_AT_ONCE // (train.size * first._objective().n_outputs(data.targets.labels.shape)), 1)
    size = math.ceil(len(key) / math.ceil(len(key) / most))
    return lax.map(lambda lane: _one_lane(*lane, data, train, test, backend), (params, key), batch_size=size)


def _one_lane(
    params: Params, key: Array, data: Data, train: Array, test: Array, backend: Backend
) -> tuple[CrossValidation, Report]:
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
    return CrossValidation(history, best_round[0], best_score[0], predictions), report
