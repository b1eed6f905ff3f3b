"""Sends rows down trees. Results have `rows` places, at least one for each real row, and 0 in the others."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._forest.ensemble import Ensemble, FlatIndex
from jboost._forest.nodes import PackedRoutes, Routes
from jboost._kernels.ensembles import values_at_leaves
from jboost._kernels.routes import forest_argument, next_nodes, sets_argument
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import GRID_LIMIT, Device, Gpu, Launch, ceil_div
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import TILE, BinMatrix, Table, has_byte_tiles, index_dtype, matrix_argument, true_size

FEW_ROWS = 8


def find_leaves(
    device: Device, table: BinMatrix | Table, trees: PackedRoutes, flat: FlatIndex | None = None, *, rows: int
) -> Array:
    """Find the leaf that each row reaches in each of [trees, nodes], as narrow integers [trees, rows].

    With a `flat` index, the trees are those of one compact forest.
    """
    *shape, nodes = trees.shape if flat is None else flat.tree_shape
    n_trees, dtype = math.prod(shape), index_dtype(nodes)
    if rows == 0 or n_trees == 0:
        return jnp.zeros((n_trees, rows), dtype)
    if not device.is_native and flat is None:
        return lax.map(lambda tree: _leaves(table, tree, rows).astype(dtype), trees)
    if not device.is_native:
        forest = Ensemble(trees, jnp.zeros((1, len(trees.nodes)), jnp.float32), None, flat)
        rounds = lax.iota(jnp.int32, shape[0])
        by_round = lax.map(lambda round: _leaves_of_round(table, forest.padded(round[None]), rows), rounds)
        return by_round.reshape(n_trees, rows).astype(dtype)
    one_tile = table.shape[1] <= TILE
    kernel = "walking.find_leaves_staged" if one_tile and has_byte_tiles(table) else "walking.find_leaves"
    launch = Launch(kernel, (ceil_div(rows, 256), min(n_trees, GRID_LIMIT)), 256)
    matrix = matrix_argument(table, by_column=device.is_gpu and not one_tile)
    columns = table.columns if has_byte_tiles(table) and not device.is_gpu else None  # type: ignore[union-attr]
    return device.run(
        "find_leaves",
        [launch],
        matrix=matrix,
        columns=columns,
        forest=forest_argument(trees, flat),
        trees=n_trees,
        rows=rows,
        leaves=Out(dtype),
        item_size=dtype.itemsize,
    )["leaves"]


def sum_leaves(device: Device, table: BinMatrix | Table, trees: Ensemble, n_rounds: Array, rows: int) -> Array:
    """Add up the values that rows reach in each model's first rounds, in order, as [models, outputs, rows].

    The trees have an axis of models in front. Routes that are not packed are checked here.
    """
    (rounds, groups, parallel, nodes), models, outputs = trees.tree_shape, len(trees.values), trees.outputs
    if trees.flat is not None and models > 1:  # the kernels take one compact forest at a time
        one_by_one = jax.tree.map(lambda x: x[:, None], (trees, n_rounds))
        return lax.map(lambda model: sum_leaves(device, table, *model, rows=rows)[0], one_by_one)  # type: ignore[misc]
    if _are_few_unchecked(device, table, trees, rows):
        return _sum_unchecked_leaves(device, table, trees, n_rounds)
    trees = trees.packed(table.shape[1])
    if not device.is_native:
        return jax.vmap(functools.partial(_sum_of_model, table, rows))(trees, n_rounds)
    if rows == 0 or trees.values.size == 0:
        return jnp.zeros((models, outputs, rows), jnp.float32)
    launches = _plan_sums(device.gpu, table, trees, rows) if device.is_gpu else []
    block_rows = launches[-1].threads if len(launches) == 2 else 0  # only staged sums take two launches
    return device.run(
        "sum_leaves",
        launches,
        trees,
        matrix=matrix_argument(table),
        forest=forest_argument(trees.routes, trees.flat),
        n_rounds=n_rounds,
        rounds=rounds,
        outputs=outputs,
        parallel=parallel,
        rows=rows,
        groups=groups,
        output_stride=parallel * nodes if trees.flat is None else trees.values.shape[-1],
        steps=Out() if block_rows else None,
        n_steps=math.prod(trees.routes.shape) + models * rounds * groups * parallel,
        block_rows=block_rows,
    )["sums"]


def _plan_sums(gpu: Gpu, table: BinMatrix | Table, trees: Ensemble, rows: int) -> list[Launch]:
    """Choose the CUDA kernels that add up leaves. Many rows of a narrow table are staged in shared memory."""
    (rounds, groups, parallel, nodes), models, outputs = trees.tree_shape, len(trees.values), trees.outputs
    if groups != outputs or trees.linear is not None or isinstance(table, BinMatrix):
        sums = min(models * groups * ceil_div(outputs // groups, 8), GRID_LIMIT)
        return [Launch("walking.sum_any_leaves", (ceil_div(rows, 256), sums), 256)]
    sums, features = min(models * outputs, GRID_LIMIT), table.shape[1]
    is_many = not isinstance(table, SparseRows) and rows * models * outputs > 128 * gpu.processors
    for threads in (512, 256, 128) if is_many and not trees.routes.categories.shape[-1] else ():
        if (staged := threads * (1 + features) * 4 + 32 * nodes) <= gpu.shared_bytes // 2:  # its rows, and four trees
            write_steps = Launch("staged_sums.write_steps", (models * rounds * groups * parallel,), 128, 4 * nodes)
            return [write_steps, Launch("staged_sums.staged_sums", (ceil_div(rows, threads), sums), threads, staged)]
    for threads in (256, 128, 64) if is_many else ():
        if (staged := threads * features * 4) <= 2**16:
            return [Launch("walking.sum_leaves_staged", (ceil_div(rows, threads), sums), threads, staged)]
    warps = ceil_div(rounds * parallel, ceil_div(rounds * parallel, 32))
    return [Launch("walking.sum_leaves", (ceil_div(rows, 32), sums), 32 * warps)]


def _are_few_unchecked(device: Device, table: BinMatrix | Table, trees: Ensemble, rows: int) -> bool:
    """Tell whether a CPU has so few rows to walk that to check and pack every node would cost far more."""
    is_few = isinstance(rows, int) and 0 < rows <= FEW_ROWS
    is_exact = is_few and isinstance(table, Array | np.ndarray) and rows == len(table)
    is_plain = isinstance(trees.routes, Routes) and trees.tree_shape[1] == trees.outputs and not trees.linear
    return is_exact and is_plain and trees.values.size > 0 and device.is_native and not device.is_gpu


def _sum_unchecked_leaves(device: Device, table: Any, trees: Ensemble, n_rounds: Array) -> Array:
    rounds, outputs, parallel, nodes = trees.tree_shape
    return device.run(
        "sum_unchecked_leaves",
        [],
        trees.routes,
        table=table,
        values=trees.values,
        n_rounds=n_rounds,
        starts=trees.flat and trees.flat.starts,
        rounds=rounds,
        outputs=outputs,
        parallel=parallel,
        nodes=nodes,
        sets=sets_argument(trees.routes.categories, trees.flat),
    )["sums"]


def _sum_of_model(table: Any, rows: int, trees: Ensemble, n_rounds: Array) -> Array:
    def add_round(sums: Array, round: Array) -> tuple[Array, None]:
        def add_tree(sums: Array, tree: Ensemble) -> tuple[Array, None]:
            leaves = _leaves_of_round(table, jax.tree.map(lambda x: x[None], tree), rows)
            return sums + jnp.where(round < n_rounds, values_at_leaves(tree, leaves, table)[:, 0], 0), None

        parallel = jax.tree.map(lambda x: x[0].swapaxes(0, 1)[:, :, None], trees.padded(round[None]))
        return lax.scan(add_tree, sums, parallel)[0], None

    sums = jnp.zeros((trees.outputs, rows), jnp.float32)
    if rounds := trees.tree_shape[0]:
        sums = lax.scan(add_round, sums, lax.iota(jnp.int32, rounds))[0]
    return _without_padding(table, sums)


def _leaves_of_round(table: Any, trees: Ensemble, rows: int) -> Array:
    """Walk a padded forest of one round, to leaves of [groups, parallel trees, rows]."""
    return jax.vmap(jax.vmap(lambda routes: _leaves(table, routes, rows)))(jax.tree.map(lambda x: x[0], trees.routes))


def _leaves(table: BinMatrix | Table, tree: PackedRoutes, rows: int) -> Array:
    routes = tree.unpacked(over_bins=isinstance(table, BinMatrix))

    def descend(node: Array) -> Array:
        return jnp.where(routes.left[node] >= 0, next_nodes(table, routes, node), node)

    leaves = lax.while_loop(lambda node: (routes.left[node] >= 0).any(), descend, jnp.zeros(rows, jnp.int32))
    return _without_padding(table, leaves)


def _without_padding(table: BinMatrix | Table, by_row: Array) -> Array:
    if isinstance(table, Array | np.ndarray):  # its number of rows may be symbolic
        return by_row
    return jnp.where(lax.broadcasted_iota(jnp.int32, by_row.shape, by_row.ndim - 1) < true_size(table)[0], by_row, 0)
