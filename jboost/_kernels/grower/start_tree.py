"""Makes the pass over the rows that comes before a tree is grown."""

import jax.numpy as jnp
from jax import Array

from jboost._common.arrays import pad_axis
from jboost._kernels.grower.fixed_point import Scales
from jboost._kernels.grower.growing import LabelledRows, ListedRows, RowIndex, Rows, over_rows
from jboost._kernels.runtime.device import Device
from jboost._kernels.tables import BinMatrix
from jboost._numerics.exact import power_of_two


def start_tree(
    device: Device,
    bins: BinMatrix,
    grad: Array,
    hess: Array,
    scales: Scales,
    limits: Array | None,
    n_nodes: int,
    slots: int,
    zero_pool: bool,
    counted: Array | None = None,
) -> tuple[Rows, Array, Array]:
    """Round float32[trees, rows] gradients to fixed point, and put the real rows that add anything in node 0.

    With bool[trees, rows] `counted`, those are the rows of node 0, and no other may add anything. The gradients, the
    pool and the totals may then have several channels for each tree, one after another on their first axis.

    Returns:
        The rows; a pool of histograms, int64[trees, slots, cells, 2], which holds junk unless `zero_pool` is set; and
        the totals, int64[trees, 2].
    """
    trees, rows = grad.shape
    if not device.is_native:
        labelled = _reference(bins.size[0], grad, hess, scales, n_nodes, counted)
        return labelled, jnp.zeros((trees, slots, bins.n_cells, 2), jnp.int64), labelled.pairs.sum(axis=1)
    launches = over_rows("start_tree.round_pairs", trees, rows)
    rounded = device.run("round_pairs", launches, bins, scales, grad=grad, hess=hess)
    owners = trees if counted is None else len(counted)
    launches = over_rows("start_tree.fill_root", trees, max(rows, slots * bins.n_cells // 4 * zero_pool))
    root = device.run(
        "fill_root",
        launches,
        bins,
        scales,
        pairs=rounded["pairs"],
        counted=counted,
        limits=limits,
        channels=trees // owners,
        zero_pool=zero_pool,
        owners=owners,
        index=dict(nodes=n_nodes),
        pool=dict(slots=slots, size=bins.n_cells),
    )
    return ListedRows(rounded["pairs"], RowIndex(**root["index"])), root["pool"]["cells"], rounded["totals"]


def _reference(
    n_rows: Array, grad: Array, hess: Array, scales: Scales, n_nodes: int, counted: Array | None
) -> LabelledRows:
    is_real = jnp.arange(grad.shape[1], dtype=jnp.int32)[None] < n_rows
    pairs = jnp.rint(jnp.stack([grad, hess], axis=-1) * power_of_two(scales.powers)[:, None])
    adds = jnp.isfinite(pairs).all(axis=-1) & is_real
    # A tiny Hessian is not an empty node.
    pairs = pairs.at[..., 1].max(jnp.where(hess > 0, jnp.float32(1), -jnp.inf))
    pairs = jnp.where(adds[..., None], pairs, 0).astype(jnp.int64)
    used = is_real & ((pairs != 0).any(axis=-1) | scales.keep_all[:, None] if counted is None else counted)
    counts = pad_axis(used.sum(axis=1, dtype=jnp.int32, keepdims=True), n_nodes, axis=1)
    return LabelledRows(pairs, used.astype(jnp.int32) - 1, counts)
