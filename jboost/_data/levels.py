"""The levels of categorical columns, and the codes that stand for them."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._data.frames import Factor, is_number
from jboost._data.schema import Level, Schema
from jboost._kernels.sparse import SparseRows, search_runs

MOST_LEVELS = 2**16 - 1  # bins have two bytes, and missing values take one


def find_levels(values: Iterable[Any], missing: float | None, label: str) -> tuple[Level, ...]:
    """Numbers and then strings, each ascending, so that the order of the rows does not matter."""
    levels = [level for level in {_as_level(value, missing) for value in values} if level is not None]
    check_level_count(len(levels), label)
    if math.inf in levels or -math.inf in levels:
        raise ValueError(f"{label} is categorical, but holds an infinite value")
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


def check_level_count(count: int, label: str) -> None:
    if count > MOST_LEVELS:
        raise ValueError(
            f"{label} has {count} levels, but the most is {MOST_LEVELS}. Group the rare ones, or drop the column if "
            "it is an identifier."
        )


def code_factor(column: Factor, levels: tuple[Level, ...], schema: Schema, label: str) -> np.ndarray:
    """Matches a column's values with the levels, and gives float32 codes."""
    known, unseen = _codes_by_level(levels), _unseen_code(schema)
    values = [_as_level(value, schema.missing) for value in column.values]
    are_text = {isinstance(value, str) for value in values if value is not None}
    if are_text and levels and are_text.isdisjoint({isinstance(levels[0], str), isinstance(levels[-1], str)}):
        raise _kind_error(label, "strings" if True in are_text else "numbers", levels)
    codes = [np.nan if value is None else known.get(value, unseen) for value in values]
    return np.array([*codes, np.nan], np.float32)[column.positions]


@functools.partial(jax.jit, static_argnames=("schema", "name"))
def code_array(values: Array, schema: Schema, name: str) -> Array:
    """A table on the device as float32, with NaN for what is missing and codes in its categorical columns."""
    floats = _mark_missing(values.astype(jnp.float32), schema)
    if not schema.categorical:
        return floats
    columns = np.array([column for column, _ in schema.categorical], np.int32)
    given = floats[:, columns]
    if schema.arrays_hold_codes:
        codes = jnp.floor(given)
        seen = (codes >= 0) & (codes < np.array([[len(levels) for _, levels in schema.categorical]], np.float32))
    else:
        wide_integers = jnp.issubdtype(values.dtype, jnp.integer) and values.dtype.itemsize >= 4
        exact = values[:, columns] if wide_integers or values.dtype == jnp.float64 else given
        if exact.dtype == jnp.float64:
            exact = jnp.where(exact == jnp.floor(exact), exact, given.astype(jnp.float64))
        codes, seen = jax.vmap(_look_up, (1, 0, 0), 1)(exact, *_sorted_levels(schema, exact.dtype, name))
    codes = jnp.where(seen, codes, _unseen_code(schema))
    return floats.at[:, columns].set(jnp.where(jnp.isnan(given), jnp.nan, codes))


@functools.partial(jax.jit, static_argnames=("schema", "name"))
def code_entries(table: SparseRows, schema: Schema, name: str) -> SparseRows:
    """The same for a sparse table of float32, and for what its absent entries stand for."""
    absent = jnp.full((1, schema.n_features), 0 if schema.sparse_absent == "zero" else jnp.nan, jnp.float32)
    values = _mark_missing(table.values, schema)
    if schema.categorical:
        columns, counts = np.array([(column, len(levels)) for column, levels in schema.categorical], np.int32).T
        nth = jnp.full(schema.n_features, -1, jnp.int32).at[columns].set(np.arange(len(columns), dtype=np.int32))
        nth = nth[table.columns]
        if schema.arrays_hold_codes:
            codes = jnp.floor(values)
            seen = (codes >= 0) & (codes < jnp.asarray(counts, jnp.float32)[nth])
        else:
            levels, all_codes = map(jnp.asarray, _sorted_levels(schema, values.dtype, name))
            width = levels.shape[1]
            first = jnp.maximum(nth, 0) * width
            place = search_runs(levels.ravel(), first, first + width - 1, values, width)
            codes = all_codes.ravel()[place]
            seen = (levels.ravel()[place] == values) & (codes >= 0)
        values = jnp.where((nth < 0) | jnp.isnan(values), values, jnp.where(seen, codes, _unseen_code(schema)))
    return SparseRows(table.starts, table.columns, values, code_array(absent, schema, name)[0])


def _mark_missing(values: Array, schema: Schema) -> Array:
    return values if schema.missing is None else jnp.where(values == schema.missing, jnp.nan, values)


def _look_up(column: Array, levels: Any, codes: Any) -> tuple[Array, Array]:
    place = jnp.minimum(jnp.searchsorted(levels, column), len(levels) - 1)
    return codes[place], (levels[place] == column) & (codes[place] >= 0)


def _sorted_levels(schema: Schema, dtype: np.dtype, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each categorical column's levels in the array's type, ascending, and their codes, filled up with -1."""
    shape = (len(schema.categorical), max(1, *(len(levels) for _, levels in schema.categorical)))
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    table, codes = np.full(shape, limits.max, dtype), np.full(shape, -1, np.float32)
    for row, (column, levels) in enumerate(schema.categorical):
        label = schema.label(column, name)
        if any(isinstance(level, str) for level in levels):
            raise _kind_error(label, "numbers", levels)
        for place, (level, code) in enumerate(sorted(_codes_by_level(levels).items())):
            if not float(limits.min) <= level <= float(limits.max) or dtype.type(level).item() != level:
                raise ValueError(
                    f"{label} has type {dtype}, which cannot hold its level {level}. Pass a NumPy array or a data "
                    "frame, through jboost.encode if it is for use under jit."
                )
            table[row, place], codes[row, place] = level, code
    return table, codes


def _as_level(value: Any, missing: float | None = None) -> Level | None:
    """The form in which values are compared: whole numbers exactly, fractions as float32, and the rest as text."""
    if value is None:
        return None
    if not is_number(value):
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    if value != value or (missing is not None and np.float32(missing) == np.float32(value)):
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return int(value) if math.isfinite(value) and value == int(value) else float(np.float32(value))


@functools.lru_cache(maxsize=256)
def _codes_by_level(levels: tuple[Level, ...]) -> dict[Any, int]:
    return {_as_level(level): code for code, level in enumerate(levels)}


def _unseen_code(schema: Schema) -> float:
    return -1.0 if schema.unseen_goes_left else math.nan


def _kind_error(label: str, kind: str, levels: tuple[Level, ...]) -> TypeError:
    return TypeError(
        f"{label} holds {kind}, but its levels are values such as {levels[0]!r}. Pass the values themselves. For use "
        "under jit, pass jboost.encode(X, like=model)."
    )
