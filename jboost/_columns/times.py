"""The step that reads dates, times of day and durations as seconds."""

from typing import Any

import numpy as np

from jboost._columns.reading import Reading
from jboost._columns.step import LearnedStep
from jboost._common.document import Entry
from jboost._tables.times import KINDS, TimeColumn, read_seconds
from jboost._tables.zones import zone_named


class Times(LearnedStep):
    """Reads columns as float64 seconds, which for dates count from 1970. `columns` holds a `TimeColumn` for each."""

    key = "times"
    parses = True

    @property
    def version(self) -> int:
        return 3 if any(time.has_offset for time in self.columns.values()) else 2

    def parse(self, source: Any, column: int, reading: Reading) -> np.ndarray:
        return read_seconds(source, self.columns[column].kind, reading.label(column))

    def apply(self, reading: Reading) -> None:
        """Refuse a table that cannot hold dates. The work is in `parse`, which `Numbers` calls for each column."""
        if not reading.is_by_column:
            raise TypeError(
                f"{reading.label(min(self.columns))} held dates or times in training, which this array cannot. Pass a "
                "data frame, through jboost.encode(X, like=model) if it is for use under jit."
            )

    def write_column(self, time: TimeColumn) -> dict[str, Any]:
        return time._asdict()

    @classmethod
    def read_column(cls, entry: Entry) -> TimeColumn:
        if zone_named(entry["zone"].of_type(str)) is None:
            raise entry["zone"].wrong("a time zone that this machine knows (the package tzdata has them all)")
        return TimeColumn(entry["kind"].one_of(*KINDS), entry["zone"].value)
