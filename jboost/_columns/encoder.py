"""The last column step, which picks the trees' columns and generates new ones, such as target statistics.

NumPy and JAX run the same code here. Their results must fall on the same side of every threshold.
"""

import dataclasses
from typing import Any, Self, TypeAlias

import numpy as np

from jboost._columns.arithmetic import Arithmetic
from jboost._columns.networks import NetworkOutput, Networks
from jboost._columns.reading import Reading
from jboost._columns.schema import Schema
from jboost._columns.statistic import Levels, Lookup, Statistic, count_keys, crosses_in, keys_of
from jboost._columns.step import ColumnStep, Step
from jboost._common.arrays import AnyArray, array_module, static
from jboost._common.document import Entry
from jboost._tables.sparse import SparseRows

CACHED_ROWS = 2**12  # that NumPy turns from rows to columns and back at a time

# A number is a column of the table as the schema read it. The others have `sources` and a `formula`.
Column: TypeAlias = int | Arithmetic | NetworkOutput | Statistic


@dataclasses.dataclass(frozen=True, eq=False)
class Encoder(Step):
    """Computes the trees' columns. It holds arrays, so a model keeps it among its leaves, beside the static schema."""

    lookups: tuple[Lookup, ...]  # one for each of `crosses_in(columns)`
    levels: Levels
    columns: tuple[Column, ...] = static()
    nearest_levels: bool = static(default=False)  # In release 0.2, a number had to equal a level.
    networks: Networks | None = None  # whose outputs are the last columns. They read the others.

    @property
    def version(self) -> int:
        return 3 if self.nearest_levels or self.networks else 2

    @property
    def direct_columns(self) -> tuple[Column, ...]:
        """The columns that are computed from the table itself, which are all but the networks' outputs."""
        return self.columns[: -self.networks.n_outputs] if self.networks else self.columns

    def with_networks(self, networks: Networks | None) -> Self:
        """Append the outputs of some networks that read these columns."""
        if networks is None:
            return self
        columns = *self.columns, *outputs_of(networks, self.columns)
        return dataclasses.replace(self, columns=columns, networks=networks)

    def apply(self, reading: Reading) -> None:
        reading.values = self(reading.values, reading.schema)

    def __call__(self, table: AnyArray, schema: Schema) -> AnyArray:
        """Compute float32[rows, columns] from a table that the schema has read."""
        table = table.dense(0, table.shape[0]) if isinstance(table, SparseRows) else table
        table = array_module(self, table).asarray(table)
        found = {
            sources: lookup.at(keys_of(table, schema, self.levels, sources, self.nearest_levels))
            for sources, lookup in zip(crosses_in(self.columns), self.lookups)
        }
        columns = stacked_columns(table, self.direct_columns, found)
        return self.networks.appended_to(columns) if self.networks else columns

    def origins(self, schema: Schema) -> list[set[int]]:
        """List, for each of the trees' columns, the user's columns that it comes from."""
        return [origins_of(column, schema) for column in self.columns]

    def state(self) -> dict[str, Any]:
        """Return plain values for a pickle, which unlike a file may hold a stack of models."""
        columns = [column if isinstance(column, int) else column._asdict() for column in self.direct_columns]
        optional = {"nearest_levels": self.nearest_levels, "networks": self.networks and self.networks.state()}
        state = {"lookups": list(map(tuple, self.lookups)), "levels": self.levels, "columns": columns}
        return state | {key: value for key, value in optional.items() if value}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        columns = (x if isinstance(x, int) else _kind_of(x)(**x) for x in state["columns"])
        lookups = tuple(map(Lookup._make, state["lookups"]))
        encoder = cls(lookups, state["levels"], tuple(columns), state.get("nearest_levels", False))
        return encoder.with_networks(Networks.restored(state["networks"]) if "networks" in state else None)

    def write(self) -> dict[str, Any]:
        levels = [{"column": column, "values": values} for column, values in self.levels.items()]
        lookups = [{"keys": keys, "values": values.ravel()} for keys, values in self.lookups]
        networks = {"networks": self.networks.write()} if self.networks else {}
        return {"encoder": self.state() | {"levels": levels, "lookups": lookups} | networks}

    @classmethod
    def read(cls, entry: Entry, earlier: Schema) -> Self:
        entry, levels = entry["encoder"], {}
        last = earlier.n_features + len(earlier.parts) - 1
        for item in entry["levels"].items():
            if (source := item["column"].integer(0, last)) in earlier.categorical:
                raise item["column"].wrong("a numeric column")
            levels[source] = item["values"].ascending("one or more ascending numbers", 1, np.float32)

        def read_column(item: Entry) -> Column:
            if not isinstance(item.value, dict):
                if item.integer(0, last) in earlier.texts:
                    raise item.wrong("a column that is not free text")
                return item.integer(0, last)
            sources = tuple(item["sources"].integers(low=0, high=last).tolist())
            return _kind_of(item).read(item, sources, earlier, levels)

        if not (columns := entry["columns"].distinct(map(read_column, entry["columns"].items()))):
            raise entry["columns"].wrong("a list of at least one column")
        crosses = crosses_in(columns)
        pairs = zip(crosses, entry["lookups"].items(len(crosses)))
        lookups = {sources: Lookup.read(item, count_keys(earlier, levels, sources)) for sources, item in pairs}
        for place, x in enumerate(columns):
            if isinstance(x, Statistic) and x.target >= lookups[x.sources].values.shape[1] - 1:
                raise ValueError(f"{entry.path}.columns[{place}] names the target {x.target}, which its lookup lacks")
        encoder = cls(tuple(lookups.values()), levels, columns, entry.get("nearest_levels", False).of_type(bool))
        return encoder.with_networks(Networks.read(entry["networks"], len(columns)) if "networks" in entry else None)


