"""Gradients as integers, whose sums are the same in any order and subtract exactly.

Gradients and Hessians are each multiplied by a power of two. Splits are scored in those units, which keeps float32
far from its limits whatever the scale of the labels and weights.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._exact import times_power_of_two
from jboost._kernels.interface import FLOAT32
from jboost._tree.rules import Rules

# Of gradients and of Hessians: about float32's precision, and few enough that 32-bit counters rarely fill up.
LARGEST_BITS = np.array([22, 20], np.int32)
MEDIAN_BITS = 16  # what ordinary rows keep beside an outlier
TOTAL_BITS = 61


def choose_powers(counts: Array) -> Array:
    """The powers of two for values whose exponents have these counts, int32[models, 2, 256]."""
    field = lax.broadcasted_iota(jnp.int32, counts.shape, counts.ndim - 1)
    counts = jnp.where((field > 0) & (field < 255), counts, 0)  # zeros and what is not finite set no scale
    running = jnp.cumsum(counts, axis=-1, dtype=jnp.int32)
    largest = (running < running[..., -1:]).sum(axis=-1, dtype=jnp.int32)
    median = (running < running[..., -1:] - running).sum(axis=-1, dtype=jnp.int32)
    # A value is below 2^(field - 126). This bounds their sum, in units of 2^-31 of the largest.
    shifts = jnp.clip(field - largest[..., None] + 31, 0, 31)
    bound = (counts.astype(jnp.int64) << shifts.astype(jnp.int64)).sum(axis=-1)
    total = largest - 31 + 64 - lax.clz(bound).astype(jnp.int32)
    power = jnp.minimum(jnp.maximum(LARGEST_BITS[None] - largest, MEDIAN_BITS - median), TOTAL_BITS - total) + 126
    return jnp.clip(power, -126, 127)


def in_fixed_point(rules: Rules, powers: Array) -> Rules:
    """The same rules for gradients times 2^powers[0] and Hessians times 2^powers[1]."""
    grad, hess = powers

    def scaled(x: Array, power: Array) -> Array:
        return jnp.minimum(times_power_of_two(x, power), FLOAT32.max / 4)

    return rules._replace(
        reg_lambda=scaled(rules.reg_lambda, hess),
        reg_alpha=scaled(rules.reg_alpha, grad),
        gamma=scaled(rules.gamma, 2 * grad - hess),
        min_child_weight=jnp.maximum(scaled(rules.min_child_weight, hess), 1),  # no child is empty
        max_weight=times_power_of_two(rules.max_weight, grad - hess),
    )
