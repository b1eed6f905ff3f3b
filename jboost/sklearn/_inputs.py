"""Reads the tables and the evaluation sets that the estimators are given."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from jboost._data.arrays import as_array
from jboost._data.tables import Encoded
from jboost._tables.containers import refuse_container
from jboost._tables.frames import as_frame
from jboost._tables.names import is_records


def as_table(X: Any) -> Any:
    """Check a table, with scikit-learn's messages if it is an array on the host. A series becomes one column."""
    if isinstance(frame := None if type(X) is np.ndarray else as_frame(X, "X"), nw.Series):
        table = frame.to_frame().to_native()
    elif isinstance(X, Encoded) or frame is not None:
        table = X
    elif sparse.issparse(X):
        table = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    else:
        table = X if type(X) is np.ndarray else as_array(X, "X")
        if isinstance(table, np.ndarray):
            table = check_array(table, dtype=None, ensure_all_finite=False)
    if len(table.shape) != 2:
        raise ValueError(f"X must be [rows, features], but has shape {table.shape}")
    return table


def split_off(X: Any, column: str) -> tuple[Any, Any]:
    """Return a frame, or rows as dicts, without a column, and that column's values, or None if it is not there."""
    if is_records(X) and isinstance(X, Mapping):
        return {name: x for name, x in X.items() if name != column}, X.get(column)
    if is_records(X):
        rows, values = zip(*(split_off(row, column) for row in X))
        return list(rows), None if any(value is None for value in values) else list(values)
    if isinstance(frame := as_frame(X, "X"), nw.DataFrame) and column in frame.columns:
        return frame.drop(column).to_native(), frame[column].to_native()
    return X, None


def either(**spellings: Any) -> Any:
    """Return the value of an argument that has two names, of which at most one may be given."""
    given = [value for value in spellings.values() if value is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(spellings)} are two names of one argument; give one")
    return given[0] if given else None


def eval_entries(eval_set: Any, **extras: Sequence[Any] | None) -> list[tuple[Any, ...]]:
    """List each evaluation set as a tuple of its X, its y, and its entry in each of the extra lists."""
    pairs = [] if eval_set is None else eval_set
    if not isinstance(pairs, list | tuple) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        for given in pairs if isinstance(pairs, list | tuple) else [pairs]:
            refuse_container(given, "An evaluation set")
        raise TypeError("eval_set must be a list of pairs, as in eval_set=[(X_valid, y_valid)]")
    for name, values in extras.items():
        if values is not None and len(values) != len(pairs):
            raise ValueError(f"{name} has {len(values)} entries, but must have one for each of {len(pairs)} sets")
    columns = ([None] * len(pairs) if values is None else values for values in extras.values())
    return [(*pair, *own) for pair, *own in zip(pairs, *columns)]
