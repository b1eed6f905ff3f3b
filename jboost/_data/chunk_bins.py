"""Bins a table in two passes over its pieces, with the result that the whole table would have."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._data import sparse_summary
from jboost._data.bins import Bins, categorical_bins
from jboost._data.chunks import Chunks, Piece
from jboost._data.cuts import distinct_hashes, find_cuts, lowest_hashes, sample_rows, whole_weights
from jboost._data.dense_bins import Categorical, assign_bins, columns_with_missing, plan_bins
from jboost._data.shards import shard_entries
from jboost._data.sparse_bins import cells_of
from jboost._data.sparse_input import rounded_up
from jboost._kernels import Backend
from jboost._kernels.interface import NO_VALUE, DenseBins
from jboost._kernels.sparse import SparseBins
from jboost._processes import Processes
from jboost._transforms import pad_axis


class Summary(NamedTuple):
    """What cuts need to know of the dense pieces so far."""

    sample: Array  # float32[sampled rows, features]
    has_missing: Array  # bool[features]
    hashes: Array  # uint32[features, max_bin]


def bin_chunks(chunks: Chunks, weights: Array | None, max_bin: int, backend: Backend) -> Bins:
    """`weights` are laid out as the rows are to be."""
    layout, processes = chunks.layout, Processes(chunks.layout.mesh)
    with processes.failing_together():
        own_weights = np.ones(layout.own_rows, bool) if weights is None else layout.fetch(weights)
        # Where each sampled row is among this process's, or -1.
        rows = np.asarray(sample_rows(layout.rows, max_bin))
        own = np.full(len(rows), -1, np.int32)
        for shard, run in zip(layout.own_shards, layout.own_runs()):
            within = rows - layout.firsts[shard]
            own = np.where((within >= 0) & (within < layout.counts[shard]), within + run.start, own).astype(np.int32)
        sampled = _merged(processes, own >= 0, own_weights[own[own >= 0]].astype(np.float32))
        whole = whole_weights(jnp.asarray(sampled))
        bin_pieces: Any = _bin_sparse if chunks.is_sparse else _bin_dense
        matrix, edges = bin_pieces(chunks, own, whole, own_weights > 0, max_bin, backend)
    return Bins(matrix, edges, chunks.schema, max_bin, layout)


def _merged(processes: Processes, held: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The sample, from the part that each process holds."""
    sample = np.empty((len(held), *values.shape[1:]), values.dtype)
    for its_places, its_values in processes.exchange((held, values)):
        sample[its_places] = its_values
    return sample


def _bin_dense(
    chunks: Chunks, own: np.ndarray, whole: Array, counted: np.ndarray, max_bin: int, backend: Backend
) -> tuple[DenseBins, Array]:
    layout, features, categorical = chunks.layout, chunks.schema.n_features, categorical_bins(chunks.schema)
    summary = Summary(
        jnp.zeros((len(own), features), jnp.float32), jnp.zeros(features, bool), jnp.full((features, max_bin), NO_VALUE)
    )
    for piece in chunks.pieces():
        values, inside = _padded(piece), (own >= piece.own.start) & (own < piece.own.stop)
        own_counted = np.pad(counted[piece.own], (0, len(values) - piece.table.shape[0]))
        rows = np.where(inside, own - piece.own.start, -1).astype(np.int32)
        # Waiting keeps pieces from piling up on the device.
        summary = jax.block_until_ready(_with_piece(summary, values, own_counted, rows, categorical, backend))

    processes, summary = Processes(layout.mesh), jax.device_get(summary)
    has_missing, hashes = zip(*processes.exchange(summary[1:]))
    summary = Summary(_merged(processes, own >= 0, summary.sample[own >= 0]), np.any(has_missing, 0), np.hstack(hashes))  # type: ignore[arg-type]
    matrix, edges = jax.device_get(_plan(summary, whole, layout.rows, categorical, max_bin, backend))

    def assign(values: Any) -> Any:
        return _assign(values, edges, matrix.n_bins, categorical, backend)

    shapes = jax.eval_shape(assign, jax.ShapeDtypeStruct((layout.size, features), jnp.float32))
    shards = {
        shard: jax.tree.map(lambda x, at=layout.device_of(shard): jnp.zeros(x.shape, x.dtype, device=at), shapes)  # noqa: B008
        for shard in layout.own_shards
    }
    for piece in chunks.pieces():
        bins = assign(jax.device_put(_padded(piece), layout.device_of(piece.shard)))
        shards[piece.shard] = jax.block_until_ready(
            _write(shards[piece.shard], bins, piece.start, piece.table.shape[0])
        )
    tiles, columns = jax.tree.map(lambda *parts: layout.assemble(parts, axis=1), *shards.values())
    return dataclasses.replace(jax.tree.map(jnp.asarray, matrix), tiles=tiles, columns=columns), jnp.asarray(edges)


