"""Calls a user's function of `(y_true, y_pred)` on the host, as XGBoost's estimators and scikit-learn do."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jboost._jax.callbacks import keeping_exception

WEIGHT_NAMES = ("sample_weight", "weight", "weights")


def parameters_of(function: Callable[..., Any]) -> list[str]:
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # a function that is written in C may have no signature
        return []


def takes_labels_first(function: Callable[..., Any]) -> bool:
    return parameters_of(function)[:1] == ["y_true"]


def weight_parameter(function: Callable[..., Any]) -> str | None:
    return next((name for name in WEIGHT_NAMES if name in parameters_of(function)), None)


def call_on_host(function: Callable[..., Any], like: Any, *arguments: Any) -> Any:
    """Call `function` with NumPy's arrays in the place of JAX's. Its results become float32, shaped as `like`."""

    def on_host(*arguments: Any) -> Any:
        with keeping_exception():
            return jax.tree.map(lambda x: np.asarray(x, np.float32), function(*jax.tree.map(np.array, arguments)))

    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x), np.float32), like)
    return jax.pure_callback(on_host, shapes, *arguments, vmap_method="sequential")
