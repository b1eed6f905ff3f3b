"""`histogram`, which sums a user's values with the kernel that the grower uses."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._base.settings import Count
from jboost._data.arrays import as_array
from jboost._data.binning.bins import Bins, check_bins
from jboost._data.binning.sources import devices_for
from jboost._data.binning.unbinning import bin_numbers
from jboost._distributed.entry import entry_point
from jboost._distributed.layout import WHOLE, Layout
from jboost._jax.bounded import bounded_jit
from jboost._jax.transforms import merge_batch, with_64_bits
from jboost._kernels.backend import Backend, BackendName, choose_backend
from jboost._kernels.grower.node_histograms import node_histograms
from jboost._kernels.runtime.device import Device
from jboost._kernels.tables import BinMatrix, table_specs
from jboost.trees._grow import read_channels

MAX_NODES = 2**15  # the nodes must fit on one axis of a CUDA grid
MAX_CELLS = 2**30  # the most numbers in the result


class HistogramSpec(NamedTuple):
    """The static arguments of a histogram."""

    shape: tuple[int, int, int]  # the number of nodes, of features and of bins
    layout: Layout
    backend: Backend


@entry_point
def histogram(bins: Bins, node: Any, values: Any, n_nodes: int, *, backend: BackendName = "auto") -> Array:
    """Sum values by node, feature and bin. The sums are taken in fixed point, so any order gives the same bits.

    Args:
        bins: The binned table, from `bin_features`.
        node: Each row's node, as an integer. A row whose node is not from 0 to `n_nodes - 1` is left out.
        values: The numbers to sum, `[rows, channels]` or `[rows]`. If one is not finite, all sums are NaN.
        n_nodes: The number of nodes, at most 32,768.
        backend: As for `fit`.

    Returns:
        The sums as float32 `[nodes, features, bins, channels]`, with a derivative for `values`.
        There are `max_bin` bins, or one more than any column has categories. A value's bin is the number of
        `bins.cuts` that it reaches, a category's is its code, and missing values have the last.

    Examples:
        >>> bins = jboost.bin_features([[1.0], [1.0], [5.0], [np.nan]], max_bin=4)
        >>> jboost.trees.histogram(bins, [0, 0, 0, 0], [1, 2, 4, 8], 1)[0, 0, :, 0].tolist()
        [3.0, 4.0, 0.0, 8.0]
    """
    check_bins(bins)
    layout, schema, n_nodes = devices_for(bins, None), bins._schema, Count(1, MAX_NODES).clean("n_nodes", n_nodes)
    node, values = as_array(node, "node"), read_channels(values, layout.rows, "values")
    if node.shape != (rows := layout.rows,) or node.dtype.kind not in "iub":
        raise ValueError(f"node must have an integer for each of {rows} rows, but is {node.dtype}{list(node.shape)}")
    shape = (n_nodes, schema.n_features, max(bins.max_bin, int(schema.count_categories(schema.n_features).max()) + 1))
    if shape[0] * shape[1] * shape[2] * values.shape[1] > MAX_CELLS:
        raise ValueError(f"The histogram would have the shape {(*shape, values.shape[1])}, more than 2^30 numbers")
    spec = HistogramSpec(shape, layout, choose_backend(backend, layout.mesh, bins, node, values))
    return _histogram(spec, bins._matrix, node, values)


@bounded_jit(static_argnums=0)
def _histogram(spec: HistogramSpec, bins: BinMatrix, node: Array, values: Array) -> Array:
    node = node.astype(jnp.int32)
    is_counted = (node >= 0) & (node < spec.shape[0])
    # Padding is 0, so the nodes are shifted by one while they are spread. Then -1 marks every row that is left out.
    above, values = spec.layout.spread((jnp.where(is_counted, node + 1, 0), jnp.where(is_counted[:, None], values, 0)))
    return _sums(spec, bins, above - 1, values)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _sums(spec: HistogramSpec, bins: BinMatrix, node: Array, values: Array) -> Array:
    layout = spec.layout
    in_shard = with_64_bits(functools.partial(spec.backend.run, functools.partial(_in_shard, spec)))

    def of_batch(bins: BinMatrix, batch: tuple[Array, Array]) -> Array:
        return layout.map(in_shard, (table_specs(bins, layout), layout.spec(1), layout.spec(2)), WHOLE)(bins, *batch)

    return merge_batch(of_batch)(bins, (node[None], values.T[None]))[0]


def _in_shard(spec: HistogramSpec, device: Device, bins: BinMatrix, node: Array, values: Array) -> Array:
    """Run the histogram kernel, and unpack its ragged cells into the same number of bins for every feature."""
    n_nodes, features, width = spec.shape
    sums = node_histograms(device, spec.layout, bins, node, values, n_nodes)
    first, n_bins, end = (x[:features, None] for x in (bins.offsets, bins.n_bins, bins.offsets[1:]))
    place = jnp.arange(width, dtype=jnp.int32)[None]
    cell = first + jnp.where(place < n_bins, place, n_bins)
    exists = (cell < end) & ((place < n_bins) | (place == width - 1))
    return jnp.where(exists[None, None, :, :, None] | jnp.isnan(sums[:, :1, :1, None]), sums[:, :, cell], 0)


@_sums.defjvp
def _sums_tangent(spec: HistogramSpec, primals: Any, tangents: Any) -> tuple[Array, Array]:
    (bins, node, _), (n_nodes, features, width), layout = primals, spec.shape, spec.layout

    def in_shard(bins: BinMatrix, node: Array, changes: Array) -> Array:
        numbers = bin_numbers(bins, len(node), features)
        numbers = jnp.where(numbers < bins.n_bins[None, :features], numbers, width - 1)
        cells = jnp.where(node[:, None] >= 0, node[:, None] * width + numbers, -1)
        sums = jax.vmap(lambda cells: jax.ops.segment_sum(changes, cells, n_nodes * width), 1)(cells)
        return layout.sum(sums.reshape(features, n_nodes, width, -1).swapaxes(0, 1))

    over_shards = layout.map(in_shard, (table_specs(bins, layout), layout.spec(), layout.spec()), WHOLE)
    return _sums(spec, *primals), over_shards(lax.stop_gradient(bins), node, tangents[2])
