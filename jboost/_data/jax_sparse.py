"""Turns JAX's sparse matrices into `SparseRows`. Kernels trust the indices, so they are checked here."""

import sys
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._common.arrays import pad_axis
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, enforce, require
from jboost._jax.transforms import any_in_batch
from jboost._kernels.backend import Backend, choose_backend
from jboost._kernels.sort import sort_by_key
from jboost._kernels.sparse import SparseRows
from jboost._tables.sparse import check_entries, owners


def from_jax_sparse(X: Any, name: str) -> SparseRows:
    """Convert a BCOO or BCSR matrix, sorting its indices and summing repeated entries."""
    formats = sys.modules["jax.experimental.sparse"]
    if not isinstance(X, formats.BCOO | formats.BCSR):
        raise TypeError(f"{name} is a {type(X).__name__}, but JAX's sparse matrices must be BCOO or BCSR")
    if isinstance(X, formats.BCOO) and X.n_sparse != 2:
        X = X.update_layout(n_batch=0, n_dense=0)
    indptr = X.indptr if isinstance(X, formats.BCSR) else None
    expected = (X.data.size, 2) if indptr is None else (X.data.size,)
    if X.data.ndim != 1 or X.indices.shape != expected or (indptr is not None and indptr.shape != (X.shape[0] + 1,)):
        raise ValueError(f"{name} has arrays that do not fit its shape {X.shape}. Use jax.vmap for a stack of them.")
    check_entries(X.data.size, name)
    table, report = _put_in_order(X.data, X.indices, indptr, tuple(X.shape), name, choose_backend("auto", X.data))
    return enforce(report, table)


@bounded_jit(static_argnames=("shape", "name", "backend"))
def _put_in_order(
    values: Array, indices: Array, indptr: Array | None, shape: tuple[int, int], name: str, backend: Backend
) -> tuple[SparseRows, Report]:
    (rows, features), report = shape, Report()
    values = lax.stop_gradient(values if values.dtype.itemsize >= 4 else values.astype(jnp.float32))
    if indptr is None:
        row, column = _narrowed(indices[:, 0]), _narrowed(indices[:, 1])
    else:
        starts = _narrowed(indptr)
        sound = jnp.append(starts[0] == 0, starts[1:] >= starts[:-1]) & (starts <= len(values))
        report = require(sound, starts, f"{name}.indptr must rise from 0 to at most nse, but holds {{value}}")
        row, column = owners(starts, len(values)), _narrowed(indices)
        values = jnp.where(row < rows, values, 0)
    row_fits, column_fits = (row >= 0) & (row < rows), (column >= 0) & (column < features)
    inside = row_fits & column_fits
    # JAX fills up a matrix with zeros whose indices are out of range.
    message = f"{name} has shape {shape}, but its entry {{index}} has the index {{value}}"
    report += require(inside | (values == 0), jnp.where(row_fits, column, row), message)
    capacity = max(len(values), 1)
    row = pad_axis(jnp.where(inside, row, rows), capacity, fill=rows)
    column, values = pad_axis(jnp.where(inside, column, 0), capacity), pad_axis(values, capacity)

    def sort_and_sum() -> tuple[Array, Array, Array]:
        _, order = sort_by_key(backend, column.astype(jnp.uint32))
        _, order = sort_by_key(backend, row[order].astype(jnp.uint32), order)
        by_row, by_column = row[order], column[order]
        is_new = (by_row[1:] != by_row[:-1]) | (by_column[1:] != by_column[:-1])
        place = jnp.pad(jnp.cumsum(is_new, dtype=jnp.int32), (1, 0))
        sums = jax.ops.segment_sum(values[order], place, capacity)
        return jnp.full_like(row, rows).at[place].set(by_row), jnp.zeros_like(column).at[place].set(by_column), sums

    in_order = (row[1:] > row[:-1]) | ((row[1:] == row[:-1]) & (column[1:] > column[:-1])) | (row[1:] == rows)
    row, column, values = lax.cond(any_in_batch(~in_order.all()), sort_and_sum, lambda: (row, column, values))
    starts = jnp.searchsorted(row, lax.iota(jnp.int32, rows + 1)).astype(jnp.int32)
    return SparseRows(starts, column, values, jnp.zeros(features, jnp.float32)), report


def _narrowed(indices: Array) -> Array:
    """Convert indices to int32, so that one that does not fit stays out of range."""
    narrow = indices.astype(jnp.int32)
    return jnp.where(narrow.astype(indices.dtype) == indices, narrow, -1)
