"""Metrics, under XGBoost's names. Each turns predictions, labels and weights into one score."""

# Importing a family registers its metrics.
from jboost.metrics import _ams, _auc, _classification, _distribution, _likelihood, _pointwise, _ranking, _survival  # noqa: F401
from jboost.metrics._base import Metric
from jboost.metrics._custom import from_function
from jboost.metrics._registry import get, register

__all__ = ["Metric", "from_function", "get", "register"]
