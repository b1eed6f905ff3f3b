"""Finds where float32 is too coarse for a table or its labels, mostly from a sample of the rows."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jboost._common.arrays import FLOAT32, array_module
from jboost._data.options import TableOptions
from jboost._distributed.meshes import on_auto_axes
from jboost._jax.checks import Report, require
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import is_traced
from jboost._kernels.backend import Backend
from jboost._kernels.sparse import SparseRows
from jboost._programs.program import Program
from jboost._tables.knots import thinned

SAMPLE_ROWS = 1024
SAMPLE_ENTRIES = 2**15
CACHED_CELLS = 2**16  # that a pass over all rows takes at a time
FEW_VALUES = 256  # or max_bin, if that is more. Each of so many distinct values could have a bin of its own.
WHOLE_IN_FLOAT32 = 2**24  # up to here, float32 has every whole number
NOISE = 1e-13  # a relative difference that float64 arithmetic leaves between values that were meant to be equal
MAX_LABEL_ERROR = 1e-3  # as a share of the labels' range
MIN_ROUNDED_STEPS = 16  # fewer neighbouring float32 numbers may be the noise of arithmetic on one value
Samples = dict[int, np.ndarray]  # by column, distinct and ascending


def may_round(values: Any) -> bool:
    """Tell whether an array's type has more digits than float32, and its values can be looked at."""
    return _is_wide(values.dtype) and is_readable(values)


def is_readable(values: Any) -> bool:
    """Tell whether this process can look at all of an array's values now."""
    return not is_traced(values) and getattr(values, "is_fully_addressable", True)


def _is_wide(dtype: np.dtype) -> bool:
    return dtype.itemsize > 4 if dtype.kind in "fO" else dtype.kind in "iu" and dtype.itemsize >= 4


def sample_rows(max_bin: int) -> int:
    return max(SAMPLE_ROWS, 4 * max_bin)


def sample_of(values: Any, size: int = SAMPLE_ROWS, present: np.ndarray | None = None) -> np.ndarray:
    """Take the same rows from any arrays of one length. With a mask, it is as if the other rows were not there."""
    values, rows = on_host_if_cheap(values), None if present is None else np.flatnonzero(present).astype(np.int32)
    if (length := len(values if rows is None else rows)) > size:
        rows = _sampled_rows(length, size) if rows is None else rows[_sampled_rows(length, size)]
    if rows is None or isinstance(values, np.ndarray):
        return np.asarray(values if rows is None else values[rows])
    with jax.ensure_compile_time_eval():  # a concrete array may be closed over under jit
        return np.asarray(_rows_on_device(values, rows, backend=Backend()))


@Program
def _rows_on_device(values: jax.Array, rows: jax.Array, *, backend: Backend) -> jax.Array:
    return values[rows]


@functools.lru_cache(8)
def _sampled_rows(length: int, size: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).integers(length, size=size, dtype=np.int32))


def _distinct_finite(values: np.ndarray) -> np.ndarray:
    return np.unique(values[np.isfinite(values.astype(np.float64) if values.dtype == object else values)])


def sample_column(column: int, numbers: np.ndarray, options: TableOptions) -> Samples:
    """Sample one column, under its number. The result is empty if float32 holds all of its values."""
    found = sample_array(numbers[:, None], options)
    return {column: found[0]} if found else {}


def sample_array(table: Any, options: TableOptions, present: np.ndarray | None = None) -> Samples:
    """Sample the columns of a dense array that float32 may round, or that hold subnormal numbers."""
    is_current = options._release >= 3
    if not (_is_wide(table.dtype) or (is_current and table.dtype == np.float32)):
        return {}
    if table.dtype == np.float32 and isinstance(table := on_host_if_cheap(table), jax.Array):
        with jax.ensure_compile_time_eval():  # A device looks at all values sooner than it sends a sample.
            if not _has_subnormal_values(table, backend=Backend()):
                return {}
    sample = sample_of(table, sample_rows(options.max_bin), present)
    if table.dtype == np.float32:
        return {i: _distinct_finite(sample[:, i]) for i in np.flatnonzero(_is_subnormal(sample).any(axis=0)).tolist()}
    samples = dict(enumerate(map(_distinct_finite, sample.T)))
    # Among few values, even a rare one deserves a bin, so there a sample is not enough.
    few = [i for i, values in samples.items() if len(values) < max(options.max_bin, FEW_VALUES)]
    if few and len(sample) < len(table) and is_current:
        with jax.ensure_compile_time_eval():
            table = on_host_if_cheap(table)
            for i in np.intersect1d(few, np.flatnonzero(_has_rounded_values(table))).tolist():
                column = np.asarray(table[:, i])
                samples[i] = thinned(_distinct_finite(column if present is None else column[present]), SAMPLE_ENTRIES)
    return samples


