"""Rows as dicts by column, as a service gets them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jboost._base.columns import column_name
from jboost._data.by_column import in_training_order
from jboost._data.schema import Schema


def is_records(X: Any) -> bool:
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, Mapping) and not hasattr(first, "shape")  # one of SciPy's sparse formats is a dict too


def as_rows(X: Any, schema: Schema, name: str) -> np.ndarray:
    """An array of objects, from one dict of values, a dict of columns, or a list of dicts."""
    if schema.names is None:
        raise TypeError(f"{name} has its values by name, but the model was fitted on a table without names")
    records = [X] if isinstance(X, Mapping) else X
    rows = [in_training_order({column_name(key): x for key, x in row.items()}, schema.names, name) for row in records]
    if isinstance(X, Mapping) and any(lengths := {len(x) if _is_column(x) else None for x in rows[0]}):
        if len(lengths) > 1:
            raise ValueError(f"{name} must give one value for each column, or lists of one length")
        rows = list(map(list, zip(*rows[0])))
    table = np.empty((len(rows), schema.n_features), object)
    for place, row in enumerate(rows):
        table[place] = np.fromiter(row, object, schema.n_features)
    return table


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
