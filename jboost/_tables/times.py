"""Recognises columns of dates, times of day and durations, and reads them as seconds."""

import datetime
import itertools
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from jboost._tables.frames import read_column
from jboost._tables.text import parse_time
from jboost._tables.zones import name_of_zone, zone_named

KINDS = {
    "local": "dates without a time zone",
    "instant": "dates with a time zone",
    "clock": "times of day",
    "duration": "durations",
}
SAMPLED_TIMES = 500  # from which a zone without a name is recognised
DAY = 86400  # seconds
EPOCH = datetime.datetime(1970, 1, 1)


class TimeColumn(NamedTuple):
    """What a column of times held in training."""

    kind: str  # one of KINDS
    zone: str = "UTC"  # in which the hour and other parts of its dates are taken

    @property
    def holds_dates(self) -> bool:
        return self.kind in ("local", "instant")

    @property
    def has_offset(self) -> bool:
        """Whether the zone is a fixed offset from UTC, which release 0.2 did not know."""
        return self.zone[0] in "+-"


def find_time(source: nw.Series[Any] | np.ndarray) -> TimeColumn | None:
    """Tell whether a column holds times, by its type or else by its objects."""
    if isinstance(source, nw.Series):
        if (own := source.dtype).is_numeric():
            return None
        if isinstance(own, nw.Datetime) and not own.time_zone:
            return TimeColumn("local")
        if isinstance(own, nw.Datetime) and "/" in own.time_zone and zone_named(own.time_zone):  # type: ignore[operator, arg-type]
            return TimeColumn("instant", own.time_zone)  # type: ignore[arg-type]
        for dtype, kind in (nw.Date, "local"), (nw.Time, "clock"), (nw.Duration, "duration"):
            if own == dtype:
                return TimeColumn(kind)
        if own not in (nw.Object, nw.Unknown, nw.Datetime):
            return None
        present = source.drop_nulls()
        found = time_column_of(present.gather_every(len(present) // SAMPLED_TIMES + 1).to_list())
        return found or (TimeColumn("instant") if own == nw.Datetime else None)
    items = (x for x in source if not _is_null(x)) if source.dtype == object else iter(())
    return time_column_of(list(itertools.islice(items, SAMPLED_TIMES)))


def time_column_of(items: list[Any]) -> TimeColumn | None:
    """Describe a column by some of its values that are not null. The result is None unless the first is a time."""
    if not items or (kind := _kind_of(items[0])) is None:
        return None
    if kind != "instant":
        return TimeColumn(kind)
    return TimeColumn(kind, name_of_zone([item for item in items if _kind_of(item) == kind]))


def read_seconds(source: nw.Series[Any] | np.ndarray, kind: str, label: str) -> np.ndarray:
    """Read a column as float64 seconds, with NaN for nulls. Dates count from 1970, whatever their unit."""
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
