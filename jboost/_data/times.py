"""Dates, times and durations as seconds, and the parts of a date."""

import datetime
import itertools
import zoneinfo
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from jboost._data.schema import Schema, TimeColumn, TimePart

KINDS = {
    "local": "dates without a time zone",
    "instant": "dates with a time zone",
    "clock": "times of day",
    "duration": "durations",
}
DATE_KINDS = ("local", "instant")
CALENDAR_PARTS = ("hour", "weekday", "day", "day_of_year")
MAX_PAIRED_DATES = 5
DAY, QUARTER_HOUR = 86400, 900  # seconds
EPOCH = datetime.datetime(1970, 1, 1)
MAX_ZONED_SECONDS = 6e10  # on either side of 1970, within which Python has dates


def find_time(source: nw.Series[Any] | np.ndarray, column: int) -> TimeColumn | None:
    """By its type, or by the first of its objects that is not null."""
    if isinstance(source, nw.Series):
        if (own := source.dtype).is_numeric():
            return None
        if isinstance(own, nw.Datetime):
            zone = own.time_zone
            return TimeColumn(column, "instant", _known_zone(zone)) if zone else TimeColumn(column, "local")
        for dtype, kind in (nw.Date, "local"), (nw.Time, "clock"), (nw.Duration, "duration"):
            if own == dtype:
                return TimeColumn(column, kind)
        if own != nw.Object:
            return None
    values = source if isinstance(source, np.ndarray) else source.to_numpy()
    first = next((x for x in values if not _is_null(x)), None) if values.dtype == object else None
    if (found := _kind_of(first)) is None:
        return None
    return TimeColumn(column, found, _known_zone(str(first.tzinfo)) if found == "instant" else "UTC")  # type: ignore[union-attr]


def read_seconds(source: nw.Series[Any] | np.ndarray, kind: str, label: str) -> np.ndarray:
    """float64, with NaN for nulls. Dates count from 1970, and give the same number in any unit."""
    values = source if isinstance(source, np.ndarray) else np.asarray(source.to_numpy())
    if values.dtype.kind in "mM":
        if (found := find_time(source, 0)) is not None and found.kind != kind and not np.isnat(values).all():
            raise _kind_error(label, KINDS[found.kind], kind)
        return _array_seconds(values)
    items = values.tolist()
    seconds = {item: _item_seconds(item, kind, label) for item in dict.fromkeys(items)}
    return np.array([seconds[item] for item in items], np.float64)


def as_dates(values: np.ndarray, schema: Schema, column: int) -> np.ndarray:
    """For showing: a column's values as dates if it holds any, in UTC if they have a zone."""
    return np.round(values * 1e6).astype("M8[us]") if schema.time_kind(column) in DATE_KINDS else values


def parts_for(times: tuple[TimeColumn, ...]) -> tuple[TimePart, ...]:
    """Where each date lies in its day, week, month and year, and the days between dates."""
    dates = [time for time in times if time.kind in DATE_KINDS]
    pairs = itertools.combinations(dates[:MAX_PAIRED_DATES], 2)
    return (
        *(TimePart(name, (time.column,)) for time in dates for name in CALENDAR_PARTS),
        *(TimePart("days", (a.column, b.column)) for a, b in pairs if a.kind == b.kind),
    )


def time_parts(seconds: Mapping[int, np.ndarray], schema: Schema) -> np.ndarray:
    """float32[rows, parts], from the seconds of each column of times."""
    zones = {time.column: time.zone for time in schema.times}
    dated = {part.sources[0] for part in schema.time_parts}
    calendars = {column: _calendar(seconds[column], zones[column]) for column in dated}
    parts = [
        (seconds[sources[0]] - seconds[sources[1]]) / DAY if name == "days" else calendars[sources[0]][name]
        for name, sources in schema.time_parts
    ]
    return np.stack(parts, axis=1).astype(np.float32)


def _calendar(seconds: np.ndarray, zone: str) -> dict[str, np.ndarray]:
    is_known = np.isfinite(seconds)
    seconds = np.where(is_known, seconds, 0)
    days, in_day = np.divmod(seconds if zone == "UTC" else seconds + _offsets(seconds, zone), DAY)
    date = days.astype(np.int64).astype("M8[D]")
    day, day_of_year = ((date - date.astype(unit)).astype(np.int64) + 1 for unit in ("M8[M]", "M8[Y]"))
    parts = in_day / 3600, (days + EPOCH.weekday()) % 7, day, day_of_year
    return {name: np.where(is_known, part, np.nan) for name, part in zip(CALENDAR_PARTS, parts)}


def _offsets(seconds: np.ndarray, zone: str) -> np.ndarray:
    """From UTC. Clocks change only on a quarter of an hour, so each is looked up once."""
    quarters, places = np.unique(
        seconds.clip(-MAX_ZONED_SECONDS, MAX_ZONED_SECONDS) // QUARTER_HOUR, return_inverse=True
    )
    start, info = EPOCH.replace(tzinfo=datetime.UTC), zoneinfo.ZoneInfo(zone)
    moments = (start + datetime.timedelta(seconds=quarter * QUARTER_HOUR) for quarter in quarters.tolist())
    offsets = [moment.astimezone(info).utcoffset().total_seconds() for moment in moments]  # type: ignore[union-attr]
    return np.array(offsets)[places]


def is_zone(name: str) -> bool:
    try:
        return name == "UTC" or bool(zoneinfo.ZoneInfo(name))
    except (KeyError, ValueError, OSError):
        return False


def _known_zone(name: str) -> str:
    return name if is_zone(name) else "UTC"


def _is_null(item: Any) -> bool:
    pandas = nw.dependencies.get_pandas()
    return item is None or (pandas is not None and item is pandas.NA) or (np.ndim(item) == 0 and item != item)


def _kind_of(item: Any) -> str | None:
    if isinstance(item, datetime.date | np.datetime64):
        return "local" if getattr(item, "tzinfo", None) is None else "instant"
    if isinstance(item, datetime.timedelta | np.timedelta64):
        return "duration"
    return "clock" if isinstance(item, datetime.time) else None


def _array_seconds(values: np.ndarray) -> np.ndarray:
    whole = values.astype(f"{values.dtype.kind}8[s]")
    nanoseconds = (values - whole).astype("m8[ns]").astype(np.int64)
    return np.where(np.isnat(values), np.nan, whole.astype(np.int64) + nanoseconds / 1e9)


def _item_seconds(item: Any, kind: str, label: str) -> float:
    if _is_null(item):
        return np.nan
    if (found := _kind_of(item)) != kind:
        raise _kind_error(label, repr(item) if found is None else KINDS[found], kind)
    if isinstance(item, np.generic):
        return _array_seconds(np.array([item]))[0]
    if isinstance(item, datetime.time):
        item = datetime.datetime.combine(EPOCH, item, None)
    if isinstance(item, datetime.datetime):
        item = item - (EPOCH.replace(tzinfo=datetime.UTC) if kind == "instant" else EPOCH)
    elif isinstance(item, datetime.date):
        item = item - EPOCH.date()
    return item.days * DAY + item.seconds + (item.microseconds * 1000 + getattr(item, "nanoseconds", 0)) / 1e9


def _kind_error(label: str, found: str, kind: str) -> TypeError:
    return TypeError(
        f"{label} holds {found}, but in training it held {KINDS[kind]}. Convert it to those. For use under jit, pass "
        "jboost.encode(X, like=model)."
    )
