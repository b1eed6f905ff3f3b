"""Moves thresholds midway between training values, so that a new value is treated like the nearest of those."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jboost._columns.arithmetic import flushed
from jboost._columns.encoder import Column
from jboost._columns.statistic import Statistic
from jboost._forest.nodes import Routes
from jboost._kernels.sparse import SparseRows
from jboost._tables.sparse import entries_by_column


def midway_thresholds(routes: Routes, columns: tuple[Column, ...], table: Any, rows: np.ndarray) -> np.ndarray:
    """Return thresholds that divide these rows of the table as the present ones do.

    Those of statistics stay, because a statistic does not change with a small change in a number.
    """
    thresholds, nodes = routes.threshold.copy(), np.flatnonzero((routes.left >= 0) & ~routes.categorical)
    used = [x for x in np.unique(routes.feature[nodes]).tolist() if not isinstance(columns[x], Statistic)]
    values = _training_values([columns[feature] for feature in used], table, rows)
    for own, known in zip(entries_by_column(routes.feature[nodes], used), values):
        thresholds[nodes[own]] = _midway(thresholds[nodes[own]], np.sort(known[np.isfinite(known)]))
    return thresholds


def _training_values(columns: list[Any], table: Any, rows: np.ndarray) -> Iterator[np.ndarray]:
    if isinstance(table, SparseRows):
        stored = np.flatnonzero(np.isin(np.arange(table.shape[0]), rows).repeat(np.diff(table.starts)))
        for column, own in zip(columns, entries_by_column(table.columns[stored], columns)):
            values = table.values[stored[own]]
            yield np.append(values, table.absent[column]) if len(values) < len(rows) else values
    else:
        yield from ((table[:, x] if isinstance(x, int) else x.compute(table, None))[rows] for x in columns)


def _midway(thresholds: np.ndarray, ascending: np.ndarray) -> np.ndarray:
    ends = np.float32(np.nan)  # A threshold with no value on one side stays.
    padded, places = np.r_[ends, ascending, ends], ascending.searchsorted(thresholds)
    below, above = padded[places], padded[places + 1]
    middle = flushed(below / 2 + above / 2)
    return np.where((below < middle) & (middle <= above), middle, thresholds)
