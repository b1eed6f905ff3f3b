"""Fits a network on each fold until their held-out score stops improving, and makes a model of their mean."""

import dataclasses
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jboost._auto.columns import summed
from jboost._auto.growing import FoldFit, Trees
from jboost._auto.networks.inputs import choose_inputs, fold_table, network_columns
from jboost._auto.networks.training import NetworkRows, NetworkState, NetworkWeights, Standardization, train_networks
from jboost._auto.task import AutoTask
from jboost._auto.weighing import EnsembleSelection
from jboost._base.settings import as_float32
from jboost._columns.encoder import Column, origins_of, outputs_of
from jboost._columns.networks import NetworkInputs, Networks
from jboost._common.arrays import as_single, pad_axis
from jboost._distributed.entry import entry_point
from jboost._forest.forest import Forest
from jboost._forest.sizes import Sizes
from jboost._jax.host import fetch
from jboost._kernels.backend import choose_backend
from jboost._kernels.sparse import SparseRows
from jboost._model.model import Model
from jboost._train.statistics.fold_tables import FoldTables

T = TypeVar("T")

BATCH_ROWS = 256
MIN_STEPS, MAX_STEPS = 16, 200  # of a round, which otherwise is two passes over the rows
MAX_ROUNDS, MIN_PATIENCE = 60, 6
MAX_FOLDS = 16
MAX_CELLS = 2**25  # of all folds' training tables
SAMPLE_ROWS = 2**14  # from which the inputs and their units are chosen


def can_have_networks(task: AutoTask, n_folds: int) -> bool:
    """Tell whether networks suit a task. They need dense batches of rows, and cannot keep a constraint."""
    is_free = not (task.constraints.directions or task.constraints.groups)
    return is_free and task.objective._by_row and n_folds <= MAX_FOLDS and not isinstance(task.table, SparseRows)


