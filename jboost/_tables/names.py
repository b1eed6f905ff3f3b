"""The names of columns, and tables that give their columns by name: data frames, and rows as dicts."""

import ast
import collections
import difflib
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np


def column_name(label: Any) -> str:
    """Turn the label of a frame's column into the text that a model stores."""
    parts = (x.item() if isinstance(x, np.generic) else x for x in label) if isinstance(label, tuple) else None
    return str(label if parts is None else tuple(parts))


def xgboost_name(name: str) -> str:
    """Spell a column's name as XGBoost does, which joins the parts of a tuple with spaces."""
    try:
        parts = ast.literal_eval(name) if name.startswith("(") else None
    except (ValueError, SyntaxError):
        return name
    return " ".join(map(str, parts)) if isinstance(parts, tuple) else name


def lightgbm_name(name: str) -> str:
    """Spell a column's name as LightGBM does, with underscores for spaces."""
    return name.replace(" ", "_")


def names_of(table: Any, name: str) -> tuple[str, ...] | None:
    """Return the names of a frame's columns, or None for any other table."""
    if not isinstance(table, nw.DataFrame):
        return None
    names = collections.Counter(map(column_name, table.columns))
    if len(names) < table.shape[1]:
        raise ValueError(f"{name} has several columns named {names.most_common(1)[0][0]!r}")
    return tuple(names)


def aligned_columns(frame: nw.DataFrame[Any], names: tuple[str, ...] | None, name: str) -> list[nw.Series[Any]]:
    """List a frame's columns in the order of the training table, which had these `names` or none."""
    if names is not None:
        return _in_training_order(dict(zip(names_of(frame, name) or (), frame.iter_columns())), names, name)
    labels, positions = list(frame.columns), list(range(frame.shape[1]))
    if labels != positions and set(labels) == set(positions):
        raise ValueError(
            f"The columns of {name} are named by numbers that are not their positions, and the model knows no "
            f"names. Pass {name}.sort_index(axis=1) to go by name, or {name}.to_numpy() to go by position."
        )
    return list(frame.iter_columns())


def is_records(X: Any) -> bool:
    """Tell whether a table is a dict from column names to values, or a list of such dicts."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, Mapping) and not hasattr(first, "shape")  # one of SciPy's sparse formats is a dict too


def as_rows(X: Any, names: tuple[str, ...] | None, name: str) -> np.ndarray:
    """Turn one dict of values, a dict of columns, or a list of dicts into an array of objects."""
    if names is None:
        raise TypeError(f"{name} has its values by name, but the model was fitted on a table without names")
    records = [X] if isinstance(X, Mapping) else X
    for number, row in enumerate(records):
        if not isinstance(row, Mapping):
            raise TypeError(f"{name} is a list of dicts, but its row {number} is a {type(row).__name__}")
    rows = [_in_training_order({column_name(key): x for key, x in row.items()}, names, name) for row in records]
    if isinstance(X, Mapping) and any(lengths := {len(x) if _is_column(x) else None for x in rows[0]}):
        if len(lengths) > 1:
            raise ValueError(f"{name} must give one value for each column, or lists of one length")
        rows = list(map(list, zip(*rows[0])))
    return np.fromiter((cell for row in rows for cell in row), object).reshape(-1, len(names))


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def _in_training_order(by_name: dict[str, Any], names: tuple[str, ...], name: str) -> list[Any]:
    for spelling in (xgboost_name, lightgbm_name) if by_name.keys() != set(names) else ():
        if len(by_name) == len(names) and set(map(spelling, by_name)) == set(names):
            by_name = {spelling(own): column for own, column in by_name.items()}
    if absent := [column for column in names if column not in by_name]:
        others = {other.strip().casefold(): other for other in by_name.keys() - names}
        near = [(column, *difflib.get_close_matches(column.casefold(), others, 1)) for column in absent[:5]]
        hints = "".join(f" Did you mean {others[pair[1]]!r} as {pair[0]!r}?" for pair in near if len(pair) == 2)
        raise ValueError(f"{name} lacks columns that the model was fitted on: {_listed(absent)}.{hints}")
    columns = [by_name.pop(column) for column in names]
    if by_name:
        raise ValueError(f"{name} has columns that the model was not fitted on: {_listed(list(by_name))}. Drop them.")
    return columns


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
