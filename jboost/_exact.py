"""Sums over rows that do not depend on the order of the rows, so neither on threads, lanes nor shards."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._transforms import with_64_bits


def exponent(x: Array) -> Array:
    """floor(log2 |x|) of float32, or -127 for zero."""
    return (lax.bitcast_convert_type(x, jnp.int32) >> 23 & 255) - 127


def power_of_two(power: Array) -> Array:
    """Exactly 2**power as float32, for int32 powers, clipped to the normal range. `exp2` is not exact."""
    return lax.bitcast_convert_type((jnp.clip(power, -126, 127) + 127) << 23, jnp.float32)


@with_64_bits
def times_power_of_two(x: Array, power: Array) -> Array:
    """x * 2**power as float32, rounded once, even where 2**power alone is outside float32."""
    factor = lax.bitcast_convert_type((power.astype(jnp.int64) + 1023) << 52, jnp.float64)
    return (x.astype(jnp.float64) * factor).astype(jnp.float32)


def normalized(weights: Array) -> Array:
    """Weights times the power of two that brings the largest to about 1, so that products with them stay finite."""
    return weights * power_of_two(-exponent(lax.stop_gradient(weights).max()))


@jax.custom_jvp
@with_64_bits
def exact_mean(x: Array) -> Array:
    """The mean of float32 along the first axis, summed in fixed point with 60 bits below the largest term."""
    high, low = x.max(axis=0, initial=0), x.min(axis=0, initial=0)
    shift = jnp.clip(29 - exponent(jnp.maximum(high, -low)), -126, 127)
    scaled = x * power_of_two(shift)[None]
    whole = lax.round(scaled, lax.RoundingMethod.TO_NEAREST_EVEN)
    wholes, parts = (
        limb.astype(jnp.int32).sum(axis=0, dtype=jnp.int64).astype(jnp.float64)
        for limb in (whole, (scaled - whole) * 2.0**31)
    )
    mean = times_power_of_two((wholes + parts * 2.0**-31) / len(x), -shift)
    return jnp.where(jnp.isfinite(high + low), mean, high + low)


@exact_mean.defjvp
def _exact_mean_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return exact_mean(*primals), tangents[0].mean(axis=0)


@jax.custom_jvp
@with_64_bits
def _ratio_of_sums(x: Array, y: Array) -> Array:
    def total(x):
        high, low = x.max(axis=0, initial=0), x.min(axis=0, initial=0)
        shift = jnp.clip(29 - exponent(jnp.maximum(high, -low)), -126, 127)
        scaled = x * power_of_two(shift)[None]
        whole = lax.round(scaled, lax.RoundingMethod.TO_NEAREST_EVEN)
        wholes, parts = (
            limb.astype(jnp.int32).sum(axis=0, dtype=jnp.int64).astype(jnp.float64)
            for limb in (whole, (scaled - whole) * 2.0**31)
        )
        return jnp.where(jnp.isfinite(high + low), wholes + parts * 2.0**-31, (high + low).astype(jnp.float64)), shift
    (a, s), (b, t) = total(x), total(y)
    return times_power_of_two(a / b, t - s)


@_ratio_of_sums.defjvp
def _t(p, t):
    r = _ratio_of_sums(*p)
    return r, (t[0].sum(0) - r * t[1].sum(0)) / p[1].sum(0)


def weighted_mean(x: Array, weights: Array | None) -> Array:
    """The weighted mean along the first axis. Rows of weight 0 count for nothing, even if they are not finite."""
    if weights is None:
        return exact_mean(x)
    weights = per_row(normalized(weights), x)
    return _ratio_of_sums(jnp.where((weights == 0) & ~jnp.isfinite(x), 0, x) * weights, weights)


def per_row(values: Array, like: Array) -> Array:
    """Shapes one value per row so that it broadcasts against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def rounded(product: Array) -> Array:
    """Keeps a product apart from the sum that it feeds. XLA fuses the two, or not, by what surrounds them."""
    return jnp.where(jnp.isnan(product), jnp.nan, product)
