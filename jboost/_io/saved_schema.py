"""A table's schema in a jboost file."""

import math
import sys
from typing import Any

from jboost._data.schema import Category, Schema
from jboost._io import limits
from jboost._io.document import Entry

_FLAGS = ("arrays_hold_codes", "frames_hold_codes", "unseen_goes_left")


def write_schema(schema: Schema) -> dict[str, Any]:
    missing = schema.missing
    return {
        "count": schema.n_features,
        "names": schema.names,
        "missing": missing if missing is None or math.isfinite(missing) else str(missing),
        "sparse_absent": schema.sparse_absent,
        "categorical": [{"column": column, "levels": categories} for column, categories in schema.categorical],
        **{flag: getattr(schema, flag) for flag in _FLAGS},
        **({"was_sparse": True} if schema.was_sparse else {}),
        **({"knots": [{"column": column, "values": knots} for column, knots in schema.knots]} if schema.knots else {}),
    }


def read_schema(entry: Entry) -> Schema:
    count = entry["count"].integer(1, limits.FEATURES)
    names, missing, sparse_absent = entry["names"], entry["missing"], entry["sparse_absent"]
    if sparse_absent.value not in ("zero", "missing"):
        raise sparse_absent.wrong('"zero" or "missing"')
    if missing.value not in (None, "inf", "-inf") and not _is_finite(missing.value):
        raise missing.wrong("a number or null")
    categorical: list[tuple[int, tuple[Category, ...]]] = []
    for column in entry["categorical"].items():
        lowest = categorical[-1][0] + 1 if categorical else 0
        categorical.append((column["column"].integer(lowest, count - 1), _read_categories(column["levels"])))
    knots: list[tuple[int, tuple[float, ...]]] = []
    for column in entry.get("knots", []).items():
        position = column["column"].integer(knots[-1][0] + 1 if knots else 0, count - 1)
        knots.append((position, _read_knots(column["values"])))
    if both := dict(knots).keys() & dict(categorical):
        raise ValueError(f"feature {min(both)} has both knots and categories")
    flags: dict[str, Any] = {flag: entry[flag].of_type(bool) for flag in _FLAGS}
    return Schema(
        n_features=count,
        missing=None if missing.value is None else float(missing.value),
        names=None if names.value is None else names.distinct(name.of_type(str) for name in names.items(count)),
        categorical=tuple(categorical),
        sparse_absent=sparse_absent.value,
        knots=tuple(knots),
        was_sparse=entry.get("was_sparse", False).of_type(bool),
        **flags,
    )


def _read_categories(entry: Entry) -> tuple[Category, ...]:
    categories = entry.of_type(list)
    if len(categories) > limits.CATEGORIES:
        raise ValueError(f"{entry.path} has {len(categories):,} categories, but the most is {limits.CATEGORIES:,}")
    if not all(isinstance(category, str) or _is_finite(category) for category in categories):
        raise entry.wrong("a list of strings, finite numbers, true or false")
    return entry.distinct(categories)


def _read_knots(entry: Entry) -> tuple[float, ...]:
    knots = entry.of_type(list)
    if len(knots) < 2 or not all(map(_is_finite, knots)) or 0 not in knots or sorted(set(knots)) != knots:
        raise entry.wrong("two or more ascending numbers with 0 among them")
    return tuple(knots)


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max
