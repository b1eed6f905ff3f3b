"""The values of categories, which XGBoost stores since 3.1 in order to re-code data frames."""

import itertools
from typing import Any

import numpy as np

from jboost._data.schema import Level, Schema
from jboost._io import limits
from jboost._io.document import Entry

# XGBoost's numbers for types
_INT64 = 15
_UNSIGNED = {10: np.uint8, 12: np.uint16, 14: np.uint32, 16: np.uint64}


def read_levels(cats: Entry, n_features: int, version: tuple[int, ...]) -> dict[int, tuple[Level, ...]]:
    """Each column's levels, in the order of their codes. Empty if the model stores none."""
    if not cats.get("enc", []).of_type(list):
        return {}
    levels: dict[int, tuple[Level, ...]] = {}
    for column, entry in enumerate(cats["enc"].items(n_features)):
        values = _read_integers(entry) if "type" in entry else _read_strings(entry, version)
        if len(values) > limits.LEVELS:
            raise ValueError(f"feature {column} has {len(values):,} levels, but the most is {limits.LEVELS:,}")
        if values:
            levels[column] = entry.distinct(values)
    return levels


def _read_integers(entry: Entry) -> list[int]:
    """UBJSON holds the bits of an unsigned number in a signed one."""
    return entry["values"].integers().astype(_UNSIGNED.get(entry["type"].integer(9, 16), np.int64)).tolist()


def _read_strings(entry: Entry, version: tuple[int, ...]) -> list[str]:
    data = entry["values"].integers(low=-128, high=255).astype(np.uint8).tobytes()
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
        raise entry["values"].wrong("UTF-8 text") from None


def write_levels(schema: Schema) -> tuple[dict[str, Any], dict[int, np.ndarray]]:
    """XGBoost's record of the levels, and for each categorical column the code that XGBoost knows each level by."""
    levels = {column: _as_xgboost_levels(values, schema, column) for column, values in schema.categorical}
    has_text = any(isinstance(value, str) for values in levels.values() for value in values[:1])
    if levels and not schema.frames_hold_codes and (schema.names or schema.arrays_hold_codes or has_text):
        by_column = [levels.get(column, []) for column in range(schema.n_features)]
        record = {
            "enc": list(map(_write_column, by_column)),
            "feature_segments": np.cumsum([0, *map(len, by_column)], dtype=np.int32),
            "sorted_idx": np.array([code for values in by_column for code in _sorted_codes(values)], np.int32),
        }
        return record, {column: np.arange(len(values)) for column, values in levels.items()}
    # XGBoost takes an array's values for codes, so a model of arrays must speak of its categories by value.
    for column, values in levels.items():
        if wrong := [value for value in values if not 0 <= value < 2**24]:
            raise ValueError(
                f"feature {column} has the category {wrong[0]}, but XGBoost reads those of an array only from 0 to "
                f"{2**24 - 1}. Fit on codes in that range, or on a data frame."
            )
    nothing = np.zeros(0, np.int32)
    record = {"enc": [], "feature_segments": nothing, "sorted_idx": nothing}
    return record, {column: np.array(values, np.int64) for column, values in levels.items()}


def _as_xgboost_levels(levels: tuple[Level, ...], schema: Schema, column: int) -> list[Any]:
    if all(isinstance(level, str) for level in levels):
        return list(levels)
    for level in levels:
        if isinstance(level, str | bool) or not -(2**63) <= level < 2**63 or level != int(level):
            raise ValueError(
                f"feature {schema.names[column] if schema.names else column!r} has the category {level!r}, but "
                "XGBoost's are all strings or all whole numbers. Convert the column before the fit."
            )
    return list(map(int, levels))


def _write_column(levels: list[Any]) -> dict[str, Any]:
    if levels and isinstance(levels[0], int):
        return {"type": _INT64, "values": np.array(levels, np.int64)}
    texts = [level.encode() for level in levels]
    offsets = np.cumsum([0, *map(len, texts)] if texts else [], dtype=np.int32)
    return {"offsets": offsets, "values": np.frombuffer(b"".join(texts), np.int8)}


def _sorted_codes(levels: list[Any]) -> list[int]:
    """XGBoost compares strings by signed bytes."""
    keys = [level if isinstance(level, int) else bytes(byte ^ 128 for byte in level.encode()) for level in levels]
    return sorted(range(len(keys)), key=keys.__getitem__)
