"""The sums of a model with linear leaves. The kernels find the leaves, and JAX evaluates them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._kernels.backend import Backend
from jboost._kernels.tables import Table
from jboost._model.linear import LinearLeaves
from jboost._model.model import Model
from jboost._predict.blocks import by_blocks
from jboost._predict.walk import leaves_of, safe_trees

CELLS_AT_ONCE = 2**22


def linear_sums(model: Model, table: Table, n_rounds: Array, backend: Backend) -> Array:
    """What the first rounds add to each row's margin, as [outputs, rows]."""
    (routes, values), sizes = safe_trees(model), model._sizes
    trees = jax.tree.map(
        lambda x: x.swapaxes(1, 2).reshape(sizes.rounds * sizes.parallel, sizes.outputs, *x.shape[3:]),
        (routes.packed(), values, model._linear),
    )
    used = jnp.arange(sizes.rounds * sizes.parallel, dtype=jnp.int32) // sizes.parallel < n_rounds

    def of_block(block: Array) -> Array:
        def add(sums: Array, item: Any) -> tuple[Array, None]:
            routes, values, linear, used = item
            leaves = leaves_of(backend, block, routes).astype(jnp.int32)
            return sums + jnp.where(
                used, jax.vmap(LinearLeaves.at, (0, 0, 0, None))(linear, leaves, values, block), 0
            ), None

        return lax.scan(add, jnp.zeros((sizes.outputs, block.shape[0]), jnp.float32), (*trees, used))[0].T

    return by_blocks(of_block, table, CELLS_AT_ONCE // (sizes.outputs * model.n_features)).T
