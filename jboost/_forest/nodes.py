"""The arrays that describe single nodes: how a split routes a row, and what a linear leaf adds."""

from typing import Any, NamedTuple, Self

import numpy as np

from jboost._common.arrays import AnyArray, array_module


class Routes(NamedTuple):
    """The splits of some trees, which send each row left or right. All arrays have the same leading axes.

    A tree's root is its node 0, and children come after their parent.
    """

    left: AnyArray  # int32: the left child, or -1 at a leaf; the right child is left + 1
    feature: AnyArray  # int32
    threshold: AnyArray  # int32 for bins, float32 for values; what is below goes left
    missing_left: AnyArray  # bool
    categorical: AnyArray  # bool: whether `categories` decides in place of `threshold`
    # uint32[..., words]: a bitset of the categories that go right. In a compact forest, uint32[nodes, 2]: where that
    # bitset begins and ends in the forest's pool.
    categories: AnyArray

    def sanitized(self, n_features: int, number: Any = None, tree_size: Any = None) -> tuple["Routes", AnyArray]:
        """Return routes that a kernel can walk safely, and a mask of the broken splits that became leaves for that.

        The last axis is one tree, unless each node's `number` in its tree and that tree's size are given. A left child
        of 0 marks a leaf too, so that a model of zeros is sound.
        """
        xp, shape = array_module(self), self.left.shape
        if number is None:
            number, tree_size = xp.arange(shape[-1], dtype=np.int32), np.int32(shape[-1])
        splits = (self.left > xp.broadcast_to(number, shape)) & (self.left < xp.broadcast_to(tree_size - 1, shape))
        splits &= (self.feature >= 0) & (self.feature < n_features)
        safe = self._replace(left=xp.where(splits, self.left, -1), feature=xp.where(splits, self.feature, 0))
        return safe, ~splits & (self.left > 0)

    def packed(self, n_bins: AnyArray | None = None) -> "PackedRoutes":
        """Pack the routes for the kernels. Over bins, that takes each feature's `n_bins`, its bin of missing values."""
        flags = self.missing_left.astype(np.int32) | self.categorical.astype(np.int32) << 1
        if n_bins is not None:
            flags |= n_bins[self.feature] << 2
        fields = [self.left, self.feature, self.threshold.view(np.int32), flags]
        return PackedRoutes(array_module(fields).stack(fields, axis=-1), self.categories)


class PackedRoutes(NamedTuple):
    """Sanitized `Routes`, with each node in one `Route` of native/matrix.h."""

    nodes: AnyArray  # int32[..., 4]
    categories: AnyArray  # as in `Routes`

    @property
    def shape(self) -> tuple[int, ...]:
        return self.nodes.shape[:-1]

    @property
    def is_leaf(self) -> AnyArray:
        return self.nodes[..., 0] < 0

    def unpacked(self, over_bins: bool = False) -> Routes:
        left, feature, threshold, flags = (self.nodes[..., i] for i in range(4))
        threshold = threshold if over_bins else threshold.view(np.float32)
        return Routes(left, feature, threshold, flags & 1 > 0, flags & 2 > 0, self.categories)


class LinearLeaves(NamedTuple):
    """Leaves that add a constant and some linear terms. Without terms, or for a feature that is not finite, a leaf adds
    its plain value."""

    constant: AnyArray  # float32, in the shape of the leaves' values
    feature: AnyArray  # int32[..., terms]: -1 for a term that is not used
    slope: AnyArray  # float32[..., terms]
    origin: AnyArray  # float32[..., terms]: a term is slope * (value - origin), which spares float32 a cancellation

    @classmethod
    def empty(cls, shape: tuple[int, ...], terms: int, xp: Any) -> Self:
        slope, origin = (xp.zeros((*shape, terms), np.float32) for _ in range(2))
        return cls(xp.zeros(shape, np.float32), xp.full((*shape, terms), -1, np.int32), slope, origin)

    def scaled(self, factors: AnyArray) -> Self:
        return self._replace(constant=self.constant * factors, slope=self.slope * factors[..., None])
