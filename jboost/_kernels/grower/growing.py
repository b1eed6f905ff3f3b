"""The records that the operations which grow trees pass to each other, as in native/growing.h.

Every array has a leading axis of trees, which grow together. These operations need 64-bit types enabled.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jboost._common.arrays import AnyArray
from jboost._forest.nodes import PackedRoutes
from jboost._kernels.runtime.device import Launch, ceil_div
from jboost._kernels.tables import BinMatrix

T = TypeVar("T")

CHUNK = 2048  # rows that a block takes at a time, as in cuda/chunks.cuh


class Penalties(NamedTuple):
    """The regularisation of a tree's splits and leaves. Kernels take it stacked, as float32[trees, 5]."""

    reg_lambda: AnyArray
    reg_alpha: AnyArray
    min_hess: AnyArray  # the least that a child may have
    gamma: AnyArray
    max_weight: AnyArray  # the most that a leaf may have, before the learning rate

    @classmethod
    def unstack(cls, stacked: Array) -> Self:
        return cls(*jnp.unstack(stacked, axis=-1))


class Limits(NamedTuple):
    """The limits on a tree's size, columns and categories. Kernels take them stacked, as int32[trees, 7]."""

    max_depth: AnyArray
    max_splits: AnyArray
    tree_columns: AnyArray  # how many columns a tree draws
    depth_columns: AnyArray  # how many of those each depth draws
    node_columns: AnyArray  # how many of those each node draws
    max_cat_to_onehot: AnyArray
    max_cat_threshold: AnyArray

    @classmethod
    def unstack(cls, stacked: Array) -> Self:
        return cls(*jnp.unstack(stacked, axis=-1))


class Slots(NamedTuple):
    """The numbers of histograms in the pool.

    A split's smaller child is summed into a fresh slot. The other is its parent less that, in the parent's slot. When
    the kept slots run out, children get scratch slots that last one step, and their own children are both summed.
    """

    kept: int
    scratch: int


class Growth(NamedTuple):
    """What stays the same while some trees grow."""

    bins: BinMatrix
    directions: Array | None  # int32[features]: the monotone constraints
    slots: Slots
    penalties: Array  # stacked `Penalties`, in fixed point. The fields from here on have an axis of trees.
    limits: Array  # stacked `Limits`
    seeds: Array  # uint32
    max_entries: Array  # int32: the most that a tree's table may hold
    in_tree: Array  # bool[trees, features]: the columns that a tree has drawn. The cells of the others may be junk.
    seen: Array | None  # bool[trees, cells]: the categories that have rows. The others go as missing values do.

    @property
    def n_categories(self) -> Array | None:
        """Each feature's number of categories, or None if no feature has any, which kernels have a fast path for."""
        return self.bins.n_categories if self.bins.bitset_words else None

    def map_trees(self, function: Callable[..., T], *by_tree: Any) -> T:
        """Call `function(growth, *arrays)` for each tree, with that tree's own part of both."""
        shared: Any = dict(bins=self.bins, directions=self.directions, slots=self.slots)
        none: Any = dict.fromkeys(shared)
        of_tree = jax.vmap(lambda own, *arrays: function(own._replace(**shared), *arrays))
        return of_tree(self._replace(**none), *by_tree)


class SplitTable(NamedTuple):
    """The splits found so far, as [trees, entries]. Entries from `count` on are junk.

    Entry `e` splits some node into the nodes `2e` and `2e + 1`. Entry 0 stands above the tree: its left child, node 0,
    is the root, so the root needs no code of its own.
    """

    node: Array  # int32: the node that it splits
    depth: Array  # int32: that node's depth
    path: Array  # uint32: a seed that follows from the turns between the root and that node
    slot: Array  # int32: where that node's histogram is, or -1 if it was not kept
    gain: Array  # float32
    feature: Array  # int32
    cut: Array  # int32: the bins below go left
    flags: Array  # int32: as in `Routes.packed`
    categories: Array  # uint32[..., bitset_words]
    sums: Array  # int64[..., 2, 2]: gradient and Hessian, of the left child and then the right
    bounds: Array  # float32[..., 2, 2]: lowest and highest weight of each child
    count: Array  # type: ignore[assignment]  # int32[trees]

    def routes(self, entries: Array) -> PackedRoutes:
        """Return the splits of some entries of one tree."""
        fields = [2 * entries, self.feature[entries], self.cut[entries], self.flags[entries]]
        return PackedRoutes(jnp.stack(fields, axis=-1), self.categories[entries])


class Nodes(NamedTuple):
    """The nodes that a step searches, as [trees, batch], with siblings side by side."""

    id: Array  # int32
    depth: Array  # int32
    path: Array  # uint32
    slot: Array  # int32: where its histogram is, or -1 where there is no node, and the other fields are junk
    sibling: Array  # int32: if not -1, `slot` holds the parent's histogram, and this slot is to be subtracted
    sums: Array  # int64[..., 2]
    bounds: Array  # float32[..., 2]: the lowest and highest weight of a child
    allowed: Array  # bool[..., features]: the columns that it may split on


class BestCandidates(NamedTuple):
    """The best split of each searched node. Only `score` means anything where that is minus infinity.

    A GPU may give a node several, side by side: one for each part of its features, in their order.
    """

    score: Array  # float32: the sum over both children
    feature: Array  # int32
    cut: Array  # int32: the bins below go left
    missing_left: Array  # bool
    left_sums: Array  # int64[..., 2]
    categories: Array  # uint32[..., bitset_words]: a bitset of those that go right


class LabelledRows(NamedTuple):
    """The reference's record of the rows: each is labelled with its node."""

    pairs: Array  # int64[trees, rows, 2]
    node: Array  # int32[trees, rows]: -1 for a row that adds nothing
    counts: Array  # int32[trees, nodes]

    def jobs(self, nodes: Array) -> Array:
        """Find where each row's node is among some `nodes` of one tree, or their number if it is not there."""
        n_nodes, jobs = len(self.counts), jnp.arange(len(nodes), dtype=jnp.int32)
        places = jnp.where(nodes >= 0, nodes, n_nodes)
        job_of_node = jnp.full(n_nodes, len(nodes), jnp.int32).at[places].set(jobs, mode="drop")
        return jnp.where(self.node >= 0, job_of_node[self.node], len(nodes))


class RowIndex(NamedTuple):
    """The list of each node's rows."""

    order: Array  # int32[trees, 2, rows]: two buffers of row numbers
    spans: Array  # int32[trees, nodes, 4]: each node's `Span`, which ends in its number of rows


class ListedRows(NamedTuple):
    """The native kernels' record of the rows: each node has a list of them."""

    pairs: Array  # float32[trees, rows, 2], whole numbers
    lists: RowIndex
    column_sample: dict[str, Array] | None = None  # from `copy_columns`

    @property
    def counts(self) -> Array:
        """The counts for `open_nodes`. Its kernel reads each in its span, which saves a launch to slice them."""
        return self.lists.spans


Rows: TypeAlias = Any  # `LabelledRows` or `ListedRows`, whichever the device's operations take


def over_rows(kernel: str, trees: int, rows: int) -> list[Launch]:
    """Launch a kernel that passes over each tree's rows, a chunk to a block."""
    return [Launch(kernel, (ceil_div(rows, CHUNK), trees), 256, blocks_per_processor=8)]
