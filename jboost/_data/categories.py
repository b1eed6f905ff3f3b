"""The categories of columns, and the codes that stand for them."""

import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jboost._data.frames import Factor, is_number
from jboost._data.schema import Category, Schema
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import array_module, with_items
from jboost._kernels.sparse import SparseRows, search_runs

MAX_CATEGORIES = 2**16 - 1  # bins have two bytes, and missing values take one


def find_categories(values: Iterable[Any], missing: float | None, label: str) -> tuple[Category, ...]:
    """Numbers and then strings, each ascending, so that the order of the rows does not matter."""
    categories = [category for category in {_as_category(value, missing) for value in values} if category is not None]
    check_category_count(len(categories), label)
    if math.inf in categories or -math.inf in categories:
        raise ValueError(f"{label} is categorical, but holds an infinite value")
    return tuple(sorted(categories, key=lambda category: (isinstance(category, str), category)))


def check_category_count(count: int, label: str) -> None:
    if count > MAX_CATEGORIES:
        raise ValueError(
            f"{label} has {count} categories, but the most is {MAX_CATEGORIES}. Group the rare ones, or drop the "
            "column if it is an identifier."
        )


def code_factor(column: Factor, categories: tuple[Category, ...], schema: Schema, label: str) -> np.ndarray:
    """Matches a column's values with the categories, and gives float32 codes."""
    known, unseen = _codes_by_category(categories), _unseen_code(schema)
    values = [_as_category(value, schema.missing) for value in column.values]
    are_text = {isinstance(value, str) for value in values if value is not None}
    if (
        are_text
        and categories
        and are_text.isdisjoint({isinstance(categories[0], str), isinstance(categories[-1], str)})
    ):
        raise _kind_error(label, "strings" if True in are_text else "numbers", categories)
    codes = [np.nan if value is None else known.get(value, unseen) for value in values]
    return np.array([*codes, np.nan], np.float32)[column.positions]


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
    if schema.arrays_hold_codes:
        codes = xp.floor(given)
        seen = (codes >= 0) & (
            codes < np.array([[len(categories) for _, categories in schema.categorical]], np.float32)
        )
    else:
        wide_integers = jnp.issubdtype(values.dtype, jnp.integer) and values.dtype.itemsize >= 4
        exact = values[:, columns] if wide_integers or values.dtype == np.float64 else given
        if exact.dtype == np.float64:
            exact = xp.where(exact == xp.floor(exact), exact, given.astype(np.float64))
        by_column = (exact.T, *_sorted_categories(schema, exact.dtype, name))
        codes = (jax.vmap(_look_up)(*by_column) if xp is jnp else np.stack(list(map(_look_up, *by_column)))).T
        seen = codes >= 0
    codes = xp.where(seen, codes, np.float32(_unseen_code(schema)))
    return with_items(floats, np.s_[:, columns], xp.where(xp.isnan(given), np.float32(np.nan), codes))


_code_array_on_device = jax.jit(_code_array, static_argnums=(1, 2))


def code_entries(table: SparseRows, schema: Schema, name: str) -> SparseRows:
    """The same for a sparse table of float32, and for what its absent entries stand for."""
    absent = np.full((1, schema.n_features), 0 if schema.sparse_absent == "zero" else np.nan, np.float32)
    code = _code_entries if isinstance(table.values, np.ndarray) else _code_entries_on_device
    values = code(table.columns, table.values, schema, name)
    return SparseRows(table.starts, table.columns, values, code_array(absent, schema, name)[0])


def _code_entries(columns: Any, values: Any, schema: Schema, name: str) -> Any:
    xp, values = array_module(columns, values), _mark_missing(values, schema)
    if not schema.categorical:
        return values
    categorical, counts = np.array([(column, len(categories)) for column, categories in schema.categorical], np.int32).T
    nth = xp.asarray(with_items(np.full(schema.n_features, -1, np.int32), categorical, np.arange(len(categorical))))[
        columns
    ]
    if schema.arrays_hold_codes:
        codes = xp.floor(values)
        seen = (codes >= 0) & (codes < xp.asarray(counts, np.float32)[nth])
    else:
        categories, all_codes = map(xp.asarray, _sorted_categories(schema, values.dtype, name))
        width = categories.shape[1]
        first = xp.maximum(nth, 0) * width
        place = search_runs(categories.ravel(), first, first + width - 1, values, width)
        codes = all_codes.ravel()[place]
        seen = (categories.ravel()[place] == values) & (codes >= 0)
    return xp.where((nth < 0) | xp.isnan(values), values, xp.where(seen, codes, np.float32(_unseen_code(schema))))


_code_entries_on_device = jax.jit(_code_entries, static_argnums=(2, 3))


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
        label = schema.label(column, name)
        if any(isinstance(category, str) for category in categories):
            raise _kind_error(label, "numbers", categories)
        for place, (category, code) in enumerate(sorted(_codes_by_category(categories).items())):
            if not float(limits.min) <= category <= float(limits.max) or dtype.type(category).item() != category:
                raise ValueError(
                    f"{label} has type {dtype}, which cannot hold its category {category}. Pass a NumPy array or a "
                    "data frame, through jboost.encode if it is for use under jit."
                )
            table[row, place], codes[row, place] = category, code
    return table, codes


def _as_category(value: Any, missing: float | None = None) -> Category | None:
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
def _codes_by_category(categories: tuple[Category, ...]) -> dict[Any, int]:
    return {_as_category(category): code for code, category in enumerate(categories)}


def _unseen_code(schema: Schema) -> float:
    return -1.0 if schema.unseen_goes_left else math.nan


def _kind_error(label: str, kind: str, categories: tuple[Category, ...]) -> TypeError:
    return TypeError(
        f"{label} holds {kind}, but its categories are values such as {categories[0]!r}. Pass the values "
        "themselves. For use under jit, pass jboost.encode(X, like=model)."
    )
