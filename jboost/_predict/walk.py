"""Sends rows of feature values down a model's trees."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jboost._common.arrays import pad_axis
from jboost._forest.ensemble import Ensemble, FlatIndex
from jboost._forest.nodes import PackedRoutes
from jboost._jax.transforms import merge_batch
from jboost._kernels.backend import Backend
from jboost._kernels.ensembles import values_at_leaves
from jboost._kernels.walking import find_leaves, sum_leaves


def leaves_of(
    backend: Backend, table: Any, routes: PackedRoutes, rows: int | None = None, flat: FlatIndex | None = None
) -> Array:
    """Find the node that each row ends in, for trees [..., nodes] or flat ones, as narrow integers [..., rows]."""
    trees = routes.shape[:-1] if flat is None else flat.tree_shape[:-1]

    def find(table: Any, routes: PackedRoutes, flat: FlatIndex | None) -> Array:
        return backend.run(functools.partial(find_leaves, rows=_length(table, rows)), table, routes, flat)

    if flat is None:  # under `vmap`, all models' trees make one longer list
        listed = jax.tree.map(lambda x: x.reshape(math.prod(trees), *x.shape[len(trees) :]), routes)
        leaves = merge_rows(merge_batch(lambda table, listed: find(table, listed, None)))(table, listed)
    else:
        by_model = merge_batch(lambda table, models: lax.map(lambda model: find(table, *model), models))
        leaves = merge_rows(by_model)(table, jax.tree.map(lambda x: x[None], (routes, flat)))[0]
    leaves = _lengthened(leaves, rows)
    return leaves.reshape(*trees, leaves.shape[1])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def sums_of(backend: Backend, rows: int | None, table: Any, trees: Ensemble, n_rounds: Array) -> Array:
    """Sum what the first rounds add to each margin, as [outputs, rows]. The derivative holds the splits fixed."""

    def of_models(table: Any, models: tuple[Ensemble, Array]) -> Array:
        return backend.run(functools.partial(sum_leaves, rows=_length(table, rows)), table, *models)

    one_model = jax.tree.map(lambda x: x[None], (trees, n_rounds))
    return _lengthened(merge_rows(merge_batch(of_models))(table, one_model)[0], rows)


@sums_of.defjvp
def _sum_leaves_tangent(backend: Backend, rows: int | None, primals: Any, tangents: Any) -> tuple[Array, Array]:
    sums, n_rounds = sums_of(backend, rows, *primals), primals[2]

    def in_plain_jax(table: Any, trees: Ensemble) -> Array:
        # Walking again in the backward pass saves keeping a leaf for every row and tree.
        @jax.checkpoint
        def of_round(trees: Ensemble, is_used: Array) -> Array:
            leaves = leaves_of(backend, table, trees.routes, rows)
            return jnp.where(is_used, values_at_leaves(trees, leaves, table).sum(axis=1), 0)

        by_round = trees.packed(table.shape[1]).padded(), jnp.arange(trees.tree_shape[0], dtype=jnp.int32) < n_rounds
        return lax.scan(lambda total, item: (total + of_round(*item), None), jnp.zeros_like(sums), by_round)[0]

    return sums, jax.jvp(in_plain_jax, primals[:2], tangents[:2])[1]


def _length(table: Any, rows: int | None) -> int:
    """Count the rows to walk. An array has its own number, since `merge_rows` may have lengthened it."""
    return table.shape[0] if rows is None or isinstance(table, Array) else rows


def _lengthened(by_row: Array, rows: int | None) -> Array:
    return by_row if rows is None or by_row.shape[1] == rows else pad_axis(by_row, rows, axis=1)


def merge_rows(function: Any) -> Any:
    """Make `vmap` over the table alone one call on a longer table. Results have rows on their last axis."""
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
