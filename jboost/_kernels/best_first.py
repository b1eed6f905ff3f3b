"""The order in which best-first growth makes its splits."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._jax.transforms import first_true, pad_axis
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import Device, Gpu, Launch, ceil_div


def best_first(device: Device, children: Array, gains: Array, length: int) -> Array:
    """Visits a tree from the left child of entry 0, always taking the open entry with the largest gain.

    Args:
        children: int32[trees, entries, 2], -1 for none.
        gains: float32[trees, entries]. Of equals, the one that was opened first wins.
        length: How many entries to visit.

    Returns:
        int32[trees, length], filled up with -1.
    """
    if not device.is_native:
        return jax.vmap(functools.partial(_reference, length))(children, gains)
    trees, entries = gains.shape
    scratch_words = 2 * entries + ceil_div(length + 1, 256) * 384

    def launches(gpu: Gpu) -> list[Launch]:
        if 8 * scratch_words <= gpu.shared_bytes:
            return [Launch("best_first.best_first_in_shared", (trees,), 1024, 8 * scratch_words)]
        return [Launch("best_first.best_first", (trees,), 1024)]

    return device.run(
        "best_first",
        launches,
        children=children,
        gains=gains,
        order=Out((trees, length), jnp.int32),
        scratch=Out((trees, scratch_words), jnp.int64),
        trees=trees,
        entries=entries,
        length=length,
        scratch_words=scratch_words,
    )["order"]


def _reference(length: int, children: Array, gains: Array) -> Array:
    def visit(opened: Array, rank: Array) -> tuple[Array, Array]:
        waiting = jnp.where(opened >= 0, gains[opened], -jnp.inf)
        place = first_true(waiting == waiting.max())
        entry = opened[place]
        below = jnp.where(entry >= 0, children[entry], -1)
        return lax.dynamic_update_slice(opened.at[place].set(-1), below, (2 * rank + 2,)), entry

    opened = pad_axis(children[0], 2 * length + 2, fill=-1)
    return lax.scan(visit, opened, jnp.arange(length, dtype=jnp.int32))[1]
