"""Bins a table in two passes over its pieces, with the result that the whole table would have."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray, pad_axis
from jboost._data.binning import sparse_summary
from jboost._data.binning.chunks import Chunks, Piece
from jboost._data.binning.dense_bins import BinCapacity, DenseSummary, bin_rows, find_cuts
from jboost._data.binning.placement import needs_no_copy, pad_table
from jboost._data.binning.sample import Sample, sample_size
from jboost._data.binning.shards import shard_entries
from jboost._data.binning.sparse_bins import cells_of, known_entries
from jboost._distributed.processes import Processes
from jboost._jax.bounded import bounded_jit
from jboost._jax.host import device_of, fetch
from jboost._kernels.backend import Backend
from jboost._kernels.cuts import Columns, distinct_values, find_missing
from jboost._kernels.runtime.device import ceil_div
from jboost._kernels.sort import sort_by_key
from jboost._kernels.sparse import SparseBins, SparseRows
from jboost._kernels.tables import NO_VALUE, TILE, WIDEST_WITH_COLUMNS, BinMatrix, DenseBins, DenseTable, gather_rows
from jboost._numerics.segments import changes
from jboost._programs.capacity import MIN_ROWS, entry_capacity, round_up
from jboost._programs.program import Program


class Seen(NamedTuple):
    """What the first pass over a dense table's pieces has gathered so far for placing the cuts."""

    sample: AnyArray  # float32[sampled rows, features]
    has_missing: AnyArray  # bool[features]
    hashes: AnyArray  # uint32[features, edges]: the lowest


def bin_chunks(chunks: Chunks, weights: Array | None, max_bin: int, backend: Backend) -> BinMatrix:
    """Bin a table that comes in chunks. `weights` must be laid out on the devices as its rows will be."""
    layout, processes = chunks.layout, Processes(chunks.layout.mesh)
    with processes.failing_together():
        own_weights = np.ones(layout.own_rows, bool) if weights is None else layout.fetch(weights)
        sample = Sample.of(layout.rows, max_bin, min(layout.rows, sample_size(max_bin)))
        # Where each sampled row is among this process's, or -1.
        own = np.full(len(sample.rows), -1, np.int32)
        for shard, run in zip(layout.own_shards, layout.own_runs()):
            within = sample.rows - layout.firsts[shard]
            own = np.where((within >= 0) & (within < layout.counts[shard]), within + run.start, own).astype(np.int32)
        sampled = _merged(processes, own >= 0, own_weights[own[own >= 0]].astype(np.float32))
        bin_pieces = _bin_sparse if chunks.is_sparse else _bin_dense
        whole = _whole_weights(sample, sampled, backend=backend)
        return bin_pieces(chunks, own, whole, own_weights > 0, max_bin, backend)


@Program
def _whole_weights(sample: Sample, sampled: Array, *, backend: Backend) -> Array:
    return sample.whole_weights(sampled)


