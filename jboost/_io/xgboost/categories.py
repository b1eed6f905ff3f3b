"""The values of categories, which XGBoost stores since 3.1 in order to re-code data frames."""

import itertools
from typing import Any

import numpy as np

from jboost._columns.schema import Schema
from jboost._common import limits
from jboost._common.document import Entry
from jboost._tables.categories import MAX_CATEGORIES
from jboost._tables.spelling import Category

# XGBoost's numbers for types
_INT64 = 15
_UNSIGNED = {10: np.uint8, 12: np.uint16, 14: np.uint32, 16: np.uint64}


def read_categories(cats: Entry, n_features: int, version: tuple[int, ...]) -> dict[int, tuple[Category, ...]]:
    """Read each column's categories, in the order of their codes, if the model stores any."""
    if not cats.get("enc", []).of_type(list):
        return {}
    categories: dict[int, tuple[Category, ...]] = {}
    for column, entry in enumerate(cats["enc"].items(n_features)):
        values = _read_integers(entry) if "type" in entry else _read_strings(entry, version)
        if len(values) > limits.CATEGORIES:
            raise ValueError(f"feature {column} has {len(values):,} categories, but the most is {limits.CATEGORIES:,}")
        if values:
            categories[column] = entry.distinct(values)
    return categories


def _read_integers(entry: Entry) -> list[int]:
    """Read whole categories. UBJSON holds the bits of an unsigned number in a signed one."""
    return entry["values"].integers().astype(_UNSIGNED.get(entry["type"].integer(9, 16), np.int64)).tolist()


def _read_strings(entry: Entry, version: tuple[int, ...]) -> list[str]:
    letters = entry["utf8_bytes" if "utf8_bytes" in entry else "values"]  # the first since 3.5
    data = letters.integers(low=-128, high=255).astype(np.uint8).tobytes()
    if version < (3, 4) and not data.isascii():
        raise ValueError(
            f"XGBoost {version[0]}.{version[1]} garbled the category names that are not ASCII in {entry.path}. Train "
            "the model with a later XGBoost, or on category codes."
        )
    offsets = entry["offsets"].integers(low=0, high=len(data))
    if (np.diff(offsets) < 0).any():
        raise entry["offsets"].wrong("ascending")
    try:
        return [data[start:end].decode() for start, end in itertools.pairwise(offsets.tolist())]
    except UnicodeDecodeError:
        raise letters.wrong("UTF-8 text") from None


def write_categories(schema: Schema, prepared_input: bool) -> tuple[dict[str, Any], dict[int, np.ndarray]]:
    """Make XGBoost's record of the categories, and for each categorical column the code that it knows each by."""
    categories = {
        column: _as_xgboost_categories(values, schema, column) for column, values in schema.categorical.items()
    }
    rules = schema.rules
    has_text = any(isinstance(value, str) for values in categories.values() for value in values[:1])
    if categories and not rules.frames_hold_codes and (schema.names or rules.arrays_hold_codes or has_text):
        codes = {column: np.arange(len(values)) for column, values in categories.items()}
        # In a table of plain numbers XGBoost sees codes, where the model sees values. So each value is its own code.
        for column, values in () if rules.arrays_hold_codes or has_text else categories.items():
            if all(0 <= value < MAX_CATEGORIES for value in values):
                codes[column], categories[column] = np.array(values, int), list(range(max(values, default=-1) + 1))
            elif not prepared_input:
                raise ValueError(
                    f"{schema.label(column)} has categories outside 0 to {MAX_CATEGORIES - 1}, which XGBoost would "
                    "misread as plain numbers. Pass prepared_input=True, and give that column the type category."
                )
        by_column = [categories.get(column, []) for column in range(schema.n_features)]
        is_ascii = all(str(value).isascii() for values in by_column for value in values)
        record = {
            "enc": [_write_column(values, is_ascii) for values in by_column],
            "feature_segments": np.cumsum([0, *map(len, by_column)], dtype=np.int32),
            "sorted_idx": np.array([code for values in by_column for code in _sorted_codes(values)], np.int32),
        }
        return record, codes
    # XGBoost takes an array's values for codes, so a model of arrays must speak of its categories by value.
    for column, values in categories.items():
        if wrong := [value for value in values if not 0 <= value < 2**24]:
            raise ValueError(
                f"feature {column} has the category {wrong[0]}, but XGBoost reads those of an array only from 0 to "
                f"{2**24 - 1}. Fit on codes in that range, or on a data frame."
            )
    nothing = np.zeros(0, np.int32)
    record = {"enc": [], "feature_segments": nothing, "sorted_idx": nothing}
    return record, {column: np.array(values, np.int64) for column, values in categories.items()}


def _as_xgboost_categories(categories: tuple[Category, ...], schema: Schema, column: int) -> list[Any]:
    if all(isinstance(category, str) for category in categories):
        return list(categories)
    for category in categories:
        if isinstance(category, str | bool) or not -(2**63) <= category < 2**63 or category != int(category):
            raise ValueError(
                f"feature {schema.names[column] if schema.names else column!r} has the category {category!r}, but "
                "XGBoost's are all strings or all whole numbers. Convert the column before the fit."
            )
    return list(map(int, categories))


def _write_column(categories: list[Any], is_ascii: bool) -> dict[str, Any]:
    if categories and isinstance(categories[0], int):
        return {"type": _INT64, "values": np.array(categories, np.int64)}
    texts = [category.encode() for category in categories]
    offsets = np.cumsum([0, *map(len, texts)] if texts else [], dtype=np.int32)
    record = {"offsets": offsets, "values": (letters := np.frombuffer(b"".join(texts), np.int8))}
    # XGBoost 3.5 warns unless it finds its new key, under which it expects other letters in another order.
    return record | {"utf8_bytes": letters.view(np.uint8)} if is_ascii else record


def _sorted_codes(categories: list[Any]) -> list[int]:
    """Sort the codes by their categories as XGBoost does, which compares strings by signed bytes."""
    keys = [
        category if isinstance(category, int) else bytes(byte ^ 128 for byte in category.encode())
        for category in categories
    ]
    return sorted(range(len(keys)), key=keys.__getitem__)
