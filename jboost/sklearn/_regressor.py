"""`JBoostRegressor`."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from jboost._train.evaluation import EvalSet
from jboost.sklearn._base import Booster, Rounds
from jboost.sklearn._estimator import ChecksIndexes, all_or_nothing
from jboost.sklearn._inputs import as_eval_sets
from jboost.sklearn._parameters import estimator


@estimator
class JBoostRegressor(ChecksIndexes, RegressorMixin, Booster):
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

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base_margin: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        init_model: Any = None,
        xgb_model: Any = None,
        feature_weights: Any = None,
        callbacks: Any = None,
        verbose: bool | int | None = None,
    ) -> Self:
        """Fits the trees.

        Args:
            X: Any table that `jboost.fit` takes.
            y: `[rows]`, or `[rows, targets]`.
            sample_weight: `[rows]`, not negative.
            base_margin: Where each row's margin starts, in place of the intercept.
            eval_set: A list of `(X, y)`, scored after each round. Early stopping watches the last.
            sample_weight_eval_set: A list with the weights of each of those.
            base_margin_eval_set: A list with the base margins of each of those.
            init_model: What to go on from: a fitted estimator, a model or the path of one, of jboost's or XGBoost's.
            xgb_model: XGBoost's name for `init_model`.
            feature_weights: Takes the place of the parameter.
            callbacks: Take the place of the parameter. They are as for `jboost.fit`.
            verbose: Whether to show a progress bar. By default, for long fits in a terminal or notebook. A number n
                prints the scores every n rounds instead.

        Returns:
            The estimator.
        """
        table, earlier = self._start_fit(X, y, init_model, xgb_model)
        train = EvalSet(table, y, sample_weight, base_margin)
        eval_sets = as_eval_sets(eval_set, sample_weight_eval_set, base_margin_eval_set)
        return self._fit(train, eval_sets, earlier, verbose, callbacks, feature_weights)

    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        base_margin: Any = None,
        n_rounds: int | None = None,
        iteration_range: Rounds = None,
        validate_features: bool = True,
    ) -> np.ndarray:
        """Predicts the targets.

        Args:
            X: `[rows, features]`.
            output_margin: Whether to give the sums before the link instead.
            base_margin: Takes the place of the intercept, in the shape of the margins.
            n_rounds: Use only the first rounds. By default, those up to `best_iteration`.
            iteration_range: In the place of that, the first round to use and one past the last.
            validate_features: Has no effect, since columns are always matched by name.

        Returns:
            `[rows]` for one output and `[rows, outputs]` for several.
        """
        return self._predict(X, "margin" if output_margin else "value", base_margin, n_rounds, iteration_range).astype(
            np.float64
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
