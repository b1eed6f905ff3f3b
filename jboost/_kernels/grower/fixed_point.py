"""Gradients as integers, whose sums are the same in any order and subtract exactly.

Gradients and Hessians are each multiplied by a power of two. Splits are scored in those units, which keeps float32
far from its limits whatever the scale of the labels and weights.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._kernels.grower.growing import Penalties, over_rows
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import Device, Launch
from jboost._kernels.tables import FLOAT32
from jboost._numerics.exact import exponent, times_power_of_two

EXPONENTS = 256
LIGHT_BITS = 8  # a row is light if most rows weigh 2 to this power times as much
PENALTY_SHARE = 2.0**-6  # of what regularisation adds to a leaf's weight: a lighter row needs no more bits than this


class FixedPointBits(NamedTuple):
    """How many bits the integers get."""

    grad_bits: int  # the largest gradient
    hess_bits: int  # the largest Hessian
    median_bits: int  # the least that the median keeps beside an outlier
    total_bits: int  # the most that a sum over all rows may take


class Scales(NamedTuple):
    """By tree."""

    powers: Array  # int32[trees, 2]: of gradients and of Hessians
    penalties: Array  # `Penalties` in those units
    keep_all: Array  # bool: whether no Hessian is zero, so that every row counts
    finite: Array  # bool: whether all gradients and Hessians are


def count_exponents(device: Device, size: Array, grad: Array, hess: Array) -> Array:
    """How many real rows' gradients and Hessians have each of float32's exponents, as int32[trees, 2, 256]."""
    trees, rows = grad.shape
    if not device.is_native:
        is_real = (jnp.arange(rows, dtype=jnp.int32) < size[0]).astype(jnp.int32)
        count = jax.vmap(lambda x: jax.ops.segment_sum(is_real, exponent(x) + 127, EXPONENTS))
        return jnp.stack([count(grad), count(hess)], axis=1)
    return device.run(
        "count_exponents",
        lambda gpu: over_rows(gpu, "fixed_point.count_exponents", rows, trees),
        size=size,
        grad=grad,
        hess=hess,
        counts=Out((trees, 2, EXPONENTS), jnp.int32, zeroed=True),
        trees=trees,
        rows=rows,
    )["counts"]


def bits_for_light_rows(weights: Array, penalties: Array) -> Array:
    """int32[trees]: how much finer the fixed point must be for light rows to be as exact as others. Usually 0.

    More bits are slower on a GPU, and pointless where regularisation outweighs the rows that would get them.
    """
    weights, given = lax.stop_gradient((weights, Penalties.unstack(penalties)))
    least = jnp.where(weights > 0, weights, jnp.inf).min()
    lightest = exponent(jnp.maximum(least, PENALTY_SHARE * (given.reg_lambda + given.min_hess)))
    heavier = (exponent(weights) >= lightest.min() + LIGHT_BITS).sum(dtype=jnp.int32)
    has_tail = heavier >= (weights > 0).sum(dtype=jnp.int32) - heavier
    return jnp.where(has_tail, jnp.maximum(exponent(weights.max()) - lightest, 0), 0)


def choose_scales(
    device: Device, counts: Array, extra_bits: Array | None, penalties: Array, precision: FixedPointBits
) -> Scales:
    """The fixed point for values whose exponents have these counts. It is finer by `extra_bits` if the total allows."""
    trees = len(counts)
    if not device.is_native:
        powers = _choose_powers(counts, extra_bits, precision)
        return Scales(
            powers, _in_fixed_point(penalties, powers), counts[:, 1, 0] == 0, (counts[..., -1] == 0).all(axis=1)
        )
    return Scales(
        **device.run(
            "choose_scales",
            lambda _: [Launch("fixed_point.choose_scales", (trees,), EXPONENTS)],
            counts=counts,
            extra_bits=extra_bits,
            given=penalties,
            powers=Out((trees, 2), jnp.int32),
            penalties=Out(penalties.shape, jnp.float32),
            keep_all=Out((trees,), bool),
            finite=Out((trees,), bool),
            trees=trees,
            **precision._asdict(),
        )
    )


def _choose_powers(counts: Array, extra_bits: Array | None, precision: FixedPointBits) -> Array:
    field = lax.broadcasted_iota(jnp.int32, counts.shape, counts.ndim - 1)
    counts = jnp.where((field > 0) & (field < 255), counts, 0)  # zeros and what is not finite set no scale
    running = jnp.cumsum(counts, axis=-1, dtype=jnp.int32)
    largest = (running < running[..., -1:]).sum(axis=-1, dtype=jnp.int32)
    median = (running < running[..., -1:] - running).sum(axis=-1, dtype=jnp.int32)
    # A value is below 2^(field - 126). This bounds their sum, in units of 2^-31 of the largest.
    shifts = jnp.clip(field - largest[..., None] + 31, 0, 31)
    bound = (counts.astype(jnp.int64) << shifts.astype(jnp.int64)).sum(axis=-1)
    total = largest - 31 + 64 - lax.clz(bound).astype(jnp.int32)
    largest_bits = np.array([[precision.grad_bits, precision.hess_bits]], np.int32)
    power = jnp.maximum(largest_bits - largest, precision.median_bits - median)
    power = jnp.minimum(power if extra_bits is None else power + extra_bits[:, None], precision.total_bits - total)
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
