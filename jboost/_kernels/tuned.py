"""The native kernels behind the reference's signatures. Each list of words mirrors a struct in `native/*.h`."""

import dataclasses
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jboost._kernels import launches, reference, sparse_launches
from jboost._kernels.calls import Device, Gpu, InPlace, Launch, Out, Word
from jboost._kernels.interface import (
    NO_VALUE,
    TILE,
    WIDEST_WITH_COLUMNS,
    BinMatrix,
    Budget,
    Candidates,
    DenseBins,
    Penalties,
    Routes,
    SplitJobs,
    Table,
    index_dtype,
)
from jboost._kernels.launches import ceil_div
from jboost._kernels.sparse import SparseBins, SparseRows


class ColumnSample(NamedTuple):
    tiles: Array  # uint8[models, room, rows, TILE]
    features: Array  # int32[models, room * TILE]
    used: Array  # int32


class Rows(NamedTuple):
    pairs: Array  # float32[models, rows, 2], whole numbers
    order: Array  # int32[models, 2, rows]: two buffers of row numbers
    spans: Array  # int32[models, nodes, 4]: where each node's rows are; the last is their count
    sample: ColumnSample | None = None


@dataclasses.dataclass(frozen=True)
class Tuned:
    device: Device

    @property
    def budget(self) -> Budget:
        return self.device.budget

    def sort(self, keys: Array, payload: Array) -> tuple[Array, Array]:
        if self.device.is_gpu or keys.size == 0:  # on a GPU, XLA calls a radix sort itself
            return reference.sort(keys, payload)
        outputs = [Out(keys.shape, keys.dtype), Out(keys.shape, payload.dtype)]
        keys, payload = self.device.run("sort", [keys, payload, *outputs, *keys.shape], lambda _: [])
        return keys, payload

    def distinct_values(self, values: Array, counted: Array, wanted: Array, limit: int) -> Array:
        rows, features = values.shape
        homes, size = 2 * limit, 3 * limit
        (tables,) = self.device.run(
            "distinct_values",
            [values, counted, wanted, InPlace(jnp.full((features, size), NO_VALUE)), rows, features, homes, size],
            lambda gpu: launches.over_tiles(gpu, "binning.distinct_values", rows, features),
        )
        return self.sort(tables, jnp.zeros(tables.shape, jnp.int32))[0][:, :limit]

    def assign_bins(self, values: Array, edges: Array, n_bins: Array) -> Array:
        (rows, features), n_edges = values.shape, edges.shape[1]
        dtype = index_dtype(n_edges)
        tiles = Out((ceil_div(features, TILE), rows, TILE), dtype)
        return self.device.run(
            "assign_bins",
            [values, edges, n_bins, tiles, dtype.itemsize, rows, features, n_edges],
            lambda gpu: launches.over_tiles(gpu, "binning.assign_bins", rows, features),
        )[0]

    def count_exponents(self, grad: Array, hess: Array) -> Array:
        models, rows = grad.shape
        return self.device.run(
            "count_exponents",
            [grad, hess, InPlace(jnp.zeros((models, 2, 256), jnp.int32)), models, rows],
            lambda gpu: launches.over_rows(gpu, "rows.count_exponents", rows, models),
        )[0]

    def start_tree(
        self, grad: Array, hess: Array, scales: Array, keep_all: Array, n_nodes: int, pool_shape: tuple[int, int]
    ) -> tuple[Rows, Array, Array]:
        models, rows = grad.shape
        index: list[Word] = [
            Out((models, 2, rows), jnp.int32),
            InPlace(jnp.zeros((models, n_nodes, 4), jnp.int32)),
            rows,
            n_nodes,
        ]
        totals, shape = InPlace(jnp.zeros((models, 2), jnp.int64)), (models, *pool_shape, 2)
        pairs, pool = Out((models, rows, 2), jnp.float32), Out(shape, jnp.int64)
        to_zero = math.prod(pool_shape) if self._starts_zeroed(shape) else 0
        quantized, order, spans, sums, cells = self.device.run(
            "start_tree",
            [grad, hess, scales, keep_all, pairs, *index, totals, pool, to_zero, models],
            lambda gpu: launches.over_rows(gpu, "rows.start_tree", max(rows, to_zero), models),
        )
        return Rows(quantized, order, spans), cells, sums

    def _starts_zeroed(self, pool_shape: tuple[int, ...]) -> bool:
        """Zeroing a small pool once spares a GPU a launch at every step."""
        return self.device.is_gpu and math.prod(pool_shape[:-1]) <= launches.CACHED_CELLS

    def focus(self, bins: BinMatrix, rows: Rows, in_tree: Array) -> Rows:
        (models, features), n_rows = in_tree.shape, bins.shape[0]
        room = min(features // (2 * TILE), self.budget.batch_bytes // (models * n_rows * TILE))
        # A GPU reads whole tiles. A narrow table has a second copy already, and gets no third.
        if not (self.device.is_gpu and room and _has_byte_tiles(bins) and features > WIDEST_WITH_COLUMNS):
            return rows
        counts = jnp.cumsum(in_tree, axis=1, dtype=jnp.int32)
        model, feature = jnp.indices(in_tree.shape, jnp.int32)
        drawn = jnp.full((models, room * TILE), -1, jnp.int32)
        drawn = drawn.at[model, jnp.where(in_tree, counts - 1, features)].set(feature, mode="drop")
        needed = (counts[:, -1].max() + TILE - 1) // TILE
        used = jnp.where(needed <= room, needed, 0)
        words = [*matrix_words(bins), rows.order, rows.spans, n_rows, rows.spans.shape[1]]
        (tiles,) = self.device.run(
            "copy_columns",
            [*words, Out((models, room, n_rows, TILE), jnp.uint8), drawn, used, room],
            lambda gpu: launches.over_rows(gpu, "rows.copy_columns", n_rows * TILE, models),
        )
        return rows._replace(sample=ColumnSample(tiles, drawn, used))

    def partition(self, bins: BinMatrix, rows: Rows, nodes: Array, routes: Routes) -> tuple[Rows, Array]:
        (models, batch), (n_rows, _) = nodes.shape, bins.shape
        index: list[Word] = [InPlace(rows.order), InPlace(rows.spans), n_rows, rows.spans.shape[1]]
        words = [*matrix_words(bins, by_column=True), *route_words(bins, routes, nodes), *index, models, batch]
        numeric_bytes = _has_byte_tiles(bins) and routes.categories.size == 0
        order, spans = self.device.run(
            "partition",
            [*words, launches.partition_phases(n_rows)],
            lambda gpu: launches.partition(gpu, n_rows, models, batch, numeric_bytes),
        )
        children = jnp.stack([routes.left, routes.left + 1], axis=-1)
        model = lax.broadcasted_iota(jnp.int32, children.shape, 0)
        return rows._replace(order=order, spans=spans), spans[model, children, jnp.int32(3)]

    def histogram(
        self, bins: BinMatrix, rows: Rows, pool: Array, nodes: Array, slots: Array, in_tree: Array, unused: bool
    ) -> Array:
        (models, batch), (n_rows, features) = nodes.shape, bins.shape
        words: list[Word] = [*matrix_words(bins), bins.offsets, rows.pairs, nodes, slots, in_tree]
        words += [rows.order, rows.spans, n_rows, rows.spans.shape[1], *_pool_words(pool)]
        work_before, sizes = Out((models * batch + 1,), jnp.int64), [models, batch, features]
        if isinstance(bins, SparseBins):
            return self.device.run(
                "sparse_histogram",
                [
                    *words,
                    work_before,
                    *sizes,
                    0,
                    0,
                    *_sample_words(None),
                    InPlace(jnp.zeros((models, batch, 2), jnp.int64)),
                ],
                lambda gpu: sparse_launches.histogram(gpu, features, bins.n_cells, models, batch),
            )[0]
        ready = unused and self._starts_zeroed(pool.shape) and models * batch <= launches.FEW_JOBS

        def plan(gpu: Gpu) -> list[Launch]:
            prepare = [] if ready else [launches.prepare_histograms(gpu, bins.n_cells, models, batch)]
            return [*prepare, launches.histogram(gpu, features, bins.tiles.dtype.itemsize)]

        longest_whole = launches.longest_whole(models * n_rows, features, models * batch * bins.n_cells)
        job_cost = 0 if longest_whole else launches.job_cost(models * n_rows, features)
        words += [0 if ready else work_before, *sizes, longest_whole, job_cost]
        return self.device.run("histogram", [*words, *_sample_words(rows.sample)], plan)[0]

    def best_splits(
        self, bins: BinMatrix, pool: Array, jobs: SplitJobs, penalties: Penalties, directions: Array, in_tree: Array
    ) -> tuple[Array, Candidates]:
        (models, batch), (_, features) = jobs.slot.shape, bins.shape
        chunks = (
            launches.split_chunks(features, models * batch) if self.device.is_gpu else min(ceil_div(features, 8), 16)
        )
        slots = jnp.stack([jobs.slot, jobs.sibling, jobs.keep.astype(jnp.int32)], axis=-1)
        words: list[Word] = [bins.offsets, bins.n_bins, directions, slots, jobs.totals, jobs.bounds, jobs.allowed]
        words += [in_tree, jnp.stack(penalties, axis=-1), *_pool_words(pool)]
        words += [Out((models, batch, chunks, 6), jnp.int64), Out((models, batch, 6), jnp.int64)]
        pool, _, best = self.device.run(
            "best_splits",
            [*words, models, batch, features, chunks],
            lambda _: launches.best_splits(chunks, models, batch),
        )
        return pool, as_candidates(best)

    def draw_columns(self, seeds: Array, counts: Array, n_features: int) -> Array:
        nodes = len(seeds)
        return self.device.run(
            "draw_columns",
            [seeds, counts, Out((nodes, n_features), bool), nodes, n_features],
            lambda _: launches.draw_columns(nodes, n_features),
        )[0]

    def best_first(self, children: Array, gains: Array, length: int) -> Array:
        models, entries = gains.shape
        scratch_words = 2 * entries + ceil_div(length + 1, 256) * 384
        order, scratch = Out((models, length), jnp.int32), Out((models, scratch_words), jnp.int64)
        return self.device.run(
            "best_first",
            [children, gains, order, scratch, models, entries, length, scratch_words],
            lambda gpu: launches.best_first(gpu, models, 8 * scratch_words),
        )[0]

    def find_leaves(self, table: BinMatrix | Table, trees: Routes) -> Array:
        (n_trees, nodes), rows = trees.left.shape, table.shape[0]
        dtype = index_dtype(nodes)
        if rows == 0 or n_trees == 0:
            return jnp.zeros((n_trees, rows), dtype)
        leaves, by_column = Out((n_trees, rows), dtype), self.device.is_gpu and table.shape[1] > TILE
        return self.device.run(
            "find_leaves",
            [*matrix_words(table, by_column), *route_words(table, trees), nodes, leaves, dtype.itemsize, n_trees],
            lambda _: launches.find_leaves(rows, n_trees, _has_byte_tiles(table) and table.shape[1] <= TILE),
        )[0]

    def sum_leaves(self, table: Table, trees: Routes, values: Array, n_rounds: Array) -> Array:
        (models, rounds, outputs, parallel, nodes), (rows, features) = values.shape, table.shape
        if rows == 0 or values.size == 0:
            return jnp.zeros((models, outputs, rows), jnp.float32)

        words: list[Word] = [*matrix_words(table), *route_words(table, trees), nodes, values, n_rounds]
        words += [Out((models, outputs, rows), jnp.float32), models, rounds, outputs, parallel]
        dense = not isinstance(table, SparseRows)
        # Spreading a row out costs about as much as a few searches of it.
        spread = not (dense or self.device.is_gpu) and rounds * parallel >= 4
        return self.device.run(
            "sum_leaves_spread" if spread else "sum_leaves",
            [*words, features] if spread else words,
            lambda gpu: launches.sum_leaves(gpu, rows, features, models * outputs, rounds * parallel, dense),
        )[0]


def matrix_words(table: BinMatrix | Table, by_column: bool = False) -> list[Word]:
    """A `Matrix`."""
    rows, features = table.shape
    if isinstance(table, SparseBins):
        return [0, 4, rows, 0, 0, 0, table.starts, table.cells, table.absent, table.offsets]
    if isinstance(table, SparseRows):
        return [table.values, 4, rows, 0, 0, 0, table.starts, table.columns, table.absent, 0]
    if not isinstance(table, BinMatrix):
        dense: list[Word] = [table, 4, rows, TILE, 1, features]
    elif by_column and table.columns is not None:
        dense = [table.columns, table.columns.dtype.itemsize, rows, TILE * rows, rows, 1]
    else:
        dense = [table.tiles, table.tiles.dtype.itemsize, rows, TILE * rows, 1, TILE]
    return [*dense, 0, 0, 0, 0]


def route_words(table: BinMatrix | Table, routes: Routes, *more: Array) -> list[Word]:
    """An array of `Route`, each followed by any more fields, and its `CategorySets`."""
    flags = routes.missing_left.astype(jnp.int32) | routes.categorical.astype(jnp.int32) << 1
    if isinstance(table, BinMatrix):
        flags |= table.n_bins[routes.feature] << 2
    threshold = lax.bitcast_convert_type(routes.threshold, jnp.int32)
    packed = jnp.stack([routes.left, routes.feature, threshold, flags, *more], axis=-1)
    words = routes.categories.shape[-1]
    return [packed, routes.categories if words else 0, words]


def as_candidates(words: Array) -> Candidates:
    """From an array of `Candidate`."""
    score = lax.bitcast_convert_type(words[..., 0].astype(jnp.uint32), jnp.float32)
    feature, cut = words[..., 1].astype(jnp.int32), words[..., 2].astype(jnp.int32)
    return Candidates(score, feature, cut, words[..., 3] != 0, words[..., 4:])


def _has_byte_tiles(table: BinMatrix | Table) -> bool:
    return isinstance(table, DenseBins) and table.tiles.dtype == jnp.uint8


def _sample_words(sample: ColumnSample | None) -> list[Word]:
    return [0, 0, 0, 0] if sample is None else [*sample, sample.tiles.shape[1]]


def _pool_words(pool: Array) -> list[Word]:
    return [InPlace(pool), pool.shape[1], pool.shape[2]]
