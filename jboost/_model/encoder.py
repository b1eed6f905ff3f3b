"""Columns that a model works out from a table before its trees see it.

NumPy and JAX run the same code here. Their results must fall on the same side of every threshold.
"""

import math
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jboost._common.arrays import AnyArray, array_module, static
from jboost._data.schema import Schema
from jboost._jax.transforms import pytree
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import FLOAT32

OPERATORS = ("+", "-", "*", "/")
COUNT = -1
MAX_KEYS = 2**31
CACHED_ROWS = 2**12  # that NumPy turns from rows to columns and back at a time


class Arithmetic(NamedTuple):
    operator: str
    sources: tuple[int, int]
    scale: float = 1.0  # of the second. A power of two, so that a fused multiply-add gives the same bits.


class Statistic(NamedTuple):
    """Of the training rows that have the same categories, or the same levels of a number, in some columns."""

    sources: tuple[int, ...]
    target: int  # the one whose mean it is, or COUNT


Column: TypeAlias = int | Arithmetic | Statistic  # a number is a column of the table as it was read


Levels: TypeAlias = dict[int, AnyArray]  # by numeric column: float32 and ascending, the values that have statistics


class Lookup(NamedTuple):
    keys: AnyArray  # int32[keys], ascending: see `keys_of`
    values: AnyArray  # float32[keys + 1, targets + 1]: the means and then the count. The last row is for other keys.

    def at(self, keys: AnyArray) -> AnyArray:
        return array_module(self, keys).asarray(self.values)[_places(self.keys, keys)]


def _places(known: AnyArray, values: AnyArray) -> AnyArray:
    """Among some ascending values, or their number for any other."""
    xp = array_module(known, values)
    place = xp.minimum(xp.searchsorted(known := xp.asarray(known), values), len(known) - 1)
    return xp.where(known[place] == values, place, len(known)).astype(np.int32)


@pytree
class Encoder:
    lookups: tuple[Lookup, ...]  # one for each of `crosses_in(columns)`
    levels: Levels
    columns: tuple[Column, ...] = static()

    def __call__(self, table: AnyArray, schema: Schema) -> AnyArray:
        """From a table that has been read, to float32[rows, columns]."""
        table = table.dense(0, table.shape[0]) if isinstance(table, SparseRows) else table
        xp = array_module(self, table)
        table = table if xp is np else jax.lax.stop_gradient(xp.asarray(table))
        found = {
            sources: lookup.at(keys_of(table, schema, self.levels, sources))
            for sources, lookup in zip(crosses_in(self.columns), self.lookups)
        }
        return stacked_columns(table, self.columns, found)

    def schema(self, read: Schema) -> Schema:
        return encoded_schema(self.columns, read)

    def shares(self, read: Schema) -> np.ndarray:
        """float32[columns, features]: each column divided equally among the user's columns that it comes from."""
        shares = np.zeros((len(self.columns), read.n_features), np.float32)
        for row, column in zip(shares, self.columns):
            own = {source for x in sources_of(column) for source in _own_sources(x, read)}
            row[list(own)] = 1 / len(own)
        return shares

    def state(self) -> dict[str, Any]:
        """For a pickle."""
        columns = [column if isinstance(column, int) else column._asdict() for column in self.columns]
        return jax.device_get({"lookups": list(map(tuple, self.lookups)), "levels": self.levels}) | {"columns": columns}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        columns = (
            x if isinstance(x, int) else Arithmetic(**x) if "operator" in x else Statistic(**x)
            for x in state["columns"]
        )
        return jax.device_put(cls(tuple(map(Lookup._make, state["lookups"])), state["levels"], tuple(columns)))


def sources_of(column: Column) -> tuple[int, ...]:
    return (column,) if isinstance(column, int) else column.sources


def crosses_in(columns: tuple[Column, ...]) -> list[tuple[int, ...]]:
    """The sets of columns that have statistics, in the order in which they first come."""
    return list(dict.fromkeys(column.sources for column in columns if isinstance(column, Statistic)))


def count_keys(schema: Schema, levels: Levels, sources: tuple[int, ...]) -> int:
    categories = dict(schema.categorical) | levels
    return math.prod(len(categories[source]) + 1 for source in sources)


