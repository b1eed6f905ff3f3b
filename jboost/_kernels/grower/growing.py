"""What the operations that grow trees pass to each other, as in native/growing.h.

Every array has a leading axis of trees, which grow together. These operations need 64-bit types enabled.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from jboost._common.arrays import AnyArray
from jboost._forest.nodes import PackedRoutes
from jboost._kernels.runtime.arguments import InPlace, Out
from jboost._kernels.runtime.device import Gpu, Launch, ceil_div

CHUNK = 2048  # rows that a block takes at a time, as in cuda/chunks.cuh


class Penalties(NamedTuple):
    """Kernels take them stacked, as float32[trees, 5]."""

    reg_lambda: AnyArray
    reg_alpha: AnyArray
    min_hess: AnyArray  # of a child
    gamma: AnyArray
    max_weight: AnyArray  # of a leaf, before the learning rate

    @classmethod
    def unstack(cls, stacked: Array) -> Self:
        return cls(*jnp.unstack(stacked, axis=-1))


class Limits(NamedTuple):
    """Kernels take them stacked, as int32[trees, 7]."""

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


class SplitTable(NamedTuple):
    """The splits found so far, as [trees, entries]. Entries from `count` on are junk.

    Entry `e` splits some node into the nodes `2e` and `2e + 1`. Entry 0 stands above the tree: its left child, node 0,
    is the root, so the root needs no code of its own.
    """

    node: Array  # int32: the node that it splits
    depth: Array  # int32: of that node
    path: Array  # uint32: a seed that follows from the turns between the root and that node
    slot: Array  # int32: where that node's histogram is, or -1 if it was not kept
    gain: Array  # float32
    feature: Array  # int32
    cut: Array  # int32: the bins below go left
    flags: Array  # int32: as in `Routes.packed`
    categories: Array  # uint32[..., bitset_words]
    sums: Array  # int64[..., 2, 2]: gradient and Hessian, of the left child and then the right
    bounds: Array  # float32[..., 2, 2]: lowest and highest weight, likewise
    count: Array  # type: ignore[assignment]  # int32[trees]

    def routes(self, entries: Array) -> PackedRoutes:
        """Of one tree."""
        fields = [2 * entries, self.feature[entries], self.cut[entries], self.flags[entries]]
        return PackedRoutes(jnp.stack(fields, axis=-1), self.categories[entries])

    def argument(self, in_place: bool = False) -> dict[str, Any]:
        arrays = {name: InPlace(x) if in_place else x for name, x in self._asdict().items()}
        return arrays | dict(entries=self.node.shape[1], bitset_words=self.categories.shape[-1])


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


class Candidates(NamedTuple):
    """The best split of each of those nodes. Only `score` means anything where that is minus infinity.

    A node may instead have several, side by side: one for each part of its features, in their order.
    """

    score: Array  # float32: the sum over both children
    feature: Array  # int32
    cut: Array  # int32: the bins below go left
    missing_left: Array  # bool
    left_sums: Array  # int64[..., 2]
    categories: Array  # uint32[..., bitset_words]: a bitset of those that go right

    def one_each(self, batch: int) -> "Candidates":
        """The first of the best, for each of so many nodes in a tree."""
        if (parts := self.score.shape[1] // batch) == 1:
            return self
        chosen = self.score.reshape(-1, batch, parts).argmax(axis=2) + parts * jnp.arange(batch)[None]
        return jax.vmap(lambda own, chosen: jax.tree.map(lambda x: x[chosen], own))(self, chosen)


class LabelledRows(NamedTuple):
    """The reference's record of the rows: each is labelled with its node."""

    pairs: Array  # int64[trees, rows, 2]
    node: Array  # int32[trees, rows]: -1 for a row that adds nothing
    counts: Array  # int32[trees, nodes]

    def jobs(self, nodes: Array) -> Array:
        """Of one tree: where each row's node is in `nodes`, or their number if it is not."""
        n_nodes, jobs = len(self.counts), jnp.arange(len(nodes), dtype=jnp.int32)
        job_of_node = (
            jnp.full(n_nodes, len(nodes), jnp.int32).at[jnp.where(nodes >= 0, nodes, n_nodes)].set(jobs, mode="drop")
        )
        return jnp.where(self.node >= 0, job_of_node[self.node], len(nodes))


class ListedRows(NamedTuple):
    """The native kernels' record of the rows: each node has a list of them."""

    pairs: Array  # float32[trees, rows, 2], whole numbers
    order: Array  # int32[trees, 2, rows]: two buffers of row numbers
    spans: Array  # int32[trees, nodes, 4]: each node's `Span`, which ends in its number of rows
    column_sample: dict[str, Array] | None = None

    def index_argument(self, in_place: bool = False) -> dict[str, Any]:
        """The struct `RowIndex`."""
        order, spans = (InPlace(x) if in_place else x for x in (self.order, self.spans))
        return dict(order=order, spans=spans, rows=self.order.shape[2], nodes=self.spans.shape[1])

    @property
    def counts(self) -> Array:
        """What `open_nodes` compares. Its kernel reads each count in its span, which saves a launch to slice them."""
        return self.spans


Rows = LabelledRows | ListedRows


def pool_argument(pool: InPlace | Out) -> dict[str, Any]:
    """The struct `Pool`, for histograms int64[trees, slots, cells, 2]."""
    _, slots, cells, _ = pool.shape if isinstance(pool, Out) else pool.array.shape
    return dict(cells=pool, slots=slots, size=cells)


def over_rows(gpu: Gpu, kernel: str, rows: int, trees: int) -> list[Launch]:
    return [Launch(kernel, (min(ceil_div(rows, CHUNK), ceil_div(8 * gpu.processors, trees)), trees), 256)]
