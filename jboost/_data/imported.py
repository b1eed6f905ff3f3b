"""Reads a table for a model of XGBoost's or LightGBM's, by the rules of that library.

Both turn a frame into an array of numbers, with codes for categories, and so does this file. LightGBM then compares
that array with thresholds in float64, which `keep_sides` makes up for.
"""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np

from jboost._common.arrays import array_module
from jboost._data.arrays import to_float32
from jboost._data.by_column import read_numbers
from jboost._data.categories import check_category_count, kind_error, settle_new_values
from jboost._data.frames import Factor, as_numbers, is_number, own_codes, read_column
from jboost._data.knots import columns_of
from jboost._data.places import FLOAT32
from jboost._data.schema import Category, Schema
from jboost._jax.checks import enforce, require
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import is_traced
from jboost._kernels.sparse import SparseRows, search_runs

ZERO = np.float32(1e-35)  # up to this size, LightGBM takes a value for 0


def source_array(table: Any, schema: Schema, name: str, refuse_new: bool, is_records: bool) -> Any:
    """Turn a table from `open_table` into the numbers that the model's library would walk its trees on."""
    if isinstance(table, SparseRows):
        return table
    if not isinstance(table, nw.DataFrame) and table.dtype.kind not in "OSUT":
        return table if table.dtype.kind == "f" or is_traced(table) else to_float32(table)
    columns, listed = source_columns(table, schema, name, is_records), dict(schema.categorical + schema.ordinal)
    # LightGBM keeps a frame's digits, but rounds any array that is not of floats.
    is_like_frame = is_records or isinstance(table, nw.DataFrame) or any(isinstance(x, Factor) for x in columns)
    values = np.empty(table.shape[::-1], np.float64 if schema.source == "lightgbm" and is_like_frame else np.float32)
    for position, column in enumerate(columns):
        if isinstance(column, Factor):
            code_of = {category: code for code, category in enumerate(listed[position])}
            codes = np.array([*(code_of.get(value, -1) for value in column.values), np.nan])[column.positions]
            column = settle_new_values(codes, column, schema, schema.label(position, name), refuse_new)
        with np.errstate(over="ignore"):  # what is too large becomes infinite
            values[position] = column
    return values.T


def source_columns(table: Any, schema: Schema, name: str, is_records: bool = False) -> list[np.ndarray | Factor]:
    """Read each column of a frame or an array of objects: as numbers or codes, or as values that are to be matched."""
    sources, is_frame = columns_of(table, schema, name), isinstance(table, nw.DataFrame)
    columns = [read_column(source, schema.label(position, name)) for position, source in enumerate(sources)]
    # Both libraries take a table of plain numbers for codes, except that LightGBM refuses such a frame of pandas'.
    holds_codes = not (is_records or any(isinstance(column, Factor) for column in columns))
    holds_codes &= not (schema.source == "lightgbm" and is_frame and table.implementation.is_pandas())
    listed = dict(schema.categorical + schema.ordinal)

    def read(position: int, source: Any, column: Any) -> np.ndarray | Factor:
        label, categories = schema.label(position, name), listed.get(position)
        is_typed = is_frame and source.dtype in (nw.Categorical, nw.Enum)
        if categories is None:
            if not is_typed:
                return read_numbers(source, schema, position, name) if isinstance(column, Factor) else column
            if not schema.frames_hold_codes or _are_ambiguous(column.values, schema):
                cure = ", or name it in from_lightgbm's category_columns" * (schema.source == "lightgbm")
                raise TypeError(
                    f"{label} holds categories, but the model splits it as numbers. Convert it to its values or to "
                    f"its codes{cure}."
                )
            return as_numbers(own_codes(source, column, label), label, "")
        if isinstance(column, Factor) and (schema.frames_hold_codes or not schema.arrays_hold_codes):
            column = own_codes(source, column, label) if schema.frames_hold_codes else column
            return as_numbers(column, label, "The model knows its categories by their codes.")
        if isinstance(column, np.ndarray) and (holds_codes or are_codes(categories, schema)):
            if is_frame and _are_ambiguous(categories, schema):
                raise ValueError(
                    f"{label} holds plain numbers, which may be its categories, such as {categories[0]!r}, or their "
                    f"codes. Give it the type category for the first, or pass {name}.to_numpy() for the second."
                )
            return column
        factor: Any = column if isinstance(column, Factor) else read_column(source, label, categorical=True)
        kinds = {is_number(value) for value in factor.values if value == value}
        if not is_typed and kinds and categories and kinds.isdisjoint(map(is_number, categories)):
            raise kind_error(label, "numbers" if True in kinds else "strings", categories)
        if is_typed and schema.missing is not None and _differ_at(schema.missing, factor.values, categories):
            raise ValueError(
                f"{label} is coded otherwise than in training, and XGBoost takes the code {schema.missing:g} as "
                "missing. Give it the categories of training, in their order."
            )
        return factor

    return list(map(read, range(len(columns)), sources, columns))


