"""Finds where float32 is too coarse for a table or its labels. Only a sample of the rows is looked at."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jboost._data.options import TableOptions
from jboost._jax.checks import Report, require
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import array_module, is_traced
from jboost._kernels.tables import FLOAT32

SAMPLE_ROWS = 1024
SAMPLE_ENTRIES = 2**15
NOISE = 1e-13  # a relative difference that float64 arithmetic leaves between values that were meant to be equal
MAX_LABEL_ERROR = 1e-3  # as a share of the labels' range

Samples = dict[int, np.ndarray]  # by column, distinct and ascending


def may_round(values: Any) -> bool:
    """Whether an array's type has more digits than float32, and its values can be looked at."""
    return _is_wide(values.dtype) and not is_traced(values) and getattr(values, "is_fully_addressable", True)


def _is_wide(dtype: np.dtype) -> bool:
    return dtype.itemsize > 4 if dtype.kind == "f" else dtype.kind in "iu" and dtype.itemsize >= 4


def sample_rows(max_bin: int) -> int:
    return max(SAMPLE_ROWS, 4 * max_bin)


def sample_of(values: Any, size: int = SAMPLE_ROWS) -> np.ndarray:
    """The same rows of any arrays of one length."""
    values = on_host_if_cheap(values)
    if len(values) > size:
        with jax.ensure_compile_time_eval():  # a concrete array may be closed over under jit
            values = values[_sampled_rows(len(values), size)]
    return np.asarray(values)


@functools.lru_cache(8)
def _sampled_rows(length: int, size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).integers(length, size=size, dtype=np.int32))


def distinct_finite(values: np.ndarray) -> np.ndarray:
    return np.unique(values[np.isfinite(values)])


def sample_column(column: int, numbers: np.ndarray, max_bin: int) -> Samples:
    """Empty if float32 holds every value of the column's type."""
    return {column: distinct_finite(sample_of(numbers, sample_rows(max_bin)))} if may_round(numbers) else {}


def merges(ascending: Any, max_bin: int) -> Any:
    """For each column of a sample, whether float32 makes enough distinct values equal to change its bins."""
    differ, lost = (steps.sum(axis=0, dtype=np.int32) for steps in _steps(ascending))
    return _matters(differ, lost, max_bin)


def merged_sparse_columns(columns: np.ndarray, values: np.ndarray, max_bin: int) -> list[int]:
    """The same for some entries of a sparse table."""
    order = np.lexsort((values, columns))
    columns = columns[order]
    differ, lost = (np.bincount(columns[1:], step & (columns[1:] == columns[:-1])) for step in _steps(values[order]))
    return np.flatnonzero(_matters(differ, lost, max_bin)).tolist()


def _steps(ascending: Any) -> tuple[np.ndarray, np.ndarray]:
    """Which neighbours differ, and which of those no longer do in float32."""
    with np.errstate(all="ignore"):
        rounded = ascending.astype(np.float32)
        rounded = array_module(rounded).where(abs(rounded) < FLOAT32.tiny, 0, rounded)
        low, high = ascending[:-1], ascending[1:]
        differ = high - low > _noise(low) if ascending.dtype.kind == "f" else high > low
    return differ, differ & (rounded[1:] == rounded[:-1])


def _noise(values: Any) -> Any:
    """Whole numbers up to 2^53 are exact, so there a step of 1 is meant, as between ids that a NaN made floats."""
    xp, relative = array_module(values), NOISE * abs(values)
    return xp.where(abs(values) < 2.0**53, xp.minimum(relative, 0.5), relative)


def _matters(steps: np.ndarray, lost: np.ndarray, max_bin: int) -> np.ndarray:
    # Among many distinct values a few always merge, and would have shared a bin anyway.
    return (lost > 0) & ((steps - lost < max(max_bin, 256)) | (4 * lost > steps))


def check_traced_table(table: Any, options: TableOptions) -> Report:
    """The values of a traced table are not known in time to give it knots."""
    if not (isinstance(table, jax.Array) and is_traced(table) and _is_wide(table.dtype)):
        return Report()
    sample = jax.lax.stop_gradient(table)[:: max(len(table) // sample_rows(options.max_bin), 1)]
    message = (
        "Column {index} of X has distinct values that become equal in float32. Call jboost.encode(X) outside jit, "
        "which keeps them apart, or subtract an offset."
    )
    return require(~merges(jnp.sort(sample, axis=0), options.max_bin), 0, message)


def check_label_precision(labels: Any, name: str) -> Report:
    """Whether float32 keeps what tells the labels apart."""
    if not (_is_wide(labels.dtype) and labels.size and (is_traced(labels) or may_round(labels))):
        return Report()
    exact = jax.lax.stop_gradient(labels) if is_traced(labels) else sample_of(labels).astype(np.float64)
    xp = array_module(exact)
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        finite, back = xp.isfinite(rounded), rounded.astype(exact.dtype)
        error = xp.where(finite, xp.maximum(back, exact) - xp.minimum(back, exact), 0).max(axis=0).astype(np.float32)
        limits: Any = (np.finfo if exact.dtype.kind == "f" else np.iinfo)(exact.dtype)
        high = exact.max(axis=0, where=finite, initial=limits.min)
        spread = (high - exact.min(axis=0, where=finite, initial=limits.max)).astype(np.float32)
        is_lost = (spread > _noise(high.astype(np.float32))) & (error > MAX_LABEL_ERROR * spread)
    message = (
        f"{name} varies so little beside its size that float32 rounds it by up to {{value}}. Subtract an offset "
        "such as its mean, and add that to the predictions."
    )
    return require(~is_lost, error, message)
