"""The split candidates of a node, and the sums that each sends left. Everything here is of one tree, in plain JAX."""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._common.arrays import pad_axis
from jboost._jax.transforms import first_true
from jboost._kernels.grower.growing import BestCandidates, Limits, Nodes
from jboost._kernels.sort import ordered_bits
from jboost._kernels.tables import BinMatrix
from jboost._tables.sparse import owners


class SplitCandidates(NamedTuple):
    """All candidates for splitting a node, [2 * cells], in the order of ties. Each sends a run of cells right.

    The lowest feature comes first. Within a numeric one, the lowest cut with missing values on the right, and then the
    highest with them on the left. A column of few categories sends each right alone, with missing values left and
    then right. Any other is sorted: the lightest few go right with missing values left, and then the heaviest few go
    left with missing values right.
    """

    feature: Array
    begin: Array  # where the run begins, counted from the feature's first cell
    end: Array
    missing_left: Array
    is_tried: Array
    cut: Array  # the same for two candidates that differ only in their missing values

    @classmethod
    def of(cls, bins: BinMatrix, limits: Limits) -> Self:
        place = jnp.arange(2 * bins.n_cells, dtype=jnp.int32)
        feature = jnp.repeat(owners(bins.offsets[:-1], bins.n_cells), 2)
        first, count = bins.offsets[feature], bins.n_bins[feature]
        place, width = place - 2 * first, bins.offsets[feature + 1] - first
        second, exists = place >= width, place < 2 * width
        cut = jnp.where(second, 2 * width - 1 - place, place + 1)
        has_cut = exists & jnp.where(second, (width > count) & (cut < count), cut < width)
        numeric = cls(feature, cut, count, second, has_cut, cut)
        if not bins.bitset_words:
            return numeric
        single, turn = place // 2, jnp.where(second, place - width, place)
        one_hot = cls(feature, single, single + 1, place % 2 == 0, single < count, single)
        is_tried = exists & (turn + 1 < jnp.minimum(count, limits.max_cat_threshold))
        in_order = cls(feature, 0 * turn, jnp.where(second, count - 1 - turn, turn + 1), ~second, is_tried, place)
        is_numeric, is_few = bins.n_categories[feature] == 0, count < limits.max_cat_to_onehot
        categorical = jax.tree.map(lambda few, many: jnp.where(is_few, few, many), one_hot, in_order)
        return jax.tree.map(lambda a, b: jnp.where(is_numeric, a, b), numeric, categorical)

    def left_sums(self, bins: BinMatrix, below: Array, total: Array) -> Array:
        """Sum what each candidate sends left, as [..., 2], from one channel's `running_sums` and `total`."""
        first, total = bins.offsets[self.feature], jnp.broadcast_to(total, (*self.feature.shape, 2))
        present = (below[bins.offsets[:-1] + bins.n_bins] - below[bins.offsets[:-1]])[self.feature]
        right = below[first + self.end] - below[first + self.begin]
        return jnp.where(self.missing_left[..., None], total, present) - right

    def as_best(
        self, bins: BinMatrix, order: Array | None, seen: Array | None, score: Array, left: Array
    ) -> BestCandidates:
        """Describe one candidate as a node's best. A category that is not `seen` goes as missing values do."""
        no_categories = jnp.zeros(bins.bitset_words, jnp.uint32)
        best = BestCandidates(score, self.feature, self.cut, self.missing_left, left, no_categories)
        if order is None or seen is None:
            return best
        rank, count = jnp.arange(32 * bins.bitset_words, dtype=jnp.int32), bins.n_categories[self.feature]
        cell = order[(first := bins.offsets[self.feature]) + rank]
        is_right = jnp.where(seen[cell], (rank >= self.begin) & (rank < self.end), ~self.missing_left)
        category = jnp.where(rank < count, cell - first, len(rank))
        goes_right = jnp.zeros_like(is_right).at[category].set(is_right, mode="drop")
        bits = goes_right.reshape(-1, 32).astype(jnp.uint32) << jnp.arange(32, dtype=jnp.uint32)[None]
        return best._replace(cut=jnp.where(count > 0, 0, self.cut), categories=bits.sum(axis=1, dtype=jnp.uint32))


def running_sums(cells: Array, order: Array | None) -> Array:
    """Sum a node's [channels, cells, 2] up to each place in the cells' `order`, as [channels, cells + 1, 2]."""
    return jnp.cumsum(jnp.pad(cells if order is None else cells[:, order], [(0, 0), (1, 0), (0, 0)]), axis=1)


def subtracted(pool: Array, nodes: Nodes) -> tuple[Array, Array]:
    """Finish the histograms that come by subtraction, and return the pool and the nodes' own histograms."""
    subtract = (nodes.slot >= 0) & (nodes.sibling >= 0)
    cells = pool[nodes.slot] - jnp.where(subtract[:, None, None], pool[nodes.sibling], 0)
    return pool.at[jnp.where(subtract, nodes.slot, len(pool))].set(cells, mode="drop"), cells


def category_order(bins: BinMatrix, limits: Limits, weights: Array) -> Array:
    """Order each node's cells, as int32[nodes, cells]: a column with many categories is sorted by their weights."""
    # A feature is sorted at one of a few widths, so that padding costs at most eightfold.
    widths = [width for width in (32, 256, 2048, 16384) if width < 32 * bins.bitset_words] + [32 * bins.bitset_words]
    features = jnp.arange(bins.shape[1], dtype=jnp.int32)
    keys = ordered_bits(pad_axis(weights, bins.n_cells + widths[-1], axis=1))

    def sort(width: int, feature: Array, order: Array) -> Array:
        first, count, category = bins.offsets[feature], bins.n_categories[feature], lax.iota(jnp.int32, width)[None]
        own = jnp.where(count < limits.max_cat_to_onehot, 0, lax.dynamic_slice_in_dim(keys, first, width, axis=1))
        own = jnp.where(category < count, own, ~jnp.uint32(0))
        _, cells = lax.sort_key_val(own, jnp.broadcast_to(first + category, own.shape), is_stable=True)
        return lax.dynamic_update_slice_in_dim(order, cells, first, axis=1)

    def first_from(feature: Array | int) -> Array:
        return first_true((bins.n_categories > 0) & (features >= feature))

    def sort_feature(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        which = first_true(jnp.array(widths, jnp.int32) >= bins.n_categories[carry[0]])
        return first_from(carry[0] + 1), lax.switch(which, [functools.partial(sort, width) for width in widths], *carry)

    start = first_from(0), lax.broadcasted_iota(jnp.int32, keys.shape, 1)
    return lax.while_loop(lambda carry: carry[0] < len(features), sort_feature, start)[1][:, : bins.n_cells]
