"""Segments: stretches of neighbouring places in an array. Their sums are exact, and so the same in any order."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._jax.transforms import with_64_bits
from jboost._numerics.exact import exponent, power_of_two


class Segments(NamedTuple):
    start: Array  # int32[places]: the first place of each place's segment
    stop: Array  # int32[places]: one past its last

    @classmethod
    def beginning_at(cls, is_first: Array) -> Self:
        places = positions(is_first)
        stops = jnp.where(jnp.roll(is_first, -1), places + 1, len(places))
        return cls(lax.cummax(jnp.where(is_first, places, 0)), lax.cummin(stops, reverse=True))

    @property
    def size(self) -> Array:
        return self.stop - self.start

    @property
    def rank(self) -> Array:
        """How many places of its segment come before each place."""
        return positions(self.start) - self.start

    def ties(self, values: Array) -> Self:
        """Divides the segments wherever the value changes."""
        return self.beginning_at((self.rank == 0) | changes(values))

    def total(self, fractions: Array) -> Array:
        """The sum over each place's segment, of float32 from -1 to 1."""
        return sum_into(fractions, self.start, self.size)[self.start]

    def largest(self, values: Array) -> Array:
        """The maximum over each place's segment. It has no derivative."""
        return jax.ops.segment_max(lax.stop_gradient(values), self.start, len(values))[self.start]

    def total_at_start(self, sizes: Array) -> Array:
        """Each segment's sum at its first place, and 0 elsewhere, of float32 that are not negative, at any scale."""
        largest = self.largest(sizes)
        power = jnp.clip(exponent(largest) + 1, -126, 126)
        sums = sum_into(sizes * power_of_two(-power), self.start, self.size) * power_of_two(power)
        return jnp.where(jnp.isfinite(largest), sums, largest)

    def running_total(self, integers: Array) -> Array:
        """The sum from the segment's start up to and with each place. Earlier segments may overflow."""
        sums = lax.cumsum(integers)
        return sums - (sums - integers)[self.start]


def positions(like: Array) -> Array:
    return lax.iota(jnp.int32, len(like))


def changes(values: Array) -> Array:
    """Whether each value is the first, or differs from the one before."""
    return (values != jnp.roll(values, 1)) | (positions(values) == 0)


@with_64_bits
def total_exponent(sizes: Array) -> Array:
    """An e with the sum of the last axis below 2^(e + 1), and not far below. Zeros among the sizes never change it."""
    sizes = lax.stop_gradient(sizes)
    top = jnp.clip(exponent(sizes.max(axis=-1)), -126, 126)
    units = jnp.ceil(sizes * power_of_two(-top)[..., None] * 2.0**28).astype(jnp.int32)
    return top - 28 + 63 - lax.clz(units.sum(axis=-1, dtype=jnp.int64)).astype(jnp.int32)


@jax.custom_jvp
@with_64_bits
def sum_into(fractions: Array, targets: Array, sizes: Array) -> Array:
    """Adds each float32 from -1 to 1 to its target, a place in its own segment. A positive term never rounds to 0."""
    shift = 30 + lax.clz(sizes)  # the finest unit in which a whole segment stays under 2^62
    units = jnp.ceil(fractions * power_of_two(shift)).astype(jnp.int64)
    return jax.ops.segment_sum(units, targets, len(targets)).astype(jnp.float32) * power_of_two(-shift)


@sum_into.defjvp
def _sum_into_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    _, targets, _ = primals
    return sum_into(*primals), jax.ops.segment_sum(tangents[0], targets, len(targets))
