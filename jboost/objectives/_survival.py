"""Times to an event, some of them censored."""

import math

import jax.numpy as jnp
from jax import Array

from jboost._base.settings import Choice, Number, setting
from jboost._kernels.backend import Backend
from jboost._survival import aft
from jboost._survival.cox import RiskSets
from jboost._survival.distributions import DISTRIBUTIONS
from jboost.objectives._base import BoundGradients, Pair
from jboost.objectives._positive import LogLink
from jboost.objectives._registry import register


@register
class Cox(LogLink):
    """Proportional hazards. A label is a time, negative if censored, and a prediction is a hazard ratio."""

    name = "survival:cox"
    _by_row = False
    default_metric = "cox-nloglik"

    def n_outputs(self, label_shape: tuple[int, ...]) -> int:
        self._check_one_label(label_shape)
        return 1

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return jnp.float32(0)  # the loss sees only differences between margins

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        risk_sets = RiskSets.of(labels, weights, backend)
        return lambda margins, key: risk_sets.gradients(margins)


@register
class AcceleratedFailureTime(LogLink):
    """The logarithm of the time is the margin plus noise. Labels are `[rows, 2]`: bounds on the time."""

    name = "survival:aft"
    default_metric = "aft-nloglik"
    aft_loss_distribution: str = setting(Choice(*DISTRIBUTIONS), default="normal")
    aft_loss_distribution_scale: float | Array = setting(Number(0, ends="(]"), default=1.0)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        scale = jnp.asarray(self.aft_loss_distribution_scale, jnp.float32)
        _, grad, hess = aft.row_losses(margins, labels, self.aft_loss_distribution, scale)
        return jnp.clip(grad, -15, 15), jnp.clip(hess, 1e-16, 15)

    def n_outputs(self, label_shape: tuple[int, ...]) -> int:
        aft.check_bounds_shape(self.name, label_shape)
        return 1

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return aft.valid_bounds(labels)

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return jnp.float32(math.log(0.5))
