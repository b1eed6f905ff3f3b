"""The categories that training sees. The others go the way of missing values."""

import typing

import jax.numpy as jnp
from jax import Array

from jboost._distributed.layout import WHOLE, Layout
from jboost._jax.transforms import fold_batch, with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.grower.fixed_point import Scales
from jboost._kernels.grower.histogram import histogram
from jboost._kernels.grower.start_tree import start_tree
from jboost._kernels.runtime.device import Device
from jboost._kernels.tables import BinMatrix, table_specs


def seen_categories(
    bins: BinMatrix, weights: Array | None, rows: int, backend: Backend, layout: Layout
) -> Array | None:
    """bool[cells]: whether a row of positive weight lies in each cell. `rows` is the length of the labels."""
    if not bins.bitset_words:
        return None

    @with_64_bits
    def in_shard(bins: BinMatrix, counted: Array) -> Array:
        return layout.sum(backend.run(_count_rows, bins, counted)) > 0

    count = fold_batch(
        lambda bins, counted: layout.map(in_shard, (table_specs(bins, layout), layout.spec(1)), WHOLE)(bins, counted)
    )
    counted = jnp.ones(rows, jnp.float32) if weights is None else (weights > 0).astype(jnp.float32)
    return count(bins, counted[None])[0]


def _count_rows(device: Device, bins: BinMatrix, counted: Array) -> Array:
    """The histogram of a root whose Hessians are 1 or 0."""
    trees, unused = len(counted), typing.cast(Array, None)
    scales = Scales(jnp.zeros((trees, 2), jnp.int32), unused, jnp.zeros(trees, bool), unused)
    rows, pool, _ = start_tree(device, bins, counted, counted, scales, None, n_nodes=1, slots=1, zero_pool=False)
    root = jnp.zeros((trees, 1), jnp.int32)
    wanted = jnp.broadcast_to(bins.n_categories > 0, (trees, bins.shape[1]))
    return histogram(device, bins, rows, pool, root, root, wanted, zeroed=False)[:, 0, :, 1]
