"""Position bias: how much more often a row is clicked only because of its place among its query's rows.

Hu, Wang, Peng and Li, "Unbiased LambdaMART", 2019.
"""

import jax.numpy as jnp
from jax import Array

from jboost._distributed.layout import Layout
from jboost._kernels.backend import Backend
from jboost._kernels.leaf_sums import sums_by_leaf

TRACKED_POSITIONS = 32  # how many positions have a bias if the pairs are drawn at random
LEAST = 1e-16  # a smaller bias or loss is no evidence


def trust_in(biases: Array, positions: Array) -> Array:
    """Compute the inverse of each row's biases, or 0 for a position that is not tracked."""
    own = biases.at[positions].get(mode="fill", fill_value=0)
    return jnp.where(own >= LEAST, 1 / jnp.maximum(own, LEAST), 0)


def next_biases(biases: Array, losses: Array, positions: Array, norm: Array | float, backend: Backend) -> Array:
    """Estimate each position's biases as its loss over the first position's. A larger `norm` draws them towards 1."""
    tracked = len(biases)
    sums = sums_by_leaf(backend, Layout((0,)), tracked + 1, losses.T[None], jnp.minimum(positions, tracked)[None])
    sums = sums[0, :, :tracked].T
    is_known = (sums[:1] >= LEAST) & (sums > 0)
    ratios = jnp.where(is_known, sums, 1) / jnp.where(is_known, sums[:1], 1)
    return jnp.where(is_known, ratios ** (1 / (1 + norm)), jnp.where(sums[:1] >= LEAST, 0, biases))
