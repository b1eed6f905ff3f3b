"""What a model knows about the table that it was fitted on."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jboost._data.places import Knots

Category = str | int | float | bool


class TimeColumn(NamedTuple):
    """A column that is read as seconds: see times.py."""

    column: int
    kind: str
    zone: str = "UTC"  # in which its parts are taken


class TimePart(NamedTuple):
    name: str
    sources: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Schema:
    """Trees see a categorical column as codes: each value's position among the column's categories."""

    n_features: int
    missing: float | None = None  # the value that counts as missing, besides NaN
    names: tuple[str, ...] | None = None
    categorical: tuple[tuple[int, tuple[Category, ...]], ...] = ()  # each such column, ascending, and its categories
    arrays_hold_codes: bool = False  # whether a plain array gives categories as codes, not as values
    unseen_goes_left: bool = False  # XGBoost's rule for an unknown category; otherwise it is missing
    sparse_absent: str = "zero"  # or "missing"
    frames_hold_codes: bool = False  # whether a frame's own codes count, because the categories' values are not known
    knots: tuple[tuple[int, Knots], ...] = ()  # of each column that float32 is too coarse for
    exact_thresholds: tuple[tuple[int, tuple[float, ...]], ...] = ()  # in float64, by column: see imported.py
    zero_is_missing: tuple[int, ...] = ()  # the columns in which it is
    was_sparse: bool = dataclasses.field(default=False, compare=False)  # the training table
    times: tuple[TimeColumn, ...] = ()
    time_parts: tuple[TimePart, ...] = ()  # further columns, which follow its own in a table that has been read
    ordinal: tuple[
        tuple[int, tuple[Category, ...]], ...
    ] = ()  # the columns that trees split by their categories' order
    unused: tuple[int, ...] = ()  # the columns that are read as missing, whatever they hold
    source: str | None = None  # "xgboost" or "lightgbm", whose rules for reading a table hold: see imported.py
    linear_columns: tuple[int, ...] = ()  # the columns that LightGBM's linear leaves multiply, which must be finite

    @property
    def not_numeric(self) -> set[int]:
        """The columns that are not read as numbers or times."""
        return {*dict(self.categorical), *dict(self.ordinal), *self.unused}

    @property
    def bitset_words(self) -> int:
        """How many uint32 give each category of any column a bit."""
        return max((-(-max(len(categories), 1) // 32) for _, categories in self.categorical), default=0)

    def count_categories(self, capacity: int) -> np.ndarray:
        """int32[capacity]: the bins of each categorical column, and 0 for the others."""
        counts = np.zeros(capacity, np.int32)
        counts[[column for column, _ in self.categorical]] = [
            max(len(categories), 1) for _, categories in self.categorical
        ]
        return counts

    def label(self, column: int, table: str = "X") -> str:
        """A column as messages name it."""
        return f"Column {self.names[column] if self.names else column!r} of {table}"

    def state(self) -> dict[str, Any]:
        """For a pickle."""
        plain = {name: tuple(map(tuple, getattr(self, name))) for name in ("times", "time_parts")}
        return vars(self) | plain | {"knots": tuple((column, *knots) for column, knots in self.knots)}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Schema":
        times, parts = map(TimeColumn._make, state.get("times", ())), map(TimePart._make, state.get("time_parts", ()))
        knots = tuple((column, Knots(*x) if x[1:] else Knots.numbered(*x)) for column, *x in state.get("knots", ()))
        return dataclasses.replace(cls(**state), times=tuple(times), time_parts=tuple(parts), knots=knots)

    def time_kind(self, column: int) -> str | None:
        return next((time.kind for time in self.times if time.column == column), None)

    def reads_as(self, other: "Schema") -> bool:
        """Whether a table that was read by this schema means the same under the other."""
        same_names = self.names is None or other.names is None or self.names == other.names
        fields = (
            "n_features",
            "missing",
            "categorical",
            "sparse_absent",
            "knots",
            "exact_thresholds",
            "zero_is_missing",
            "times",
            "time_parts",
            "ordinal",
            "unused",
        )
        return same_names and all(getattr(self, field) == getattr(other, field) for field in fields)
