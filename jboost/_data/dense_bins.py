"""Bins a dense table."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._data.cuts import distinct_hashes, find_cuts, lowest_hashes, sample_rows, whole_weights
from jboost._kernels import Backend
from jboost._kernels.interface import TILE, WIDEST_WITH_COLUMNS, DenseBins, index_dtype
from jboost._sharding import WHOLE, Layout

Categorical = tuple[tuple[int, int], ...]  # each such feature and its number of bins


def bin_dense(
    values: Array, weights: Array | None, categorical: Categorical, max_bin: int, backend: Backend, layout: Layout
) -> tuple[DenseBins, Array]:
    """The bins, and the value at which each begins."""
    by_row, weights = layout.spec(), layout.weights(weights)
    counted = jnp.ones(len(values), bool) if weights is None else weights > 0

    def hashes_of(wanted: Array) -> Array:
        find = layout.map(
            functools.partial(distinct_hashes, limit=max_bin, backend=backend), (by_row, by_row, WHOLE), layout.spec(1)
        )
        return lowest_hashes(layout.copy(find(values, counted, wanted)), max_bin, backend)

    with jax.named_scope("cuts"):
        rows, has_missing = sample_rows(layout.rows, max_bin), columns_with_missing(values, categorical)
        whole = whole_weights(jnp.ones(len(rows), jnp.float32) if weights is None else _take(weights, rows, layout))
        cuts = find_cuts(_take(values, rows, layout), whole, has_missing, hashes_of, max_bin, backend)
    matrix, edges = layout.copy(plan_bins(cuts, has_missing, layout.rows, categorical))
    assign = layout.map(
        functools.partial(assign_bins, categorical=categorical, backend=backend), (by_row, WHOLE, WHOLE), layout.spec(1)
    )
    tiles, columns = assign(values, edges, matrix.n_bins)
    return dataclasses.replace(matrix, tiles=tiles, columns=columns), edges


def _take(x: Array, rows: Array, layout: Layout) -> Array:
    """The rows of these numbers, on every device."""
    if layout.mesh is None:
        return x[rows]

    def from_shard(x: Array, rows: Array, first: Array, count: Array) -> Array:
        own = (rows >= first) & (rows < first + count)
        return layout.sum(jnp.where(own.reshape(-1, *[1] * (x.ndim - 1)), x[rows - first], 0))

    by_row = layout.spec()
    return layout.map(from_shard, (by_row, WHOLE, by_row, by_row), WHOLE)(
        x, rows, layout.firsts, np.array(layout.counts, np.int32)
    )


def levels_by_column(features: int, categorical: Categorical) -> Array:
    """The bins of each categorical column, and 0 for the others."""
    which, counts = np.array(categorical, np.int32).reshape(-1, 2).T
    return jnp.zeros(features, jnp.int32).at[which].set(counts)


def known_codes(values: Array, levels: Array) -> Array:
    """Makes a code that is no level missing."""
    return jnp.where((levels > 0) & ((values < 0) | (values >= levels.astype(jnp.float32))), jnp.nan, values)


def columns_with_missing(values: Array, categorical: Categorical) -> Array:
    if categorical:
        values = known_codes(values, levels_by_column(values.shape[1], categorical)[None])
    return jnp.isnan(values).any(axis=0)


def plan_bins(cuts: Array, has_missing: Array, n_rows: int, categorical: Categorical) -> tuple[DenseBins, Array]:
    """A matrix that lacks only its rows, and the value at which each bin begins."""
    n_features, max_bin = len(cuts), cuts.shape[1] + 1
    n_cells = (n_features - len(categorical)) * min(max_bin, n_rows + 1) + sum(count + 1 for _, count in categorical)
    if max(n_features * max_bin, n_cells) >= 2**30:
        raise ValueError(f"features x max_bin must be below 2^30, but is {n_features} x {max_bin}")
    n_bins = 1 + (cuts < jnp.inf).sum(axis=1, dtype=jnp.int32)
    if categorical:
        (which, counts), starts = np.array(categorical, np.int32).T, np.arange(1, max_bin)
        n_bins = n_bins.at[which].set(counts)
        cuts = cuts.at[which].set(np.where(starts < counts[:, None], starts, np.inf).astype(np.float32))
    edges = jnp.pad(cuts, ((0, 0), (1, 1)), constant_values=((0, 0), (-jnp.inf, jnp.inf)))
    offsets = jnp.pad(jnp.cumsum(n_bins + has_missing.astype(jnp.int32), dtype=jnp.int32), (1, 0))
    no_rows: Any = None
    return DenseBins(no_rows, no_rows, n_bins, offsets, n_cells, categorical), edges


@jax.named_scope("bin")
def assign_bins(
    values: Array, edges: Array, n_bins: Array, categorical: Categorical, backend: Backend
) -> tuple[Array, Array | None]:
    """The tiles and columns of some rows."""
    (n_rows, n_features), max_bin = values.shape, edges.shape[1] - 1
    tiles = backend.run(lambda kernels, *arrays: kernels.assign_bins(*arrays), values, edges[:, :-1], n_bins)
    if categorical:  # they may have more levels than there are edges
        which, counts = np.array(categorical, np.int32).T
        codes, dtype = values[:, which].T, index_dtype(max(max_bin, counts.max() + 1))
        known = (codes >= 0) & (codes < counts[:, None].astype(np.float32))
        bins = jnp.where(known, codes.astype(jnp.int32), counts[:, None]).astype(dtype)
        tiles = tiles.astype(dtype).at[which // TILE, :, which % TILE].set(bins)
    if n_features > WIDEST_WITH_COLUMNS:
        return tiles, None
    return tiles, lax.slice_in_dim(tiles.swapaxes(1, 2).reshape(-1, n_rows), 0, n_features)
