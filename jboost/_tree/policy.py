"""Which splits to expand next. Nothing else differs between the grow policies.

To expand a split is to divide its rows and search both children. Everything here has a leading axis of models.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jboost._kernels.interface import Kernels
from jboost._transforms import first_true, pad_axis, running_count
from jboost._tree.rules import Capacity, Rules
from jboost._tree.table import SplitTable

WIDEST_BATCH = 256  # the CUDA partition gives each job of a model one thread of a block


class Agenda(NamedTuple):
    entries: Array  # int32[models, batch]: the splits to expand, followed by -1
    n_expanded: Array  # int32[models], before these
    expanded: Array | None  # bool[models, capacity], these included, where a policy needs it


@dataclasses.dataclass(frozen=True)
class Depthwise:
    """Expands splits in the order they were found, which is level by level."""

    capacity: Capacity
    batch: int

    @property
    def entries(self) -> int:
        return self.capacity.splits + 1

    @property
    def expansions(self) -> int:
        return min(_expandable(self.capacity), self.entries)

    @property
    def steps(self) -> int | None:
        """A number of steps that always finishes the tree, if each step takes a whole level of a shallow one."""
        return self.capacity.depth if self.batch >= _expandable(self.capacity) // 2 else None

    def entry_limit(self, rules: Rules) -> Array:
        return rules.max_splits + 1

    def first(self, models: int) -> Agenda:
        return Agenda(_above_root(models, self.batch), jnp.zeros(models, jnp.int32), None)

    def next(self, kernels: Kernels, table: SplitTable, agenda: Agenda, rules: Rules, step: Array) -> Agenda:
        def pick(table: SplitTable, first: Array, rules: Rules) -> Array:
            entries = first + jnp.arange(self.batch, dtype=jnp.int32)
            depth = table[entries].depth if self.steps is None else step  # which need not wait for the table
            worthwhile = (depth + 1 < rules.max_depth) & (table.count <= rules.max_splits)
            return jnp.where((entries < table.count) & worthwhile, entries, -1)

        n_expanded = _count_expanded(agenda)
        return Agenda(jax.vmap(pick)(table, n_expanded, rules), n_expanded, None)

    def final_order(self, kernels: Kernels, table: SplitTable, rules: Rules) -> Array:
        """The entries that make the tree, int32[models, splits], followed by -1."""
        entries = jnp.arange(1, self.entries, dtype=jnp.int32)[None]
        return jnp.where(entries < table.count[:, None], entries, -1)


@dataclasses.dataclass(frozen=True)
class Lossguide:
    """Grows ahead, and prunes.

    Each step replays best-first growth over the gains known so far, and expands together what that picks. When it
    picks nothing new, it has picked the tree that splitting one node at a time would give.
    """

    capacity: Capacity
    batch: int
    steps = None

    @property
    def entries(self) -> int:
        return 2 * self.expansions

    @property
    def expansions(self) -> int:
        return min(_expandable(self.capacity), 3 * self.capacity.splits)

    def entry_limit(self, rules: Rules) -> Array:
        return jnp.full_like(rules.max_splits, self.entries)

    def first(self, models: int) -> Agenda:
        expanded = pad_axis(jnp.ones((models, 1), bool), self.entries, axis=1)
        return Agenda(_above_root(models, self.batch), jnp.zeros(models, jnp.int32), expanded)

    def next(self, kernels: Kernels, table: SplitTable, agenda: Agenda, rules: Rules, step: Array) -> Agenda:
        def pick(
            table: SplitTable, order: Array, expanded: Array, n_expanded: Array, rules: Rules
        ) -> tuple[Array, Array]:
            rank = jnp.arange(len(order), dtype=jnp.int32)
            new = (order >= 0) & ~expanded[order] & (table[order].depth + 1 < rules.max_depth)
            new &= rank < rules.max_splits - 1  # the last split's children stay leaves
            place = running_count(new) - 1
            if self.expansions < _expandable(self.capacity):
                # The first new pick is certain, the others are guesses. Guess only with room that the rest cannot need.
                new &= place <= self.expansions - n_expanded - (rules.max_splits - 1 - first_true(new))
            new &= place < self.batch
            entries = jnp.full(self.batch, -1, jnp.int32).at[jnp.where(new, place, self.batch)].set(order, mode="drop")
            return entries, expanded.at[jnp.where(new, order, self.entries)].set(True, mode="drop")

        n_expanded = _count_expanded(agenda)
        order = self.final_order(kernels, table, rules)
        entries, expanded = jax.vmap(pick)(table, order, agenda.expanded, n_expanded, rules)  # type: ignore[arg-type]
        return Agenda(entries, n_expanded, expanded)

    def final_order(self, kernels: Kernels, table: SplitTable, rules: Rules) -> Array:
        children, gains = jax.vmap(lambda table: (table.children(), table[:].gain))(table)
        order = kernels.best_first(children, gains, self.capacity.splits)
        return jnp.where(jnp.arange(order.shape[1], dtype=jnp.int32)[None] < rules.max_splits[:, None], order, -1)


Policy = Depthwise | Lossguide


def choose_policy(capacity: Capacity, lossguide_batch: int, most_batch: int) -> Policy:
    widest_level = max(min(_expandable(capacity) // 2, capacity.splits // 2 + 1), 1)
    batch = min(widest_level, most_batch, WIDEST_BATCH)
    return Lossguide(capacity, min(batch, lossguide_batch)) if capacity.lossguide else Depthwise(capacity, batch)


def _expandable(capacity: Capacity) -> int:
    """The entries of a full tree whose children may split, entry 0 included."""
    return 2 ** (min(capacity.depth, 31) - 1)


def _above_root(models: int, batch: int) -> Array:
    return pad_axis(jnp.zeros((models, 1), jnp.int32), batch, axis=1, fill=-1)


def _count_expanded(agenda: Agenda) -> Array:
    return agenda.n_expanded + (agenda.entries >= 0).sum(axis=1, dtype=jnp.int32)
