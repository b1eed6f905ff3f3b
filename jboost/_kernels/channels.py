"""Histograms of any number of channels. The kernels sum pairs, so channels go through them two at a time."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jboost._distributed.layout import Layout
from jboost._jax.transforms import pad_axis
from jboost._kernels.fixed_point import Precision, choose_scales, count_exponents
from jboost._kernels.growing import LabelledRows, ListedRows, Penalties, Rows
from jboost._kernels.histogram import histogram
from jboost._kernels.runtime.device import Device
from jboost._kernels.sort import sort_lists
from jboost._kernels.tables import BinMatrix
from jboost._numerics.exact import power_of_two

PRECISION = Precision(grad_bits=22, hess_bits=22, median_bits=16, total_bits=61)


class Channels(NamedTuple):
    """Each in a fixed point of its own. A channel of zeros makes their number even."""

    whole: Array  # float32[trees, rows, channels]
    powers: Array  # int32[trees, channels]
    finite: Array  # bool[trees]

    @classmethod
    def of(cls, device: Device, size: Array, values: Array, layout: Layout) -> Self:
        """From float32[trees, channels, rows]."""
        trees, channels, rows = values.shape
        values = pad_axis(values, channels + channels % 2, axis=1)
        first, second = values.reshape(-1, 2, rows).swapaxes(0, 1)
        counts = layout.sum(count_exponents(device, size, first, second))
        scales = choose_scales(
            device, counts, None, jnp.zeros((len(first), len(Penalties._fields)), jnp.float32), PRECISION
        )
        powers = scales.powers.reshape(trees, -1)
        whole = jnp.rint(values * power_of_two(powers)[..., None]).swapaxes(1, 2)
        return cls(jnp.where(jnp.isfinite(whole), whole, 0), powers, scales.finite.reshape(trees, -1).all(axis=1))

    def histograms(
        self, device: Device, bins: BinMatrix, rows: Rows, pool: Array, nodes: Array, slots: Array, in_tree: Array
    ) -> Array:
        """As `histogram`, for a pool of int64[trees, slots, cells, channels]."""
        pools = []
        for first in range(0, self.whole.shape[-1], 2):
            own = rows._replace(pairs=self.whole[..., first : first + 2].astype(rows.pairs.dtype))
            pools.append(histogram(device, bins, own, pool[..., first : first + 2], nodes, slots, in_tree, False))
        return jnp.concatenate(pools, axis=-1)


def rows_by_node(device: Device, node: Array, n_nodes: int) -> Rows:
    """The record of the rows that lie in int32[trees, rows] `node`, where -1 stands for none. It has no pairs yet."""
    counts = jax.vmap(lambda node: jax.ops.segment_sum(jnp.ones_like(node), node, n_nodes))(node)
    if not device.is_native:
        return LabelledRows(jnp.zeros(0, jnp.int64), node, counts)
    numbers = jax.lax.broadcasted_iota(jnp.int32, node.shape, 1)
    _, order = sort_lists(device, jnp.where(node < 0, n_nodes, node).astype(jnp.uint32), numbers)
    ends = jnp.cumsum(counts, axis=1, dtype=jnp.int32)
    spans = jnp.stack([ends - counts, ends, jnp.zeros_like(counts), counts], axis=-1)
    return ListedRows(jnp.zeros(0, jnp.float32), jnp.stack([order, order], axis=1), spans)
