"""The interface of a column step. `schema.py` lists the kinds, in the order in which they run."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from jboost._columns.reading import Reading
from jboost._common.document import Entry

if TYPE_CHECKING:
    from jboost._columns.schema import Schema


class Step:
    """One stage on the way from a user's table to the columns that trees split.

    A step is a frozen dataclass that holds what training learned. With its defaults it does nothing.
    """

    version: Any = 1  # the first version of the file format that can hold the step
    changes_values: ClassVar[bool] = True  # or else it only decides which inputs are accepted, and in what form

    def apply(self, reading: Reading) -> None:
        """Do this step's work on a table that is being read."""

    def write(self) -> dict[str, Any]:
        """Return the keys under which files and pickles store the step, with values that JSON can hold."""
        raise NotImplementedError

    @classmethod
    def read(cls, entry: Entry, earlier: "Schema") -> Self:
        """Check and restore what `write` stored in this entry. The `earlier` steps have been restored already."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class ColumnStep(Step):
    """A step that works on some columns. It stores their positions, and a `LearnedStep` stores more."""

    key: ClassVar[str]  # under which a file stores the step
    parses: ClassVar[bool] = False  # whether `parse` reads its columns, which then need not hold numbers
    is_numeric: ClassVar[bool] = True  # or else the numbers from `parse` are codes, which later steps leave alone

    # From each column's position, ascending, to what training learned about it. That is None if nothing.
    columns: Mapping[int, Any] = dataclasses.field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", dict(sorted(self.columns.items())))

    def parse(self, source: Any, column: int, reading: Reading) -> np.ndarray:
        """Turn a column of a frame, or of an array on the host, into numbers."""
        raise NotImplementedError

    def write(self) -> dict[str, Any]:
        return {self.key: list(self.columns)}

    @classmethod
    def read(cls, entry: Entry, earlier: "Schema") -> Self:
        return cls(dict.fromkeys(entry.get(cls.key, []).integers(low=0, high=earlier.n_features - 1).tolist()))


class LearnedStep(ColumnStep):
    """A step that has learned something about each of its columns, such as its categories."""

    def write_column(self, learned: Any) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def read_column(cls, entry: Entry) -> Any:
        raise NotImplementedError

    def write(self) -> dict[str, Any]:
        return {self.key: [{"column": column} | self.write_column(learned) for column, learned in self.columns.items()]}

    @classmethod
    def read(cls, entry: Entry, earlier: "Schema") -> Self:
        columns, column = {}, -1
        for item in entry.get(cls.key, []).items():
            column = item["column"].integer(column + 1, earlier.n_features - 1)
            columns[column] = cls.read_column(item)
        for other in cls.conflicts(earlier):
            if both := columns.keys() & other.columns:
                raise ValueError(f"feature {min(both)} is listed under both {other.key} and {cls.key}")
        return cls(columns)

    @classmethod
    def conflicts(cls, earlier: "Schema") -> list[ColumnStep]:
        """List the earlier steps with which this one cannot share a column."""
        return [step for step in earlier.column_steps if step.parses and (cls.parses or not step.is_numeric)]
