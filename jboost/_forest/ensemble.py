"""A forest in the form that the kernels add up: its splits and leaves, without statistics."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jboost._common.arrays import AnyArray, array_module, map_arrays, static, write_rounds
from jboost._forest.nodes import LinearLeaves, PackedRoutes
from jboost._forest.padding import Padding


@dataclasses.dataclass(frozen=True, eq=False)
class FlatIndex:
    """Where the trees and bitsets of a compact forest lie. Unlike `Extents`, it is data, so forests share programs."""

    starts: AnyArray  # int32[trees + 1]
    pool: AnyArray  # uint32[words]
    tree_shape: tuple[int, ...] = static()  # [rounds, groups, parallel trees, the most nodes]
    bitset_words: int = static()  # the most
    # For `Routes.sanitized`, until that has been done: each node's number in its tree, and the size of that tree.
    bounds: tuple[AnyArray, ...] = ()


class Ensemble(NamedTuple):
    """Trees whose arrays are [rounds, outputs, parallel trees, nodes], unless they are compact and have a `flat` index.

    Trees with vector leaves have one route for all outputs.
    """

    routes: Any  # `PackedRoutes`, or `Routes` that nobody has sanitized
    values: AnyArray
    linear: LinearLeaves | None = None
    flat: FlatIndex | None = None

    @property
    def tree_shape(self) -> tuple[int, ...]:
        """The rounds, the groups of outputs that share their trees, the parallel trees, and the most nodes."""
        if self.flat is not None:
            return self.flat.tree_shape
        return self.routes.categories.shape[-5:-1]

    @property
    def outputs(self) -> int:
        return self.values.shape[-3] if self.flat is None else self.values.shape[-2] * self.tree_shape[1]

    def sanitized(self, n_features: int) -> "Ensemble":
        """Turn each node that points outside its tree or the table into a leaf of NaN."""
        routes, broken = self.routes.sanitized(n_features, *(self.flat.bounds if self.flat else ()))
        factors = array_module(broken).where(broken, np.float32(np.nan), np.float32(1))
        values = self.values * (factors if self.flat is None else factors[..., None, :])
        return Ensemble(routes, values, self.linear, self.flat and dataclasses.replace(self.flat, bounds=()))

    def packed(self, n_features: int) -> "Ensemble":
        """Sanitize the trees and pack their routes, unless that has been done."""
        if isinstance(self.routes, PackedRoutes):
            return self
        safe = self.sanitized(n_features)
        return safe._replace(routes=safe.routes.packed())

    def padded(self, rounds: AnyArray | None = None) -> "Ensemble":
        """Return some rounds of packed trees, by default all, with every tree padded to the same number of nodes."""
        if (index := self.flat) is None:
            return self if rounds is None else map_arrays(lambda x: x[rounds], self)
        *shape, nodes = index.tree_shape
        picked = slice(None) if rounds is None else rounds
        starts, ends = (x.reshape(shape)[picked] for x in (index.starts[:-1], index.starts[1:]))
        padding = Padding.of(starts, ends - starts, nodes)
        routes = padding.of_routes(self.routes.unpacked(), index.pool, index.bitset_words).packed()
        return Ensemble(routes, padding.of_leaves(self.values), padding.of_linear(self.linear))

    def with_rounds(self, rounds: Any, new: "Ensemble") -> "Ensemble":
        """Write padded trees, which may have fewer nodes, categories and terms than these have the capacity for."""
        old = self if new.linear else self._replace(linear=None)
        written = map_arrays(lambda x, y: write_rounds(x, rounds, y), old, new)
        return written._replace(linear=written.linear or self.linear)

    def scaled(self, factors: AnyArray) -> "Ensemble":
        """Multiply the leaves by factors that have as many axes as their values."""
        return self._replace(values=self.values * factors, linear=self.linear and self.linear.scaled(factors))
