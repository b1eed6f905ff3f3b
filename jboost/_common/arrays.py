"""Helpers for code that runs on NumPy's arrays and on JAX's alike."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from jboost._common.threads import CELLS_A_THREAD, copy_table

AnyArray: TypeAlias = Any  # NumPy's or JAX's: an eager call keeps on the host what it can

FLOAT32 = np.finfo(np.float32)


def static(**options: Any) -> Any:
    """Declare a field of a dataclass that is part of its pytree structure, and not a leaf."""
    return dataclasses.field(metadata={"static": True}, **options)


def array_module(*trees: Any) -> Any:
    """Return `jax.numpy` if any array in these pytrees is JAX's, or else NumPy, which compiles nothing."""
    jax = sys.modules.get("jax")  # until it is imported, no array can be one of its own
    return jax.numpy if jax and any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def as_single(array: AnyArray) -> AnyArray:
    """Round an array to float32, without a copy if it is that already. What is too large becomes infinite."""
    with np.errstate(over="ignore"):
        if isinstance(array, np.ndarray) and array.dtype != np.float32 and array.size > CELLS_A_THREAD:
            return copy_table(array, np.empty(array.shape, np.float32))
        return array.astype(np.float32, copy=False)


def with_items(array: AnyArray, index: Any, values: Any) -> AnyArray:
    """Do `array[index] = values` for distinct items. If all are NumPy's, the array is changed in place."""
    if (xp := array_module(array, index, values)) is not np:
        return xp.asarray(array).at[index].set(values, mode="drop", unique_indices=True)
    array[index] = values
    return array


def write_rounds(stack: AnyArray, rounds: Any, new: AnyArray) -> AnyArray:
    """Write an array at these places of a stack's first axis, and at the start of its other axes."""
    return with_items(stack, (rounds, *map(slice, new.shape[1:])), new) if new.size else stack


def pad_axis(x: AnyArray, length: int, axis: int = 0, fill: float = 0) -> AnyArray:
    """Lengthen one axis of an array at its end."""
    shape = [length if i == axis % x.ndim else size for i, size in enumerate(x.shape)]
    if isinstance(x, np.ndarray):
        return with_items(np.full(shape, fill, x.dtype), tuple(map(slice, x.shape)), x)
    widths = [(0, new - old) for new, old in zip(shape, x.shape)]
    return array_module(x).pad(x, widths, constant_values=np.asarray(fill, x.dtype))


def map_arrays(function: Callable[..., AnyArray], first: Any, *others: Any) -> Any:
    """Apply a function to the arrays in some nested tuples of one structure, as `jax.tree.map` would."""
    if not isinstance(first, tuple):
        return None if first is None else function(first, *others)
    results = [map_arrays(function, *parts) for parts in zip(first, *others)]
    return first._make(results) if hasattr(first, "_make") else tuple(results)
