"""The categories of columns, and the codes that stand for them."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jboost._common.arrays import array_module, with_items
from jboost._common.errors import warn
from jboost._data.frames import Factor, reads_as_number
from jboost._data.schema import Category, Schema
from jboost._data.spelling import as_category, index_of, rounded
from jboost._data.text import NEARLY_ALL
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import enforce, require
from jboost._jax.host import on_host_if_cheap
from jboost._kernels.sparse import SparseRows, search_runs

MAX_CATEGORIES = 2**16 - 1  # bins have two bytes, and missing values take one
MAX_ENCODED_CATEGORIES = 2**20  # of a column that trees see only through its target statistics
MIN_ROWS_TO_WARN = 10
NEW_CODE_CURE = "Make it NaN, or learn it in a fit on values that are not traced."


def find_categories(
    values: Iterable[Any], missing: float | None, label: str, limit: int = MAX_CATEGORIES
) -> tuple[Category, ...]:
    """Numbers and then strings, each ascending, so that the order of the rows does not matter."""
    categories = [category for category in {as_category(value, missing) for value in values} if category is not None]
    check_category_count(len(categories), label, limit)
    if math.inf in categories or -math.inf in categories:
        raise ValueError(f"{label} is categorical, but holds an infinite value")
    return tuple(sorted(categories, key=lambda category: (isinstance(category, str), category)))


def check_category_count(count: int, label: str, limit: int = MAX_CATEGORIES) -> None:
    if count > limit:
        encoding = 'use categorical_encoding="target", ' * (count <= MAX_ENCODED_CATEGORIES)
        raise ValueError(
            f"{label} has {count} categories, but the most is {limit}. Group the rare ones, {encoding}or drop the "
            "column if it is an identifier."
        )


def code_factor(column: Factor, categories: tuple[Category, ...], missing: float | None, label: str) -> np.ndarray:
    """Matches a column's values with the categories. Gives float32 codes, with -1 for a new value."""
    index, values = index_of(categories), [as_category(value, missing) for value in column.values]
    found = [np.nan if value is None else index.find(value) for value in values]
    if column.floats is not None and (blurred := index.blurred.get(column.floats)):
        for value in blurred.keys() & column.values:
            raise _too_coarse(label, np.dtype(column.floats), blurred[value])
    present = [value for value in values if value is not None]
    if present and categories and found.count(None) == len(present):
        if index.has_words and not index.numbers and not any(isinstance(value, str) for value in present):
            raise kind_error(label, "numbers", categories)
        if not any(isinstance(category, str) for category in categories) and not any(map(reads_as_number, present)):
            raise kind_error(label, "strings", categories)
    return np.array([*(-1 if code is None else code for code in found), np.nan], np.float32)[column.positions]


def settle_new_values(codes: np.ndarray, column: Factor, schema: Schema, label: str, refuse: bool) -> np.ndarray:
    """Gives the new values of `code_factor` their code, or refuses them."""
    if not (is_new := codes < 0).any():
        return codes
    first = column.values[column.positions[row := is_new.argmax()]]
    if refuse:
        raise ValueError(f"{label} holds {first!r} in row {row}, which is no category that the model knows")
    new, rows = is_new.sum(), (codes == codes).sum()
    if rows >= MIN_ROWS_TO_WARN and new >= NEARLY_ALL * rows:
        warn(f"{label} holds new categories, such as {first!r}, in {new} of {rows} rows. Is it coded as in training?")
    return np.where(is_new, np.float32(_unseen_code(schema)), codes)


def refuse_new_codes(table: Any, schema: Schema, name: str) -> Any:
    """The same refusal for an array or a sparse table, in which a new value has the code -1."""
    is_categorical = schema.count_categories(schema.n_features) > 0
    table = on_host_if_cheap(table)
    if not isinstance(table, SparseRows):
        ok = (table != -1) | ~is_categorical[None]
        message = (
            f"{name} has a category that the model does not know in column {{value}} of row {{index}}. {NEW_CODE_CURE}"
        )
        return enforce(require(ok, np.arange(schema.n_features, dtype=np.float32)[None], message), table)
    xp = array_module(table)
    is_stored = xp.arange(len(table.values), dtype=np.int32) < table.starts[-1]
    count = np.bincount if xp is np else functools.partial(jnp.bincount, length=schema.n_features + 1)
    counts = count(xp.where(is_stored, table.columns, schema.n_features), minlength=schema.n_features + 1)
    message = f"{name} has a category that the model does not know in column {{value}}. {NEW_CODE_CURE}"
    report = require(
        ~((table.values == -1) & xp.asarray(is_categorical)[table.columns] & is_stored), table.columns, message
    )
    is_new = (table.absent == -1) & is_categorical & (counts[:-1] < table.shape[0])
    return enforce(report + require(~is_new, np.arange(schema.n_features, dtype=np.int32), message), table)


def code_array(values: Any, schema: Schema, name: str) -> Any:
    """A table of numbers as float32, with NaN for what is missing and codes in its categorical columns."""
    values = on_host_if_cheap(values)
    return (_code_array if isinstance(values, np.ndarray) else _code_array_on_device)(values, schema, name)


