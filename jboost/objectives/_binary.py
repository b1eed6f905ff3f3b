"""Labels between 0 and 1."""

import jax
import jax.numpy as jnp
from jax import Array

from jboost.objectives._base import Pair
from jboost.objectives._registry import register
from jboost.objectives._regression import StartsAtMean


@register
class Logistic(StartsAtMean):
    """Cross-entropy of the margin's sigmoid."""

    name = "binary:logistic"

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        probability = jax.nn.sigmoid(margins)
        return probability - labels, jnp.maximum(probability * (1 - probability), 1e-16)

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return (labels >= 0) & (labels <= 1), "in [0, 1]"

    def link(self, predictions: Array) -> Array:
        return jax.scipy.special.logit(predictions)

    def inverse_link(self, margins: Array) -> Array:
        return jax.nn.sigmoid(margins)

    @property
    def default_metric(self) -> str:
        return "logloss"

    def _margin_of_mean(self, mean: Array) -> Array:
        return jax.scipy.special.logit(jnp.clip(mean, 1e-6, 1 - 1e-6))
