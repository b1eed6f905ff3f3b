"""Which slot of the histogram pool each node gets."""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Placement(NamedTuple):
    """For both children of each expanded split: [models, batch, 2]."""

    node: Array  # int32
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

    def place(
        self, entries: Array, n_expanded: Array, parent_slots: Array, sizes: Array
    ) -> tuple[Placement, Array, Array]:
        """Also returns the nodes whose histograms come from their rows, or -1, and their slots."""
        turn = jnp.arange(entries.shape[1], dtype=jnp.int32)[None]
        fresh, inherited = n_expanded[:, None] + turn, parent_slots
        if self.scratch:
            fresh = jnp.where(fresh < self.kept, fresh, self.kept + 2 * turn)
            inherited = jnp.where(parent_slots >= 0, parent_slots, self.kept + 2 * turn + 1)
        smaller = 2 * entries + ((sizes[..., 0] > sizes[..., 1]) & (entries > 0)).astype(jnp.int32)
        # The histogram waits for these, so XLA should fuse nothing else into them.
        smaller, fresh = lax.optimization_barrier(tuple(jnp.where(entries >= 0, x, -1) for x in (smaller, fresh)))
        side = jnp.arange(2, dtype=jnp.int32)[None, None]
        node = smaller[..., None] & ~1 | side
        small, exists = node == smaller[..., None], (node >= 0) & (node != 1)  # the root has no sibling
        slot = jnp.where(exists, jnp.where(small, fresh[..., None], inherited[..., None]), -1)
        sibling = jnp.where(~small & (parent_slots >= 0)[..., None], fresh[..., None], -1)
        if not self.scratch:
            return Placement(node, slot, sibling), smaller, fresh
        nodes, slots = (jnp.where(exists & (sibling < 0), x, -1).reshape(len(x), -1) for x in (node, slot))
        return Placement(node, slot, sibling), nodes, slots

    def lasting(self, slots: Array) -> Array:
        """Forgets the scratch slots."""
        return jnp.where(slots < self.kept, slots, -1) if self.scratch else slots
