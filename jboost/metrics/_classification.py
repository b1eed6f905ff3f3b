"""Metrics for classification: log losses and error rates."""

import jax.numpy as jnp
from jax import Array, lax

from jboost._base.settings import Number, setting, within
from jboost._jax.transforms import first_true
from jboost._numerics.exact import unfused
from jboost.metrics._base import Metric, fixed


def _surprise(probability: Array) -> Array:
    return -jnp.log(jnp.maximum(probability, 1e-16))


class Binary(Metric):
    """A metric of one probability for each label."""

    label_domain = within(0, 1)


class LogLoss(Binary):
    name = "logloss"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return unfused(labels * _surprise(preds)) + unfused((1 - labels) * _surprise(1 - preds))


class ErrorRate(Binary):
    name = "error"
    _after_at = ("threshold",)
    threshold: float | None = setting(fixed(Number()))

    def row_scores(self, preds: Array, labels: Array) -> Array:
        wrong = jnp.where(preds > (0.5 if self.threshold is None else self.threshold), 1 - labels, labels)
        return jnp.where(jnp.isnan(preds), jnp.nan, wrong)


class Multiclass(Metric):
    """A metric of each class's probability. A label beyond the last column of the predictions makes it NaN."""

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return (labels >= 0) & (labels == jnp.floor(labels)), "class numbers from 0"

    def _shape_rule(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> tuple[bool, str]:
        return len(preds) == 2 and len(labels) == 1, "probabilities [rows, classes] and labels [rows]"


class MulticlassLogLoss(Multiclass):
    name = "mlogloss"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        is_label = lax.broadcasted_iota(jnp.float32, preds.shape, 1) == labels[:, None]
        probability = unfused(jnp.where(is_label, preds, 0).sum(axis=1))
        return jnp.where(labels < preds.shape[1], _surprise(probability), jnp.nan)


class MulticlassErrorRate(Multiclass):
    name = "merror"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        wrong = first_true(preds == preds.max(axis=1, keepdims=True)).astype(jnp.float32) != labels
        return jnp.where((labels < preds.shape[1]) & ~jnp.isnan(preds).any(axis=1), wrong.astype(jnp.float32), jnp.nan)
