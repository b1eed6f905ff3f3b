"""Sends rows of feature values down a model's trees."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jboost._kernels import Backend
from jboost._kernels.interface import Routes
from jboost._kernels.unchecked import made_safe, sum_unchecked_leaves
from jboost._model import Model
from jboost._transforms import fold_lanes


def safe_trees(model: Model) -> tuple[Routes, Array]:
    return made_safe(model._forest.routes, model.leaf_values, model.n_features)


def find_leaves(backend: Backend, table: Any, routes: Routes) -> Array:
    """The node that each row ends in, for sanitized trees [..., nodes], as narrow integers [..., rows]."""
    trees = routes.left.shape[:-1]
    flat = jax.tree.map(lambda x: x.reshape(routes.left.size // routes.left.shape[-1], *x.shape[len(trees) :]), routes)
    find = _fold_rows(fold_lanes(lambda *both: backend.run(lambda kernels, *both: kernels.find_leaves(*both), *both)))
    return find(table, flat).reshape(*trees, table.shape[0])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def sum_leaves(backend: Backend, table: Array, routes: Routes, values: Array, n_rounds: Array) -> Array:
    """What the first rounds add to each row's margin, as [outputs, rows]. Its derivative is by the values alone."""

    def of_models(table: Array, models: tuple[Routes, Array, Array]) -> Array:
        return backend.run(sum_unchecked_leaves, table, *models)

    return _fold_rows(fold_lanes(of_models))(table, jax.tree.map(lambda x: x[None], (routes, values, n_rounds)))[0]


@sum_leaves.defjvp
def _sum_leaves_tangent(backend: Backend, primals: Any, tangents: Any) -> tuple[Array, Array]:
    table, routes, values, n_rounds = primals

    # Walking again in the backward pass saves keeping a leaf for every row and tree.
    @jax.checkpoint
    def of_round(routes: Routes, values: Array) -> Array:
        return jnp.take_along_axis(values, find_leaves(backend, table, routes).astype(jnp.int32), axis=-1).sum(axis=1)

    used = jnp.arange(len(values), dtype=jnp.int32) < n_rounds
    routes, slopes = made_safe(routes, tangents[2], table.shape[1])
    by_round = (routes, jnp.where(used[:, None, None, None], slopes, 0))
    sums = sum_leaves(backend, *primals)
    return sums, lax.scan(lambda total, item: (total + of_round(*item), None), jnp.zeros_like(sums), by_round)[0]


def _fold_rows(function: Any) -> Any:
    """Makes `vmap` over the table alone one call on a longer table. Results have rows on their last axis."""
    folded = custom_vmap(function)

    @folded.def_vmap
    def rule(lanes: int, batched: Any, table: Any, trees: Any) -> tuple[Array, bool]:
        if not isinstance(table, jax.Array) or any(jax.tree.leaves(batched[1])):
            axes = jax.tree.map(lambda has: 0 if has else None, tuple(batched))
            return jax.vmap(function, axes)(table, trees), True
        _, rows, features = table.shape
        result = folded(table.reshape(lanes * rows, features), trees)
        return jnp.moveaxis(result.reshape(*result.shape[:-1], lanes, rows), -2, 0), True

    return lambda table, trees: folded(*lax.stop_gradient((table, trees)))
