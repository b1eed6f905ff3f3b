"""What the cuts of a sparse table need to know of some of its rows. Summaries lie on the host, and merge exactly."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jboost._data.dense_bins import Categorical, levels_by_column
from jboost._data.sparse_bins import known_entries, room_for_cells
from jboost._data.sparse_input import rounded_up
from jboost._kernels import Backend
from jboost._kernels.interface import FLOAT32, NO_VALUE
from jboost._kernels.sorting import ordered_bits
from jboost._kernels.sparse import SparseRows
from jboost._kernels.sparse_binning import Cuts, cuts_of_distinct
from jboost._random import mix, unmix


class Summary(NamedTuple):
    """Each column's sampled values, and those with the lowest hashes."""

    items: np.ndarray  # uint64, ascending: a column in the upper half, and the hash of a value in the lower
    weights: np.ndarray  # of each item in the sample
    has_missing: np.ndarray  # bool[features]


def summarize(table: SparseRows, weights: np.ndarray, categorical: Categorical, max_bin: int) -> Summary:
    """`weights` are as for `sparse_cuts`."""
    host: Any = jax.device_get(known_entries(table, categorical))
    (rows, features), end = host.shape, host.starts[-1]
    column, values, weight = host.columns[:end], host.values[:end], np.repeat(weights, np.diff(host.starts))

    def stored(counts: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(column, counts, features).astype(np.int64)

    has_missing = (stored(np.isnan(values)) > 0) | ((stored() < rows) & np.isnan(host.absent))
    absent_weight = np.maximum(weights, 0).sum() - stored(np.maximum(weight, 0))
    absent_weight[stored(weight >= 0) == (weights >= 0).sum()] = -1
    # All of a column's absent entries become one more entry.
    column, values = np.concatenate([column, np.arange(features)]), np.concatenate([values, host.absent])
    weight = np.concatenate([weight, absent_weight])
    counted = (weight >= 0) & ~np.isnan(values) & ~np.isin(column, [feature for feature, _ in categorical])
    values = np.where(np.abs(values) < FLOAT32.tiny, 0, np.minimum(values, FLOAT32.max))[counted]
    bits: Any = values.view(np.uint32)
    items = column[counted].astype(np.uint64) << np.uint64(32) | ~mix(~bits)
    return merge([Summary(items, weight[counted], has_missing)], max_bin)


def merge(summaries: Sequence[Summary], max_bin: int) -> Summary:
    items, weights, has_missing = zip(*summaries)
    given, weight = np.concatenate(items), np.concatenate(weights)
    distinct = np.unique(given)
    totals = np.bincount(np.searchsorted(distinct, given[weight > 0]), weight[weight > 0], len(distinct))
    column = distinct >> np.uint64(32)
    kept = (totals > 0) | (np.arange(len(distinct)) - np.searchsorted(column, column) < max_bin)
    return Summary(distinct[kept], totals[kept].astype(np.int32), np.any(has_missing, axis=0))


def cuts_of(summary: Summary, categorical: Categorical, max_bin: int, backend: Backend) -> Cuts:
    features, count = len(summary.has_missing), len(summary.items)
    hashes: Any = summary.items.astype(np.uint32)
    column = (summary.items >> np.uint64(32)).astype(np.int32)
    keys = np.asarray(ordered_bits((~unmix(~hashes)).view(np.float32)))
    order, spare = np.lexsort((keys, column)), (0, rounded_up(count + 1) - count)
    column, keys, weights = (
        np.pad(x[order], spare, constant_values=fill)
        for x, fill in ((column, features), (keys, NO_VALUE), (summary.weights, 0))
    )
    room = room_for_cells(features, len(keys), categorical, max_bin)
    has_missing, levels = summary.has_missing.astype(np.int32), levels_by_column(features, categorical)
    cuts = _cuts(backend, max_bin, room, column, keys, weights, has_missing, levels)
    return cuts._replace(edges=cuts.edges[: rounded_up(int(cuts.offsets[-1]))])


@jax.jit(static_argnums=(0, 1, 2))
def _cuts(backend: Backend, max_bin: int, room: int, *arrays: Any) -> Cuts:
    return backend.run(
        lambda kernels, *arrays: cuts_of_distinct(kernels, arrays[:4], arrays[4], max_bin, room), *arrays
    )
