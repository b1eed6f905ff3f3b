"""Computes a model's generated columns on the host. For a few rows, it computes all columns of one kind at once."""

import itertools
from collections.abc import Sequence

import numpy as np

from jboost._columns.arithmetic import Arithmetic, flushed
from jboost._columns.encoder import Encoder
from jboost._columns.reading import FEW_ROWS
from jboost._columns.schema import Schema
from jboost._columns.statistic import Statistic, count_keys, crosses_in, level_boundaries


class HostEncoder:
    """Gives what an `Encoder` of NumPy's arrays gives. That makes many calls of NumPy for each column, which would be
    most of the time for one row."""

    def __init__(self, encoder: Encoder, schema: Schema) -> None:
        self._encoder, self._schema, columns = encoder, schema, encoder.direct_columns
        plain = [x for x in columns if isinstance(x, int)]
        statistics = [x for x in columns if isinstance(x, Statistic)]
        arithmetic = sorted(x for x in columns if isinstance(x, Arithmetic))
        self._plain = np.array(plain, np.intp)
        self._statistics = JointStatistics(statistics, encoder, schema) if statistics else None
        self._arithmetic = [_joint(list(same)) for _, same in itertools.groupby(arithmetic, lambda x: x.operator)]
        place_of = {column: place for place, column in enumerate([*plain, *statistics, *arithmetic])}
        self._order = np.array([place_of[column] for column in columns])

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """Compute float32[rows, columns] from a dense table that the schema has read."""
        if len(table) > FEW_ROWS:
            return self._encoder(table, self._schema)
        statistics = [self._statistics(table)] if self._statistics else []
        parts = table.take(self._plain, axis=1), *statistics, *(x.compute(table, None) for x in self._arithmetic)
        columns, networks = np.concatenate(parts, axis=1).take(self._order, axis=1), self._encoder.networks
        return networks.appended_to(columns) if networks else columns


def _joint(columns: list[Arithmetic]) -> Arithmetic:
    """Merge columns with one operator into a record of arrays, whose `compute` gives them all."""
    sources, scales = np.array([x.sources for x in columns]).T, np.float32([x.scale for x in columns])
    return Arithmetic(columns[0].operator, tuple(sources), scales)  # type: ignore[arg-type]


class JointStatistics:
    """Looks up many target statistics in two searches: one for the digits of `keys_of`, and one for the keys."""

    def __init__(self, columns: list[Statistic], encoder: Encoder, schema: Schema) -> None:
        crosses, levels, lookups = crosses_in(encoder.columns), encoder.levels, encoder.lookups
        bases = {source: count_keys(schema, levels, (source,)) for cross in crosses for source in cross}
        known = (levels[x] if x in levels else np.arange(base - 1, dtype=np.float32) for x, base in bases.items())
        self._sources = np.array(list(bases))
        self._digits = JointSearch([(values + np.float32(0)).view(np.uint32) for values in known])  # -0 becomes 0
        nth_source = {source: nth for nth, source in enumerate(bases)}
        self._numeric = [nth for source, nth in nth_source.items() if source in levels and encoder.nearest_levels]
        self._nearest = JointRounding([levels[x] for x in self._sources[self._numeric]]) if self._numeric else None
        self._first, self._last = (np.array([nth_source[cross[end]] for cross in crosses]) for end in (0, -1))
        self._factors = np.array([bases[cross[-1]] if len(cross) > 1 else 0 for cross in crosses])
        self._rows = JointSearch([lookup.keys for lookup in lookups])

        nth_cross = {cross: nth for nth, cross in enumerate(crosses)}
        self._lookup = np.array([nth_cross[column.sources] for column in columns])
        values = [lookups[nth].values[:, column.target] for nth, column in zip(self._lookup, columns)]
        self._values, self._starts = np.concatenate(values), np.cumsum([0, *map(len, values[:-1])])

    def __call__(self, table: np.ndarray) -> np.ndarray:
        values = flushed(table.take(self._sources, axis=1))
        if self._nearest:
            values[:, self._numeric] = self._nearest(values[:, self._numeric])
        digits = self._digits(values.view(np.uint32))
        rows = self._rows(digits.take(self._first, axis=1) * self._factors + digits.take(self._last, axis=1))
        return self._values[rows.take(self._lookup, axis=1) + self._starts]


class JointRounding:
    """Replaces the numbers of each column by the nearest of its own levels, in one search. NaN stays."""

    def __init__(self, levels: Sequence[np.ndarray]) -> None:
        self._levels = np.concatenate(levels) + np.float32(0)  # -0 becomes 0
        self._prefixes = np.arange(len(levels), dtype=np.int64) << 32
        ends = (_in_order(np.append(level_boundaries(own), np.float32(np.inf))) for own in levels)
        self._ends = np.concatenate([own + prefix for own, prefix in zip(ends, self._prefixes)])

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        places = self._ends.searchsorted(_in_order(numbers) + self._prefixes)
        return np.where(np.isnan(numbers), numbers, self._levels.take(places, mode="clip"))


def _in_order(numbers: np.ndarray) -> np.ndarray:
    """Turn float32 numbers into int32 ones that have the same order."""
    bits = numbers.view(np.int32)
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


class JointSearch:
    """Finds the numbers of each column in a list of its own. Any other number gets the position after the last."""

    def __init__(self, lists: Sequence[np.ndarray]) -> None:
        self._lengths, self._prefixes = np.array(list(map(len, lists))), np.arange(len(lists), dtype=np.int64) << 32
        beyond_all = np.array([len(lists) << 32])
        keys = np.concatenate([*(own + prefix for own, prefix in zip(lists, self._prefixes)), beyond_all])
        positions = np.concatenate([np.arange(length, dtype=np.int32) for length in (*self._lengths, 1)])
        order = keys.argsort(kind="stable")
        self._keys, self._positions = keys[order], positions[order]

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        wanted = numbers + self._prefixes
        places = self._keys.searchsorted(wanted)
        return np.where(self._keys[places] == wanted, self._positions[places], self._lengths)
