"""Histograms of any values, for rows whose nodes are given. The kernel sums pairs, so two values share a channel."""

import jax
import jax.numpy as jnp
from jax import Array

from jboost._common.arrays import pad_axis
from jboost._distributed.layout import Layout
from jboost._kernels.grower.fixed_point import FixedPointBits, choose_scales, count_exponents
from jboost._kernels.grower.growing import LabelledRows, ListedRows, Penalties, RowIndex, Rows
from jboost._kernels.grower.histogram import histogram
from jboost._kernels.runtime.device import Device
from jboost._kernels.sort import sort_lists
from jboost._kernels.tables import BinMatrix
from jboost._numerics.exact import power_of_two, times_power_of_two

BITS = FixedPointBits(grad_bits=22, hess_bits=22, median_bits=16, total_bits=61)


def node_histograms(device: Device, layout: Layout, bins: BinMatrix, node: Array, values: Array, n_nodes: int) -> Array:
    """Sum values of [trees, values, rows] over all shards, as float32[trees, nodes, cells, values].

    `node` is int32[trees, rows], where -1 stands for none. A tree with a value that is not finite gets NaN.
    """
    trees, count, rows = values.shape
    pairs = pad_axis(values, count + count % 2, axis=1).reshape(-1, 2, rows)
    counts = layout.sum(count_exponents(device, bins.size, pairs[:, 0], pairs[:, 1]))
    scales = choose_scales(device, counts, None, jnp.zeros((len(pairs), len(Penalties._fields)), jnp.float32), BITS)
    whole = jnp.rint(pairs * power_of_two(scales.powers)[..., None]).swapaxes(1, 2)
    by_node = _rows_by_node(device, jnp.where(jnp.isfinite(whole), whole, 0), node, n_nodes)
    nodes = jnp.broadcast_to(jnp.arange(n_nodes, dtype=jnp.int32), (trees, n_nodes))
    in_tree = jnp.broadcast_to(jnp.arange(bins.shape[1], dtype=jnp.int32) < bins.size[1], (trees, bins.shape[1]))
    pool = jnp.zeros((len(pairs), n_nodes, bins.n_cells, 2), jnp.int64)
    pool = layout.sum(histogram(device, bins, by_node, pool, nodes, nodes, in_tree, zeroed=False))
    sums = times_power_of_two(pool, -scales.powers[:, None, None]).reshape(trees, -1, *pool.shape[1:])
    sums = jnp.moveaxis(sums, 1, 3).reshape(trees, n_nodes, bins.n_cells, -1)[..., :count]
    return jnp.where(scales.finite.reshape(trees, 1, 1, -1).all(axis=3, keepdims=True), sums, jnp.nan)


def _rows_by_node(device: Device, pairs: Array, node: Array, n_nodes: int) -> Rows:
    counts = jax.vmap(lambda node: jax.ops.segment_sum(jnp.ones_like(node), node, n_nodes))(node)
    if not device.is_native:
        return LabelledRows(pairs.astype(jnp.int64), node, counts)
    numbers = jax.lax.broadcasted_iota(jnp.int32, node.shape, 1)
    _, order = sort_lists(device, jnp.where(node < 0, n_nodes, node).astype(jnp.uint32), numbers)
    ends = jnp.cumsum(counts, axis=1, dtype=jnp.int32)
    spans = jnp.stack([ends - counts, ends, jnp.zeros_like(counts), counts], axis=-1)
    return ListedRows(pairs, RowIndex(jnp.stack([order, order], axis=1), spans))
