"""Dense tables as the kernels see them, and any table as a `Matrix`.

Arrays have a capacity, which is compiled, and may end in padding. `size` says how many rows and features are real.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray, static
from jboost._distributed.layout import WHOLE, Layout
from jboost._jax.transforms import pytree
from jboost._kernels.runtime.declarations import structs
from jboost._kernels.sparse import SparseBins, SparseRows

TILE = 32  # features that lie side by side: one row of a tile of bytes is one sector of GPU memory
# A partition reads one column. Up to this width, a second copy by column repays its memory.
WIDEST_WITH_COLUMNS = 128
NO_VALUE = np.uint32(2**32 - 1)
FLOAT32 = np.finfo(np.float32)


def canonical(x: Array) -> Array:
    """Bring feature values into the form that is compared: never subnormal, and always below infinity."""
    return jnp.where(jnp.abs(x) < FLOAT32.tiny, 0, jnp.minimum(x, FLOAT32.max))


def index_dtype(count: int) -> np.dtype:
    """Choose the narrowest type that can number `count` things."""
    return np.dtype(np.uint8 if count <= 2**8 else np.uint16 if count <= 2**16 else np.int32)


@pytree
class PaddedRows:
    """A dense table of values whose size is traced."""

    values: AnyArray  # float32[rows * features]: the real rows without gaps between them, and then junk
    size: AnyArray  # int32[2]
    shape: tuple[int, int] = static()


@pytree
class DenseBins:
    """A table of bins. A feature's values take bins [0, n_bins), and its missing values, if any, take the next."""

    tiles: Array  # uint8 or uint16 [tiles, rows, TILE]
    columns: Array | None  # the same as [features, rows], where a second copy pays
    edges: Array  # float32[features, bins]: the value at which each bin begins, and infinity after the last
    n_bins: Array  # int32[features]
    n_categories: Array  # int32[features]: 0 for a numeric feature. Each category has a bin.
    offsets: Array  # int32[features + 1]: where each feature's cells begin in a histogram
    size: Array  # int32[2]
    n_cells: int = static()  # the capacity of a histogram, at least offsets[-1]
    bitset_words: int = static()  # enough uint32 to give each category of any feature a bit

    @property
    def shape(self) -> tuple[int, int]:
        return self.tiles.shape[-2], self.n_bins.shape[-1]


BinMatrix = DenseBins | SparseBins
DenseTable = Array | PaddedRows
Table = DenseTable | SparseRows


def true_size(table: BinMatrix | Table) -> Any:
    """Return how many of a table's rows and features are real, as int32[2]."""
    is_exact = isinstance(table, Array | np.ndarray) or table.size is None
    return np.array(table.shape, np.int32) if is_exact else table.size


def gather_rows(table: DenseTable, rows: Array) -> Array:
    """Gather some rows of a dense table as float32[len(rows), features], with zeros as padding."""
    if not isinstance(table, PaddedRows):
        return jnp.asarray(table)[rows]
    row, feature = rows[:, None], jnp.arange(table.shape[1], dtype=jnp.int32)[None]
    return jnp.where((row < table.size[0]) & (feature < table.size[1]), table.values[row * table.size[1] + feature], 0)


def as_matrix(table: DenseTable) -> Array:
    if isinstance(table, PaddedRows):
        return gather_rows(table, lax.iota(jnp.int32, table.shape[0]))
    return jnp.asarray(table)


def has_byte_tiles(table: BinMatrix | Table) -> bool:
    return isinstance(table, DenseBins) and table.tiles.dtype == jnp.uint8


def matrix_argument(table: BinMatrix | Table, by_column: bool = False) -> dict[str, Any]:
    """Make the struct `Matrix` of native/matrix.h."""
    own: dict[str, Any]
    if isinstance(table, SparseBins):
        own = dict(starts=table.starts, keys=table.cells, absent=table.absent, offsets=table.offsets)
    elif isinstance(table, SparseRows):
        own = dict(data=table.values, starts=table.starts, keys=table.columns, absent=table.absent)
    elif isinstance(table, DenseBins):
        strides = dict(tile_stride=TILE * table.shape[0], feature_stride=1, row_stride=TILE)
        own = dict(strides, data=table.tiles, item_size=table.tiles.dtype.itemsize)
        if by_column and table.columns is not None:
            own |= dict(data=table.columns, feature_stride=table.shape[0], row_stride=1)
    else:
        own = dict(data=table.values if isinstance(table, PaddedRows) else table)
    return dict.fromkeys(field.name for field in structs()["Matrix"]) | dict(size=true_size(table), item_size=4) | own


def read_values(table: BinMatrix | Table, features: Array) -> Array:
    """Read the value, or the bin, of int32[rows, ...] features in each of the first rows."""
    row = lax.broadcasted_iota(jnp.int32, features.shape, 0)
    if isinstance(table, DenseBins):
        return table.tiles[features // TILE, row, features % TILE].astype(jnp.int32)
    return table.read(row, features) if isinstance(table, SparseBins | SparseRows) else as_matrix(table)[row, features]


def table_specs(table: BinMatrix | Table, layout: Layout) -> Any:
    """Say how `Layout.map` is to divide each of a table's arrays."""
    rows: Any = layout.spec()
    if isinstance(table, DenseBins):
        divided: Any = dict(tiles=layout.spec(1), columns=None if table.columns is None else layout.spec(1))
    elif isinstance(table, SparseBins):
        divided = dict(starts=rows, cells=rows)
    elif isinstance(table, SparseRows):
        divided = dict(starts=rows, columns=rows, values=rows)
    else:
        return rows
    return dataclasses.replace(jax.tree.map(lambda _: WHOLE, table), **divided)
