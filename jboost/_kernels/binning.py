"""Turns a dense table into bins."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jboost._common.arrays import pad_axis
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import GRID_LIMIT, Device, Launch, ceil_div
from jboost._kernels.tables import (
    TILE,
    WIDEST_WITH_COLUMNS,
    DenseTable,
    as_matrix,
    canonical,
    matrix_argument,
    true_size,
)


def assign_bins(
    device: Device, table: DenseTable, edges: Array, n_bins: Array, n_categories: Array, rows: int, dtype: DTypeLike
) -> tuple[Array, Array | None]:
    """Make the tiles and columns of `DenseBins` with a capacity of this many `rows`, padded with zeros.

    A number's bin is the last of its feature's `edges` that it reaches, and a category's is its code.
    """
    features = len(edges)
    tiles, has_columns = ceil_div(features, TILE), features <= WIDEST_WITH_COLUMNS
    if not device.is_native:
        values, size = real_values(table, (rows, features)), true_size(table)
        bins = jax.vmap(_bins_of_column, (1, 0, 0, 0))(values, edges, n_bins, n_categories)
        feature, row = jnp.indices(bins.shape, jnp.int32)
        columns = jnp.where((row < size[0]) & (feature < size[1]), bins, 0).astype(dtype)
        by_tile = pad_axis(columns, tiles * TILE).reshape(tiles, TILE, rows).swapaxes(1, 2)
        return by_tile, columns if has_columns else None
    launches = [over_tiles("binning.assign_bins", rows, features)]
    launches += [Launch("binning.write_columns", (ceil_div(rows, 256), tiles), 256)] if has_columns else []
    result = device.run(
        "assign_bins",
        launches,
        table=matrix_argument(table),
        edges=edges,
        n_bins=n_bins,
        n_categories=n_categories,
        rows=rows,
        tiles=Out(dtype),
        columns=Out(dtype) if has_columns else None,
        item_size=np.dtype(dtype).itemsize,
        n_tiles=tiles,
    )
    return result["tiles"], result.get("columns")


def over_tiles(kernel: str, rows: int, features: int) -> Launch:
    """Launch a kernel that passes over a dense table, a tile of features to each block."""
    grid = ceil_div(rows, 1024), min(ceil_div(features, TILE), GRID_LIMIT)
    return Launch(kernel, grid, 512, blocks_per_processor=12)


def real_values(table: DenseTable, shape: tuple[int, int]) -> Array:
    """Return a table's canonical values in the given shape, with zeros as padding."""
    return canonical(pad_axis(pad_axis(as_matrix(table), shape[0]), shape[1], axis=1))


def is_missing(values: Array, n_categories: Array) -> Array:
    """Mark the missing values: NaN, and any code that is not a category."""
    return (values != values) | ((n_categories > 0) & ((values < 0) | (values >= n_categories.astype(jnp.float32))))


def _bins_of_column(column: Array, edges: Array, n_bins: Array, n_categories: Array) -> Array:
    numeric = jnp.searchsorted(edges, column, side="right").astype(jnp.int32) - 1
    bins = jnp.where(n_categories > 0, column.astype(jnp.int32), numeric)
    return jnp.where(is_missing(column, n_categories), n_bins, bins)
