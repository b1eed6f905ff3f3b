"""Sends rows down trees. Results have `rows` places, at least one for each real row, and 0 in the others."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._kernels.ensembles import Ensemble
from jboost._kernels.routes import PackedRoutes, Routes, next_nodes
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import GRID_LIMIT, Device, Gpu, Launch, ceil_div
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import TILE, BinMatrix, Table, has_byte_tiles, index_dtype, matrix_argument, true_size

FEW_ROWS = 8
STAGED_THREADS = (512, 256, 128)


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
        columns=table.columns if has_byte_tiles(table) and not device.is_gpu else None,  # type: ignore[union-attr]
        forest=trees.forest_argument(),
        leaves=Out((n_trees, rows), dtype),
        item_size=dtype.itemsize,
        trees=n_trees,
        rows=rows,
    )["leaves"]


def sum_leaves(device: Device, table: BinMatrix | Table, trees: Ensemble, n_rounds: Array, rows: int) -> Array:
    """Adds up the values that rows reach in each model's first rounds, in order, as [models, outputs, rows].

    The trees have an axis of models in front. Routes that are not packed are checked here.
    """
    (models, rounds, outputs, parallel, nodes), features = trees.values.shape, table.shape[1]
    if _are_few_unchecked(device, table, trees, rows):
        return _sum_unchecked_leaves(device, table, trees.routes, trees.values, n_rounds)
    trees = trees.packed(features)
    groups, linear = trees.routes.shape[2], trees.linear
    if not device.is_native:
        return jax.vmap(functools.partial(_sum_of_model, table, rows))(trees, n_rounds)
    if rows == 0 or trees.values.size == 0:
        return jnp.zeros((models, outputs, rows), jnp.float32)
    is_plain = groups == outputs and linear is None and not isinstance(table, BinMatrix)
    is_many = not isinstance(table, SparseRows) and rows * models * outputs > 128 * device.gpu.processors

    def stage(threads: int) -> int:
        """The bytes of a block's rows, and of four trees."""
        return threads * (1 + features) * 4 + 32 * nodes

    fitting = (threads for threads in STAGED_THREADS if stage(threads) <= device.gpu.shared_bytes // 2)
    block = next(fitting, 0) if is_plain and is_many and not trees.routes.categories.shape[-1] else 0
    n_trees = models * rounds * groups * parallel

    def launches(gpu: Gpu) -> list[Launch]:
        if not is_plain:
            sums = min(models * groups * ceil_div(outputs // groups, 8), GRID_LIMIT)
            return [Launch("walking.sum_any_leaves", (ceil_div(rows, 256), sums), 256)]
        sums = min(models * outputs, GRID_LIMIT)
        if block:
            write_steps = Launch("staged_sums.write_steps", (n_trees,), 128, 4 * nodes)
            return [write_steps, Launch("staged_sums.staged_sums", (ceil_div(rows, block), sums), block, stage(block))]
        for threads in (256, 128, 64) if is_many else ():
            if (staged_bytes := threads * features * 4) <= 2**16:
                return [Launch("walking.sum_leaves_staged", (ceil_div(rows, threads), sums), threads, staged_bytes)]
        warps = ceil_div(rounds * parallel, ceil_div(rounds * parallel, 32))
        return [Launch("walking.sum_leaves", (ceil_div(rows, 32), sums), 32 * warps)]

    return device.run(
        "sum_leaves",
        launches,
        matrix=matrix_argument(table),
        forest=trees.routes.forest_argument(),
        values=trees.values,
        linear=linear and vars(linear) | dict(terms=linear.feature.shape[-1]),
        n_rounds=n_rounds,
        sums=Out((models, outputs, rows), jnp.float32),
        models=models,
        rounds=rounds,
        outputs=outputs,
        parallel=parallel,
        rows=rows,
        groups=groups,
        steps=Out((n_trees, nodes + 1), jnp.int64) if block else None,
        block_rows=block,
    )["sums"]


def _are_few_unchecked(device: Device, table: BinMatrix | Table, trees: Ensemble, rows: int) -> bool:
    """For a few rows on a CPU, checking and packing every node would cost far more than the walk."""
    is_few = (
        isinstance(rows, int) and 0 < rows <= FEW_ROWS and isinstance(table, Array | np.ndarray) and rows == len(table)
    )
    is_plain = isinstance(trees.routes, Routes) and trees.routes.left.shape == trees.values.shape and not trees.linear
    return is_few and is_plain and trees.values.size > 0 and device.is_native and not device.is_gpu


def _sum_unchecked_leaves(device: Device, table: Any, trees: Routes, values: Array, n_rounds: Array) -> Array:
    rows, features = table.shape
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


def _sum_of_model(table: Any, rows: int, trees: Ensemble, n_rounds: Array) -> Array:
    rounds, outputs, parallel, _ = trees.values.shape
    used = jnp.arange(rounds * parallel, dtype=jnp.int32) // parallel < n_rounds

    def add_tree(sums: Array, item: tuple[Ensemble, Array]) -> tuple[Array, None]:
        leaves = jax.vmap(jax.vmap(lambda routes: _leaves(table, routes, rows)))(item[0].routes)
        return sums + jnp.where(item[1], item[0].at_leaves(leaves, table)[:, 0], 0), None

    in_order = jax.tree.map(lambda x: x.swapaxes(1, 2).reshape(len(used), x.shape[1], 1, *x.shape[3:]), trees)
    return _without_padding(table, lax.scan(add_tree, jnp.zeros((outputs, rows), jnp.float32), (in_order, used))[0])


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
    return jnp.where(lax.broadcasted_iota(jnp.int32, by_row.shape, by_row.ndim - 1) < true_size(table)[0], by_row, 0)
