"""Bins a sparse table."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._data.cuts import sample_rows, whole_weights
from jboost._kernels import Backend
from jboost._kernels.interface import Kernels
from jboost._kernels.sparse import SparseBins, SparseRows
from jboost._kernels.sparse_binning import assign_cells, sparse_cuts


def bin_sparse(
    table: SparseRows, weights: Array | None, categorical: tuple[tuple[int, int], ...], max_bin: int, backend: Backend
) -> tuple[SparseBins, Array]:
    """The bins, with room for as many cells as a table of this size can need, and the value at which each begins."""
    rows, features = table.shape
    room = min(features * max_bin, len(table.values) + 2 * features) + sum(count + 1 for _, count in categorical)
    if room >= 2**30:
        raise ValueError(f"features x max_bin must be below 2^30, but is {features} x {max_bin}")
    levels = jnp.zeros(features, jnp.int32)
    if categorical:
        which, counts = np.array(categorical, np.int32).T
        levels = levels.at[which].set(counts)
        values, absent = _known(table.values, levels[table.columns]), _known(table.absent, levels)
        table = SparseRows(table.starts, table.columns, values, absent)
    sample = sample_rows(rows, max_bin)
    whole = jnp.zeros(rows, jnp.int32).at[sample].set(whole_weights(weights, sample))
    whole = whole if weights is None else jnp.where(weights > 0, whole, -1)
    cells, absent, n_bins, offsets, edges = backend.run(
        functools.partial(_bin, max_bin=max_bin, room=room), table, whole, levels
    )
    return SparseBins(table.starts, cells, absent, n_bins, offsets, room, categorical), edges


def _bin(
    kernels: Kernels, table: SparseRows, weights: Array, levels: Array, max_bin: int, room: int
) -> tuple[Array, ...]:
    with jax.named_scope("cuts"):
        cuts = sparse_cuts(kernels, table, weights, levels, max_bin, room)
    with jax.named_scope("bin"):
        cells = assign_cells(kernels, table.columns, table.values, cuts)
        absent = assign_cells(kernels, lax.iota(jnp.int32, len(levels)), table.absent, cuts)
    # A column that stores every row has no bin for absent values that are missing, and needs none.
    absent = jnp.minimum(absent, cuts.offsets[1:] - 1) - cuts.offsets[:-1]
    return cells, absent, cuts.n_bins, cuts.offsets, cuts.edges


def _known(values: Array, levels: Array) -> Array:
    """Makes a code that is no level missing."""
    return jnp.where((levels > 0) & ((values < 0) | (values >= levels.astype(jnp.float32))), jnp.nan, values)
