"""Log losses and error rates."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jboost._base.settings import Number, setting
from jboost._common.errors import shape_text
from jboost._jax.transforms import first_true
from jboost._numerics.exact import unfused
from jboost.metrics._base import Metric, fixed, number_after_at
from jboost.metrics._registry import register


def _surprise(probability: Array) -> Array:
    return -jnp.log(jnp.maximum(probability, 1e-16))


class Binary(Metric):
    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return (labels >= 0) & (labels <= 1), "in [0, 1]"


@register
class LogLoss(Binary):
    name = "logloss"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return unfused(labels * _surprise(preds)) + unfused((1 - labels) * _surprise(1 - preds))


@register
class ErrorRate(Binary):
    name = "error"
    threshold: float | None = setting(fixed(Number()))

    @property
    def label(self) -> str:
        return self.name if self.threshold is None else f"{self.name}@{self.threshold:g}"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        wrong = jnp.where(preds > (0.5 if self.threshold is None else self.threshold), 1 - labels, labels)
        return jnp.where(jnp.isnan(preds), jnp.nan, wrong)

    @classmethod
    def _parse_suffix(cls, suffix: str) -> dict[str, Any]:
        return {"threshold": number_after_at(cls.name, suffix)} if suffix else {}


class Multiclass(Metric):
    """A label beyond the last column of the predictions makes the score NaN."""

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return (labels >= 0) & (labels == jnp.floor(labels)), "class numbers from 0"

    def _check_shapes(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> None:
        if len(preds) != 2 or len(labels) != 1:
            raise ValueError(
                f"{self.name} needs probabilities [rows, classes] and labels [rows], but they have the shapes "
                f"{shape_text(preds)} and {shape_text(labels)}"
            )


@register
class MulticlassLogLoss(Multiclass):
    name = "mlogloss"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        is_label = lax.broadcasted_iota(jnp.float32, preds.shape, 1) == labels[:, None]
        probability = unfused(jnp.where(is_label, preds, 0).sum(axis=1))
        return jnp.where(labels < preds.shape[1], _surprise(probability), jnp.nan)


@register
class MulticlassErrorRate(Multiclass):
    name = "merror"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        wrong = first_true(preds == preds.max(axis=1, keepdims=True)).astype(jnp.float32) != labels
        return jnp.where((labels < preds.shape[1]) & ~jnp.isnan(preds).any(axis=1), wrong.astype(jnp.float32), jnp.nan)
