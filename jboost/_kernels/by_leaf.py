"""Exact sums over the rows of each leaf, on any devices and under any transformation. Their tangents are float sums."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from jboost._distributed.layout import WHOLE, Layout
from jboost._jax.transforms import fold_batch, with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.leaf_sums import leaf_sums
from jboost._kernels.moments import Moments, Terms, moments, products, row_columns
from jboost._kernels.tables import Table, table_specs
from jboost._numerics.exact import power_of_two


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def sums_by_leaf(backend: Backend, layout: Layout, nodes: int, values: Array, leaves: Array) -> Array:
    """[trees, channels, nodes], from values [trees, channels, rows] and int32 leaves [trees, rows]."""
    in_shards = layout.map(_run(backend, leaf_sums, nodes, layout), (layout.spec(2), layout.spec(1)), WHOLE)
    return fold_batch(lambda _, by_tree: in_shards(*by_tree))((), (values, leaves))


@sums_by_leaf.defjvp
def _sums_tangent(backend: Backend, layout: Layout, nodes: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    changes = jax.vmap(lambda x, leaves: jax.ops.segment_sum(x.T, leaves, nodes).T)(tangents[0], primals[1])
    return sums_by_leaf(backend, layout, nodes, *primals), changes


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def moments_by_leaf(
    backend: Backend, layout: Layout, table: Table, terms: Terms, leaves: Array, grad: Array, hess: Array
) -> Moments:
    in_shards = layout.map(_run(backend, moments, layout), _specs(table, layout), WHOLE)
    return fold_batch(lambda table, by_tree: in_shards(table, *by_tree))(table, (terms, leaves, grad, hess))


@moments_by_leaf.defjvp
def _moments_tangent(backend: Backend, layout: Layout, primals: Any, tangents: Any) -> tuple[Moments, Moments]:
    def of_tree(table: Table, terms: Terms, leaves: Array, grad: Array, hess: Array, powers: Array) -> Array:
        columns = row_columns(table, terms, leaves, grad, hess) * power_of_two(-powers)[leaves]
        return jax.ops.segment_sum(products(columns), leaves, len(powers))

    def in_shard(*arrays: Any) -> Array:
        return layout.sum(jax.vmap(of_tree, (None, 0, 0, 0, 0, 0))(*arrays))

    def in_floats(*arrays: Any) -> Moments:
        specs = *_specs(arrays[0], layout), WHOLE
        return found._replace(sums=layout.map(in_shard, specs, WHOLE)(*arrays, found.powers))

    found = moments_by_leaf(backend, layout, *primals)
    return found, jax.jvp(in_floats, primals, tangents)[1]


def _specs(table: Table, layout: Layout) -> tuple[Any, ...]:
    return table_specs(table, layout), WHOLE, *[layout.spec(1)] * 3


def _run(backend: Backend, operation: Callable[..., Any], *static: Any) -> Callable[..., Any]:
    return with_64_bits(functools.partial(backend.run, functools.partial(operation, *static)))
