"""The folds of `auto_fit`, and the columns that each works out from its own training rows."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from jboost._auto.task import Task
from jboost._data.tables import Encoded
from jboost._kernels.sparse import SparseRows
from jboost._model.encoder import Column, Lookup, crosses_in, encoded_schema, keys_of, stacked_columns
from jboost._numerics.draws import draw
from jboost._train.folds import check_groups_stay_whole, deal, read_folds
from jboost._train.statistics import Statistics

FOLDS = 5
MAX_FOLDED_ROWS = 500_000  # above, one holdout is precise enough
HOLDOUT_ROWS = 100_000


class Split:
    """Rows to train on, and rows that are held out. The split for the last fits holds out none."""

    def __init__(self, task: Task, train: np.ndarray, held: np.ndarray, key: np.ndarray) -> None:
        self.task, self.train, self.held, self.key = task, train, held, key
        self._statistics: Statistics | None = None
        self._found: dict[tuple[int, ...], tuple[Lookup, np.ndarray]] = {}
        self._lock = threading.Lock()

    def reseeded(self, number: int) -> "Split":
        """The same rows with other draws, for the trees and for the inner folds of the statistics."""
        return Split(self.task, self.train, self.held, _folded_in(self.key, number))

    def rows(self, max_rows: int | None = None) -> np.ndarray:
        return self.train[self._sample(max_rows)]

    def training_table(self, columns: tuple[Column, ...], max_rows: int | None = None) -> Encoded:
        sample = self._sample(max_rows)
        return self._table(self.train[sample], columns, lambda sources: self._find(sources)[1][sample])

    def held_table(self, columns: tuple[Column, ...]) -> Encoded:
        return self._table(self.held, columns, lambda sources: self.lookup(sources).at(self._keys(sources)[self.held]))

    def lookup(self, sources: tuple[int, ...]) -> Lookup:
        return self._find(sources)[0]

    def forget(self, columns: tuple[Column, ...]) -> None:
        """Frees their statistics."""
        with self._lock:
            for sources in crosses_in(columns):
                self._found.pop(sources, None)

    def _table(self, rows: np.ndarray, columns: tuple[Column, ...], find: Callable[..., np.ndarray]) -> Encoded:
        table, schema = self.task.table, self.task.schema
        if isinstance(table, SparseRows):
            return Encoded(table, schema)[rows]
        table = table if len(rows) == len(table) else table[rows]
        if columns != tuple(range(table.shape[1])):
            table = stacked_columns(table, columns, {sources: find(sources) for sources in crosses_in(columns)})
        return Encoded(table, encoded_schema(columns, schema))

    def _sample(self, size: int | None) -> Any:
        """Queries stay whole."""
        if size is None or size >= len(self.train):
            return slice(None)
        queries = None if self.task.queries is None else self.task.queries[self.train]
        parts = deal(None, queries, self.key, len(self.train), -(-len(self.train) // size))  # type: ignore[arg-type]
        return np.flatnonzero(parts == 0)

    def _find(self, sources: tuple[int, ...]) -> tuple[Lookup, np.ndarray]:
        with self._lock:
            if self._statistics is None:
                weights, groups = (x if x is None else x[self.train] for x in (self.task.weights, self.task.groups))
                self._statistics = Statistics(self.task.targets[self.train], weights, groups, self.key)
            if sources not in self._found:
                self._found[sources] = self._statistics(self._keys(sources)[self.train])
            return self._found[sources]

    def _keys(self, sources: tuple[int, ...]) -> np.ndarray:
        return keys_of(self.task.table, self.task.schema, self.task.levels, sources)


def _folded_in(key: np.ndarray, number: int) -> np.ndarray:
    return np.array([key[0], draw(key[1], np.int32(number))], np.uint32)


def make_splits(task: Task, folds: Any, key: np.ndarray) -> tuple[list[Split], Split]:
    """The folds, and the split of all rows. Rows of weight 0 are in none."""
    present = np.arange(len(task.labels)) if task.weights is None else np.flatnonzero(task.weights)
    is_count = folds is None or isinstance(folds, int | np.integer)
    sides = _dealt(task, present, folds, key) if is_count else _given(task, folds, key)
    *splits, whole = (
        Split(task, train, held, _folded_in(key, number))
        for number, (train, held) in enumerate([*sides, (present, present[:0])])
    )
    return splits, whole


def _dealt(task: Task, present: np.ndarray, count: Any, key: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    labels, groups = task.labels[present], None if task.groups is None else task.groups[present]
    may_hold = np.ones(len(present), bool)
    if is_stratified := bool(task.classes) and groups is None and bool((labels == np.round(labels)).all()):
        _, place, counts = np.unique(labels, return_inverse=True, return_counts=True)
        may_hold = counts[place] > 1  # or some trees would never see its class
    units = int(may_hold.sum()) if groups is None else len(np.unique(groups))
    if units < 2:
        needed = "two groups" if groups is not None else "two rows of some class" if is_stratified else "two rows"
        raise ValueError(f"auto_fit needs at least {needed} to hold one out, but there is only 1 sample. Use fit.")
    candidates = np.flatnonzero(may_hold)
    is_holdout = count is None and len(present) > MAX_FOLDED_ROWS
    if count is None:
        count = min(len(present) // HOLDOUT_ROWS if is_holdout else FOLDS, units)
    if not 2 <= count <= units:
        raise ValueError(f"folds must be from 2 to {units}, which is how many can be held out, but is {count}")
    fold = np.full(len(present), -1)
    fold[candidates] = deal(labels[candidates] if is_stratified else None, groups, key, len(candidates), count)  # type: ignore[arg-type]
    return [(present[fold != number], present[fold == number]) for number in range(1 if is_holdout else count)]


def _given(task: Task, folds: Any, key: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    sides, is_present = [], True if task.weights is None else task.weights > 0
    counts = read_folds(folds, task.labels, task.groups, False, key)  # type: ignore[arg-type]
    for number, (train, held) in enumerate(zip(*counts)):
        if (train * held).any():
            raise ValueError(f"Fold {number} both trains on and holds out row {(train * held).argmax()}")
        sides.append((np.flatnonzero(train * is_present), np.flatnonzero(held * is_present)))
        if not all(map(len, sides[-1])):
            raise ValueError(f"All rows on one side of fold {number} have a weight of 0")
    if task.groups is not None:
        check_groups_stay_whole(counts[0] * is_present, counts[1] * is_present, task.groups)
    return sides
