"""Works through a table a block of rows at a time, so that memory stays bounded."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._data.sparse_input import take_rows
from jboost._kernels.interface import Table
from jboost._kernels.sparse import SparseRows
from jboost._transforms import in_batches


def by_blocks(function: Callable[[Array], Array], table: Table, most_rows: int) -> Array:
    """Applies a function of float32[rows, features], whose result has rows first."""
    rows, most_rows = table.shape[0], max(most_rows, 1)
    if not isinstance(table, SparseRows):
        return in_batches(function, table, most_rows)
    if rows <= most_rows:
        return function(table.dense(0, rows))
    blocks = -(-rows // most_rows)
    size = -(-rows // blocks)
    results = lax.map(lambda first: function(table.dense(first, size)), size * jnp.arange(blocks, dtype=jnp.int32))
    return results.reshape(blocks * size, *results.shape[2:])[:rows]


def dense_rows(table: Table, rows: np.ndarray) -> Array:
    """Some rows of a table as float32[rows, features]."""
    return take_rows(table, rows).dense(0, len(rows)) if isinstance(table, SparseRows) else table[rows]
