"""The grower: one loop that expands a batch of splits per step, for many trees at once."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from jboost._common.arrays import pad_axis
from jboost._config.plan import CELL_BYTES, TreeCapacity
from jboost._distributed.layout import WHOLE, Layout
from jboost._jax.transforms import in_batches, merge_batch, repeated, with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.grower.fixed_point import FixedPointBits, choose_scales, count_exponents
from jboost._kernels.grower.growing import Growth, Limits, Rows, Slots, SplitTable
from jboost._kernels.grower.histogram import copy_columns, histogram, wants_zeroed_pool
from jboost._kernels.grower.partition import partition, partition_and_open
from jboost._kernels.grower.search import SearchMethod
from jboost._kernels.grower.split_table import (
    Opened,
    Opening,
    Roots,
    append_splits,
    node_columns,
    open_nodes,
    start_table,
)
from jboost._kernels.grower.start_tree import start_tree
from jboost._kernels.runtime.device import Device, ceil_div
from jboost._kernels.tables import BinMatrix, table_specs
from jboost._kernels.walking import find_leaves
from jboost._tree.constraints import Constraints, follow_interactions
from jboost._tree.policy import Agenda, Policy, choose_policy
from jboost._tree.records import TreeInputs, TreesAndLeaves
from jboost._tree.sampling import draw_weighted, weighted_tree_columns
from jboost._tree.search import ChannelSearch, PlainSearch, as_channels, with_whole_counts

ROW_BYTES = 16
MAX_UNROLLED = 10  # steps, each of which adds to the time of compiling
MAX_TREES = 2**15  # a CUDA grid has an axis of trees
FEW_TREES = 16  # this many trees gain more by sharing each step's fixed cost than they lose to the cache

# About float32's precision, and few enough bits that a GPU's 32-bit counters rarely fill up.
BITS = FixedPointBits(grad_bits=22, hess_bits=20, median_bits=16, total_bits=61)


class _Progress(NamedTuple):
    """What the grower's loop carries from step to step."""

    agenda: Agenda
    table: SplitTable
    rows: Rows
    pool: Array
    state: Any  # what the search keeps from step to step
    open_groups: Any  # from `follow_interactions`


