"""The two values on either side of a weighted quantile, for each group of rows, found without sorting."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from jboost._jax.transforms import fold_batch, with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._kernels.sort import from_ordered_bits, ordered_bits
from jboost._kernels.tables import NO_VALUE


def bracket_quantiles(
    backend: Backend, values: Array, weights: Array, groups: Array, fractions: Array, n_groups: int
) -> Array:
    """The least values whose cumulative weight reaches, and exceeds, a fraction of their group's total weight.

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
    select = functools.partial(_select, n_groups=n_groups)
    folded = fold_batch(lambda _, items: backend.run(select, *items))
    return from_ordered_bits(folded((), (ordered_bits(lax.stop_gradient(values)), weights, groups, fractions)))


@with_64_bits
def _select(device: Device, keys: Array, weights: Array, groups: Array, fractions: Array, n_groups: int) -> Array:
    if not device.is_native:
        bisect = functools.partial(_bisect, n_groups=n_groups)
        return jax.vmap(bisect)(keys, weights, groups.astype(jnp.int32), fractions)
    lists, rows = keys.shape
    # A GPU settles a digit at a time. Wide ones take fewer passes, but many groups must not take more memory than rows.
    bits = next((bits for bits in (8, 4) if 2 * lists * n_groups << bits <= max(lists * rows, 2**20)), 2)

    def on_gpu(dtype: DTypeLike, *more: int) -> Out | None:
        return Out((lists, n_groups, *more), dtype, zeroed=True) if device.is_gpu else None

    turn = [
        Launch("quantiles.weigh_digits", (lists * ceil_div(rows, 4096),), 512),
        Launch("quantiles.settle_digits", (ceil_div(lists * n_groups, 4),), 128),
    ]
    return device.run(
        "bracket_quantiles",
        lambda _: turn * (32 // bits),
        keys=keys,
        weights=weights,
        groups=groups,
        fractions=fractions,
        group_bytes=groups.dtype.itemsize,
        lists=lists,
        rows=rows,
        n_groups=n_groups,
        ends=Out((lists, n_groups, 2), jnp.uint32, zeroed=True),
        digit_bits=bits,
        cells=on_gpu(jnp.int64, 2 << bits),
        ranks=on_gpu(jnp.int64, 2),
        settled=on_gpu(jnp.int32),
    )["ends"]


def _bisect(keys: Array, weights: Array, groups: Array, fraction: Array, n_groups: int) -> Array:
    """The reference: one pass over the rows for each bit of the answer."""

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
