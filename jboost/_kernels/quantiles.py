"""The two values on either side of a weighted quantile, for each group of rows, found without sorting."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._kernels import Backend
from jboost._kernels.calls import InPlace, Launch, Word
from jboost._kernels.interface import Kernels
from jboost._kernels.launches import ceil_div
from jboost._kernels.sorting import from_ordered_bits, ordered_bits
from jboost._kernels.tuned import Tuned
from jboost._transforms import fold_lanes, with_64_bits

NO_KEY = np.uint32(2**32 - 1)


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
    folded = fold_lanes(lambda _, items: backend.run(select, *items))
    return from_ordered_bits(folded((), (ordered_bits(lax.stop_gradient(values)), weights, groups, fractions)))


@with_64_bits
def _select(kernels: Kernels, keys: Array, weights: Array, groups: Array, fractions: Array, n_groups: int) -> Array:
    if not isinstance(kernels, Tuned):
        bisect = functools.partial(_bisect, n_groups=n_groups)
        return jax.vmap(bisect)(keys, weights, groups.astype(jnp.int32), fractions)
    lists, rows = keys.shape
    words: list[Word] = [keys, weights, groups, fractions, groups.dtype.itemsize, lists, rows, n_groups]
    words.append(InPlace(jnp.zeros((lists, n_groups, 2), jnp.uint32)))
    if not kernels.device.is_gpu:
        return kernels.device.run("bracket_quantiles", [*words, 0, 0, 0, 0], lambda _: [])[0]
    # Wide digits take fewer passes, but many groups must not take more memory than their rows.
    bits = next((bits for bits in (8, 4) if 2 * lists * n_groups << bits <= max(lists * rows, 2**20)), 2)
    words += [bits, *(InPlace(jnp.zeros((lists, n_groups, size), jnp.int64)) for size in (2 << bits, 2))]
    words.append(InPlace(jnp.zeros((lists, n_groups), jnp.int32)))
    turn = [
        Launch("quantiles.weigh_digits", (lists * ceil_div(rows, 4096),), 512),
        Launch("quantiles.settle_digits", (ceil_div(lists * n_groups, 4),), 128),
    ]
    return kernels.device.run("bracket_quantiles", words, lambda _: turn * (32 // bits))[0]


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
    reach, exceed = jnp.maximum(floor + jnp.sign(rest % denominator), 1), jnp.minimum(floor + 1, total)

    def settle_bit(low: Array, bit: Array) -> tuple[Array, None]:
        return jnp.where(weight_of(keys < by_row(low | bit)) < reach, low | bit, low), None

    bits = jnp.asarray([2**bit for bit in reversed(range(32))], jnp.uint32)
    low, _ = lax.scan(settle_bit, jnp.zeros(n_groups, jnp.uint32), bits)
    above = jnp.where((keys > by_row(low)) & (weights > 0), keys, NO_KEY)
    following = jax.ops.segment_min(above, groups, n_groups) if n_groups > 1 else above.min(keepdims=True)
    return jnp.stack([low, jnp.where(weight_of(keys <= by_row(low)) < exceed, following, low)], axis=-1)
