"""Leaf values. Derivatives of a fit flow through these, with the splits held fixed."""

import jax
import jax.numpy as jnp
from jax import Array

from jboost._kernels.finish_tree import GrownTree
from jboost._kernels.growing import Penalties
from jboost._tree.constraints import refit_bounds


def newton_step(grad_sum: Array, hess_sum: Array, penalties: Penalties) -> Array:
    """Regularised, but not bounded. It is junk where the Hessian is 0."""
    shrunk = jnp.where(
        jnp.abs(grad_sum) >= penalties.reg_alpha, grad_sum - jnp.copysign(penalties.reg_alpha, grad_sum), 0
    )
    return -shrunk / jnp.where(hess_sum > 0, hess_sum + penalties.reg_lambda, 1)


def leaf_weights(tree: GrownTree, leaves: Array, grad: Array, hess: Array, penalties: Penalties) -> Array:
    """One tree's regularised Newton step in each leaf, before the learning rate, and 0 in its other nodes."""
    grad_sum = _leaf_sums(tree.sums[:, 0], grad, leaves)
    hess_sum = _leaf_sums(tree.sums[:, 1], hess, leaves)
    ok = tree.on_bins.is_leaf & (hess_sum > 0)
    weights = newton_step(grad_sum, hess_sum, penalties)
    # The same numbers, but a bound that is max_delta_step carries its gradient.
    widest = jnp.stack([-penalties.max_weight, penalties.max_weight])[None]
    bounds = jnp.where(tree.bounds == widest, widest, tree.bounds)
    return jnp.where(ok, jnp.clip(weights, bounds[:, 0], bounds[:, 1]), 0)


def bounded_weights(tree: GrownTree, weights: Array, max_weight: Array, directions: Array | None, depth: int) -> Array:
    """One tree's leaf weights that were refit in the place of Newton's step, within their bounds."""
    is_leaf = tree.on_bins.is_leaf & (tree.sums[:, 1] > 0)
    weights = jnp.where(is_leaf, weights, 0)
    bounds = tree.bounds if directions is None else refit_bounds(tree, weights, directions, max_weight, depth)
    return jnp.where(is_leaf, jnp.clip(weights, bounds[:, 0], bounds[:, 1]), 0)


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
