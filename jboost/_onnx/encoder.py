"""The columns that a model's `Encoder` generates, in ONNX: target statistics, arithmetic and networks."""

import functools
from typing import Any

import numpy as np

from jboost._columns.arithmetic import Arithmetic, flushed
from jboost._columns.encoder import Column, Encoder
from jboost._columns.networks import NetworkOutput
from jboost._columns.statistic import Statistic, count_keys, crosses_in, level_boundaries
from jboost._onnx.columns import GraphReading
from jboost._onnx.tensor import Tensor, as_tensor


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

    @functools.cache
    def network_outputs() -> Tensor:
        assert encoder.networks is not None
        read, places = np.unique(encoder.networks.inputs.places, return_inverse=True)
        networks = encoder.networks._replace(inputs=encoder.networks.inputs._replace(places=places))
        return networks(np.stack([computed(encoder.columns[place]) for place in read], axis=1))

    @functools.cache
    def computed(column: Column) -> Any:
        if isinstance(column, int):
            return values[column]
        if isinstance(column, Statistic):
            return as_tensor(lookups[column.sources].values[:, column.target])[rows_of_lookup(column.sources)]
        if isinstance(column, NetworkOutput):
            return network_outputs()[:, column.output]
        if isinstance(column, Arithmetic):
            return column._replace(sources=(0, 1)).compute(np.stack([values[x] for x in column.sources], axis=1), {})
        label = schema.label(min(encoder.origins(schema)[encoder.columns.index(column)]))
        raise ValueError(f"{label} is the source of a {type(column).__name__}, which has no form in ONNX")

    return {place: computed(encoder.columns[place]) for place in places}
