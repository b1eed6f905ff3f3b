"""Metrics for survival analysis, which score predicted times and hazard ratios."""

import math
from typing import Any

import jax.numpy as jnp
from jax import Array

from jboost._base.settings import Choice, Number, setting, within
from jboost._kernels.backend import Backend
from jboost._survival import aft
from jboost._survival.cox import RiskSets
from jboost._survival.distributions import DISTRIBUTIONS
from jboost.metrics._base import BoundMetric, Metric


class CoxLoss(Metric):
    name = "cox-nloglik"
    label_domain = within()

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        self._check_one_label(labels.shape)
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


class IntervalMetric(Metric):
    """A metric whose labels are a lower and an upper bound on each time."""

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        aft.check_bounds_shape(self.name, labels.shape)
        return aft.valid_bounds(labels)

    def _shape_rule(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> tuple[bool, str]:
        aft.check_bounds_shape(self.name, labels)
        return len(preds) == 1, "one predicted time per row"


class AcceleratedFailureTimeLoss(IntervalMetric):
    name = "aft-nloglik"
    _adopts = ("aft_loss_distribution", "aft_loss_distribution_scale")
    aft_loss_distribution: str | None = setting(Choice(*DISTRIBUTIONS))
    aft_loss_distribution_scale: float | Array | None = setting(Number(0, ends="(]"))

    def row_scores(self, preds: Array, labels: Array) -> Array:
        given = self.aft_loss_distribution_scale
        scale = jnp.asarray(1 if given is None else given, jnp.float32)
        losses = aft.row_losses(jnp.log(preds), labels, self.aft_loss_distribution or "normal", scale).value
        return jnp.minimum(losses, -math.log(1e-12))


class IntervalAccuracy(IntervalMetric):
    name = "interval-regression-accuracy"
    maximize = True

    def row_scores(self, preds: Array, labels: Array) -> Array:
        inside = (labels[:, 0] <= preds) & (preds <= labels[:, 1])
        return jnp.where(jnp.isnan(preds), jnp.nan, inside.astype(jnp.float32))
