"""MAPIE tests that an estimator is fitted by predicting for a row of zeros, whatever its columns hold.

Delete this once MAPIE asks scikit-learn's `check_is_fitted` instead. Version 1.6 does not.
"""

import sys
from typing import Any

import numpy as np

from jboost._data.tables import UnknownCategories, read_like
from jboost._model.model import Model


def is_mapies_probe(X: Any, model: Model) -> bool:
    """Recognize that row. In a program without MAPIE, it is a table like any other."""
    is_one_row = type(X) is np.ndarray and X.dtype == np.float64 and X.shape == (1, model.n_features)
    return "mapie" in sys.modules and is_one_row and not X.any()


def readable_probe(zeros: np.ndarray, model: Model, unknown_categories: UnknownCategories) -> np.ndarray:
    """Return the row of zeros if the model can read it, and otherwise a row of missing values."""
    try:
        read_like(zeros, model._schema, "X", unknown_categories)
    except (TypeError, ValueError):
        return np.full(zeros.shape, None)
    return zeros
