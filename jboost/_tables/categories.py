"""Finds the categories of a column, and the codes that stand for them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from jboost._tables.frames import Factor, reads_as_number
from jboost._tables.spelling import Category, as_category, index_of, rounded

MAX_CATEGORIES = 2**16 - 1  # bins have two bytes, and missing values take one
MAX_ENCODED_CATEGORIES = 2**20  # of a column that trees see only through its target statistics


def find_categories(
    values: Iterable[Any], missing: float | None, label: str, limit: int = MAX_CATEGORIES
) -> tuple[Category, ...]:
    """List the categories among some values: numbers and then strings, each ascending, whatever the rows' order."""
    categories = {as_category(value, missing) for value in values} - {None}
    check_category_count(len(categories), label, limit)
    if math.inf in categories or -math.inf in categories:
        raise ValueError(f"{label} is categorical, but holds an infinite value")
    return in_order(categories)


def in_order(categories: Iterable[Any]) -> tuple[Category, ...]:
    return tuple(sorted(categories, key=lambda category: (isinstance(category, str), category)))


def check_category_count(count: int, label: str, limit: int = MAX_CATEGORIES) -> None:
    if count > limit:
        encoding = 'use categorical_encoding="target", ' * (count <= MAX_ENCODED_CATEGORIES)
        raise ValueError(
            f"{label} has {count} categories, but the most is {limit}. Group the rare ones, {encoding}or drop the "
            "column if it is an identifier."
        )


def code_factor(column: Factor, categories: tuple[Category, ...], missing: float | None, label: str) -> np.ndarray:
    """Match a column's values with its categories. Return float32 codes, with -1 for a new value."""
    index, values = index_of(categories), [as_category(value, missing) for value in column.values]
    found = [np.nan if value is None else index.find(value) for value in values]
    if column.floats is not None and (blurred := index.blurred.get(column.floats)):
        for value in blurred.keys() & column.values:
            raise _too_coarse(label, np.dtype(column.floats), blurred[value])
    present = [value for value in values if value is not None]
    if present and categories and found.count(None) == len(present):
        if index.has_words and not index.numbers and not any(isinstance(value, str) for value in present):
            raise kind_error(label, "numbers", categories)
        if not any(isinstance(category, str) for category in categories) and not any(map(reads_as_number, present)):
            raise kind_error(label, "strings", categories)
    codes = np.array([*(-1 if code is None else code for code in found), np.nan], np.float32)
    return codes.take(column.positions, mode="wrap")  # twice as quick as indexing


def searchable(categories: tuple[Category, ...], dtype: np.dtype, label: str) -> tuple[np.ndarray, np.ndarray]:
    """List the categories as ascending numbers of an array's type, and their codes. A last 0 has the code -1."""
    numbers, code_of = index_of(categories).numbers, dict[Any, int]()
    if categories and not numbers:
        raise kind_error(label, "numbers", categories)
    limits: Any = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    for number, code in numbers.items():
        value = rounded(number, np.float32) if isinstance(number, float) else number
        fits = float(limits.min) <= value <= float(limits.max) and dtype.type(value).item() == value
        if not fits or code_of.setdefault(value, code) != code:
            raise _too_coarse(label, dtype, number)
    values, codes = zip(*sorted(code_of.items()), (0, -1))
    return np.array(values, dtype), np.array(codes, np.float32)


def kind_error(label: str, kind: str, categories: tuple[Category, ...]) -> TypeError:
    return TypeError(
        f"{label} holds {kind}, but its categories are values such as {categories[0]!r}. Pass the values "
        "themselves. For use under jit, pass jboost.encode(X, like=model)."
    )


def _too_coarse(label: str, dtype: np.dtype, category: Category) -> ValueError:
    return ValueError(
        f"{label} has type {dtype}, which cannot hold its category {category}. Pass a data frame or a NumPy array of "
        "a type that can, through jboost.encode if it is for use under jit."
    )
