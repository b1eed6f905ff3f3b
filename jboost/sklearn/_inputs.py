"""Reads the tables and the evaluation sets that the estimators are given."""

from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from jboost._data.arrays import as_array
from jboost._data.tables import Encoded
from jboost._tables.frames import as_frame, check_indexes
from jboost._train.evaluation import EvalSet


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


def eval_entries(eval_set: Any, **extras: Sequence[Any] | None) -> list[tuple[Any, ...]]:
    """List each evaluation set as a tuple of its X, its y, and its entry in each of the extra lists."""
    pairs = [] if eval_set is None else eval_set
    if not isinstance(pairs, list | tuple) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        raise TypeError("eval_set must be a list of pairs, as in eval_set=[(X_valid, y_valid)]")
    for name, values in extras.items():
        if values is not None and len(values) != len(pairs):
            raise ValueError(f"{name} has {len(values)} entries, but must have one for each of {len(pairs)} sets")
    columns = ([None] * len(pairs) if values is None else values for values in extras.values())
    return [(*pair, *own) for pair, *own in zip(pairs, *columns)]


def as_eval_set(number: int, X: Any, y: Any, weights: Any, margins: Any) -> EvalSet:
    """Check the evaluation set that has this place in `eval_set`."""
    check_indexes(f"validation_{number}'s ", X=X, y=y, sample_weight=weights, base_margin=margins)
    return EvalSet(as_table(X), y, weights, margins)
