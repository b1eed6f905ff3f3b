"""Sums values by leaf, in fixed point with 60 bits below each channel's largest."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jboost._distributed.layout import Layout
from jboost._kernels.backend import Backend
from jboost._kernels.grower.growing import CHUNK
from jboost._kernels.runtime.device import GRID_LIMIT, Device, Launch, ceil_div
from jboost._numerics.exact import exponent, power_of_two, times_power_of_two


def _leaf_sums(device: Device, layout: Layout, values: Array, leaves: Array, nodes: int) -> Array:
    """Sum one shard's values by leaf, and add up the shards.

    A channel is NaN if any of its values is not finite.
    """
    trees, channels, rows = values.shape
    largest = layout.max(exponent(values).max(axis=2))
    powers = jnp.clip(29 - largest, -126, 127)
    if device.is_native:
        grid = ceil_div(rows, 4 * CHUNK), min(trees * channels, GRID_LIMIT)
        launch = Launch("leaf_sums.leaf_sums", grid, 256, blocks_per_processor=16)
        limbs = device.run("leaf_sums", [launch], values=values, leaves=leaves, powers=powers, nodes=nodes)["sums"]
    else:
        scaled = values * power_of_two(powers)[..., None]
        by_row = jnp.stack([whole := jnp.rint(scaled), (scaled - whole) * 2.0**31], axis=-1).astype(jnp.int64)
        limbs = jax.vmap(jax.vmap(lambda x, leaves: jax.ops.segment_sum(x, leaves, nodes), (0, None)))(by_row, leaves)
    wholes, parts = jnp.unstack(layout.sum(limbs).astype(jnp.float64), axis=-1)
    sums = times_power_of_two(wholes + parts * 2.0**-31, -powers[..., None])
    return jnp.where(largest[..., None] < 128, sums, jnp.nan)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def sums_by_leaf(backend: Backend, layout: Layout, nodes: int, values: Array, leaves: Array) -> Array:
    """Sum values of [trees, channels, rows] by their int32[trees, rows] leaves, as [trees, channels, nodes]."""
    specs = layout.spec(2), layout.spec(1)
    return backend.run_on_shards(_leaf_sums, layout, specs, (), (values, leaves), nodes=nodes)


@sums_by_leaf.defjvp
def _sums_tangent(backend: Backend, layout: Layout, nodes: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    changes = jax.vmap(lambda x, leaves: jax.ops.segment_sum(x.T, leaves, nodes).T)(tangents[0], primals[1])
    return sums_by_leaf(backend, layout, nodes, *primals), changes
