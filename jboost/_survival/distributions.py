"""The noise distributions of the accelerated failure time model, in forms that stay accurate far in the tails."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._numerics.exact import unfused


class RowLoss(NamedTuple):
    """A negative log density or probability, and its first two derivatives."""

    value: Array
    gradient: Array
    curvature: Array


class Noise(NamedTuple):
    """A distribution of the noise z, by the negative logs of its density and of its tails."""

    density: Callable[[Array], RowLoss]
    # The probability of lying beyond u, as a function of u: that of z > u where `upper` is set, else that of -z > u.
    tail: Callable[[Array, Array], RowLoss]


def choose(condition: Array, first: RowLoss, second: RowLoss) -> RowLoss:
    return RowLoss(*(jnp.where(condition, a, b) for a, b in zip(first, second)))


def _normal_density(z: Array) -> RowLoss:
    return RowLoss(unfused(0.5 * z * z) + 0.5 * math.log(2 * math.pi), z, jnp.ones_like(z))


def _normal_tail(u: Array, upper: Array) -> RowLoss:
    is_far = u > 2.5
    near, far = jnp.where(is_far, 0, u), jnp.where(is_far, u, 3)
    mass = 0.5 * lax.erfc(near * math.sqrt(0.5))
    near_hazard = unfused(jnp.exp(-_normal_density(near).value) / mass)
    # Laplace's continued fraction gives the hazard minus u, which a subtraction would lose to cancellation.
    excess = jnp.zeros_like(far)
    for term in range(18, 0, -1):
        excess = term / (far + excess)
    return choose(
        is_far,
        RowLoss(_normal_density(far).value + jnp.log(far + excess), far + excess, (far + excess) * excess),
        RowLoss(-jnp.log(mass), near_hazard, near_hazard * (near_hazard - near)),
    )


def _logistic_density(z: Array) -> RowLoss:
    value = jax.nn.softplus(z) + jax.nn.softplus(-z)
    return RowLoss(value, jnp.tanh(0.5 * z), 2 * jnp.exp(-value))


def _logistic_tail(u: Array, upper: Array) -> RowLoss:
    return RowLoss(jax.nn.softplus(u), jax.nn.sigmoid(u), jax.nn.sigmoid(u) * jax.nn.sigmoid(-u))


def _bounded_exp(z: Array) -> Array:
    """Compute exp(z), bounded so that its square is finite. Gradients and losses are clipped long before the bound."""
    return jnp.exp(jnp.minimum(z, 30))


def _extreme_density(z: Array) -> RowLoss:
    rate = _bounded_exp(z)
    return RowLoss(rate - jnp.minimum(z, 30), rate - 1, rate)


def _extreme_tail(u: Array, upper: Array) -> RowLoss:
    rate = _bounded_exp(jnp.where(upper, u, -u))
    # The lower tail has the hazard rate / expm1(rate), which is 1 - rate + excess.
    is_small = rate < 0.25
    small, large = jnp.where(is_small, rate, 0), jnp.where(is_small, 1, rate)
    excess = unfused(small * (0.5 + unfused(small * (1 / 12 - unfused(small * small * (1 / 720))))))
    small_hazard, mass = 1 - small + excess, -jnp.expm1(-large)
    large_hazard = unfused(large * jnp.exp(-large) / mass)
    lower = choose(
        is_small,
        RowLoss(u + small + jnp.log(small_hazard), small_hazard, small_hazard * excess),
        RowLoss(-jnp.log(mass), large_hazard, large_hazard * (large_hazard + large - 1)),
    )
    return choose(upper, RowLoss(rate, rate, rate), lower)


DISTRIBUTIONS = {
    "normal": Noise(_normal_density, _normal_tail),
    "logistic": Noise(_logistic_density, _logistic_tail),
    "extreme": Noise(_extreme_density, _extreme_tail),
}
