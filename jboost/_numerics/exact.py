"""Sums over rows that do not depend on the order of the rows, so neither on threads, batches nor shards."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._jax.transforms import with_64_bits


def exponent(x: Array) -> Array:
    """Find floor(log2 |x|) of float32, or -127 for zero."""
    return (lax.bitcast_convert_type(x, jnp.int32) >> 23 & 255) - 127


def power_of_two(power: Array) -> Array:
    """Make exactly 2**power as float32, clipped to the normal range. `exp2` is not exact."""
    return lax.bitcast_convert_type((jnp.clip(power, -126, 127) + 127) << 23, jnp.float32)


@with_64_bits
def times_power_of_two(x: Array, power: Array) -> Array:
    """Multiply by 2**power and round once to float32, even where 2**power alone is outside float32."""
    factor = lax.bitcast_convert_type((power.astype(jnp.int64) + 1023) << 52, jnp.float64)
    return (x.astype(jnp.float64) * factor).astype(jnp.float32)


def normalized(weights: Array) -> Array:
    """Scale weights by the power of two that brings the largest to about 1, so that products with them stay finite."""
    return weights * power_of_two(-exponent(lax.stop_gradient(weights).max()))


def _scaled_sum(x: Array) -> tuple[Array, Array]:
    """Sum float32 along the first axis, and return that sum times 2^shift as float64, and the shift.

    It is added up in fixed point, with 60 bits below the largest term.
    """
    high, low = x.max(axis=0, initial=0), x.min(axis=0, initial=0)
    shift = jnp.clip(29 - exponent(jnp.maximum(high, -low)), -126, 127)
    scaled = x * power_of_two(shift)[None]
    whole = lax.round(scaled, lax.RoundingMethod.TO_NEAREST_EVEN)
    wholes, parts = (
        limb.astype(jnp.int32).sum(axis=0, dtype=jnp.int64).astype(jnp.float64)
        for limb in (whole, (scaled - whole) * 2.0**31)
    )
    # A maximum across devices may lose a NaN.
    special = jnp.where(jnp.isnan(x).any(axis=0), jnp.nan, high + low)
    return jnp.where(jnp.isfinite(special), wholes + parts * 2.0**-31, special.astype(jnp.float64)), shift


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
@with_64_bits
def exact_sum(x: Array, divisor: int = 1) -> Array:
    """Sum along the first axis, with the same result in any order, and divide before rounding to float32."""
    total, shift = _scaled_sum(x)
    return times_power_of_two(total / divisor, -shift)


@exact_sum.defjvp
def _exact_sum_tangent(divisor: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return exact_sum(primals[0], divisor), tangents[0].sum(axis=0) / divisor


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
@with_64_bits
def exact_segment_sum(x: Array, segments: Array, count: int) -> Array:
    """Sum a vector by segment, with the same result in any order. All sums are NaN if any term is not finite."""
    is_finite, largest = jnp.isfinite(x).all(), jnp.abs(x).max()
    shift = 61 - len(x).bit_length() - exponent(largest)
    sums = jax.ops.segment_sum(times_power_of_two(x, shift).astype(jnp.int64), segments, count)
    return jnp.where(is_finite, times_power_of_two(sums, -shift), jnp.float32(jnp.nan))


@exact_segment_sum.defjvp
def _segment_tangent(count: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    return exact_segment_sum(*primals, count), jax.ops.segment_sum(tangents[0], primals[1], count)


def exact_mean(x: Array) -> Array:
    return exact_sum(x, len(x))


@jax.custom_jvp
@with_64_bits
def _ratio_of_sums(above: Array, below: Array) -> Array:
    """Divide one exact sum by another. Rows of zeros change no bit of it, as they would in a ratio of means."""
    (numerator, its_shift), (denominator, shift) = _scaled_sum(above), _scaled_sum(below)
    return times_power_of_two(numerator / denominator, shift - its_shift)


@_ratio_of_sums.defjvp
def _ratio_tangent(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    ratio = _ratio_of_sums(*primals)
    return ratio, (tangents[0].sum(axis=0) - ratio * tangents[1].sum(axis=0)) / primals[1].sum(axis=0)


def weighted_mean(x: Array, weights: Array | None) -> Array:
    """Take the weighted mean along the first axis. Rows of weight 0 count for nothing, even if they are not finite."""
    if weights is None:
        return exact_mean(x)
    weights = per_row(normalized(weights), x)
    return _ratio_of_sums(jnp.where((weights == 0) & ~jnp.isfinite(x), 0, x) * weights, weights)


def per_row(values: Array, like: Array) -> Array:
    """Reshape one value for each row so that it broadcasts against `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def unfused(x: Array) -> Array:
    """Keep the operation that makes `x` apart from the next, so that rounding does not depend on the shapes around.

    XLA may join a product and a sum in one FMA, or hand a large reduction and its neighbours to a library that has
    its own `exp` and `log`.
    """
    return jnp.where(jnp.isnan(x), jnp.nan, x)


def divided(dividends: Array, divisor: Array) -> Array:
    """Divide exactly. If many dividends share a divisor, as under `vmap`, XLA may multiply by its inverse instead."""
    return dividends / jnp.where(jnp.isnan(dividends), dividends, divisor)


def sum_in_order(x: Array) -> Array:
    """Sum a short first axis one term after another. XLA would pick the order by the shapes around the sum."""
    return x[0] if len(x) == 1 else lax.scan(lambda total, term: (total + term, None), x[0], x[1:], unroll=16)[0]
