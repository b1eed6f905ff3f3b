"""One output's part in the score of a split, for any kind of tree. `native/channel_score.h` repeats each operation."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from jboost._common.arrays import AnyArray
from jboost._kernels.grower.growing import Penalties
from jboost._numerics.exact import divided


class SharedRules(NamedTuple):
    """A tree's rules that span its channels. Kernels take them stacked."""

    min_hess: AnyArray  # of a child, summed over the outputs
    gamma: AnyArray
    min_rows: AnyArray
    smoothing: AnyArray


class Units(NamedTuple):
    """The powers of two that bring a channel's fixed point to that of its tree. Kernels take them stacked."""

    gain: AnyArray
    hess: AnyArray
    weight: AnyArray  # of a product of two weights


class Side(NamedTuple):
    """The rows on one side of a split."""

    grad: Array
    hess: Array
    rows: AnyArray

    @classmethod
    def of(cls, sums: Array, rows: AnyArray) -> Self:
        return cls(sums[..., 0].astype(jnp.float32), sums[..., 1].astype(jnp.float32), rows)

    def shrunk(self, penalties: Penalties) -> Array:
        return jnp.copysign(jnp.maximum(jnp.abs(self.grad) - penalties.reg_alpha, 0), self.grad)

    def newton_step(self, penalties: Penalties) -> Array:
        free = -self.shrunk(penalties) / (self.hess + penalties.reg_lambda)
        return jnp.where(self.hess > 0, jnp.clip(free, -penalties.max_weight, penalties.max_weight), 0)


class OutputScorer(NamedTuple):
    """Of one node and one output."""

    penalties: Penalties
    bounds: Array
    weight: Array  # the node's, before its bounds
    smoothing: Array
    direction: Array

    def smoothed(self, side: Side, penalties: Penalties) -> Array:
        step = side.newton_step(penalties)
        return jnp.where(
            self.smoothing > 0, self.weight + divided(step - self.weight, 1 + self.smoothing / side.rows), step
        )

    def bounded(self, side: Side, penalties: Penalties) -> Array:
        return jnp.clip(self.smoothed(side, penalties), self.bounds[0], self.bounds[1])

    def weigh(self, left: Side, right: Side, whole: Side) -> tuple[Array, Array, Array]:
        """Children that go the wrong way both take the weight that suits them together. Says last whether they do."""
        own = self.penalties
        pooled = self.bounded(whole, own._replace(reg_lambda=2 * own.reg_lambda, reg_alpha=2 * own.reg_alpha))
        on_left, on_right = self.bounded(left, own), self.bounded(right, own)
        wrong_way = self.direction.astype(jnp.float32) * (on_right - on_left) < 0
        return jnp.where(wrong_way, pooled, on_left), jnp.where(wrong_way, pooled, on_right), wrong_way

    def score(self, side: Side, weight: Array) -> Array:
        shrunk, curvature = side.shrunk(self.penalties), side.hess + self.penalties.reg_lambda
        pull = -(side.grad + jnp.copysign(self.penalties.reg_alpha, weight)) / curvature
        elsewhere = weight * curvature * (pull + pull - weight)
        return jnp.where(
            side.hess > 0, jnp.where(weight == -shrunk / curvature, shrunk * shrunk / curvature, elsewhere), 0
        )

    def gain(self, left: Side, right: Side, whole: Side, noise: float, pools: bool) -> Array:
        """A gain below `noise` times the score is none. Unless it `pools`, one that goes the wrong way is NaN."""
        left_weight, right_weight, wrong_way = self.weigh(left, right, whole)
        both = self.score(left, left_weight) + self.score(right, right_weight)
        gain = both - self.score(whole, self.bounded(whole, self.penalties))
        return jnp.where(wrong_way & (not pools), jnp.nan, jnp.where(jnp.abs(gain) <= noise * jnp.abs(both), 0, gain))
