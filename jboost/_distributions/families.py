"""The density, quantiles, CRPS, gradient and Fisher information of each family of distributions.

`jboost._links` names each family's parameters. The closed forms of the CRPS are those that Jordan, Krüger and Lerch
list in "Evaluating probabilistic forecasts with scoringRules", 2019.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special, stats

from jboost._base.settings import within
from jboost._distributions.special import bisect, digamma_rest, log_gamma_rest, log_half_step, trigamma_rest
from jboost._numerics.exact import divided, weighted_mean

Scores = list[tuple[Array, Array | float]]  # for each parameter, the gradient by its margin and its Fisher information


class Family:
    """A family of distributions. The signatures below end in one array for each of the family's parameters."""

    # (y, weights) -> parameters near the best constant ones.
    start: Callable[..., Sequence[Array | float]]
    # (y, ...). A location's scores are multiplied by the scale's square, so that its information has no unit.
    scores: Callable[..., Scores]
    log_density: Callable[..., Array]  # (y, ...)
    quantile: Callable[..., Array]  # (level, ...)
    crps: Callable[..., Array]  # (y, ...) -> the continuous ranked probability score
    domain = within()  # (y) -> a mask of the valid labels, and the rule

    def mean(self, *parameters: Array) -> Array:
        return parameters[0]


class NormalFamily(Family):
    """The normal distribution, by its mean and its standard deviation."""

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        mean = weighted_mean(y, weights)
        unit = jnp.maximum(weighted_mean(jnp.abs(y - mean), weights), jnp.maximum(1e-7 * jnp.abs(mean), 1e-30))
        return mean, unit * jnp.sqrt(jnp.maximum(weighted_mean(jnp.square(divided(y - mean, unit)), weights), 1))

    def scores(self, y: Array, mean: Array, deviation: Array) -> Scores:
        return [(mean - y, 1), (1 - jnp.square((y - mean) / deviation), 2)]

    def log_density(self, y: Array, mean: Array, deviation: Array) -> Array:
        return stats.norm.logpdf((y - mean) / deviation) - jnp.log(deviation)

    def quantile(self, level: Array, mean: Array, deviation: Array) -> Array:
        return mean + deviation * special.ndtri(level)

    def crps(self, y: Array, mean: Array, deviation: Array) -> Array:
        z = (y - mean) / deviation
        return deviation * (z * (2 * special.ndtr(z) - 1) + 2 * stats.norm.pdf(z) - math.pi**-0.5)


class LogNormalFamily(NormalFamily):
    """Labels whose logarithm is normal. The parameters are the mean and the deviation of that logarithm."""

    domain = within(0, ends="(]")

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        return super().start(jnp.log(y), weights)

    def scores(self, y: Array, mean: Array, deviation: Array) -> Scores:
        return super().scores(jnp.log(y), mean, deviation)

    def log_density(self, y: Array, mean: Array, deviation: Array) -> Array:
        return super().log_density(jnp.log(y), mean, deviation) - jnp.log(y)

    def mean(self, *parameters: Array) -> Array:
        mean, deviation = parameters
        return jnp.exp(mean + jnp.square(deviation) / 2)

    def quantile(self, level: Array, mean: Array, deviation: Array) -> Array:
        return jnp.exp(super().quantile(level, mean, deviation))

    def crps(self, y: Array, mean: Array, deviation: Array) -> Array:
        z = (jnp.log(y) - mean) / deviation
        tails = special.ndtr(z - deviation) - special.ndtr(-deviation / math.sqrt(2))
        return y * (2 * special.ndtr(z) - 1) - 2 * self.mean(mean, deviation) * tails


class StudentTFamily(Family):
    """Student's t distribution, with more than one degree of freedom, so that it has a mean."""

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        return *NormalFamily().start(y, weights), 5.0

    def scores(self, y: Array, location: Array, scale: Array, df: Array) -> Scores:
        square = jnp.square((y - location) / scale)
        weight, u = (df + 1) / (df + square), 1 / df
        # This is the part of ψ((df + 1) / 2) - ψ(df / 2) that the other terms do not cancel.
        rest = digamma_rest((df + 1) / 2) - digamma_rest(df / 2)
        by_df = 0.5 * (weight - 1 - jnp.log1p((1 - square) / (df + square)) - rest)
        # This is within 8% of the information for df, whose exact form cancels in float32.
        information = 3.5 * u**4 / (1 + 3.7 * u + 2.9 * u**2)
        return [
            (weight * (location - y), (df + 1) / (df + 3)),
            (1 - weight * square, 2 * df / (df + 3)),
            ((df - 1) * by_df, jnp.square(df - 1) * information),
        ]

    def log_density(self, y: Array, location: Array, scale: Array, df: Array) -> Array:
        shape = -(df + 1) / 2 * jnp.log1p(jnp.square((y - location) / scale) / df)
        return shape + log_half_step(df / 2) - 0.5 * jnp.log(math.pi * df) - jnp.log(scale)

    def quantile(self, level: Array, location: Array, scale: Array, df: Array) -> Array:
        tails, ends = 2 * jnp.minimum(level, 1 - level), jnp.full_like(location * level, 30)
        distance = jnp.exp(bisect(lambda x: self._tails(jnp.exp(x), df) <= tails, -ends, ends))
        return location + scale * jnp.sign(level - 0.5) * distance

    def crps(self, y: Array, location: Array, scale: Array, df: Array) -> Array:
        z = jnp.abs(y - location) / scale
        density = jnp.exp(self.log_density(z, jnp.float32(0), jnp.float32(1), df))
        spread = jnp.sqrt(df / math.pi) * jnp.exp(2 * log_half_step(df / 2) - log_half_step(df - 0.5))
        return scale * (z * (1 - self._tails(z, df)) + 2 * (density * (df + z * z) - spread) / (df - 1))

    def _tails(self, z: Array, df: Array) -> Array:
        """Compute the probability of lying more than z from the centre, by whichever form is accurate in float32."""
        near = 1 - special.betainc(0.5, df / 2, z * z / (df + z * z))
        return jnp.where(z < 2, near, special.betainc(df / 2, 0.5, df / (df + z * z)))


