"""Chooses how gradients become integers, whose sums are the same in any order and subtract exactly.

Gradients and Hessians are each multiplied by a power of two. Splits are scored in those units, which keeps float32
far from its limits whatever the scale of the labels and weights.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._kernels.grower.growing import Penalties, over_rows
from jboost._kernels.runtime.device import Device, Launch
from jboost._kernels.tables import FLOAT32
from jboost._numerics.exact import exponent, times_power_of_two
from jboost._numerics.segments import count_each

EXPONENTS = 256
LIGHT_BITS = 8  # a row is light if most rows weigh 2 to this power times as much
PENALTY_SHARE = 2.0**-6  # a row that weighs less than this share of a leaf's regularisation needs no more bits


class FixedPointBits(NamedTuple):
    """The numbers of bits that gradients and Hessians get as integers."""

    grad_bits: int  # for the largest gradient
    hess_bits: int  # for the largest Hessian
    median_bits: int  # the least that the median keeps beside an outlier
    total_bits: int  # the most that a sum over all rows may take


class Scales(NamedTuple):
    """The fixed point of each tree."""

    powers: Array  # int32[trees, 2]: the powers of two for gradients and for Hessians
    penalties: Array  # `Penalties` in those units
    keep_all: Array  # bool: whether no Hessian is zero, so that every row counts
    finite: Array  # bool: whether all gradients and Hessians are finite


def count_exponents(device: Device, size: Array, grad: Array, hess: Array) -> Array:
    """Count the real rows' gradients and Hessians that have each of float32's exponents, as int32[trees, 2, 256]."""
    if device.is_native:
        launches = over_rows("fixed_point.count_exponents", *grad.shape)
        return device.run("count_exponents", launches, size=size, grad=grad, hess=hess)["counts"]
    is_real = jnp.arange(grad.shape[1], dtype=jnp.int32) < size[0]
    count = jax.vmap(lambda x: count_each(jnp.where(is_real, exponent(x) + 127, -1), EXPONENTS))
    return jnp.stack([count(grad), count(hess)], axis=1)


def bits_for_light_rows(weights: Array, penalties: Array) -> Array:
    """Count the extra bits that make light rows as exact as others, as int32[trees]. It is usually 0.

    More bits are slower on a GPU, and pointless where regularisation outweighs the rows that would get them.
    """
    weights, given = lax.stop_gradient((weights, Penalties.unstack(penalties)))
    least = jnp.where(weights > 0, weights, jnp.inf).min()
    lightest = exponent(jnp.maximum(least, PENALTY_SHARE * (given.reg_lambda + given.min_hess)))
    heavier = (exponent(weights) >= lightest.min() + LIGHT_BITS).sum(dtype=jnp.int32)
    has_tail = heavier >= (weights > 0).sum(dtype=jnp.int32) - heavier
    return jnp.where(has_tail, jnp.maximum(exponent(weights.max()) - lightest, 0), 0)


def choose_scales(device: Device, counts: Array, extra: Array | None, given: Array, bits: FixedPointBits) -> Scales:
    """Choose the fixed point for values whose exponents have these counts, and bring the `given` penalties into it.

    It is finer by some `extra` bits if the total allows.
    """
    if device.is_native:
        launch = Launch("fixed_point.choose_scales", (len(counts),), EXPONENTS)
        return Scales(**device.run("choose_scales", [launch], bits, counts=counts, extra_bits=extra, given=given))
    powers, finite = _choose_powers(counts, extra, bits), (counts[..., -1] == 0).all(axis=1)
    return Scales(powers, _in_fixed_point(given, powers), keep_all=counts[:, 1, 0] == 0, finite=finite)


def _choose_powers(counts: Array, extra_bits: Array | None, bits: FixedPointBits) -> Array:
    field = lax.broadcasted_iota(jnp.int32, counts.shape, counts.ndim - 1)
    counts = jnp.where((field > 0) & (field < 255), counts, 0)  # zeros and what is not finite set no scale
    running = jnp.cumsum(counts, axis=-1, dtype=jnp.int32)
    largest = (running < running[..., -1:]).sum(axis=-1, dtype=jnp.int32)
    median = (running < running[..., -1:] - running).sum(axis=-1, dtype=jnp.int32)
    # A value is below 2^(field - 126). This bounds their sum, in units of 2^-31 of the largest.
    shifts = jnp.clip(field - largest[..., None] + 31, 0, 31)
    bound = (counts.astype(jnp.int64) << shifts.astype(jnp.int64)).sum(axis=-1)
    total = largest - 31 + 64 - lax.clz(bound).astype(jnp.int32)
    largest_bits = np.array([[bits.grad_bits, bits.hess_bits]], np.int32)
    power = jnp.maximum(largest_bits - largest, bits.median_bits - median)
    power = jnp.minimum(power if extra_bits is None else power + extra_bits[:, None], bits.total_bits - total)
    return jnp.clip(power + 126, -126, 127)


def _in_fixed_point(penalties: Array, powers: Array) -> Array:
    given, (grad, hess) = Penalties.unstack(penalties), powers.T

    def scaled(x: Array, power: Array) -> Array:
        return jnp.minimum(times_power_of_two(x, power), FLOAT32.max / 4)

    result = Penalties(
        reg_lambda=scaled(given.reg_lambda, hess),
        reg_alpha=scaled(given.reg_alpha, grad),
        min_hess=jnp.maximum(scaled(given.min_hess, hess), 1),  # no child is empty
        gamma=scaled(given.gamma, 2 * grad - hess),
        max_weight=times_power_of_two(given.max_weight, grad - hess),
    )
    return jnp.stack(result, axis=-1)
