"""Labels between 0 and 1."""

import jax
import jax.numpy as jnp
from jax import Array

from jboost.objectives._base import Objective, Pair
from jboost.objectives._registry import register
from jboost.objectives._regression import StartsAtMean


@register
class Logistic(StartsAtMean):
    """Cross-entropy of the margin's sigmoid."""

    name = "binary:logistic"
    default_metric = "logloss"

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        probability = jax.nn.sigmoid(margins)
        return probability - labels, jnp.maximum(probability * (1 - probability), 1e-16)

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return (labels >= 0) & (labels <= 1), "in [0, 1]"

    def link(self, predictions: Array) -> Array:
        return jax.scipy.special.logit(predictions)

    def inverse_link(self, margins: Array) -> Array:
        return jax.nn.sigmoid(margins)

    def _margin_of_mean(self, mean: Array) -> Array:
        return jax.scipy.special.logit(jnp.clip(mean, 1e-6, 1 - 1e-6))


@register
class LogisticRegression(Logistic):
    """The same loss, for labels that are proportions."""

    name = "reg:logistic"
    default_metric = "rmse"


@register
class LogitRaw(Logistic):
    """The same loss, predicting the margin itself."""

    name = "binary:logitraw"

    def link(self, predictions: Array) -> Array:
        return predictions

    def inverse_link(self, margins: Array) -> Array:
        return margins


@register
class Hinge(Objective):
    """The hinge loss. Predictions are 0 or 1."""

    name = "binary:hinge"
    default_metric = "error"

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        sign = 2 * labels - 1
        active = _above_zero(1 - sign * margins)
        return -sign * active, active

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return (labels == 0) | (labels == 1), "0 or 1"

    def inverse_link(self, margins: Array) -> Array:
        return _above_zero(margins)

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return _above_zero(super().intercept(labels, weights))


def _above_zero(x: Array) -> Array:
    """1 or 0. NaN stays NaN."""
    return jnp.maximum(jnp.sign(x), 0)
