"""Every kernel in plain JAX. This is the specification of the tuned kernels, and it runs wherever XLA does.

The kernels that grow trees take a leading axis of models, and must be called with 64-bit types enabled.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._exact import exponent
from jboost._kernels.gain import split_score
from jboost._kernels.interface import (
    NO_VALUE,
    TILE,
    BinMatrix,
    Budget,
    Candidates,
    DenseBins,
    Penalties,
    Routes,
    SplitJobs,
    Table,
    canonical,
    index_dtype,
)
from jboost._kernels.sparse import SparseBins, SparseRows, owners
from jboost._random import draw, mix
from jboost._transforms import first_true, pad_axis

budget = Budget(pool_bytes=2**28, batch_bytes=2**27, lossguide_batch=32, free_branches=True)

CELLS_AT_ONCE = 2**22  # bounds the temporary arrays of a histogram


class Rows(NamedTuple):
    pairs: Array  # int64[models, rows, 2]
    node: Array  # int32[models, rows]: -1 for a row that adds nothing
    counts: Array  # int32[models, nodes]


def sort(keys: Array, payload: Array) -> tuple[Array, Array]:
    """Sorts uint32[lists, length] keys, stably, and moves the int32 payload with them."""
    return lax.sort_key_val(keys, payload, is_stable=True)


def distinct_values(values: Array, counted: Array, wanted: Array, limit: int) -> Array:
    """The `limit` smallest hashes of each wanted column's distinct values, as uint32[features, limit], ascending.

    That is all values of a column that has few, a uniform sample of them otherwise, and it merges exactly.
    """

    def one_column(column: Array, wanted: Array) -> Array:
        hashes = ~mix(~lax.bitcast_convert_type(canonical(column), jnp.uint32))
        hashes = jnp.where(wanted & counted & ~jnp.isnan(column), hashes, NO_VALUE)
        return jnp.unique(hashes, size=limit, fill_value=NO_VALUE)

    return lax.map(lambda arguments: one_column(*arguments), (values.T, wanted))


def assign_bins(values: Array, edges: Array, n_bins: Array) -> Array:
    """Tiles of bins. A value's bin is the last of its feature's lower `edges` that it reaches."""

    def one_column(column: Array, edges: Array, n_bins: Array) -> Array:
        bins = jnp.searchsorted(edges, canonical(column), side="right").astype(jnp.int32) - 1
        return jnp.where(jnp.isnan(column), n_bins, bins).astype(index_dtype(len(edges)))

    bins = jax.vmap(one_column, (1, 0, 0), 1)(values, edges, n_bins)
    tiles = -(-len(edges) // TILE)
    return pad_axis(bins, tiles * TILE, axis=1).reshape(len(values), tiles, TILE).swapaxes(0, 1)


def count_exponents(grad: Array, hess: Array) -> Array:
    """How many gradients and Hessians have each of float32's exponents, as int32[models, 2, 256]."""
    count = jax.vmap(lambda x: jax.ops.segment_sum(jnp.ones(len(x), jnp.int32), exponent(x) + 127, 256))
    return jnp.stack([count(grad), count(hess)], axis=1)


def start_tree(
    grad: Array, hess: Array, scales: Array, keep_all: Array, n_nodes: int, pool_shape: tuple[int, int]
) -> tuple[Rows, Array, Array]:
    """Rounds the gradients to fixed point and puts the rows in node 0.

    Rows that add nothing stay out, unless bool[models] `keep_all` is set.

    Returns:
        The rows; a pool of histograms, int64[models, slots, cells, 2], which may hold junk; and the totals.
    """
    pairs = jnp.rint(jnp.stack([grad, hess], axis=-1) * scales[:, None])
    finite = jnp.isfinite(pairs).all(axis=-1, keepdims=True)
    # A tiny Hessian is not an empty node.
    pairs = pairs.at[..., 1].max(jnp.where(hess > 0, jnp.float32(1), -jnp.inf))
    pairs = jnp.where(finite, pairs, 0).astype(jnp.int64)
    used = (pairs != 0).any(axis=-1) | keep_all[:, None]
    counts = pad_axis(used.sum(axis=1, dtype=jnp.int32, keepdims=True), n_nodes, axis=1)
    pool = jnp.zeros((len(grad), *pool_shape, 2), jnp.int64)
    return Rows(pairs, used.astype(jnp.int32) - 1, counts), pool, pairs.sum(axis=1)


