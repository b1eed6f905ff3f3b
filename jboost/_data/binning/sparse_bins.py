"""Bins a sparse table."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._columns.schema import Schema
from jboost._common.arrays import array_module
from jboost._data.binning.placement import pad_rows
from jboost._data.binning.sample import Sample, sample_size
from jboost._distributed.layout import Layout
from jboost._jax.host import fetch, is_on_devices
from jboost._kernels.backend import Backend
from jboost._kernels.binning import is_missing
from jboost._kernels.sparse import SparseBins, SparseRows
from jboost._kernels.sparse_binning import Cuts, assign_cells, sparse_cuts
from jboost._kernels.tables import true_size
from jboost._programs.capacity import bitset_capacity, entry_capacity, round_up
from jboost._programs.program import Job, Program


def start_binning_sparse(
    table: SparseRows,
    weights: Array | None,
    schema: Schema,
    max_bin: int,
    layout: Layout,
    backend: Backend,
    padded: bool,
) -> Job:
    (rows, features), bitset_words = table.shape, schema.bitset_words
    n_categories = schema.count_categories(features)
    sample = Sample.of(layout.rows, max_bin, min(rows, sample_size(max_bin)))
    n_cells = max_cells(len(table.values), n_categories, max_bin)
    if padded:
        weights = pad_rows(weights, rows, backend)
        n_cells = entry_capacity(n_cells)
        bitset_words = bitset_capacity(bitset_words, backend.device)
    bins = _bin_sparse(
        table,
        weights,
        sample,
        n_categories,
        max_bin=max_bin,
        n_cells=n_cells,
        bitset_words=bitset_words,
        backend=backend,
    )
    if is_on_devices(bins.offsets):
        # Most columns have a few bins, so histograms need far fewer cells than the shapes alone could promise.
        needed = int(fetch(bins.offsets)[-1])
        if (
            n_cells := round_up(needed, 8 if needed > 2**16 else 1, 2**13 if backend.device.skips_padding else 256)
        ) < bins.n_cells:
            bins = dataclasses.replace(bins, edges=_first_edges(bins.edges, n_cells=n_cells, backend=backend))
    return Job.done(bins)


@Program
def _bin_sparse(
    table: SparseRows,
    weights: Array | None,
    sample: Sample,
    n_categories: Array,
    *,
    max_bin: int,
    n_cells: int,
    bitset_words: int,
    backend: Backend,
) -> SparseBins:
    table, weights = lax.stop_gradient((table, weights))
    rows, size = table.shape[0], jnp.asarray(true_size(table))
    of_sample = sample.whole_weights(None if weights is None else weights[sample.rows])
    whole = jnp.zeros(rows, jnp.int32).at[sample.rows].add(of_sample)
    whole = jnp.where(lax.iota(jnp.int32, rows) < size[0] if weights is None else weights > 0, whole, -1)
    table = known_entries(table, n_categories) if bitset_words else table
    with jax.named_scope("cuts"):
        cuts = backend.run(functools.partial(sparse_cuts, max_bin=max_bin, n_cells=n_cells), table, whole, n_categories)
    cells, absent = cells_of(table, cuts, backend=backend)
    return SparseBins(
        table.starts, cells, absent, cuts.edges, cuts.n_bins, n_categories, cuts.offsets, size, bitset_words
    )


@Program
def _first_edges(edges: Array, *, n_cells: int, backend: Backend) -> Array:
    return edges[:n_cells]


def max_cells(entries: int, n_categories: np.ndarray, max_bin: int) -> int:
    features = len(n_categories)
    cells = min(features * max_bin, entries + 2 * features) + int((n_categories[n_categories > 0] + 1).sum())
    if cells >= 2**30:
        raise ValueError(f"features x max_bin must be below 2^30, but is {features} x {max_bin}")
    return cells


@jax.named_scope("bin")
def cells_of(table: SparseRows, cuts: Cuts, *, backend: Backend) -> tuple[Array, Array]:
    """Find each entry's histogram cell, and each column's bin for the rows that store nothing."""
    cells = backend.run(assign_cells, table.columns, table.values, cuts)
    absent = backend.run(assign_cells, lax.iota(jnp.int32, table.shape[1]), table.absent, cuts)
    # A column that stores every row has no bin for absent values that are missing, and needs none.
    return cells, jnp.minimum(absent, cuts.offsets[1:] - 1) - cuts.offsets[:-1]


def known_entries(table: SparseRows, n_categories: Any) -> SparseRows:
    """Replace codes that are no category by NaN, in the stored entries and in the values of absent ones."""
    xp = array_module(table, n_categories)

    def known(values: Array, counts: Array) -> Array:
        return xp.where(is_missing(values, counts), np.float32(np.nan), values)

    values = known(table.values, xp.asarray(n_categories)[table.columns])
    return dataclasses.replace(table, values=values, absent=known(table.absent, n_categories))
