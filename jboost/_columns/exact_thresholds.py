"""The step that lets float32 trees split as LightGBM does, which compares values with float64 thresholds.

Rounding often takes a value across such a threshold: between 0.1 and 0.3, LightGBM puts one at 0.2.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from jboost._columns.categories import Categories
from jboost._columns.large_numbers import LargeNumbers
from jboost._columns.reading import Cells, Reading
from jboost._columns.step import ColumnStep, LearnedStep
from jboost._common.arrays import FLOAT32, AnyArray, as_single
from jboost._common.document import Entry


class ExactThresholds(LearnedStep):
    """Reads a value as the nearest float32 that is above the same thresholds, which `columns` holds for each column."""

    key = "exact_thresholds"
    version = 2

    def write_column(self, thresholds: tuple[float, ...]) -> dict[str, Any]:
        return {"values": thresholds}

    @classmethod
    def read_column(cls, entry: Entry) -> tuple[float, ...]:
        return tuple(map(float, entry["values"].ascending()))

    def apply(self, reading: Reading) -> None:
        is_float32 = not reading.is_by_column and getattr(reading.table, "dtype", None) == np.float32
        if reading.may_be_narrowed or reading.schema.knots or not is_float32:
            reading.update(_on_their_sides, tuple(self.columns), searches=True)

    @classmethod
    def conflicts(cls, earlier: Any) -> list[ColumnStep]:
        if earlier.rules.source == "lightgbm":
            return [earlier.step(Categories)]
        return [*super().conflicts(earlier), earlier.step(LargeNumbers)]


class Intervals(NamedTuple):
    """The intervals into which a column's thresholds divide its values. Trees split at each `lowest` but the first."""

    ends: np.ndarray  # float64: the threshold at which each ends, and NaN for the last
    lowest: np.ndarray  # float32: the least number that a value in it is read as
    highest: np.ndarray


@functools.lru_cache(1024)
def intervals(thresholds: tuple[float, ...], offset: float) -> Intervals:
    """Find the intervals of a column, less its offset. Where two would begin at one float32, the later moves up."""
    above = first_above((table := np.array(thresholds)) - offset)
    bits = np.where(abs(above) < FLOAT32.tiny, FLOAT32.tiny, above).view(np.int32).astype(np.int64)
    rank, steps, last = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits), np.arange(len(table)), 0x7F7FFFFF
    rank = np.maximum.accumulate(rank.clip(1 - last) - steps).clip(None, last - len(table)) + steps
    above, infinity = np.copysign(abs(rank).astype(np.int32).view(np.float32), np.float32(rank)), np.float32([np.inf])
    return Intervals(np.r_[table, np.nan], np.r_[-infinity, above], np.r_[np.nextafter(above, -infinity), infinity])


def first_above(thresholds: np.ndarray) -> np.ndarray:
    """Find the least float32 above each float64."""
    nearest = as_single(thresholds)
    with np.errstate(over="ignore"):
        return np.where(nearest > thresholds, nearest, np.nextafter(nearest, np.float32(np.inf)))


def offset_of(schema: Any, column: int) -> float:
    """Return what is subtracted from a column that lies far from 0. A model of LightGBM's stores that as knots."""
    knots = schema.knots.get(column) if schema.rules.source == "lightgbm" else None
    return float(np.float32(knots.values[0] - knots.places[0])) if knots else 0.0


def _on_their_sides(cells: Cells) -> AnyArray:
    schema, xp = cells.reading.schema, cells.xp
    thresholds, offsets = schema.step(ExactThresholds).columns, [offset_of(schema, i) for i in cells.columns]
    ends, lowest, highest = zip(*(intervals(thresholds[i], x) for i, x in zip(cells.columns, offsets)))
    if xp is np or cells.given.dtype == np.float64:
        given = cells.given.astype(np.float64, copy=False)
        places = cells.search(ends, given)
    else:
        given = as_single(cells.given)
        places = cells.search(list(map(first_above, ends)), given, "right")
    if cells.reading.may_be_narrowed:
        _check_not_narrowed(cells, list(map(as_single, ends)), places, max(map(abs, offsets)))
    values = as_single(given - cells.each(offsets, given.dtype))
    low, high = cells.take(lowest, places), cells.take(highest, places)
    return xp.where(values < low, low, xp.where(values > high, high, values))  # `clip` would halve a derivative


def _check_not_narrowed(cells: Cells, nearest: list[np.ndarray], places: AnyArray, offset: float) -> None:
    """Raise for values that JAX may have rounded across a threshold, or wrapped, before jboost saw them."""
    given, name = cells.given, cells.reading.name
    cure = f"Pass jboost.encode({name}, like=model), or trace under jax.enable_x64(True), as jax.export needs."
    if given.dtype.kind in "iu" and offset > np.iinfo(given.dtype).max:
        raise ValueError(f"{name} has type {given.dtype}, which cannot reach the model's thresholds. {cure}")
    if given.dtype != np.float32:
        return
    if not all(isinstance(size, int) for size in given.shape):
        raise TypeError(f"The model has float64 thresholds, across which JAX may round the values of {name}. {cure}")
    place = f"{'row' if given.ndim == 2 else 'entry'} {{index}}"
    message = f"{name} holds {{value}} in {place}, which JAX may have rounded across a float64 threshold. {cure}"
    cells.require((given != cells.take(nearest, places)) & (given != cells.take(nearest, places - 1)), given, message)
