"""The reference search for splits, for every kind of tree. It takes three steps.

The *scan* gives the sums that each split candidate sends left. The *score* adds up the outputs' gains, and applies the
limits. The *selection* takes the best candidate, or the best at one random cut of each feature, for one node or for a
whole depth.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._common.arrays import AnyArray
from jboost._jax.transforms import first_true
from jboost._kernels.grower.candidates import SplitCandidates, category_order, running_sums, subtracted
from jboost._kernels.grower.gain import Scorer, Side, child_bounds
from jboost._kernels.grower.growing import BestCandidates, Growth, Limits, Nodes, Penalties
from jboost._numerics.draws import draw
from jboost._numerics.exact import per_row, unfused


class SearchMethod(NamedTuple):
    """The choices about a search that are compiled into it."""

    outputs: int = 1  # the first channels, whose gains count
    counts_rows: bool = False  # whether the last channel's Hessian is the number of rows
    is_symmetric: bool = False  # whether all nodes of a batch share one split. They then share its gain equally.
    is_random: bool = False  # whether each feature gets one random cut
    # Whether candidates are ranked by their children's scores alone. The node's own score is the same for all, but to
    # subtract it may round two scores to one gain.
    is_plain: bool = False


class SharedRules(NamedTuple):
    """The rules of a tree that span its channels. Kernels take them stacked."""

    min_hess: AnyArray  # the least of a child, summed over the outputs
    gamma: AnyArray = 0
    min_rows: AnyArray = 0
    smoothing: AnyArray = 0


class Units(NamedTuple):
    """The powers of two that bring a channel's fixed point to that of its tree. Kernels take them stacked."""

    gain: AnyArray
    hess: AnyArray
    weight: AnyArray  # for a product of two weights


class ChannelRules(NamedTuple):
    """The rules that combine a tree's channels into one gain."""

    shared: Array  # float32[trees, 4]: `SharedRules`
    units: Array  # float32[trees, channels, 3]: `Units`
    # A user's own gain: a pytree by tree, which is called with both sides' sums as int64[candidates, channels, 2].
    criterion: Callable[[Array, Array], Array] | None = None


class NodeStates(NamedTuple):
    """What a search needs to know of each channel of some nodes, as [..., channels]."""

    sums: Array  # int64[..., 2]
    bounds: Array  # float32[..., 2]
    weights: Array | None  # float32: smoothed, but not bounded


