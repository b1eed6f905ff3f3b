"""Objectives for counts and other positive labels. The margin is the logarithm of the prediction."""

import jax.numpy as jnp
from jax import Array

from jboost._base.settings import Number, setting, within
from jboost._numerics.exact import unfused, weighted_mean
from jboost.objectives._base import Objective, Pair
from jboost.objectives._regression import HasTwoHessians, StartsAtMean

LOG_OF_ZERO = -104.0  # finite, and its exponential is 0 in float32


class LogLink(Objective):
    """An objective whose margin is the logarithm of its prediction."""

    def link(self, predictions: Array) -> Array:
        return jnp.log(predictions)


class NotNegative(LogLink):
    """An objective with a log link whose labels may be 0."""

    label_domain = within(0)

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        mean = weighted_mean(labels, weights)
        return jnp.where(mean == 0, LOG_OF_ZERO, jnp.log(jnp.where(mean == 0, 1, mean)))


class Poisson(NotNegative):
    """The Poisson likelihood. `max_delta_step` both raises the Hessian and clips the leaves."""

    name = "count:poisson"
    default_metric = "poisson-nloglik"
    max_delta_step: float | Array = setting(Number(0), default=0.7)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        return jnp.exp(margins) - labels, jnp.exp(margins + self.max_delta_step)


class Tweedie(NotNegative):
    """The Tweedie likelihood, which is that of a sum of a Poisson number of gamma variables."""

    name = "reg:tweedie"
    default_metric = "tweedie-nloglik"
    tweedie_variance_power: float | Array = setting(Number(1, 2, "[)"), default=1.5)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        power = jnp.asarray(self.tweedie_variance_power, jnp.float32)
        rising = jnp.exp((2 - power) * margins)
        falling = unfused(labels * jnp.exp(jnp.minimum((1 - power) * margins, 88)))  # never 0 times infinity
        return rising - falling, unfused((2 - power) * rising) + unfused((power - 1) * falling)


class Gamma(LogLink, StartsAtMean, HasTwoHessians):
    """The gamma likelihood."""

    name = "reg:gamma"
    default_metric = "gamma-deviance"
    label_domain = within(0, ends="(]")

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        ratio = unfused(labels * jnp.exp(-margins))
        return 1 - ratio, ratio if self.exact_hessian else (ratio + 0.5) * (2 / 3)
