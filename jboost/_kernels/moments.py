"""Finds the sums that a linear leaf is fitted from. Each leaf has a fixed point of its own.

A row counts if it has a gradient or a Hessian, and all of its leaf's features are finite.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._distributed.layout import WHOLE, Layout
from jboost._kernels.backend import Backend
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._kernels.tables import Table, matrix_argument, read_values, table_specs
from jboost._numerics.exact import exponent, power_of_two, times_power_of_two

VECTOR = 8  # a row of moments is padded to a multiple of this, as in native/moments.h


class Terms(NamedTuple):
    """The features that each linear leaf uses, as [trees, nodes, terms]."""

    feature: Array  # int32, followed by -1
    origin: Array  # float32: near the leaf's values


class Moments(NamedTuple):
    """Each leaf's sums of products of z = (1, values - origins) with its gradients and Hessians.

    Gradients, Hessians and each term are divided by a power of two that bounds them.
    """

    sums: Array  # float32[trees, nodes, terms + 2, terms + 1]: the rows of hess * z z', and last grad * z
    powers: Array  # int32[trees, nodes, terms + 2]: of the gradients, the Hessians and each term
    counts: Array  # int32[trees, nodes]: the number of rows


def _moments(
    device: Device, layout: Layout, table: Table, terms: Terms, leaves: Array, grad: Array, hess: Array
) -> Moments:
    """Sum one shard's moments, and add up the shards."""
    (trees, nodes, n_terms), rows = terms.feature.shape, leaves.shape[1]
    if device.is_native:
        launch = Launch("moments.gather_terms", (ceil_div(rows, 256), trees), 256)
        found = device.run(
            "gather_terms", [launch], terms, matrix=matrix_argument(table), leaves=leaves, grad=grad, hess=hess
        )
        columns, largest, counts = found["columns"], found["largest"], found["counts"]
    else:
        columns = jax.vmap(functools.partial(row_columns, table))(terms, leaves, grad, hess)
        bits = jnp.abs(columns).view(jnp.int32)
        largest = jnp.maximum(jax.vmap(functools.partial(jax.ops.segment_max, num_segments=nodes))(bits, leaves), 0)
        counts = _by_leaf((bits[..., :2] != 0).any(axis=-1).astype(jnp.int32), leaves, nodes)
    counts = layout.sum(counts)
    powers = jnp.clip(exponent(layout.max(largest).view(jnp.float32)) + 1, -126, 126)
    bits = 58 - (32 - lax.clz(counts))  # what a product may take, so that a leaf's sum cannot overflow
    if device.is_native:
        launch = Launch("moments.sum_products", (min(ceil_div(rows, 8), 32 * device.gpu.processors), trees), 256)
        width = ceil_div(n_terms + 1, VECTOR) * VECTOR
        whole = device.run(
            "sum_products",
            [launch],
            terms,
            leaves=leaves,
            columns=columns,
            factors=power_of_two(-powers),
            bits=bits,
            width=width,
        )["sums"][..., : n_terms + 1]
    else:
        by_row = jax.vmap(lambda x, leaves: x[leaves])
        scaled = (columns * by_row(power_of_two(-powers), leaves)).astype(jnp.float64)
        unit = by_row(power_of_two(bits), leaves).astype(jnp.float64)[..., None, None]
        whole = _by_leaf((products(scaled) * unit).astype(jnp.int64), leaves, nodes)
    sums = times_power_of_two(layout.sum(whole), -bits[..., None, None])
    # Kernels fill only the lower triangle.
    row, column = jnp.indices(sums.shape, jnp.int32)[2:]
    mirrored = jnp.concatenate([sums[..., :-1, :].swapaxes(2, 3), sums[..., -1:, :]], axis=2)
    return Moments(jnp.where(column <= row, sums, mirrored), powers, counts)


def row_columns(table: Table, terms: Terms, leaves: Array, grad: Array, hess: Array) -> Array:
    """Gather one tree's gradients, Hessians and terms as [rows, 2 + terms], with zeros for rows that do not count."""
    feature = terms.feature[leaves]
    values = jnp.where(feature >= 0, read_values(table, jnp.maximum(feature, 0)) - terms.origin[leaves], 0)
    counts = jnp.isfinite(values).all(axis=1) & ((grad != 0) | (hess != 0))
    return jnp.where(counts[:, None], jnp.concatenate([grad[:, None], hess[:, None], values], axis=1), 0)


def products(columns: Array) -> Array:
    """Multiply out each row's part in the moments."""
    grad, hess = columns[..., :1], columns[..., 1:2]
    z = jnp.concatenate([jnp.ones_like(grad), columns[..., 2:]], axis=-1)
    return jnp.concatenate([hess * z, grad], axis=-1)[..., None] * z[..., None, :]


def _by_leaf(values: Array, leaves: Array, nodes: int) -> Array:
    return jax.vmap(functools.partial(jax.ops.segment_sum, num_segments=nodes))(values, leaves)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def moments_by_leaf(
    backend: Backend, layout: Layout, table: Table, terms: Terms, leaves: Array, grad: Array, hess: Array
) -> Moments:
    """Sum the moments of each leaf over all shards, from int32 leaves and gradients of [trees, rows]."""
    return backend.run_on_shards(_moments, layout, _specs(table, layout), (table,), (terms, leaves, grad, hess))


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