class GammaFamily(Family):
    """The gamma distribution, by its mean and its shape."""

    domain = within(0, ends="(]")

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        mean = weighted_mean(y, weights)
        return mean, 1 / jnp.maximum(weighted_mean(jnp.square(divided(y, mean) - 1), weights), 1e-6)

    def scores(self, y: Array, mean: Array, shape: Array) -> Scores:
        by_shape = shape * (digamma_rest(shape) + _deviance(y / mean))
        return [(shape * (1 - y / mean), shape), (by_shape, trigamma_rest(shape))]

    def log_density(self, y: Array, mean: Array, shape: Array) -> Array:
        return -shape * _deviance(y / mean) - log_gamma_rest(shape) - jnp.log(y)

    def quantile(self, level: Array, mean: Array, shape: Array) -> Array:
        ends = jnp.full_like(mean * level, 80)
        return mean * jnp.exp(bisect(lambda x: special.gammainc(shape, shape * jnp.exp(x)) >= level, -ends, ends / 4))

    def crps(self, y: Array, mean: Array, shape: Array) -> Array:
        below, density = special.gammainc(shape, shape * y / mean), jnp.exp(self.log_density(y, mean, shape))
        spread = jnp.exp(log_half_step(shape)) / math.sqrt(math.pi)
        return (y - mean) * (2 * below - 1) + mean / shape * (2 * y * density - spread)


def _deviance(ratio: Array) -> Array:
    return ratio - 1 - jnp.log(ratio)


class NegativeBinomialFamily(Family):
    """Counts with the variance mean + mean² / size."""

    def domain(self, y: Array) -> tuple[Array, str]:
        return jnp.isfinite(y) & (y >= 0) & (y == jnp.floor(y)), "whole numbers from 0"

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        mean = jnp.maximum(weighted_mean(y, weights), 1e-6)
        dispersion = weighted_mean(jnp.square(divided(y, mean) - 1), weights) - 1 / mean
        return mean, 1 / jnp.maximum(dispersion, 1e-2 / jnp.maximum(mean, 1))

    def scores(self, y: Array, mean: Array, size: Array) -> Scores:
        share = mean / (mean + size)
        by_size = size * (_deviance((y + size) / (mean + size)) - digamma_rest(y + size) + digamma_rest(size))
        # The information for the size has no closed form. This meets it for small means and for large sizes.
        return [(size * (mean - y) / (mean + size), size * share), (by_size, jnp.square(share) * size / (2 * size + 2))]

    def log_density(self, y: Array, mean: Array, size: Array) -> Array:
        counted, ratio = jnp.maximum(y, 1), (y + size) / (mean + size)
        ways = log_gamma_rest(counted + size) - log_gamma_rest(size) - log_gamma_rest(counted) - jnp.log(counted)
        fit = size * jnp.log1p((y - mean) / (mean + size)) + y * jnp.log(ratio * mean / counted)
        return jnp.where(y > 0, ways + fit, -size * jnp.log1p(mean / size))

    def quantile(self, level: Array, mean: Array, size: Array) -> Array:
        ends = jnp.full_like(mean * level, 22)
        found = bisect(lambda x: self._below(jnp.floor(jnp.expm1(x)), mean, size) >= level, 0 * ends, ends)
        return jnp.floor(jnp.expm1(found))

    def crps(self, y: Array, mean: Array, size: Array) -> Array:
        density = jnp.exp(self.log_density(y, mean, size))
        distance = (y - mean) * (2 * self._below(y, mean, size) - 1) + 2 * mean * (1 + y / size) * density

        # Half the mean distance of two draws, as an integral of the characteristic function over log tan(t / 2).
        def add(step: Array, total: Array) -> Array:
            u = jnp.exp(0.4 * step.astype(jnp.float32) - 36)
            lost = -jnp.expm1(-size * jnp.log1p(4 * mean / size * (1 + mean / size) * u * u / (1 + u * u)))
            return total + lost / u

        return distance - 0.4 / (2 * math.pi) * lax.fori_loop(jnp.int32(0), jnp.int32(130), add, jnp.zeros_like(mean))

    def _below(self, y: Array, mean: Array, size: Array) -> Array:
        """Compute the probability of a count of at most y, by whichever form is accurate in float32."""
        direct = special.betainc(size, y + 1, size / (size + mean))
        return jnp.where(size < mean, direct, 1 - special.betainc(y + 1, size, mean / (size + mean)))


FAMILIES: dict[str, Family] = {
    "normal": NormalFamily(),
    "lognormal": LogNormalFamily(),
    "student_t": StudentTFamily(),
    "gamma": GammaFamily(),
    "negative_binomial": NegativeBinomialFamily(),
}
