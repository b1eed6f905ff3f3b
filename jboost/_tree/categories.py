"""Finds the categories that training sees. The others go where missing values go."""

import typing

import jax.numpy as jnp
from jax import Array

from jboost._distributed.layout import Layout
from jboost._kernels.backend import Backend
from jboost._kernels.grower.fixed_point import Scales
from jboost._kernels.grower.histogram import histogram
from jboost._kernels.grower.start_tree import start_tree
from jboost._kernels.runtime.device import Device
from jboost._kernels.tables import BinMatrix, table_specs


def seen_categories(
    bins: BinMatrix, weights: Array | None, rows: int, backend: Backend, layout: Layout
) -> Array | None:
    """Mark the cells that hold a row of positive weight, as bool[cells]. `rows` is the length of the labels."""
    if not bins.bitset_words:
        return None
    counted = jnp.ones(rows, jnp.float32) if weights is None else (weights > 0).astype(jnp.float32)
    specs = table_specs(bins, layout), layout.spec(1)
    return backend.run_on_shards(_has_rows, layout, specs, (bins,), (counted[None],))[0]


def _has_rows(device: Device, layout: Layout, bins: BinMatrix, counted: Array) -> Array:
    """Find the cells with rows, from the histogram of a root whose Hessians are 1 or 0."""
    trees, unused = len(counted), typing.cast(Array, None)
    scales = Scales(jnp.zeros((trees, 2), jnp.int32), unused, jnp.zeros(trees, bool), unused)
    rows, pool, _ = start_tree(device, bins, counted, counted, scales, None, n_nodes=1, slots=1, zero_pool=False)
    root = jnp.zeros((trees, 1), jnp.int32)
    wanted = jnp.broadcast_to(bins.n_categories > 0, (trees, bins.shape[1]))
    return layout.sum(histogram(device, bins, rows, pool, root, root, wanted, zeroed=False)[:, 0, :, 1]) > 0
