"""How a row passes a split. This is the reference of `goes_right` in native/matrix.h."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jboost._forest.ensemble import FlatIndex
from jboost._forest.nodes import PackedRoutes, Routes
from jboost._kernels.sparse import SparseBins
from jboost._kernels.tables import TILE, BinMatrix, Table, canonical, read_values


def forest_argument(routes: PackedRoutes, flat: FlatIndex | None = None) -> dict[str, Any]:
    """Make the struct `Forest` of native/walking.h."""
    nodes = routes.shape[-1] if flat is None else flat.tree_shape[-1]
    return dict(
        routes=routes.nodes, sets=sets_argument(routes.categories, flat), nodes=nodes, starts=flat and flat.starts
    )


def sets_argument(categories: Array, flat: FlatIndex | None) -> dict[str, Any]:
    """Make the struct `CategorySets` of native/matrix.h."""
    if flat is None or not flat.bitset_words:
        return dict(bits=categories, bitset_words=categories.shape[-1], pool=None, pool_words=0)
    return dict(bits=categories, bitset_words=flat.bitset_words, pool=flat.pool, pool_words=flat.pool.shape[-1])


def next_nodes(table: BinMatrix | Table, routes: Routes, at: Array) -> Array:
    """Find the node to which each of the first rows goes from the node that it is `at`."""
    row, feature = jnp.arange(at.shape[0], dtype=jnp.int32), routes.feature[at]
    if isinstance(table, BinMatrix):
        if isinstance(table, SparseBins):
            value = table.read(row, feature)
        else:
            value = table.tiles[feature // TILE, row, feature % TILE].astype(jnp.int32)
        missing = value == table.n_bins[feature]
    else:
        value = canonical(read_values(table, feature))
        missing = jnp.isnan(value)
    right = value >= routes.threshold[at]
    if bitset_words := routes.categories.shape[-1]:
        category = value.astype(jnp.int32)
        bit = routes.categories[at, category // 32] >> (category % 32).astype(jnp.uint32) & 1
        right = jnp.where(routes.categorical[at], (value >= 0) & (value < 32 * bitset_words) & (bit == 1), right)
    return routes.left[at] + jnp.where(missing, ~routes.missing_left[at], right).astype(jnp.int32)
