"""A user's function as a metric."""

import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jboost._base.extensible import Closure, Function
from jboost._base.settings import Flag, Kind, setting
from jboost._kernels.backend import Backend
from jboost.metrics._base import BoundMetric, Metric, mean_score


class FunctionMetric(Metric):
    name = "custom"
    closure: Closure = setting(Function())
    title: str = setting(Kind())
    maximize: bool = setting(Flag())  # type: ignore[misc]

    @property
    def label(self) -> str:
        return self.title

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        function = self.closure.function
        signature = inspect.signature(function)
        queries = {"qid": qid} if "qid" in signature.parameters else {}
        try:
            signature.bind(labels, labels, weights, **queries)
        except TypeError as error:
            raise TypeError(f"The metric {self.label} must take (preds, labels, weights), but: {error}") from None

        def score(preds: Array) -> Array:
            value = jnp.asarray(function(preds, labels, weights, **queries))
            if value.ndim:
                raise ValueError(f"The metric {self.label} must return a scalar, but returned shape {value.shape}")
            return value.astype(jnp.float32)

        return score


class MeanLoss(Metric):
    """The default metric of `objectives.from_loss`."""

    name = "loss"

    def _bind_margins(
        self, objective: Any, labels: Array, weights: Array | None, qid: Array | None, backend: Backend
    ) -> BoundMetric:
        return lambda margins: mean_score(objective._row_losses(margins, labels), weights)


def from_function(function: Callable[..., Any], *, name: str | None = None, maximize: bool = False) -> Metric:
    """A metric from a JAX function of all rows, `(preds, labels, weights)`, that returns a scalar.

    Args:
        function: It gets predictions, and `weights` may be None. If it has a parameter `qid`, it gets the queries too.
        name: Its key in `model.history`. By default, the function's name.
        maximize: Whether larger is better.

    Returns:
        A metric for `eval_metric`, which can also be called by itself.

    Examples:
        >>> worst = jboost.metrics.from_function(lambda preds, labels, weights: abs(preds - labels).max())
        >>> float(worst([1.0, 5.0], [0.0, 2.0]))
        3.0
    """
    title = name or getattr(getattr(function, "func", function), "__name__", "custom")
    return FunctionMetric(closure=Closure.of(function), title=title, maximize=maximize)
