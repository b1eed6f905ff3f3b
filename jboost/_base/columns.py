"""Parameters that name columns, by position or by name."""

import ast
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jboost._base.errors import unknown_name

Column = int | str


def parse_columns(name: str, value: Any) -> tuple[Any, ...] | None:
    """A list of columns, or a dict from column to a count, as a tuple of columns or of (column, count)."""
    items = (
        value.items() if isinstance(value, Mapping) else _items(name, [value] if isinstance(value, Column) else value)
    )
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return tuple(position for position, chosen in enumerate(items) if chosen) or None
    return tuple((_column(name, i[0]), int(i[1])) if isinstance(i, tuple) else _column(name, i) for i in items) or None


def parse_monotone(name: str, value: Any) -> tuple[Any, ...] | None:
    """A direction for each column or a dict of some, as a tuple of directions or of (column, direction)."""

    def direction(item: Any) -> int:
        if not isinstance(item, numbers.Real) or item not in (-1, 0, 1):
            raise ValueError(f"{name} must hold -1, 0 or 1, but holds {item!r}")
        return int(float(item))

    items = value.items() if isinstance(value, Mapping) else _items(name, value)
    return (
        tuple((_column(name, i[0]), direction(i[1])) if isinstance(i, tuple) else direction(i) for i in items) or None
    )


def parse_interactions(name: str, value: Any) -> tuple[tuple[Column, ...], ...] | None:
    return (
        tuple(tuple(_column(name, column) for column in _items(name, group)) for group in _items(name, value)) or None
    )


def position_of(parameter: str, column: Column, n_features: int, names: Sequence[str] | None) -> int:
    if isinstance(column, int):
        if not 0 <= column < n_features:
            raise ValueError(f"{parameter} names column {column}, but X has columns 0 to {n_features - 1}")
        return column
    if names is None:
        raise ValueError(f"{parameter} names the column {column!r}, but X has no column names")
    if column not in names:
        raise unknown_name(f"column in {parameter}:", column, names, list_known=len(names) <= 20)
    return names.index(column)


def _items(name: str, value: Any) -> list[Any]:
    if isinstance(value, str):  # XGBoost's spelling: "(1, 0, -1)" or "[[0, 1], [2]]"
        try:
            value = ast.literal_eval(value.strip() or "()")
        except (ValueError, SyntaxError):
            raise ValueError(f"{name} must be a list, but is {value!r}") from None
        value = [value] if isinstance(value, int) else value
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list, but is {value!r}")
    return np.asarray(value).tolist() if hasattr(value, "dtype") else list(value)


def _column(name: str, value: Any) -> Column:
    if not isinstance(value, str | numbers.Integral):
        raise TypeError(f"{name} must name columns by position or by name, but holds {value!r}")
    return str(value) if isinstance(value, str) else int(value)
