"""The nodes of trees, as a model holds them and as the kernels read them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._jax.transforms import array_module
from jboost._kernels.sparse import SparseBins
from jboost._kernels.tables import TILE, BinMatrix, Table, canonical, read_values


class Routes(NamedTuple):
    """Nodes that send rows left or right. The arrays share their leading axes, and may be NumPy's."""

    left: Array  # int32: the left child, or -1 at a leaf; the right child is left + 1
    feature: Array  # int32
    threshold: Array  # int32 for bins, float32 for values; what is below goes left
    missing_left: Array  # bool
    categorical: Array  # bool: whether `categories` decides in place of `threshold`
    categories: Array  # uint32[..., bitset_words]: a bitset of the categories that go right

    def sanitized(self, n_features: int) -> tuple["Routes", Array]:
        """Trees along the last axis that a kernel can walk safely, and which nodes had to become leaves for that.

        A left child of 0 marks a leaf too, so that a model of zeros is sound.
        """
        xp, n_nodes = array_module(self), self.left.shape[-1]
        splits = (self.left > xp.broadcast_to(xp.arange(n_nodes, dtype=np.int32), self.left.shape)) & (
            self.left < n_nodes - 1
        )
        splits &= (self.feature >= 0) & (self.feature < n_features)
        safe = self._replace(left=xp.where(splits, self.left, -1), feature=xp.where(splits, self.feature, 0))
        return safe, ~splits & (self.left > 0)

    def packed(self, n_bins: Array | None = None) -> "PackedRoutes":
        """Routes over bins need each feature's `n_bins`, which is its bin of missing values."""
        flags = self.missing_left.astype(np.int32) | self.categorical.astype(np.int32) << 1
        if n_bins is not None:
            flags |= n_bins[self.feature] << 2
        fields = [self.left, self.feature, self.threshold.view(np.int32), flags]
        return PackedRoutes(array_module(fields).stack(fields, axis=-1), self.categories)


class PackedRoutes(NamedTuple):
    """Sanitized `Routes`, with each node in one `Route` of native/matrix.h."""

    nodes: Array  # int32[..., 4]
    categories: Array  # uint32[..., bitset_words]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.nodes.shape[:-1]

    @property
    def is_leaf(self) -> Array:
        return self.nodes[..., 0] < 0

    def unpacked(self, over_bins: bool = False) -> Routes:
        left, feature, threshold, flags = (self.nodes[..., i] for i in range(4))
        return Routes(
            left,
            feature,
            threshold if over_bins else threshold.view(np.float32),
            flags & 1 > 0,
            flags & 2 > 0,
            self.categories,
        )

    def forest_argument(self) -> dict[str, Any]:
        """The struct `Forest`."""
        return dict(
            routes=self.nodes,
            sets=dict(bits=self.categories, bitset_words=self.categories.shape[-1]),
            nodes=self.shape[-1],
        )


def made_safe(routes: Routes, values: Array, n_features: int) -> tuple[Routes, Array]:
    """A node that points outside its tree or the table becomes a leaf of NaN."""
    routes, broken = routes.sanitized(n_features)
    return routes, values * array_module(broken).where(broken, np.float32(np.nan), np.float32(1))


def next_nodes(table: BinMatrix | Table, routes: Routes, at: Array) -> Array:
    """Where each of the first rows goes from its route `at`. This is the reference of `goes_right` in matrix.h."""
    row, feature = jnp.arange(at.shape[0], dtype=jnp.int32), routes.feature[at]
    if isinstance(table, BinMatrix):
        if isinstance(table, SparseBins):
            value = table.read(row, feature)
        else:
            value = table.tiles[feature // TILE, row, feature % TILE].astype(jnp.int32)
        missing = value == table.n_bins[feature]
    else:
        value = canonical(read_values(table, feature))
        missing = jnp.isnan(value)
    right = value >= routes.threshold[at]
    if bitset_words := routes.categories.shape[-1]:
        category = value.astype(jnp.int32)
        bit = routes.categories[at, category // 32] >> (category % 32).astype(jnp.uint32) & 1
        right = jnp.where(routes.categorical[at], (value >= 0) & (value < 32 * bitset_words) & (bit == 1), right)
    return routes.left[at] + jnp.where(missing, ~routes.missing_left[at], right).astype(jnp.int32)
