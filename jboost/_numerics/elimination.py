"""Solves small symmetric systems, in plain operations that round alike in any batch and need no library."""

import jax.numpy as jnp
from jax import Array, lax

from jboost._numerics.exact import unfused


def solve(matrix: Array, right: Array, floors: Array) -> tuple[Array, Array]:
    """Solve a linear system by Gauss-Jordan elimination, and return the solution and the pivots.

    An unknown whose pivot is not above its floor adds nothing to those before it, and is 0.
    """

    def eliminate(rows: Array, turn: Array) -> tuple[Array, Array]:
        pivot = rows[turn, turn]
        is_kept = pivot > floors[turn]
        own = jnp.where(is_kept, rows[turn] / jnp.where(is_kept, pivot, 1), 0)
        return (rows - unfused(rows[:, turn, None] * unfused(own)[None])).at[turn].set(own), pivot

    turns = jnp.arange(len(right), dtype=jnp.int32)
    rows, pivots = lax.scan(eliminate, jnp.concatenate([matrix, right[:, None]], axis=1), turns)
    return rows[:, -1], pivots
