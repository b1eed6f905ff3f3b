"""The native kernels behind the reference's signatures. Each list of words mirrors a struct in `native/*.h`."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jboost._kernels import launches, reference, sparse_launches
from jboost._kernels.calls import Device, InPlace, Out, Word
from jboost._kernels.interface import (
    NO_VALUE,
    TILE,
    BinMatrix,
    Budget,
    Candidates,
    Penalties,
    Routes,
    SplitJobs,
    Table,
    index_dtype,
)
from jboost._kernels.launches import ceil_div
from jboost._kernels.sparse import SparseBins, SparseRows


class Rows(NamedTuple):
    pairs: Array  # float32[models, rows, 2], whole numbers
    order: Array  # int32[models, 2, rows]: two buffers of row numbers
    spans: Array  # int32[models, nodes, 4]: where each node's rows are; the last is their count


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
        self, grad: Array, hess: Array, scales: Array, n_nodes: int, pool_shape: tuple[int, int]
    ) -> tuple[Rows, Array, Array]:
        models, rows = grad.shape
        index: list[Word] = [
            Out((models, 2, rows), jnp.int32),
            InPlace(jnp.zeros((models, n_nodes, 4), jnp.int32)),
            rows,
            n_nodes,
        ]
        totals, pool = InPlace(jnp.zeros((models, 2), jnp.int64)), Out((models, *pool_shape, 2), jnp.int64)
        results = self.device.run(
            "start_tree",
            [grad, hess, scales, Out((models, rows, 2), jnp.float32), *index, totals, pool, models],
            lambda gpu: launches.over_rows(gpu, "rows.start_tree", rows, models),
        )
        return Rows(*results[:3]), results[4], results[3]

    def partition(self, bins: BinMatrix, rows: Rows, nodes: Array, routes: Routes) -> tuple[Rows, Array]:
        (models, batch), (n_rows, _) = nodes.shape, bins.shape
        index: list[Word] = [InPlace(rows.order), InPlace(rows.spans), n_rows, rows.spans.shape[1]]
        order, spans = self.device.run(
            "partition",
            [*matrix_words(bins, by_column=True), nodes, *route_words(bins, routes), *index, models, batch],
            lambda gpu: launches.over_rows(gpu, "rows.partition", n_rows, models, batch),
        )
        children = jnp.stack([routes.left, routes.left + 1], axis=-1)
        model = lax.broadcasted_iota(jnp.int32, children.shape, 0)
        return Rows(rows.pairs, order, spans), spans[model, children, jnp.int32(3)]

    def histogram(
        self, bins: BinMatrix, rows: Rows, pool: Array, nodes: Array, slots: Array, in_tree: Array | None = None
    ) -> Array:
        (models, batch), (n_rows, features) = nodes.shape, bins.shape

        words: list[Word] = [*matrix_words(bins), bins.offsets, rows.pairs, jnp.stack([nodes, slots], axis=-1)]
        words += [
            0 if in_tree is None else in_tree,
            rows.order,
            rows.spans,
            n_rows,
            rows.spans.shape[1],
            *_pool_words(pool),
        ]
        words += [Out((models * batch + 1,), jnp.int64), models, batch, features]
        if isinstance(bins, SparseBins):
            return self.device.run(
                "sparse_histogram",
                [*words, 0, InPlace(jnp.zeros((models, batch, 2), jnp.int64))],
                lambda gpu: sparse_launches.histogram(gpu, features, bins.n_cells, models, batch),
            )[0]
        return self.device.run(
            "histogram",
            [*words, launches.longest_whole(models * n_rows, features, models * batch * bins.n_cells)],
            lambda gpu: launches.histogram(gpu, features, bins.tiles.dtype.itemsize, bins.n_cells, models, batch),
        )[0]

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
        score = lax.bitcast_convert_type(best[..., 0].astype(jnp.uint32), jnp.float32)
        feature, cut = best[..., 1].astype(jnp.int32), best[..., 2].astype(jnp.int32)
        return pool, Candidates(score, feature, cut, best[..., 3] != 0, best[..., 4:])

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
            lambda _: launches.find_leaves(rows, n_trees),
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
            lambda _: launches.sum_leaves(rows, features, models * outputs, dense),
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


def route_words(table: BinMatrix | Table, routes: Routes) -> list[Word]:
    """An array of `Route`, and its `CategorySets`."""
    flags = routes.missing_left.astype(jnp.int32) | routes.categorical.astype(jnp.int32) << 1
    if isinstance(table, BinMatrix):
        flags |= table.n_bins[routes.feature] << 2
    packed = jnp.stack([routes.left, routes.feature, lax.bitcast_convert_type(routes.threshold, jnp.int32), flags], -1)
    words = routes.categories.shape[-1]
    return [packed, routes.categories if words else 0, words]


def _pool_words(pool: Array) -> list[Word]:
    return [InPlace(pool), pool.shape[1], pool.shape[2]]
