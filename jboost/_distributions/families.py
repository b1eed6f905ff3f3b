"""Each family's density, quantiles and CRPS, and what boosting needs: its gradient and Fisher information.

Methods take one array for each parameter. The closed forms of the CRPS are those that Jordan, Krüger and Lerch list in
"Evaluating probabilistic forecasts with scoringRules", 2019.
"""

import math
from collections.abc import Sequence
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special, stats

from jboost._distributions.special import bisect, digamma_rest, log_gamma_rest, log_half_step, trigamma_rest
from jboost._numerics.exact import divided, weighted_mean

Scores = list[tuple[Array, Array | float]]  # by parameter: the gradient by its margin, and its Fisher information


class Family:
    """A parameter's margin is the parameter if its least value is None, and otherwise the log of its excess."""

    least: ClassVar[dict[str, float | None]]

    def domain(self, y: Array) -> tuple[Array, str]:
        return jnp.isfinite(y), "finite"

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        """Parameters near the best constant ones."""
        raise NotImplementedError

    def scores(self, y: Array, *parameters: Array) -> Scores:
        """Those of a location are multiplied by the scale's square, so that no unit is left in the information."""
        raise NotImplementedError

    def log_density(self, y: Array, *parameters: Array) -> Array:
        raise NotImplementedError

    def mean(self, *parameters: Array) -> Array:
        return parameters[0]

    def quantile(self, level: Array, *parameters: Array) -> Array:
        raise NotImplementedError

    def crps(self, y: Array, *parameters: Array) -> Array:
        raise NotImplementedError


class Normal(Family):
    least: ClassVar = {"mean": None, "deviation": 0}

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        mean = weighted_mean(y, weights)
        unit = jnp.maximum(weighted_mean(jnp.abs(y - mean), weights), jnp.maximum(1e-7 * jnp.abs(mean), 1e-30))
        return mean, unit * jnp.sqrt(jnp.maximum(weighted_mean(jnp.square(divided(y - mean, unit)), weights), 1))

    def scores(self, y: Array, *parameters: Array) -> Scores:
        mean, deviation = parameters
        return [(mean - y, 1), (1 - jnp.square((y - mean) / deviation), 2)]

    def log_density(self, y: Array, *parameters: Array) -> Array:
        mean, deviation = parameters
        return stats.norm.logpdf((y - mean) / deviation) - jnp.log(deviation)

    def quantile(self, level: Array, *parameters: Array) -> Array:
        return parameters[0] + parameters[1] * special.ndtri(level)

    def crps(self, y: Array, *parameters: Array) -> Array:
        mean, deviation = parameters
        z = (y - mean) / deviation
        return deviation * (z * (2 * special.ndtr(z) - 1) + 2 * stats.norm.pdf(z) - math.pi**-0.5)


class LogNormal(Normal):
    least: ClassVar = {"mean of the log": None, "deviation of the log": 0}

    def domain(self, y: Array) -> tuple[Array, str]:
        return jnp.isfinite(y) & (y > 0), "finite and above 0"

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        return super().start(jnp.log(y), weights)

    def scores(self, y: Array, *parameters: Array) -> Scores:
        return super().scores(jnp.log(y), *parameters)

    def log_density(self, y: Array, *parameters: Array) -> Array:
        return super().log_density(jnp.log(y), *parameters) - jnp.log(y)

    def mean(self, *parameters: Array) -> Array:
        return jnp.exp(parameters[0] + jnp.square(parameters[1]) / 2)

    def quantile(self, level: Array, *parameters: Array) -> Array:
        return jnp.exp(super().quantile(level, *parameters))

    def crps(self, y: Array, *parameters: Array) -> Array:
        centre, spread = parameters
        z = (jnp.log(y) - centre) / spread
        tails = special.ndtr(z - spread) - special.ndtr(-spread / math.sqrt(2))
        return y * (2 * special.ndtr(z) - 1) - 2 * self.mean(*parameters) * tails


class StudentT(Normal):
    """With more than one degree of freedom, so that it has a mean."""

    least: ClassVar = {"location": None, "scale": 0, "degrees of freedom": 1}

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        return *super().start(y, weights), 5.0

    def scores(self, y: Array, *parameters: Array) -> Scores:
        location, scale, df = parameters
        square = jnp.square((y - location) / scale)
        weight, u = (df + 1) / (df + square), 1 / df
        # Of ψ((df + 1) / 2) - ψ(df / 2), what the other terms do not cancel.
        rest = digamma_rest((df + 1) / 2) - digamma_rest(df / 2)
        by_df = 0.5 * (weight - 1 - jnp.log1p((1 - square) / (df + square)) - rest)
        # Within 8% of the information for df, whose exact form cancels in float32.
        information = 3.5 * u**4 / (1 + 3.7 * u + 2.9 * u**2)
        return [
            (weight * (location - y), (df + 1) / (df + 3)),
            (1 - weight * square, 2 * df / (df + 3)),
            ((df - 1) * by_df, jnp.square(df - 1) * information),
        ]

    def log_density(self, y: Array, *parameters: Array) -> Array:
        location, scale, df = parameters
        shape = -(df + 1) / 2 * jnp.log1p(jnp.square((y - location) / scale) / df)
        return shape + log_half_step(df / 2) - 0.5 * jnp.log(math.pi * df) - jnp.log(scale)

    def quantile(self, level: Array, *parameters: Array) -> Array:
        location, scale, df = parameters
        tails, ends = 2 * jnp.minimum(level, 1 - level), jnp.full_like(location * level, 30)
        distance = jnp.exp(bisect(lambda x: self._tails(jnp.exp(x), df) <= tails, -ends, ends))
        return location + scale * jnp.sign(level - 0.5) * distance

    def crps(self, y: Array, *parameters: Array) -> Array:
        location, scale, df = parameters
        z = jnp.abs(y - location) / scale
        density = jnp.exp(self.log_density(z, jnp.float32(0), jnp.float32(1), df))
        spread = jnp.sqrt(df / math.pi) * jnp.exp(2 * log_half_step(df / 2) - log_half_step(df - 0.5))
        return scale * (z * (1 - self._tails(z, df)) + 2 * (density * (df + z * z) - spread) / (df - 1))

    def _tails(self, z: Array, df: Array) -> Array:
        """The chance of lying more than z from the middle, from whichever side float32 keeps."""
        near = 1 - special.betainc(0.5, df / 2, z * z / (df + z * z))
        return jnp.where(z < 2, near, special.betainc(df / 2, 0.5, df / (df + z * z)))


