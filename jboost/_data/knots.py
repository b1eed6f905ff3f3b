"""Columns that float32 is too coarse for, such as Unix times. Trees see their values' places among some knots.

The knots are values of the training table, ascending, with 0 among them. The k-th after 0 has the place k, and
values between two knots lie in proportion between their places. That keeps the order, and spends float32's digits
where the rows are.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
from jax import lax

from jboost._data.arrays import to_float32
from jboost._data.by_column import aligned_columns, read_numbers
from jboost._data.precision import (
    SAMPLE_ENTRIES,
    Samples,
    distinct_finite,
    may_round,
    merged_sparse_columns,
    merges,
    sample_column,
    sample_of,
    sample_rows,
)
from jboost._data.schema import Schema
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import is_traced, with_items
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import FLOAT32

MAX_KNOTS = 1024

Knots = tuple[float, ...]


def sample_columns(table: Any, schema: Schema, max_bin: int) -> Samples:
    """Of the numeric columns that float32 may round. `table` is as `open_table` gives it."""
    skipped = dict(schema.categorical)
    if is_traced(table):
        return {}
    if isinstance(table, SparseRows):
        if not may_round(table.values):
            return {}
        columns, values = (sample_of(x, SAMPLE_ENTRIES) for x in (table.columns, table.values))
        found = {column: values[columns == column] for column in merged_sparse_columns(columns, values, max_bin)}
    elif isinstance(table, nw.DataFrame) or table.dtype.kind in "OSUT":
        samples: Samples = {}
        for i, source in enumerate(columns_of(table, schema, "X")):
            samples |= {} if i in skipped else sample_column(i, read_numbers(source, schema, i), max_bin)
        return samples
    else:
        found = dict(enumerate(sample_of(table, sample_rows(max_bin)).T)) if may_round(table) else {}
    return {i: distinct_finite(values) for i, values in found.items() if i not in skipped}


def joined_samples(first: Samples, second: Samples) -> Samples:
    both = {
        column: _thinned(np.union1d(first[column], second[column]), SAMPLE_ENTRIES) for column in first.keys() & second
    }
    return first | second | both


def with_knots(schema: Schema, samples: Samples, max_bin: int) -> Schema:
    """For the columns whose values float32 would merge, and for times, whose next values it may."""
    knots = {
        column: _knots_of(values)
        for column, values in samples.items()
        if merges(values, max_bin) or (schema.time_kind(column) and len(values) > 1)
    }
    return dataclasses.replace(schema, knots=tuple(sorted(knots.items()))) if knots else schema


def _knots_of(sample: np.ndarray) -> Knots:
    knots = _thinned(sample, MAX_KNOTS).tolist()
    span = knots[-1] - knots[0]
    beyond = (knot for knot in (knots[0] - span, knots[-1] + span) if np.isfinite(float(knot)))  # for rows not sampled
    return tuple(sorted({0, *knots, *beyond}))


def _thinned(ascending: np.ndarray, size: int) -> np.ndarray:
    return ascending[np.linspace(0, len(ascending) - 1, min(size, len(ascending))).round().astype(int)]


def columns_of(table: Any, schema: Schema, name: str) -> Any:
    return aligned_columns(table, schema, name) if isinstance(table, nw.DataFrame) else on_host_if_cheap(table).T


def apply_knots(read: Any, given: Any, schema: Schema, name: str) -> Any:
    """Puts places in the columns of a table that has been `read`, from the values as they were `given`."""

    def places(values: Any, column: int, knots: Knots) -> Any:
        if values.dtype.kind == "f" and values.dtype.itemsize <= 4 and not fit_float32(knots):
            raise ValueError(
                f"{schema.label(column, name)} has type {values.dtype}, which merges values that the model tells "
                "apart. Pass it as 64-bit numbers, through jboost.encode(X, like=model) if it is for use under jit."
            )
        if schema.unseen_goes_left:  # a model of XGBoost's, which compares in float32
            values = to_float32(values)
        find = functools.partial(places_of, knots=knots, missing=schema.missing)
        if not is_traced(values):
            return find(np.asarray(values))
        shape = jax.ShapeDtypeStruct(values.shape, np.float32)
        return jax.pure_callback(find, shape, lax.stop_gradient(values), vmap_method="expand_dims")

    if isinstance(read, SparseRows):
        if is_traced((read, given)):
            values = read.values
            for column, knots in schema.knots:
                values = jnp.where(given.columns == column, places(given.values, column, knots), values)
            return dataclasses.replace(read, values=values)
        values, columns, exact = np.array(read.values), np.asarray(given.columns), np.asarray(given.values)
        for column, knots in schema.knots:
            own = np.flatnonzero(columns == column)
            values[own] = places(exact[own], column, knots)
        return dataclasses.replace(jax.device_get(read), values=values)
    sources, read = columns_of(given, schema, name), on_host_if_cheap(read)
    if isinstance(read, np.ndarray) and (not read.flags.writeable or read is given):
        read = read.copy()
    for column, knots in schema.knots:
        source = sources[column]
        values = source if isinstance(source, jax.Array) else read_numbers(source, schema, column, name)
        read = with_items(read, np.s_[:, column], places(values, column, knots))
    return read


@functools.lru_cache(256)
def fit_float32(knots: Knots) -> bool:
    with np.errstate(over="ignore"):
        return len(np.unique(np.array(knots, np.float64).astype(np.float32))) == len(knots)


def places_of(values: Any, knots: Knots, missing: float | None = None) -> np.ndarray:
    """float32. A value is below a knot exactly if its place is below the knot's."""
    table, zero = _as_array(knots)
    values = _widened(np.asarray(values)).astype(table.dtype)
    below = np.clip(np.searchsorted(table, values, "right") - 1, 0, len(table) - 2)
    with np.errstate(all="ignore"):
        share = (values - table[below]) / (table[below + 1] - table[below])
        places = np.clip(below - zero + share, FLOAT32.min, FLOAT32.max).astype(np.float32)
        for knot in below, below + 1:
            limit = np.where(knot == zero, -FLOAT32.tiny, np.nextafter(np.float32(knot - zero), FLOAT32.min))
            places = np.where(values < table[knot], np.minimum(places, limit), places)
        if missing is not None:
            places[(values == missing) | (values == np.float32(missing))] = np.nan
    return np.where(np.isinf(values) & ~np.isnan(places), values, places).astype(np.float32)


def values_at(places: Any, knots: Knots) -> np.ndarray:
    """The way back, as float64."""
    table, zero = _as_array(knots)
    places = np.asarray(places, np.float64) + zero
    below = np.clip(np.floor(places), 0, len(table) - 2).astype(int)
    with np.errstate(over="ignore"):
        return (table[below] + (places - below) * (table[below + 1] - table[below])).astype(np.float64)


@functools.lru_cache(256)
def _as_array(knots: Knots) -> tuple[np.ndarray, int]:
    """Also gives the position of 0. Nanoseconds since 1970 need more digits than float64 has."""
    return np.array(knots, np.longdouble if max(-knots[0], knots[-1]) > 2**53 else np.float64), knots.index(0)


def _widened(values: np.ndarray) -> np.ndarray:
    """Subnormal float32 go by their bits, since a callback's thread may be set to read them as 0."""
    if values.dtype != np.float32:
        return values
    bits = values.view(np.int32)
    return np.where(bits & 0x7F800000, values.astype(np.float64), np.sign(bits) * (bits & 0x7FFFFF) * 2.0**-149)
