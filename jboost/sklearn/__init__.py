"""Estimators for scikit-learn, with the parameters of XGBoost's."""

import importlib.util

if importlib.util.find_spec("sklearn") is None:
    raise ImportError("jboost.sklearn needs scikit-learn. Install jboost with its extra 'sklearn'.")

from jboost.sklearn._auto import JBoostAutoClassifier, JBoostAutoRegressor
from jboost.sklearn._classifier import JBoostClassifier
from jboost.sklearn._ranker import JBoostRanker
from jboost.sklearn._regressor import JBoostRegressor

__all__ = ["JBoostAutoClassifier", "JBoostAutoRegressor", "JBoostClassifier", "JBoostRanker", "JBoostRegressor"]
