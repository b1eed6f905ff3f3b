"""The rows that a tree sees, and the columns that a node may split on."""

import jax.numpy as jnp
from jax import Array

from jboost._kernels.interface import Kernels
from jboost._random import Purpose, draw, uniform


def sample_rows(grad: Array, hess: Array, seeds: Array, subsample: Array) -> tuple[Array, Array]:
    """Zeroes the gradient pairs, [models, rows], of the rows that each model's tree leaves out."""
    rows = jnp.arange(grad.shape[1], dtype=jnp.int32)[None]
    kept = (uniform(draw(draw(seeds, Purpose.ROWS)[:, None], rows)) < subsample).astype(jnp.float32)
    return grad * kept, hess * kept


def sample_columns(
    kernels: Kernels, seeds: Array, counts: Array, depth: Array, path: Array, live: Array, n_features: int
) -> Array:
    """bool[models, nodes, features]: a sample of the level's columns, which are a sample of the tree's."""
    by_tree, by_level = draw(seeds, Purpose.TREE_COLUMNS)[:, None], draw(seeds, Purpose.LEVEL_COLUMNS)[:, None]
    stages = jnp.stack([jnp.broadcast_to(by_tree, path.shape), draw(by_level, depth), path], axis=-1)
    counts = jnp.where(live[..., None], counts[:, None], 0)
    return kernels.draw_columns(stages.reshape(-1, 3), counts.reshape(-1, 3), n_features).reshape(*path.shape, -1)
