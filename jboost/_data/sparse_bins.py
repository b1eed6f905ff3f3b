"""Bins a sparse table."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._data.cuts import sample_rows, whole_weights
from jboost._data.dense_bins import Categorical, known_codes, levels_by_column
from jboost._kernels import Backend
from jboost._kernels.sparse import SparseBins, SparseRows
from jboost._kernels.sparse_binning import Cuts, assign_cells, sparse_cuts


def bin_sparse(
    table: SparseRows, weights: Array | None, categorical: Categorical, max_bin: int, backend: Backend
) -> tuple[SparseBins, Array]:
    """The bins, with room for as many cells as a table of this size can need, and the value at which each begins."""
    rows, features = table.shape
    room, sample = room_for_cells(features, len(table.values), categorical, max_bin), sample_rows(rows, max_bin)
    sampled = jnp.ones(len(sample), jnp.float32) if weights is None else weights[sample]
    whole = jnp.zeros(rows, jnp.int32).at[sample].set(whole_weights(sampled))
    whole = whole if weights is None else jnp.where(weights > 0, whole, -1)
    with jax.named_scope("cuts"):
        find = functools.partial(sparse_cuts, max_bin=max_bin, room=room)
        cuts = backend.run(find, known_entries(table, categorical), whole, levels_by_column(features, categorical))
    cells, absent = cells_of(table, cuts, categorical, backend)
    return SparseBins(table.starts, cells, absent, cuts.n_bins, cuts.offsets, room, categorical), cuts.edges


def room_for_cells(features: int, entries: int, categorical: Categorical, max_bin: int) -> int:
    room = min(features * max_bin, entries + 2 * features) + sum(count + 1 for _, count in categorical)
    if room >= 2**30:
        raise ValueError(f"features x max_bin must be below 2^30, but is {features} x {max_bin}")
    return room


@jax.named_scope("bin")
def cells_of(table: SparseRows, cuts: Cuts, categorical: Categorical, backend: Backend) -> tuple[Array, Array]:
    """Each entry's cell, and each column's bin for the rows that store nothing."""
    table = known_entries(table, categorical)
    cells = backend.run(assign_cells, table.columns, table.values, cuts)
    absent = backend.run(assign_cells, lax.iota(jnp.int32, table.shape[1]), table.absent, cuts)
    # A column that stores every row has no bin for absent values that are missing, and needs none.
    return cells, jnp.minimum(absent, cuts.offsets[1:] - 1) - cuts.offsets[:-1]


def known_entries(table: SparseRows, categorical: Categorical) -> SparseRows:
    """`known_codes` of the entries, and of what absent ones stand for."""
    if not categorical:
        return table
    levels = levels_by_column(table.shape[1], categorical)
    values = known_codes(table.values, levels[table.columns])
    return SparseRows(table.starts, table.columns, values, known_codes(table.absent, levels))
