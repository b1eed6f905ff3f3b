"""The weight of a leaf and the gain of a split, from sums of gradients G and Hessians H.

`native/gain.h` repeats these operation for operation. No product feeds a sum, so no compiler can fuse the two and
round differently.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jboost._kernels.grower.growing import Penalties
from jboost._numerics.exact import divided

# A gain is a difference of float32 scores. One that is this many bits below them may be rounding alone.
NOISE_BITS = 20


def shrunk(grad: Array, penalties: Penalties) -> Array:
    """Move a sum of gradients towards zero by `reg_alpha`."""
    return jnp.where(jnp.abs(grad) >= penalties.reg_alpha, grad - jnp.copysign(penalties.reg_alpha, grad), 0)


def newton_step(grad: Array, hess: Array, penalties: Penalties) -> Array:
    """Find the weight that gives a leaf the best score. The result is junk where the Hessian is 0."""
    return -shrunk(grad, penalties) / jnp.where(hess > 0, hess + penalties.reg_lambda, 1)


def bounded_step(grad: Array, hess: Array, penalties: Penalties) -> Array:
    """Take Newton's step within `max_delta_step`, or 0 where the Hessian is 0."""
    step = jnp.clip(newton_step(grad, hess, penalties), -penalties.max_weight, penalties.max_weight)
    return jnp.where(hess <= 0, 0, step)


def score_at(weight: Array, grad: Array, hess: Array, penalties: Penalties) -> Array:
    """Score a leaf that takes the weight w as -(2Gw + (H + lambda)w^2 + 2 alpha |w|), or 0 where the Hessian is 0."""
    curvature = hess + penalties.reg_lambda
    pull = -(grad + jnp.copysign(penalties.reg_alpha, weight)) / curvature
    best, elsewhere = jnp.square(shrunk(grad, penalties)) / curvature, weight * curvature * (pull + pull - weight)
    return jnp.where(hess > 0, jnp.where(weight == newton_step(grad, hess, penalties), best, elsewhere), 0)


def child_bounds(bounds: Array, left_weight: Array, right_weight: Array, direction: Array) -> Array:
    """Bound both children's weights, as [..., 2, 2]. A monotone split keeps them on either side of their midpoint."""
    low, high, middle = bounds[..., 0], bounds[..., 1], (left_weight + right_weight) / 2
    sides = [[jnp.where(sign < 0, middle, low), jnp.where(sign > 0, middle, high)] for sign in (direction, -direction)]
    return jnp.stack([jnp.stack(side, axis=-1) for side in sides], axis=-2)


class Side(NamedTuple):
    """The sums over the rows on one side of a split, or over all rows of a node."""

    grad: Array
    hess: Array
    rows: Array | None = None  # their number, if a rule needs it

    @classmethod
    def of(cls, sums: Array, rows: Array | None = None) -> Self:
        return cls(sums[..., 0].astype(jnp.float32), sums[..., 1].astype(jnp.float32), rows)

    def step(self, penalties: Penalties) -> Array:
        """Take `bounded_step`, and give a step of zero the sign that the kernels give it."""
        return jnp.where(self.hess > 0, jnp.copysign(bounded_step(self.grad, self.hess, penalties), -self.grad), 0)

    def score(self, weight: Array, penalties: Penalties) -> Array:
        return score_at(weight, self.grad, self.hess, penalties)


class Scorer(NamedTuple):
    """Scores one output's part in the splits of one node."""

    penalties: Penalties
    bounds: Array  # [..., 2]: the lowest and the highest weight of a child
    direction: Array | None = None  # the monotone constraint of each split's feature
    smoothing: Array | None = None  # `path_smooth`
    node_weight: Array | None = None  # the weight that smoothing draws the children towards

    def smoothed(self, side: Side) -> Array:
        """Weigh a child, before its bounds."""
        step, own = side.step(self.penalties), self.node_weight
        if self.smoothing is None or own is None or side.rows is None:
            return step
        return jnp.where(self.smoothing > 0, own + divided(step - own, 1 + self.smoothing / side.rows), step)

    def weight(self, side: Side) -> Array:
        return jnp.clip(self.smoothed(side), self.bounds[..., 0], self.bounds[..., 1])

    def pooled_weight(self, whole: Side) -> Array:
        """Find the one weight that suits both children together."""
        own = self.penalties
        doubled = own._replace(reg_lambda=2 * own.reg_lambda, reg_alpha=2 * own.reg_alpha)
        return self._replace(penalties=doubled).weight(whole)

    def child_weights(self, left: Side, right: Side, fallback: Array | float) -> list[Array]:
        """Weigh both children. If they go against the monotone constraint, both take the `fallback`."""
        weights = [self.weight(left), self.weight(right)]
        if self.direction is None:
            return weights
        wrong_way = self.direction.astype(jnp.float32) * (weights[1] - weights[0]) < 0
        return [jnp.where(wrong_way, fallback, weight) for weight in weights]

    def split_score(self, left: Side, right: Side, fallback: Array | float) -> Array:
        """Add up both children's scores. A `fallback` of NaN spoils the splits that go against the constraint."""
        on_left, on_right = self.child_weights(left, right, fallback)
        return left.score(on_left, self.penalties) + right.score(on_right, self.penalties)

    def gain(self, split_score: Array, whole: Side) -> Array:
        """Subtract the node's own score from a split's. A gain that may be rounding alone becomes 0."""
        gain = split_score - whole.score(self.weight(whole), self.penalties)
        return jnp.where(jnp.abs(gain) <= 2.0**-NOISE_BITS * jnp.abs(split_score), 0, gain)
