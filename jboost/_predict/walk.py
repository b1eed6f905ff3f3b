"""Sends rows of feature values down a model's trees."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jboost._jax.transforms import fold_batch, pad_axis
from jboost._kernels.backend import Backend
from jboost._kernels.routes import PackedRoutes, Routes, made_safe
from jboost._kernels.walking import find_leaves, sum_unchecked_leaves
from jboost._model.model import Model


def safe_trees(model: Model) -> tuple[Routes, Array]:
    return made_safe(model._forest.routes, model.leaf_values, model.n_features)


def leaves_of(backend: Backend, table: Any, routes: PackedRoutes, rows: int | None = None) -> Array:
    """The node that each row ends in, for trees [..., nodes], as narrow integers [..., rows]."""
    trees = routes.shape[:-1]
    flat = jax.tree.map(lambda x: x.reshape(math.prod(trees), *x.shape[len(trees) :]), routes)

    def find(table: Any, flat: PackedRoutes) -> Array:
        length = table.shape[0] if rows is None or isinstance(table, Array) else rows
        return backend.run(functools.partial(find_leaves, rows=length), table, flat)

    leaves = fold_rows(fold_batch(find))(table, flat)
    leaves = leaves if rows is None or leaves.shape[1] == rows else pad_axis(leaves, rows, axis=1)
    return leaves.reshape(*trees, leaves.shape[1])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def sums_of(backend: Backend, table: Array, routes: Routes, values: Array, n_rounds: Array) -> Array:
    """What the first rounds add to each row's margin, as [outputs, rows]. Its derivative is by the values alone."""

    def of_models(table: Array, models: tuple[Routes, Array, Array]) -> Array:
        return backend.run(sum_unchecked_leaves, table, *models)

    return fold_rows(fold_batch(of_models))(table, jax.tree.map(lambda x: x[None], (routes, values, n_rounds)))[0]


@sums_of.defjvp
def _sum_leaves_tangent(backend: Backend, primals: Any, tangents: Any) -> tuple[Array, Array]:
    table, routes, values, n_rounds = primals

    # Walking again in the backward pass saves keeping a leaf for every row and tree.
    @jax.checkpoint
    def of_round(routes: Routes, values: Array) -> Array:
        return jnp.take_along_axis(values, leaves_of(backend, table, routes.packed()).astype(jnp.int32), axis=-1).sum(
            axis=1
        )

    used = jnp.arange(len(values), dtype=jnp.int32) < n_rounds
    routes, changes = made_safe(routes, tangents[2], table.shape[1])
    by_round = (routes, jnp.where(used[:, None, None, None], changes, 0))
    sums = sums_of(backend, *primals)
    return sums, lax.scan(lambda total, item: (total + of_round(*item), None), jnp.zeros_like(sums), by_round)[0]


def fold_rows(function: Any) -> Any:
    """Makes `vmap` over the table alone one call on a longer table. Results have rows on their last axis."""
    folded = custom_vmap(function)

    @folded.def_vmap
    def rule(batch_size: int, batched: Any, table: Any, trees: Any) -> tuple[Array, bool]:
        if not isinstance(table, jax.Array) or any(jax.tree.leaves(batched[1])):
            axes = jax.tree.map(lambda has: 0 if has else None, tuple(batched))
            return jax.vmap(function, axes)(table, trees), True
        _, rows, features = table.shape
        result = folded(table.reshape(batch_size * rows, features), trees)
        return jnp.moveaxis(result.reshape(*result.shape[:-1], batch_size, rows), -2, 0), True

    return lambda table, trees: folded(*lax.stop_gradient((table, trees)))
