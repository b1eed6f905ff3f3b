"""Exact sums over segments, which are runs of neighbouring places in an array, such as the rows of a query."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._jax.transforms import with_64_bits
from jboost._numerics.exact import exponent, power_of_two


class Segments(NamedTuple):
    """A division of an array into runs, as the bounds of each place's own run."""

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
        """The number of places that come before each place in its segment."""
        return positions(self.start) - self.start

    def ties(self, values: Array) -> Self:
        """Divide the segments further, wherever the value changes."""
        return self.beginning_at((self.rank == 0) | changes(values))

    def total(self, fractions: Array) -> Array:
        """Sum float32 from -1 to 1 over each place's segment."""
        return sum_into(fractions, self.start, self.size)[self.start]

    def largest(self, values: Array) -> Array:
        """Find the maximum over each place's segment. It has no derivative."""
        return jax.ops.segment_max(lax.stop_gradient(values), self.start, len(values))[self.start]

    def total_at_start(self, sizes: Array) -> Array:
        """Sum non-negative float32 of any scale into each segment's first place, and leave 0 elsewhere."""
        largest = self.largest(sizes)
        power = jnp.clip(exponent(largest) + 1, -126, 126)
        sums = sum_into(sizes * power_of_two(-power), self.start, self.size) * power_of_two(power)
        return jnp.where(jnp.isfinite(largest), sums, largest)

    def running_total(self, integers: Array) -> Array:
        """Sum from the segment's start up to and including each place. Earlier segments may overflow."""
        sums = lax.cumsum(integers)
        return sums - (sums - integers)[self.start]


def positions(like: Array) -> Array:
    return lax.iota(jnp.int32, len(like))


def changes(values: Array) -> Array:
    """Mark each value that is the first, or differs from the one before."""
    return (values != jnp.roll(values, 1)) | (positions(values) == 0)


@with_64_bits
def total_exponent(sizes: Array) -> Array:
    """Find an e such that the last axis sums to below 2^(e + 1), but not far below. Zeros never change it."""
    sizes = lax.stop_gradient(sizes)
    top = jnp.clip(exponent(sizes.max(axis=-1)), -126, 126)
    units = jnp.ceil(sizes * power_of_two(-top)[..., None] * 2.0**28).astype(jnp.int32)
    return top - 28 + 63 - lax.clz(units.sum(axis=-1, dtype=jnp.int64)).astype(jnp.int32)


@jax.custom_jvp
@with_64_bits
def sum_into(fractions: Array, targets: Array, sizes: Array) -> Array:
    """Add each float32 from -1 to 1 to its target, a place in its own segment. A positive term never rounds to 0."""
    shift = 30 + lax.clz(sizes)  # the finest unit in which a whole segment stays under 2^62
    units = jnp.ceil(fractions * power_of_two(shift)).astype(jnp.int64)
    return jax.ops.segment_sum(units, targets, len(targets)).astype(jnp.float32) * power_of_two(-shift)


@sum_into.defjvp
def _sum_into_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    _, targets, _ = primals
    return sum_into(*primals), jax.ops.segment_sum(tangents[0], targets, len(targets))


def count_each(values: Array, n_values: int) -> Array:
    """Count how often each of the numbers from 0 to `n_values - 1` occurs. Negative ones are left out."""
    # Most items may share a few numbers, so they are counted in several copies, where atomic additions seldom collide.
    copies = min(max(2**14 // n_values, 1), 64)
    places = jnp.where(values >= 0, positions(values) % copies * n_values + values, -1)
    counts = jax.ops.segment_sum(jnp.ones_like(places), places, copies * n_values)
    return counts.reshape(copies, n_values).sum(axis=0, dtype=jnp.int32)
