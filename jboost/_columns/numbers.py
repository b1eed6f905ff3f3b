"""The step that every table takes: its numbers become float32, and what marks a missing value becomes NaN."""

import dataclasses
import math
from typing import Any, Self

import numpy as np

from jboost._columns.reading import Cells, Reading
from jboost._columns.step import Step
from jboost._common.arrays import AnyArray, array_module, as_single
from jboost._common.document import Entry
from jboost._common.threads import map_table
from jboost._tables.sparse import SparseRows, as_float32_rows


@dataclasses.dataclass(frozen=True)
class Numbers(Step):
    """Rounds a table to float32. The steps before it prepare the given table, and those after it change the result."""

    missing: float | None = None  # the value that counts as missing, besides NaN
    sparse_absent: str = "zero"  # or "missing": the value of the entries that a sparse table does not store

    def apply(self, reading: Reading) -> None:
        table, schema = reading.table, reading.schema
        if reading.is_by_column:
            reading.values = self._by_column(reading)
            return
        reading.values = as_float32_rows(table) if isinstance(table, SparseRows) else as_single(table)
        if isinstance(table, SparseRows) and schema.steps != (Numbers(),):
            # The value of the entries that are not stored takes all the steps too, as one dense row.
            row = np.broadcast_to(0.0 if self.sparse_absent == "zero" else np.nan, (1, schema.n_features))
            reading.values = dataclasses.replace(reading.values, absent=Reading(row, schema, reading.name).run()[0])
        if self.missing is not None:
            reading.update(_mark_missing, range(schema.n_features))

    def _by_column(self, reading: Reading) -> np.ndarray:
        values = np.empty((reading.schema.n_features, reading.table.shape[0]), np.float32)

        def read(column: int) -> None:
            numbers = reading.numbers(column)
            if column in reading.schema.not_numeric:
                values[column] = numbers
            else:
                self.store(numbers, values[column])

        map_table(read, range(len(reading.sources)), values.size)
        return values.T

    def store(self, numbers: np.ndarray, column: np.ndarray) -> None:
        """Write numbers into a float32 column, as `rounded` would give them."""
        with np.errstate(over="ignore"):
            column[:] = numbers if self.missing is None else self.rounded(numbers)

    def rounded(self, numbers: AnyArray) -> AnyArray:
        """Convert numbers to float32, with NaN for those that are missing."""
        values = as_single(numbers)
        if self.missing is None:
            return values
        return array_module(values).where(values == as_single(np.float64(self.missing)), np.float32(np.nan), values)

    def write(self) -> dict[str, Any]:
        is_plain = self.missing is None or math.isfinite(self.missing)
        return {"missing": self.missing if is_plain else str(self.missing), "sparse_absent": self.sparse_absent}

    @classmethod
    def read(cls, entry: Entry, earlier: Any) -> Self:
        missing = entry["missing"].value
        if missing not in (None, "inf", "-inf") and not (isinstance(missing, int | float) and missing == missing):
            raise entry["missing"].wrong("a number or null")
        absent = entry["sparse_absent"].one_of("zero", "missing")
        return cls(None if missing is None else entry["missing"].number(), absent)


def _mark_missing(cells: Cells) -> AnyArray:
    return cells.reading.schema.numbers.rounded(cells.values)
