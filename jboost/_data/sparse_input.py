"""SciPy's and JAX's sparse matrices as `SparseRows`. Kernels trust the indices, so they are checked here."""

import dataclasses
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import pad_axis
from jboost._data.arrays import owned, to_float32
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, enforce, require
from jboost._jax.transforms import any_in_batch, is_traced
from jboost._kernels.backend import Backend, choose_backend
from jboost._kernels.sort import sort_by_key
from jboost._kernels.sparse import SparseRows, owners

MAX_ENTRIES = 2**31 - 2**28  # places are int32, with capacity for padding
MAX_COLUMNS = 2**27


def is_sparse(X: Any) -> bool:
    # Whoever made such a matrix has imported its module.
    scipy, in_jax = sys.modules.get("scipy.sparse"), sys.modules.get("jax.experimental.sparse")
    return bool((scipy and scipy.issparse(X)) or (in_jax and isinstance(X, in_jax.JAXSparse)))


def open_sparse(X: Any, name: str) -> SparseRows:
    """The matrix with sorted indices and repeats summed. Its values keep their precision, and absent is zero."""
    if X.dtype.kind == "c":
        raise TypeError(f"{name} must hold real numbers, but has type {X.dtype}")
    if X.shape[1] > MAX_COLUMNS:
        raise ValueError(f"{name} has {X.shape[1]} columns, but the most is {MAX_COLUMNS}")
    return _from_scipy(X, name) if hasattr(X, "tocsr") else _from_jax(X, name)


def as_float32_rows(table: SparseRows) -> SparseRows:
    """With the types that kernels take, and at least one entry. What is on the host stays there."""
    if isinstance(table.values, jax.Array):
        return dataclasses.replace(table, values=table.values.astype(jnp.float32))
    entries = (owned(table.columns.astype(np.int32, copy=False)), to_float32(table.values))
    columns, values = entries if len(table.values) else (pad_axis(x, 1) for x in entries)
    return SparseRows(owned(table.starts.astype(np.int32, copy=False)), columns, values, table.absent)


def take_rows(table: SparseRows, rows: Any) -> SparseRows:
    if is_traced((table, rows)):
        raise TypeError("Rows of a sparse table can be picked only outside jit, because that changes its size")
    host: Any = jax.device_get(table)
    rows = np.arange(*rows.indices(table.shape[0])) if isinstance(rows, slice) else np.arange(table.shape[0])[rows]
    lengths = host.starts[rows + 1] - host.starts[rows]
    starts = np.pad(np.cumsum(lengths, dtype=np.int64), (1, 0))
    _check_entries(int(starts[-1]), "The selection")
    places = np.arange(starts[-1]) + np.repeat(host.starts[rows] - starts[:-1], lengths)
    return dataclasses.replace(host, starts=starts, columns=host.columns[places], values=host.values[places])


def _check_entries(count: int, name: str) -> None:
    if count > MAX_ENTRIES:
        raise ValueError(f"{name} stores {count} entries, but the most on one device is {MAX_ENTRIES}")


def _from_scipy(X: Any, name: str) -> SparseRows:
    try:
        matrix = _checked(X if X.format in ("csr", "csc", "bsr", "coo") else X.tocsr()).tocsr()
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix of shape {X.shape}: {error}") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    _check_entries(matrix.nnz, name)
    absent: Any = np.zeros(X.shape[1], np.float32)
    return SparseRows(matrix.indptr, matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz], absent)


def _checked(X: Any) -> Any:
    """A new matrix on the same arrays. SciPy's own routines trust the indices, and its flags may be stale."""
    if X.format == "coo":
        return type(X)((X.data, (X.row, X.col)), shape=X.shape)
    fresh = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    if (fresh.indptr[1:] < fresh.indptr[:-1]).any():
        raise ValueError("indptr must not decrease")
    fresh.check_format(full_check=True)
    return fresh


def _from_jax(X: Any, name: str) -> SparseRows:
    formats = sys.modules["jax.experimental.sparse"]
    if not isinstance(X, formats.BCOO | formats.BCSR):
        raise TypeError(f"{name} is a {type(X).__name__}, but JAX's sparse matrices must be BCOO or BCSR")
    if isinstance(X, formats.BCOO) and X.n_sparse != 2:
        X = X.update_layout(n_batch=0, n_dense=0)
    indptr = X.indptr if isinstance(X, formats.BCSR) else None
    expected = (X.data.size, 2) if indptr is None else (X.data.size,)
    if X.data.ndim != 1 or X.indices.shape != expected or (indptr is not None and indptr.shape != (X.shape[0] + 1,)):
        raise ValueError(f"{name} has arrays that do not fit its shape {X.shape}. Use jax.vmap for a stack of them.")
    _check_entries(X.data.size, name)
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
    """As int32, where an index that does not fit stays out of range."""
    narrow = indices.astype(jnp.int32)
    return jnp.where(narrow.astype(indices.dtype) == indices, narrow, -1)
