"""The grower: one loop that expands a batch of splits per step, for many trees at once."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from jboost._config.plan import CELL_BYTES, Rules, TreeCapacity
from jboost._data.shards import table_specs
from jboost._distributed.layout import WHOLE, Layout
from jboost._jax.transforms import fold_batch, in_batches, pad_axis, with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.channels import Channels
from jboost._kernels.finish_tree import GrownTree, finish_tree
from jboost._kernels.fixed_point import Precision, choose_scales, count_exponents
from jboost._kernels.growing import Limits, Nodes, Penalties, Rows, SplitTable
from jboost._kernels.histogram import copy_columns, histogram, wants_zeroed_pool
from jboost._kernels.partition import partition
from jboost._kernels.runtime.device import Device, ceil_div
from jboost._kernels.split_table import Slots, append_gains, append_splits, depth_seeds, open_nodes, start_table
from jboost._kernels.splits import Search, best_splits
from jboost._kernels.start_tree import start_tree
from jboost._kernels.tables import BinMatrix
from jboost._kernels.walking import find_leaves
from jboost._numerics.draws import Purpose, draw
from jboost._numerics.segments import positions
from jboost._tree.constraints import Constraints, follow_interactions
from jboost._tree.criterion import Criterion, best_splits_by
from jboost._tree.policy import Agenda, Policy, choose_policy
from jboost._tree.sampling import draw_weighted

ROW_BYTES = 16
MAX_TREES = 2**15  # a CUDA grid has an axis of trees
FEW_TREES = 16  # so many gain more by sharing each step's fixed cost than they lose to the cache

# About float32's precision, and few enough bits that a GPU's 32-bit counters rarely fill up.
PRECISION = Precision(grad_bits=22, hess_bits=20, median_bits=16, total_bits=61)
# A gain is a difference of float32 scores. One that is this many bits below them may be rounding alone.
NOISE_BITS = 20


class Task(NamedTuple):
    """What differs between trees. Each array has a leading axis of them."""

    grad: Array  # float32[trees, rows]
    hess: Array
    rules: Rules
    seed: Array  # uint32[trees]
    seen: Array | None  # bool[trees, cells], from `seen_categories`
    extra_bits: Array | None  # int32[trees], from `bits_for_light_rows`
    criterion: Criterion | None = None  # in the place of Newton's gain
    channels: Array | None = None  # float32[trees, channels, rows]: what it sums besides gradients and Hessians


class Grown(NamedTuple):
    tree: GrownTree
    leaves: Array  # narrow integers [trees, rows]: where each row ends
    finite: Array  # bool[trees]: whether all gradients and Hessians were


class _Progress(NamedTuple):
    turn: Array
    agenda: Agenda
    table: SplitTable
    rows: Rows
    pool: Array
    open_groups: Any  # of interaction constraints


@dataclasses.dataclass(frozen=True)
class Grower:
    """Grows one tree for each task. Under `vmap`, the batch joins the trees. Nothing here has a derivative."""

    capacity: TreeCapacity
    backend: Backend
    layout: Layout

    def __call__(self, bins: BinMatrix, constraints: Constraints, task: Task) -> Grown:
        return fold_batch(self._grow_in_shards)((bins, constraints), task)

    def _grow_in_shards(self, shared: tuple[BinMatrix, Constraints], task: Task) -> Grown:
        """Devices along the mesh's row axes grow the same trees together. Its other axes divide the trees."""
        bins, constraints = shared
        layout, grow = self.layout, with_64_bits(functools.partial(self.backend.run, self._grow_in_batches))
        if layout.mesh is None:
            return grow(bins, constraints, task)
        by_tree: Any = PartitionSpec(layout.batch_axes or None)
        by_row: Any = PartitionSpec(layout.batch_axes or None, layout.row_axes)
        by_channel: Any = PartitionSpec(layout.batch_axes or None, None, layout.row_axes)
        in_specs = table_specs(bins, layout), WHOLE, Task._make([by_row, by_row, *[by_tree] * 5, by_channel])
        trees, groups = len(task.seed), layout.mesh.size // len(layout.counts)
        task = jax.tree.map(lambda x: pad_axis(x, ceil_div(trees, groups) * groups), task)
        grown = layout.map(grow, in_specs, Grown(by_tree, by_row, by_tree))(bins, constraints, task)
        return jax.tree.map(lambda x: x[:trees], grown)

    def _grow_in_batches(self, device: Device, bins: BinMatrix, constraints: Constraints, task: Task) -> Grown:
        pairs = 1 if task.channels is None else 1 + ceil_div(task.channels.shape[1], 2)
        budget, slot_bytes = device.budget, bins.n_cells * CELL_BYTES * pairs
        max_slots = max(budget.pool_bytes // slot_bytes, 4)
        policy = choose_policy(self.capacity, budget.lossguide_batch, max_batch=max_slots // 2)
        slots = Slots(kept=policy.expansions, scratch=0)
        if policy.expansions > max_slots:
            policy = dataclasses.replace(policy, batch=min(policy.batch, max_slots // 4))
            slots = Slots(kept=max(max_slots - 2 * policy.batch, 1), scratch=2 * policy.batch)
        tree_bytes = sum(slots) * slot_bytes + task.grad.shape[1] * ROW_BYTES
        cached = max(budget.cache_bytes // tree_bytes, FEW_TREES)
        trees = min(max(budget.batch_bytes // tree_bytes, 1), cached, MAX_TREES)
        return in_batches(functools.partial(self._grow, device, policy, slots, bins, constraints), task, trees)

    def _grow(
        self, device: Device, policy: Policy, slots: Slots, bins: BinMatrix, constraints: Constraints, task: Task
    ) -> Grown:
        (trees, n_rows), (penalties, stacked_limits, feature_weights) = task.grad.shape, task.rules
        limits, layout = Limits.unstack(stacked_limits), self.layout
        criterion = task.criterion
        zeroed = (
            not slots.scratch and criterion is None and wants_zeroed_pool(device, bins, trees, slots.kept, policy.batch)
        )
        with jax.named_scope("quantize"):
            exponents = layout.sum(count_exponents(device, bins.size, task.grad, task.hess))
            scales = choose_scales(device, exponents, task.extra_bits, penalties, PRECISION)
            channels = None if task.channels is None else Channels.of(device, bins.size, task.channels, layout)
            if channels is not None:  # a row may add to those alone
                scales = scales._replace(keep_all=jnp.ones(trees, bool), finite=scales.finite & channels.finite)
            rows, pool, totals = start_tree(
                device, bins, task.grad, task.hess, scales, stacked_limits, 2 * policy.entries, sum(slots), zeroed
            )
            powers = scales.powers
            if channels is not None:
                powers = jnp.concatenate([powers, channels.powers], axis=1)
                pool = pad_axis(pool, powers.shape[1], axis=-1)
        with jax.named_scope("pick"):
            table, in_tree = start_table(
                device, bins, layout.sum(totals), scales.penalties, stacked_limits, task.seed, policy.entries
            )
            if feature_weights is not None:
                is_real = jnp.broadcast_to(positions(bins.n_bins) < bins.size[1], in_tree[:, None].shape)
                in_tree = draw_weighted(
                    device,
                    is_real,
                    draw(task.seed, Purpose.TREE_COLUMNS)[:, None],
                    limits.tree_columns,
                    feature_weights,
                )[:, 0]
        if self.capacity.depth > 2:
            with jax.named_scope("histogram"):
                rows = copy_columns(device, bins, rows, in_tree)
        search = Search(scales.penalties, stacked_limits, in_tree, constraints.directions, task.seen)
        max_entries = policy.max_entries(limits)
        # Then the child to sum is chosen by its Hessians, which does not have to wait for the partition.
        few_cells = trees * n_rows * bins.shape[1] <= device.budget.few_cells

        def split(pool: Array, table: SplitTable, nodes: Nodes) -> tuple[Array, SplitTable]:
            if criterion is None:
                with jax.named_scope("split"):
                    pool, best = best_splits(device, bins, pool, nodes, search)
                with jax.named_scope("pick"):
                    return pool, append_splits(device, bins, table, nodes, best, search, max_entries, slots, NOISE_BITS)
            pool, best = best_splits_by(criterion, powers, bins, pool, nodes, search)
            rules = Penalties.unstack(scales.penalties)._replace(gamma=Penalties.unstack(penalties).gamma)
            append = functools.partial(append_gains, bins, constraints.directions, slots.kept)
            return pool, jax.vmap(append)(table, nodes, best, rules, max_entries)

        def expand(progress: _Progress) -> _Progress:
            turn, agenda, table, rows, pool, open_groups = progress
            with jax.named_scope("partition"):
                rows = partition(device, bins, rows, table, agenda.entries)
            with jax.named_scope("pick"):
                counts = None if few_cells else layout.sum(rows.counts)
                nodes, summed, their_slots, n_expanded = open_nodes(
                    device, table, agenda.entries, agenda.n_expanded, counts, stacked_limits, task.seed, in_tree, slots
                )
                if feature_weights is not None:
                    allowed = jnp.broadcast_to(in_tree[:, None], nodes.allowed.shape)
                    allowed = draw_weighted(
                        device, allowed, depth_seeds(task.seed, nodes.depth), limits.depth_columns, feature_weights
                    )
                    nodes = nodes._replace(
                        allowed=draw_weighted(device, allowed, nodes.path, limits.node_columns, feature_weights)
                    )
                if constraints.members is not None:
                    allowed, open_groups = jax.vmap(follow_interactions, (None, 0, 0, 0))(
                        constraints.members, open_groups, table, agenda.entries
                    )
                    nodes = nodes._replace(allowed=nodes.allowed & allowed)
            with jax.named_scope("histogram"):
                if channels is None:
                    pool = histogram(device, bins, rows, pool, summed, their_slots, in_tree, zeroed)
                else:
                    own = histogram(device, bins, rows, pool[..., :2], summed, their_slots, in_tree, False)
                    more = channels.histograms(device, bins, rows, pool[..., 2:], summed, their_slots, in_tree)
                    pool = jnp.concatenate([own, more], axis=-1)
                pool = self._over_shards(pool, their_slots)
            pool, table = split(pool, table, nodes)
            with jax.named_scope("pick"):
                agenda = policy.next(device, table, agenda._replace(n_expanded=n_expanded), limits)
            return _Progress(turn, agenda, table, rows, pool, open_groups)

        # Testing the data would make a GPU wait for the host. There, one turn of the loop takes all the steps that a
        # shallow tree can need, so that XLA launches a whole round as one graph.
        steps = None if device.budget.free_branches or criterion is not None else policy.steps

        def take_turn(progress: _Progress) -> _Progress:
            if steps is None:
                return expand(progress)
            return lax.fori_loop(0, steps, lambda _, x: expand(x), progress, unroll=True)._replace(
                turn=progress.turn + 1
            )

        def unfinished(progress: _Progress) -> Array:
            return progress.turn < 1 if steps else (progress.agenda.entries[:, 0] >= 0).any()

        members = constraints.members
        open_groups = None if members is None else jnp.ones((trees, policy.entries, len(members)), bool)
        first = _Progress(jnp.int32(0), policy.first(trees), table, rows, pool, open_groups)
        table = lax.while_loop(unfinished, take_turn, first).table
        with jax.named_scope("leaves"):
            finish = functools.partial(finish_tree, device, bins, table, policy.final_order(device, table, limits))
            tree = finish(scales.powers)
            if criterion is not None:  # its gains were never in fixed point
                tree = tree._replace(gain=finish(jnp.zeros_like(scales.powers)).gain)
            return Grown(tree, find_leaves(device, bins, tree.on_bins, n_rows), scales.finite)

    def _over_shards(self, pool: Array, slots: Array) -> Array:
        """Adds up the shards' new histograms."""
        if self.layout.mesh is None:
            return pool
        totals = self.layout.sum(jax.vmap(lambda pool, slots: pool[slots])(pool, slots))
        slots = jnp.where(slots >= 0, slots, pool.shape[1])
        return jax.vmap(lambda pool, slots, totals: pool.at[slots].set(totals, mode="drop"))(pool, slots, totals)
