"""Which slot of the histogram pool each node gets."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Placement(NamedTuple):
    """For both children of each expanded split: [models, batch, 2]."""

    slot: Array  # int32, or -1 where there is no child
    sibling: Array  # int32: the slot to subtract, or -1 for a child that is summed from its rows


@dataclasses.dataclass(frozen=True)
class PoolPlan:
    """The smaller child is summed into a fresh slot. The other is its parent less that, in the parent's slot.

    When the slots run out, children get scratch slots that last one step, and their own children are both summed.
    """

    kept: int
    scratch: int

    @classmethod
    def within(cls, slots: int, expansions: int, batch: int) -> "PoolPlan":
        return cls(expansions, 0) if expansions <= slots else cls(max(slots - 2 * batch, 1), 2 * batch)

    def place(self, entries: Array, n_expanded: Array, parent_slots: Array, sizes: Array) -> Placement:
        turn = jnp.arange(entries.shape[1], dtype=jnp.int32)[None]
        fresh, inherited = n_expanded[:, None] + turn, parent_slots
        if self.scratch:
            fresh = jnp.where(fresh < self.kept, fresh, self.kept + 2 * turn)
            inherited = jnp.where(parent_slots >= 0, parent_slots, self.kept + 2 * turn + 1)
        left_is_small = (sizes[..., 0] <= sizes[..., 1]) | (entries == 0)
        small = jnp.stack([left_is_small, ~left_is_small], axis=-1)
        exists = jnp.stack([entries >= 0, entries > 0], axis=-1)
        slot = jnp.where(exists, jnp.where(small, fresh[..., None], inherited[..., None]), -1)
        return Placement(slot, jnp.where(~small & (parent_slots >= 0)[..., None], fresh[..., None], -1))

    def to_sum(self, placement: Placement, children: Array) -> tuple[Array, Array]:
        """The nodes whose histograms come from their rows, or -1, and their slots."""
        summed = (placement.slot >= 0) & (placement.sibling < 0)
        nodes, slots = jnp.where(summed, children, -1), jnp.where(summed, placement.slot, -1)
        if self.scratch:
            return nodes.reshape(len(nodes), -1), slots.reshape(len(nodes), -1)
        return jnp.maximum(nodes[..., 0], nodes[..., 1]), jnp.maximum(slots[..., 0], slots[..., 1])

    def lasting(self, slots: Array) -> Array:
        """Forgets the scratch slots."""
        return jnp.where(slots < self.kept, slots, -1) if self.scratch else slots
