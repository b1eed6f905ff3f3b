"""Objectives: pure functions from (preds, labels, weights) to gradient pairs, under XGBoost's names."""

from jboost.objectives import _binary, _multiclass, _regression  # noqa: F401  (importing registers them)
from jboost.objectives._base import Objective
from jboost.objectives._custom import from_gradients
from jboost.objectives._registry import get, register

__all__ = ["Objective", "from_gradients", "get", "register"]