@entry_point
def fit_networks(
    task: AutoTask, folds: Sequence[FoldTables], trees: Sequence[FoldFit], pilot: Model, must_stop: Callable[[], bool]
) -> tuple[list[FoldFit], Trees] | None:
    """Train a network on each fold until their pooled score stops improving. Return None if there is nothing to learn.

    The fits of some `trees` on these folds show which columns matter, and how far margins spread. The result has each
    fold's fit, and their mean in a model like the `pilot`.
    """
    started, rng = time.perf_counter(), np.random.default_rng(folds[0].key)
    columns = network_columns(task, summed(fit.gains for fit in trees))
    if len(set[int]().union(*(origins_of(column, task.schema) for column in columns))) < 2:
        return None
    size = min(max(len(fold.train) for fold in folds), MAX_CELLS // (len(folds) * len(columns)))
    training = [
        _training_rows(task, fold, columns, np.resize(rng.permutation(len(fold.train)), size)) for fold in folds
    ]
    if (inputs := choose_inputs(task, columns, sample := training[-1].table[:SAMPLE_ROWS])) is None:
        return None
    units = _units(task, inputs, sample := inputs(sample), folds, trees)
    first = _stacked([NetworkWeights.drawn(rng, inputs, sample, units) for _ in folds])
    held = [fold_table(fold, columns, None, len(task.present)) for fold in folds]
    selection, sign = EnsembleSelection(task, folds), -1 if task.metric.maximize else 1
    scores, best = list[float](), None
    for weights, outputs in _rounds(task, first, training, held, inputs, units, rng):
        margins = [_margins(task, fold, own[: len(fold.held)], units) for fold, own in zip(folds, outputs)]
        scores.append(selection.score(selection.pooled(margins)))
        best_round = int(np.nan_to_num(sign * np.array(scores), nan=np.inf).argmin())
        if best_round == len(scores) - 1 and np.isfinite(scores[-1]) and np.isfinite(outputs).all():
            best = weights, margins, np.float32(scores)
        if must_stop() or len(scores) - best_round > max(MIN_PATIENCE, best_round // 3):
            break
    if best is None:
        return None
    weights, margins, curve = best
    seconds = (time.perf_counter() - started) / len(folds)
    fits = [FoldFit(None, len(curve), 1, {}, curve, own, seconds, False) for own in margins]
    return fits, _as_trees(Networks(inputs, _members(fetch(weights), units)), columns, units.margin_means, pilot)


def _training_rows(task: AutoTask, fold: FoldTables, columns: tuple[Column, ...], sample: np.ndarray) -> NetworkRows:
    by_row = (x if x is None else x[fold.train[sample]] for x in (task.labels, task.weights, task.base_margin))
    return NetworkRows(fold_table(fold, columns, sample, len(task.present)), *by_row)


def _units(
    task: AutoTask, inputs: NetworkInputs, sample: np.ndarray, folds: Sequence[FoldTables], trees: Sequence[FoldFit]
) -> Standardization:
    margins = np.concatenate([fit.margins for fit in trees]).astype(np.float64).reshape(-1, task.n_outputs)
    if task.base_margin is not None:
        margins -= task.base_margin[np.concatenate([fold.held for fold in folds])].reshape(margins.shape)
    columns = inputs.places[:, None] == np.unique(inputs.places)
    return Standardization(*map(as_single, (sample.mean(axis=0), columns, margins.mean(axis=0), margins.std(axis=0))))


def _stacked(by_fold: Sequence[T]) -> T:
    return jax.tree.map(lambda *x: np.stack(x), *by_fold)


def _rounds(
    task: AutoTask,
    weights: NetworkWeights,
    training: list[NetworkRows],
    held: list[np.ndarray],
    inputs: NetworkInputs,
    units: Standardization,
    rng: np.random.Generator,
) -> Iterator[tuple[NetworkWeights, np.ndarray]]:
    """Train round by round. After each, yield all folds' weights and their outputs for the held-out rows."""
    count, size, longest = len(training), len(training[0].table), max(map(len, held))
    states = NetworkState.first(weights, rng.integers(2**32, size=count, dtype=np.uint32))
    batch = jax.tree.map(lambda x: x[:BATCH_ROWS], training[0])
    objective = as_float32(task.objective)._as_now(batch.labels, batch.weights, None)
    rows = jax.device_put(_stacked(training))
    tables = jax.device_put(np.stack([pad_axis(table, longest) for table in held]))
    shape = int(np.clip(2 * size // BATCH_ROWS, MIN_STEPS, MAX_STEPS)), len(batch.table)
    orders = np.tile(np.arange(size, dtype=np.int32), (-(-shape[0] * shape[1] // size), 1))
    for _ in range(MAX_ROUNDS):
        batches = np.stack([np.resize(rng.permuted(orders, axis=1), shape) for _ in training])
        backend = choose_backend("auto")
        states, outputs = train_networks(states, rows, batches, tables, inputs, units, objective, backend=backend)
        yield states.average, fetch(outputs)


def _margins(task: AutoTask, fold: FoldTables, outputs: np.ndarray, units: Standardization) -> np.ndarray:
    start = units.margin_means if task.base_margin is None else task.base_margin[fold.held].reshape(outputs.shape)
    return (start + outputs)[:, 0] if task.n_outputs == 1 else start + outputs


def _members(weights: NetworkWeights, units: Standardization) -> Any:
    """Take a stack of networks apart, and scale them so that their sum is their mean."""
    count = len(weights.gains)
    shares = units._replace(margin_spreads=units.margin_spreads / np.float32(count))
    return tuple(jax.tree.map(operator.itemgetter(i), weights).in_own_units(shares) for i in range(count))


def _as_trees(networks: Networks, columns: tuple[Column, ...], intercept: np.ndarray, like: Model) -> Trees:
    """Make a model of one round, in which each tree is a linear leaf that passes on one output of the networks."""
    forest = Forest.empty(Sizes(rounds=1, outputs=len(intercept), parallel=1, nodes=1, bitset_words=0, terms=1), np)
    assert forest.linear is not None
    forest.linear.feature.flat, forest.linear.slope.flat = len(columns) + np.arange(len(intercept)), 1
    model = dataclasses.replace(like, intercept=intercept, _forest=forest.replace(cover=forest.cover + 1).compact(1))  # type: ignore[arg-type]
    return Trees(model, (*columns, *outputs_of(networks, columns)), networks)
