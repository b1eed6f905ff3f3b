"""Labels, weights and margins as float32 arrays of the right shape."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._errors import Report, require
from jboost._transforms import is_traced


def as_floats(values: Any, name: str) -> Array:
    if isinstance(values, list | tuple) and is_traced(values):
        values = jnp.asarray(values)
    array = values if isinstance(values, jax.Array) else np.asanyarray(values)
    if array.dtype.kind in "cmMSU":
        raise TypeError(f"{name} must hold real numbers, but has type {array.dtype}")
    if isinstance(array, jax.Array):
        return array.astype(jnp.float32)
    try:
        with np.errstate(over="ignore"):  # what is too large becomes infinite
            return jnp.asarray(np.asarray(np.ma.filled(array.astype(np.float32, copy=False), np.nan)))
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers, but is a {type(values).__name__}: {error}") from None


def read_labels(y: Any, rows: int, name: str = "y") -> Array:
    labels = as_floats(y, name)
    if labels.shape[:1] != (rows,):
        raise ValueError(f"{name} has shape {labels.shape}, but there are {rows} rows")
    return labels[:, 0] if labels.shape[1:] == (1,) else labels


def read_weights(sample_weight: Any, rows: int, name: str = "sample_weight") -> Array | None:
    if sample_weight is None:
        return None
    weights = as_floats(sample_weight, name)
    if weights.shape != (rows,):
        raise ValueError(f"{name} has shape {weights.shape}, but must have one weight for each of {rows} rows")
    return weights


def read_margins(base_margin: Any, rows: int, outputs: int, name: str = "base_margin") -> Array | None:
    """As [outputs, rows], the way that margins are kept."""
    if base_margin is None:
        return None
    margins = as_floats(base_margin, name)
    if margins.shape not in ((rows, outputs), (rows,) if outputs == 1 else None):
        expected = (rows,) if outputs == 1 else (rows, outputs)
        raise ValueError(f"{name} has shape {margins.shape}, but must have shape {expected}")
    return margins.reshape(rows, outputs).T


def by_row(margins: Array) -> Array:
    """From [outputs, rows] to what users and objectives see: [rows], or [rows, outputs]."""
    return margins[0] if len(margins) == 1 else margins.T


def by_output(margins: Array) -> Array:
    return margins[None] if margins.ndim == 1 else margins.T


def check_weights(weights: Array | None, name: str = "sample_weight") -> Report:
    if weights is None:
        return Report()
    valid, largest = jnp.isfinite(weights) & (weights >= 0), weights.max()
    return require(
        valid, weights, f"{name} must be finite and not negative, but is {{value}} in row {{index}}"
    ) + require(largest > 0, largest, f"{name} must have a positive entry, but all are zero")


def check_margins(margins: Array | None, name: str = "base_margin") -> Report:
    if margins is None:
        return Report()
    return require(jnp.isfinite(margins.T), margins.T, f"{name} must be finite, but is {{value}} in row {{index}}")