def _kind_of(record: Any) -> Any:
    """Tell a generated column's class from the keys of its stored record."""
    return Arithmetic if "operator" in record else Statistic


def outputs_of(networks: Networks, columns: tuple[Column, ...]) -> tuple[NetworkOutput, ...]:
    """Describe the outputs of some networks that read these columns."""
    sources = {source for place in networks.inputs.places.tolist() for source in sources_of(columns[place])}
    return tuple(NetworkOutput(output, tuple(sorted(sources))) for output in range(networks.n_outputs))


def sources_of(column: Column) -> tuple[int, ...]:
    return (column,) if isinstance(column, int) else column.sources


def origins_of(column: Column, schema: Schema) -> set[int]:
    """Find the user's columns that one of the trees' columns comes from, also by way of a part of a date or text."""
    count = schema.n_features
    return {own for x in sources_of(column) for own in ((x,) if x < count else schema.parts[x - count].sources)}


def stacked_columns(table: AnyArray, columns: tuple[Any, ...], statistics: Any) -> AnyArray:
    """Compute some columns from a table. `statistics[sources]` has a row of that `Lookup` for each of its rows."""

    def computed(rows: slice) -> list[AnyArray]:
        block, found = table[rows], {sources: values[rows] for sources, values in statistics.items()}
        return [block[:, x] if isinstance(x, int) else x.compute(block, found) for x in columns]

    if (xp := array_module(table)) is not np:
        return xp.stack(computed(slice(None)), axis=1)
    stack = np.empty((len(table), len(columns)), np.float32)
    for rows in (slice(first, first + CACHED_ROWS) for first in range(0, len(table), CACHED_ROWS)):
        stack[rows] = np.array(computed(rows)).T
    return stack


def encoded_schema(columns: tuple[Column, ...], schema: Schema) -> Schema:
    """Describe a table of these columns. One that is passed on unchanged keeps what the steps know of it."""
    has_several_targets = any(isinstance(column, Statistic) and column.target > 0 for column in columns)

    def name_of(column: Column) -> str:
        if not isinstance(column, int):
            return column.formula(list(map(name_of, column.sources)), has_several_targets)
        if column < schema.n_features:
            return schema.names[column] if schema.names else f"f{column}"
        part = schema.parts[column - schema.n_features]
        return part.formula(list(map(name_of, part.sources)))

    def kept(step: ColumnStep) -> ColumnStep:
        own = ((place, column) for place, column in enumerate(columns) if isinstance(column, int))
        return type(step)({place: step.columns[column] for place, column in own if column in step.columns})

    return Schema(len(columns), tuple(map(name_of, columns))).with_steps(*map(kept, schema.column_steps))
