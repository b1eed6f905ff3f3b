"""The weights of one tree's leaves, before the learning rate. Derivatives of a fit flow through these."""

import jax
import jax.numpy as jnp
from jax import Array

from jboost._config.plan import Rules
from jboost._kernels.grower.finish_tree import GrownTree
from jboost._kernels.grower.gain import bounded_step, newton_step, shrunk
from jboost._kernels.grower.growing import Penalties
from jboost._numerics.elimination import solve
from jboost._numerics.exact import sum_in_order, unfused
from jboost._numerics.topology import doublings, node_numbers, parents_of, subtree_sums
from jboost._tree.constraints import refit_bounds
from jboost._tree.records import TreesAndLeaves

ROUNDING = 2.0**-20  # a pivot below this share of its diagonal entry is only rounding


def full_newton_step(grad_sums: Array, hessian: Array, penalties: Penalties) -> Array:
    """Take Newton's step for all outputs of one leaf together, with their full Hessian matrix.

    Where the loss curves down in some direction, each output steps by its own curvature.
    """
    matrix = hessian + jnp.diag(penalties.reg_lambda)
    floors = ROUNDING * jnp.diagonal(matrix)
    step, pivots = solve(matrix, -shrunk(grad_sums, penalties), floors)
    return jnp.where((pivots < -floors).any(), newton_step(grad_sums, jnp.diagonal(hessian), penalties), step)


def own_shares(grown: TreesAndLeaves, rules: Rules, is_symmetric: bool) -> Array | None:
    """Find how much of each node's weight is its own and not its parent's, as [trees, nodes], or None if all is.

    A symmetric tree splits even the nodes whose children are too light, and those children have no say.
    """
    if rules.smoothing is None and not is_symmetric:
        return None
    cover = sum_in_order(grown.tree.sums[..., 1].swapaxes(0, 1))
    has_say, shares = cover > 0, jnp.ones_like(cover)
    if is_symmetric:
        has_say &= cover >= sum_in_order(Penalties.unstack(rules.penalties).min_hess.T)[:, None]
    if rules.min_rows is not None and grown.counts is not None:
        has_say &= grown.counts >= rules.min_rows[:, None]
    if rules.smoothing is not None and grown.counts is not None:
        shares = grown.counts / jnp.where(has_say, grown.counts + rules.smoothing[:, None], 1)
    return jnp.where(node_numbers(cover) == 0, 1, jnp.where(has_say, shares, 0))


def node_sums(
    tree: GrownTree, leaves: Array, grad: Array, hess: Array, left: Array | None = None
) -> tuple[Array, Array]:
    """Return the grower's sums by node, with derivatives at the leaves, and at the splits too if `left` is given."""
    return _leaf_sums(tree.sums[:, 0], grad, leaves, left), _leaf_sums(tree.sums[:, 1], hess, leaves, left)


def leaf_weights(
    tree: GrownTree, leaves: Array, grad: Array, hess: Array, penalties: Penalties, shares: Array | None
) -> Array:
    """Take the regularised Newton step in each leaf, and give the other nodes 0."""
    left = tree.on_bins.nodes[:, 0]
    by_leaf = node_sums(tree, leaves, grad, hess, None if shares is None else left)
    if shares is None:
        weights, is_used = newton_step(*by_leaf, penalties), (left < 0) & (by_leaf[1] > 0)
    else:
        weights, is_used = _smoothed(left, bounded_step(*by_leaf, penalties), shares), left < 0
    # The same numbers, but a bound that is max_delta_step carries its gradient.
    widest = jnp.stack([-penalties.max_weight, penalties.max_weight])[None]
    bounds = jnp.where(tree.bounds == widest, widest, tree.bounds)
    return jnp.where(is_used, jnp.clip(weights, bounds[:, 0], bounds[:, 1]), 0)


def bounded_weights(
    tree: GrownTree, weights: Array, shares: Array | None, max_weight: Array, directions: Array | None, depth: int
) -> Array:
    """Smooth and bound the leaf weights that were refit in the place of Newton's step."""
    left, cover = tree.on_bins.nodes[:, 0], tree.sums[:, 1]
    is_used = (left < 0) & (cover > 0)
    weights = jnp.where(is_used, weights, 0)
    if shares is not None:  # a split's own weight is the mean of its leaves'
        means = subtree_sums(left, unfused(weights * cover)) / jnp.where(cover > 0, cover, 1)
        own = jnp.clip(jnp.where(left < 0, weights, means), -max_weight, max_weight)
        weights, is_used = _smoothed(left, own, shares), left < 0
    if directions is None:
        return jnp.where(is_used, jnp.clip(weights, -max_weight, max_weight), 0)
    bounds = refit_bounds(tree, weights, directions, max_weight, depth)
    return jnp.where(is_used, jnp.clip(weights, bounds[:, 0], bounds[:, 1]), 0)


def _smoothed(left: Array, own: Array, shares: Array) -> Array:
    """Blend each node's own weight with its parent's, by its share. Each turn doubles the path that is known."""
    weights, rest, above = unfused(shares * own), 1 - shares, parents_of(left)
    for _ in range(doublings(len(left) + 2)):
        weights, rest, above = weights + unfused(rest * weights[above]), rest * rest[above], above[above]
    return weights


@jax.custom_jvp
def _leaf_sums(exact: Array, by_row: Array, leaves: Array, left: Array | None) -> Array:
    """Return the grower's exact sums, whose tangent is a sum of floats over the rows."""
    return exact


@_leaf_sums.defjvp
def _leaf_sums_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    exact, _, leaves, left = primals
    changes = jax.ops.segment_sum(tangents[1], leaves.astype(jnp.int32), len(exact))
    if left is not None:
        changes = jax.jvp(lambda x: subtree_sums(left, x), (exact,), (changes,))[1]
    return _leaf_sums(*primals), changes
