"""The tables and evaluation sets that the estimators are given."""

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
    """Arrays on the host get scikit-learn's checks and messages. A series is one column."""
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
    """For each evaluation set: X, y, and its entry of each of the extras."""
    pairs = [] if eval_set is None else eval_set
    if not isinstance(pairs, list | tuple) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        raise TypeError("eval_set must be a list of pairs, as in eval_set=[(X_valid, y_valid)]")
    for name, values in extras.items():
        if values is not None and len(values) != len(pairs):
            raise ValueError(f"{name} has {len(values)} entries, but must have one for each of {len(pairs)} sets")
    return [
        (X, y, *(None if values is None else values[i] for values in extras.values())) for i, (X, y) in enumerate(pairs)
    ]


def as_eval_sets(eval_set: Any, weights: Any, margins: Any, read_labels: Any = lambda y: y) -> list[EvalSet]:
    entries = eval_entries(eval_set, sample_weight_eval_set=weights, base_margin_eval_set=margins)
    for i, (X, y, weight, margin) in enumerate(entries):
        check_indexes(f"validation_{i}'s ", X=X, y=y, sample_weight=weight, base_margin=margin)
    return [EvalSet(as_table(X), read_labels(y), weight, margin) for X, y, weight, margin in entries]
