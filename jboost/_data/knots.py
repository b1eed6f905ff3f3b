"""Finds the columns of a training table that float32 is too coarse for, and chooses their `Knots`."""

from typing import Any

import narwhals as nw
import numpy as np

from jboost._columns.large_numbers import LargeNumbers
from jboost._columns.reading import Reading
from jboost._columns.schema import Schema
from jboost._data.options import TableOptions
from jboost._data.precision import (
    SAMPLE_ENTRIES,
    Samples,
    is_readable,
    merges,
    sample_array,
    sample_column,
    sample_entries,
)
from jboost._kernels.sparse import SparseRows
from jboost._tables.knots import MAX_KNOTS, Knots, thinned
from jboost._tables.opening import holds_objects
from jboost._tables.sparse import take_rows


def sample_columns(table: Any, schema: Schema, options: TableOptions, present: np.ndarray | None = None) -> Samples:
    """Sample the numeric columns that float32 may round, in the `present` rows of an open table."""
    if not is_readable(table):
        return {}
    if isinstance(table, SparseRows):
        found = sample_entries(table if present is None else take_rows(table, present), options)
    elif isinstance(table, nw.DataFrame) or holds_objects(table):
        reading, found, rows = Reading.of(table, schema), {}, slice(None) if present is None else present
        for column in sorted(set(range(schema.n_features)) - schema.not_numeric):
            found |= sample_column(column, reading.numbers(column)[rows], options)
    else:
        found = sample_array(table, options, present)
    return {column: values for column, values in found.items() if column not in schema.not_numeric}


def joined_samples(first: Samples, second: Samples) -> Samples:
    """Merge the samples of two parts of a table."""

    def joined(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        dtype = None if ours.dtype == theirs.dtype else object  # float64 would round large integers
        return thinned(np.unique(np.concatenate([ours, theirs], dtype=dtype)), SAMPLE_ENTRIES)

    return first | second | {column: joined(first[column], second[column]) for column in first.keys() & second}


def with_knots(schema: Schema, samples: Samples, options: TableOptions) -> Schema:
    """Give knots to the columns whose values float32 would merge, and to all columns of times."""
    choose = Knots.for_sample if options._release >= 3 else _knots_of_release_2
    knots = {
        column: choose(values)
        for column, values in samples.items()
        if merges(values, options.max_bin) or (column in schema.times and len(values) > 1)
    }
    return schema.with_steps(LargeNumbers(knots)) if knots else schema


def _knots_of_release_2(sample: np.ndarray) -> Knots:
    """Choose the knots that the trees in a checkpoint of 0.2 were grown on."""
    values = thinned(sample, MAX_KNOTS).tolist()
    span = values[-1] - values[0]
    return Knots.numbered([*values, *(x for x in (values[0] - span, values[-1] + span) if np.isfinite(float(x)))])
