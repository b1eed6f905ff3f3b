"""Metrics: pure functions from (preds, labels, weights) to a scalar, under XGBoost's names."""

from jboost.metrics import _pointwise  # noqa: F401  (importing registers them)
from jboost.metrics._base import Metric
from jboost.metrics._custom import from_function
from jboost.metrics._registry import get, register

__all__ = ["Metric", "from_function", "get", "register"]
