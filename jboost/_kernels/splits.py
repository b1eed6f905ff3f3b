"""Finds the best split of each node in a batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import DTypeLike

from jboost._jax.transforms import first_true
from jboost._kernels.category_splits import with_category_splits
from jboost._kernels.gain import split_score
from jboost._kernels.growing import Candidates, Nodes, Penalties, pool_argument
from jboost._kernels.runtime.arguments import InPlace, Out
from jboost._kernels.runtime.device import Device, Gpu, Launch, ceil_div
from jboost._kernels.tables import BinMatrix

KEYS_IN_SHARED_MEMORY = 1024  # as in cuda/categories.cuh


class Search(NamedTuple):
    """What stays the same while a tree grows."""

    penalties: Array  # in fixed point
    limits: Array
    in_tree: Array  # bool[trees, features], as for `histogram`
    directions: Array | None  # int32[features]: the monotone constraints
    seen: Array | None  # bool[trees, cells]: the categories that have rows. The others go as missing values do.


def best_splits(device: Device, bins: BinMatrix, pool: Array, nodes: Nodes, search: Search) -> tuple[Array, Candidates]:
    """Finishes the histograms that come by subtraction, and finds each node's best split.

    Ties go to the lowest feature; within a numeric one to the lowest cut with missing values on the right, and then to
    the highest with them on the left.
    """
    if not device.is_native:
        return best_scored_splits(bins, pool, nodes, search, Partial(split_score))
    (trees, batch), features, bitset_words = nodes.slot.shape, bins.shape[1], bins.bitset_words
    if device.is_gpu:  # a numeric feature to a warp and a categorical one to a block, until there are blocks enough
        chunks = min(ceil_div(features, 4), ceil_div(16384, trees * batch))
        category_chunks = min(features, ceil_div(2048, trees * batch)) if bitset_words else 0
    else:
        chunks, category_chunks = min(ceil_div(features, 8), 16), 0

    def launches(gpu: Gpu) -> list[Launch]:
        categories = [Launch("splits.scan_categories", (category_chunks * batch, trees), 256)] if bitset_words else []
        pick = Launch("splits.pick_best", (ceil_div(trees * batch, 4),), 128)
        return [Launch("splits.scan_features", (chunks * batch, trees), 128), *categories, pick]

    def by_node(dtype: DTypeLike, *more: int) -> Out:
        return Out((trees, batch, *more), dtype)

    result = device.run(
        "best_splits",
        launches,
        size=bins.size,
        offsets=bins.offsets,
        n_bins=bins.n_bins,
        n_categories=bins.n_categories if bitset_words else None,
        nodes=nodes._asdict(),
        **search._asdict(),
        pool=pool_argument(InPlace(pool)),
        partial=by_node(jnp.int64, chunks + category_chunks, 6),
        keys=by_node(jnp.int64, bins.n_cells) if device.is_gpu and 32 * bitset_words > KEYS_IN_SHARED_MEMORY else None,
        best=dict(
            score=by_node(jnp.float32),
            feature=by_node(jnp.int32),
            cut=by_node(jnp.int32),
            missing_left=by_node(bool),
            left_sums=by_node(jnp.int64, 2),
            categories=by_node(jnp.uint32, bitset_words),
        ),
        trees=trees,
        batch=batch,
        features=features,
        bitset_words=bitset_words,
        chunks=chunks,
        category_chunks=category_chunks,
    )
    return result["pool"]["cells"], Candidates(**result["best"])


def best_scored_splits(
    bins: BinMatrix, pool: Array, nodes: Nodes, search: Search, score: Partial
) -> tuple[Array, Candidates]:
    """The reference, for any `score` that is called as `split_score` is. The arrays that it holds are by tree.

    Cells, and the sums of nodes, may have further channels after the gradient and the Hessian.
    """
    pool, best = _numeric_reference(bins, pool, nodes, search, score)
    if bins.bitset_words and search.seen is not None:
        best = with_category_splits(bins, pool, nodes, search.penalties, search.limits, search.seen, score, best)
    return pool, best


def _numeric_reference(
    bins: BinMatrix, pool: Array, nodes: Nodes, search: Search, score: Partial
) -> tuple[Array, Candidates]:
    cell = jnp.arange(bins.n_cells, dtype=jnp.int32)
    feature = jnp.searchsorted(bins.offsets[1:-1], cell, side="right").astype(jnp.int32)
    first, end = bins.offsets[feature], bins.offsets[feature + 1]
    missing_cell = first + bins.n_bins[feature]
    is_numeric = (cell < missing_cell) & (bins.n_categories[feature] == 0)
    direction = jnp.int32(0) if search.directions is None else search.directions[feature][None]

    def one_node(cells: Array, node: Nodes, penalties: Penalties, score: Partial) -> Candidates:
        before = jnp.cumsum(cells, axis=0) - cells
        below = before - before[first]
        missing = jnp.where((missing_cell < end)[:, None], cells[missing_cell], 0)
        left = jnp.stack([below + cells, below + missing])  # a cut just above each bin, and just below
        scores = score(left, node.sums[None, None] - left, penalties, node.bounds, direction)
        tried = is_numeric & (cells != 0).any(axis=1) & node.allowed[feature] & (node.slot >= 0)
        scores = jnp.where(jnp.stack([tried, tried & (missing != 0).any(axis=1)]), scores, -jnp.inf)
        place = jnp.stack([first + cell, 2 * end - 1 - (cell - first)])
        place = jnp.where(scores == scores.max(), place, 2 * bins.n_cells)
        side, best = jnp.divmod(first_true((place == place.min()).ravel()), bins.n_cells)
        cut, no_categories = best - first[best] + 1 - side, jnp.zeros(bins.bitset_words, jnp.uint32)
        return Candidates(scores.max(), feature[best], cut, side == 1, left[side, best], no_categories)

    def one_tree(pool: Array, nodes: Nodes, penalties: Penalties, score: Partial) -> tuple[Array, Candidates]:
        subtract = (nodes.slot >= 0) & (nodes.sibling >= 0)
        cells = pool[nodes.slot] - jnp.where(subtract[:, None, None], pool[nodes.sibling], 0)
        pool = pool.at[jnp.where(subtract, nodes.slot, len(pool))].set(cells, mode="drop")
        return pool, jax.vmap(one_node, (0, 0, None, None))(cells, nodes, penalties, score)

    return jax.vmap(one_tree)(pool, nodes, Penalties.unstack(search.penalties), score)
