"""Objectives, under XGBoost's names. Each turns margins, labels and weights into gradients and Hessians."""

# Importing a family registers its objectives.
from jboost.objectives import _binary, _multiclass, _positive, _quantile, _ranking, _regression, _survival  # noqa: F401
from jboost.objectives._base import Objective
from jboost.objectives._distribution import Distribution, distribution
from jboost.objectives._from_gradients import from_gradients
from jboost.objectives._from_loss import from_loss
from jboost.objectives._registry import get, register

__all__ = ["Distribution", "Objective", "distribution", "from_gradients", "from_loss", "get", "register"]
