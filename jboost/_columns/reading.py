"""A table on its way through the column steps. Frames, dense arrays and sparse tables differ only in this file."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import narwhals as nw
import numpy as np

from jboost._common.arrays import AnyArray, array_module, as_single, static, with_items
from jboost._tables.frames import as_numbers, read_column
from jboost._tables.names import aligned_columns
from jboost._tables.opening import holds_objects
from jboost._tables.sparse import SparseRows, search_runs

if TYPE_CHECKING:
    from jboost._columns.schema import Schema

FEW_ROWS = 128  # for which one search of all columns is quicker than a search of each


class Cells(NamedTuple):
    """The cells of some columns, as a step converts them: a vector, a block, or the entries of a sparse table."""

    given: AnyArray  # in the precision that they came in
    values: AnyArray  # float32, as the earlier steps left them
    nth: Any  # each cell's position in `columns`, or -1 in another column. It broadcasts against the cells.
    columns: Sequence[int]
    reading: "Reading"

    @property
    def xp(self) -> Any:
        return array_module(self.given, self.values)

    def each(self, by_column: Any, dtype: Any) -> AnyArray:
        """Give each cell the number that its column has in this list."""
        return self.xp.asarray(np.array(by_column, dtype))[self.nth]

    def search(self, runs: Sequence[np.ndarray], wanted: AnyArray, side: Any = "left") -> AnyArray:
        """Do `searchsorted` for each cell in its column's ascending array, whose last entry is not searched."""
        if isinstance(self.nth, int):
            return np.searchsorted(runs[self.nth][:-1], wanted, side)
        ends = np.cumsum(lengths := [len(run) for run in runs])
        first, last = (self.xp.broadcast_to(self.each(x, np.int32), wanted.shape) for x in (ends - lengths, ends - 1))
        return search_runs(self.xp.asarray(np.concatenate(runs)), first, last, wanted, max(lengths), side)

    def take(self, runs: Sequence[np.ndarray], places: AnyArray) -> AnyArray:
        """Pick the entries that `search` found, from arrays that are as long as those that it searched."""
        return self.xp.asarray(np.concatenate(runs))[places]

    def require(self, ok: AnyArray, values: AnyArray, message: str) -> None:
        """Raise a ValueError unless each cell is `ok`, as `Reading.require` does."""
        self.reading.require(ok | (self.nth < 0), values, message)


