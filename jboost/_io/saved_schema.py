"""A table's schema in a jboost file."""

import math
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from jboost._data.places import Knots
from jboost._data.schema import Category, Schema, TimeColumn, TimePart
from jboost._data.times import CALENDAR_PARTS, DATE_KINDS, KINDS
from jboost._data.zones import zone_named
from jboost._io import limits
from jboost._io.document import Entry

T = TypeVar("T")

_FLAGS = ("arrays_hold_codes", "frames_hold_codes", "unseen_goes_left")


def write_schema(schema: Schema) -> dict[str, Any]:
    missing = schema.missing
    optional = {
        "was_sparse": schema.was_sparse,
        "zero_is_missing": schema.zero_is_missing,
        "knots": [{"column": i} | ({"values": x.values} if x.is_numbered else x._asdict()) for i, x in schema.knots],
        "exact_thresholds": [{"column": column, "values": values} for column, values in schema.exact_thresholds],
        "ordinal": [{"column": column, "levels": categories} for column, categories in schema.ordinal],
        "unused": schema.unused,
        "source": schema.source,
        "linear_columns": schema.linear_columns,
    }
    optional |= {key: [item._asdict() for item in getattr(schema, key)] for key in ("times", "time_parts")}
    return {
        "count": schema.n_features,
        "names": schema.names,
        "missing": missing if missing is None or math.isfinite(missing) else str(missing),
        "sparse_absent": schema.sparse_absent,
        "categorical": [{"column": column, "levels": categories} for column, categories in schema.categorical],
        **{flag: getattr(schema, flag) for flag in _FLAGS},
        **{key: value for key, value in optional.items() if value},
    }


def version_for(schema: Schema) -> int:
    """The first version of the format that can hold this schema."""
    has_offsets = any(time.zone[0] in "+-" for time in schema.times)
    has_places = not all(knots.is_numbered for _, knots in schema.knots)
    if schema.ordinal or schema.unused or schema.source or has_offsets or has_places:
        return 3
    return 2 if any((schema.knots, schema.exact_thresholds, schema.zero_is_missing, schema.times)) else 1


def read_schema(entry: Entry) -> Schema:
    count = entry["count"].integer(1, limits.FEATURES)
    names, missing, sparse_absent = entry["names"], entry["missing"], entry["sparse_absent"]
    if sparse_absent.value not in ("zero", "missing"):
        raise sparse_absent.wrong('"zero" or "missing"')
    if (source := entry.get("source", None)).value not in (None, "xgboost", "lightgbm"):
        raise source.wrong('"xgboost" or "lightgbm"')
    if missing.value not in (None, "inf", "-inf") and not _is_finite(missing.value):
        raise missing.wrong("a number or null")

    def by_column(entry: Entry, key: str | None, read: Callable[[Entry], T]) -> tuple[tuple[int, T], ...]:
        found: list[tuple[int, T]] = []
        for item in entry.items():
            column = item["column"].integer(found[-1][0] + 1 if found else 0, count - 1)
            found.append((column, read(item[key] if key else item)))
        return tuple(found)

    def columns_in(key: str) -> tuple[int, ...]:
        return tuple(entry.get(key, []).integers(low=0, high=count - 1).tolist())

    categorical = by_column(entry["categorical"], "levels", read_categories)
    ordinal = by_column(entry.get("ordinal", []), "levels", read_categories)
    if both := dict(ordinal).keys() & dict(categorical):
        raise ValueError(f"feature {min(both)} has both ordered and unordered categories")
    knots = by_column(entry.get("knots", []), None, _read_knots)
    exact = by_column(entry.get("exact_thresholds", []), "values", _read_thresholds)
    if both := dict(knots).keys() & dict(categorical + ordinal):
        raise ValueError(f"feature {min(both)} has both knots and categories")
    if both := dict(exact).keys() & dict(categorical + (() if source.value == "lightgbm" else knots + ordinal)).keys():
        raise ValueError(f"feature {min(both)} has exact thresholds, and knots or categories too")
    kinds, zones = (by_column(entry.get("times", []), *how) for how in (("kind", _read_kind), ("zone", _read_zone)))
    if both := dict(kinds).keys() & dict(categorical + ordinal):
        raise ValueError(f"feature {min(both)} has both times and categories")
    flags: dict[str, Any] = {flag: entry[flag].of_type(bool) for flag in _FLAGS}
    return Schema(
        n_features=count,
        missing=None if missing.value is None else float(missing.value),
        names=None if names.value is None else names.distinct(name.of_type(str) for name in names.items(count)),
        categorical=categorical,
        sparse_absent=sparse_absent.value,
        knots=knots,
        exact_thresholds=exact,
        zero_is_missing=columns_in("zero_is_missing"),
        was_sparse=entry.get("was_sparse", False).of_type(bool),
        times=tuple(TimeColumn(column, kind, zone) for (column, kind), (_, zone) in zip(kinds, zones)),
        time_parts=tuple(_read_part(item, dict(kinds)) for item in entry.get("time_parts", []).items()),
        ordinal=ordinal,
        unused=columns_in("unused"),
        source=source.value,
        linear_columns=columns_in("linear_columns"),
        **flags,
    )


def read_categories(entry: Entry) -> tuple[Category, ...]:
    categories = entry.of_type(list)
    if len(categories) > limits.CATEGORIES:
        raise ValueError(f"{entry.path} has {len(categories):,} categories, but the most is {limits.CATEGORIES:,}")
    if not all(isinstance(category, str) or _is_finite(category) for category in categories):
        raise entry.wrong("a list of strings, finite numbers, true or false")
    return entry.distinct(categories)


def _read_kind(entry: Entry) -> str:
    if entry.of_type(str) not in KINDS:
        raise entry.wrong(f"one of {', '.join(KINDS)}")
    return entry.value


def _read_zone(entry: Entry) -> str:
    if zone_named(entry.of_type(str)) is None:
        raise entry.wrong("a time zone that this machine knows (the package tzdata has them all)")
    return entry.value


def _read_part(entry: Entry, kinds: dict[int, str]) -> TimePart:
    if (name := entry["name"].value) not in (*CALENDAR_PARTS, "days"):
        raise entry["name"].wrong(f"one of {', '.join(CALENDAR_PARTS)} and days")
    sources = tuple(entry["sources"].integers(2 if name == "days" else 1).tolist())
    if not all(kinds.get(source) in DATE_KINDS for source in sources):
        raise entry["sources"].wrong("columns of dates")
    return TimePart(name, sources)


def _read_knots(entry: Entry) -> Knots:
    values = entry["values"].of_type(list)
    is_ascending = len(values) > 1 and all(map(_is_finite, values)) and sorted(set(values)) == values
    if "places" not in entry:
        if not is_ascending or 0 not in values:
            raise entry["values"].wrong("two or more ascending numbers with 0 among them")
        return Knots.numbered(values)
    if not is_ascending:
        raise entry["values"].wrong("two or more ascending numbers")
    places = entry["places"].floats(len(values))
    if not (np.isfinite(places).all() and (places[1:] > places[:-1]).all()):
        raise entry["places"].wrong("ascending numbers")
    return Knots(tuple(values), tuple(places.tolist()))


def _read_thresholds(entry: Entry) -> tuple[float, ...]:
    values = entry.of_type(list)
    if not all(map(_is_finite, values)) or sorted(set(values)) != values:
        raise entry.wrong("ascending numbers")
    return tuple(map(float, values))


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max
