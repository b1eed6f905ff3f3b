"""Two rules by which LightGBM reads a table, for the models that come from it."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jboost._data.by_column import read_numbers
from jboost._data.knots import columns_of
from jboost._data.precision import may_round
from jboost._data.schema import Schema
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import array_module, is_traced
from jboost._kernels.sparse import SparseRows

ZERO = np.float32(1e-35)  # up to this size, LightGBM takes a value for 0


def first_above(thresholds: np.ndarray) -> np.ndarray:
    """The least float32 above each float64."""
    with np.errstate(over="ignore"):
        nearest = thresholds.astype(np.float32)
        following = np.nextafter(nearest, np.float32(np.inf))
        return np.where(nearest > thresholds, nearest, following)


def keep_sides(read: Any, given: Any, schema: Schema, name: str) -> Any:
    """Undoes any rounding to float32 that took a value across one of the model's float64 thresholds.

    That is no rare thing: between 0.1 and 0.3, a threshold lies at 0.2.
    """
    if is_traced((read, given)) or (isinstance(given, np.ndarray | jax.Array) and given.dtype == np.float32):
        return read
    if isinstance(read, SparseRows):
        values, columns, exact = np.array(read.values), np.asarray(given.columns), np.asarray(given.values)
        order = np.argsort(columns, kind="stable")
        starts = np.searchsorted(columns, np.arange(schema.n_features + 1), sorter=order)
        for column, thresholds in schema.exact_thresholds if may_round(exact) else ():
            own = order[starts[column] : starts[column + 1]]
            values[own] = _on_their_sides(values[own], exact[own], thresholds)
        return dataclasses.replace(jax.device_get(read), values=values)
    sources, read = columns_of(given, schema, name), np.array(read)
    for column, thresholds in schema.exact_thresholds:
        source = sources[column]
        exact = np.asarray(source) if isinstance(source, jax.Array) else read_numbers(source, schema, column, name)
        read[:, column] = _on_their_sides(read[:, column], exact, thresholds)
    return read


def _on_their_sides(rounded: np.ndarray, exact: np.ndarray, thresholds: tuple[float, ...]) -> np.ndarray:
    table, lowest, highest = _intervals(thresholds)
    place = np.searchsorted(table, exact)
    return rounded.clip(lowest[place], highest[place])


@functools.lru_cache(1024)
def _intervals(thresholds: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Also the least and the greatest float32 before, between and after them."""
    above, infinity = first_above(table := np.array(thresholds)), np.full(1, np.inf, np.float32)
    return table, np.r_[-infinity, above], np.r_[np.nextafter(above, -infinity), infinity]


def without_zeros(read: Any, schema: Schema) -> Any:
    applies = np.isin(np.arange(schema.n_features), schema.zero_is_missing)
    read = on_host_if_cheap(read)
    xp = array_module(read)

    def marked(values: Any, applies: Any) -> Any:
        return xp.where(applies & (abs(values) <= ZERO), np.float32(np.nan), values)

    if not isinstance(read, SparseRows):
        return marked(read, applies[None])
    values = marked(read.values, xp.take(applies, read.columns, mode="clip"))
    return dataclasses.replace(read, values=values, absent=marked(read.absent, applies))
