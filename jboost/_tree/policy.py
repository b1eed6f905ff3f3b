"""Chooses the splits to expand next. Nothing else differs between the grow policies.

To expand a split is to divide its rows and search both children. Everything here has a leading axis of trees.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jboost._common.arrays import pad_axis
from jboost._config.plan import TreeCapacity
from jboost._jax.transforms import first_true, running_count
from jboost._kernels.grower.best_first import best_first
from jboost._kernels.grower.growing import Limits, Slots, SplitTable
from jboost._kernels.grower.partition import MAX_BATCH
from jboost._kernels.runtime.device import Budget, Device, ceil_div

FEW_STEPS = 16


class Agenda(NamedTuple):
    """The splits that the next step expands, and a record of those that are expanded already."""

    entries: Array  # int32[trees, batch]: the splits to expand, followed by -1
    n_expanded: Array  # int32[trees]: how many were expanded before these
    expanded: Array | None  # bool[trees, entries], these included, if the policy needs to know


@dataclasses.dataclass(frozen=True)
class Depthwise:
    """Expands splits in the order they were found, which is depth by depth."""

    capacity: TreeCapacity
    batch: int

    @property
    def entries(self) -> int:
        return self.capacity.splits + 1

    @property
    def expansions(self) -> int:
        return min(_expandable(self.capacity), self.entries)

    @property
    def steps(self) -> int | None:
        """A number of steps that always finishes the tree, if a few do."""
        depths = range(min(self.capacity.depth, FEW_STEPS + 1))
        steps = sum(ceil_div(min(ceil_div(2**depth, 2), self.capacity.splits), self.batch) for depth in depths)
        return steps if steps <= FEW_STEPS else None

    def max_entries(self, limits: Limits) -> Array:
        return limits.max_splits + 1

    def first(self, trees: int) -> Agenda:
        return Agenda(_above_root(trees, self.batch), jnp.zeros(trees, jnp.int32), None)

    def next(self, device: Device, table: SplitTable, waiting: Array, agenda: Agenda, limits: Limits) -> Agenda:
        """Choose the next splits: those that `append_splits` has found `waiting`."""
        return agenda._replace(entries=waiting)

    def final_order(self, device: Device, table: SplitTable, limits: Limits) -> Array:
        """List the entries that make each tree, as int32[trees, splits], followed by -1."""
        entries = jnp.arange(1, self.entries, dtype=jnp.int32)[None]
        return jnp.where(entries < table.count[:, None], entries, -1)


@dataclasses.dataclass(frozen=True)
class Lossguide:
    """Grows the best-first tree by expanding splits ahead of time, and prunes those that it does not need.

    Each step replays best-first growth over the gains known so far, and expands together what that picks. When it
    picks nothing new, it has picked the tree that splitting one node at a time would give.
    """

    capacity: TreeCapacity
    batch: int
    steps = None

    @property
    def entries(self) -> int:
        return 2 * self.expansions

    @property
    def expansions(self) -> int:
        return min(_expandable(self.capacity), 3 * self.capacity.splits)

    def max_entries(self, limits: Limits) -> Array:
        return jnp.full_like(limits.max_splits, self.entries)

    def first(self, trees: int) -> Agenda:
        expanded = pad_axis(jnp.ones((trees, 1), bool), self.entries, axis=1)
        return Agenda(_above_root(trees, self.batch), jnp.zeros(trees, jnp.int32), expanded)

    def next(self, device: Device, table: SplitTable, waiting: Array, agenda: Agenda, limits: Limits) -> Agenda:
        def pick(depth: Array, order: Array, expanded: Array, n_expanded: Array, limits: Limits) -> tuple[Array, Array]:
            rank = jnp.arange(len(order), dtype=jnp.int32)
            new = (order >= 0) & ~expanded[order] & (depth[order] + 1 < limits.max_depth)
            new &= rank < limits.max_splits - 1  # the last split's children stay leaves
            place = running_count(new) - 1
            if self.expansions < _expandable(self.capacity):
                # The first new pick is certain, the others are guesses. Guess only with slots that no other needs.
                new &= place <= self.expansions - n_expanded - (limits.max_splits - 1 - first_true(new))
            new &= place < self.batch
            entries = jnp.full(self.batch, -1, jnp.int32).at[jnp.where(new, place, self.batch)].set(order, mode="drop")
            return entries, expanded.at[jnp.where(new, order, self.entries)].set(True, mode="drop")

        order = self.final_order(device, table, limits)
        entries, expanded = jax.vmap(pick)(table.depth, order, agenda.expanded, agenda.n_expanded, limits)  # type: ignore[arg-type]
        return Agenda(entries, agenda.n_expanded, expanded)

    def final_order(self, device: Device, table: SplitTable, limits: Limits) -> Array:
        order = best_first(device, table.node, table.gain, table.count, self.capacity.splits)
        return jnp.where(jnp.arange(order.shape[1], dtype=jnp.int32)[None] < limits.max_splits[:, None], order, -1)


Policy = Depthwise | Lossguide


def choose_policy(capacity: TreeCapacity, budget: Budget, slot_bytes: int) -> tuple[Policy, Slots]:
    """Choose the grow policy and the slots for its histograms. Only a symmetric tree may exceed the budget."""
    max_slots = 2**capacity.depth if capacity.symmetric else max(budget.pool_bytes // slot_bytes, 4)
    widest_depth = max(min(_expandable(capacity) // 2, capacity.splits // 2 + 1), 1)
    batch = min(widest_depth, max_slots // 2, MAX_BATCH)
    policy: Policy = Depthwise(capacity, batch)
    if capacity.lossguide:
        policy = Lossguide(capacity, min(batch, budget.lossguide_batch))
    is_full = not (capacity.lossguide or capacity.symmetric) and policy.expansions == 2 * widest_depth
    if is_full and policy.expansions * slot_bytes > 4 * budget.cache_bytes:
        # The last depth's histograms are half of all, and serve no children. A few at a time, they stay in the cache.
        batch = min(batch, max(budget.cache_bytes // (2 * slot_bytes), 4), max_slots // 4)
        kept = min(widest_depth, max_slots - 2 * batch)
    elif policy.expansions > max_slots:
        batch = min(policy.batch, max_slots // 4)
        kept = max_slots - 2 * batch
    else:
        return policy, Slots(kept=policy.expansions, scratch=0)
    return dataclasses.replace(policy, batch=batch), Slots(kept=kept, scratch=2 * batch)


def _expandable(capacity: TreeCapacity) -> int:
    """Count the entries of a full tree whose children may split, entry 0 included."""
    return 2 ** (min(capacity.depth, 31) - 1)


def _above_root(trees: int, batch: int) -> Array:
    return pad_axis(jnp.zeros((trees, 1), jnp.int32), batch, axis=1, fill=-1)
