"""Sums the leaves of trees that nobody has checked."""

import jax.numpy as jnp
from jax import Array

from jboost._kernels.calls import Out, Word
from jboost._kernels.interface import Kernels, Routes, Table
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tuned import Tuned

FEW_ROWS = 8


def made_safe(routes: Routes, values: Array, n_features: int) -> tuple[Routes, Array]:
    """A node that points outside its tree or the table becomes a leaf of NaN."""
    routes, broken = routes.sanitized(n_features)
    return routes, values * jnp.where(broken, jnp.float32(jnp.nan), jnp.float32(1))


def sum_unchecked_leaves(kernels: Kernels, table: Table, trees: Routes, values: Array, n_rounds: Array) -> Array:
    """As `sum_leaves`. For a few rows on a CPU, checking and packing every node would cost far more than the walk."""
    rows, features = table.shape
    few = isinstance(rows, int) and 0 < rows <= FEW_ROWS and values.size > 0
    if not few or isinstance(table, SparseRows) or not isinstance(kernels, Tuned) or kernels.device.is_gpu:
        return kernels.sum_leaves(table, *made_safe(trees, values, features), n_rounds)
    (models, _, outputs, _, _), set_words = values.shape, trees.categories.shape[-1]
    words: list[Word] = [table, rows, features, *trees[:-1], trees.categories if set_words else 0, set_words]
    words += [values, n_rounds, Out((models, outputs, rows), jnp.float32), *values.shape]
    return kernels.device.run("sum_unchecked_leaves", words, lambda _: [])[0]
