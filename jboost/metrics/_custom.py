"""A user's function as a metric."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from jboost._kernels import Backend
from jboost._settings import Flag, Kind, setting
from jboost.metrics._base import BoundMetric, Metric


class FunctionMetric(Metric):
    name = "custom"
    function: Any = setting(Kind())
    title: str = setting(Kind())
    maximize: bool = setting(Flag())  # type: ignore[misc]

    @property
    def label(self) -> str:
        return self.title

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        def score(preds: Array) -> Array:
            value = jnp.asarray(self.function(preds, labels, weights, **({} if qid is None else {"qid": qid})))
            if value.ndim:
                raise ValueError(f"The metric {self.label} must return a scalar, but returned shape {value.shape}")
            return value.astype(jnp.float32)

        return score


def from_function(function: Callable[..., Any], *, name: str | None = None, maximize: bool = False) -> Metric:
    """A metric from a JAX function of `(preds, labels, weights)`. `weights` may be None; `qid=` comes if given."""
    return FunctionMetric(function=function, title=name or getattr(function, "__name__", "custom"), maximize=maximize)
