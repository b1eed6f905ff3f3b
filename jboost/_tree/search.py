"""Prepares the two searches for splits. Plain trees take a tuned special case, and all others have channels.

A channel is a gradient and a Hessian in a fixed point of their own. The outputs come first, then whatever a user's
criterion sums, and last the number of rows, if a rule needs it. Kernels take each channel as a tree.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial

from jboost._common.arrays import pad_axis
from jboost._kernels.grower.finish_tree import GrownTree, finish_tree
from jboost._kernels.grower.fixed_point import Scales
from jboost._kernels.grower.gain import Side
from jboost._kernels.grower.growing import Growth, Nodes, Penalties, SplitTable
from jboost._kernels.grower.search import ChannelRules, NodeStates, SearchMethod, SharedRules, Units
from jboost._kernels.grower.splits import Channels, best_splits, channel_splits
from jboost._kernels.runtime.device import Device
from jboost._kernels.tables import FLOAT32
from jboost._numerics.exact import sum_in_order, times_power_of_two
from jboost._tree.criterion import score_by
from jboost._tree.records import TreeInputs


class PlainSearch(NamedTuple):
    """The search in trees of one output and no special rule. It keeps no state from step to step."""

    device: Device
    growth: Growth
    powers: Array
    tries_sets: bool

    def first_state(self, entries: int) -> None:
        return None

    def __call__(self, pool: Array, table: SplitTable, nodes: Nodes, state: None) -> Any:
        return *best_splits(self.device, self.growth, pool, nodes, self.tries_sets), None

    def finish(self, table: SplitTable, order: Array, state: None) -> tuple[GrownTree, None]:
        tree = finish_tree(self.device, self.growth.bins, table, order, self.powers)
        return tree._replace(sums=tree.sums[:, None], bounds=tree.bounds[:, None]), None


def as_channels(task: TreeInputs) -> tuple[Array, Array, Array]:
    """Stack the gradients, Hessians and penalties of all channels of all trees on their first axis."""
    grad, hess, counted = task.grad, task.hess, task.counted[:, None]
    if task.channels is not None:
        grad = jnp.concatenate([grad, task.channels], axis=1)
    hess = pad_axis(hess, grad.shape[1], axis=1)
    if task.rules.counts_rows:
        hess = jnp.concatenate([hess, jnp.ones(counted.shape, jnp.float32)], axis=1)
    grad, hess = (jnp.where(counted, pad_axis(x, hess.shape[1], axis=1), 0) for x in (grad, hess))
    penalties = pad_axis(task.rules.penalties, hess.shape[1], axis=1)
    return jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), (grad, hess, penalties))


def with_whole_counts(task: TreeInputs, scales: Scales) -> Scales:
    """Give the channel that counts rows a scale of 1, so that its sums are numbers of rows."""
    if not task.rules.counts_rows:
        return scales
    return scales._replace(powers=scales.powers.reshape(len(task.seed), -1, 2).at[:, -1].set(0).reshape(-1, 2))


class ChannelSearch(NamedTuple):
    """The search in trees of several channels. Its state is every node's sums, bounds and weights, by channel."""

    device: Device
    method: SearchMethod
    growth: Growth
    rules: ChannelRules
    powers: Array  # int32[trees, channels, 2]
    gain_power: Array  # int32[trees]: a gain of 1 stands for 2 to this power
    totals: Array  # int64[trees, channels, 2]

    @classmethod
    def of(
        cls, device: Device, method: SearchMethod, growth: Growth, task: TreeInputs, scales: Scales, totals: Array
    ) -> Self:
        by_channel = scales.penalties, scales.powers, totals
        penalties, powers, totals = (x.reshape(len(task.seed), -1, x.shape[-1]) for x in by_channel)
        grad, hess = jnp.unstack(powers, axis=-1)
        counts = (jnp.arange(grad.shape[1], dtype=jnp.int32)[None] < method.outputs) & (totals[..., 1] > 0)

        def relative(power: Array) -> tuple[Array, Array]:
            """Find the largest power among the outputs, and the factor by which each channel falls short of it."""
            top = jnp.where(counts, power, -512).max(axis=1)
            return top, jnp.where(counts, times_power_of_two(jnp.float32(1), power - top[:, None]), 0)

        (gain_power, gain), (hess_power, weight) = relative(hess - 2 * grad), relative(-hess)
        units, criterion = Units(gain, weight, relative(2 * (hess - grad))[1]), None
        if task.criterion is not None:
            gain_power, criterion = 0 * gain_power, Partial(score_by, task.criterion, powers)
        given, zeros = Penalties.unstack(task.rules.penalties), jnp.zeros(len(task.seed), jnp.float32)
        shared = SharedRules(
            jnp.maximum(times_power_of_two(sum_in_order(given.min_hess.T), -hess_power), FLOAT32.tiny),
            times_power_of_two(given.gamma[:, 0], -gain_power),
            *(zeros if x is None else x for x in (task.rules.min_rows, task.rules.smoothing)),
        )
        rules = ChannelRules(jnp.stack(shared, axis=-1), jnp.stack(units, axis=-1), criterion)
        return cls(device, method, growth._replace(penalties=penalties), rules, powers, gain_power, totals)

    def first_state(self, entries: int) -> NodeStates:
        penalties = Penalties.unstack(self.growth.penalties)
        bounds = jnp.stack([-penalties.max_weight, penalties.max_weight], axis=-1)
        root = NodeStates(self.totals, bounds, Side.of(self.totals).step(penalties))
        return jax.tree.map(lambda x: pad_axis(pad_axis(x[:, None, None], 2, axis=2), 1 + 2 * entries, axis=1), root)

    def __call__(self, pool: Array, table: SplitTable, nodes: Nodes, state: NodeStates) -> Any:
        channels = Channels(self.rules, parents=table.node, children=state)
        return channel_splits(self.device, self.method, self.growth, pool, nodes, channels)

    def finish(self, table: SplitTable, order: Array, state: NodeStates) -> tuple[GrownTree, Array | None]:
        """Build the trees, and also return each node's number of rows if it was counted."""

        def by_node(children: Array, parents: Array, order: Array) -> Array:
            made = jnp.where(order[:, None, None, None] >= 0, children[parents[order] + 1], 0)
            return jnp.concatenate([children[0, :1], made.reshape(-1, *made.shape[2:])]).swapaxes(0, 1)

        sums, bounds = (jax.vmap(by_node)(x, table.node, order) for x in (state.sums, state.bounds))
        powers: Any = self.powers[:, :, None]
        sums, bounds = times_power_of_two(sums, -powers), times_power_of_two(bounds, powers[..., 1:] - powers[..., :1])
        of_gains = jnp.stack([0 * self.gain_power, self.gain_power], axis=-1)
        tree, outputs = finish_tree(self.device, self.growth.bins, table, order, of_gains), self.method.outputs
        counts = sums[:, -1, :, 1] if self.method.counts_rows else None
        return tree._replace(sums=sums[:, :outputs], bounds=bounds[:, :outputs]), counts
