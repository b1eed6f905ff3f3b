"""Finds the best split of each node of plain trees. It is the tuned case of `channel_splits.py` for one channel."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from jboost._jax.transforms import first_true
from jboost._kernels.grower.gain import split_score, weight_and_score
from jboost._kernels.grower.growing import Candidates, Limits, Nodes, Penalties, pool_argument
from jboost._kernels.grower.scan import Ways, category_order, subtracted
from jboost._kernels.runtime.arguments import InPlace, Out
from jboost._kernels.runtime.device import Device, Gpu, Launch, ceil_div
from jboost._kernels.tables import BinMatrix

BLOCKS_ENOUGH = 8192
MAX_PARTS = 32
KEYS_IN_SHARED_MEMORY = 1024  # as in cuda/categories.cuh


class Search(NamedTuple):
    """What stays the same while a tree grows."""

    penalties: Array  # in fixed point
    limits: Array
    in_tree: Array  # bool[trees, features], as for `histogram`
    directions: Array | None  # int32[features]: the monotone constraints
    seen: Array | None  # bool[trees, cells]: the categories that have rows. The others go as missing values do.


def best_splits(device: Device, bins: BinMatrix, pool: Array, nodes: Nodes, search: Search) -> tuple[Array, Candidates]:
    """Finishes the histograms that come by subtraction, and finds each node's best split. `Ways` orders ties."""
    if not device.is_native:
        one_tree = functools.partial(_reference, bins, search.directions)
        return jax.vmap(one_tree)(pool, nodes, search._replace(directions=None))
    (trees, batch), features, bitset_words = nodes.slot.shape, bins.shape[1], bins.bitset_words
    if device.is_gpu:  # a numeric feature to a warp and a categorical one to a block, until there are blocks enough
        chunks = min(ceil_div(features, 4), ceil_div(BLOCKS_ENOUGH, trees * batch))
        category_chunks = min(features, ceil_div(2048, trees * batch)) if bitset_words else 0
    else:
        chunks, category_chunks = min(ceil_div(features, 8), 16), 0
    # To leave the choice among a few chunks to `append_splits` spares a GPU a launch.
    is_picked = not device.is_gpu or bitset_words > 0 or chunks > MAX_PARTS or 4 * chunks < features

    def launches(gpu: Gpu) -> list[Launch]:
        categories = [Launch("splits.scan_categories", (category_chunks * batch, trees), 256)] if bitset_words else []
        pick = [Launch("splits.pick_best", (ceil_div(trees * batch, 4),), 128)] if is_picked else []
        return [Launch("splits.scan_features", (chunks * batch, trees), 128), *categories, *pick]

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
        partial=by_node(jnp.int64, chunks + category_chunks, 6) if is_picked else None,
        keys=by_node(jnp.int64, bins.n_cells) if device.is_gpu and 32 * bitset_words > KEYS_IN_SHARED_MEMORY else None,
        best=empty_candidates(trees, batch * (1 if is_picked else chunks), bitset_words),
        trees=trees,
        batch=batch,
        features=features,
        bitset_words=bitset_words,
        chunks=chunks,
        category_chunks=category_chunks,
    )
    return result["pool"]["cells"], Candidates(**result["best"])


def empty_candidates(trees: int, batch: int, bitset_words: int) -> dict[str, Out]:
    """The struct `Candidates`, as results."""
    shape = trees, batch
    return dict(
        score=Out(shape, jnp.float32),
        feature=Out(shape, jnp.int32),
        cut=Out(shape, jnp.int32),
        missing_left=Out(shape, bool),
        left_sums=Out((*shape, 2), jnp.int64),
        categories=Out((*shape, bitset_words), jnp.uint32),
    )


def _reference(
    bins: BinMatrix, directions: Array | None, pool: Array, nodes: Nodes, search: Search
) -> tuple[Array, Candidates]:
    """Of one tree."""
    penalties, limits = Penalties.unstack(search.penalties), Limits.unstack(search.limits)
    (pool, cells), ways, order = subtracted(pool, nodes), Ways.of(bins, limits), None
    direction = jnp.int32(0) if directions is None else directions[ways.feature]
    if bins.bitset_words:
        weights, _ = weight_and_score(cells, penalties, jnp.stack([-penalties.max_weight, penalties.max_weight]))
        order = category_order(bins, limits, jnp.where(cells[..., 1] > 0, weights, 0))

    def one_node(cells: Array, order: Array | None, node: Nodes) -> Candidates:
        left = ways.left_sums(bins, cells, order, node.sums)
        scores = split_score(left, node.sums[None] - left, penalties, node.bounds, direction)
        scores = jnp.where(ways.is_tried & node.allowed[ways.feature] & (node.slot >= 0), scores, -jnp.inf)
        best = first_true(scores == scores.max())
        return ways.at(best).candidate(bins, order, search.seen, scores.max(), left[best])

    return pool, jax.vmap(one_node)(cells, order, nodes)
