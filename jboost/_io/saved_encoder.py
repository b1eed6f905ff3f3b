"""A model's encoder in a jboost file."""

import math
from typing import Any

import jax
import numpy as np

from jboost._data.schema import Schema
from jboost._io.document import Entry
from jboost._model.encoder import (
    COUNT,
    MAX_KEYS,
    OPERATORS,
    Arithmetic,
    Column,
    Encoder,
    Levels,
    Lookup,
    Statistic,
    count_keys,
    crosses_in,
)


def write_encoder(encoder: Encoder) -> dict[str, Any]:
    state = encoder.state()
    return {
        "columns": state["columns"],
        "levels": [{"column": column, "values": values} for column, values in state["levels"].items()],
        "lookups": [{"keys": keys, "values": values.ravel()} for keys, values in state["lookups"]],
    }


def read_encoder(entry: Entry, schema: Schema) -> Encoder:
    levels = dict(_read_levels(item, schema) for item in entry["levels"].items())
    columns = entry["columns"].distinct(_read_column(item, schema, levels) for item in entry["columns"].items())
    if not columns:
        raise entry["columns"].wrong("a list of at least one column")
    crosses = crosses_in(columns)
    items = entry["lookups"].items(len(crosses))
    lookups = {
        sources: _read_lookup(item, count_keys(schema, levels, sources)) for sources, item in zip(crosses, items)
    }
    for place, column in enumerate(columns):
        if isinstance(column, Statistic) and column.target >= lookups[column.sources].values.shape[1] - 1:
            raise ValueError(f"{entry.path}.columns[{place}] names the target {column.target}, which its lookup lacks")
    return jax.device_put(Encoder(tuple(lookups.values()), levels, columns))


def _read_levels(entry: Entry, schema: Schema) -> tuple[int, np.ndarray]:
    column, values = (
        entry["column"].integer(0, schema.n_features + len(schema.time_parts) - 1),
        entry["values"].floats(),
    )
    if column in dict(schema.categorical):
        raise entry["column"].wrong("a numeric column")
    if not len(values) or not np.isfinite(values).all() or (values[1:] <= values[:-1]).any():
        raise entry["values"].wrong("one or more ascending numbers")
    return column, values


def _read_column(entry: Entry, schema: Schema, levels: Levels) -> Column:
    last, categorical = schema.n_features + len(schema.time_parts) - 1, dict(schema.categorical).keys()
    if not isinstance(entry.value, dict):
        return entry.integer(0, last)
    sources: Any = tuple(entry["sources"].integers(low=0, high=last).tolist())
    if "operator" not in entry:
        is_known = len(sources) in (1, 2) and categorical | levels.keys() >= set(sources)
        if not is_known or count_keys(schema, levels, sources) > MAX_KEYS:
            raise entry["sources"].wrong("one or two columns with categories or levels, and at most 2^31 pairs of them")
        return Statistic(sources, entry["target"].integer(COUNT, 2**31 - 1))
    if len(sources) != 2 or categorical & set(sources):
        raise entry["sources"].wrong("two numeric columns")
    if entry["operator"].value not in OPERATORS:
        raise entry["operator"].wrong(f"one of {' '.join(OPERATORS)}")
    scale = entry["scale"].value
    if type(scale) not in (int, float) or not 2**-126 <= scale <= 2**127 or math.frexp(scale)[0] != 0.5:
        raise entry["scale"].wrong("a power of two")
    return Arithmetic(entry["operator"].value, sources, float(scale))


def _read_lookup(entry: Entry, n_keys: int) -> Lookup:
    keys, values = entry["keys"].integers(low=0, high=n_keys - 1), entry["values"].floats()
    if not len(keys) or (np.diff(keys) <= 0).any():
        raise entry["keys"].wrong("one or more ascending numbers")
    if not len(values) or len(values) % (len(keys) + 1) or not np.isfinite(values).all():
        raise entry["values"].wrong(f"{len(keys) + 1} rows of finite numbers")
    return Lookup(keys.astype(np.int32), values.reshape(len(keys) + 1, -1))
