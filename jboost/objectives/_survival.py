"""Objectives for survival analysis, whose labels are times to an event and may be censored."""

import math

import jax.numpy as jnp
from jax import Array

from jboost._base.settings import Choice, Number, setting
from jboost._kernels.backend import Backend
from jboost._survival import aft
from jboost._survival.cox import RiskSets
from jboost._survival.distributions import DISTRIBUTIONS
from jboost.objectives._base import BoundGradients, OneLabelPerRow, Pair
from jboost.objectives._positive import LogLink


class Cox(LogLink, OneLabelPerRow):
    """Cox's proportional hazards. A label is a time, negative if censored, and a prediction is a hazard ratio."""

    name = "survival:cox"
    _task = "survival"
    _by_row = False
    default_metric = "cox-nloglik"

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return jnp.float32(0)  # the loss sees only differences between margins

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        risk_sets = RiskSets.of(labels, weights, backend)
        return lambda margins, key: risk_sets.gradients(margins)


class AcceleratedFailureTime(LogLink):
    """A model in which the log of the time is the margin plus noise. Labels are a lower and an upper bound on it."""

    name = "survival:aft"
    default_metric = "aft-nloglik"
    _task = "survival"
    aft_loss_distribution: str = setting(Choice(*DISTRIBUTIONS), default="normal")
    aft_loss_distribution_scale: float | Array = setting(Number(0, ends="(]"), default=1.0)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        scale = jnp.asarray(self.aft_loss_distribution_scale, jnp.float32)
        loss = aft.row_losses(margins, labels, self.aft_loss_distribution, scale)
        return jnp.clip(loss.gradient, -15, 15), jnp.clip(loss.curvature, 1e-16, 15)

    def n_outputs(self, label_shape: tuple[int, ...]) -> int:
        aft.check_bounds_shape(self.name, label_shape)
        return 1

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return aft.valid_bounds(labels)

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return jnp.float32(math.log(0.5))
