"""Cuts and bins a sparse table, at a cost that follows its entries.

The cuts are those that `cuts.py` gives the dense table. They lie as a histogram's cells do, so each feature
has only the cells that it needs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._kernels.sort import from_ordered_bits, ordered_bits, sort_lists
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import NO_VALUE, canonical, matrix_argument, true_size
from jboost._numerics.draws import mix
from jboost._tables.sparse import owners, search_runs


class Cuts(NamedTuple):
    """Where each column of a sparse table is cut into bins."""

    edges: Array  # float32[cells]: where each bin begins; infinity for missing values and after the last cell
    n_bins: Array  # int32[features]
    offsets: Array  # int32[features + 1]


def sparse_cuts(
    device: Device, table: SparseRows, weights: Array, n_categories: Array, max_bin: int, n_cells: int
) -> Cuts:
    """Cut every column of a sparse table.

    Args:
        table: Its categorical columns hold codes or NaN.
        weights: int32[rows]: a row's weight if it is in the sample, or else 0, or -1 if it counts for nothing.
        n_categories: int32[features]: the bins of a categorical column, or else 0.
        max_bin: The most bins of any other.
        n_cells: At least the number of cells.
    """
    if not device.is_native or device.is_gpu:  # there XLA's radix sorts and scans are fast
        distinct = _distinct_values(device, table, weights, n_categories)
        return cuts_of_distinct(device, distinct, n_categories, max_bin, n_cells)
    return Cuts(
        **device.run(
            "sparse_cuts",
            [],
            table=matrix_argument(table),
            weights=weights,
            n_categories=n_categories,
            max_bin=max_bin,
            cells=n_cells,
        )
    )


def assign_cells(device: Device, columns: Array, values: Array, cuts: Cuts) -> Array:
    """Find the histogram cell of each value, as int32. Every column must be in range."""
    if device.is_native:
        launch = Launch("sparse_binning.assign_cells", (ceil_div(len(values), 256),), 256, blocks_per_processor=32)
        return device.run("assign_cells", [launch], cuts, columns=columns, values=values)["cells"]
    first = cuts.offsets[columns]
    missing = first + cuts.n_bins[columns]
    after = search_runs(cuts.edges, first, missing, canonical(values), min(len(cuts.edges), 2**16), side="right")
    return jnp.where(jnp.isnan(values), missing, after - 1)


class _Columns(NamedTuple):
    """Items that are sorted by column. Those at the end that belong to none have the number of features."""

    column: Array  # int32[items]
    begin: Array  # int32[features + 1]

    def running(self, counts: Array) -> tuple[Array, Array]:
        """Sum each item's column up to and including the item, and also whole. Earlier columns may overflow."""
        sums = jnp.pad(jnp.cumsum(counts.astype(jnp.int32), dtype=jnp.int32), (1, 0))
        before = sums[self.begin]
        return sums[1:] - before[self.column], jnp.diff(before)