class Gamma(Family):
    least: ClassVar = {"mean": 0, "shape": 0}

    def domain(self, y: Array) -> tuple[Array, str]:
        return jnp.isfinite(y) & (y > 0), "finite and above 0"

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        mean = weighted_mean(y, weights)
        return mean, 1 / jnp.maximum(weighted_mean(jnp.square(divided(y, mean) - 1), weights), 1e-6)

    def scores(self, y: Array, *parameters: Array) -> Scores:
        mean, shape = parameters
        by_shape = shape * (digamma_rest(shape) + _deviance(y / mean))
        return [(shape * (1 - y / mean), shape), (by_shape, trigamma_rest(shape))]

    def log_density(self, y: Array, *parameters: Array) -> Array:
        mean, shape = parameters
        return -shape * _deviance(y / mean) - log_gamma_rest(shape) - jnp.log(y)

    def quantile(self, level: Array, *parameters: Array) -> Array:
        mean, shape = parameters
        ends = jnp.full_like(mean * level, 80)
        return mean * jnp.exp(bisect(lambda x: special.gammainc(shape, shape * jnp.exp(x)) >= level, -ends, ends / 4))

    def crps(self, y: Array, *parameters: Array) -> Array:
        mean, shape = parameters
        below, density = special.gammainc(shape, shape * y / mean), jnp.exp(self.log_density(y, *parameters))
        spread = jnp.exp(log_half_step(shape)) / math.sqrt(math.pi)
        return (y - mean) * (2 * below - 1) + mean / shape * (2 * y * density - spread)


def _deviance(ratio: Array) -> Array:
    return ratio - 1 - jnp.log(ratio)


class NegativeBinomial(Family):
    """Counts with the variance mean + mean² / size."""

    least: ClassVar = {"mean": 0, "size": 0}

    def domain(self, y: Array) -> tuple[Array, str]:
        return jnp.isfinite(y) & (y >= 0) & (y == jnp.floor(y)), "whole numbers from 0"

    def start(self, y: Array, weights: Array | None) -> Sequence[Array | float]:
        mean = jnp.maximum(weighted_mean(y, weights), 1e-6)
        return mean, 1 / jnp.maximum(
            weighted_mean(jnp.square(divided(y, mean) - 1), weights) - 1 / mean, 1e-2 / jnp.maximum(mean, 1)
        )

    def scores(self, y: Array, *parameters: Array) -> Scores:
        mean, size = parameters
        share = mean / (mean + size)
        by_size = size * (_deviance((y + size) / (mean + size)) - digamma_rest(y + size) + digamma_rest(size))
        # The information for the size has no closed form. This meets it for small means and for large sizes.
        return [(size * (mean - y) / (mean + size), size * share), (by_size, jnp.square(share) * size / (2 * size + 2))]

    def log_density(self, y: Array, *parameters: Array) -> Array:
        mean, size = parameters
        counted, ratio = jnp.maximum(y, 1), (y + size) / (mean + size)
        ways = log_gamma_rest(counted + size) - log_gamma_rest(size) - log_gamma_rest(counted) - jnp.log(counted)
        fit = size * jnp.log1p((y - mean) / (mean + size)) + y * jnp.log(ratio * mean / counted)
        return jnp.where(y > 0, ways + fit, -size * jnp.log1p(mean / size))

    def quantile(self, level: Array, *parameters: Array) -> Array:
        ends = jnp.full_like(parameters[0] * level, 22)
        found = bisect(lambda x: self._below(jnp.floor(jnp.expm1(x)), *parameters) >= level, 0 * ends, ends)
        return jnp.floor(jnp.expm1(found))

    def crps(self, y: Array, *parameters: Array) -> Array:
        mean, size = parameters
        density = jnp.exp(self.log_density(y, *parameters))
        distance = (y - mean) * (2 * self._below(y, *parameters) - 1) + 2 * mean * (1 + y / size) * density

        # Half the mean distance of two draws, as an integral of the characteristic function over log tan(t / 2).
        def add(step: Array, total: Array) -> Array:
            u = jnp.exp(0.4 * step.astype(jnp.float32) - 36)
            lost = -jnp.expm1(-size * jnp.log1p(4 * mean / size * (1 + mean / size) * u * u / (1 + u * u)))
            return total + lost / u

        return distance - 0.4 / (2 * math.pi) * lax.fori_loop(jnp.int32(0), jnp.int32(130), add, jnp.zeros_like(mean))

    def _below(self, y: Array, mean: Array, size: Array) -> Array:
        """The chance of at most y, from whichever side float32 keeps."""
        direct = special.betainc(size, y + 1, size / (size + mean))
        return jnp.where(size < mean, direct, 1 - special.betainc(y + 1, size, mean / (size + mean)))


FAMILIES: dict[str, Family] = {
    "normal": Normal(),
    "lognormal": LogNormal(),
    "student_t": StudentT(),
    "gamma": Gamma(),
    "negative_binomial": NegativeBinomial(),
}