def _padded(piece: Piece) -> Array:
    """Few sizes occur, so chunks of many lengths share their compilations. A row of zeros has nothing missing."""
    table: Any = piece.table
    return table if (room := rounded_up(len(table))) == len(table) else pad_axis(table, room)


@functools.partial(jax.jit, static_argnames=("categorical", "backend"))
def _with_piece(
    summary: Summary, values: Array, counted: Array, rows: Array, categorical: Categorical, backend: Backend
) -> Summary:
    limit = summary.hashes.shape[1]
    hashes = distinct_hashes(values, counted, jnp.ones(values.shape[1], bool), limit, backend)
    return Summary(
        jnp.where(rows[:, None] >= 0, values[rows], summary.sample),
        summary.has_missing | columns_with_missing(values, categorical),
        lowest_hashes(jnp.hstack([summary.hashes, hashes]), limit, backend),
    )


@functools.partial(jax.jit, static_argnums=(2, 3, 4, 5))
def _plan(
    summary: Summary, whole: Array, n_rows: int, categorical: Categorical, max_bin: int, backend: Backend
) -> tuple[DenseBins, Array]:
    hashes = lowest_hashes(summary.hashes, max_bin, backend)
    cuts = find_cuts(summary.sample, whole, summary.has_missing, lambda _: hashes, max_bin, backend)
    return plan_bins(cuts, summary.has_missing, n_rows, categorical)


_assign = jax.jit(assign_bins, static_argnums=(3, 4))
_cells_of = jax.jit(cells_of, static_argnums=(2, 3))


@functools.partial(jax.jit, donate_argnums=0, static_argnums=3)
def _write(shard: Any, bins: Any, start: Array, count: int) -> Any:
    return jax.tree.map(lambda x, new: lax.dynamic_update_slice_in_dim(x, new[:, :count], start, 1), shard, bins)


def _bin_sparse(
    chunks: Chunks, own: np.ndarray, whole: Array, counted: np.ndarray, max_bin: int, backend: Backend
) -> tuple[SparseBins, Array]:
    layout, categorical = chunks.layout, categorical_bins(chunks.schema)
    weights = np.zeros(len(counted), np.int32)
    weights[own[own >= 0]] = np.asarray(whole)[own >= 0]
    weights[~counted] = -1
    summaries: list[sparse_summary.Summary] = []
    for piece in chunks.pieces():
        summary = sparse_summary.summarize(piece.table, weights[piece.own], categorical, max_bin)  # type: ignore[arg-type]
        summaries = [sparse_summary.merge([*summaries, summary], max_bin)]
    summaries = [summary for theirs in Processes(layout.mesh).exchange(summaries) for summary in theirs]
    cuts = sparse_summary.cuts_of(sparse_summary.merge(summaries, max_bin), categorical, max_bin, backend)

    lengths, cells = [np.zeros(1, np.int32)], [np.zeros(0, np.int32)]
    for piece in chunks.pieces():
        starts = np.asarray(piece.table.starts)  # type: ignore[union-attr]
        lengths.append(np.diff(starts))
        cells.append(np.asarray(_cells_of(piece.table, cuts, categorical, backend)[0])[: starts[-1]])
    absent = _cells_of(chunks.no_rows(), cuts, categorical, backend)[1]
    rows, entries = shard_entries(layout, np.cumsum(np.concatenate(lengths), dtype=np.int64), np.concatenate(cells))
    return SparseBins(rows, entries, absent, cuts.n_bins, cuts.offsets, len(cuts.edges), categorical), cuts.edges