def cuts_of_distinct(
    device: Device, distinct: tuple[Array, ...], n_categories: Array, max_bin: int, n_cells: int
) -> Cuts:
    """Choose the cuts from each column's distinct values, in the form that `_distinct_values` gives them."""
    features, (column, keys, weight, has_missing) = len(n_categories), distinct
    items = _Columns(column, jnp.searchsorted(column, lax.iota(jnp.int32, features + 1)).astype(jnp.int32))
    place, first = lax.iota(jnp.int32, len(keys)), items.begin[column]
    max_cuts, sampled = (max_bin - 1 - has_missing)[column], weight > 0

    # A quantile's cut goes to the nearer end of a value's weight, so a value takes those between two midpoints.
    through, totals = items.running(weight)
    step = totals[column] // (max_cuts + 1)
    midpoint = through - weight + weight // 2
    reached = jnp.where(step > 0, jnp.minimum(midpoint // jnp.maximum(step, 1), max_cuts), max_cuts)
    previous = jnp.pad(lax.cummax(jnp.where(sampled, place, -1))[:-1], (1, 0), constant_values=-1)
    is_quantile = sampled & (reached > jnp.where(previous >= first, reached[previous], 0))

    # Where the sample leaves bins to spare, other values get them in the order of their hashes.
    hashes = ~mix(~lax.bitcast_convert_type(from_ordered_bits(keys), jnp.uint32))
    _, by_hash = _sort_within(device, column, hashes)
    turn = jnp.zeros_like(place).at[by_hash].set(place, unique_indices=True)
    listed = (column < features) & (items.running(sampled)[1][column] <= max_cuts + 1) & (turn - first < max_bin)
    above_lowest = items.running(sampled | listed)[0] > 1
    is_quantile &= above_lowest
    waiting = listed & above_lowest & ~is_quantile
    spare = max_cuts - items.running(is_quantile)[1][column]
    is_cut = is_quantile | (waiting & (items.running(waiting[by_hash])[0][turn] <= spare))

    nth, n_cuts = items.running(is_cut)
    n_bins = jnp.maximum(n_cuts + 1, n_categories)
    offsets = jnp.pad(jnp.cumsum(n_bins + has_missing, dtype=jnp.int32), (1, 0))
    feature = owners(offsets, n_cells)
    bin = lax.iota(jnp.int32, n_cells) - offsets[feature]
    edges = jnp.where(bin == 0, jnp.float32(-jnp.inf), bin.astype(jnp.float32))
    edges = jnp.where((feature < features) & (bin < n_bins[feature]), edges, jnp.inf)
    edges = edges.at[jnp.where(is_cut, offsets[column] + nth, n_cells)].set(from_ordered_bits(keys), mode="drop")
    return Cuts(edges, n_bins, offsets)


def _distinct_values(device: Device, table: SparseRows, weights: Array, n_categories: Array) -> tuple[Array, ...]:
    """Find the column, ordered bits and sample weight of each distinct value, in order, and the columns with NaN."""
    rows, features = table.shape
    row = owners(table.starts, len(table.values))
    column, weight = jnp.where(row < rows, table.columns, features), weights[row]

    def stored(counts: Array) -> Array:
        return jax.ops.segment_sum(counts.astype(jnp.int32), column, features)

    has_absent = stored(jnp.ones_like(row)) < true_size(table)[0]
    has_missing = (stored(jnp.isnan(table.values)) > 0) | (has_absent & jnp.isnan(table.absent))
    absent_counts = stored(weight >= 0) < (weights >= 0).sum(dtype=jnp.int32)
    absent_weight = jnp.maximum(weights, 0).sum(dtype=jnp.int32) - stored(jnp.maximum(weight, 0))

    # All of a column's absent entries become one more entry.
    column = jnp.concatenate([column, lax.iota(jnp.int32, features)])
    values = jnp.concatenate([table.values, table.absent])
    weight = jnp.concatenate([weight, jnp.where(absent_counts, absent_weight, -1)])
    column = jnp.where((weight >= 0) & ~jnp.isnan(values) & (n_categories[column] == 0), column, features)
    keys = ordered_bits(canonical(values))
    column, order = _sort_within(device, column, keys)
    keys, weight = keys[order], weight[order]

    is_first = jnp.pad((column[1:] != column[:-1]) | (keys[1:] != keys[:-1]), (1, 0), constant_values=True)
    nth = jnp.where(column < features, jnp.cumsum(is_first, dtype=jnp.int32) - 1, len(keys))
    target = jnp.where(is_first, nth, len(keys))
    return (
        jnp.full_like(column, features).at[target].set(column, mode="drop"),
        jnp.full_like(keys, NO_VALUE).at[target].set(keys, mode="drop"),
        jax.ops.segment_sum(weight, jnp.where(weight > 0, nth, len(keys)), len(keys)),
        has_missing.astype(jnp.int32),
    )


def _sort_within(device: Device, column: Array, keys: Array) -> tuple[Array, Array]:
    """Order items by column and then by key, and return their columns and their places."""
    _, order = sort_lists(device, keys[None], lax.iota(jnp.int32, len(keys))[None])
    sorted_columns, order = sort_lists(device, column[order].astype(jnp.uint32), order)
    return sorted_columns[0].astype(jnp.int32), order[0]
