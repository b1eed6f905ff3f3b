"""Reads a data frame, or an array that holds categories, on the host and a column at a time."""

import dataclasses
import difflib
from collections.abc import Sequence
from typing import Any, TypeVar

import narwhals as nw
import numpy as np

from jboost._base.columns import column_name, lightgbm_name, xgboost_name
from jboost._data.categories import NEARLY_ALL, code_factor, find_categories, settle_new_values
from jboost._data.frames import Factor, as_numbers, own_codes, read_column, reads_as_number
from jboost._data.options import TableOptions
from jboost._data.precision import Samples, sample_column
from jboost._data.schema import Schema
from jboost._data.times import find_time, read_seconds

T = TypeVar("T")

MIN_DISTINCT_NUMBERS = 10  # fewer are as likely to be labels
SHORT_FRAME = 1024  # rows


def names_of(table: Any, name: str) -> tuple[str, ...] | None:
    if not isinstance(table, nw.DataFrame):
        return None
    names = tuple(map(column_name, table.columns))
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has several columns named {max(names, key=names.count)!r}")
    return names


def learn_columns(
    table: Any, schema: Schema, declared: dict[int, Any], options: TableOptions
) -> tuple[np.ndarray, Schema, Samples]:
    """Takes the samples on its way, since reading a column of dates or objects again would take as long."""
    samples: Samples = {}
    is_frame = isinstance(table, nw.DataFrame)
    values, categorical, times = np.empty(table.shape[::-1], np.float32), [], []
    for position, source in enumerate(table.iter_columns() if is_frame else table.T):
        label = schema.label(position)
        column: np.ndarray | Factor
        if position not in declared and (time := find_time(source, position)):
            times.append(time)
            column = read_seconds(source, time.kind, label)
        else:
            column = read_column(source, label, position in declared)
        if isinstance(column, Factor) and (is_frame or position in declared):
            if position not in declared and source.dtype not in (nw.Categorical, nw.Enum):
                _refuse_numbers_as_text(column, label)
            categories = find_categories(column.values, schema.missing, label, options._max_categories)
            if counted := declared.get(position):
                if outside := set(categories) - set(counted):
                    raise ValueError(
                        f"{label} holds {min(outside, key=str)!r}, but categorical_features gives it the codes 0 to "
                        f"{len(counted) - 1}"
                    )
                categories = counted
            categorical.append((position, categories))
            values[position] = code_factor(column, categories, schema.missing, label)
        else:
            column = as_numbers(column, label, "If it is categorical, name it in categorical_features.")
            _store_numbers(values[position], column, schema)
            samples |= sample_column(position, column, options.max_bin)
    return values.T, dataclasses.replace(schema, categorical=tuple(categorical), times=tuple(times)), samples


def _refuse_numbers_as_text(column: Factor, label: str) -> None:
    """As categories, such numbers would lose their order, and most new rows would have new ones."""
    is_number = np.array([reads_as_number(value) for value in column.values], bool)
    if (distinct := is_number.sum()) < max(NEARLY_ALL * len(is_number), MIN_DISTINCT_NUMBERS):
        return
    positions = column.positions[column.positions >= 0]
    if 2 * distinct > (by_row := is_number[positions]).sum():
        other = (
            ""
            if by_row.all()
            else f" The first value that is no number is {column.values[positions[by_row.argmin()]]!r}."
        )
        raise ValueError(
            f"{label} holds numbers as text, and most are distinct.{other} Convert it to numbers, as with "
            'pd.to_numeric(column, errors="coerce"), or declare it a category in categorical_features.'
        )


def as_plain_array(X: Any, schema: Schema) -> Any:
    """A short pandas frame of plain numbers as an array, since taking out each column would take far longer."""
    is_pandas = (pandas := nw.dependencies.get_pandas()) and isinstance(X, pandas.DataFrame)
    if not is_pandas or len(X) > SHORT_FRAME or schema.categorical or schema.knots:
        return X
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in X.dtypes.tolist())
    return X.to_numpy() if is_plain and tuple(X.columns.tolist()) == schema.names else X


def aligned_columns(frame: nw.DataFrame[Any], schema: Schema, name: str) -> list[nw.Series[Any]]:
    """A frame's columns in the training table's order."""
    if schema.names is None:
        if frame.shape[1] != schema.n_features:
            raise ValueError(f"{name} has {frame.shape[1]} features, but the model was fitted on {schema.n_features}")
        labels, positions = list(frame.columns), list(range(schema.n_features))
        if labels != positions and set(labels) == set(positions):
            raise ValueError(
                f"The columns of {name} are named by numbers that are not their positions, and the model knows no "
                f"names. Pass {name}.sort_index(axis=1) to go by name, or {name}.to_numpy() to go by position."
            )
        return list(frame.iter_columns())
    return in_training_order(dict(zip(names_of(frame, name) or (), frame.iter_columns())), schema.names, name)


def in_training_order(by_name: dict[str, T], names: tuple[str, ...], name: str) -> list[T]:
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


def code_columns(columns: Sequence[Any], schema: Schema, name: str, refuse_new: bool) -> np.ndarray:
    values = np.empty((len(columns), len(columns[0])), np.float32)
    categorical = dict(schema.categorical)
    for position, source in enumerate(columns):
        label = schema.label(position, name)
        if position in categorical:
            column = read_factor(source, schema, label)
            codes = code_factor(column, categorical[position], schema.missing, label)
            values[position] = settle_new_values(codes, column, schema, label, refuse_new)
        else:
            _store_numbers(values[position], read_numbers(source, schema, position, name), schema)
    return values.T


def read_factor(source: Any, schema: Schema, label: str) -> Factor:
    """A column that the model takes as categorical."""
    column: Any = read_column(source, label, categorical=True)
    return own_codes(source, column, label) if schema.frames_hold_codes else column


def read_numbers(source: Any, schema: Schema, column: int, name: str = "X") -> np.ndarray:
    """Any other, in its own precision."""
    label = schema.label(column, name)
    if schema.times and (kind := schema.time_kind(column)):
        return read_seconds(source, kind, label)
    return as_numbers(read_column(source, label), label, "It was not categorical when the model was fitted.")


def _store_numbers(target: np.ndarray, numbers: np.ndarray, schema: Schema) -> None:
    with np.errstate(over="ignore"):  # what is too large becomes infinite
        target[:] = numbers
        if schema.missing is not None:
            target[target == np.float32(schema.missing)] = np.nan


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
