"""A user's function as a metric."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jboost._extensible import Closure, Traced
from jboost._kernels import Backend
from jboost._settings import Flag, Kind, setting
from jboost.metrics._base import BoundMetric, Metric, mean_score


class FunctionMetric(Metric):
    name = "custom"
    closure: Closure = setting(Traced())
    title: str = setting(Kind())
    maximize: bool = setting(Flag())  # type: ignore[misc]

    @property
    def label(self) -> str:
        return self.title

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        def score(preds: Array) -> Array:
            value = jnp.asarray(self.closure.function(preds, labels, weights, **({} if qid is None else {"qid": qid})))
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
    """A metric from a JAX function of `(preds, labels, weights)`. `weights` may be None; `qid=` comes if given."""
    title = name or getattr(getattr(function, "func", function), "__name__", "custom")
    return FunctionMetric(closure=Closure.of(function), title=title, maximize=maximize)
