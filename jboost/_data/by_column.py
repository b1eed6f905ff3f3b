"""Reads a data frame, or an array that holds categories, on the host and a column at a time."""

import dataclasses
import difflib
from collections.abc import Sequence
from typing import Any, TypeVar

import narwhals as nw
import numpy as np

from jboost._base.columns import column_name, lightgbm_name, xgboost_name
from jboost._data import text
from jboost._data.categories import code_factor, find_categories, settle_new_values
from jboost._data.frames import Factor, as_numbers, ordered_categories, own_codes, read_column
from jboost._data.options import TableOptions
from jboost._data.precision import Samples, sample_column
from jboost._data.schema import Schema
from jboost._data.spelling import as_category
from jboost._data.times import find_time, read_seconds, time_column_of

T = TypeVar("T")

SHORT_FRAME = 1024  # rows


def names_of(table: Any, name: str) -> tuple[str, ...] | None:
    if not isinstance(table, nw.DataFrame):
        return None
    names = tuple(map(column_name, table.columns))
    if len(set(names)) < len(names):
        raise ValueError(f"{name} has several columns named {max(names, key=names.count)!r}")
    return names


def learn_columns(
    table: Any, schema: Schema, declared: dict[int, Any], options: TableOptions, is_whole: bool
) -> tuple[np.ndarray, Schema, Samples]:
    """Read a training table, or a chunk of one, and find the kind of each column.

    It takes the samples for knots on its way, since reading a column of dates or objects again would take as long.
    """
    samples: Samples = {}
    is_frame, monotone = isinstance(table, nw.DataFrame), options._monotone_columns(schema)
    values, categorical, ordinal, times, unused = np.empty(table.shape[::-1], np.float32), [], [], [], []
    for position, source in enumerate(table.iter_columns() if is_frame else table.T):
        label, is_declared = schema.label(position), position in declared
        time = None if is_declared else find_time(source, position)
        column = None if time else read_column(source, label, is_declared)
        if isinstance(column, Factor) and not is_declared and source.dtype not in (nw.Categorical, nw.Enum):
            if options._release >= 3:
                time = time_column_of(text.sample_times(column, label), position)
            if is_frame and not time and _is_left_out(column, label, options, is_whole):
                unused.append(position)
                values[position] = np.nan
                continue
        if time:
            has_old_zone = options._release < 3 and time.zone[0] in "+-"
            times.append(time._replace(zone="UTC") if has_old_zone else time)
            column = read_seconds(source, time.kind, label)
        if isinstance(column, Factor) and (is_frame or is_declared):
            if position in monotone and (order := ordered_categories(source)) is not None:
                categories = tuple(x for x in (as_category(x, schema.missing) for x in order) if x is not None)
                ordinal.append((position, categories))
            else:
                categories = _categories_of(column, declared.get(position), schema, label, options)
                categorical.append((position, categories))
            values[position] = code_factor(column, categories, schema.missing, label)
        else:
            numbers = as_numbers(column, label, "If it is categorical, name it in categorical_features.")  # type: ignore[arg-type]
            _store_numbers(values[position], numbers, schema)
            samples |= sample_column(position, numbers, options)
    schema = dataclasses.replace(
        schema, categorical=tuple(categorical), ordinal=tuple(ordinal), times=tuple(times), unused=tuple(unused)
    )
    return values.T, schema, samples


def _is_left_out(column: Factor, label: str, options: TableOptions, is_whole: bool) -> bool:
    """Whether a column of text holds identifiers that are to be left out. Raise for other text that is no category."""
    text.refuse_numbers(column, label)
    count, rows = len(column.values), len(column.positions)
    if not (is_whole and options._release >= 3 and text.is_mostly_distinct(count, rows)):
        return False
    if not options._leaves_out_identifiers or text.holds_sentences(column):
        raise text.free_text_error(label, count, rows, column.values[0])
    return True


def _categories_of(column: Factor, counted: Any, schema: Schema, label: str, options: TableOptions) -> Any:
    """Find a column's categories. `counted` has the codes that `categorical_features` gives it, if it does."""
    categories = find_categories(column.values, schema.missing, label, options._max_categories)
    if counted and (outside := set(categories) - set(counted)):
        raise ValueError(
            f"{label} holds {min(outside, key=str)!r}, but categorical_features gives it the codes 0 to "
            f"{len(counted) - 1}"
        )
    return counted or categories


def as_plain_array(X: Any, schema: Schema) -> Any:
    """A short pandas frame of plain numbers as an array, since taking out each column would take far longer."""
    is_pandas = (pandas := nw.dependencies.get_pandas()) and isinstance(X, pandas.DataFrame)
    if not is_pandas or len(X) > SHORT_FRAME or schema.not_numeric or schema.knots:
        return X
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in X.dtypes.tolist())
    dtype = np.float64 if schema.source == "lightgbm" else None  # it rounds an array of integers, but not a frame
    return X.to_numpy(dtype) if is_plain and tuple(X.columns.tolist()) == schema.names else X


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
    categorical = dict(schema.categorical + schema.ordinal)
    for position, source in enumerate(columns):
        label = schema.label(position, name)
        if position in schema.unused:
            values[position] = np.nan
        elif position in categorical:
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
