"""Scores of predicted times and hazards."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jboost._base.settings import Choice, Number, setting
from jboost._common.errors import shape_text
from jboost._kernels.backend import Backend
from jboost._survival import aft
from jboost._survival.cox import RiskSets
from jboost._survival.distributions import DISTRIBUTIONS
from jboost.metrics._base import BoundMetric, Metric
from jboost.metrics._registry import register


@register
class CoxLoss(Metric):
    name = "cox-nloglik"

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return jnp.isfinite(labels), "finite"

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        if labels.ndim != 1:
            raise ValueError(f"{self.name} needs one label per row, but they have shape {shape_text(labels.shape)}")
        risk_sets = RiskSets.of(labels, weights, backend)

        def score(preds: Array) -> Array:
            self._check_shapes(preds.shape, labels.shape)
            return risk_sets.mean_loss(jnp.log(preds))

        return score

    def _bind_margins(
        self, objective: Any, labels: Array, weights: Array | None, qid: Array | None, backend: Backend
    ) -> BoundMetric:
        if objective.name != "survival:cox":
            return super()._bind_margins(objective, labels, weights, qid, backend)
        return RiskSets.of(labels, weights, backend).mean_loss  # exp(margin) may overflow


class OfBounds(Metric):
    """Labels are a lower and an upper bound on each time."""

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        aft.check_bounds_shape(self.name, labels.shape)
        return aft.valid_bounds(labels)

    def _check_shapes(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> None:
        aft.check_bounds_shape(self.name, labels)
        if len(preds) != 1:
            raise ValueError(f"{self.name} needs one predicted time per row, but they have shape {shape_text(preds)}")


@register
class AcceleratedFailureTimeLoss(OfBounds):
    name = "aft-nloglik"
    _adopts = ("aft_loss_distribution", "aft_loss_distribution_scale")
    aft_loss_distribution: str | None = setting(Choice(*DISTRIBUTIONS))
    aft_loss_distribution_scale: float | Array | None = setting(Number(0, ends="(]"))

    def row_scores(self, preds: Array, labels: Array) -> Array:
        given = self.aft_loss_distribution_scale
        scale = jnp.asarray(1 if given is None else given, jnp.float32)
        losses = aft.row_losses(jnp.log(preds), labels, self.aft_loss_distribution or "normal", scale).value
        return jnp.minimum(losses, -math.log(1e-12))


@register
class IntervalAccuracy(OfBounds):
    name = "interval-regression-accuracy"
    maximize = True

    def row_scores(self, preds: Array, labels: Array) -> Array:
        inside = (labels[:, 0] <= preds) & (preds <= labels[:, 1])
        return jnp.where(jnp.isnan(preds), jnp.nan, inside.astype(jnp.float32))
