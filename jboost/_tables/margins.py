"""Reads the numbers that come with a table's rows, such as their base margins."""

from collections.abc import Callable
from typing import Any

import narwhals as nw
import numpy as np

from jboost._common.arrays import AnyArray, array_module
from jboost._tables.frames import as_frame, as_numbers, read_column
from jboost._tables.opening import as_array, holds_objects


def read_row_numbers(
    values: Any, name: str, cure: str = "Convert it first.", convert: Callable[[Any], Any] = np.asarray
) -> AnyArray:
    """Read an array, a series or a frame as numbers in their own precision. `convert` is as in `as_array`."""

    def numbers_in(column: Any) -> np.ndarray:
        numbers = as_numbers(read_column(column, name), name, cure)
        return numbers.astype(np.float64) if numbers.dtype == object else numbers

    is_array = isinstance(values, list | tuple) or hasattr(values, "__array_namespace__")
    frame = None if is_array else as_frame(values, name)
    if isinstance(frame, nw.DataFrame):
        return np.stack([numbers_in(column) for column in frame.iter_columns()], axis=1)
    if frame is not None:
        return numbers_in(frame)
    array = as_array(values, name, convert)
    return numbers_in(array.ravel()).reshape(array.shape) if holds_objects(array) else array


def shaped_margins(margins: AnyArray, rows: int, outputs: int, name: str) -> AnyArray:
    """Check the shape of a user's margins, which may be one number for all, and turn them to [outputs, rows]."""
    if margins.shape == ():
        return array_module(margins).broadcast_to(margins, (outputs, rows))
    if margins.shape not in ((rows, outputs), (rows,) if outputs == 1 else None):
        expected = (rows,) if outputs == 1 else (rows, outputs)
        raise ValueError(f"{name} has shape {margins.shape}, but must have shape {expected}")
    return margins.reshape(rows, outputs).T


def lacks_base_margin(name: str = "The model") -> ValueError:
    """Make the error for a model that needs a `base_margin` and was given none."""
    return ValueError(
        f"{name} was fitted with a base_margin, so its trees lack that part of each margin. Pass base_margin for "
        "these rows too, or base_margin=0 to ask for none."
    )
