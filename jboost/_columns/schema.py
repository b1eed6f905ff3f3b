"""What a model knows about the table that it was fitted on: its columns, and the steps that read them.

A date, for example, reaches a split like this. `Numbers` rounds each column to float32, and asks `Times.parse` for a
date's float64 seconds. `LargeNumbers` then replaces the rounded seconds by numbers that keep nearby dates apart. In a
model from `auto_fit`, `TimeParts` appends the hour and weekday, and the `Encoder` picks the columns that trees split.
In training, `_data/learning.py` does the first part itself, with the same functions, while it learns the steps.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar

import narwhals as nw
import numpy as np

from jboost._columns.categories import Categories, OrderedCategories
from jboost._columns.exact_thresholds import ExactThresholds
from jboost._columns.free_text import FreeText, TextPart, Vocabulary
from jboost._columns.large_numbers import LargeNumbers
from jboost._columns.library_rules import FLAGS, LibraryRules
from jboost._columns.numbers import Numbers
from jboost._columns.plain_records import PlainRecords
from jboost._columns.special_values import FiniteColumns, MissingZeros
from jboost._columns.step import ColumnStep, Step
from jboost._columns.time_parts import TimePart, TimeParts
from jboost._columns.times import Times
from jboost._columns.unused import Unused
from jboost._common import limits
from jboost._common.document import Entry
from jboost._tables.knots import Knots
from jboost._tables.names import as_rows, is_records
from jboost._tables.opening import open_table
from jboost._tables.spelling import Category
from jboost._tables.times import TimeColumn

S = TypeVar("S", bound=Step)

# Every kind of step, in the order in which they run. A model's `Encoder` comes after them.
KINDS: tuple[type[Step], ...] = (
    LibraryRules,
    Unused,
    Times,
    OrderedCategories,
    Numbers,
    Categories,
    LargeNumbers,
    ExactThresholds,
    FiniteColumns,
    MissingZeros,
    TimeParts,
    FreeText,
)
# The keys that every file has, with the values that they take where a step is absent.
REQUIRED_KEYS: dict[str, Any] = {"names": None, "missing": None, "categorical": []} | dict.fromkeys(FLAGS, False)
# The pickles of releases 0.1 and 0.2 have tuples of these fields where a file has objects.
OLD_FIELDS = {
    "categorical": ("column", "levels"),
    "times": ("column", "kind", "zone"),
    "knots": ("column", "values"),
    "exact_thresholds": ("column", "values"),
    "time_parts": ("name", "sources"),
}
SHORT_FRAME = 1024  # rows


@dataclasses.dataclass(frozen=True)
class Schema:
    """A table's columns, and the ordered steps that turn it into float32. It holds no arrays, so JAX can hash it."""

    n_features: int
    names: tuple[str, ...] | None = None
    steps: tuple[Step, ...] = (Numbers(),)  # at most one of each kind
    was_sparse: bool = dataclasses.field(default=False, compare=False)  # whether the training table was

    def step(self, kind: type[S]) -> S:
        """Return the step of this kind. If there is none, return one that does nothing."""
        return next((step for step in self.steps if type(step) is kind), None) or kind()

    def with_steps(self, *steps: Step) -> Self:
        """Return a copy in which these steps replace those of their kinds. A step that does nothing is dropped."""
        by_kind = {type(step): step for step in (*self.steps, *steps)}
        kept = (by_kind[kind] for kind in KINDS if kind is Numbers or by_kind.get(kind, kind()) != kind())
        return dataclasses.replace(self, steps=tuple(kept))

    @functools.cached_property
    def rules(self) -> LibraryRules:
        return self.step(LibraryRules)

    @functools.cached_property
    def numbers(self) -> Numbers:
        return self.step(Numbers)

    @property
    def missing(self) -> float | None:
        return self.numbers.missing

    @functools.cached_property
    def times(self) -> Mapping[int, TimeColumn]:
        return self.step(Times).columns

    @functools.cached_property
    def time_parts(self) -> tuple[TimePart, ...]:
        return self.step(TimeParts).parts

    @functools.cached_property
    def texts(self) -> Mapping[int, Vocabulary]:
        return self.step(FreeText).columns

    @functools.cached_property
    def parts(self) -> tuple[TimePart | TextPart, ...]:
        """The columns that the steps append to the table's own."""
        return (*self.time_parts, *self.step(FreeText).parts)

    @functools.cached_property
    def knots(self) -> Mapping[int, Knots]:
        return self.step(LargeNumbers).columns

    @functools.cached_property
    def categorical(self) -> Mapping[int, tuple[Category, ...]]:
        return self.step(Categories).columns

    @functools.cached_property
    def ordinal(self) -> Mapping[int, tuple[Category, ...]]:
        return self.step(OrderedCategories).columns

    @functools.cached_property
    def coded(self) -> Mapping[int, tuple[Category, ...]]:
        """The categories of each column that has any, ordered or not."""
        return {**self.categorical, **self.ordinal}

    @functools.cached_property
    def column_steps(self) -> list[ColumnStep]:
        return [step for step in self.steps if isinstance(step, ColumnStep)]

    @functools.cached_property
    def parsers(self) -> Mapping[int, ColumnStep]:
        """The step that parses each column which need not hold numbers."""
        return {column: step for step in self.column_steps if step.parses for column in step.columns}

    @functools.cached_property
    def not_numeric(self) -> set[int]:
        """The columns that are not read as numbers or times."""
        return {column for column, step in self.parsers.items() if not step.is_numeric}

    @functools.cached_property
    def plain_records(self) -> PlainRecords | None:
        """The shortcut for rows as dicts, if the columns have names and need no step but the coding of categories."""
        is_plain = all(step == Numbers() or isinstance(step, Categories) for step in self.steps)
        return PlainRecords(self.names, self.coded) if self.names and is_plain else None

    @property
    def bitset_words(self) -> int:
        """The number of uint32 that give each category of any column a bit."""
        return max((-(-max(len(categories), 1) // 32) for categories in self.categorical.values()), default=0)

    def count_categories(self, capacity: int) -> np.ndarray:
        """Count the bins of each categorical column, as int32[capacity] with 0 for the other columns."""
        counts = np.zeros(capacity, np.int32)
        counts[list(self.categorical)] = [max(len(categories), 1) for categories in self.categorical.values()]
        return counts

    def label(self, column: int, table: str = "X") -> str:
        """Name a column for an error message."""
        return f"Column {self.names[column] if self.names else column!r} of {table}"

    def own_values(self, column: int, values: Any) -> np.ndarray:
        """Turn numbers that trees see in a column back into the user's numbers, or into seconds for times."""
        if column not in self.knots:
            return np.asarray(values, np.float64)
        return np.where(np.isnan(values), np.nan, self.knots[column].values_at(np.nan_to_num(values)))

    def shown(self, column: int, values: Any) -> np.ndarray:
        """Return `own_values` for display, as dates if the column holds those. A date with a zone is shown in UTC."""
        own, holds_dates = self.own_values(column, values), column in self.times and self.times[column].holds_dates
        return np.round(own * 1e6).astype("M8[us]") if holds_dates else own

    def open(self, X: Any, name: str = "X", open_table: Callable[[Any, str], Any] = open_table) -> Any:
        """Open a table, or rows as dicts, that must have these columns. `Reading.of` takes the result."""
        table = as_rows(X, self.names, name) if is_records(X) else open_table(self._as_plain_array(X), name)
        self.check_width(table, name)
        return table

    def check_width(self, table: Any, name: str) -> None:
        """Check a table's number of columns, unless they will be matched by name."""
        if table.shape[1] != self.n_features and not (self.names and isinstance(table, nw.DataFrame)):
            raise ValueError(f"{name} has {table.shape[1]} features, but the model was fitted on {self.n_features}")

    def _as_plain_array(self, X: Any) -> Any:
        """Turn a short pandas frame of plain numbers into an array, since taking out each column takes far longer."""
        is_pandas = (pandas := nw.dependencies.get_pandas()) and isinstance(X, pandas.DataFrame)
        if not is_pandas or len(X) > SHORT_FRAME or self.not_numeric or self.knots:
            return X
        is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in X.dtypes.tolist())
        dtype = np.float64 if self.rules.source == "lightgbm" else None  # it rounds integer arrays, but not frames
        return X.to_numpy(dtype) if is_plain and tuple(X.columns.tolist()) == self.names else X

    def reads_as(self, other: "Schema") -> bool:
        """Tell whether a table that was read by this schema means the same under the other."""
        ours, theirs = ([step for step in schema.steps if step.changes_values] for schema in (self, other))
        same_names = self.names is None or other.names is None or self.names == other.names
        return self.n_features == other.n_features and same_names and ours == theirs

    def write(self) -> dict[str, Any]:
        """Return the plain record that files and pickles store. It leaves out the optional keys that are empty."""
        record = {"count": self.n_features, "names": self.names, "was_sparse": self.was_sparse}
        record |= {key: value for step in self.steps for key, value in step.write().items()}
        return REQUIRED_KEYS | {key: value for key, value in record.items() if value or key in REQUIRED_KEYS}

    @classmethod
    def read(cls, entry: Entry) -> Self:
        """Check and restore what `write` stored."""
        count, names = entry["count"].integer(1, limits.FEATURES), None
        present = {key: entry[key] for key in REQUIRED_KEYS}
        if present["names"].value is not None:
            names = entry["names"].distinct(name.of_type(str) for name in entry["names"].items(count))
        schema = cls(count, names, was_sparse=entry.get("was_sparse", False).of_type(bool))
        for kind in KINDS:
            schema = schema.with_steps(kind.read(entry, schema))
        return schema

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        """Restore the schema in a pickle of any release."""
        if "count" not in state:
            lists = {
                key: [dict(zip(fields, item)) for item in state.get(key, ())] for key, fields in OLD_FIELDS.items()
            }
            state = REQUIRED_KEYS | state | lists | {"count": state["n_features"]}
        return cls.read(Entry(state))
