"""`from_function`, which makes a metric from a user's function, and the mean of a custom objective's loss."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.errors import TracerArrayConversionError

from jboost._base.extensible import Closure, Function
from jboost._base.labels_first import call_on_host, takes_labels_first
from jboost._base.settings import Flag, Kind, setting
from jboost._data.labels.named_labels import unpacked
from jboost._kernels.backend import Backend
from jboost.metrics._base import BoundMetric, Metric, mean_score
from jboost.metrics._on_host import score_on_host

_FOR_NUMPY = "A function of NumPy's arrays takes (y_true, y_pred), under those names, and no DMatrix."


class FunctionMetric(Metric):
    """The metric that `from_function` returns."""

    name = _built_in_name = "custom"
    closure: Closure = setting(Function())
    title: str = setting(Kind())
    maximize: bool | None = setting(Flag())  # type: ignore[misc, assignment]

    @property
    def label(self) -> str:
        return self.title

    @property
    def _knows_direction(self) -> bool:
        return self.maximize is not None

    def _bind_margins(
        self, objective: Any, labels: Array, weights: Array | None, qid: Array | None, backend: Backend
    ) -> BoundMetric:
        return super()._bind_margins(objective, unpacked(labels, objective._label_fields), weights, qid, backend)

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        function = self.closure.function
        if takes_labels_first(function):
            # The host's result has no derivative, like a metric that counts.
            arrays = lax.stop_gradient((self.closure, labels, weights, qid))
            on_host = functools.partial(score_on_host, self.title, bool(self.maximize))
            return lambda preds: call_on_host(on_host, 0.0, lax.stop_gradient(preds), *arrays)
        signature = inspect.signature(function)
        queries = {"qid": qid} if "qid" in signature.parameters else {}
        try:
            signature.bind(labels, labels, weights, **queries)
        except TypeError:
            raise TypeError(
                f"The metric {self.label} must take (preds, labels, weights), but takes {signature}. {_FOR_NUMPY}"
            ) from None

        def score(preds: Array) -> Array:
            try:
                result = function(preds, labels, weights, **queries)
            except TracerArrayConversionError as error:
                raise TypeError(f"The metric {self.label} must use jax.numpy, not NumPy. {_FOR_NUMPY}") from error
            if isinstance(result, tuple):
                raise ValueError(
                    f"The metric {self.label} must return a scalar, but returned a tuple. A function in LightGBM's "
                    "form takes (y_true, y_pred), under those names."
                )
            if (value := jnp.asarray(result)).ndim:
                raise ValueError(f"The metric {self.label} must return a scalar, but returned shape {value.shape}")
            return value.astype(jnp.float32)

        return score


class MeanLoss(Metric):
    """The default metric of an objective that knows its loss."""

    name = _built_in_name = "loss"

    def _bind_margins(
        self, objective: Any, labels: Array, weights: Array | None, qid: Array | None, backend: Backend
    ) -> BoundMetric:
        return lambda margins: mean_score(objective._row_losses(margins, labels), weights)


def from_function(function: Callable[..., Any], *, name: str | None = None, maximize: bool | None = None) -> Metric:
    """Make a metric from a JAX function of `(preds, labels, weights)` that returns a scalar.

    Args:
        function: The function, which gets the predictions of all rows. Its `weights` may be None, and a parameter
            `qid` gets the queries. A function whose first parameter is `y_true`, such as a metric of scikit-learn's,
            is instead called on the host, with NumPy arrays, as `(y_true, y_pred, sample_weight=...)`.
        name: The metric's key in `model.history`. By default, the function's name.
        maximize: Whether larger is better. By default it is for scikit-learn's scores, such as `r2_score`, and for no
            other function. Early stopping refuses a function that turns out to rise as predictions improve.

    Returns:
        A metric for `eval_metric`, which can also be called by itself.

    Examples:
        >>> worst = jboost.metrics.from_function(lambda preds, labels, weights: abs(preds - labels).max())
        >>> float(worst([1.0, 5.0], [0.0, 2.0]))
        3.0
    """
    plain = getattr(function, "func", function)
    own_name = getattr(plain, "__name__", "custom")
    if maximize is None and str(getattr(plain, "__module__", "")).startswith("sklearn."):
        maximize = own_name.endswith(("_score", "_corrcoef")) or None  # that library's rule for its names
    return FunctionMetric(closure=Closure.of(function), title=name or own_name, maximize=maximize)
