"""Takes values out of a parsed file that may hold anything. Each error names the place."""

import collections
import dataclasses
import json
import reprlib
import sys
from collections.abc import Iterable
from typing import Any, TypeVar, cast

import numpy as np

from jboost._common import limits

T = TypeVar("T")

_REQUIRED: Any = object()
_KINDS = {dict: "an object", list: "a list", str: "a string", bool: "true or false"}
NOT_FINITE = ("inf", "-inf", "nan")  # as strings, because JSON has no such numbers


@dataclasses.dataclass(frozen=True)
class Entry:
    """A value in a parsed file, and the path that leads to it."""

    value: Any
    path: str = ""

    def wrong(self, rule: str) -> ValueError:
        return ValueError(f"{self.path or 'the file'} must be {rule}, but is {reprlib.repr(self.value)}")

    def of_type(self, kind: type[T]) -> T:
        if not isinstance(self.value, (list, tuple) if kind is list else kind):  # a pickle has tuples
            raise self.wrong(_KINDS[kind])
        return cast(T, self.value)

    def one_of(self, *choices: Any) -> Any:
        if self.value not in choices:
            raise self.wrong(f"one of {', '.join(map(json.dumps, choices))}")
        return self.value

    def get(self, key: str, default: Any = _REQUIRED) -> "Entry":
        value = self.of_type(dict).get(key, default)
        path = f"{self.path}.{key}" if self.path else key
        if value is _REQUIRED:
            raise ValueError(f"{path} is missing")
        return Entry(value, path)

    def __getitem__(self, key: str) -> "Entry":
        return self.get(key)

    def __contains__(self, key: str) -> bool:
        return key in self.of_type(dict)

    def members(self) -> dict[str, "Entry"]:
        return {key: self[key] for key in self.of_type(dict)}

    def items(self, length: int | None = None) -> list["Entry"]:
        values = self.of_type(list)
        self._check_length(len(values), length)
        return [Entry(value, f"{self.path}[{i}]") for i, value in enumerate(values)]

    def distinct(self, values: Iterable[T]) -> tuple[T, ...]:
        """Return the values that were read from this entry, after checking that none comes twice."""
        counts = collections.Counter(values)
        for value, count in counts.items():
            if count > 1:
                raise ValueError(f"{self.path} holds {reprlib.repr(value)} more than once")
        return tuple(counts)

    def integer(self, low: int, high: int) -> int:
        """Read a whole number, which may be written as a string, as XGBoost's parameters are."""
        value = self.value
        if isinstance(value, str) and len(value) < 24 and value.removeprefix("-").isdecimal():
            value = int(value)
        if type(value) is not int or not low <= value <= high:
            raise self.wrong(f"a whole number from {low} to {high}")
        return value

    def number(self) -> float:
        if not (type(self.value) is float or self.value in NOT_FINITE):
            return float(self.integer(-(2**63), 2**63))
        return float(self.value)

    def integers(self, length: int | None = None, low: int = -(2**63), high: int = 2**63 - 1) -> np.ndarray:
        array = self._vector(length, {int, bool}, "iu", np.int64, "whole numbers")
        if (outside := (array < low) | (array > high)).any():
            at = outside.argmax()
            raise ValueError(f"{self.path}[{at}] is out of range: it must be from {low} to {high}, but is {array[at]}")
        return array

    def flags(self, length: int) -> np.ndarray:
        return self.integers(length, 0, 1).astype(bool)

    def floats(self, length: int | None = None) -> np.ndarray:
        return self._vector(length, {int, float}, "iuf", np.float32, "numbers")

    def ascending(self, rule: str = "ascending numbers", at_least: int = 0, dtype: Any = object) -> np.ndarray:
        """Read finite numbers that still ascend in this type. By default they keep all their digits."""
        values = np.array(self.floats() if dtype is np.float32 else self.of_type(list), dtype)
        is_finite = values.ndim == 1 and all(map(_is_finite, values.tolist()))
        if not is_finite or len(values) < at_least or (values[1:] <= values[:-1]).any():
            raise self.wrong(rule)
        return values

    def categories(self) -> tuple[Any, ...]:
        """Read the categories of a column, or the labels of classes."""
        if len(values := self.of_type(list)) > limits.CATEGORIES:
            raise ValueError(f"{self.path} has {len(values):,} categories, but the most is {limits.CATEGORIES:,}")
        if not all(isinstance(value, str) or _is_finite(value) for value in values):
            raise self.wrong("a list of strings, finite numbers, true or false")
        return self.distinct(values)

    def _vector(self, length: int | None, types: set[type], kinds: str, dtype: type, noun: str) -> np.ndarray:
        values = self.value
        if not (values.dtype.kind in kinds if isinstance(values, np.ndarray) else isinstance(values, list | tuple)):
            raise self.wrong(f"a list of {noun}")
        if not isinstance(values, np.ndarray) and not set(map(type, values)) <= types:
            for at, x in enumerate(values):
                if not (type(x) in types or (float in types and type(x) is str and x in NOT_FINITE)):
                    raise ValueError(f"{self.path} must be a list of {noun}, but its item {at} is {reprlib.repr(x)}")
        self._check_length(len(values), length)
        try:
            with np.errstate(over="raise", invalid="ignore"):
                return np.array(values, dtype)
        except (OverflowError, FloatingPointError):
            raise self.wrong(f"a list of {noun} that fit in {np.dtype(dtype)}") from None

    def _check_length(self, found: int, length: int | None) -> None:
        if length is not None and found != length:
            raise ValueError(f"{self.path} must have {length} entries, but has {found}")


def _is_finite(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) <= sys.float_info.max
