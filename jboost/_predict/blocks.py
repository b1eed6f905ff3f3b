"""Works through a table a block of rows at a time, so that memory stays bounded."""

from collections.abc import Callable

import numpy as np
from jax import Array

from jboost._transforms import in_batches


def by_blocks(function: Callable[[Array], Array], table: Array, most_rows: int) -> Array:
    """Applies a function of float32[rows, features], whose result has rows first."""
    return in_batches(function, table, max(most_rows, 1))


def dense_rows(table: Array, rows: np.ndarray) -> Array:
    """Some rows of a table as float32[rows, features]."""
    return table[rows]
