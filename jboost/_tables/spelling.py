"""Matches a value with a column's categories, however it is spelled."""

import datetime
import functools
import math
import re
import unicodedata
from collections.abc import Hashable
from typing import Any

import numpy as np

from jboost._tables.frames import is_number

Category = str | int | float | bool

_INTERVAL = re.compile(r"([(\[])([^,]+), ?([^,]+)([)\]])")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LEADING_ZEROS = re.compile(r"0[0-9]{1,18}")
_TRUTH = {"True": 1, "False": 0}


def as_category(value: Any, missing: float | None = None) -> Category | None:
    """Turn a value into the number or text that a model stores as its category, or into None if it is missing."""
    if value is None or type(value) is str:
        return value
    if not is_number(value):
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    if value != value:
        return None
    if math.isfinite(value) and value == int(value):
        if missing is not None and value in (missing, rounded(missing, np.float32)):
            return None
        return bool(value) if isinstance(value, bool | np.bool_) else int(value)
    single, meant = rounded(value, np.float32), float(f"{float(value):.15g}")
    if missing is not None and single == rounded(missing, np.float32):
        return None
    # 0.1 is one category in either precision, but more digits than float32 has are kept.
    return single if single == value or float(str(np.float32(single))) == meant else meant


def rounded(number: Any, dtype: Any) -> float:
    with np.errstate(over="ignore"):
        return float(np.dtype(dtype).type(number))


def plain_number(category: Category) -> Category | None:
    """Find the number that a category is or spells. The texts "1" and "1.0" spell a number, and "01" does not."""
    if not isinstance(category, str):
        return category
    for parse in int, float:
        try:
            if str(number := parse(category)) == category and math.isfinite(number):
                return as_category(number)
        except (ValueError, OverflowError):
            continue
    return _TRUTH.get(category)


def canonical(category: Category) -> Hashable:
    """Reduce a category to a key that all spellings of its value share."""
    if (number := plain_number(category)) is not None:
        return ("fraction", rounded(number, np.float32)) if isinstance(number, float) else number
    text = unicodedata.normalize("NFC", str(category))
    if interval := _INTERVAL.fullmatch(text):
        return tuple(map(canonical, interval.groups()))
    try:
        return datetime.datetime.fromisoformat(text) if _DATE.match(text) else text
    except ValueError:
        return text


def _folded(category: Category) -> Hashable:
    """Reduce a category to its `canonical` key, ignoring letter case and outer spaces."""
    if not isinstance(category, str):
        return canonical(category)
    return canonical(unicodedata.normalize("NFD", category).strip().casefold().capitalize())


class CategoryIndex:
    """Finds the code of a value among a column's categories. Its tables for inexact spellings are made on demand."""

    def __init__(self, categories: tuple[Category, ...]) -> None:
        self.categories = categories
        self._exact = {category: code for code, category in enumerate(categories)}

    def find(self, value: Category) -> int | None:
        if (code := self._exact.get(value)) is not None or (code := self._exact.get(str(value))) is not None:
            return code
        key = canonical(value)
        if key in self._canonical:
            return self._canonical[key]
        return self._folded.get(_folded(value), None if isinstance(value, str) else self._with_zeros(value))

    def _with_zeros(self, number: Category) -> int | None:
        """Find the text, such as "01001", from which a reader of CSV files may have made this number."""
        if len(codes := self._padded.get(number, [])) > 1:
            texts = " or ".join(repr(self.categories[code]) for code in codes)
            raise ValueError(f"The number {number} may be the category {texts}. Read its column as text.")
        return codes[0] if codes else None

    @functools.cached_property
    def _padded(self) -> dict[Category, list[int]]:
        codes: dict[Category, list[int]] = {}
        for code, category in enumerate(self.categories):
            if isinstance(category, str) and _LEADING_ZEROS.fullmatch(category):
                codes.setdefault(int(category), []).append(code)
        return codes

    @functools.cached_property
    def numbers(self) -> dict[Any, int]:
        """The code of each number that matches a category."""
        found = [*map(plain_number, self.categories), *(x for x, codes in self._padded.items() if len(codes) == 1)]
        return {number: code for number in found if number is not None and (code := self.find(number)) is not None}

    @functools.cached_property
    def has_words(self) -> bool:
        return any(plain_number(category) is None for category in self.categories)

    @functools.cached_property
    def blurred(self) -> dict[Any, dict[float, Category]]:
        """For each type of float, the values that may have been rounded from a category, and that category."""
        found: dict[Any, dict[float, Category]] = {np.float32: {}, np.float64: {}}
        for dtype, by_value in found.items():
            for number in self.numbers:
                is_lost = isinstance(number, int) or self._canonical[canonical(number)] is None
                if is_lost and abs(number) < 1e308 and (value := rounded(number, dtype)) != number:
                    by_value[value] = number
        return found

    @functools.cached_property
    def _canonical(self) -> dict[Hashable, int | None]:
        """The code of each `canonical` key. It is None where different numbers are equal in float32."""
        codes: dict[Hashable, int | None] = {}
        for code, category in enumerate(self.categories):
            first = codes.setdefault(key := canonical(category), code)
            if first is not None and plain_number(self.categories[first]) != plain_number(category):
                codes[key] = None
        return codes

    @functools.cached_property
    def _folded(self) -> dict[Hashable, int]:
        """The code of each folded key. There are none if case or spaces alone tell some categories apart."""
        codes = {_folded(self.categories[code]): code for code in self._canonical.values() if code is not None}
        return codes if len(codes) == sum(code is not None for code in self._canonical.values()) else {}


index_of = functools.lru_cache(maxsize=256)(CategoryIndex)