@Program
def _has_subnormal_values(table: jax.Array, *, backend: Backend) -> jax.Array:
    return _is_subnormal(table).any()


def _has_rounded_values(table: Any) -> np.ndarray:
    """Tell, for each column, whether converting it to float32 may change any value."""
    if table.dtype.kind in "iu":
        return np.asarray((table.max(axis=0) > WHOLE_IN_FLOAT32) | (table.min(axis=0) < -WHOLE_IN_FLOAT32))
    if table.dtype == object:
        return np.ones(table.shape[1], bool)
    step = max(CACHED_CELLS // table.shape[1], 64) if isinstance(table, np.ndarray) else len(table)
    found = np.zeros(table.shape[1], bool)
    with np.errstate(all="ignore"):
        for block in (table[first : first + step] for first in range(0, len(table), step)):
            if (differs := abs(block - block.astype(np.float32).astype(block.dtype)) > 0).any():
                found |= np.asarray(differs.any(axis=0))
    return found


def sample_entries(table: SparseRows, options: TableOptions) -> Samples:
    """Sample the columns of a sparse table whose stored values float32 would merge."""
    is_current = options._release >= 3
    if not (may_round(table.values) or (is_current and table.values.dtype == np.float32)):
        return {}
    columns, values = (sample_of(x, SAMPLE_ENTRIES) for x in (table.columns, table.values))
    if values.dtype == np.float32 and not _is_subnormal(values).any():
        return {}
    if is_current and len(values) < len(table.values) and may_round(table.values):  # a rare large value counts too
        stored = np.asarray(table.values)
        large = np.flatnonzero((stored >= WHOLE_IN_FLOAT32) | (stored <= -WHOLE_IN_FLOAT32))
        columns, values = np.r_[columns, np.asarray(table.columns)[large]], np.r_[values, stored[large]]
    order = np.lexsort((values, columns))
    columns, values = columns[order], values[order]
    differ, lost = (np.bincount(columns[1:], step & (columns[1:] == columns[:-1])) for step in _steps(values))
    merged = set(np.flatnonzero(_matters(differ, lost, options.max_bin)).tolist())
    if not is_current:
        return {column: _distinct_finite(values[columns == column]) for column in merged}
    # A subnormal number merges with the zeros that are not stored.
    zero = np.zeros(1, values.dtype)
    merged |= set(columns[_is_subnormal(values)].tolist())
    return {column: _distinct_finite(np.r_[values[columns == column], zero]) for column in merged}


def _is_subnormal(values: Any) -> Any:
    """Tell which values are too small for float32's full precision. Kernels read those as 0."""
    if values.dtype != np.float32:
        return (values != 0) & (abs(values) < FLOAT32.tiny)
    size = values.view(np.int32) & 0x7FFFFFFF  # XLA's comparisons would read them as 0 too
    return (size > 0) & (size < 2**23)


def merges(ascending: Any, max_bin: int) -> Any:
    """Tell, for each column of a sample, whether float32 makes enough distinct values equal to change its bins."""
    differ, lost = (steps.sum(axis=0, dtype=np.int32) for steps in _steps(ascending))
    return _matters(differ, lost, max_bin)


def _steps(ascending: Any) -> tuple[np.ndarray, np.ndarray]:
    """Find which neighbours among ascending values differ, and which of those are equal in float32."""
    with np.errstate(all="ignore"):
        rounded = ascending.astype(np.float32)
        rounded = array_module(rounded).where(abs(rounded) < FLOAT32.tiny, 0, rounded)
        low, high = ascending[:-1], ascending[1:]
        differ = high - low > _noise(low) if ascending.dtype.kind == "f" else high > low
    return differ, differ & (rounded[1:] == rounded[:-1])


def _noise(values: Any) -> Any:
    """Bound the differences that come from float64 arithmetic. A step of 1 below 2^53, as between ids, is real."""
    xp, relative = array_module(values), NOISE * abs(values)
    return xp.where(abs(values) < 2.0**53, xp.minimum(relative, 0.5), relative)


def _matters(steps: np.ndarray, lost: np.ndarray, max_bin: int) -> np.ndarray:
    # Among many distinct values a few always merge, and would have shared a bin anyway.
    return (lost > 0) & ((steps - lost < max(max_bin, FEW_VALUES)) | (4 * lost > steps))


def check_traced_table(table: Any, options: TableOptions) -> Report:
    """Check that a traced table needs no knots, and shows no sign that JAX has rounded or wrapped 64-bit numbers."""
    if not (isinstance(table, jax.Array) and is_traced(table) and table.dtype.itemsize >= 4):
        return Report()
    sample = jax.lax.stop_gradient(on_auto_axes(table))[:: max(len(table) // sample_rows(options.max_bin), 1)]
    cure = "Call jboost.encode(X) outside jit, which keeps them apart, or subtract an offset."
    merged = f"Column {{index}} of X has distinct values that become equal in float32. {cure}"
    if table.dtype == np.float32:
        rounded = (
            "Column {index} of X has values that are as close as float32 allows, as float64 values are once JAX has "
            f"rounded them. {cure}"
        )
        return require(~_is_subnormal(sample).any(axis=0), 0, merged) + require(~_looks_rounded(sample), 0, rounded)
    report = require(~merges(jnp.sort(sample, axis=0), options.max_bin), 0, merged)
    if table.dtype == np.int32:
        wrapped = (
            "Column {index} of X has values from both ends of int32, as 64-bit integers do once JAX has wrapped them. "
            "Call jboost.encode(X) outside jit, which reads them whole."
        )
        report += require((sample.min(axis=0) > -(2**30)) | (sample.max(axis=0) < 2**30), 0, wrapped)
    return report


def _looks_rounded(sample: Any) -> Any:
    """Tell, for each float32 column, whether most of its distinct values are neighbours among the float32 numbers."""
    if jax.config.jax_enable_x64:  # JAX has rounded nothing
        return jnp.zeros(sample.shape[1], bool)
    sizes = jnp.sort(jnp.where(jnp.isfinite(sample), sample, 0).view(jnp.int32) & 0x7FFFFFFF, axis=0)
    gaps = sizes[1:] - sizes[:-1]
    steps, tight = (gaps > 0).sum(axis=0, dtype=jnp.int32), (gaps == 1).sum(axis=0, dtype=jnp.int32)
    are_large = ((gaps == 1) & (sizes[1:].view(jnp.float32) > WHOLE_IN_FLOAT32)).any(axis=0)
    return (2 * tight >= steps) & ((tight >= MIN_ROUNDED_STEPS) | are_large)


def check_label_precision(labels: Any, name: str) -> Report:
    """Check that float32 keeps what tells the labels apart, also where JAX has rounded them already."""
    may_be_rounded = is_traced(labels) and labels.dtype == np.float32 and not jax.config.jax_enable_x64
    if not (labels.size and (may_be_rounded or may_round(labels) or (_is_wide(labels.dtype) and is_traced(labels)))):
        return Report()
    exact = jax.lax.stop_gradient(on_auto_axes(labels)) if is_traced(labels) else sample_of(labels).astype(np.float64)
    xp = array_module(exact)
    with np.errstate(all="ignore"):
        rounded = exact.astype(np.float32)
        finite, back = xp.isfinite(rounded), rounded.astype(exact.dtype)
        error = xp.maximum(back, exact) - xp.minimum(back, exact)
        if may_be_rounded:  # a label that uses one of its last two bits has probably lost others
            half_step = (jnp.nextafter(abs(exact), np.float32(np.inf)) - abs(exact)) / 2
            error = jnp.where(exact.view(jnp.int32) & 3, half_step, 0)
        error = xp.where(finite, error, 0).max(axis=0).astype(np.float32)
        limits: Any = (np.finfo if exact.dtype.kind == "f" else np.iinfo)(exact.dtype)
        high = exact.max(axis=0, where=finite, initial=limits.min)
        spread = (high - exact.min(axis=0, where=finite, initial=limits.max)).astype(np.float32)
        is_lost = (spread > _noise(high.astype(np.float32))) & (error > MAX_LABEL_ERROR * spread)
    message = (
        f"{name} varies so little beside its size that float32 rounds it by up to {{value}}. Subtract an offset "
        "such as its mean, and add that to the predictions."
    )
    return require(~is_lost, error, message)


def check_traced_labels(y: Any) -> Report:
    """Check the precision of labels that are traced. Others were checked when they were read."""
    return check_label_precision(y, "y") if isinstance(y, jax.Array) and is_traced(y) else Report()


def check_integer_range(table: Any, thresholds: Any, name: str) -> Report:
    """Check that a traced table of 32-bit integers can reach a model's thresholds. JAX wraps larger integers."""
    limits = np.iinfo(table.dtype)
    ok = (abs(thresholds) > FLOAT32.max / 2) | ((thresholds >= float(limits.min)) & (thresholds <= float(limits.max)))
    message = (
        f"{name} has type {table.dtype}, which cannot reach the model's threshold {{value}}: JAX wraps 64-bit integers "
        "when it traces them. Pass jboost.encode(X, like=model), which reads them whole."
    )
    return require(ok, thresholds, message)


def may_be_wrapped(table: Any) -> bool:
    """Tell whether a user's table is one that JAX may have made of 64-bit integers."""
    return isinstance(table, jax.Array) and is_traced(table) and table.dtype in (np.int32, np.uint32)
