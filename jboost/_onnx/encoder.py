"""The columns that a model's `Encoder` generates, in ONNX: target statistics, and arithmetic on pairs of columns."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jboost._columns.arithmetic import Arithmetic, flushed
from jboost._columns.encoder import Column, Encoder
from jboost._columns.statistic import Statistic, count_keys, crosses_in, level_boundaries
from jboost._onnx.columns import GraphReading
from jboost._onnx.tensor import Tensor, as_tensor

_KNOWN_FIELDS = {"lookups", "levels", "columns", "nearest_levels"}


def encoded_columns(encoder: Encoder, places: list[int], reading: GraphReading) -> dict[int, Tensor]:
    """Compute the encoder's columns at these places from those that the schema has read."""
    schema, values, levels = reading.schema, reading.values, encoder.levels
    lookups = dict(zip(crosses_in(encoder.columns), encoder.lookups))

    @functools.cache
    def digits(source: int) -> Any:
        """Find each row's category or level. A value that has none gets the number after the last."""
        codes, last = values[source], count_keys(schema, levels, (source,)) - 1
        if source not in levels:
            return np.where(codes >= 0, codes, last).astype(np.int64)
        if rules := {field.name for field in dataclasses.fields(encoder)} - _KNOWN_FIELDS:
            label = schema.label(
                source if source < schema.n_features else schema.time_parts[source - schema.n_features].sources[0]
            )
            raise ValueError(f"{label} finds its statistics by {min(rules)}, which has no form in ONNX")
        numbers = flushed(codes)
        if encoder.nearest_levels:
            return np.where(np.isnan(numbers), last, np.searchsorted(level_boundaries(levels[source]), numbers))
        place = np.searchsorted(levels[source][:-1], numbers)
        return np.where(as_tensor(levels[source])[place] == numbers, place, last)

    @functools.cache
    def rows_of_lookup(sources: tuple[int, ...]) -> Tensor:
        keys, known = digits(sources[0]), lookups[sources].keys
        for source in sources[1:]:
            keys = keys * count_keys(schema, levels, (source,)) + digits(source)
        rows = {"keys_int64s": known, "values_int64s": np.arange(len(known)), "default_int64": len(known)}
        return Tensor("LabelEncoder", [keys], np.int64, keys.shape, **rows)

    def computed(place: int, column: Column) -> Tensor:
        if isinstance(column, int):
            return values[column]
        if type(column) is Statistic:
            return as_tensor(lookups[column.sources].values[:, column.target])[rows_of_lookup(column.sources)]
        if type(column) is Arithmetic:
            return column._replace(sources=(0, 1)).compute(np.stack([values[x] for x in column.sources], axis=1), {})
        label = schema.label(min(encoder.origins(schema)[place]))
        raise ValueError(f"{label} is the source of a {type(column).__name__}, which has no form in ONNX")

    return {place: computed(place, encoder.columns[place]) for place in places}
