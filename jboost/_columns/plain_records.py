"""A shortcut for rows as dicts that hold nothing but Python's numbers, None, and categories spelled as in training."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jboost._common.arrays import as_single
from jboost._tables.spelling import Category
from jboost._tables.wide_numbers import LARGEST_EXACT


class PlainRecords:
    """Reads such rows for columns of numbers and of categories, many times faster than the column steps would."""

    def __init__(self, names: Sequence[str], categories: Mapping[int, Sequence[Category]]) -> None:
        codes = {column: {category: code for code, category in enumerate(own)} for column, own in categories.items()}
        self._columns = [(name, codes.get(column)) for column, name in enumerate(names)]
        self._names = set(names)

    def read(self, X: Any) -> np.ndarray | None:
        """Read a dict or a list of dicts as float32[rows, features]. Return None for any other table or cell."""
        rows, cells = X if type(X) is list else [X], list[float]()
        for row in rows:
            if type(row) is not dict or row.keys() != self._names:
                return None
            for name, codes in self._columns:
                kind = type(value := row[name])
                if value is None or (kind is float and value != value):
                    cells.append(math.nan)
                elif codes is None and (kind is float or (kind is int and abs(value) < LARGEST_EXACT)):
                    cells.append(value)
                elif codes is not None and (kind is str or kind is int or kind is bool) and value in codes:
                    cells.append(codes[value])
                else:
                    return None
        return as_single(np.array(cells, np.float64)).reshape(len(rows), -1) if rows else None