@dataclasses.dataclass(eq=False)
class Reading:
    """A table that is being read for a model. Each step's `apply` changes its `values`.

    The arrays may be NumPy's or JAX's. A subclass in `_data` adds what only JAX's need: compiling, and callbacks.
    """

    table: Any  # from `open_table`
    schema: "Schema" = static()
    name: str = static(default="X")
    # What a new category means. It is "missing", an "error", or in training an error about "undeclared" codes.
    unknown: str = static(default="missing")
    is_records: bool = static(default=False)  # whether the rows came as dicts
    is_by_column: bool = static(default=False)  # whether each column is parsed by itself, on the host
    may_be_narrowed: bool = static(default=False)  # whether JAX may have made 32-bit numbers of 64-bit ones
    can_raise: bool = static(default=True)  # or else the result must be fit for `jax.export`
    values: Any = None  # float32[rows, columns] or `SparseRows`

    @classmethod
    def of(cls, table: Any, schema: "Schema", **options: Any) -> Self:
        """Begin to read an open table. Frames go by column, and so do NumPy's arrays that hold values to parse."""
        needs_parsing = bool(schema.parsers) and not (schema.rules.source or schema.rules.arrays_hold_codes)
        is_by_column = isinstance(table, nw.DataFrame) or holds_objects(table)
        is_by_column |= needs_parsing and isinstance(table, np.ndarray)
        return cls(table, schema, is_by_column=is_by_column, **options)

    def run(self, steps: Iterable[Any] | None = None) -> Any:
        """Apply some steps in turn, by default the schema's, and return the values."""
        for step in self.schema.steps if steps is None else steps:
            step.apply(self)
        return self.values

    def label(self, column: int) -> str:
        return self.schema.label(column, self.name)

    @functools.cached_property
    def sources(self) -> Any:
        """The user's own columns in the order of training, for a table that is read by column."""
        is_frame = isinstance(self.table, nw.DataFrame)
        return aligned_columns(self.table, self.schema.names, self.name) if is_frame else self.table.T

    @functools.cached_property
    def _parsed(self) -> dict[int, np.ndarray]:
        return {}

    def numbers(self, column: int) -> AnyArray:
        """Return a column of a dense table as numbers, in the precision that it came in."""
        if not self.is_by_column:
            return self.table[:, column]
        if column in self._parsed:
            return self._parsed[column]
        if step := self.schema.parsers.get(column):
            numbers = step.parse(self.sources[column], column, self)
        else:
            cure = "It was not categorical when the model was fitted."
            numbers = as_numbers(read_column(self.sources[column], label := self.label(column)), label, cure)
        if any(step.is_numeric and column in step.columns for step in self.schema.column_steps):
            self._parsed[column] = numbers  # a later step may ask again
        return numbers

    def update(
        self, convert: Callable[[Cells], Any], columns: Sequence[int], searches: bool = False, needs_host: bool = False
    ) -> None:
        """Replace the values of some ascending columns by `convert(cells)`.

        A function that `needs_host`, or that `searches` a long NumPy array, gets one column at a time.
        """
        table, values = self.table, self.values
        if isinstance(table, SparseRows):
            return self._update_entries(convert, columns)
        goes_singly = needs_host or (searches and isinstance(table, np.ndarray) and len(table) > FEW_ROWS)
        goes_singly |= self.is_by_column
        nth = np.arange(len(columns), dtype=np.int32)[None]
        if len(columns) == self.schema.n_features and not goes_singly:
            self.values = convert(Cells(table, values, nth, columns, self))
            return
        if isinstance(values, np.ndarray) and (values is table or not values.flags.writeable):
            values = np.array(values)  # the user's table must stay as it is
        if goes_singly:
            for column in columns:
                cells = Cells(self.numbers(column), values[:, column], 0, (column,), self)
                values = with_items(values, np.s_[:, column], convert(cells))
        else:
            own = np.s_[:, np.array(columns, np.int32)]
            values = with_items(values, own, convert(Cells(table[own], values[own], nth, columns, self)))
        self.values = values

    def _update_entries(self, convert: Callable[[Cells], Any], columns: Sequence[int]) -> None:
        table, values, xp = self.table, self.values.values, array_module(self.table)
        if not len(table.values):
            return
        nth = table.columns
        if len(columns) < table.shape[1]:
            by_column = with_items(np.full(table.shape[1], -1, np.int32), list(columns), np.arange(len(columns)))
            nth = xp.asarray(by_column)[nth]
        nth = xp.where(xp.arange(len(nth), dtype=np.int32) < table.starts[-1], nth, -1)
        converted = convert(Cells(table.values, values, nth, columns, self))
        self.values = dataclasses.replace(self.values, values=xp.where(nth < 0, values, converted))

    def require(self, ok: AnyArray, values: AnyArray, message: str) -> None:
        """Raise a ValueError unless `ok` holds everywhere. The message gets the first bad {value} and its {index}."""
        if not ok.all():
            place = np.unravel_index(ok.argmin(), ok.shape)
            value = as_single(np.broadcast_to(values, ok.shape)[place])
            raise ValueError(message.replace("{value}", f"{value:.8g}").replace("{index}", str(place[0])))

    def on_host(self, function: Callable[..., np.ndarray], cells: AnyArray, nth: Any) -> AnyArray:
        """Call `function(cells, nth)` with NumPy's arrays. It returns float32 in the shape of the cells."""
        return function(np.asarray(cells), np.asarray(nth))
