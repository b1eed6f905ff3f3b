"""Tells whether a user's function reads an argument. A loss that ignores its weights would see held-out rows."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array


def depends_on(function: Callable[[Array], Any], argument: Array) -> bool:
    """Tell whether any operation leads from the argument to the function's result, without computing it."""
    batch_of_one = jax.ShapeDtypeStruct((1, *argument.shape), argument.dtype)
    try:
        jax.eval_shape(jax.vmap(function, out_axes=None), batch_of_one)
    except Exception:  # a result that varies in the batch has no `out_axes=None`; other faults show in the real call
        return True
    return False
