"""Metrics that are a weighted mean over rows."""

import jax.numpy as jnp
from jax import Array

from jboost.metrics._base import Metric
from jboost.metrics._registry import register


@register
class RootMeanSquaredError(Metric):
    name = "rmse"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return (labels - preds) ** 2

    def _finish(self, mean: Array) -> Array:
        return jnp.sqrt(mean)


@register
class LogLoss(Metric):
    name = "logloss"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return -labels * jnp.log(jnp.maximum(preds, 1e-16)) - (1 - labels) * jnp.log(jnp.maximum(1 - preds, 1e-16))
