"""Warns when float32 is too coarse for a table or its labels. Only a sample of the rows is looked at."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jboost._base.errors import warn
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import is_traced

SAMPLE_ROWS = 1024
SAMPLE_ENTRIES = 2**15
NOISE = 1e-13  # a relative difference that float64 arithmetic leaves between values that were meant to be equal


def may_round(values: Any) -> bool:
    """Whether an array's type has more digits than float32, and its values can be looked at."""
    kind, size = values.dtype.kind, values.dtype.itemsize
    wide = size > 4 if kind == "f" else kind in "iu" and size >= 4
    return wide and not is_traced(values) and getattr(values, "is_fully_addressable", True)


def sample_of(values: Any, size: int = SAMPLE_ROWS) -> np.ndarray:
    """The same rows of any arrays of one length."""
    values = on_host_if_cheap(values)
    if len(values) > size:
        rows = np.sort(np.random.default_rng(0).integers(len(values), size=size, dtype=np.int32))
        with jax.ensure_compile_time_eval():  # a concrete array may be closed over under jit
            values = values[rows]
    return np.asarray(values)


def merges(sample: np.ndarray) -> np.ndarray:
    """For each column, whether float32 makes enough distinct values equal to change its bins."""
    differ, lost = _steps(np.sort(sample, axis=0))
    return _matters(differ.sum(axis=0), lost.sum(axis=0))


def merged_sparse_columns(columns: Any, values: Any) -> list[int]:
    """The same for the entries of a sparse table."""
    columns, values = sample_of(columns, SAMPLE_ENTRIES), sample_of(values, SAMPLE_ENTRIES)
    order = np.lexsort((values, columns))
    columns = columns[order]
    differ, lost = (np.bincount(columns[1:], step & (columns[1:] == columns[:-1])) for step in _steps(values[order]))
    return np.flatnonzero(_matters(differ, lost)).tolist()


def _steps(ascending: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which neighbours differ, and which of those no longer do in float32."""
    with np.errstate(all="ignore"):
        rounded = ascending.astype(np.float32)
        rounded[np.abs(rounded) < np.finfo(np.float32).tiny] = 0
        low, high = ascending[:-1], ascending[1:]
        differ = high - low > NOISE * np.abs(low) if ascending.dtype.kind == "f" else high > low
    return differ, differ & (rounded[1:] == rounded[:-1])


def _matters(steps: np.ndarray, lost: np.ndarray) -> np.ndarray:
    # Among many distinct values a few always merge, and would have shared a bin anyway.
    return (lost > 0) & ((steps - lost < 256) | (4 * lost > steps))


def warn_of_merges(columns: list[int], label: Callable[[int], str]) -> None:
    if columns:
        others = f" (and {len(columns) - 1} more)" if len(columns) > 1 else ""
        warn(
            f"{label(columns[0])}{others} has distinct values that become equal in float32, so no tree can tell them "
            "apart. Subtract an offset such as the column's minimum, or rescale it. If it holds identifiers, name it "
            "in categorical_features."
        )


def warn_of_rounded_labels(labels: Any, name: str) -> None:
    if not may_round(labels) or labels.ndim == 0 or labels.size == 0:
        return
    exact = sample_of(labels).astype(np.float64)
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        finite = np.isfinite(rounded)
        error = np.abs(rounded - exact).max(axis=0, where=finite, initial=0)
        high = exact.max(axis=0, where=finite, initial=-np.inf)
        spread = high - exact.min(axis=0, where=finite, initial=np.inf)
    if np.any((spread > NOISE * np.abs(high)) & (error > 1e-3 * spread)):
        warn(
            f"{name} varies so little beside its size that float32 rounds it by up to {np.max(error):.3g}. Subtract "
            "its mean before fitting, and add that to the predictions."
        )
