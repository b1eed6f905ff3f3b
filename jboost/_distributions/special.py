"""Differences of special functions that float32 would lose to cancellation, and a bisection for quantiles."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy import special

LARGE = 8.0  # from here on, a few terms of Stirling's series are exact in float32


def _by_size(x: Array, if_small: Callable[[Array], Array], of_inverse: Callable[[Array], Array]) -> Array:
    return jnp.where(x < LARGE, if_small(jnp.minimum(x, LARGE)), of_inverse(1 / jnp.maximum(x, LARGE)))


def log_gamma_rest(x: Array) -> Array:
    """Compute log Γ(x) - (x log x - x)."""
    return _by_size(
        x,
        lambda x: special.gammaln(x) - x * jnp.log(x) + x,
        lambda u: 0.5 * jnp.log(2 * math.pi * u) + u / 12 - u**3 / 360,
    )


def digamma_rest(x: Array) -> Array:
    """Compute ψ(x) - log x, where ψ is the digamma function."""
    return _by_size(x, lambda x: special.digamma(x) - jnp.log(x), lambda u: -u / 2 - u**2 / 12 + u**4 / 120)


def trigamma_rest(x: Array) -> Array:
    """Compute x² ψ'(x) - x, by raising x with the recurrence and then taking the asymptotic series."""
    u = 1 / (x + 4)
    # Each step adds 1 / y² - 1 / y + 1 / (y + 1).
    steps = sum((x / (x + i)) ** 2 / (x + i + 1) for i in range(4))
    return steps + (x * u) ** 2 * (1 / 2 + u / 6 - u**3 / 30)


def log_half_step(x: Array) -> Array:
    """Compute log Γ(x + ½) - log Γ(x)."""
    return log_gamma_rest(x + 0.5) - log_gamma_rest(x) + x * jnp.log1p(0.5 / x) + 0.5 * (jnp.log(x + 0.5) - 1)


def bisect(reaches: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Find the least point between `low` and `high` at which a test holds. It must hold at every later point too."""

    def halve(_: Array, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        holds = reaches(middle := (ends[0] + ends[1]) / 2)
        return jnp.where(holds, ends[0], middle), jnp.where(holds, middle, ends[1])

    return lax.fori_loop(0, 40, halve, (low, high))[1]