def _code_array(values: Any, schema: Schema, name: str) -> Any:
    xp = array_module(values)
    with np.errstate(over="ignore"):  # what is too large becomes infinite
        floats = _mark_missing(values.astype(np.float32), schema)
    if not schema.categorical:
        return floats
    columns = np.array([column for column, _ in schema.categorical], np.int32)
    given = floats[:, columns]
    if schema.source == "lightgbm":
        given = _truncated(values[:, columns])
    if schema.arrays_hold_codes:
        codes = xp.floor(given)
        counts = np.array([[len(categories) for _, categories in schema.categorical]], codes.dtype)
        seen = (codes >= 0) & (codes < counts)
    else:
        exact = _comparable(given if schema.source == "lightgbm" else values[:, columns])
        by_column = (exact.T, *_sorted_categories(schema, exact.dtype, name))
        codes = (jax.vmap(_look_up)(*by_column) if xp is jnp else np.stack(list(map(_look_up, *by_column)))).T
        seen = codes >= 0
    codes = xp.where(seen, codes, _unseen_code(schema)).astype(np.float32)
    return with_items(floats, np.s_[:, columns], xp.where(xp.isnan(given), np.float32(np.nan), codes))


_code_array_on_device = bounded_jit(static_argnums=(1, 2))(_code_array)


def code_entries(table: SparseRows, schema: Schema, name: str) -> SparseRows:
    """The same for a sparse table, and for what its absent entries stand for."""
    absent = np.full((1, schema.n_features), 0 if schema.sparse_absent == "zero" else np.nan)
    code = _code_entries if isinstance(table.values, np.ndarray) else _code_entries_on_device
    values = code(table.columns, table.values, schema, name)
    return SparseRows(table.starts, table.columns, values, code_array(absent, schema, name)[0])


def _code_entries(columns: Any, given: Any, schema: Schema, name: str) -> Any:
    with np.errstate(over="ignore"):
        xp, values = array_module(columns, given), _mark_missing(given.astype(np.float32), schema)
    if not schema.categorical:
        return values
    categorical, counts = np.array([(column, len(categories)) for column, categories in schema.categorical], np.int32).T
    nth = xp.asarray(with_items(np.full(schema.n_features, -1, np.int32), categorical, np.arange(len(categorical))))[
        columns
    ]
    if schema.source == "lightgbm":
        given = _truncated(given)
        values = xp.where(nth < 0, values, given.clip(None, 2**31).astype(np.float32))
    if schema.arrays_hold_codes:
        codes = xp.floor(values)
        seen = (codes >= 0) & (codes < xp.asarray(counts, np.float32)[nth])
    else:
        exact = _comparable(given)
        categories, all_codes = map(xp.asarray, _sorted_categories(schema, exact.dtype, name))
        width = categories.shape[1]
        first = xp.maximum(nth, 0) * width
        place = search_runs(categories.ravel(), first, first + width - 1, exact, width)
        codes = all_codes.ravel()[place]
        seen = (categories.ravel()[place] == exact) & (codes >= 0)
    return xp.where((nth < 0) | xp.isnan(values), values, xp.where(seen, codes, np.float32(_unseen_code(schema))))


_code_entries_on_device = bounded_jit(static_argnums=(2, 3))(_code_entries)


def _truncated(codes: Any) -> Any:
    """LightGBM drops a code's fraction, and takes a negative code as missing."""
    xp, codes = array_module(codes), codes if codes.dtype == np.float64 else codes.astype(np.float32)
    return xp.where(codes > -1, abs(xp.trunc(codes)), np.nan)


def _comparable(values: Any) -> Any:
    """Whole numbers in all their digits, and fractions rounded to float32."""
    if jnp.issubdtype(values.dtype, jnp.integer) and values.dtype.itemsize >= 4:
        return values
    with np.errstate(over="ignore"):
        single, xp = values.astype(np.float32), array_module(values)
    return (
        xp.where(values == xp.floor(values), values, single.astype(np.float64))
        if values.dtype == np.float64
        else single
    )


def _mark_missing(values: Any, schema: Schema) -> Any:
    if schema.missing is None:
        return values
    with np.errstate(over="ignore"):
        return array_module(values).where(values == np.float32(schema.missing), np.float32(np.nan), values)


def _look_up(column: Any, categories: Any, codes: Any) -> Any:
    """Each value's code, or -1."""
    xp = array_module(column)
    place = xp.minimum(xp.searchsorted(categories, column), len(categories) - 1)
    return xp.where(categories[place] == column, codes[place], np.float32(-1))


def _sorted_categories(schema: Schema, dtype: np.dtype, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each categorical column's categories in the array's type, ascending, and their codes, filled up with -1."""
    shape = (len(schema.categorical), max(1, *(len(categories) for _, categories in schema.categorical)))
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    table, codes = np.full(shape, limits.max, dtype), np.full(shape, -1, np.float32)
    for row, (column, categories) in enumerate(schema.categorical):
        label, numbers = schema.label(column, name), index_of(categories).numbers
        if categories and not numbers:
            raise kind_error(label, "numbers", categories)
        by_value: dict[Any, int] = {}
        for number, code in numbers.items():
            value = rounded(number, np.float32) if isinstance(number, float) else number
            fits = float(limits.min) <= value <= float(limits.max) and dtype.type(value).item() == value
            if not fits or by_value.setdefault(value, code) != code:
                raise _too_coarse(label, dtype, number)
        for place, (value, code) in enumerate(sorted(by_value.items())):
            table[row, place], codes[row, place] = value, code
    return table, codes


def _unseen_code(schema: Schema) -> float:
    return -1.0 if schema.unseen_goes_left else math.nan


def kind_error(label: str, kind: str, categories: tuple[Category, ...]) -> TypeError:
    return TypeError(
        f"{label} holds {kind}, but its categories are values such as {categories[0]!r}. Pass the values "
        "themselves. For use under jit, pass jboost.encode(X, like=model)."
    )


def _too_coarse(label: str, dtype: np.dtype, category: Category) -> ValueError:
    return ValueError(
        f"{label} has type {dtype}, which cannot hold its category {category}. Pass a data frame or a NumPy array of "
        "a type that can, through jboost.encode if it is for use under jit."
    )
