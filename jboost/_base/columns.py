"""Reads the parameters that refer to columns, by position or by name."""

import ast
import dataclasses
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jboost._base.settings import Kind, Number
from jboost._common.arrays import static
from jboost._common.errors import unknown_name
from jboost._jax.checks import Report
from jboost._jax.transforms import pytree
from jboost._tables.names import column_name, xgboost_name

Column = int | str


@dataclasses.dataclass(frozen=True)
class Mask:
    """A boolean for each column. Unlike numbers, these can never be meant as names."""

    chosen: tuple[bool, ...]


class ColumnList(Kind):
    """A choice of columns. Booleans become a `Mask`, and anything else a tuple of columns or of (column, count)."""

    def clean(self, name: str, value: Any) -> Mask | tuple[Any, ...] | None:
        if isinstance(value, Mask):
            return value
        if _is_named_series(value) and value.dtype == bool:
            value = value.index[value]
        value = [value] if isinstance(value, Column) else value
        items = _items(name, value.items() if isinstance(value, Mapping) else value)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            return Mask(tuple(map(bool, items))) if any(items) else None
        return tuple((_column(name, i[0]), int(i[1])) if _is_counted(i) else _column(name, i) for i in items) or None

    def stored(self, value: Any) -> Any:
        return list(value.chosen) if isinstance(value, Mask) else value

    def restored(self, stored: Any) -> Any:
        return Mask(tuple(stored)) if isinstance(stored, list) else stored


@pytree
class ByName:
    """Numbers that belong to columns by name, whatever their order in the table."""

    values: Any
    columns: tuple[Column, ...] = static()


def with_names(name: str, value: Any) -> Any:
    """Turn a dict, or a Series with an index of its own, into a `ByName`. Any other value comes back as it is."""
    if not (isinstance(value, Mapping) or _is_named_series(value)):
        return value
    items = list(value.items())
    return ByName([number for _, number in items], tuple(_column(name, column) for column, _ in items))


def in_column_order(name: str, numbers: Any, n_features: int, names: Sequence[str] | None) -> Any:
    """Check that there is one number for each column, and put those of a `ByName` in the table's order."""
    values = numbers.values if isinstance(numbers, ByName) else numbers
    if np.shape(values) != (n_features,):
        raise ValueError(f"{name} has shape {np.shape(values)}, but X has {n_features} features")
    if not isinstance(numbers, ByName):
        return values
    # Here a number is a name if the table has it as one, as the index of `X.std()` is.
    columns = (str(column) if names and str(column) in names else column for column in numbers.columns)
    positions = [position_of(name, column, n_features, names) for column in columns]
    if len(set(positions)) < n_features:
        raise ValueError(f"{name} must name each column of X once, but names {list(numbers.columns)}")
    return values[np.argsort(positions).astype(np.int32)]


class NumberByColumn(Number):
    """A number for each column: a list in their order, or a dict or a Series by name."""

    record_type = ByName

    def clean(self, name: str, value: Any) -> Any:
        if isinstance(value := with_names(name, value), ByName):
            return ByName(super().clean(name, value.values), value.columns)
        return super().clean(name, value)

    def check(self, name: str, value: Any) -> Report:
        return super().check(name, value.values if isinstance(value, ByName) else value)


def _is_counted(item: Any) -> bool:
    return isinstance(item, tuple) and len(item) == 2 and isinstance(item[1], numbers.Real)


def _is_named_series(value: Any) -> bool:
    """Return whether a value is a pandas Series whose index is anything but 0, 1, 2 and so on."""
    return hasattr(value, "iloc") and value.ndim == 1 and list(value.index) != list(range(len(value)))


def parse_monotone(name: str, value: Any) -> tuple[Any, ...] | None:
    """Read monotone constraints. A list becomes a tuple of directions, and a dict one of (column, direction)."""

    def direction(item: Any) -> int:
        if not isinstance(item, numbers.Real) or item not in (-1, 0, 1):
            raise ValueError(f"{name} must hold -1, 0 or 1, but holds {item!r}")
        return int(float(item))

    items = value.items() if isinstance(value, Mapping) or _is_named_series(value) else _items(name, value)
    entries = ((_column(name, i[0]), direction(i[1])) if isinstance(i, tuple) else direction(i) for i in items)
    return tuple(entries) or None


def parse_interactions(name: str, value: Any) -> tuple[tuple[Column, ...], ...] | None:
    """Read interaction constraints, which are groups of columns."""
    groups = (tuple(_column(name, column) for column in _items(name, group)) for group in _items(name, value))
    return tuple(groups) or None


def position_of(parameter: str, column: Column, n_features: int, names: Sequence[str] | None) -> int:
    """Find the position of a column that a parameter names. A number is a position or a name, whichever it can be."""
    if isinstance(column, int) and not (names and str(column) in names):
        if not 0 <= column < n_features:
            raise ValueError(f"{parameter} names column {column}, but X has columns 0 to {n_features - 1}")
        return column
    if names is None:
        raise ValueError(f"{parameter} names the column {column!r}, but X has no column names")
    name = str(column) if str(column) in names else xgboost_name(str(column))
    if name not in names:
        raise unknown_name(f"column in {parameter}:", column, names, list_known=len(names) <= 20)
    if isinstance(column, int) and 0 <= column < n_features and names[column] != name:
        raise ValueError(
            f"{parameter} holds {column}, which is both the name of a column and the position of another. Write the "
            f"name as text: {name!r} for the first, or {names[column]!r} for the second."
        )
    return names.index(name)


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
    if not isinstance(value, str | tuple | numbers.Integral):
        raise TypeError(f"{name} must name columns by position or by name, but holds {value!r}")
    return int(value) if isinstance(value, numbers.Integral) else column_name(value)
