"""Exact order and differences for 64-bit integers, which float64 rounds, on any platform.

A number is held as the nearest float64 and the remainder. The two are the parts of a complex number, because NumPy
sorts and searches those by the first part and then by the second.
"""

from typing import Any

import numpy as np

LARGEST_EXACT = 2**53  # of the whole numbers in float64


def as_pairs(values: Any) -> np.ndarray:
    """Convert numbers of any type to complex128. Python's integers may stand beside floats in an array of objects."""
    values = np.asarray(values)
    pairs = _widened(values).astype(np.complex128)
    if values.dtype == object:
        pairs.imag = [x - int(float(x)) if isinstance(x, int) else 0 for x in values.tolist()]
    elif values.dtype.kind in "iu" and values.dtype.itemsize == 8:
        low = values & 2047  # without these bits, float64 holds the rest
        pairs.imag = (values - low).astype(np.float64) - pairs.real + low
    return pairs


def difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Subtract two arrays of pairs. The result is float64."""
    with np.errstate(all="ignore"):
        return (first.real - second.real) + (first.imag - second.imag)


def with_nulls(present: np.ndarray, is_null: np.ndarray) -> np.ndarray:
    """Spread numbers over a column, with NaN in its null rows. Integers that float64 would round become objects."""
    is_wide = present.dtype.kind in "iu" and (abs(present.astype(np.float64)) >= LARGEST_EXACT).any()
    values = np.full(len(is_null), np.nan, object if is_wide else np.float64)
    values[~is_null] = present
    return values


def from_objects(items: list[Any]) -> np.ndarray:
    """Make an array of Python's numbers, with NaN for None. Integers that float64 would round stay objects."""
    values = np.array(items, np.float64)
    if not (abs(values) >= LARGEST_EXACT).any() or not any(isinstance(item, int | np.integer) for item in items):
        return values
    exact = (int(item) if isinstance(item, int | np.integer) else value for item, value in zip(items, values.tolist()))
    return np.fromiter(exact, object, len(items))


def _widened(values: np.ndarray) -> np.ndarray:
    """Convert to float64. Subnormal float32 go by their bits, since a callback's thread may read them as 0."""
    if values.dtype != np.float32:
        return values.astype(np.float64)
    bits = values.view(np.int32)
    return np.where(bits & 0x7F800000, values.astype(np.float64), np.sign(bits) * (bits & 0x7FFFFF) * 2.0**-149)
