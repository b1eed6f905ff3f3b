"""Labels that are a dict of arrays. They travel as the columns of one array, so that folds and shards follow."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array

from jboost._common.arrays import array_module
from jboost._data.arrays import read_labels, read_numbers
from jboost._data.precision import is_readable

Fields = tuple[tuple[str, tuple[int, ...], str], ...]  # each one's name, its shape in a row, and its type


def fields_of(y: Mapping[str, Any]) -> Fields:
    if not y or not all(isinstance(name, str) for name in y):
        raise ValueError(f"y must have at least one array, and strings as its keys, but has the keys {list(y)}")
    arrays = {name: read_numbers(y[name], f"y[{name!r}]") for name in sorted(y)}
    kinds = {"b": "bool", "i": "int32", "u": "int32"}
    return tuple((name, x.shape[1:], kinds.get(x.dtype.kind, "float32")) for name, x in arrays.items())


def packed(y: Any, fields: Fields | None, rows: int, name: str = "y") -> Array:
    """Read labels as one float32 array. A dict of labels must have these fields, which become its columns."""
    if fields is None:
        if isinstance(y, Mapping):
            raise TypeError(f"{name} is a dict, which needs from_loss or from_gradients, and a dict in training too")
        return read_labels(y, rows, name)
    keys = [key for key, _, _ in fields]
    if not isinstance(y, Mapping) or set(y) != set(keys):
        raise ValueError(f"{name} must be a dict with the keys {keys}")
    columns = []
    for key, shape, dtype in fields:
        given = read_numbers(y[key], label := f"{name}[{key!r}]")
        if given.shape != (rows, *shape):
            raise ValueError(f"{label} has shape {given.shape}, but must have shape {(rows, *shape)}")
        if dtype != "float32" and given.dtype.kind not in "biu":
            raise TypeError(f"{label} has type {given.dtype}, but had whole numbers in training")
        if dtype == "int32" and is_readable(given) and np.abs(np.asarray(given)).max(initial=0) > 2**24:
            raise ValueError(f"{label} has whole numbers above 2^24, which float32 cannot hold")
        columns.append(read_labels(given.reshape(rows, -1), rows, label).reshape(rows, -1))
    labels = array_module(columns).concatenate(columns, axis=1)
    return labels[:, 0] if labels.shape[1] == 1 else labels


def unpacked(labels: Array, fields: Fields | None, axes: int = 1) -> Any:
    """Turn packed labels back into the user's dict. They are those of all rows, or with `axes=0` of one row."""
    if fields is None:
        return labels
    leading, found, first = labels.shape[:axes], {}, 0
    for name, shape, dtype in fields:
        end = first + math.prod(shape)
        found[name] = labels.reshape(*leading, -1)[..., first:end].reshape((*leading, *shape)).astype(dtype)
        first = end
    return found
