"""The grower: one loop that expands a batch of splits per step, for many models at once."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import PartitionSpec

from jboost._data.shards import table_specs
from jboost._exact import power_of_two
from jboost._kernels import Backend
from jboost._kernels.interface import BinMatrix, Kernels
from jboost._sharding import Layout
from jboost._transforms import fold_lanes, in_batches, pad_axis, with_64_bits
from jboost._tree.categories import set_words
from jboost._tree.constraints import Constraints
from jboost._tree.fixed_point import choose_powers, in_fixed_point
from jboost._tree.policy import Agenda, Policy, choose_policy
from jboost._tree.pool import PoolPlan
from jboost._tree.rules import Capacity, Rules
from jboost._tree.sampling import tree_columns
from jboost._tree.splits import above_root, children_of, find_splits
from jboost._tree.table import SplitTable
from jboost._tree.tree import Tree, finish

CELL_BYTES = ROW_BYTES = 16
MOST_MODELS = 2**15  # a CUDA grid has an axis of models
FEW_MODELS = 16  # so many gain more by sharing each step's fixed cost than they lose to the cache


class Task(NamedTuple):
    """What differs between models. Each array has a leading axis of them."""

    grad: Array  # float32[models, rows]
    hess: Array
    rules: Rules
    seed: Array  # uint32[models]


class Grown(NamedTuple):
    tree: Tree
    leaves: Array  # narrow integers [models, rows]: where each row ends
    finite: Array  # bool[models]: whether all gradients and Hessians were


class _Progress(NamedTuple):
    step: Array
    agenda: Agenda
    table: SplitTable
    rows: Any
    pool: Array


@dataclasses.dataclass(frozen=True)
class Grower:
    """Grows one tree per model. Under `vmap`, the lanes join the models. Nothing here has a derivative."""

    capacity: Capacity
    constraints: Constraints
    backend: Backend
    layout: Layout

    def __call__(self, bins: BinMatrix, task: Task) -> Grown:
        return fold_lanes(self._grow_in_shards)(bins, task)

    def _grow_in_shards(self, bins: BinMatrix, task: Task) -> Grown:
        """Devices along the mesh's row axes grow the same trees together. Its other axes divide the models."""
        layout, grow = self.layout, with_64_bits(functools.partial(self.backend.run, self._grow_in_batches))
        if layout.mesh is None:
            return grow(bins, task)
        by_model: Any = PartitionSpec(layout.lane_axes or None)
        by_row: Any = PartitionSpec(layout.lane_axes or None, layout.row_axes)
        in_specs = table_specs(bins, layout), Task(by_row, by_row, by_model, by_model)
        models, groups = len(task.seed), layout.mesh.size // len(layout.counts)
        task = jax.tree.map(lambda x: pad_axis(x, -(-models // groups) * groups), task)
        grown = layout.map(grow, in_specs, Grown(by_model, by_row, by_model))(bins, task)
        return jax.tree.map(lambda x: x[:models], grown)

    def _grow_in_batches(self, kernels: Kernels, bins: BinMatrix, task: Task) -> Grown:
        budget, slot_bytes = kernels.budget, bins.n_cells * CELL_BYTES
        slots = max(budget.pool_bytes // slot_bytes, 4)
        policy = choose_policy(self.capacity, budget.lossguide_batch, most_batch=slots // 2)
        if policy.expansions > slots:
            policy = dataclasses.replace(policy, batch=min(policy.batch, slots // 4))
        plan = PoolPlan.within(slots, policy.expansions, policy.batch)
        model_bytes = (plan.kept + plan.scratch) * slot_bytes + bins.shape[0] * ROW_BYTES
        cached = max(budget.cache_bytes // model_bytes, FEW_MODELS)
        models = min(max(budget.batch_bytes // model_bytes, 1), cached, MOST_MODELS)
        return in_batches(lambda task: self._grow(kernels, bins, task, policy, plan), task, models)

    def _grow(self, kernels: Kernels, bins: BinMatrix, task: Task, policy: Policy, plan: PoolPlan) -> Grown:
        with jax.named_scope("quantize"):
            exponents = self.layout.sum(kernels.count_exponents(task.grad, task.hess))
            powers = choose_powers(exponents)
            rules = jax.vmap(in_fixed_point)(task.rules, powers)
            scales, pool_shape = power_of_two(powers), (plan.kept + plan.scratch, bins.n_cells)
            keep_all = exponents[:, 1, 0] == 0  # no Hessian is zero, so every row counts
            rows, pool, totals = kernels.start_tree(
                task.grad, task.hess, scales, keep_all, 2 * policy.entries, pool_shape
            )
            totals = self.layout.sum(totals)
        in_tree = tree_columns(kernels, task.seed, rules, bins.shape[1])
        if self.capacity.depth > 2:
            with jax.named_scope("histogram"):
                rows = kernels.focus(bins, rows, in_tree)
        # Then the child to sum is chosen by its Hessians, which does not have to wait for the partition.
        few_cells = len(totals) * math.prod(bins.shape) <= kernels.budget.few_cells

        def expand(progress: _Progress) -> _Progress:
            step, agenda, table, rows, pool = progress
            entries = jnp.maximum(agenda.entries, 0)
            parents = jax.vmap(SplitTable.__getitem__)(table, entries)
            with jax.named_scope("partition"):
                rows, row_counts = kernels.partition(bins, rows, parents.node, parents.routes(left=2 * entries))
            with jax.named_scope("histogram"):
                sizes = parents.sums[..., 1] if few_cells else self.layout.sum(row_counts)
                placement, summed, slots = plan.place(agenda.entries, agenda.n_expanded, parents.slot, sizes)
                pool = kernels.histogram(bins, rows, pool, summed, slots, in_tree, unused=not plan.scratch)
                pool = self._over_shards(pool, slots)
            with jax.named_scope("split"):
                nodes = children_of(parents, *placement)
                pool, splits, wanted = find_splits(
                    kernels, bins, pool, nodes, rules, task.seed, in_tree, self.constraints
                )
            with jax.named_scope("pick"):
                splits = splits._replace(slot=plan.lasting(splits.slot))
                table = jax.vmap(SplitTable.append)(table, splits, wanted, policy.entry_limit(rules))
                return _Progress(step + 1, policy.next(kernels, table, agenda, rules, step), table, rows, pool)

        def unfinished(progress: _Progress) -> Array:
            if policy.steps is not None and not kernels.budget.free_branches:
                return progress.step < policy.steps
            return (progress.agenda.entries[:, 0] >= 0).any()

        def first_table(totals: Array, rules: Rules, seed: Array) -> SplitTable:
            first = above_root(totals, rules, seed, set_words(bins), len(self.constraints.groups))
            return SplitTable.starting_with(first, policy.entries)

        start = _Progress(
            jnp.int32(0), policy.first(len(totals)), jax.vmap(first_table)(totals, rules, task.seed), rows, pool
        )
        table = lax.while_loop(unfinished, expand, start).table

        with jax.named_scope("leaves"):
            tree = jax.vmap(finish)(table, policy.final_order(kernels, table, rules), powers)
            return Grown(tree, kernels.find_leaves(bins, tree.routes), (exponents[..., 255] == 0).all(axis=1))

    def _over_shards(self, pool: Array, slots: Array) -> Array:
        """Adds up the shards' new histograms."""
        if self.layout.mesh is None:
            return pool
        totals = self.layout.sum(jax.vmap(lambda pool, slots: pool[slots])(pool, slots))
        slots = jnp.where(slots >= 0, slots, pool.shape[1])
        return jax.vmap(lambda pool, slots, totals: pool.at[slots].set(totals, mode="drop"))(pool, slots, totals)
