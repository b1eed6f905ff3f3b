"""Turns a table of splits into a tree."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._common.arrays import AnyArray, array_module
from jboost._forest.nodes import PackedRoutes
from jboost._kernels.grower.growing import SplitTable
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._kernels.tables import BinMatrix, DenseBins
from jboost._numerics.exact import times_power_of_two
from jboost._numerics.segments import positions


class GrownTree(NamedTuple):
    """A finished tree as arrays by node, numbered as XGBoost does: each split appends its two children.

    Unused nodes are leaves with sums of 0.
    """

    on_bins: PackedRoutes
    on_values: PackedRoutes
    gain: Array  # float32, 0 at a leaf
    sums: Array  # float32[nodes, 2]: gradient and Hessian
    bounds: Array  # float32[nodes, 2]: the lowest and highest weight


def finish_tree(device: Device, bins: BinMatrix, table: SplitTable, order: Array, powers: Array) -> GrownTree:
    """Build each tree from the entries in its int32[trees, splits] `order`, which ends in -1, and leave fixed point."""
    if not device.is_native:
        return jax.vmap(functools.partial(_reference, bins))(table, order, powers)
    trees, splits = order.shape
    launch = Launch("split_table.finish_tree", (trees,), min(32 * ceil_div(splits, 16), 512))
    stride = bins.edges.shape[1] if isinstance(bins, DenseBins) else 0
    result = device.run("finish_tree", [launch], bins, table=table, order=order, powers=powers, edge_stride=stride)
    on_bins, on_values = (PackedRoutes(result[name], result["categories"]) for name in ("on_bins", "on_values"))
    return GrownTree(on_bins, on_values, result["gain"], result["sums"], result["bounds"])


def thresholds(bins: BinMatrix, feature: AnyArray, cut: AnyArray) -> AnyArray:
    """Look up the values at which some bins begin. Past a feature's last bin, that is infinity."""
    xp = array_module(bins.edges, feature, cut)
    feature, cut = xp.broadcast_arrays(feature, cut)
    first = feature * bins.edges.shape[1] if isinstance(bins, DenseBins) else bins.offsets[feature]
    inside = cut < bins.n_bins[feature]
    return xp.where(inside, bins.edges.ravel()[first + xp.where(inside, cut, 0)], np.float32(np.inf))


def _reference(bins: BinMatrix, table: SplitTable, order: Array, powers: Array) -> GrownTree:
    ranks, capacity, n_nodes = positions(order), len(table.node), 2 * len(order) + 1
    exists = jnp.repeat(jnp.pad(order, (1, 0)) >= 0, 2)[1:, None]

    def of_children(by_entry: Array) -> Array:
        return jnp.where(exists, jnp.concatenate([by_entry[0, :1], by_entry[order].reshape(-1, 2)]), 0)

    splits = jnp.where(order >= 0, order, capacity)
    first_child = jnp.zeros(capacity, jnp.int32).at[splits].set(2 * ranks + 1, mode="drop")
    node = table.node[order]
    place = jnp.where(order >= 0, first_child[node // 2] + node % 2, n_nodes)
    rank = jnp.full(n_nodes, -1, jnp.int32).at[place].set(ranks, mode="drop")
    is_split, left = rank >= 0, jnp.where(rank >= 0, 2 * rank + 1, -1)
    nodes, categories = (jnp.where(is_split[:, None], x, 0) for x in table.routes(order[rank]))
    on_bins = PackedRoutes(nodes.at[:, 0].set(left), categories)
    routes, (grad, hess) = on_bins.unpacked(over_bins=True), powers
    threshold = jnp.where(is_split & ~routes.categorical, thresholds(bins, routes.feature, routes.threshold), 0)
    return GrownTree(
        on_bins,
        routes._replace(threshold=threshold).packed(),
        times_power_of_two(jnp.where(is_split, table.gain[order[rank]], 0), hess - 2 * grad),
        times_power_of_two(of_children(table.sums), -powers[None]),
        times_power_of_two(of_children(table.bounds), hess - grad),
    )
