"""Dates, times and durations as seconds, and the parts of a date."""

import datetime
import itertools
from collections.abc import Mapping
from typing import Any

import narwhals as nw
import numpy as np

from jboost._data.frames import read_column
from jboost._data.schema import Schema, TimeColumn, TimePart
from jboost._data.text import parse_time
from jboost._data.zones import name_of_zone, zone_named

KINDS = {
    "local": "dates without a time zone",
    "instant": "dates with a time zone",
    "clock": "times of day",
    "duration": "durations",
}
DATE_KINDS = ("local", "instant")
CALENDAR_PARTS = ("hour", "weekday", "day", "day_of_year")
MAX_PAIRED_DATES = 5
SAMPLED_TIMES = 500  # from which a zone without a name is recognised
DAY, QUARTER_HOUR = 86400, 900  # seconds
EPOCH = datetime.datetime(1970, 1, 1)
MAX_ZONED_SECONDS = 6e10  # on either side of 1970, within which Python has dates


def find_time(source: nw.Series[Any] | np.ndarray, column: int) -> TimeColumn | None:
    """Tell whether a column holds times, by its type or else by its objects."""
    if isinstance(source, nw.Series):
        if (own := source.dtype).is_numeric():
            return None
        if isinstance(own, nw.Datetime) and not own.time_zone:
            return TimeColumn(column, "local")
        if isinstance(own, nw.Datetime) and "/" in own.time_zone and zone_named(own.time_zone):  # type: ignore[operator, arg-type]
            return TimeColumn(column, "instant", own.time_zone)  # type: ignore[arg-type]
        for dtype, kind in (nw.Date, "local"), (nw.Time, "clock"), (nw.Duration, "duration"):
            if own == dtype:
                return TimeColumn(column, kind)
        if own not in (nw.Object, nw.Unknown, nw.Datetime):
            return None
        present = source.drop_nulls()
        found = time_column_of(present.gather_every(len(present) // SAMPLED_TIMES + 1).to_list(), column)
        return found or (TimeColumn(column, "instant") if own == nw.Datetime else None)
    items = (x for x in source if not _is_null(x)) if source.dtype == object else iter(())
    return time_column_of(list(itertools.islice(items, SAMPLED_TIMES)), column)


def time_column_of(items: list[Any], column: int) -> TimeColumn | None:
    """Describe a column by some of its values that are not null. The result is None unless the first is a time."""
    if not items or (kind := _kind_of(items[0])) is None:
        return None
    if kind != "instant":
        return TimeColumn(column, kind)
    return TimeColumn(column, kind, name_of_zone([item for item in items if _kind_of(item) == kind]))


def read_seconds(source: nw.Series[Any] | np.ndarray, kind: str, label: str) -> np.ndarray:
    """float64, with NaN for nulls. Dates count from 1970, and give the same number in any unit."""
    if isinstance(source, nw.Series) and source.dtype in (nw.String, nw.Categorical):
        text: Any = read_column(source, label)
        return np.array([*(_item_seconds(x, kind, label) for x in text.values), np.nan], np.float64)[text.positions]
    native: Any = source.to_native() if isinstance(source, nw.Series) else source
    has_zone = getattr(getattr(native, "dtype", None), "tz", None) is not None  # narwhals knows only some of pandas's
    values = native.to_numpy("M8[us]" if native.dt.unit != "ns" else "M8[ns]") if has_zone else _as_numpy(source)
    if values.dtype.kind in "mM":
        is_instant = has_zone or getattr(source.dtype, "time_zone", None)
        found = "duration" if values.dtype.kind == "m" else "instant" if is_instant else "local"
        if found != kind and not np.isnat(values).all():
            raise _kind_error(label, KINDS[found], kind)
        return _array_seconds(values)
    items = values.tolist()
    seconds = {item: _item_seconds(item, kind, label) for item in dict.fromkeys(items)}
    return np.array([seconds[item] for item in items], np.float64)


def _as_numpy(source: nw.Series[Any] | np.ndarray) -> np.ndarray:
    return source if isinstance(source, np.ndarray) else np.asarray(source.to_numpy())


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
    start, info = EPOCH.replace(tzinfo=datetime.UTC), zone_named(zone)
    moments = (start + datetime.timedelta(seconds=quarter * QUARTER_HOUR) for quarter in quarters.tolist())
    offsets = [moment.astimezone(info).utcoffset().total_seconds() for moment in moments]  # type: ignore[union-attr]
    return np.array(offsets)[places]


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
    if _is_null(item := parse_time(item) if isinstance(item, str) else item):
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
        f"{label} holds {found}, but in training it held {KINDS[kind]}. Convert all of it to those, with null for "
        "what is missing. For use under jit, pass jboost.encode(X, like=model)."
    )