def are_codes(categories: tuple[Category, ...], schema: Schema) -> bool:
    """Whether an array gives each of these categories as the category itself."""
    return not schema.arrays_hold_codes or categories == tuple(range(len(categories)))


def _are_ambiguous(categories: Sequence[Any], schema: Schema) -> bool:
    """Whether a number could mean one of these categories as a value, and another as a code."""
    return any(map(is_number, categories)) and not are_codes(tuple(categories), schema)


def _differ_at(code: float, given: Sequence[Any], known: Sequence[Any]) -> bool:
    """Whether one of the given categories has this code in only one of the two lists."""
    first, second = ([x for at, x in enumerate(own) if at == code and x in given] for own in (given, known))
    return first != second


def with_new_categories(known: tuple[Category, ...], given: Iterable[Any], schema: Schema, label: str) -> Any:
    """Extend a column's categories for further training, so that every code keeps its meaning."""
    values = {x for x in given if isinstance(x, str) or (isinstance(x, int | float) and math.isfinite(x))}
    if are_codes(known, schema) and not any(isinstance(x, str) for x in values):
        values = {int(x) for x in values if float(x) > -1 and x != schema.missing}
        if schema.arrays_hold_codes:
            check_category_count(count := int(max(values, default=0)) + 1, label)
            values = set(range(count))
    known += tuple(sorted(values - set(known), key=lambda x: (isinstance(x, str), x)))
    check_category_count(len(known), label)
    return known


def first_above(thresholds: np.ndarray) -> np.ndarray:
    """The least float32 above each float64."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        following = np.nextafter(nearest, np.float32(np.inf))
        return np.where(nearest > thresholds, nearest, following)


@functools.lru_cache(1024)
def intervals(thresholds: tuple[float, ...], offset: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List a column's thresholds, and the least and the greatest float32 to read before, between and after them.

    The trees split at each least number but the first. Where two of those would be equal, the later one moves up.
    """
    above = first_above((table := np.array(thresholds)) - offset)
    bits = np.where(abs(above) < FLOAT32.tiny, FLOAT32.tiny, above).view(np.int32).astype(np.int64)
    rank, steps, last = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits), np.arange(len(table)), 0x7F7FFFFF
    rank = np.maximum.accumulate(rank.clip(1 - last) - steps).clip(None, last - len(table)) + steps
    above, infinity = np.copysign(abs(rank).astype(np.int32).view(np.float32), np.float32(rank)), np.float32([np.inf])
    return table, np.r_[-infinity, above], np.r_[np.nextafter(above, -infinity), infinity]


def offsets_of(schema: Schema) -> np.ndarray:
    """float32[features]: what is subtracted from each column. Knots beside exact thresholds hold only that."""
    offsets = np.zeros(schema.n_features, np.float32)
    for column, knots in schema.knots if schema.source == "lightgbm" else ():
        offsets[column] = knots.values[0] - knots.places[0]
    return offsets


def keep_sides(read: Any, given: Any, schema: Schema, name: str) -> Any:
    """Undo any rounding to float32 that took a value across one of the model's float64 thresholds.

    That is no rare thing: between 0.1 and 0.3, a threshold lies at 0.2.
    """
    offsets = offsets_of(schema)
    if isinstance(read, SparseRows):
        absent = keep_sides(read.absent[None], given.absent[None], schema, name)[0] if offsets.any() else read.absent
        if is_traced((read, given)):
            values = _keep_traced_sides(read.values, given.values, given.columns, schema, name)
            return dataclasses.replace(read, values=values, absent=absent)
        values, columns, exact = np.array(read.values), np.asarray(given.columns), np.asarray(given.values)
        _refuse_infinity(exact, columns, schema, name)
        order = np.argsort(columns, kind="stable")
        starts = np.searchsorted(columns, np.arange(schema.n_features + 1), sorter=order)
        for column, thresholds in schema.exact_thresholds:
            own = order[starts[column] : starts[column + 1]]
            values[own] = _on_their_sides(exact[own], thresholds, float(offsets[column]))
        return dataclasses.replace(jax.device_get(read), values=values, absent=np.asarray(absent))
    columns = np.arange(schema.n_features, dtype=np.int32)[None]
    if is_traced((read, given)):
        return _keep_traced_sides(read, given, columns, schema, name)
    _refuse_infinity(given, columns, schema, name)
    if isinstance(given, np.ndarray | jax.Array) and given.dtype == np.float32 and not offsets.any():
        return read
    sources, read = columns_of(given, schema, name), np.array(read)
    for column, thresholds in schema.exact_thresholds:
        source = sources[column]
        exact = np.asarray(source) if isinstance(source, jax.Array) else read_numbers(source, schema, column, name)
        read[:, column] = _on_their_sides(exact, thresholds, float(offsets[column]))
    return read


