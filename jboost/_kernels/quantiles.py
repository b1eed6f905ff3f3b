"""Finds the two values on either side of a weighted quantile, for each group of rows, without sorting."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._jax.transforms import with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._kernels.sort import from_ordered_bits, ordered_bits
from jboost._kernels.tables import NO_VALUE


def bracket_quantiles(
    backend: Backend, values: Array, weights: Array, groups: Array, fractions: Array, n_groups: int
) -> Array:
    """Find the least values whose cumulative weight reaches, and exceeds, a fraction of their group's total weight.

    Args:
        backend: Picks the kernels.
        values: `float32[lists, rows]`.
        weights: `float32[lists, rows]`, whole numbers whose sum is below 2^63. Rows of weight 0 are left out.
        groups: `[lists, rows]`, unsigned or not negative.
        fractions: `int32[lists, 2]`, a numerator and a denominator.
        n_groups: More than any of `groups`.

    Returns:
        `float32[lists, n_groups, 2]`. The second repeats the first if nothing exceeds. An empty group has NaN.
    """
    keys = ordered_bits(lax.stop_gradient(values))
    return from_ordered_bits(backend.run_batched(_select, keys, weights, groups, fractions, n_groups=n_groups))


@with_64_bits
def _select(device: Device, keys: Array, weights: Array, groups: Array, fractions: Array, n_groups: int) -> Array:
    if not device.is_native:
        bisect = functools.partial(_bisect, n_groups=n_groups)
        return jax.vmap(bisect)(keys, weights, groups.astype(jnp.int32), fractions)
    lists, rows = keys.shape
    # A GPU settles a digit at a time. Wide ones take fewer passes, but many groups must not take more memory than rows.
    bits = next((bits for bits in (8, 4) if 2 * lists * n_groups << bits <= max(lists * rows, 2**20)), 2)
    turn = [
        Launch("quantiles.weigh_digits", (lists * ceil_div(rows, 4096),), 512),
        Launch("quantiles.settle_digits", (ceil_div(lists * n_groups, 4),), 128),
    ]
    return device.run(
        "bracket_quantiles",
        turn * (32 // bits),
        keys=keys,
        weights=weights,
        groups=groups,
        fractions=fractions,
        group_bytes=groups.dtype.itemsize,
        n_groups=n_groups,
        digit_bits=bits,
        digits=2**bits,
        **dict.fromkeys(["cells", "ranks", "settled"], Out() if device.is_gpu else None),
    )["ends"]


def _bisect(keys: Array, weights: Array, groups: Array, fraction: Array, n_groups: int) -> Array:
    """Bracket the quantiles of one list in plain JAX, with one pass over the rows for each bit of the answer."""

    def by_row(x: Array) -> Array:
        return x[groups] if n_groups > 1 else x

    def weight_of(chosen: Array) -> Array:
        counted = jnp.where(chosen, weights, 0).astype(jnp.int64)
        return jax.ops.segment_sum(counted, groups, n_groups) if n_groups > 1 else counted.sum(keepdims=True)

    total, (numerator, denominator) = weight_of(weights > 0), fraction.astype(jnp.int64)
    rest = total % denominator * numerator
    floor = total // denominator * numerator + rest // denominator
    reach = jnp.maximum(floor + jnp.sign(rest % denominator), 1)
    exceed = jnp.minimum(floor + 1, total)

    def settle_bit(low: Array, bit: Array) -> tuple[Array, None]:
        return jnp.where(weight_of(keys < by_row(low | bit)) < reach, low | bit, low), None

    bits = jnp.asarray([2**bit for bit in reversed(range(32))], jnp.uint32)
    low, _ = lax.scan(settle_bit, jnp.zeros(n_groups, jnp.uint32), bits)
    above = jnp.where((keys > by_row(low)) & (weights > 0), keys, NO_VALUE)
    following = jax.ops.segment_min(above, groups, n_groups) if n_groups > 1 else above.min(keepdims=True)
    return jnp.stack([low, jnp.where(weight_of(keys <= by_row(low)) < exceed, following, low)], axis=-1)
