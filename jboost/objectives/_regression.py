"""Regression on the scale of the labels."""

import jax.numpy as jnp
from jax import Array

from jboost._exact import per_row, weighted_mean
from jboost._settings import Number, setting
from jboost.objectives._base import Objective, Pair
from jboost.objectives._registry import register


class StartsAtMean(Objective):
    """An objective whose best constant prediction is the mean label, and that obeys `scale_pos_weight`."""

    scale_pos_weight: float | Array | None = setting(Number(0))

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        at_mean = self._margin_of_mean(weighted_mean(labels, weights))
        if self.scale_pos_weight is None:
            return at_mean
        return jnp.where(self.scale_pos_weight == 1, at_mean, self._newton_step(labels, weights))

    def _margin_of_mean(self, mean: Array) -> Array:
        return self.link(mean)

    def _row_weights(self, labels: Array, weights: Array | None) -> Array | None:
        if self.scale_pos_weight is None:
            return weights
        factors = jnp.where(labels == 1, jnp.asarray(self.scale_pos_weight, jnp.float32), 1)
        return factors if weights is None else factors * per_row(weights, labels)


@register
class SquaredError(StartsAtMean):
    """(margin - label)^2 / 2."""

    name = "reg:squarederror"

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        return margins - labels, jnp.ones_like(margins)
