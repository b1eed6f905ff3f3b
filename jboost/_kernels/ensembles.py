"""Trees with their leaves, as the kernels add them up."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._jax.transforms import pytree, write_rounds
from jboost._kernels.routes import made_safe
from jboost._kernels.tables import Table, read_values
from jboost._numerics.exact import unfused


@pytree
class LinearLeaves:
    """A leaf adds its constant and its terms. With none, or with a feature that is not finite, its plain value."""

    constant: Array  # float32[rounds, outputs, parallel trees, nodes]
    feature: Array  # int32[..., terms]: -1 for a term that is not used
    slope: Array  # float32[..., terms]
    origin: Array  # float32[..., terms]: a term is slope * (value - origin), which spares float32 a cancellation

    @classmethod
    def empty(cls, shape: tuple[int, ...], terms: int, xp: Any) -> Self:
        slope, origin = (xp.zeros((*shape, terms), np.float32) for _ in range(2))
        return cls(xp.zeros(shape, np.float32), xp.full((*shape, terms), -1, np.int32), slope, origin)

    def at(self, leaf: Array, plain: Array, table: Table) -> Array:
        """What one tree adds for each of the first rows, given the leaves that they reach."""
        is_used = (self.feature[leaf] >= 0) & (self.feature[leaf] < table.shape[1])
        values = read_values(table, jnp.where(is_used, self.feature[leaf], 0))
        is_finite = jnp.isfinite(values)
        terms = unfused(self.slope[leaf] * jnp.where(is_used & is_finite, values - self.origin[leaf], 0))
        is_plain = (is_used & ~is_finite).any(axis=1) | ~is_used.any(axis=1)
        return jnp.where(is_plain, plain[leaf], sum(jnp.unstack(terms, axis=1), self.constant[leaf]))


class Ensemble(NamedTuple):
    """Arrays are [rounds, outputs, parallel trees, nodes]. Trees with vector leaves have one route for all outputs."""

    routes: Any  # `PackedRoutes`, or `Routes` that nobody has sanitized
    values: Array
    linear: LinearLeaves | None = None

    def with_rounds(self, rounds: Any, new: "Ensemble") -> "Ensemble":
        """Writes trees that may have fewer nodes, categories and terms than these have the capacity for."""
        written = write_rounds(self if new.linear else self._replace(linear=None), rounds, new)
        return written._replace(linear=written.linear or self.linear)

    def packed(self, n_features: int) -> "Ensemble":
        if not hasattr(self.routes, "packed"):
            return self
        routes, values = made_safe(self.routes, self.values, n_features)
        return Ensemble(routes.packed(), values, self.linear)

    def scaled(self, factors: Array) -> "Ensemble":
        """Multiplies the leaves by factors of as many axes as they have."""
        if (linear := self.linear) is not None:
            linear = dataclasses.replace(
                linear, constant=linear.constant * factors, slope=linear.slope * factors[..., None]
            )
        return Ensemble(self.routes, self.values * factors, linear)

    def at_leaves(self, leaves: Array, table: Table) -> Array:
        """What each tree of one round adds to each row, [outputs, parallel trees, rows], given its leaves."""
        leaves = jnp.broadcast_to(leaves.astype(jnp.int32), (*self.values.shape[:2], leaves.shape[2]))
        if self.linear is None:
            return jnp.take_along_axis(self.values, leaves, axis=-1)
        by_tree = 0, 0, 0, None
        return jax.vmap(jax.vmap(LinearLeaves.at, by_tree), by_tree)(self.linear, leaves, self.values, table)
