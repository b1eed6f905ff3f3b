"""Objectives for regression, whose margin is the prediction."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jboost._base.settings import Flag, Number, setting, within
from jboost._numerics.exact import per_row, unfused, weighted_mean
from jboost.objectives._base import Objective, Pair
from jboost.objectives._order_statistics import quantiles


class StartsAtMean(Objective):
    """An objective whose gradient pair is linear in the label, and that obeys `scale_pos_weight`."""

    scale_pos_weight: float | Array = setting(Number(0), default=1.0)

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        mean = weighted_mean(labels, self._row_weights(labels, weights))
        grad, hess = self.row_gradients(jnp.zeros_like(mean), mean)
        # As in XGBoost, reweighted labels start from one Newton step.
        return jnp.where(self.scale_pos_weight == 1, self._margin_of_mean(mean), -grad / hess)

    def _margin_of_mean(self, mean: Array) -> Array:
        return self.link(mean)

    def _row_weights(self, labels: Array, weights: Array | None) -> Array:
        factors = jnp.where(labels == 1, jnp.asarray(self.scale_pos_weight, jnp.float32), 1)
        return factors if weights is None else factors * per_row(weights, labels)


class HasTwoHessians(Objective):
    """An objective whose second derivative vanishes for some residuals, where a Newton step overshoots.

    Like XGBoost, it uses a curvature that takes shorter steps there, unless `exact_hessian` is set.
    """

    exact_hessian: bool | None = setting(Flag())

    def _migrated(self, version: int, state: dict[str, Any]) -> dict[str, Any]:
        return state if version >= 2 else state | {"settings": state["settings"] | {"exact_hessian": True}}


class SquaredError(StartsAtMean):
    """The squared error, (margin - label)² / 2."""

    name = "reg:squarederror"
    _has_constant_hessian = True

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        return margins - labels, jnp.ones_like(margins)


class SquaredLogError(Objective):
    """The squared logarithmic error, (log1p(margin) - log1p(label))² / 2."""

    name = "reg:squaredlogerror"
    default_metric = "rmsle"
    label_domain = within(-1, ends="(]")

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        margins = jnp.maximum(margins, -1 + 1e-6)
        error, slope = unfused(jnp.log1p(margins)) - unfused(jnp.log1p(labels)), 1 / (margins + 1)
        return error * slope, jnp.maximum((1 - error) * slope * slope, 1e-6)


class SquaredLog1pError(Objective):
    """The squared logarithmic error on a margin that is log1p of the prediction, (margin - log1p(label))² / 2."""

    name = "reg:squaredlog1perror"
    default_metric = "rmsle"
    label_domain = within(-1, ends="(]")
    _has_constant_hessian = True

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        return margins - unfused(jnp.log1p(labels)), jnp.ones_like(margins)

    def link(self, predictions: Array) -> Array:
        return jnp.log1p(predictions)


class PseudoHuberError(HasTwoHessians):
    """The pseudo-Huber loss: like squared error within `huber_slope` of the label, and absolute error far from it."""

    name = "reg:pseudohubererror"
    default_metric = "mphe"
    huber_slope: float | Array = setting(Number(0, ends="(]"), default=1.0)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        slope = jnp.asarray(self.huber_slope, jnp.float32)
        z = jnp.clip((margins - labels) * (1 / slope), -1e18, 1e18)
        damping = lax.rsqrt(1 + unfused(z * z))
        return z * damping * slope, damping * damping * damping if self.exact_hessian else damping

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return quantiles(labels, weights, jnp.full(1, 0.5, jnp.float32))
