"""Opens a user's table: checks its shape and type, and gives it one of the three forms that column steps read."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jboost._common.limits import MAX_ROWS
from jboost._tables.containers import refuse_container
from jboost._tables.frames import as_frame, check_real
from jboost._tables.sparse import is_sparse, open_sparse


def open_table(X: Any, name: str, convert: Callable[[Any], Any] = np.asarray) -> Any:
    """Open a table as an array, a narwhals frame or `SparseRows`. `convert` makes an array, as in `as_array`."""
    if isinstance(X, list | tuple) or hasattr(X, "__array_namespace__"):
        return with_two_axes(as_array(X, name, convert), X, name)
    if is_sparse(X):
        return open_sparse(with_two_axes(X, X, name), name)
    frame = as_frame(X, name)
    return with_two_axes(as_array(X, name, convert) if frame is None else frame, X, name)


def with_two_axes(table: Any, X: Any, name: str) -> Any:
    """Return a table that was made from `X`, after checking that it is [rows, features] and not too long."""
    if len(table.shape) != 2:
        raise ValueError(f"{name} must be [rows, features], but is a {type(X).__name__} of shape {table.shape}")
    if isinstance(table.shape[0], int) and table.shape[0] > MAX_ROWS:
        raise ValueError(f"{name} has {table.shape[0]} rows, but the most is {MAX_ROWS}")
    return table


def as_array(values: Any, name: str, convert: Callable[[Any], Any] = np.asarray) -> Any:
    """Convert values to an array in the precision that they came in. Masked entries become NaN."""
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(np.ma.getmaskarray(values), np.nan, values.data)
    elif type(values) is not np.ndarray:
        refuse_container(values, name)
    is_list = isinstance(values, list | tuple)
    try:
        array = convert(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") if is_list else error from None
    if array.dtype.kind in "mM":
        raise TypeError(f"{name} holds dates or times. Turn them into numbers, such as the days since a start date.")
    check_real(array.dtype, name)
    # In a list that holds strings, NumPy has made strings of the numbers too.
    return np.array(values, object) if is_list and array.dtype.kind in "SU" else array


def holds_objects(table: Any) -> bool:
    """Tell whether a table is an array of strings or of Python's objects."""
    return isinstance(table, np.ndarray) and table.dtype.kind in "OSUT"