def _on_their_sides(exact: np.ndarray, thresholds: tuple[float, ...], offset: float) -> np.ndarray:
    (table, lowest, highest), exact = intervals(thresholds, offset), exact.astype(np.float64, copy=False)
    place = np.searchsorted(table, exact)
    with np.errstate(over="ignore"):
        return (exact - offset).astype(np.float32).clip(lowest[place], highest[place])


def _keep_traced_sides(read: Any, given: Any, columns: Any, schema: Schema, name: str) -> Any:
    """Do the same in JAX, and raise for a value that JAX may have rounded across a threshold already."""
    offsets, by_column = offsets_of(schema), dict(schema.exact_thresholds)
    tables = [intervals(by_column.get(column, ()), float(offset)) for column, offset in enumerate(offsets)]
    ends = np.cumsum(lengths := np.array([len(lowest) for _, lowest, _ in tables]), dtype=np.int32)
    thresholds = np.concatenate([np.r_[table, np.nan] for table, _, _ in tables])  # one for each interval
    lowest, highest = (jnp.asarray(np.concatenate([table[side] for table in tables])) for side in (1, 2))
    values = jnp.asarray(given, None if given.dtype == np.float64 else np.float32)
    starts = np.nextafter(thresholds, np.inf) if values.dtype == np.float64 else first_above(thresholds)
    first, last, offset = (
        jnp.broadcast_to(jnp.asarray(x)[columns], values.shape) for x in (np.int32(ends - lengths), ends - 1, offsets)
    )
    place = search_runs(jnp.asarray(starts), first, last, jax.lax.stop_gradient(values), int(lengths.max()), "right")
    kept = jnp.where(offset == 0, read, (values - offset.astype(values.dtype)).astype(np.float32))
    kept = jnp.where(kept < lowest[place], lowest[place], jnp.where(kept > highest[place], highest[place], kept))
    if jax.config.jax_enable_x64:  # JAX has rounded nothing, and without checks the result can be exported
        return jnp.where(jnp.isinf(kept), jnp.sign(kept) * FLOAT32.max, kept) if schema.linear_columns else kept
    cure = f"Pass jboost.encode({name}, like=model), or trace under jax.enable_x64(True), as jax.export needs."
    if given.dtype != np.float32:
        if given.dtype.kind in "iu" and abs(offsets).max() > np.iinfo(given.dtype).max:
            raise ValueError(f"{name} has type {given.dtype}, which cannot reach the model's thresholds. {cure}")
        return _refuse_infinity(values, columns, schema, name, kept)
    if not all(isinstance(size, int) for size in values.shape):
        raise TypeError(f"The model has float64 thresholds, across which JAX may round the values of {name}. {cure}")
    with np.errstate(over="ignore"):
        nearest = jnp.asarray(thresholds.astype(np.float32))
    is_clear = (values != nearest[place]) & (values != nearest[place - 1])
    message = f"{name} holds {{value}} in row {{index}}, which JAX may have rounded across a float64 threshold. {cure}"
    report = require(is_clear, values, message if values.ndim == 2 else message.replace("row", "entry"))
    return _refuse_infinity(values, columns, schema, name, enforce(report, kept))


def _refuse_infinity(values: Any, columns: Any, schema: Schema, name: str, result: Any = ()) -> Any:
    """A linear leaf of jboost's would take an infinite value for a missing one, and LightGBM's does not."""
    if not schema.linear_columns:
        return result
    xp = array_module(values := on_host_if_cheap(values), columns)
    is_linear = xp.asarray(np.isin(np.arange(schema.n_features), schema.linear_columns))[columns]
    message = f"{name} holds {{value}} in a column that linear leaves multiply. Make it NaN, or clip it."
    return enforce(require(~(is_linear & (abs(values) > FLOAT32.max)), values, message), result)


def without_zeros(read: Any, given: Any, schema: Schema) -> Any:
    """Mark the zeros of `given` as missing in the table that was `read` from it, in the columns where they are."""
    applies = np.isin(np.arange(schema.n_features), schema.zero_is_missing)
    read, given = on_host_if_cheap(read), on_host_if_cheap(given)
    xp = array_module(read, given)

    def marked(values: Any, exact: Any, applies: Any) -> Any:
        exact = exact if exact.dtype == np.float64 else exact.astype(np.float32)
        return xp.where(applies & (abs(exact) <= float(ZERO)), np.float32(np.nan), values)

    if not isinstance(read, SparseRows):
        return marked(read, given, applies[None])
    exact = given.values if len(given.values) else read.values  # an empty table has been given one entry
    values = marked(read.values, exact, xp.take(applies, read.columns, mode="clip"))
    return dataclasses.replace(read, values=values, absent=marked(read.absent, given.absent, applies))
