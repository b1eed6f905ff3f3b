"""Gathers trees from a compact forest's flat arrays into arrays of [rounds, groups, parallel trees, nodes]."""

from typing import NamedTuple, Self

import numpy as np

from jboost._common.arrays import AnyArray, array_module
from jboost._forest.nodes import LinearLeaves, Routes


class Padding(NamedTuple):
    """For each node of some padded trees, the place that it has in the flat arrays."""

    places: AnyArray  # int32[rounds, groups, parallel trees, nodes]
    is_real: AnyArray

    @classmethod
    def of(cls, starts: AnyArray, counts: AnyArray, nodes: int) -> Self:
        """Pad the trees that begin at `starts`, and have `counts` nodes, to so many `nodes`."""
        xp = array_module(starts, counts)
        number = xp.arange(nodes, dtype=np.int32).reshape(1, 1, 1, nodes)
        return cls(starts[..., None] + xp.minimum(number, counts[..., None] - 1), number < counts[..., None])

    def of_nodes(self, x: AnyArray, fill: int = 0, axis: int = -1) -> AnyArray:
        """Pad an array that has its nodes on this axis, counted from the end."""
        xp, before = array_module(x, self), x.ndim + axis
        is_real = self.is_real.reshape((1,) * before + self.is_real.shape + (1,) * (-1 - axis))
        return xp.where(is_real, xp.take(x, self.places, axis=before, mode="clip"), np.full((), fill, x.dtype))

    def of_leaves(self, x: AnyArray, fill: int = 0, axis: int = -1) -> AnyArray:
        """Pad an array that has a leaf's outputs before its nodes. They join the axis of groups."""
        xp, first = array_module(x, self), x.ndim + axis - 1
        padded = xp.moveaxis(self.of_nodes(x, fill, axis), first, first + 1)
        *before, outputs, groups = padded.shape[: first + 3]
        return padded.reshape(*before, outputs * groups, *padded.shape[first + 3 :])

    def of_routes(self, routes: Routes, pool: AnyArray, words: int) -> Routes:
        """Pad the routes, and give each node a bitset of so many words from the pool."""
        xp, categories = array_module(routes, self), self.of_nodes(routes.categories, axis=-2)
        if words:
            at = categories[..., :1] + xp.arange(words, dtype=np.uint32).reshape(*[1] * (categories.ndim - 1), words)
            categories = xp.where(at < categories[..., 1:], xp.take(pool, at, mode="clip"), np.uint32(0))
        others = (self.of_nodes(x) for x in (routes.feature, routes.threshold, routes.missing_left, routes.categorical))
        return Routes._make([self.of_nodes(routes.left, -1), *others, categories[..., :words]])

    def of_linear(self, linear: LinearLeaves | None) -> LinearLeaves | None:
        return linear and LinearLeaves(
            constant=self.of_leaves(linear.constant),
            feature=self.of_leaves(linear.feature, -1, axis=-2),
            slope=self.of_leaves(linear.slope, axis=-2),
            origin=self.of_leaves(linear.origin, axis=-2),
        )