def focus(bins: BinMatrix, rows: Rows, in_tree: Array) -> Rows:
    """A chance to prepare for many histograms of the columns in bool[models, features] `in_tree`, and no others."""
    return rows


def partition(bins: BinMatrix, rows: Rows, nodes: Array, routes: Routes) -> tuple[Rows, Array]:
    """Moves the rows of `nodes` (-1 for none) to their children. Also returns int32[models, batch, 2] row counts."""

    def one_model(rows: Rows, nodes: Array, routes: Routes) -> tuple[Rows, Array]:
        job = _job_of_each_row(rows, nodes)
        node = jnp.where(job < len(nodes), _child(bins, routes, jnp.minimum(job, len(nodes) - 1)), rows.node)
        counts = jax.ops.segment_sum(jnp.ones_like(node), node, len(rows.counts))
        return Rows(rows.pairs, node, counts), jnp.stack([counts[routes.left], counts[routes.left + 1]], axis=1)

    return jax.vmap(one_model)(rows, nodes, routes)


def histogram(
    bins: BinMatrix, rows: Rows, pool: Array, nodes: Array, slots: Array, in_tree: Array, unused: bool
) -> Array:
    """Writes the histograms of `nodes` (-1 for none) into `slots` of the pool.

    Other kernels may leave junk in the cells of the features that bool[models, features] `in_tree` leaves out.
    `unused` promises that no kernel has written these slots since `start_tree`.
    """
    n_jobs, most = nodes.shape[1], max(CELLS_AT_ONCE // len(pool), 1)

    def one_model(rows: Rows, pool: Array, nodes: Array, slots: Array) -> Array:
        job = _job_of_each_row(rows, nodes)
        if isinstance(bins, SparseBins):
            sums = _sparse_sums(bins, rows.pairs, job, n_jobs, most)
        else:
            sums = _dense_sums(bins, rows.pairs, job, n_jobs, most)
        return pool.at[jnp.where(nodes >= 0, slots, len(pool))].set(sums, mode="drop")

    return jax.vmap(one_model)(rows, pool, nodes, slots)


def _dense_sums(bins: DenseBins, pairs: Array, job: Array, n_jobs: int, most: int) -> Array:
    n_rows, n_features = bins.shape
    table = bins.tiles.swapaxes(0, 1).reshape(n_rows, -1)[:, :n_features]

    def add_block(sums: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
        table, pairs, job = block
        cells = job[:, None] * bins.n_cells + bins.offsets[None, :-1] + table.astype(jnp.int32)
        pairs = jnp.broadcast_to(pairs[:, None], (*cells.shape, 2))
        return sums + jax.ops.segment_sum(pairs.reshape(-1, 2), cells.ravel(), len(sums)), None

    blocks = _in_blocks((table, pairs, job), -(-n_rows * n_features // most))
    return lax.scan(add_block, jnp.zeros((n_jobs * bins.n_cells, 2), jnp.int64), blocks)[0].reshape(n_jobs, -1, 2)


def _sparse_sums(bins: SparseBins, pairs: Array, job: Array, n_jobs: int, most: int) -> Array:
    """Adds up the stored entries. What a feature then lacks of the node's total belongs to its absent bin."""
    row = owners(bins.starts, len(bins.cells))

    def add_block(sums: Array, block: tuple[Array, Array, Array]) -> tuple[Array, None]:
        row, cells, real = block
        return sums.at[jnp.where(real, job[row], n_jobs), cells].add(pairs[row], mode="drop"), None

    blocks = _in_blocks((row, bins.cells, row < len(job)), -(-len(row) // most))
    sums, _ = lax.scan(add_block, jnp.zeros((n_jobs, bins.n_cells, 2), jnp.int64), blocks)
    before = jnp.cumsum(lax.pad(sums, jnp.int64(0), [(0, 0, 0), (1, 0, 0), (0, 0, 0)]), axis=1)
    stored = before[:, bins.offsets[1:]] - before[:, bins.offsets[:-1]]
    return sums.at[:, bins.offsets[:-1] + bins.absent].add(jax.ops.segment_sum(pairs, job, n_jobs)[:, None] - stored)


def _in_blocks(arrays: tuple[Array, Array, Array], blocks: int) -> Any:
    """Divides the leading axis. Zeros fill the last block."""
    size = -(-len(arrays[0]) // blocks)
    return jax.tree.map(lambda x: pad_axis(x, blocks * size).reshape(blocks, size, *x.shape[1:]), arrays)


def best_splits(
    bins: BinMatrix, pool: Array, jobs: SplitJobs, penalties: Penalties, directions: Array, in_tree: Array
) -> tuple[Array, Candidates]:
    """Finishes the histograms that come by subtraction, and finds each node's best numeric split.

    Ties go to the lowest feature; within it to the lowest cut with missing values on the right, and then to the
    highest with them on the left. `in_tree` is as for `histogram`.
    """
    cell = jnp.arange(bins.n_cells, dtype=jnp.int32)
    feature = jnp.searchsorted(bins.offsets[1:-1], cell, side="right").astype(jnp.int32)
    first, end = bins.offsets[feature], bins.offsets[feature + 1]
    missing_cell = first + bins.n_bins[feature]

    def one_node(cells: Array, job: SplitJobs, penalties: Penalties) -> Candidates:
        before = jnp.cumsum(cells, axis=0) - cells
        below = before - before[first]
        missing = jnp.where((missing_cell < end)[:, None], cells[missing_cell], 0)
        left = jnp.stack([below + cells, below + missing])  # a cut just above each bin, and just below
        scores = split_score(left, job.totals[None, None] - left, penalties, job.bounds, directions[feature][None])
        tried = (cell < missing_cell) & (cells != 0).any(axis=1) & job.allowed[feature] & (job.slot >= 0)
        scores = jnp.where(jnp.stack([tried, tried & (missing != 0).any(axis=1)]), scores, -jnp.inf)
        place = jnp.stack([first + cell, 2 * end - 1 - (cell - first)])
        place = jnp.where(scores == scores.max(), place, 2 * bins.n_cells)
        side, best = jnp.divmod(first_true((place == place.min()).ravel()), bins.n_cells)
        return Candidates(scores.max(), feature[best], best - first[best] + 1 - side, side == 1, left[side, best])

    def one_model(pool: Array, jobs: SplitJobs, penalties: Penalties) -> tuple[Array, Candidates]:
        subtract = (jobs.slot >= 0) & (jobs.sibling >= 0)
        cells = pool[jobs.slot] - jnp.where(subtract[:, None, None], pool[jobs.sibling], 0)
        pool = pool.at[jnp.where(subtract, jobs.slot, len(pool))].set(cells, mode="drop")
        return pool, jax.vmap(one_node, (0, 0, None))(cells, jobs, penalties)

    return jax.vmap(one_model)(pool, jobs, penalties)


def draw_columns(seeds: Array, counts: Array, n_features: int) -> Array:
    """Nested samples of the columns, as bool[nodes, features].

    Each stage, along the last axis of the uint32 seeds and int32 counts, keeps the columns with the smallest draws.
    """

    def one_node(seeds: Array, counts: Array) -> Array:
        drawn = jnp.ones(n_features, bool)
        for seed, count in zip(seeds, counts):
            draws = jnp.where(drawn, draw(seed, jnp.arange(n_features, dtype=jnp.int32)), NO_VALUE)
            drawn &= (count > 0) & (draws <= jnp.sort(draws)[count - 1])
        return drawn

    def sample() -> Array:
        return jax.vmap(one_node)(seeds, counts)

    def keep_all() -> Array:
        return jnp.broadcast_to(counts[:, -1:] > 0, (len(counts), n_features))

    return lax.cond(((counts > 0) & (counts < n_features)).any(), sample, keep_all)


def best_first(children: Array, gains: Array, length: int) -> Array:
    """Visits a tree from the left child of entry 0, always taking the open entry with the largest gain.

    Args:
        children: int32[models, entries, 2], -1 for none.
        gains: float32[models, entries]. Of equals, the one that was opened first wins.
        length: How many entries to visit.

    Returns:
        int32[models, length], filled up with -1.
    """

    def one_model(children: Array, gains: Array) -> Array:
        def visit(opened: Array, rank: Array) -> tuple[Array, Array]:
            waiting = jnp.where(opened >= 0, gains[opened], -jnp.inf)
            place = first_true(waiting == waiting.max())
            entry = opened[place]
            below = jnp.where(entry >= 0, children[entry], -1)
            return lax.dynamic_update_slice(opened.at[place].set(-1), below, (2 * rank + 2,)), entry

        opened = pad_axis(children[0], 2 * length + 2, fill=-1)
        return lax.scan(visit, opened, jnp.arange(length, dtype=jnp.int32))[1]

    return jax.vmap(one_model)(children, gains)


def find_leaves(table: BinMatrix | Table, trees: Routes) -> Array:
    """The leaf that each row reaches in each of the sanitized [trees, nodes], as narrow integers [trees, rows]."""
    return lax.map(lambda tree: _leaves(table, tree).astype(index_dtype(len(tree.left))), trees)


def sum_leaves(table: Table, trees: Routes, values: Array, n_rounds: Array) -> Array:
    """Adds up the values that rows reach in each model's first rounds, in order, as [models, outputs, rows].

    The sanitized trees and their values are [models, rounds, outputs, parallel trees, nodes].
    """

    def one_output(trees: Routes, values: Array, n_rounds: Array) -> Array:
        rounds, parallel = values.shape[:2]
        used = jnp.arange(rounds * parallel, dtype=jnp.int32) // parallel < n_rounds

        def add_tree(sums: Array, item: Any) -> tuple[Array, None]:
            tree, values, used = item
            return sums + jnp.where(used, values[_leaves(table, tree)], 0), None

        in_order = jax.tree.map(lambda x: x.reshape(rounds * parallel, *x.shape[2:]), (trees, values))
        return lax.scan(add_tree, jnp.zeros(table.shape[0], jnp.float32), (*in_order, used))[0]

    return jax.vmap(jax.vmap(one_output, (1, 1, None)))(trees, values, n_rounds)


def _job_of_each_row(rows: Rows, nodes: Array) -> Array:
    """Where each row's node is in `nodes`, or their number if it is not."""
    n_nodes, jobs = len(rows.counts), jnp.arange(len(nodes), dtype=jnp.int32)
    job_of_node = (
        jnp.full(n_nodes, len(nodes), jnp.int32).at[jnp.where(nodes >= 0, nodes, n_nodes)].set(jobs, mode="drop")
    )
    return jnp.where(rows.node >= 0, job_of_node[rows.node], len(nodes))


def _child(table: BinMatrix | Table, routes: Routes, at: Array) -> Array:
    """Where each row goes from its route `at`."""
    row, feature = jnp.arange(table.shape[0], dtype=jnp.int32), routes.feature[at]
    if isinstance(table, BinMatrix):
        if isinstance(table, SparseBins):
            value = table.read(row, feature)
        else:
            value = table.tiles[feature // TILE, row, feature % TILE].astype(jnp.int32)
        missing = value == table.n_bins[feature]
    else:
        value = canonical(table.read(row, feature) if isinstance(table, SparseRows) else table[row, feature])
        missing = jnp.isnan(value)
    right = value >= routes.threshold[at]
    if words := routes.categories.shape[-1]:
        category = value.astype(jnp.int32)
        bit = routes.categories[at, category // 32] >> (category % 32).astype(jnp.uint32) & 1
        right = jnp.where(routes.categorical[at], (value >= 0) & (value < 32 * words) & (bit == 1), right)
    return routes.left[at] + jnp.where(missing, ~routes.missing_left[at], right).astype(jnp.int32)


def _leaves(table: BinMatrix | Table, tree: Routes) -> Array:
    def descend(node: Array) -> Array:
        return jnp.where(tree.left[node] >= 0, _child(table, tree, node), node)

    return lax.while_loop(lambda node: (tree.left[node] >= 0).any(), descend, jnp.zeros(table.shape[0], jnp.int32))
