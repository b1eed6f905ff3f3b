"""A generated column that looks up a target statistic: the mean label, or the number of rows, of a row's category."""

import math
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from jboost._columns.arithmetic import flushed
from jboost._columns.schema import Schema
from jboost._common.arrays import AnyArray, array_module
from jboost._common.document import Entry

COUNT = -1
MAX_KEYS = 2**31

Levels: TypeAlias = dict[int, AnyArray]  # by numeric column: float32 and ascending, the values that have statistics


class Statistic(NamedTuple):
    """A statistic of the training rows that have a row's categories, or its levels of a number, in some columns."""

    sources: tuple[int, ...]
    target: int  # the target whose mean it is, or COUNT

    def compute(self, table: AnyArray, statistics: Any) -> AnyArray:
        return statistics[self.sources][:, self.target]

    def formula(self, names: list[str], has_several_targets: bool) -> str:
        kind = "count" if self.target == COUNT else f"mean_{self.target}" if has_several_targets else "mean"
        return f"{kind}({', '.join(names)})"

    @classmethod
    def read(cls, entry: Entry, sources: Any, schema: Schema, levels: Levels) -> Self:
        is_known = len(sources) in (1, 2) and all(x in schema.categorical or x in levels for x in sources)
        if not is_known or count_keys(schema, levels, sources) > MAX_KEYS:
            raise entry["sources"].wrong("one or two columns with categories or levels, and at most 2^31 pairs of them")
        return cls(sources, entry["target"].integer(COUNT, 2**31 - 1))


class Lookup(NamedTuple):
    """The statistics of one column, or of one pair of columns, by key."""

    keys: AnyArray  # int32[keys], ascending: see `keys_of`
    values: AnyArray  # float32[keys + 1, targets + 1]: the means and then the count. The last row is for other keys.

    def at(self, keys: AnyArray) -> AnyArray:
        return array_module(self, keys).asarray(self.values)[_positions(self.keys, keys)]

    @classmethod
    def read(cls, entry: Entry, n_keys: int) -> Self:
        keys, values = entry["keys"].integers(low=0, high=n_keys - 1), entry["values"].floats()
        if not len(keys) or (keys[1:] <= keys[:-1]).any():
            raise entry["keys"].wrong("one or more ascending numbers")
        if not len(values) or len(values) % (len(keys) + 1) or not np.isfinite(values).all():
            raise entry["values"].wrong(f"{len(keys) + 1} rows of finite numbers")
        return cls(keys.astype(np.int32), values.reshape(len(keys) + 1, -1))


def crosses_in(columns: tuple[Any, ...]) -> list[tuple[int, ...]]:
    """List the distinct sources of the statistics among some columns, in the order in which they first come."""
    return list(dict.fromkeys(column.sources for column in columns if isinstance(column, Statistic)))


def count_keys(schema: Schema, levels: Levels, sources: tuple[int, ...]) -> int:
    return math.prod(len(levels[x] if x in levels else schema.categorical[x]) + 1 for x in sources)


def keys_of(table: AnyArray, schema: Schema, levels: Levels, sources: tuple[int, ...], nearest: bool) -> AnyArray:
    """Make an int32 key for each row, whose digits are its codes. A missing value is the digit after the last code.

    A number's code is the position of the `nearest` level, or else of the level that it equals.
    """
    xp = array_module(table)
    keys = xp.zeros(table.shape[0], np.int32)
    for source in sources:
        codes, base = table[:, source], count_keys(schema, levels, (source,))
        codes = (_nearest if nearest else _positions)(levels[source], flushed(codes)) if source in levels else codes
        keys = keys * base + xp.where(codes >= 0, codes, base - 1).astype(np.int32)
    return keys


def level_boundaries(levels: AnyArray) -> AnyArray:
    """Compute the float32 midpoints of ascending levels. A number on one belongs to the level below it."""
    return flushed(levels[:-1] / 2 + levels[1:] / 2)


def _nearest(levels: AnyArray, values: AnyArray) -> AnyArray:
    """Find the nearest of some ascending levels for each value. NaN gets the position after the last."""
    xp = array_module(levels, values)
    return xp.where(xp.isnan(values), len(levels), xp.searchsorted(level_boundaries(levels), values)).astype(np.int32)


def _positions(known: AnyArray, values: AnyArray) -> AnyArray:
    """Find values among some known, ascending ones. Any other value gets the position after the last."""
    xp = array_module(known, values)
    place = xp.minimum(xp.searchsorted(known := xp.asarray(known), values), len(known) - 1)
    return xp.where(known[place] == values, place, len(known)).astype(np.int32)
