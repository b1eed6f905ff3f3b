"""Finds the order in which best-first growth makes its splits."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._common.arrays import pad_axis
from jboost._jax.transforms import first_true
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._numerics.segments import positions

FEW_TREES, FEW_ENTRIES = 8, 4096  # up to these, a GPU compares all pairs sooner than one warp visits each tree


def best_first(device: Device, nodes: Array, gains: Array, count: Array, length: int) -> Array:
    """Visit a tree from the left child of entry 0, always taking the open entry with the largest gain.

    Args:
        nodes: int32[trees, entries], as in a `SplitTable`.
        gains: float32[trees, entries]. Of equals, the one that was opened first wins.
        count: int32[trees]: the entries that are in use.
        length: How many entries to visit.

    Returns:
        int32[trees, length], filled up with -1.
    """
    trees, entries = gains.shape
    if device.is_gpu and trees <= FEW_TREES and entries <= FEW_ENTRIES:
        launch = Launch("best_first.rank_splits", (entries, trees), 256, 8 * entries)
        return device.run("rank_splits", [launch], nodes=nodes, gains=gains, count=count, length=length)["order"]
    children = jax.vmap(_children)(nodes, count)
    if not device.is_native:
        return jax.vmap(functools.partial(_reference, length))(children, gains)
    words, launch = 2 * entries + ceil_div(length + 1, 256) * 384, Launch("best_first.best_first", (trees,), 1024)
    if 8 * words <= device.gpu.shared_bytes:
        launch = launch._replace(kernel="best_first.best_first_in_shared", shared_bytes=8 * words)
    result = device.run("best_first", [launch], children=children, gains=gains, length=length, scratch_words=words)
    return result["order"]


def _children(nodes: Array, count: Array) -> Array:
    """Find the entries of one tree that split each entry's two nodes, or -1, as int32[entries, 2]."""
    entries = positions(nodes)
    nodes = jnp.where((entries > 0) & (entries < count), nodes, 2 * len(entries) + entries)
    children = jnp.full(2 * len(entries), -1, jnp.int32).at[nodes].set(entries, mode="drop", unique_indices=True)
    return children.reshape(-1, 2)


def _reference(length: int, children: Array, gains: Array) -> Array:
    def visit(opened: Array, rank: Array) -> tuple[Array, Array]:
        waiting = jnp.where(opened >= 0, gains[opened], -jnp.inf)
        place = first_true(waiting == waiting.max())
        entry = opened[place]
        below = jnp.where(entry >= 0, children[entry], -1)
        return lax.dynamic_update_slice(opened.at[place].set(-1), below, (2 * rank + 2,)), entry

    opened = pad_axis(children[0], 2 * length + 2, fill=-1)
    return lax.scan(visit, opened, jnp.arange(length, dtype=jnp.int32))[1]
