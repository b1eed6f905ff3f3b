"""Linear leaves: a Newton step in the numeric features on each leaf's path, as a ridge regression.

Shi, Li and Li, "Gradient Boosting with Piece-Wise Linear Regression Trees", 2019.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._forest.nodes import LinearLeaves, PackedRoutes
from jboost._jax.transforms import any_in_batch
from jboost._kernels.grower.finish_tree import thresholds
from jboost._kernels.grower.gain import bounded_step
from jboost._kernels.grower.growing import Penalties
from jboost._kernels.moments import Moments, Terms
from jboost._kernels.tables import BinMatrix
from jboost._numerics.elimination import solve
from jboost._numerics.exact import power_of_two, sum_in_order, unfused
from jboost._numerics.topology import node_numbers, parents_of

ROWS_A_COEFFICIENT = 3  # with fewer, a linear leaf fits noise
ROUNDING = 2.0**-16  # a variance below this share of its mean square is only rounding


def path_terms(bins: BinMatrix, on_values: PackedRoutes, count: int) -> Terms:
    """List the numeric features above each leaf of one tree, nearest first. The nearest threshold is their origin."""
    routes = on_values.unpacked()
    parent, slots = parents_of(routes.left), jnp.arange(count, dtype=jnp.int32)[None]
    middle = thresholds(bins, routes.feature, bins.n_bins[routes.feature] // 2)
    origin = jnp.where(jnp.isfinite(routes.threshold), routes.threshold, jnp.where(jnp.isfinite(middle), middle, 0))

    def climb(state: tuple[Array, Terms]) -> tuple[Array, Terms]:
        above, terms = parent[state[0]], state[1]
        feature = routes.feature[above, None]
        is_numeric = (above != state[0]) & ~routes.categorical[above]
        is_new = is_numeric[:, None] & (terms.feature != feature).all(1, keepdims=True)
        is_new &= slots == (terms.feature >= 0).sum(axis=1, dtype=jnp.int32, keepdims=True)
        return above, jax.tree.map(functools.partial(jnp.where, is_new), Terms(feature, origin[above, None]), terms)

    none = Terms(jnp.full((len(parent), count), -1, jnp.int32), jnp.zeros((len(parent), count), jnp.float32))
    start = jnp.where(routes.left < 0, node_numbers(parent), 0), none
    return lax.while_loop(lambda state: any_in_batch((parent[state[0]] != state[0]).any()), climb, start)[1]


def _fit_leaf(
    terms: Terms, moments: Moments, totals: Any, weight: Array, share: Any, penalties: Penalties, ridge: Array
) -> LinearLeaves:
    """Fit one linear leaf, given its constant `weight`, the `share` that is its own, and the `totals` of its rows.

    At the mean of its rows, a linear leaf has the regularised step of those rows.
    """
    (sums, powers, rows), n_terms = moments, (terms.feature >= 0).sum(dtype=jnp.int32)
    is_linear = (n_terms > 0) & (rows >= ROWS_A_COEFFICIENT * (n_terms + 1)) & (sums[0, 0] > 0)
    grad, hess, squares = sums[-1, 0], jnp.where(is_linear, sums[0, 0], 1), sums[1:-1, 1:]
    means = unfused(sums[1:-1, 0] / hess)
    spread = squares - unfused(sums[1:-1, :1] * means[None])
    penalty = jnp.minimum(ridge * power_of_two(-powers[1] - 2 * powers[2:]), 2.0**100)
    pull = unfused(grad * means) - sums[-1, 1:]
    slopes, _ = solve(spread + jnp.diag(unfused(penalty)), pull, ROUNDING * jnp.diagonal(squares))

    # max_delta_step bounds the root of the mean square that the slopes add.
    square = sum_in_order(unfused(slopes * sum_in_order(unfused(spread * slopes[:, None])))) / hess
    size = jnp.sqrt(jnp.maximum(square, 2.0**-100)) * power_of_two(powers[0] - powers[1])
    is_steep = size > penalties.max_weight
    slopes *= jnp.where(is_steep, jnp.where(is_steep, penalties.max_weight, 1) / jnp.where(is_steep, size, 1), 1)

    at_mean = bounded_step(grad * power_of_two(powers[0]), hess * power_of_two(powers[1]), penalties)
    constant = weight + unfused(share * (at_mean - bounded_step(totals[0], totals[1], penalties)))
    return LinearLeaves(
        jnp.where(is_linear, constant, weight),
        jnp.where(is_linear, terms.feature, -1),
        jnp.where(is_linear, slopes * power_of_two(powers[0] - powers[1] - powers[2:]) * share, 0),
        jnp.where(is_linear, terms.origin + means * power_of_two(powers[2:]), 0),
    )


fit_linear_leaves = jax.vmap(jax.vmap(_fit_leaf, (0, 0, 0, 0, 0, None, None)), (0, 0, 0, 0, 0, 0, None))
