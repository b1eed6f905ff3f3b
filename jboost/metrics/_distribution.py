"""Scores of predicted distributions."""

import jax.numpy as jnp
from jax import Array

from jboost._base.settings import Choice, setting
from jboost._common.errors import shape_text
from jboost._distributions.families import FAMILIES, Family
from jboost.metrics._base import Metric
from jboost.metrics._registry import register


class OfDistribution(Metric):
    _adopts = ("distribution",)
    distribution: str | None = setting(Choice(*FAMILIES))

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return self._family.domain(labels)

    @property
    def _family(self) -> Family:
        if self.distribution is None:
            raise ValueError(f"{self.name} needs a distribution as the objective, or the parameter distribution")
        return FAMILIES[self.distribution]

    def _check_shapes(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> None:
        if len(labels) != 1 or preds[1:] != (len(self._family.least),):
            raise ValueError(
                f"{self.name} needs one label and the parameters {tuple(self._family.least)} for each row, but they "
                f"have the shapes {shape_text(labels)} and {shape_text(preds)}"
            )


@register
class NegativeLogLikelihood(OfDistribution):
    name = "nll"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return -self._family.log_density(labels, *jnp.unstack(preds, axis=1))


@register
class RankedProbabilityScore(OfDistribution):
    name = "crps"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return self._family.crps(labels, *jnp.unstack(preds, axis=1))
