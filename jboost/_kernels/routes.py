"""Decides which way a row goes at a split. This is the reference of `goes_right` in native/matrix.h."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jboost._forest.ensemble import FlatIndex
from jboost._forest.nodes import PackedRoutes, Routes
from jboost._kernels.tables import BinMatrix, Table, canonical, read_values
from jboost._numerics.segments import positions


def forest_argument(routes: PackedRoutes, flat: FlatIndex | None = None) -> dict[str, Any]:
    """Make the struct `Forest` of native/walking.h."""
    nodes = routes.shape[-1] if flat is None else flat.tree_shape[-1]
    sets = sets_argument(routes.categories, flat)
    return dict(routes=routes.nodes, sets=sets, nodes=nodes, starts=flat and flat.starts)


def sets_argument(categories: Array, flat: FlatIndex | None) -> dict[str, Any]:
    """Make the struct `CategorySets` of native/matrix.h."""
    if flat is None or not flat.bitset_words:
        return dict(bits=categories, bitset_words=categories.shape[-1], pool=None, pool_words=0)
    return dict(bits=categories, bitset_words=flat.bitset_words, pool=flat.pool, pool_words=flat.pool.shape[-1])


def goes_right(values: Array, routes: Routes, at: Array | None = None, missing_bin: Array | None = None) -> Array:
    """Decide whether each value goes right at the node that it is `at`, in the `routes` of one tree.

    Without `at`, the values are [nodes, rows]. They are bins if `missing_bin` is given, and otherwise floats.
    """
    at = positions(routes.feature)[:, None] if at is None else at
    right = (canonical(values) if missing_bin is None else values) >= routes.threshold[at]
    if bitset_words := routes.categories.shape[-1]:
        category = values.astype(jnp.int32)
        bit = routes.categories[at, category // 32] >> (category % 32).astype(jnp.uint32) & 1
        right = jnp.where(routes.categorical[at], (values >= 0) & (values < 32 * bitset_words) & (bit == 1), right)
    is_missing = jnp.isnan(values) if missing_bin is None else values == missing_bin
    return jnp.where(is_missing, ~routes.missing_left[at], right)


def next_nodes(table: BinMatrix | Table, routes: Routes, at: Array) -> Array:
    """Find the node to which each of the first rows goes from the node that it is `at`."""
    feature = routes.feature[at]
    missing_bin = table.n_bins[feature] if isinstance(table, BinMatrix) else None
    return routes.left[at] + goes_right(read_values(table, feature), routes, at, missing_bin).astype(jnp.int32)
