"""Bins a dense table."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._columns.schema import Schema
from jboost._common.arrays import AnyArray
from jboost._data.binning.placement import pad_rows
from jboost._data.binning.sample import Sample, sample_size
from jboost._distributed.layout import WHOLE, Layout
from jboost._kernels.backend import Backend
from jboost._kernels.binning import assign_bins
from jboost._kernels.cuts import Columns, distinct_values, find_missing, merge_cuts, sample_quantiles
from jboost._kernels.runtime.device import Device
from jboost._kernels.tables import WIDEST_WITH_COLUMNS, DenseBins, DenseTable, index_dtype, true_size
from jboost._numerics.segments import positions
from jboost._programs.capacity import bitset_capacity, round_up, table_capacity
from jboost._programs.program import Job, Program


class BinCapacity(NamedTuple):
    """The array sizes of a dense table's bins, padding included."""

    rows: int  # of a shard
    features: int
    edges: int
    cells: int
    bitset_words: int
    dtype: np.dtype

    @classmethod
    def of(cls, schema: Schema, layout: Layout, max_bin: int, device: Device | None) -> Self:
        """Choose the sizes of a table's size class on a device. Without a device, choose the smallest that fit."""
        (rows, features) = (layout.size, schema.n_features)
        bitset_words = schema.bitset_words
        counts = schema.count_categories(schema.n_features)
        n_numeric, category_cells = int((counts == 0).sum()), int((counts[counts > 0] + 1).sum())
        cells = n_numeric * min(max_bin, layout.rows + 1) + category_cells
        if max(features * max_bin, cells) >= 2**30:
            raise ValueError(f"features x max_bin must be below 2^30, but is {features} x {max_bin}")
        dtype = index_dtype(max(max_bin, int(counts.max()) + 1))
        if device is None:
            return cls(rows, features, max_bin, cells, bitset_words, dtype)
        rows, features = table_capacity((rows, features), device)
        if not device.skips_padding:
            cells = n_numeric * min(max_bin, rows + 1) + category_cells
            return cls(rows, features, max_bin, cells, bitset_words, dtype)
        edges = round_up(max_bin, minimum=256 if features <= WIDEST_WITH_COLUMNS else 2)
        if_numeric = features * min(edges, rows + 1)
        cells = if_numeric if cells <= if_numeric else round_up(cells, 4)
        return cls(rows, features, edges, cells, bitset_capacity(bitset_words, device), dtype)


class DenseSummary(NamedTuple):
    """The sampled rows and column facts from which a dense table's cuts are placed."""

    table: Any  # all of it, or its sample
    rows: AnyArray  # the sample's places in that
    weights: AnyArray  # int32: the sample's whole weights
    columns: Columns


def start_binning_dense(
    table: DenseTable,
    weights: Array | None,
    schema: Schema,
    max_bin: int,
    layout: Layout,
    backend: Backend,
    padded: bool,
) -> Job:
    capacity = BinCapacity.of(schema, layout, max_bin, backend.device if padded else None)
    sample = Sample.of(layout.rows, max_bin, min(capacity.rows * len(layout.counts), sample_size(capacity.edges)))
    if padded:
        weights, layout = pad_rows(weights, capacity.rows, backend), Layout((capacity.rows,))
    arrays = (table, weights, sample, schema.count_categories(capacity.features), np.int32(max_bin))
    return _bin_dense.submit(*arrays, capacity=capacity, layout=layout, backend=backend)


@Program
def _bin_dense(
    table: DenseTable,
    weights: Array | None,
    sample: Sample,
    n_categories: Array,
    max_bin: Array,
    *,
    capacity: BinCapacity,
    layout: Layout,
    backend: Backend,
) -> DenseBins:
    table, weights = lax.stop_gradient((table, layout.weights(weights)))
    by_row = layout.spec()

    def count_missing(table: DenseTable, n_categories: Array) -> Array:
        found = backend.run(find_missing, table, n_categories)
        return found if layout.mesh is None else layout.sum(found.astype(jnp.int32)) > 0

    def hashes_of(wanted: Array) -> Array:
        find = functools.partial(backend.run, functools.partial(distinct_values, limit=capacity.edges))
        return layout.replicate(layout.map(find, (by_row, by_row, WHOLE), layout.spec(1))(table, weights, wanted))

    with jax.named_scope("cuts"):
        columns = Columns(n_categories, layout.map(count_missing, (by_row, WHOLE), WHOLE)(table, n_categories), max_bin)
        if layout.mesh is None:
            size = true_size(table)
            whole = sample.whole_weights(None if weights is None else weights[sample.rows])
            summary = DenseSummary(table, sample.rows, whole, columns)
        else:
            size = np.array([capacity.rows, capacity.features], np.int32)
            whole = sample.whole_weights(None if weights is None else _take(weights, sample.rows, layout))
            summary = DenseSummary(_take(table, sample.rows, layout), positions(sample.rows), whole, columns)  # type: ignore[arg-type]
        bins = layout.replicate(find_cuts(summary, hashes_of, size, capacity, backend))
    assign = functools.partial(bin_rows, rows=capacity.rows, dtype=capacity.dtype, backend=backend)
    tiles, by_column = layout.map(assign, (by_row, WHOLE), layout.spec(1))(table, bins)
    return dataclasses.replace(bins, tiles=tiles, columns=by_column)


def find_cuts(
    summary: DenseSummary, hashes_of: Callable[[Array], Array], size: Array, capacity: BinCapacity, backend: Backend
) -> DenseBins:
    """Place the cuts, and return bins that lack only their rows. `hashes_of` gives columns' `distinct_values`."""
    quantiles, wanted = backend.run(functools.partial(sample_quantiles, n_edges=capacity.edges), *summary)
    edges, n_bins, offsets = backend.run(merge_cuts, size, quantiles, hashes_of(wanted), wanted, summary.columns)
    no_rows: Any = None
    return DenseBins(
        no_rows,
        no_rows,
        edges,
        n_bins,
        summary.columns.n_categories,
        offsets,
        jnp.asarray(size),
        capacity.cells,
        capacity.bitset_words,
    )


@jax.named_scope("bin")
def bin_rows(
    table: DenseTable, bins: DenseBins, *, rows: int, dtype: np.dtype, backend: Backend
) -> tuple[Array, Array | None]:
    """Bin some rows, and return them in both layouts: in tiles and by column."""
    return backend.run(assign_bins, table, bins.edges, bins.n_bins, bins.n_categories, rows=rows, dtype=dtype)


def _take(x: Array, rows: Array, layout: Layout) -> Array:
    """Gather some rows of a sharded array onto every device."""

    def from_shard(x: Array, rows: Array, first: Array, count: Array) -> Array:
        own = (rows >= first) & (rows < first + count)
        return layout.sum(jnp.where(own.reshape(-1, *[1] * (x.ndim - 1)), x[rows - first], 0))

    by_row = layout.spec()
    counts = np.array(layout.counts, np.int32)
    return layout.map(from_shard, (by_row, WHOLE, by_row, by_row), WHOLE)(x, rows, layout.firsts, counts)
