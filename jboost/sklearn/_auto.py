"""`JBoostAutoClassifier` and `JBoostAutoRegressor`, which wrap `auto_fit` for scikit-learn."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from jboost import objectives
from jboost._auto.fit import EffortName, auto_fit
from jboost._base.pickling import public_in
from jboost._config.params import Params
from jboost._model.auto_report import AutoReport
from jboost._train.evaluation import EvalSet
from jboost.objectives._registry import objective_for_classes, task_of
from jboost.sklearn._classes import CLASS_KINDS, HasClasses, read_class_labels
from jboost.sklearn._estimator import Estimator, Scores, all_or_nothing
from jboost.sklearn._metrics import with_declared_metrics
from jboost.sklearn._parameters import as_seed

# These parameters are keywords of `auto_fit`.
SAME_NAME = (
    *("effort", "time_limit", "folds", "eval_metric", "monotone_constraints", "interaction_constraints"),
    *("categorical_features", "text_features", "n_jobs"),
)


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class AutoEstimator(Estimator):
    """An estimator whose parameters are the keywords of `auto_fit`."""

    effort: EffortName = "normal"
    time_limit: float | None = None
    folds: Any = None
    eval_metric: Any = None
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    categorical_features: Any = None
    text_features: Any = None
    base_margin_column: str | None = None
    unknown_categories: Any = "missing"
    importance_type: Any = "total_gain"
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool | None = None

    @property
    def report_(self) -> AutoReport | None:
        """The report of which hyperparameters the search tried, and which it kept."""
        return self._fitted_model().report

    def _fit(self, table: Any, y: Any, objective: Any, **by_row: Any) -> Self:
        key = None if self.random_state is None else jax.random.key(as_seed(self.random_state))
        options: Any = {name: getattr(self, name) for name in SAME_NAME} | {"key": key, "progress": self.verbose}
        if self.eval_metric is not None:
            chosen = Params(objective=objective, eval_metric=self.eval_metric)
            qid = by_row["groups"] if task_of(chosen.objective) == "ranking" else None
            rows = EvalSet(table, y, by_row["sample_weight"], qid=qid)
            options["eval_metric"] = with_declared_metrics(chosen, rows).eval_metric
        self.model_ = auto_fit(table, y, objective=objective, **by_row, **options)
        return self


@public_in("jboost.sklearn")
@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class JBoostAutoClassifier(HasClasses, AutoEstimator):
    """A classifier for any labels that needs no tuning, because it calls `jboost.auto_fit`.

    The parameters are that function's, with `random_state` for its key and `verbose` for `progress`.
    `class_weight` is a dict by label, or "balanced", and multiplies the weights of the rows.

    Attributes:
        model_: The fitted `jboost.Model`, whose class numbers are positions in `classes_`.
        classes_: The labels in ascending order.

    Examples:
        >>> X, y = np.arange(60.0).reshape(60, 1), ["low"] * 30 + ["high"] * 30
        >>> jboost.sklearn.JBoostAutoClassifier(effort="fast").fit(X, y).predict([[5.0], [55.0]]).tolist()
        ['low', 'high']
    """

    class_weight: Any = None

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None, groups: Any = None) -> Self:
        """Search for the best model. The arguments are as for `jboost.auto_fit`."""
        X, base_margin = self._with_offset(X, base_margin)
        table = self._start_fit(X, y, sample_weight=sample_weight, base_margin=base_margin, groups=groups)
        labels = read_class_labels(y)
        if labels.ndim == 2:
            raise ValueError("y must give each row one class. For several labels, use MultiOutputClassifier.")
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        self._multilabel, self._margins_are_logits = False, True  # a model that was loaded before may have differed
        objective: Any = objective_for_classes(self.classes_.tolist())
        if self.n_classes_ > 2:  # a class whose rows all have weight 0 counts too
            objective = objectives.get(objective, num_class=self.n_classes_)
        weights = self._weights(labels, sample_weight)
        self._fit(table, numbers, objective, sample_weight=weights, base_margin=base_margin, groups=groups)
        if self.classes_.dtype.kind in CLASS_KINDS:
            report = dataclasses.replace(self.model_.report, classes=tuple(self.classes_.tolist()))  # type: ignore[type-var]
            self.model_ = dataclasses.replace(self.model_, report=report)._with_classes(self.classes_.tolist())
        return self

    def decision_function(self, X: Any, *, base_margin: Any = None, n_rounds: int | None = None) -> np.ndarray:
        """Compute the log odds: `[rows]` in favour of the second of two classes, or else `[rows, classes]`."""
        return self._log_odds(X, base_margin, n_rounds)

    def predict_proba(self, X: Any, *, base_margin: Any = None, n_rounds: int | None = None) -> np.ndarray:
        """Compute each class's probability, with shape `[rows, classes]`."""
        return self._probabilities(self._log_odds(X, base_margin, n_rounds))

    def predict(
        self, X: Any, *, output_margin: bool = False, base_margin: Any = None, n_rounds: int | None = None
    ) -> np.ndarray:
        """Predict each row's likeliest class, or its margins. The keywords are as for `JBoostClassifier`."""
        log_odds = self._log_odds(X, base_margin, n_rounds)
        return log_odds if output_margin else self._likeliest(log_odds)


@public_in("jboost.sklearn")
@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class JBoostAutoRegressor(Scores, MultiOutputMixin, RegressorMixin, AutoEstimator):
    """A regressor for one or several targets that needs no tuning, because it calls `jboost.auto_fit`.

    The parameters are that function's, with `random_state` for its key and `verbose` for `progress`.

    Attributes:
        model_: The fitted `jboost.Model`.

    Examples:
        >>> X, y = np.arange(60.0).reshape(60, 1), np.repeat([0.0, 4.0], 30)
        >>> jboost.sklearn.JBoostAutoRegressor(effort="fast").fit(X, y).predict([[55.0]]).round().tolist()
        [4.0]
    """

    objective: Any = "reg:squarederror"
    _kind = "regressor"

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None, groups: Any = None) -> Self:
        """Search for the best model. The arguments are as for `jboost.auto_fit`."""
        X, base_margin = self._with_offset(X, base_margin)
        table, objective = self._start_fit(X, y), self.objective or "reg:squarederror"
        return self._fit(table, y, objective, sample_weight=sample_weight, base_margin=base_margin, groups=groups)

    def predict(
        self, X: Any, *, output_margin: bool = False, base_margin: Any = None, n_rounds: int | None = None
    ) -> np.ndarray:
        """Predict the targets, with shape `[rows]` for one output and `[rows, outputs]` for several."""
        return self._predict(X, "margin" if output_margin else "value", base_margin, n_rounds).astype(np.float64)
