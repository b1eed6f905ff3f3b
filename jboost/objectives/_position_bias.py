"""How much more often rows are clicked for their position alone, which is their place in their query's rows.

Hu, Wang, Peng and Li, "Unbiased LambdaMART", 2019.
"""

import jax.numpy as jnp
from jax import Array

from jboost._distributed.layout import Layout
from jboost._kernels.backend import Backend
from jboost._kernels.leaf_sums import sums_by_leaf

TRACKED_POSITIONS = 32  # where pairs are drawn
LEAST = 1e-16  # a smaller bias or loss is no evidence


def trust_in(biases: Array, positions: Array) -> Array:
    """1 over each row's biases, or 0 where they are not tracked."""
    own = biases.at[positions].get(mode="fill", fill_value=0)
    return jnp.where(own >= LEAST, 1 / jnp.maximum(own, LEAST), 0)


def next_biases(biases: Array, losses: Array, positions: Array, norm: Array | float, backend: Backend) -> Array:
    """Each position's loss over the first one's, drawn towards 1 by the norm."""
    tracked = len(biases)
    sums = sums_by_leaf(backend, Layout((0,)), tracked + 1, losses.T[None], jnp.minimum(positions, tracked)[None])
    sums = sums[0, :, :tracked].T
    is_known = (sums[:1] >= LEAST) & (sums > 0)
    ratios = jnp.where(is_known, sums, 1) / jnp.where(is_known, sums[:1], 1)
    return jnp.where(is_known, ratios ** (1 / (1 + norm)), jnp.where(sums[:1] >= LEAST, 0, biases))
