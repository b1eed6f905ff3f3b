"""Finds, in plain JAX, what the leaves that rows have reached add to their margins."""

import jax
import jax.numpy as jnp
from jax import Array

from jboost._forest.ensemble import Ensemble, FlatIndex
from jboost._forest.nodes import LinearLeaves
from jboost._kernels.tables import Table, read_values
from jboost._numerics.exact import unfused

jax.tree_util.register_dataclass(FlatIndex)


def values_at_leaves(trees: Ensemble, leaves: Array, table: Table) -> Array:
    """Find what each padded tree of one round adds to each row, as [outputs, parallel trees, rows]."""
    leaves = jnp.broadcast_to(leaves.astype(jnp.int32), (*trees.values.shape[:2], leaves.shape[2]))
    if trees.linear is None:
        return jnp.take_along_axis(trees.values, leaves, axis=-1)
    by_tree = 0, 0, 0, None
    return jax.vmap(jax.vmap(_linear_values, by_tree), by_tree)(trees.linear, leaves, trees.values, table)


def _linear_values(linear: LinearLeaves, leaf: Array, plain: Array, table: Table) -> Array:
    """Find what one tree with linear leaves adds to each of the first rows."""
    is_used = (linear.feature[leaf] >= 0) & (linear.feature[leaf] < table.shape[1])
    values = read_values(table, jnp.where(is_used, linear.feature[leaf], 0))
    is_finite = jnp.isfinite(values)
    terms = unfused(linear.slope[leaf] * jnp.where(is_used & is_finite, values - linear.origin[leaf], 0))
    is_plain = (is_used & ~is_finite).any(axis=1) | ~is_used.any(axis=1)
    return jnp.where(is_plain, plain[leaf], sum(jnp.unstack(terms, axis=1), linear.constant[leaf]))
