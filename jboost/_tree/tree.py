"""A finished tree, numbered as XGBoost numbers it: the root is 0, and each split appends its two children."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jboost._exact import times_power_of_two
from jboost._kernels.interface import Routes
from jboost._tree.table import SplitTable


class Tree(NamedTuple):
    """Arrays by node. Unused nodes are leaves with sums of 0."""

    routes: Routes  # over bins; all 0 at a leaf, but for `left`
    gain: Array  # float32
    sums: Array  # float32[nodes, 2]: gradient and Hessian
    bounds: Array  # float32[nodes, 2]: the lowest and highest weight


def finish(table: SplitTable, order: Array, powers: Array) -> Tree:
    """One model's tree from the entries in `order`, out of fixed point."""
    ranks = jnp.arange(len(order), dtype=jnp.int32)
    capacity, n_nodes = len(table.rows), 2 * len(order) + 1
    entries = jnp.pad(order, (1, 0))
    parents = table[entries]
    exists = jnp.repeat(entries >= 0, 2)[1:, None]

    def of_children(x: Array) -> Array:
        return jnp.concatenate([x[0, :1], x[1:].reshape(-1, 2)])

    first_child = (
        jnp.zeros(capacity, jnp.int32).at[jnp.where(order >= 0, order, capacity)].set(2 * ranks + 1, mode="drop")
    )
    node = parents.node[1:]
    place = jnp.where(order >= 0, first_child[node // 2] + node % 2, n_nodes)
    rank = jnp.full(n_nodes, -1, jnp.int32).at[place].set(ranks, mode="drop")
    splits, is_split = table[order[rank]], rank >= 0

    def or_zero(x: Array) -> Array:
        return jnp.where(is_split.reshape(-1, *(1,) * (x.ndim - 1)), x, jnp.zeros_like(x))

    fields = (splits.feature, splits.cut, splits.missing_left, splits.categorical, splits.categories)
    grad, hess = powers
    return Tree(
        Routes(jnp.where(is_split, 2 * rank + 1, -1), *map(or_zero, fields)),
        times_power_of_two(or_zero(splits.gain), hess - 2 * grad),
        times_power_of_two(jnp.where(exists, of_children(parents.sums), 0), -powers[None]),
        times_power_of_two(jnp.where(exists, of_children(parents.bounds), 0), hess - grad),
    )
