"""Summarizes chunks of a sparse table on the host. The summaries merge exactly, and give the whole table's cuts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jboost._data.binning.sparse_bins import known_entries, max_cells
from jboost._jax.bounded import bounded_jit
from jboost._jax.host import fetch
from jboost._kernels.backend import Backend
from jboost._kernels.sort import ordered_bits
from jboost._kernels.sparse import SparseRows
from jboost._kernels.sparse_binning import Cuts, cuts_of_distinct
from jboost._kernels.tables import FLOAT32, NO_VALUE
from jboost._numerics.draws import mix, unmix
from jboost._programs.capacity import entry_capacity, round_up


class SparseSummary(NamedTuple):
    """Each sparse column's sampled values, and its distinct values with the lowest hashes."""

    items: np.ndarray  # uint64, ascending: a column in the upper half, and the hash of a value in the lower
    weights: np.ndarray  # of each item in the sample
    has_missing: np.ndarray  # bool[features]


def summarize(table: SparseRows, weights: np.ndarray, n_categories: np.ndarray, max_bin: int) -> SparseSummary:
    """Summarize some rows of a sparse table. `weights` are as for `sparse_cuts`."""
    host: Any = known_entries(fetch(table), n_categories)
    (rows, features), end = host.shape, host.starts[-1]
    column, values, weight = host.columns[:end], host.values[:end], np.repeat(weights, np.diff(host.starts))

    def stored(counts: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(column, counts, features).astype(np.int64)

    has_missing = (stored(np.isnan(values)) > 0) | ((stored() < rows) & np.isnan(host.absent))
    absent_weight = np.maximum(weights, 0).sum() - stored(np.maximum(weight, 0))
    absent_weight[stored(weight >= 0) == (weights >= 0).sum()] = -1
    # All of a column's absent entries become one more entry.
    column = np.concatenate([column, np.arange(features)])
    values = np.concatenate([values, host.absent])
    weight = np.concatenate([weight, absent_weight])
    counted = (weight >= 0) & ~np.isnan(values) & (n_categories[column] == 0)
    values = np.where(np.abs(values) < FLOAT32.tiny, 0, np.minimum(values, FLOAT32.max))[counted]
    bits: Any = values.view(np.uint32)
    items = column[counted].astype(np.uint64) << np.uint64(32) | ~mix(~bits)
    return merge([SparseSummary(items, weight[counted], has_missing)], max_bin)


def merge(summaries: Sequence[SparseSummary], max_bin: int) -> SparseSummary:
    items, weights, has_missing = zip(*summaries)
    given, weight = np.concatenate(items), np.concatenate(weights)
    distinct = np.unique(given)
    totals = np.bincount(np.searchsorted(distinct, given[weight > 0]), weight[weight > 0], len(distinct))
    column = distinct >> np.uint64(32)
    kept = (totals > 0) | (np.arange(len(distinct)) - np.searchsorted(column, column) < max_bin)
    return SparseSummary(distinct[kept], totals[kept].astype(np.int32), np.any(has_missing, axis=0))


def cuts_of(summary: SparseSummary, n_categories: np.ndarray, max_bin: int, backend: Backend) -> Cuts:
    features, count = len(n_categories), len(summary.items)
    hashes: Any = summary.items.astype(np.uint32)
    column = (summary.items >> np.uint64(32)).astype(np.int32)
    keys = np.asarray(ordered_bits((~unmix(~hashes)).view(np.float32)))
    order, spare = np.lexsort((keys, column)), (0, entry_capacity(count + 1) - count)
    column, keys, weights = (
        np.pad(x[order], spare, constant_values=fill)
        for x, fill in ((column, features), (keys, NO_VALUE), (summary.weights, 0))
    )
    n_cells = max_cells(len(keys), n_categories, max_bin)
    cuts = _cuts(backend, max_bin, n_cells, column, keys, weights, summary.has_missing.astype(np.int32), n_categories)
    return cuts._replace(edges=cuts.edges[: round_up(int(cuts.offsets[-1]), 8)])


@bounded_jit(static_argnums=(0, 1, 2))
def _cuts(backend: Backend, max_bin: int, n_cells: int, *arrays: Any) -> Cuts:
    return backend.run(
        lambda device, *arrays: cuts_of_distinct(device, arrays[:4], arrays[4], max_bin, n_cells), *arrays
    )
