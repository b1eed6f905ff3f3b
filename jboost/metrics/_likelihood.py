"""Metrics for counts and other positive labels: negative log likelihoods, and the gamma deviance."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jboost._base.settings import Number, setting, within
from jboost._numerics.exact import unfused
from jboost.metrics._base import Metric, fixed

POWER = Number(1, 2, "[)")


class NonNegativeMetric(Metric):
    """A metric whose labels must be at least 0."""

    label_domain = within(0)


def _ratio_deviance(top: Array, bottom: Array) -> Array:
    """Compute r - 1 - log(r) for r = top / bottom, without cancelling near 1."""
    excess = (top - bottom) / bottom
    is_near = jnp.abs(excess) < 0.1
    near, series = jnp.where(is_near, excess, 0), jnp.zeros_like(excess)
    for power in range(8, 1, -1):
        series = 1 / power - unfused(near * series)
    return jnp.where(is_near, near * near * series, excess - jnp.log(top / bottom))


class PoissonLoss(NonNegativeMetric):
    name = "poisson-nloglik"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        preds, is_large = jnp.maximum(preds, 1e-16), labels > 10
        small, large = jnp.where(is_large, 0, labels), jnp.where(is_large, labels, preds)
        direct = lax.lgamma(small + 1) + preds - unfused(small * jnp.log(preds))
        # For a large count those terms nearly cancel, so Stirling's series takes the place of lgamma.
        inverse = 1 / jnp.maximum(large, 10)
        series = unfused(inverse * (1 / 12 - unfused(inverse * inverse * (1 / 360))))
        stirling = 0.5 * (jnp.log(large) + math.log(2 * math.pi)) + series
        return jnp.where(is_large, unfused(large * _ratio_deviance(preds, large)) + stirling, direct)


class GammaDeviance(NonNegativeMetric):
    name = "gamma-deviance"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return 2 * _ratio_deviance(labels + 1e-6, preds + 1e-6)


class GammaLoss(NonNegativeMetric):
    name = "gamma-nloglik"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        preds = jnp.maximum(preds, 1e-6)
        return labels / preds + jnp.log(preds)


class TweedieLoss(NonNegativeMetric):
    """The negative Tweedie log likelihood. Its variance power is the suffix, or else the objective's, or else 1.5."""

    name = "tweedie-nloglik"
    _adopts = ("tweedie_variance_power",)
    _after_at = ("suffix", "tweedie_variance_power")
    suffix: float | None = setting(fixed(POWER))
    tweedie_variance_power: float | Array | None = setting(POWER)

    def row_scores(self, preds: Array, labels: Array) -> Array:
        given = self.tweedie_variance_power
        power = jnp.asarray(1.5 if given is None else given, jnp.float32)
        log_preds = jnp.log(jnp.maximum(preds, 1e-37))
        # At power 1 the second term has a logarithm in its place.
        falling = jnp.exp((1 - power) * log_preds) * (1 / jnp.where(power == 1, 1, 1 - power))
        rising = jnp.exp((2 - power) * log_preds) * (1 / (2 - power))
        return unfused(rising) - unfused(labels * jnp.where(power == 1, log_preds, falling))
