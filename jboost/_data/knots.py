"""Finds the columns of a table that need knots, and puts places in them. See places.py for what those are."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
from jax import lax

from jboost._common.arrays import array_module, with_items
from jboost._data.arrays import to_float32
from jboost._data.by_column import aligned_columns, read_numbers
from jboost._data.options import TableOptions
from jboost._data.places import MAX_KNOTS, Knots, thinned
from jboost._data.precision import SAMPLE_ENTRIES, Samples, merges, sample_array, sample_column, sample_entries
from jboost._data.schema import Schema
from jboost._data.sparse_input import take_rows
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import is_traced
from jboost._kernels.sparse import SparseRows


def sample_columns(table: Any, schema: Schema, options: TableOptions, present: np.ndarray | None = None) -> Samples:
    """Sample the numeric columns that float32 may round, in the `present` rows of a table from `open_table`."""
    skipped = schema.not_numeric
    if is_traced(table):
        return {}
    if isinstance(table, SparseRows):
        found = sample_entries(table if present is None else take_rows(table, present), options)
    elif isinstance(table, nw.DataFrame) or table.dtype.kind in "OSUT":
        found, rows = {}, slice(None) if present is None else present
        for i, source in enumerate(columns_of(table, schema, "X")):
            found |= {} if i in skipped else sample_column(i, read_numbers(source, schema, i)[rows], options)
    else:
        found = sample_array(table, options, present)
    return {column: values for column, values in found.items() if column not in skipped}


def joined_samples(first: Samples, second: Samples) -> Samples:
    def joined(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        dtype = None if ours.dtype == theirs.dtype else object  # float64 would round large integers
        return thinned(np.unique(np.concatenate([ours, theirs], dtype=dtype)), SAMPLE_ENTRIES)

    return first | second | {column: joined(first[column], second[column]) for column in first.keys() & second}


def with_knots(schema: Schema, samples: Samples, options: TableOptions) -> Schema:
    """Give knots to the columns whose values float32 would merge, and to times, whose next values it may."""
    choose = Knots.for_sample if options._release >= 3 else _knots_of_release_2
    knots = {
        column: choose(values)
        for column, values in samples.items()
        if merges(values, options.max_bin) or (schema.time_kind(column) and len(values) > 1)
    }
    return dataclasses.replace(schema, knots=tuple(sorted(knots.items()))) if knots else schema


def _knots_of_release_2(sample: np.ndarray) -> Knots:
    """Choose the knots that the trees in a checkpoint of 0.2 were grown on."""
    values = thinned(sample, MAX_KNOTS).tolist()
    span = values[-1] - values[0]
    return Knots.numbered([*values, *(x for x in (values[0] - span, values[-1] + span) if np.isfinite(float(x)))])


def columns_of(table: Any, schema: Schema, name: str) -> Any:
    return aligned_columns(table, schema, name) if isinstance(table, nw.DataFrame) else on_host_if_cheap(table).T


def apply_knots(read: Any, given: Any, schema: Schema, name: str) -> Any:
    """Puts places in the columns of a table that has been `read`, from the values as they were `given`."""

    def places(values: Any, column: int, knots: Knots) -> Any:
        _check_type(values, knots, schema.label(column, name))
        if schema.unseen_goes_left:  # a model of XGBoost's, which compares in float32
            values = to_float32(values)
        find = functools.partial(knots.places_of, missing=schema.missing)
        if not is_traced(values):
            return find(np.asarray(values))
        shape = jax.ShapeDtypeStruct(values.shape, np.float32)
        return jax.pure_callback(find, shape, lax.stop_gradient(values), vmap_method="expand_dims")

    if isinstance(read, SparseRows):
        zeros = np.zeros(schema.n_features, np.float32)
        zeros[[column for column, _ in schema.knots]] = [knots.places_of([0])[0] for _, knots in schema.knots]
        absent = array_module(read.absent).asarray(zeros) + read.absent  # NaN stays
        if is_traced((read, given)):
            values = read.values
            for column, knots in schema.knots:
                values = jnp.where(given.columns == column, places(given.values, column, knots), values)
            return dataclasses.replace(read, values=values, absent=absent)
        values, columns, exact = np.array(read.values), np.asarray(given.columns), np.asarray(given.values)
        for column, knots in schema.knots:
            own = np.flatnonzero(columns == column)
            values[own] = places(exact[own], column, knots)
        return dataclasses.replace(jax.device_get(read), values=values, absent=np.asarray(absent))
    sources, read = columns_of(given, schema, name), on_host_if_cheap(read)
    if isinstance(read, np.ndarray) and (not read.flags.writeable or read is given):
        read = read.copy()
    for column, knots in schema.knots:
        source = sources[column]
        values = source if isinstance(source, jax.Array) else read_numbers(source, schema, column, name)
        read = with_items(read, np.s_[:, column], places(values, column, knots))
    return read


def _check_type(values: Any, knots: Knots, label: str) -> None:
    cure = "Pass it as 64-bit numbers, through jboost.encode(X, like=model) if it is for use under jit."
    if values.dtype.kind == "f" and values.dtype.itemsize <= 4 and not knots.takes_float32:
        raise ValueError(f"{label} has type {values.dtype}, which merges values that the model tells apart. {cure}")
    if is_traced(values) and values.dtype in (np.int32, np.uint32):
        inner, limits = knots.values[1:-1] or knots.values, np.iinfo(values.dtype)  # the outermost are no real values
        if inner[0] < limits.min or inner[-1] > limits.max:
            raise ValueError(f"{label} has type {values.dtype}, which cannot hold its values in training. {cure}")
