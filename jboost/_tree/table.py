"""The fixed-size array of splits that the grower fills.

Entry `e` splits some node into the nodes `2e` and `2e + 1`. Entry 0 stands above the tree: its left child, node 0, is
the root, so the root needs no code of its own.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._kernels.interface import Routes
from jboost._transforms import pad_axis, pytree, running_count, static


class Split(NamedTuple):
    node: Array  # int32: the node that it splits
    depth: Array  # int32: of that node
    path: Array  # uint32: a seed that follows from the turns between the root and that node
    slot: Array  # int32: where that node's histogram is, or -1 if it was not kept
    gain: Array  # float32
    feature: Array  # int32
    cut: Array  # int32: the bins below go left
    missing_left: Array  # bool
    categorical: Array  # bool
    categories: Array  # uint32[words]
    sums: Array  # int64[2, 2]: gradient and Hessian, of the left child and then the right
    bounds: Array  # float32[2, 2]: lowest and highest weight, likewise
    open_groups: Array  # bool[groups]: the interaction groups that hold the whole path, this feature included

    def routes(self, left: Array) -> Routes:
        return Routes(left, self.feature, self.cut, self.missing_left, self.categorical, self.categories)


@pytree
class SplitTable:
    """Splits, each packed into one row, so that a step writes all their fields with one scatter."""

    rows: Array  # int64[capacity, words]
    count: Array  # int32
    layout: tuple[tuple[tuple[int, ...], Any], ...] = static()  # each field's shape and type

    @classmethod
    def starting_with(cls, first: Split, capacity: int) -> "SplitTable":
        rows = pad_axis(_pack(jax.tree.map(lambda x: x[None], first)), capacity)
        return cls(rows, jnp.int32(1), tuple((field.shape, field.dtype) for field in first))

    def __getitem__(self, entries: Array | slice) -> Split:
        fields, start = [], 0
        for shape, dtype in self.layout:  # a gather for each field fuses into whatever uses it
            words = self.rows[:, start : start + math.prod(shape)][entries]
            words = words.reshape(len(words), *shape)
            is_float = dtype == jnp.float32
            fields.append(lax.bitcast_convert_type(words.astype(jnp.int32), dtype) if is_float else words.astype(dtype))
            start += math.prod(shape)
        return Split(*fields)

    def append(self, splits: Split, wanted: Array, limit: Array | int) -> "SplitTable":
        """Adds the wanted splits in order, until there are `limit` entries."""
        # Without the barrier, XLA would wait for the scatter, and then copy the new count over the old.
        latest = lax.optimization_barrier(self.count - 1) + running_count(wanted)
        nowhere = len(self.rows) + jnp.arange(len(wanted), dtype=jnp.int32)
        entries = jnp.where(wanted & (latest < limit), latest, nowhere)
        rows = self.rows.at[entries].set(_pack(splits), mode="drop", unique_indices=True)
        return SplitTable(rows, jnp.minimum(latest[-1] + 1, limit), self.layout)

    def children(self) -> Array:
        """The entries that split each entry's two nodes, or -1: int32[capacity, 2]."""
        entries = jnp.arange(len(self.rows), dtype=jnp.int32)
        nodes = jnp.where((entries > 0) & (entries < self.count), self[:].node, 2 * len(entries) + entries)
        by_node = jnp.full(2 * len(entries), -1, jnp.int32).at[nodes].set(entries, mode="drop", unique_indices=True)
        return by_node.reshape(-1, 2)


def _pack(splits: Split) -> Array:
    words = (lax.bitcast_convert_type(x, jnp.int32) if x.dtype == jnp.float32 else x for x in splits)
    return jnp.concatenate([x.astype(jnp.int64).reshape(len(x), -1) for x in words if x.size], axis=1)
