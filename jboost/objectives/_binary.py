"""Objectives for binary classification, and for labels between 0 and 1."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from jboost._base.settings import within
from jboost._links import above_zero
from jboost.objectives._base import Objective, Pair, TaskName
from jboost.objectives._regression import StartsAtMean


class Logistic(StartsAtMean):
    """The cross-entropy between the label and the sigmoid of the margin."""

    name = "binary:logistic"
    default_metric = "logloss"
    _task: ClassVar[TaskName] = "binary"
    label_domain = within(0, 1)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        probability = jax.nn.sigmoid(margins)
        return probability - labels, jnp.maximum(probability * (1 - probability), 1e-16)

    def link(self, predictions: Array) -> Array:
        return jax.scipy.special.logit(predictions)

    def _margin_of_mean(self, mean: Array) -> Array:
        return jax.scipy.special.logit(jnp.clip(mean, 1e-6, 1 - 1e-6))


class LogisticRegression(Logistic):
    """The logistic loss, for labels that are proportions."""

    name = "reg:logistic"
    default_metric = "rmse"
    _task = "regression"


class LogitRaw(Logistic):
    """The logistic loss, with the margin itself as the prediction."""

    name = "binary:logitraw"

    def link(self, predictions: Array) -> Array:
        return predictions


class Hinge(Objective):
    """The hinge loss. Predictions are 0 or 1."""

    name = "binary:hinge"
    default_metric = "error"
    _task = "binary"

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        sign = 2 * labels - 1
        active = above_zero(1 - sign * margins)
        return -sign * active, active

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return (labels == 0) | (labels == 1), "0 or 1"

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return above_zero(super().intercept(labels, weights))
