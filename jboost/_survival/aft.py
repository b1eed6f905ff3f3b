"""The accelerated failure time model: log(time) = margin + scale * z, for times known to lie between two bounds."""

import math

import jax.numpy as jnp
from jax import Array

from jboost._common.errors import shape_text
from jboost._numerics.exact import unfused
from jboost._survival.distributions import DISTRIBUTIONS, Noise, RowLoss, choose

FARTHEST = 1e8  # the noise z is clipped to this distance from 0


def check_bounds_shape(name: str, shape: tuple[int, ...]) -> None:
    if shape[1:] != (2,):
        raise ValueError(
            f"{name} needs labels of shape [rows, 2], a lower and an upper bound, but they have {shape_text(shape)}"
        )


def valid_bounds(labels: Array) -> tuple[Array, str]:
    lower, upper = labels[:, 0], labels[:, 1]
    valid_lower = ((lower >= 0) & (lower < jnp.inf)) | (lower == -jnp.inf)
    valid = jnp.stack([valid_lower, (upper > 0) & (upper >= lower)], axis=1)
    return valid, "bounds with 0 <= lower <= upper, lower finite and upper above 0"


def row_losses(margins: Array, labels: Array, distribution: str, scale: Array) -> RowLoss:
    """Compute each row's negative log likelihood, and its first two derivatives by the margin."""
    noise, precision = DISTRIBUTIONS[distribution], 1 / scale
    has_lower, has_upper = labels[:, 0] > 0, labels[:, 1] < jnp.inf
    lower, upper = jnp.where(has_lower, labels[:, 0], 1), jnp.where(has_upper, labels[:, 1], 1)
    low, high = (jnp.clip((jnp.log(time) - margins) * precision, -FARTHEST, FARTHEST) for time in (lower, upper))

    is_close = (lower <= upper) & (0.5 * upper < lower)  # where the two logarithms would cancel
    log_ratio = jnp.log1p(jnp.where(is_close, upper - lower, 0) / jnp.where(is_close, lower, 1))
    width = jnp.where(is_close, log_ratio, jnp.log(upper) - jnp.log(lower)) * precision
    middle = jnp.minimum(low + unfused(0.5 * width), FARTHEST)
    is_narrow = has_lower & has_upper & (width * (1 + jnp.abs(noise.density(middle).gradient)) < 0.5)
    narrow = _mean_density(noise, middle, jnp.where(is_narrow, width, 0))
    # An exact time has a density, and an interval a probability.
    measure = jnp.where(is_narrow & (width > 0), width, 1)
    unit = jnp.where(width > 0, -jnp.log(measure), jnp.log(scale) + jnp.log(lower))
    wide = _between_tails(noise, low, high, has_lower, has_upper)
    loss = choose(is_narrow, narrow._replace(value=narrow.value + unit), wide)
    loss = RowLoss(loss.value, -loss.gradient * precision, loss.curvature * precision * precision)
    return RowLoss(*(jnp.where(has_lower | has_upper, x, 0) for x in loss))


def _mean_density(noise: Noise, middle: Array, width: Array) -> RowLoss:
    """Average the density over an interval so narrow that its tails would cancel, by Gauss-Legendre quadrature."""
    centre, offset = noise.density(middle), unfused(width * (0.5 * math.sqrt(0.6)))
    mass = jnp.float32(1.6)
    shift = jnp.float32(0)
    spread = jnp.float32(0)
    curvature = unfused(1.6 * centre.curvature)
    for side in (noise.density(middle - offset), noise.density(middle + offset)):
        share, excess = jnp.exp(jnp.clip(centre.value - side.value, -1, 1)), side.gradient - centre.gradient
        mass, shift = mass + share, shift + unfused(share * excess)
        spread = spread + unfused(share * excess * excess)
        curvature = curvature + unfused(share * side.curvature)
    shift = unfused(shift / mass)
    return RowLoss(
        centre.value - jnp.log(mass * (1 / 3.6)),
        centre.gradient + shift,
        unfused((curvature - spread) / mass) + unfused(shift * shift),
    )


def _between_tails(noise: Noise, low: Array, high: Array, has_lower: Array, has_upper: Array) -> RowLoss:
    """Compute the probability of an interval as the difference of two tails, on the side where those are small."""
    upper = ~has_upper | (has_lower & (low + high > 0))
    near = noise.tail(jnp.where(upper, low, -high), upper)
    far = noise.tail(jnp.where(upper, high, -low), upper)
    gap = jnp.where(has_lower & has_upper, jnp.clip(far.value - near.value, 1e-3, 1e3), 1e3)
    kept = -jnp.expm1(-gap)
    odds, steeper = unfused(jnp.exp(-gap) / kept), far.gradient - near.gradient
    pull = unfused(odds * steeper)
    bend = unfused(pull * steeper / kept) - unfused(odds * (unfused(far.curvature) - unfused(near.curvature)))
    gradient = near.gradient - pull
    return RowLoss(near.value - jnp.log(kept), jnp.where(upper, gradient, -gradient), unfused(near.curvature) + bend)
