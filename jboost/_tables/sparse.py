"""Sparse tables in CSR form. Kernels trust their indices, so SciPy's matrices are checked here."""

import dataclasses
import functools
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from jboost._common.arrays import AnyArray, array_module, as_single, pad_axis
from jboost._tables.frames import check_real

MAX_ENTRIES = 2**31 - 2**28  # positions are int32, with capacity for padding
MAX_COLUMNS = 2**27


@dataclasses.dataclass(frozen=True, eq=False)
class SparseRows:
    """A sparse table of values. It has a capacity of at least one entry, and what follows the last row's is junk."""

    starts: AnyArray  # int32[rows + 1]: where each row's entries begin
    columns: AnyArray  # int32[entries]: in range, and strictly ascending within a row
    values: AnyArray  # float32[entries]
    absent: AnyArray  # float32[features]: the value of the rows that store nothing
    size: AnyArray | None = None  # int32[2]: the rows and features that are real, unless all are

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts.shape[-1] - 1, self.absent.shape[-1]

    def read(self, row: AnyArray, feature: AnyArray) -> AnyArray:
        """Look up the value of each pair of a row and a feature."""
        place = search_runs(self.columns, self.starts[row], end := self.starts[row + 1], feature, self.shape[1])
        is_stored = (place < end) & (self.columns[place] == feature)
        return array_module(place).where(is_stored, self.values[place], self.absent[feature])

    def dense(self, first: Any, rows: int) -> AnyArray:
        """Expand some rows from `first` on to float32[rows, features]. Rows past the end store nothing."""
        xp, entries = array_module(self, first), min(len(self.values), rows * len(self.absent))
        starts = self.starts[xp.minimum(first + xp.arange(rows + 1, dtype=np.int32), self.shape[0])]
        block = xp.tile(self.absent, (rows, 1))
        if xp is np:
            own = slice(starts[0], starts[-1])
            block[np.repeat(np.arange(rows), np.diff(starts)), self.columns[own]] = self.values[own]
            return block
        places = starts[0] + xp.arange(entries, dtype=np.int32)
        return block.at[owners(starts - starts[0], entries), self.columns[places]].set(self.values[places], mode="drop")


def owners(starts: AnyArray, entries: int) -> AnyArray:
    """Find, in JAX, the run that each position lies in. After the last run's end, the result is the number of runs."""
    jnp = sys.modules["jax.numpy"]
    return jnp.cumsum(jnp.zeros(entries, np.int32).at[starts[1:]].add(1, mode="drop"), dtype=np.int32)


def search_runs(keys: Any, begin: Any, end: Any, wanted: Any, longest: int, side: str = "left") -> AnyArray:
    """Do `searchsorted` in a different ascending run `keys[begin:end]` for each wanted key. Give places in `keys`."""

    def halve(_: Any, bounds: tuple[Any, Any]) -> tuple[Any, Any]:
        low, high = bounds
        middle = low + (high - low) // 2
        key = keys[xp.minimum(middle, len(keys) - 1)]
        before = (low < high) & (key < wanted if side == "left" else key <= wanted)
        return xp.where(before, middle + 1, low), xp.where(before, high, middle)

    if (xp := array_module(keys, begin, end, wanted)) is np:
        return functools.reduce(lambda bounds, _: halve(_, bounds), range(longest.bit_length()), (begin, end))[0]
    return sys.modules["jax.lax"].fori_loop(xp.int32(0), xp.int32(longest.bit_length()), halve, (begin, end))[0]


def entries_by_column(columns: np.ndarray, wanted: Iterable[int]) -> list[np.ndarray]:
    """List, for each wanted column, the positions of its entries among the `columns` of all entries."""
    chosen = np.flatnonzero(np.isin(columns, wanted := list(wanted)))
    order = chosen[np.argsort(columns[chosen], kind="stable")]
    bounds = (np.searchsorted(columns[order], wanted, side) for side in ("left", "right"))
    return [order[first:end] for first, end in zip(*bounds)]


def is_sparse(X: Any) -> bool:
    """Tell whether a table is one of SciPy's or JAX's sparse matrices, or `SparseRows`."""
    # Whoever made such a matrix has imported its module.
    scipy, in_jax = sys.modules.get("scipy.sparse"), sys.modules.get("jax.experimental.sparse")
    is_of_a_library = (scipy and scipy.issparse(X)) or (in_jax and isinstance(X, in_jax.JAXSparse))
    return isinstance(X, SparseRows) or bool(is_of_a_library)


def open_sparse(X: Any, name: str) -> Any:
    """Check a sparse matrix, and turn one of SciPy's into `SparseRows` with its values in their own precision."""
    check_real((X.values if isinstance(X, SparseRows) else X).dtype, name)
    if X.shape[1] > MAX_COLUMNS:
        raise ValueError(f"{name} has {X.shape[1]} columns, but the most is {MAX_COLUMNS}")
    if not hasattr(X, "tocsr"):
        return X
    try:
        matrix = _checked(X if X.format in ("csr", "csc", "bsr", "coo") else X.tocsr()).tocsr()
    except ValueError as error:
        raise ValueError(f"{name} is not a valid sparse matrix of shape {X.shape}: {error}") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    check_entries(end := matrix.nnz, name)
    return SparseRows(matrix.indptr, matrix.indices[:end], matrix.data[:end], np.zeros(X.shape[1], np.float32))


def _checked(X: Any) -> Any:
    """Make a new matrix on the same arrays. SciPy's own routines trust the indices, and its flags may be stale."""
    if X.format == "coo":
        return type(X)((X.data, (X.row, X.col)), shape=X.shape)
    fresh = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
    if (fresh.indptr[1:] < fresh.indptr[:-1]).any():
        raise ValueError("indptr must not decrease")
    fresh.check_format(full_check=True)
    return fresh


def check_entries(count: int, name: str) -> None:
    if count > MAX_ENTRIES:
        raise ValueError(f"{name} stores {count} entries, but the most on one device is {MAX_ENTRIES}")


def as_float32_rows(table: SparseRows) -> SparseRows:
    """Give a sparse table the types that kernels take, and at least one entry."""
    entries = table.columns.astype(np.int32, copy=False), as_single(table.values)
    columns, values = entries if len(table.values) else (pad_axis(x, 1) for x in entries)
    return SparseRows(table.starts.astype(np.int32, copy=False), columns, values, table.absent)


def take_rows(table: SparseRows, rows: Any) -> SparseRows:
    """Pick rows of a sparse table by a slice, a mask or their numbers. The result is on the host."""
    old, columns, values, absent = map(np.asarray, (table.starts, table.columns, table.values, table.absent))
    rows = np.arange(*rows.indices(table.shape[0])) if isinstance(rows, slice) else np.arange(table.shape[0])[rows]
    lengths = old[rows + 1] - old[rows]
    starts = np.pad(np.cumsum(lengths, dtype=np.int64), (1, 0))
    check_entries(int(starts[-1]), "The selection")
    places = np.arange(starts[-1]) + np.repeat(old[rows] - starts[:-1], lengths)
    return SparseRows(starts, columns[places], values[places], absent)
