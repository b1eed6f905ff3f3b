"""The weight and score of a node, from its gradient and Hessian sums.

`native/gain.h` repeats these operation for operation. No product feeds a sum, so no compiler can fuse the two and
round differently.
"""

import jax.numpy as jnp
from jax import Array

from jboost._kernels.grower.growing import Penalties

# A gain is a difference of float32 scores. One that is this many bits below them may be rounding alone.
NOISE_BITS = 20


def weight_and_score(sums: Array, penalties: Penalties, bounds: Array) -> tuple[Array, Array]:
    """The best weight v within the bounds, and the score -(2Gv + (H + lambda)v^2 + 2 alpha |v|) that it reaches."""
    grad, hess = sums[..., 0].astype(jnp.float32), sums[..., 1].astype(jnp.float32)
    shrunk = jnp.copysign(jnp.maximum(jnp.abs(grad) - penalties.reg_alpha, 0), grad)
    curvature = hess + penalties.reg_lambda
    free_weight = -shrunk / curvature
    weight = jnp.clip(free_weight, bounds[..., 0], bounds[..., 1])
    pull = -(grad + jnp.copysign(penalties.reg_alpha, weight)) / curvature
    clipped_score = weight * curvature * (pull + pull - weight)
    return weight, jnp.where(weight == free_weight, shrunk * shrunk / curvature, clipped_score)


def split_score(left: Array, right: Array, penalties: Penalties, bounds: Array, direction: Array) -> Array:
    """The sum of both children's scores, or minus infinity for a split that is not allowed."""
    left_weight, left_score = weight_and_score(left, penalties, bounds)
    right_weight, right_score = weight_and_score(right, penalties, bounds)
    score = left_score + right_score
    heavy_enough = jnp.minimum(left[..., 1], right[..., 1]).astype(jnp.float32) >= penalties.min_hess
    wrong_way = direction.astype(jnp.float32) * (right_weight - left_weight) < 0
    return jnp.where(heavy_enough & ~wrong_way & ~jnp.isnan(score), score, -jnp.inf)


def child_bounds(bounds: Array, left_weight: Array, right_weight: Array, direction: Array) -> Array:
    """[..., 2, 2]: a monotone split keeps its children's subtrees on either side of their midpoint."""
    low, high, middle = bounds[..., 0], bounds[..., 1], (left_weight + right_weight) / 2
    sides = [[jnp.where(sign < 0, middle, low), jnp.where(sign > 0, middle, high)] for sign in (direction, -direction)]
    return jnp.stack([jnp.stack(side, axis=-1) for side in sides], axis=-2)


def shrunk(grad_sum: Array, penalties: Penalties) -> Array:
    return jnp.where(
        jnp.abs(grad_sum) >= penalties.reg_alpha, grad_sum - jnp.copysign(penalties.reg_alpha, grad_sum), 0
    )


def newton_step(grad_sum: Array, hess_sum: Array, penalties: Penalties) -> Array:
    """Regularised, but not bounded. It is junk where the Hessian is 0."""
    return -shrunk(grad_sum, penalties) / jnp.where(hess_sum > 0, hess_sum + penalties.reg_lambda, 1)


def bounded_step(grad_sum: Array, hess_sum: Array, penalties: Penalties) -> Array:
    step = jnp.clip(newton_step(grad_sum, hess_sum, penalties), -penalties.max_weight, penalties.max_weight)
    return jnp.where(hess_sum <= 0, 0, step)


def score_at(weight: Array, grad: Array, hess: Array, penalties: Penalties) -> Array:
    """Score a leaf that takes this weight w: -(2Gw + (H + lambda)w^2 + 2 alpha |w|), or 0 without a Hessian."""
    curvature = hess + penalties.reg_lambda
    pull = -(grad + jnp.copysign(penalties.reg_alpha, weight)) / curvature
    at_best = jnp.square(shrunk(grad, penalties)) / curvature
    elsewhere = weight * curvature * (pull + pull - weight)
    return jnp.where(hess > 0, jnp.where(weight == newton_step(grad, hess, penalties), at_best, elsewhere), 0)
