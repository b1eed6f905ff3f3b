"""A user's function as an objective."""

from collections.abc import Callable
from typing import Any

from jax import Array

from jboost._kernels import Backend
from jboost._settings import Kind, setting
from jboost.objectives._base import BoundGradients, Objective, Pair


class FromGradients(Objective):
    name = "custom"
    function: Any = setting(Kind())

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        return self.function(margins, labels, None)

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        return lambda margins, key: self.function(margins, labels, weights)


def from_gradients(function: Callable[..., Pair]) -> Objective:
    """An objective from a JAX function of `(preds, labels, weights)` that returns weighted `(grad, hess)`."""
    return FromGradients(function=function)