def keys_of(table: AnyArray, schema: Schema, levels: Levels, sources: tuple[int, ...]) -> AnyArray:
    """int32[rows]: the codes as the digits of one number. A missing value is the digit after the last code."""
    xp, categories = array_module(table), dict(schema.categorical) | levels
    keys = xp.zeros(table.shape[0], np.int32)
    for source in sources:
        codes, count = table[:, source], len(categories[source])
        codes = _places(levels[source], flushed(codes)) if source in levels else codes
        keys = keys * (count + 1) + xp.where(codes >= 0, codes, count).astype(np.int32)
    return keys


def stacked_columns(table: AnyArray, columns: tuple[Column, ...], statistics: Any) -> AnyArray:
    """`statistics[sources]` has the row of its `Lookup` for each row of the table."""
    if not isinstance(table, np.ndarray):
        return jnp.stack([_column_of(table, column, statistics) for column in columns], axis=1)
    stack = np.empty((len(table), len(columns)), np.float32)
    for first in range(0, len(table), CACHED_ROWS):
        rows = slice(first, first + CACHED_ROWS)
        found = {sources: values[rows] for sources, values in statistics.items()}
        stack[rows] = np.array([_column_of(table[rows], column, found) for column in columns]).T
    return stack


def _column_of(table: AnyArray, column: Column, statistics: Any) -> AnyArray:
    if isinstance(column, int):
        return table[:, column]
    if isinstance(column, Statistic):
        return statistics[column.sources][:, column.target]
    first, second = (flushed(table[:, source]) for source in column.sources)
    with np.errstate(all="ignore"):
        if column.operator in "+-":
            return flushed(first + second * np.float32(column.scale if column.operator == "+" else -column.scale))
        return flushed(first * second if column.operator == "*" else first / second)


def flushed(x: AnyArray) -> AnyArray:
    """Without subnormal numbers, which XLA reads as 0 on a CPU, and without -0, by which a ratio changes its sign."""
    return array_module(x).where(abs(x) < FLOAT32.tiny, np.float32(0), x)


def with_safe_thresholds(thresholds: AnyArray, features: AnyArray, columns: tuple[Column, ...]) -> AnyArray:
    """A threshold is some row's value, and a GPU's ratio may come out two units lower. It must still go right."""
    is_ratio = np.array([isinstance(column, Arithmetic) and column.operator == "/" for column in columns])
    return np.where(is_ratio[features], thresholds * (1 - np.sign(thresholds) * np.float32(2**-21)), thresholds)


def encoded_schema(columns: tuple[Column, ...], read: Schema) -> Schema:
    """That of a table of these columns."""

    def kept(by_column: tuple[tuple[int, Any], ...]) -> tuple[tuple[int, Any], ...]:
        known: dict[Column, Any] = dict(by_column)
        return tuple((place, known[column]) for place, column in enumerate(columns) if column in known)

    names = list(read.names or (f"f{i}" for i in range(read.n_features)))
    names += [f"{name}({' - '.join(names[i] for i in sources)})" for name, sources in read.time_parts]
    several = any(isinstance(column, Statistic) and column.target > 0 for column in columns)
    return Schema(
        len(columns),
        names=tuple(_name(column, names, several) for column in columns),
        categorical=kept(read.categorical),
        knots=kept(read.knots),
        ordinal=kept(read.ordinal),
        times=tuple(time._replace(column=place) for place, time in kept(tuple((x.column, x) for x in read.times))),
    )


def _name(column: Column, names: list[str], has_several_targets: bool) -> str:
    if isinstance(column, int):
        return names[column]
    own = [names[source] for source in column.sources]
    if isinstance(column, Arithmetic):
        return f"{own[0]} {column.operator} {f'{column.scale:g} * ' * (column.scale != 1)}{own[1]}"
    kind = "count" if column.target == COUNT else f"mean_{column.target}" if has_several_targets else "mean"
    return f"{kind}({', '.join(own)})"


def _own_sources(column: int, read: Schema) -> tuple[int, ...]:
    return (column,) if column < read.n_features else read.time_parts[column - read.n_features].sources
