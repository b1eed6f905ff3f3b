"""Reads labels, weights and margins as float32 arrays of the right shape."""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._common.arrays import AnyArray, array_module, as_single
from jboost._data.precision import check_label_precision, may_round
from jboost._distributed.meshes import on_auto_axes
from jboost._jax.checks import Report, enforce, require
from jboost._jax.host import is_on_devices, on_host_if_cheap
from jboost._jax.transforms import is_compiling, is_transforming
from jboost._numerics.exact import per_row
from jboost._tables import opening
from jboost._tables.margins import read_row_numbers, shaped_margins

DLPACK_CPU = 1


def as_array(values: Any, name: str) -> Any:
    """Convert values to a NumPy or JAX array in the precision that they came in. What is on a device stays there."""
    return opening.as_array(values, name, numpy_or_jax_array)


def numpy_or_jax_array(values: Any) -> Any:
    if isinstance(values, jax.Array):
        return on_auto_axes(values)
    if hasattr(values, "__dlpack__") and not (
        hasattr(values, "__array__") and values.__dlpack_device__()[0] == DLPACK_CPU
    ):
        with jax.enable_x64(True):  # or int64 would wrap
            return jnp.from_dlpack(values)
    first = values
    while isinstance(first, list | tuple) and first:
        first = first[0]
    try:
        return jnp.asarray(values) if isinstance(first, jax.Array) else np.asarray(values)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values)


def in_own_precision(array: Any) -> contextlib.AbstractContextManager[Any]:
    """Let JAX work on a 64-bit array that came through DLPack while 64-bit types are off."""
    wide = is_on_devices(array) and array.dtype.itemsize == 8
    return jax.enable_x64(True) if wide else contextlib.nullcontext()


def to_float32(array: Any) -> Any:
    """Round an array to float32, on the host if it is there or is cheap to bring there."""
    if array.dtype == np.float32:
        return owned(array)
    with in_own_precision(array):
        return as_single(on_host_if_cheap(array))


def owned(array: Any) -> Any:
    """Copy a NumPy array under `vmap` or `grad`, where a call cannot wait for the work that reads it."""
    return array.copy() if isinstance(array, np.ndarray) and is_transforming() and not is_compiling() else array


def as_floats(values: Any, name: str) -> Array:
    return to_float32(read_numbers(values, name))


def read_numbers(values: Any, name: str, cure: str = "Convert it first.") -> Any:
    return read_row_numbers(values, name, cure, numpy_or_jax_array)


def read_labels(y: Any, rows: int, name: str = "y") -> Array:
    if y is None:
        raise ValueError(f"{name} must have a label for each of {rows} rows, but is None")
    given = read_numbers(y, name, "Number the classes from 0, or use jboost.sklearn.JBoostClassifier.")
    if given.shape[:1] != (rows,):
        raise ValueError(f"{name} has shape {given.shape}, but there are {rows} rows")
    with in_own_precision(given):
        if may_round(given):  # a fit checks traced labels with its other arrays
            enforce(check_label_precision(given, name), ())
    labels = to_float32(given)
    return on_host_if_cheap(labels)[:, 0] if labels.shape[1:] == (1,) else labels


def read_weights(sample_weight: Any, rows: int, name: str = "sample_weight") -> Array | None:
    if sample_weight is None:
        return None
    weights = as_floats(sample_weight, name)
    if weights.shape != (rows,):
        raise ValueError(f"{name} has shape {weights.shape}, but must have one weight for each of {rows} rows")
    return weights


def read_margins(base_margin: Any, rows: int, outputs: int, name: str = "base_margin") -> Array | None:
    """Read a `base_margin` argument as [outputs, rows], which is how margins are kept."""
    if base_margin is None:
        return None
    return shaped_margins(on_host_if_cheap(as_floats(base_margin, name)), rows, outputs, name)


def by_row(margins: AnyArray) -> AnyArray:
    """Turn margins of [outputs, rows] into what users and objectives see: [rows], or [rows, outputs]."""
    return margins[0] if len(margins) == 1 else margins.T


def by_output(margins: Array) -> Array:
    return margins[None] if margins.ndim == 1 else margins.T


def check_weights(weights: AnyArray | None, name: str = "sample_weight") -> Report:
    if weights is None:
        return Report()
    valid, largest = array_module(weights).isfinite(weights) & (weights >= 0), weights.max()
    report = require(valid, weights, f"{name} must be finite and not negative, but is {{value}} in row {{index}}")
    return report + require(largest > 0, largest, f"{name} must have a positive entry, but all are zero")


def check_margins(margins: Array | None, name: str = "base_margin") -> Report:
    if margins is None:
        return Report()
    return require(jnp.isfinite(margins.T), margins.T, f"{name} must be finite, but is {{value}} in row {{index}}")


def without_absent(labels: Array, weights: AnyArray | None) -> Array:
    """Replace NaN labels of weight 0 by the largest label, which is valid and counts for nothing at that weight."""
    if weights is None:
        return labels
    is_nan = jnp.isnan(labels)
    largest = jnp.where(is_nan, -jnp.inf, jax.lax.stop_gradient(labels)).max(axis=0, keepdims=True)
    return jnp.where(is_nan & per_row(weights == 0, labels), largest, labels)
