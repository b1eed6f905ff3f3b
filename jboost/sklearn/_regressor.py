"""`JBoostRegressor`, which stands in for `XGBRegressor`."""

from typing import Any

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from jboost.sklearn._base import XGBoostLike
from jboost.sklearn._estimator import Scores
from jboost.sklearn._parameters import estimator


@estimator
class JBoostRegressor(Scores, MultiOutputMixin, RegressorMixin, XGBoostLike):
    """Gradient-boosted trees for one or several numeric targets, in place of `XGBRegressor`.

    The parameters are those of `jboost.Params`, under the names that XGBoost's estimators give them.

    Attributes:
        model_: The fitted `jboost.Model`.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> jboost.sklearn.JBoostRegressor().fit(X, y).predict([[1.0], [6.0]]).round().tolist()
        [0.0, 4.0]
    """

    objective: Any = "reg:squarederror"
    _kind = "regressor"

    def _predictions(self, X: Any, output_margin: bool, *options: Any) -> np.ndarray:
        return self._predict(X, "margin" if output_margin else "value", *options).astype(np.float64)
