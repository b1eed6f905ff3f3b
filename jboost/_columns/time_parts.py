"""The step that adds the hour, the weekday and other parts of dates as further columns."""

import dataclasses
import datetime
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jboost._columns.reading import Reading
from jboost._columns.step import Step
from jboost._common.document import Entry
from jboost._tables.times import DAY, EPOCH, TimeColumn
from jboost._tables.zones import zone_named

CALENDAR_PARTS = ("hour", "weekday", "day", "day_of_year")
MAX_PAIRED_DATES = 5
QUARTER_HOUR = 900  # seconds
MAX_ZONED_SECONDS = 6e10  # on either side of 1970, within which Python has dates


class TimePart(NamedTuple):
    """A column that is computed from one or two columns of dates."""

    name: str  # one of CALENDAR_PARTS, or "days" for the first source less the second
    sources: tuple[int, ...]

    def formula(self, names: list[str]) -> str:
        return f"{self.name}({' - '.join(names)})"


@dataclasses.dataclass(frozen=True)
class TimeParts(Step):
    """Appends a column for each part after the table's own columns."""

    parts: tuple[TimePart, ...] = ()
    version = 2

    @classmethod
    def of(cls, times: Mapping[int, TimeColumn]) -> Self:
        """Choose where each date lies in its day, week, month and year, and the days between dates of one kind."""
        dates = [column for column, time in times.items() if time.holds_dates]
        pairs = itertools.combinations(dates[:MAX_PAIRED_DATES], 2)
        parts = [TimePart(name, (column,)) for column in dates for name in CALENDAR_PARTS]
        parts += [TimePart("days", (a, b)) for a, b in pairs if times[a].kind == times[b].kind]
        return cls(tuple(parts))

    def apply(self, reading: Reading) -> None:
        reading.values = np.concatenate([reading.values, self.compute(reading.numbers, reading.schema.times)], axis=1)

    def compute(self, seconds: Callable[[int], np.ndarray], times: Mapping[int, TimeColumn]) -> np.ndarray:
        """Compute the parts as float32[rows, parts], given a function from a column to its seconds."""
        dated = {part.sources[0] for part in self.parts}
        calendars = {column: _calendar(seconds(column), times[column].zone) for column in dated}
        parts = [
            (seconds(sources[0]) - seconds(sources[1])) / DAY if name == "days" else calendars[sources[0]][name]
            for name, sources in self.parts
        ]
        return np.stack(parts, axis=1).astype(np.float32)

    def write(self) -> dict[str, Any]:
        return {"time_parts": [part._asdict() for part in self.parts]}

    @classmethod
    def read(cls, entry: Entry, earlier: Any) -> Self:
        parts = []
        for item in entry.get("time_parts", []).items():
            name = item["name"].one_of(*CALENDAR_PARTS, "days")
            parts.append(TimePart(name, tuple(item["sources"].integers(2 if name == "days" else 1).tolist())))
            if not all(source in earlier.times and earlier.times[source].holds_dates for source in parts[-1].sources):
                raise item["sources"].wrong("columns of dates")
        return cls(tuple(parts))


def _calendar(seconds: np.ndarray, zone: str) -> dict[str, np.ndarray]:
    is_known = np.isfinite(seconds)
    seconds = np.where(is_known, seconds, 0)
    days, in_day = np.divmod(seconds if zone == "UTC" else seconds + zone_offsets(seconds, zone), DAY)
    date = days.astype(np.int64).astype("M8[D]")
    day, day_of_year = ((date - date.astype(unit)).astype(np.int64) + 1 for unit in ("M8[M]", "M8[Y]"))
    parts = in_day / 3600, (days + EPOCH.weekday()) % 7, day, day_of_year
    return {name: np.where(is_known, part, np.nan) for name, part in zip(CALENDAR_PARTS, parts)}


def zone_offsets(seconds: np.ndarray, zone: str) -> np.ndarray:
    """Find a zone's offset from UTC at each moment. Clocks change only on a quarter of an hour."""
    clipped, info = seconds.clip(-MAX_ZONED_SECONDS, MAX_ZONED_SECONDS), zone_named(zone)
    quarters, places = np.unique(clipped // QUARTER_HOUR, return_inverse=True)
    start = EPOCH.replace(tzinfo=datetime.UTC)
    moments = (start + datetime.timedelta(seconds=quarter * QUARTER_HOUR) for quarter in quarters.tolist())
    offsets = [moment.astimezone(info).utcoffset().total_seconds() for moment in moments]  # type: ignore[union-attr]
    return np.array(offsets)[places]
