"""A margin is the sum of a row's leaf values, plus the intercept or its base margin."""

import jax.numpy as jnp
from jax import Array, lax

from jboost._numerics.exact import unfused


def add_intercept(sums: Array, intercept: Array, base_margin: Array | None) -> Array:
    """Turn the trees' sums into margins [outputs, rows]. The intercept comes last, so it cannot swamp small leaves."""
    return sums + (intercept[:, None] if base_margin is None else base_margin)


def add_trees(sums: Array, values: Array, leaves: Array) -> Array:
    """Add a round's [outputs, parallel] trees one after another, as `predict` does, so that both give the same bits."""
    # Without the barrier, XLA works out a leaf's value again for each of its rows. That of jax 0.10 does so anyway.
    values = lax.optimization_barrier(unfused(values))
    steps = jnp.take_along_axis(values, leaves.astype(jnp.int32), axis=-1, mode="promise_in_bounds")
    if steps.shape[1] == 1:
        return sums + steps[:, 0]
    return lax.scan(lambda sums, step: (sums + step, None), sums, steps.swapaxes(0, 1))[0]
