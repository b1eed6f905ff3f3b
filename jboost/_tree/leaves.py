"""Leaf values. Derivatives of a fit flow through these, with the splits held fixed."""

import jax
import jax.numpy as jnp
from jax import Array

from jboost._tree.rules import Rules
from jboost._tree.tree import Tree


def leaf_weights(tree: Tree, leaves: Array, grad: Array, hess: Array, rules: Rules) -> Array:
    """One tree's regularised Newton step in each leaf, before the learning rate, and 0 in its other nodes."""
    grad_sum, hess_sum = _leaf_sums(tree.sums[:, 0], grad, leaves), _leaf_sums(tree.sums[:, 1], hess, leaves)
    shrunk = jnp.where(jnp.abs(grad_sum) >= rules.reg_alpha, grad_sum - jnp.copysign(rules.reg_alpha, grad_sum), 0)
    ok = (tree.routes.left < 0) & (hess_sum > 0)
    weights = -shrunk / jnp.where(ok, hess_sum + rules.reg_lambda, 1)
    # The same numbers, but a bound that is max_delta_step carries its slope.
    widest = jnp.stack([-rules.max_weight, rules.max_weight])[None]
    bounds = jnp.where(tree.bounds == widest, widest, tree.bounds)
    return jnp.where(ok, jnp.clip(weights, bounds[:, 0], bounds[:, 1]), 0)


@jax.custom_jvp
def _leaf_sums(exact: Array, by_row: Array, leaves: Array) -> Array:
    """The grower's exact sums as the value, and a float sum only as the tangent."""
    return exact


@_leaf_sums.defjvp
def _leaf_sums_tangent(
    primals: tuple[Array, Array, Array], tangents: tuple[Array, Array, Array]
) -> tuple[Array, Array]:
    exact, _, leaves = primals
    return _leaf_sums(*primals), jax.ops.segment_sum(tangents[1], leaves.astype(jnp.int32), len(exact))
