"""Maps a column that float32 is too coarse for, such as Unix times, onto numbers that float32 can hold.

Trees see a value's *place*: its distance from a value in the middle of the training rows. Where even those distances
would merge neighbours, the gap between them is stretched. So order is always kept, and straight lines nearly always.
"""

import functools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from jboost._common.arrays import FLOAT32
from jboost._tables.wide_numbers import as_pairs, difference

MAX_KNOTS = 1024
MIN_RELATIVE_GAP = 2.0**-18  # which leaves at least 32 float32 numbers between two sampled values
MAX_PLAIN_GAP, MAX_GAP = 2.0**20, 2.0**36  # with their inverses, the range of a typical gap and that of any gap


class Knots(NamedTuple):
    """The corners of a rising, piecewise linear map from values to places. The outermost pieces go on for ever."""

    values: tuple[float, ...]  # ascending
    places: tuple[float, ...]  # ascending, and exact in float32

    @classmethod
    def numbered(cls, values: Iterable[float]) -> Self:
        """Make knots of these values and 0, in which the k-th value after 0 has the place k."""
        ascending = sorted({0, *values})
        return cls(tuple(ascending), tuple(range(-(zero := ascending.index(0)), len(ascending) - zero)))

    @classmethod
    def for_sample(cls, sample: np.ndarray) -> Self:
        """Choose knots for a column from some of its values, which are distinct and ascending."""
        takes_float32 = sample.dtype == np.float32  # such a column needs only another unit, so its 0 stays in place
        values = sorted({*thinned(sample, MAX_KNOTS).tolist(), *[0] * takes_float32})
        nonzero = [i for i, value in enumerate(values) if value]
        middle = values.index(0) if takes_float32 else nonzero[len(nonzero) // 2]
        pairs = as_pairs(np.array(values, object))
        gaps = np.minimum(difference(pairs[1:], pairs[:-1]), np.finfo(np.float64).max)
        typical = float(np.median(gaps / 2)) * 2 or float(gaps.min())
        unit = 1.0 if 1 / MAX_PLAIN_GAP <= typical <= MAX_PLAIN_GAP else math.ldexp(0.5, math.frexp(typical)[1])
        with np.errstate(over="ignore"):
            gaps = gaps / unit
        below = _corners(values[middle::-1], gaps[:middle][::-1], -1, unit)
        corners = [*below[::-1], (values[middle], 0.0), *_corners(values[middle:], gaps[middle:], 1, unit)]
        return cls(*zip(*corners))

    @property
    def is_numbered(self) -> bool:
        """Whether the places follow from the values, as they do in files of format 2."""
        return self == self.numbered(self.values)

    @property
    def takes_float32(self) -> bool:
        """Whether float32 can tell the column's values apart, so that the knots only change its unit."""
        with np.errstate(over="ignore"):
            are_distinct = len(np.unique(np.array(self.values, np.float64).astype(np.float32))) == len(self.values)
        return are_distinct and (0, 0) in zip(self.values, self.places)

    def places_of(self, values: Any, missing: float | None = None) -> np.ndarray:
        """Map values to float32 places. A value is below a knot exactly if its place is below the knot's."""
        (corners, places), pairs = _as_arrays(self), as_pairs(values)
        below = np.clip(np.searchsorted(corners, pairs, "right") - 1, 0, len(corners) - 2)
        # Measuring from the corner that is nearer to place 0 keeps the digits of small places.
        start = np.where(places[below] < 0, below + 1, below)
        with np.errstate(all="ignore"):
            share = difference(pairs, corners[start]) / difference(corners[below + 1], corners[below])
            found = places[start] + share * (places[below + 1] - places[below])
            found = np.clip(found, FLOAT32.min, FLOAT32.max).astype(np.float32)
            for knot in below, below + 1:
                just_below = np.nextafter(places[knot].astype(np.float32), FLOAT32.min)
                limit = np.where(places[knot] == 0, -FLOAT32.tiny, just_below)
                found = np.where(pairs < corners[knot], np.minimum(found, limit), found)
            found = np.where(np.isinf(pairs.real), pairs.real, found).astype(np.float32)
            if missing is not None:
                found[(pairs == missing) | (pairs == float(np.float32(missing)))] = np.nan
        return found

    def values_at(self, places: Any) -> np.ndarray:
        """Map places back to float64 values."""
        (corners, own), places = _as_arrays(self), np.asarray(places, np.float64)
        below = np.clip(np.searchsorted(own, places, "right") - 1, 0, len(own) - 2)
        start = np.where(own[below] < 0, below + 1, below)
        with np.errstate(over="ignore"):
            slope = difference(corners[below + 1], corners[below]) / (own[below + 1] - own[below])
            return corners[start].real + (places - own[start]) * slope


def _corners(values: list[Any], gaps: np.ndarray, sign: int, unit: float) -> list[tuple[float, float]]:
    """List the knots on one side of `values[0]`, from the inside out. Only a stretched gap needs knots of its own."""
    corners, distance = {}, 0.0
    for inner, outer, gap in zip(values, values[1:], gaps.tolist()):
        if (stretched := max(min(gap, MAX_GAP), MIN_RELATIVE_GAP * distance, 1 / MAX_GAP)) != gap:
            corners[inner], corners[outer] = distance, distance + stretched
        distance += stretched
    # A last knot gives later values the plain slope again. A whole step keeps large integers exact.
    reach = max(distance, 1.0, MIN_RELATIVE_GAP * abs(values[-1]) / unit * isinstance(values[-1], float))
    step = math.ceil(reach * unit) if isinstance(values[-1], int) else reach * unit
    corners[values[-1]] = distance
    if abs(end := values[-1] + sign * step) <= np.finfo(np.float64).max:
        corners[end] = distance + min(step / unit, float(FLOAT32.max) / 2)
    return [(value, sign * float(np.float32(place))) for value, place in corners.items() if place]


def thinned(ascending: np.ndarray, size: int) -> np.ndarray:
    """Keep at most `size` evenly spaced entries, the first and the last among them."""
    return ascending[np.linspace(0, len(ascending) - 1, min(size, len(ascending))).round().astype(int)]


@functools.lru_cache(256)
def _as_arrays(knots: Knots) -> tuple[np.ndarray, np.ndarray]:
    return as_pairs(np.array(knots.values, object)), np.array(knots.places, np.float64)
