"""Leaves that are linear in some features."""

import jax.numpy as jnp
from jax import Array

from jboost._jax.transforms import pytree


@pytree
class LinearLeaves:
    """A leaf adds its constant and its terms. With none, or with one that is missing, it adds its plain value."""

    constant: Array  # float32[rounds, outputs, parallel trees, nodes]
    feature: Array  # int32[..., terms]: -1 for a term that is not used
    slope: Array  # float32[..., terms]
    origin: Array  # float32[..., terms]: a term is slope * (value - origin), which spares float32 a cancellation

    def at(self, leaf: Array, plain: Array, table: Array) -> Array:
        """What one tree adds for each row of a dense table, given the leaves that they reach."""
        feature = self.feature[leaf]
        values = jnp.take_along_axis(table, feature, axis=1, mode="clip")
        is_missing = (feature >= 0) & jnp.isnan(values)
        terms = self.slope[leaf] * jnp.where((feature >= 0) & ~is_missing, values - self.origin[leaf], 0)
        is_plain = is_missing.any(axis=1) | (feature < 0).all(axis=1)
        return jnp.where(is_plain, plain[leaf], self.constant[leaf] + terms.sum(axis=1))