def _merged(processes: Processes, held: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Assemble the sampled rows from the part that each process holds."""
    sample = np.empty((len(held), *values.shape[1:]), values.dtype)
    for its_places, its_values in processes.exchange((held, values)):
        sample[its_places] = its_values
    return sample


def _bin_dense(
    chunks: Chunks, own: np.ndarray, whole: Array, counted: np.ndarray, max_bin: int, backend: Backend
) -> DenseBins:
    layout, schema = chunks.layout, chunks.schema
    capacity = BinCapacity.of(schema, layout, max_bin, backend.device if layout.mesh is None else None)
    features, n_categories = capacity.features, schema.count_categories(capacity.features)
    gpu = device_of(()) if backend.device.is_gpu and layout.mesh is None else None
    seen: Any = Seen(
        (np if gpu is None else jnp).zeros((len(own), features), np.float32),
        np.zeros(features, bool),
        np.full((features, capacity.edges), NO_VALUE),
    )
    for piece in chunks.pieces(gpu):
        table, inside = _placed(piece, features, backend), (own >= piece.own.start) & (own < piece.own.stop)
        weights = pad_axis(counted[piece.own].astype(np.float32), table.shape[0])
        rows = np.where(inside, own - piece.own.start, -1)
        # Waiting keeps pieces from piling up on the device.
        seen = _with_piece(seen, table, weights, rows.astype(np.int32), n_categories, backend=backend)
        jax.block_until_ready(seen)

    processes = Processes(layout.mesh)
    has_missing, hashes = zip(*processes.exchange(fetch((seen.has_missing, seen.hashes))))
    columns = Columns(n_categories, np.any(has_missing, 0), np.int32(max_bin))  # type: ignore[arg-type]
    sample = seen.sample if layout.mesh is None else _merged(processes, own >= 0, fetch(seen.sample)[own >= 0])
    summary = DenseSummary(sample, np.arange(len(own), dtype=np.int32), whole, columns)
    size = np.array([layout.size, schema.n_features], np.int32)
    bins = fetch(_find_cuts(summary, np.hstack(hashes), size, capacity=capacity, backend=backend))
    del seen, sample, summary  # to make room for the bins

    def empty_shard(shard: int) -> Any:
        zeros = functools.partial(jnp.zeros, dtype=capacity.dtype, device=layout.device_of(shard))
        by_column = zeros((features, capacity.rows)) if features <= WIDEST_WITH_COLUMNS else None
        return zeros((ceil_div(features, TILE), capacity.rows, TILE)), by_column

    shards = {shard: empty_shard(shard) for shard in layout.own_shards}
    for piece in chunks.pieces(gpu):
        table = jax.device_put(_placed(piece, features, backend), layout.device_of(piece.shard))
        rows = _bin_rows(table, bins, rows=table.shape[0], dtype=capacity.dtype, backend=backend)
        shards[piece.shard] = _write(shards[piece.shard], rows, piece.start, piece.table.shape[0])
        jax.block_until_ready(shards[piece.shard])
    tiles, by_column = jax.tree.map(lambda *parts: layout.assemble(parts, axis=1), *shards.values())
    return dataclasses.replace(jax.device_put(bins), tiles=tiles, columns=by_column)


def _placed(piece: Piece, features: int, backend: Backend) -> Any:
    """Pad a piece to one of a few sizes, so that chunks of many lengths share their programs."""
    if needs_no_copy(piece.table, backend):
        return piece.table
    return pad_table(np.asarray(piece.table), (round_up(piece.table.shape[0], 8, MIN_ROWS), features))


@Program
def _with_piece(
    seen: Seen, table: DenseTable, weights: Array, rows: Array, n_categories: Array, *, backend: Backend
) -> Seen:
    features, limit = seen.hashes.shape
    hashes = backend.run(functools.partial(distinct_values, limit=limit), table, weights, n_categories == 0)
    hashes, _ = sort_by_key(backend, jnp.hstack([seen.hashes, hashes]))
    return Seen(
        jnp.where(rows[:, None] >= 0, pad_axis(gather_rows(table, rows), features, axis=1), seen.sample),
        seen.has_missing | backend.run(find_missing, table, n_categories),
        sort_by_key(backend, jnp.where(jax.vmap(changes)(hashes), hashes, NO_VALUE))[0][:, :limit],
    )


@Program
def _find_cuts(
    summary: DenseSummary, hashes: Array, size: Array, *, capacity: BinCapacity, backend: Backend
) -> DenseBins:
    return find_cuts(summary, lambda _: hashes, size, capacity, backend)


_bin_rows = Program(bin_rows)


@bounded_jit(donate_argnums=0, static_argnums=3)
def _write(shard: Any, bins: Any, start: Array | int, count: int) -> Any:
    return jax.tree.map(lambda x, new: lax.dynamic_update_slice_in_dim(x, new[:, :count], start, 1), shard, bins)


def _bin_sparse(
    chunks: Chunks, own: np.ndarray, whole: Array, counted: np.ndarray, max_bin: int, backend: Backend
) -> SparseBins:
    layout, schema = chunks.layout, chunks.schema
    n_categories = schema.count_categories(schema.n_features)
    weights = np.zeros(len(counted), np.int32)
    weights[own[own >= 0]] = np.asarray(whole)[own >= 0]
    weights[~counted] = -1
    summaries: list[sparse_summary.SparseSummary] = []
    for piece in chunks.pieces():
        summary = sparse_summary.summarize(piece.table, weights[piece.own], n_categories, max_bin)  # type: ignore[arg-type]
        summaries = [sparse_summary.merge([*summaries, summary], max_bin)]
    summaries = [summary for theirs in Processes(layout.mesh).exchange(summaries) for summary in theirs]
    cuts = sparse_summary.cuts_of(sparse_summary.merge(summaries, max_bin), n_categories, max_bin, backend)

    def cells_and_absent(table: Any) -> tuple[Any, Any]:
        table = known_entries(fetch(table), n_categories)
        columns, values = (pad_axis(x, entry_capacity(len(x))) for x in (table.columns, table.values))
        cells, absent = _cells_of(SparseRows(table.starts[:1], columns, values, table.absent), cuts, backend=backend)
        return np.asarray(cells)[: table.starts[-1]], absent

    lengths, cells = [np.zeros(1, np.int32)], [np.zeros(0, np.int32)]
    for piece in chunks.pieces():
        lengths.append(np.diff(np.asarray(piece.table.starts)))  # type: ignore[union-attr]
        cells.append(cells_and_absent(piece.table)[0])
    rows, entries = shard_entries(layout, np.cumsum(np.concatenate(lengths), dtype=np.int64), np.concatenate(cells))
    n_categories, size = jax.device_put((n_categories, np.array([layout.size, schema.n_features], np.int32)))
    return SparseBins(
        rows,
        entries,
        cells_and_absent(chunks.no_rows())[1],
        cuts.edges,
        cuts.n_bins,
        n_categories,
        cuts.offsets,
        size,
        schema.bitset_words,
    )


_cells_of = Program(cells_of)