class TreeSearch(NamedTuple):
    """Searches some nodes of one tree. The penalties of its `growth` have an axis of channels."""

    method: SearchMethod
    growth: Growth
    rules: ChannelRules

    def __call__(self, pool: Array, nodes: Nodes, states: NodeStates) -> tuple[Array, BestCandidates, NodeStates]:
        """Finish the histograms in a pool of [channels, slots, cells, 2] that come by subtraction, and search them.

        Returns:
            The pool, each node's best candidate, and the children that it would make, as [nodes, 2, channels].
        """
        bins, limits, exists = self.growth.bins, Limits.unstack(self.growth.limits), nodes.slot >= 0
        pool, cells = jax.vmap(subtracted, (0, None), (0, 1))(pool, nodes)
        candidates, order, allowed, paths = SplitCandidates.of(bins, limits), None, nodes.allowed, nodes.path
        if bins.bitset_words:
            order = category_order(bins, limits, self._category_weights(cells, states.sums, exists))
        if self.method.is_symmetric:  # the first node leads its depth
            order, allowed, paths = jax.tree.map(lambda x: x[:1].repeat(len(exists), 0), (order, allowed, paths))
        below = jax.vmap(running_sums)(cells, order)

        gains = jax.vmap(self._gains, (None, 0, 0))(candidates, below, states)
        gains = jnp.where(candidates.is_tried[None] & allowed[:, candidates.feature] & exists[:, None], gains, -jnp.inf)
        if self.method.is_symmetric:
            gains = jnp.broadcast_to(lax.scan(_add_allowed, gains[0], gains[1:])[0], gains.shape)
        if self.method.is_random:
            gains = jax.vmap(functools.partial(_at_random_cuts, candidates, bins.shape[1]))(gains, paths)

        gain = gains.max(axis=1)
        places = first_true(gains == gain[:, None])
        chosen = jax.tree.map(lambda x: x[places], candidates)
        children = jax.vmap(self._children)(chosen, below, states)
        as_best = jax.vmap(SplitCandidates.as_best, (0, None, 0, None, 0, 0))
        return pool, as_best(chosen, bins, order, self.growth.seen, gain, children.sums[:, 0, 0]), children

    def _gains(self, candidates: SplitCandidates, below: Array, node: NodeStates) -> Array:
        """Score all candidates of one node, with minus infinity for those that a rule forbids."""
        shared, rows = SharedRules(*self.rules.shared), self._rows(candidates, below, node)

        def add_output(totals: Any, channel: Any) -> tuple[Any, None]:
            below, node, penalties, units = channel
            left, right, whole = map(Side.of, self._sums(candidates, below, node.sums), rows)
            scorer, unit = self._scorer(candidates, node, penalties), Units(*units)
            # With one output, a split must obey the constraint. With several, it may still serve the others.
            score = scorer.split_score(left, right, scorer.pooled_weight(whole) if self.method.outputs > 1 else jnp.nan)
            gain = score if self.method.is_plain else scorer.gain(score, whole)
            parts = gain * unit.gain, left.hess * unit.hess, right.hess * unit.hess
            return jax.tree.map(jnp.add, totals, parts), None

        zeros = (jnp.zeros(candidates.cut.shape, jnp.float32),) * 3
        gain, *hess = self._over_outputs(add_output, zeros, below, node)
        is_allowed = (jnp.minimum(*hess) >= shared.min_hess) & (gain == gain)
        if self.method.counts_rows:
            is_allowed &= jnp.minimum(*rows[:2]) >= shared.min_rows
        if self.rules.criterion is not None:
            left, right, _ = jax.vmap(self._sums, (None, 0, 0), 1)(candidates, below, node.sums)
            gain = self.rules.criterion(left, right)
        return jnp.where(is_allowed & (gain == gain), gain, -jnp.inf)

    def _children(self, chosen: SplitCandidates, below: Array, node: NodeStates) -> NodeStates:
        """Make the two children of one node's chosen candidate."""
        rows = self._rows(chosen, below, node)

        def of_channel(below: Array, node: NodeStates, penalties: Array) -> NodeStates:
            sums, scorer = self._sums(chosen, below, node.sums), self._scorer(chosen, node, penalties)
            (left, right, whole), bounds = map(Side.of, sums, rows), jnp.stack([node.bounds] * 2)
            if scorer.direction is not None:
                on_left, on_right = scorer.child_weights(left, right, scorer.pooled_weight(whole))
                bounds = child_bounds(node.bounds, on_left, on_right, scorer.direction)
            return NodeStates(jnp.stack(sums[:2]), bounds, jnp.stack([scorer.smoothed(left), scorer.smoothed(right)]))

        return jax.vmap(of_channel, out_axes=1)(below, node, self.growth.penalties)

    def _sums(self, candidates: SplitCandidates, below: Array, total: Array) -> tuple[Array, Array, Array]:
        """Sum one channel on the left of each candidate, on its right, and over the whole node."""
        left = candidates.left_sums(self.growth.bins, below, total)
        return left, jnp.broadcast_to(total, left.shape) - left, total

    def _rows(self, candidates: SplitCandidates, below: Array, node: NodeStates) -> list[Any]:
        """Count the rows on the left of each candidate, on its right, and in the whole node, if a rule needs them."""
        if not self.method.counts_rows:
            return [None] * 3
        return [Side.of(sums).hess for sums in self._sums(candidates, below[-1], node.sums[-1])]

    def _scorer(self, candidates: SplitCandidates, node: NodeStates, penalties: Array) -> Scorer:
        directions, smoothing = self.growth.directions, SharedRules(*self.rules.shared).smoothing
        direction = None if directions is None else directions[candidates.feature]
        own = Penalties.unstack(penalties)
        if self.method.is_plain:  # its kernels leave `max_delta_step` to the node's bounds
            own = own._replace(max_weight=jnp.float32(jnp.inf))
        return Scorer(own, node.bounds, direction, smoothing, node.weights)

    def _over_outputs(self, add_output: Any, start: Any, *by_channel: Any) -> Any:
        """Add up the outputs in order. `add_output` gets each one's part of these arrays, its penalties and units."""
        channels = *by_channel, self.growth.penalties, self.rules.units
        return lax.scan(add_output, start, jax.tree.map(lambda x: x[: self.method.outputs], channels))[0]

    def _category_weights(self, cells: Array, sums: Array, exists: Array) -> Array:
        """Weigh the categories for sorting, as [nodes, cells], or [1, cells] for a whole depth of a symmetric tree.

        With several outputs, a category weighs as much as its weights agree with those of the whole node.
        """
        if self.method.is_symmetric:
            cells, sums = (jnp.where(per_row(exists, x), x, 0).sum(0, keepdims=True) for x in (cells, sums))

        def add_output(weights: Array, channel: Any) -> tuple[Array, None]:
            cells, sums, stacked, units = channel
            penalties = Penalties.unstack(stacked)
            whole = 1 if self.method.outputs == 1 else Side.of(sums).step(penalties)[:, None] * Units(*units).weight
            return weights + unfused(Side.of(cells).step(penalties) * whole), None

        start = jnp.zeros((len(cells), cells.shape[2]), jnp.float32)
        return self._over_outputs(add_output, start, cells.swapaxes(0, 1), sums.swapaxes(0, 1))


def _add_allowed(total: Array, gains: Array) -> tuple[Array, None]:
    """Add one node's gains to its depth's. The node adds nothing to a candidate that it may not take."""
    return jnp.where(gains == -jnp.inf, total, jnp.where(total == -jnp.inf, gains, total + gains)), None


def _at_random_cuts(candidates: SplitCandidates, features: int, gains: Array, path: Array) -> Array:
    """Keep the gains at one random cut of each feature, drawn from those that are allowed."""
    draws = draw(draw(path, ~candidates.feature), candidates.cut)
    drawn = jax.ops.segment_max(jnp.where(gains > -jnp.inf, draws, 0), candidates.feature, features)
    return jnp.where(draws == drawn[candidates.feature], gains, -jnp.inf)