@dataclasses.dataclass(frozen=True)
class Grower:
    """Grows a batch of trees. Under `vmap`, the mapped axis joins that batch. Nothing here has a derivative."""

    capacity: TreeCapacity
    backend: Backend
    layout: Layout
    is_random: bool = False  # whether a node tries one random cut of each feature
    has_even_hessians: bool = False  # whether they are in proportion to the rows. It changes no result.
    tries_sets: bool = True  # whether a column may be split by a set of categories. If not, a GPU launches less.

    def __call__(self, bins: BinMatrix, constraints: Constraints, task: TreeInputs) -> TreesAndLeaves:
        return merge_batch(self._grow_in_shards)((bins, constraints), task)

    def _grow_in_shards(self, shared: tuple[BinMatrix, Constraints], task: TreeInputs) -> TreesAndLeaves:
        """Grow the trees on a mesh. Devices along its row axes grow the same trees, and its other axes divide them."""
        bins, constraints = shared
        layout, grow = self.layout, with_64_bits(functools.partial(self.backend.run, self._grow_in_batches))
        if layout.mesh is None:
            return grow(bins, constraints, task)
        by_tree: Any = PartitionSpec(layout.batch_axes or None)
        by_row: Any = PartitionSpec(layout.batch_axes or None, layout.row_axes)
        by_channel: Any = PartitionSpec(layout.batch_axes or None, None, layout.row_axes)
        of_task = TreeInputs._make([by_channel, by_channel, by_row, *[by_tree] * 5, by_channel])
        in_specs = table_specs(bins, layout), WHOLE, of_task
        trees, groups = len(task.seed), layout.mesh.size // len(layout.counts)
        task = jax.tree.map(lambda x: pad_axis(x, ceil_div(trees, groups) * groups), task)
        grown = layout.map(grow, in_specs, TreesAndLeaves(by_tree, by_row, by_tree, by_tree))(bins, constraints, task)
        return jax.tree.map(lambda x: x[:trees], grown)

    def _grow_in_batches(
        self, device: Device, bins: BinMatrix, constraints: Constraints, task: TreeInputs
    ) -> TreesAndLeaves:
        """Grow as many trees at a time as the device's budget allows."""
        channels = sum(x.shape[1] for x in (task.grad, task.channels) if x is not None) + task.rules.counts_rows
        budget, slot_bytes = device.budget, bins.n_cells * CELL_BYTES * channels
        policy, slots = choose_policy(self.capacity, budget, slot_bytes)
        tree_bytes = sum(slots) * slot_bytes + task.grad.shape[2] * ROW_BYTES * channels
        cached = max(budget.cache_bytes // tree_bytes, FEW_TREES)
        trees = min(max(budget.batch_bytes // tree_bytes, 1), cached, max(MAX_TREES // channels, 1))
        return in_batches(functools.partial(self._grow, device, policy, slots, bins, constraints), task, trees)

    def _grow(
        self, device: Device, policy: Policy, slots: Slots, bins: BinMatrix, constraints: Constraints, task: TreeInputs
    ) -> TreesAndLeaves:
        (trees, outputs, n_rows), rules, layout = task.grad.shape, task.rules, self.layout
        method = SearchMethod(outputs, rules.counts_rows, self.capacity.symmetric, self.is_random)
        limits, is_plain = Limits.unstack(rules.limits), method == SearchMethod() and task.criterion is None
        with jax.named_scope("quantize"):
            plain = task.grad[:, 0], task.hess[:, 0], rules.penalties[:, 0]
            grad, hess, penalties = plain if is_plain else as_channels(task)
            channels = len(grad) // trees
            zeroed = not slots.scratch and wants_zeroed_pool(device, bins, len(grad), slots.kept, policy.batch)
            exponents = layout.sum(count_exponents(device, bins.size, grad, hess))
            extra_bits = None if task.extra_bits is None else jnp.repeat(task.extra_bits, channels)
            scales = with_whole_counts(task, choose_scales(device, exponents, extra_bits, penalties, BITS))
            sizes, counted = (2 * policy.entries, sum(slots), zeroed), None if is_plain else task.counted
            rows, pool, totals = start_tree(device, bins, grad, hess, scales, rules.limits, *sizes, counted)
            totals = layout.sum(totals)
        with jax.named_scope("pick"):
            # The table keeps the sums of the first channel.
            roots = Roots(totals[::channels], scales.penalties[::channels], rules.limits, task.seed, rules.feature_mask)
            table, in_tree = start_table(device, bins, roots, policy.entries)
            if rules.feature_weights is not None:
                in_tree = weighted_tree_columns(device, rules.feature_weights, bins, roots)
        if self.capacity.depth > 2:
            with jax.named_scope("histogram"):
                rows = copy_columns(device, bins, rows, in_tree)
        by_tree = roots.penalties, rules.limits, task.seed, policy.max_entries(limits), in_tree, task.seen
        growth = Growth(bins, constraints.directions, slots, *by_tree)
        search: Any = PlainSearch(device, growth, scales.powers, self.tries_sets)
        if not is_plain:
            search = ChannelSearch.of(device, method, growth, task, scales, totals)
        # To choose the smaller child by its Hessians need not wait for the partition.
        by_hessians = self.has_even_hessians or len(grad) * n_rows * bins.shape[1] <= device.budget.few_cells

        def divide(rows: Rows, opening: Opening) -> tuple[Rows, Opened]:
            with jax.named_scope("partition"):
                if by_hessians:
                    return partition_and_open(device, growth, rows, opening)
                rows = partition(device, bins, rows, opening.table, opening.entries)
            with jax.named_scope("pick"):
                return rows, open_nodes(device, growth, opening, layout.sum(rows.counts))

        def expand(progress: _Progress) -> _Progress:
            agenda, table, rows, pool, state, open_groups = progress
            rows, opened = divide(rows, Opening(table, agenda.entries, agenda.n_expanded))
            nodes, summed, their_slots, n_expanded = opened
            with jax.named_scope("pick"):
                if rules.feature_weights is not None:
                    by_weight = functools.partial(draw_weighted, device, rules.feature_weights)
                    nodes = nodes._replace(allowed=node_columns(growth, nodes, by_weight))
                if constraints.members is not None:
                    follow = jax.vmap(functools.partial(follow_interactions, constraints.members))
                    allowed, open_groups = follow(open_groups, table, agenda.entries)
                    nodes = nodes._replace(allowed=nodes.allowed & allowed)
            with jax.named_scope("histogram"):
                pool = histogram(device, bins, rows, pool, summed, their_slots, in_tree, zeroed)
                pool = self._over_shards(pool, jnp.repeat(their_slots, channels, axis=0))
            with jax.named_scope("split"):
                pool, best, state = search(pool, table, nodes, state)
            with jax.named_scope("pick"):
                table, waiting = append_splits(device, growth, table, opened, best, are_gains=not is_plain)
                agenda = policy.next(device, table, waiting, agenda._replace(n_expanded=n_expanded), limits)
            return _Progress(agenda, table, rows, pool, state, open_groups)

        def unfinished(progress: _Progress) -> Array:
            return (progress.agenda.entries[:, 0] >= 0).any()

        members = constraints.members
        open_groups = None if members is None else jnp.ones((trees, policy.entries, len(members)), bool)
        state = search.first_state(policy.entries)
        first = _Progress(policy.first(trees), table, rows, pool, state, open_groups)
        steps_a_test = device.budget.steps_a_test if task.criterion is None else 1
        if steps_a_test > 1 and policy.steps:
            # To take all the steps that a tree can need spares the tests. Unrolled, a whole round is one graph.
            unroll = policy.steps <= MAX_UNROLLED
            last = lax.fori_loop(0, policy.steps, lambda _, progress: expand(progress), first, unroll=unroll)
        else:
            last = lax.while_loop(unfinished, repeated(expand, steps_a_test), first)
        with jax.named_scope("leaves"):
            tree, counts = search.finish(last.table, policy.final_order(device, last.table, limits), last.state)
            finite = scales.finite.reshape(trees, -1).all(axis=1)
            return TreesAndLeaves(tree, find_leaves(device, bins, tree.on_bins, rows=n_rows), finite, counts)

    def _over_shards(self, pool: Array, slots: Array) -> Array:
        """Add up the histograms that the shards have just summed."""
        if self.layout.mesh is None:
            return pool
        totals = self.layout.sum(jax.vmap(lambda pool, slots: pool[slots])(pool, slots))
        slots = jnp.where(slots >= 0, slots, pool.shape[1])
        return jax.vmap(lambda pool, slots, totals: pool.at[slots].set(totals, mode="drop"))(pool, slots, totals)
