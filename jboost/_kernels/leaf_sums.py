"""Sums values by leaf, in fixed point with 60 bits below each channel's largest."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jboost._distributed.layout import WHOLE, Layout
from jboost._jax.transforms import fold_batch, with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.grower.growing import CHUNK
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import GRID_LIMIT, Device, Gpu, Launch, ceil_div
from jboost._numerics.exact import exponent, power_of_two, times_power_of_two


def leaf_sums(nodes: int, layout: Layout, device: Device, values: Array, leaves: Array) -> Array:
    """float32[trees, channels, nodes], from values [trees, channels, rows] and int32[trees, rows], over all shards.

    A channel is NaN if any of its values is not finite.
    """
    trees, channels, rows = values.shape
    largest = exponent(values).max(axis=2)
    powers = jnp.clip(29 - (largest := layout.max(largest)), -126, 127)
    if device.is_native:

        def launches(gpu: Gpu) -> list[Launch]:
            blocks = min(ceil_div(rows, 4 * CHUNK), ceil_div(16 * gpu.processors, trees * channels))
            return [Launch("leaf_sums.leaf_sums", (blocks, min(trees * channels, GRID_LIMIT)), 256)]

        sums = Out((trees, channels, nodes, 2), jnp.int64, zeroed=True)
        sizes = dict(trees=trees, channels=channels, rows=rows, nodes=nodes)
        limbs = device.run("leaf_sums", launches, values=values, leaves=leaves, powers=powers, sums=sums, **sizes)[
            "sums"
        ]
    else:
        scaled = values * power_of_two(powers)[..., None]
        by_row = jnp.stack([whole := jnp.rint(scaled), (scaled - whole) * 2.0**31], axis=-1).astype(jnp.int64)
        limbs = jax.vmap(jax.vmap(lambda x, leaves: jax.ops.segment_sum(x, leaves, nodes), (0, None)))(by_row, leaves)
    wholes, parts = jnp.unstack(layout.sum(limbs).astype(jnp.float64), axis=-1)
    return jnp.where(
        largest[..., None] < 128, times_power_of_two(wholes + parts * 2.0**-31, -powers[..., None]), jnp.nan
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def sums_by_leaf(backend: Backend, layout: Layout, nodes: int, values: Array, leaves: Array) -> Array:
    """[trees, channels, nodes], from values [trees, channels, rows] and int32 leaves [trees, rows]."""
    in_shards = layout.map(_run(backend, leaf_sums, nodes, layout), (layout.spec(2), layout.spec(1)), WHOLE)
    return fold_batch(lambda _, by_tree: in_shards(*by_tree))((), (values, leaves))


@sums_by_leaf.defjvp
def _sums_tangent(backend: Backend, layout: Layout, nodes: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    changes = jax.vmap(lambda x, leaves: jax.ops.segment_sum(x.T, leaves, nodes).T)(tangents[0], primals[1])
    return sums_by_leaf(backend, layout, nodes, *primals), changes


def _run(backend: Backend, operation: Callable[..., Any], *static: Any) -> Callable[..., Any]:
    return with_64_bits(functools.partial(backend.run, functools.partial(operation, *static)))
