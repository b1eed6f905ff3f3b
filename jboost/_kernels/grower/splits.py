"""Finds the best split of each node. `search.py` is the reference of both the general kernels and the plain ones."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jboost._kernels.grower.gain import NOISE_BITS
from jboost._kernels.grower.growing import BestCandidates, Growth, Nodes, Penalties
from jboost._kernels.grower.search import ChannelRules, NodeStates, SearchMethod, SharedRules, TreeSearch
from jboost._kernels.runtime.arguments import InPlace, Out
from jboost._kernels.runtime.device import Device, Launch, ceil_div

BLOCKS_ENOUGH = 8192
MAX_PARTS = 32
MAX_WORDS_OF_A_PART = 32  # of its bitset
KEYS_IN_SHARED_MEMORY = 1024  # as in cuda/categories.cuh


def best_splits(
    device: Device, growth: Growth, pool: Array, nodes: Nodes, tries_sets: bool = True
) -> tuple[Array, BestCandidates]:
    """Finish the histograms that come by subtraction, and find the best split of each node of plain trees.

    A plain tree has one channel. A candidate's score is the sum of its children's, and `SplitCandidates` orders ties.
    If `tries_sets` is False, the limits must let every categorical feature split by single categories.
    """
    if not device.is_native:
        return growth.map_trees(_plain_reference, pool, nodes)
    (trees, batch), (_, features), bitset_words = nodes.slot.shape, growth.bins.shape, growth.bins.bitset_words
    tries_sets &= bitset_words > 0
    if device.is_gpu:  # a feature to a warp, and the sets of one to a block, until there are blocks enough
        chunks = min(ceil_div(features, 4), ceil_div(BLOCKS_ENOUGH, trees * batch))
        category_chunks = min(features, ceil_div(2048, trees * batch)) if tries_sets else 0
    else:
        chunks, category_chunks = min(ceil_div(features, 8), 16), 0
    # To leave the choice among a few chunks to `append_splits` spares a GPU a launch.
    has_few_parts = features <= 4 * chunks <= 4 * MAX_PARTS and bitset_words <= MAX_WORDS_OF_A_PART
    is_picked = not device.is_gpu or tries_sets or not has_few_parts
    launches = [Launch("splits.scan_features" if bitset_words else "splits.scan_numbers", (chunks * batch, trees), 128)]
    launches += [Launch("splits.scan_sets", (category_chunks * batch, trees), 256)] if tries_sets else []
    word_shares = max(min(bitset_words // 2, BLOCKS_ENOUGH // (trees * batch), 16), 1)
    launches += [Launch("splits.pick_best", (ceil_div(trees * batch, 4), word_shares), 128)] if is_picked else []
    keys = Out() if device.is_gpu and tries_sets and 32 * bitset_words > KEYS_IN_SHARED_MEMORY else None
    partial = Out() if is_picked else None
    result = device.run(
        "best_splits",
        launches,
        growth,
        growth.bins,
        **_search_arguments(growth, pool, nodes),
        parts=1 if is_picked else chunks,
        chunks=chunks,
        category_chunks=category_chunks,
        keys=keys,
        partial=partial,
    )
    return result["pool"]["cells"], BestCandidates(**result["best"])


def _plain_reference(growth: Growth, pool: Array, nodes: Nodes) -> tuple[Array, BestCandidates]:
    shared = jnp.array(SharedRules(Penalties.unstack(growth.penalties).min_hess), jnp.float32)
    rules = ChannelRules(shared, units=jnp.ones((1, 3), jnp.float32))
    search = TreeSearch(SearchMethod(is_plain=True), growth._replace(penalties=growth.penalties[None]), rules)
    pool, best, _ = search(pool[None], nodes, NodeStates(nodes.sums[:, None], nodes.bounds[:, None], None))
    return pool[0], best


class Channels(NamedTuple):
    """What a search of several channels takes besides their histograms, with a leading axis of trees."""

    rules: ChannelRules
    parents: Array  # int32[trees, entries]: the node that each entry of the table splits
    # [trees, 1 + nodes, 2, channels]: first the root, and then the children that each searched node's best split makes
    children: NodeStates


def channel_splits(
    device: Device, method: SearchMethod, growth: Growth, pool: Array, nodes: Nodes, channels: Channels
) -> tuple[Array, BestCandidates, NodeStates]:
    """Find each node's best split in a pool of [trees * channels, slots, cells, 2], which kernels may rearrange.

    Returns:
        The pool; the best candidates, whose scores are their gains, or minus infinity where no split is worth making;
        and `channels.children` with the children of those candidates.
    """
    (trees, batch), (_, features), bins = nodes.slot.shape, growth.bins.shape, growth.bins
    if not device.is_native or channels.rules.criterion is not None:  # no kernel can call a user's function
        by_tree, of_tree = pool.reshape(trees, -1, *pool.shape[1:]), functools.partial(_channel_reference, method)
        by_tree, best, children = growth.map_trees(of_tree, by_tree, nodes, channels)
        return by_tree.reshape(pool.shape), best, children

    def launch(kernel: str, blocks: int, jobs: int) -> Launch:
        return Launch(f"channel_splits.{kernel}", (blocks, jobs, trees), 128, blocks_per_processor=256)

    groups = 1 if method.is_symmetric else batch
    launches = [
        launch("scan_channels", ceil_div(len(pool) // trees * features, 4), batch // 2),
        *([launch("sort_categories", features, groups)] if bins.bitset_words else []),
        launch("score_candidates", ceil_div(bins.n_cells, 128), batch),
        launch("select_best", features, groups),
        launch("write_winners", 1, batch),
    ]
    result = device.run(
        "channel_splits",
        launches,
        growth,
        bins,
        method,
        **_search_arguments(growth, pool, nodes),
        rules=channels.rules.shared,
        units=channels.rules.units,
        children=InPlace(channels.children),
        parents=channels.parents,
        keys=Out() if bins.bitset_words else None,
        noise_bits=NOISE_BITS,
    )
    return result["pool"]["cells"], BestCandidates(**result["best"]), NodeStates(**result["children"])


def _channel_reference(method: SearchMethod, growth: Growth, pool: Array, nodes: Nodes, channels: Channels) -> Any:
    known, exists = channels.children, nodes.slot >= 0
    states = jax.tree.map(lambda x: x[channels.parents[nodes.id // 2] + 1, nodes.id % 2], known)
    pool, best, children = TreeSearch(method, growth, channels.rules)(pool, nodes, states)
    is_worthwhile = exists & (best.score > 0) & (best.score >= SharedRules(*channels.rules.shared).gamma)
    gain = best.score / (exists.sum(dtype=jnp.int32).astype(jnp.float32) if method.is_symmetric else 1)
    places = jnp.where(is_worthwhile, nodes.id + 1, len(known.sums))
    known = jax.tree.map(lambda x, new: x.at[places].set(new, mode="drop"), known, children)
    return pool, best._replace(score=jnp.where(is_worthwhile, gain, -jnp.inf)), known


def _search_arguments(growth: Growth, pool: Array, nodes: Nodes) -> dict[str, Any]:
    return dict(nodes=nodes, pool=dict(cells=InPlace(pool)), cells=pool.shape[2], n_categories=growth.n_categories)
