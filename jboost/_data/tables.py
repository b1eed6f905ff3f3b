"""Turns a user's table into an array of float32, and remembers how."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from jboost._data.arrays import as_floats
from jboost._data.schema import Schema
from jboost._params import Params

MOST_ROWS = 2**31 - 2**16  # row numbers are int32, with room for a kernel's last block


def read_table(X: Any, params: Params) -> tuple[Array, Schema]:
    """A training table as float32[rows, features], with NaN where a value is missing."""
    values = _as_matrix(X, "X")
    if 0 in values.shape:
        raise ValueError(f"X must have at least one row and one column, but has shape {values.shape}")
    schema = Schema(values.shape[1], params.missing)
    return _mark_missing(values, schema), schema


def read_like(X: Any, schema: Schema, name: str = "X") -> Array:
    """Another table, read as the training table was."""
    values = _as_matrix(X, name)
    if values.shape[1] != schema.n_features:
        raise ValueError(f"{name} has {values.shape[1]} features, but the model was fitted on {schema.n_features}")
    return _mark_missing(values, schema)


def _as_matrix(X: Any, name: str) -> Array:
    values = as_floats(X, name)
    if values.ndim != 2:
        raise ValueError(f"{name} must be [rows, features], but has shape {values.shape}")
    if len(values) > MOST_ROWS:
        raise ValueError(f"{name} has {len(values)} rows, but the most on one device is {MOST_ROWS}")
    return values


def _mark_missing(values: Array, schema: Schema) -> Array:
    return values if schema.missing is None else jnp.where(values == schema.missing, jnp.nan, values)
