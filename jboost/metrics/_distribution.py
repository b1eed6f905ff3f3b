"""Metrics that score a predicted distribution for each row."""

import jax.numpy as jnp
from jax import Array

from jboost._base.settings import Choice, setting
from jboost._distributions.families import FAMILIES
from jboost._links import LOWER_BOUNDS
from jboost.metrics._base import Metric


class DistributionMetric(Metric):
    """A metric whose predictions are the parameters of a distribution."""

    _adopts = ("distribution",)
    distribution: str | None = setting(Choice(*FAMILIES))

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return FAMILIES[self._distribution].domain(labels)

    @property
    def _distribution(self) -> str:
        if self.distribution is None:
            raise ValueError(f"{self.name} needs a distribution as the objective, or the parameter distribution")
        return self.distribution

    def _shape_rule(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> tuple[bool, str]:
        names = tuple(LOWER_BOUNDS[self._distribution])
        return len(labels) == 1 and preds[1:] == (len(names),), f"one label and the parameters {names} for each row"


class NegativeLogLikelihood(DistributionMetric):
    name = "nll"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return -FAMILIES[self._distribution].log_density(labels, *jnp.unstack(preds, axis=1))


class RankedProbabilityScore(DistributionMetric):
    """The continuous ranked probability score."""

    name = "crps"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return FAMILIES[self._distribution].crps(labels, *jnp.unstack(preds, axis=1))
