"""Sends rows down trees. Results have `rows` places, at least one for each real row, and 0 in the others."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._kernels.routes import PackedRoutes, Routes, made_safe, next_nodes
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import GRID_LIMIT, Device, Gpu, Launch, ceil_div
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import TILE, BinMatrix, Table, has_byte_tiles, index_dtype, matrix_argument, true_size

FEW_ROWS = 8


def find_leaves(device: Device, table: BinMatrix | Table, trees: PackedRoutes, rows: int) -> Array:
    """The leaf that each row reaches in each of [trees, nodes], as narrow integers [trees, rows]."""
    n_trees, nodes = trees.shape
    dtype = index_dtype(nodes)
    if not device.is_native:
        return lax.map(lambda tree: _leaves(table, tree, rows).astype(dtype), trees)
    if rows == 0 or n_trees == 0:
        return jnp.zeros((n_trees, rows), dtype)
    one_tile = table.shape[1] <= TILE
    kernel = "walking.find_leaves_staged" if one_tile and has_byte_tiles(table) else "walking.find_leaves"
    return device.run(
        "find_leaves",
        lambda _: [Launch(kernel, (ceil_div(rows, 256), min(n_trees, GRID_LIMIT)), 256)],
        matrix=matrix_argument(table, by_column=device.is_gpu and not one_tile),
        forest=trees.forest_argument(),
        leaves=Out((n_trees, rows), dtype),
        item_size=dtype.itemsize,
        trees=n_trees,
        rows=rows,
    )["leaves"]


def sum_leaves(device: Device, table: Table, trees: PackedRoutes, values: Array, n_rounds: Array, rows: int) -> Array:
    """Adds up the values that rows reach in each model's first rounds, in order, as [models, outputs, rows].

    The trees and their values are [models, rounds, outputs, parallel trees, nodes].
    """
    if not device.is_native:
        return jax.vmap(jax.vmap(functools.partial(_sum_of_output, table, rows), (1, 1, None)))(trees, values, n_rounds)
    (models, rounds, outputs, parallel, _), features = values.shape, table.shape[1]
    if rows == 0 or values.size == 0:
        return jnp.zeros((models, outputs, rows), jnp.float32)
    is_dense = not isinstance(table, SparseRows)

    def launches(gpu: Gpu) -> list[Launch]:
        sums = min(models * outputs, GRID_LIMIT)
        for threads in (256, 128, 64) if is_dense and rows * models * outputs > 128 * gpu.processors else ():
            if (staged_bytes := threads * features * 4) <= 2**16:
                return [Launch("walking.sum_leaves_staged", (ceil_div(rows, threads), sums), threads, staged_bytes)]
        warps = ceil_div(rounds * parallel, ceil_div(rounds * parallel, 32))
        return [Launch("walking.sum_leaves", (ceil_div(rows, 32), sums), 32 * warps)]

    return device.run(
        "sum_leaves",
        launches,
        matrix=matrix_argument(table),
        forest=trees.forest_argument(),
        values=values,
        n_rounds=n_rounds,
        sums=Out((models, outputs, rows), jnp.float32),
        models=models,
        rounds=rounds,
        outputs=outputs,
        parallel=parallel,
        rows=rows,
    )["sums"]


def sum_unchecked_leaves(device: Device, table: Table, trees: Routes, values: Array, n_rounds: Array) -> Array:
    """As `sum_leaves`, for trees that nobody has sanitized, and a table without padding.

    For a few rows on a CPU, checking and packing every node would cost far more than the walk.
    """
    rows, features = table.shape
    few = isinstance(rows, int) and 0 < rows <= FEW_ROWS and values.size > 0
    if not few or isinstance(table, SparseRows) or not device.is_native or device.is_gpu:
        trees, values = made_safe(trees, values, features)
        return sum_leaves(device, table, trees.packed(), values, n_rounds, rows)
    models, rounds, outputs, parallel, nodes = values.shape
    *arrays, (_, categories) = trees._asdict().items()
    return device.run(
        "sum_unchecked_leaves",
        table=table,
        rows=rows,
        features=features,
        **dict(arrays),
        sets=dict(bits=categories, bitset_words=categories.shape[-1]),
        values=values,
        n_rounds=n_rounds,
        sums=Out((models, outputs, rows), jnp.float32),
        models=models,
        rounds=rounds,
        outputs=outputs,
        parallel=parallel,
        nodes=nodes,
    )["sums"]


def _sum_of_output(table: Table, rows: int, trees: PackedRoutes, values: Array, n_rounds: Array) -> Array:
    rounds, parallel = values.shape[:2]
    used = jnp.arange(rounds * parallel, dtype=jnp.int32) // parallel < n_rounds

    def add_tree(sums: Array, item: Any) -> tuple[Array, None]:
        tree, values, used = item
        return sums + jnp.where(used, values[_leaves(table, tree, rows)], 0), None

    in_order = jax.tree.map(lambda x: x.reshape(rounds * parallel, *x.shape[2:]), (trees, values))
    return _without_padding(table, lax.scan(add_tree, jnp.zeros(rows, jnp.float32), (*in_order, used))[0])


def _leaves(table: BinMatrix | Table, tree: PackedRoutes, rows: int) -> Array:
    routes = tree.unpacked(over_bins=isinstance(table, BinMatrix))

    def descend(node: Array) -> Array:
        return jnp.where(routes.left[node] >= 0, next_nodes(table, routes, node), node)

    return _without_padding(
        table, lax.while_loop(lambda node: (routes.left[node] >= 0).any(), descend, jnp.zeros(rows, jnp.int32))
    )


def _without_padding(table: BinMatrix | Table, by_row: Array) -> Array:
    if isinstance(table, Array | np.ndarray):  # its number of rows may be symbolic
        return by_row
    return jnp.where(lax.iota(jnp.int32, len(by_row)) < true_size(table)[0], by_row, 0)
