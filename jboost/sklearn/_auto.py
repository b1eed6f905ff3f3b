"""`JBoostAutoClassifier` and `JBoostAutoRegressor`."""

import dataclasses
from typing import Any, Self

import jax
import numpy as np
from scipy import special
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from jboost import objectives
from jboost._auto.fit import EffortName, auto_fit
from jboost._base.pickling import public_in
from jboost._kernels.backend import limited_threads
from jboost._model.auto_report import AutoReport
from jboost._predict.importance import feature_importance
from jboost._predict.predict import predict
from jboost._tables.frames import as_frame, check_indexes
from jboost._tables.names import is_records
from jboost.sklearn._classifier import CLASS_KINDS, class_record, read_class_labels
from jboost.sklearn._estimator import ChecksIndexes, Estimator, all_or_nothing
from jboost.sklearn._inputs import as_table
from jboost.sklearn._parameters import as_seed


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class AutoBooster(Estimator):
    effort: EffortName = "normal"
    time_limit: float | None = None
    folds: Any = None
    categorical_features: Any = None
    random_state: Any = None
    n_jobs: int | None = None
    verbose: bool | None = None

    @property
    def report_(self) -> AutoReport | None:
        """What was tried and kept."""
        return self._fitted_model().report

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's total gain, scaled to add up to 1 unless no tree split."""
        scores = np.asarray(feature_importance(self._fitted_model(), "total_gain"), np.float64)
        return scores / (scores.sum() or 1)

    def _start_fit(self, X: Any, y: Any, **others: Any) -> Any:
        self.__dict__.pop("model_", None)
        check_indexes(X=X, y=y, **others)
        validate_data(self, table := as_table(X), y, skip_check_array=True)
        return table

    def _fit(self, table: Any, y: Any, objective: Any, sample_weight: Any, groups: Any) -> Self:
        self.model_ = auto_fit(
            table,
            y,
            objective=objective,
            sample_weight=sample_weight,
            groups=groups,
            folds=self.folds,
            effort=self.effort,
            time_limit=self.time_limit,
            key=None if self.random_state is None else jax.random.key(as_seed(self.random_state)),
            progress=self.verbose,
            categorical_features=self.categorical_features,
            n_jobs=self.n_jobs,
        )
        return self

    def _predict(self, X: Any, output: Any) -> np.ndarray:
        model, table = self._fitted_model(), X if is_records(X) else as_table(X)
        if not is_records(X) and (model._schema.names is None or as_frame(table, "X") is None):
            validate_data(self, table, reset=False, skip_check_array=True)
        with limited_threads(self.n_jobs):
            return np.array(predict(model, table, output=output), np.float64)


@public_in("jboost.sklearn")
class JBoostAutoClassifier(ChecksIndexes, ClassifierMixin, AutoBooster):
    """`jboost.auto_fit` for classes with any labels.

    The parameters are that function's, with `random_state` for its key and `verbose` for `progress`.

    Attributes:
        model_: The fitted `jboost.Model`, whose class numbers are positions in `classes_`.
        classes_: The labels in ascending order.

    Examples:
        >>> X, y = np.arange(60.0).reshape(60, 1), ["low"] * 30 + ["high"] * 30
        >>> jboost.sklearn.JBoostAutoClassifier(effort="fast").fit(X, y).predict([[5.0], [55.0]]).tolist()
        ['low', 'high']
    """

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Searches for the model. The arguments are as for `jboost.auto_fit`."""
        table, labels = self._start_fit(X, y, sample_weight=sample_weight, groups=groups), read_class_labels(y)
        if labels.ndim == 2:
            raise ValueError("y must give each row one class. For several labels, use MultiOutputClassifier.")
        self.classes_, numbers = np.unique(labels, return_inverse=True)
        if (count := len(self.classes_)) < 2:
            raise ValueError(f"y must have at least two classes, but has one class, {self.classes_.tolist()[0]!r}")
        objective = "binary:logistic" if count == 2 else objectives.get("multi:softprob", num_class=count)
        self._fit(table, numbers, objective, sample_weight, groups)
        if self.classes_.dtype.kind in CLASS_KINDS:
            report = dataclasses.replace(self.model_.report, classes=tuple(self.classes_.tolist()))  # type: ignore[type-var]
            self.model_ = dataclasses.replace(self.model_, report=report)._with_classes(self.classes_.tolist())
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Log odds: `[rows]` in favour of the second of two classes, or else `[rows, classes]`."""
        return self._predict(X, "margin")

    def predict_proba(self, X: Any) -> np.ndarray:
        """`[rows, classes]`: each class's probability."""
        scores = self.decision_function(X)
        return special.expit(np.stack([-scores, scores], axis=1)) if scores.ndim == 1 else special.softmax(scores, 1)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _record(self) -> dict[str, Any]:
        return {"kind": "classifier"} | class_record(self.classes_, multilabel=False, margins_are_logits=True)


@public_in("jboost.sklearn")
@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class JBoostAutoRegressor(ChecksIndexes, RegressorMixin, AutoBooster):
    """`jboost.auto_fit` for one or several numeric targets.

    The parameters are that function's, with `random_state` for its key and `verbose` for `progress`.

    Attributes:
        model_: The fitted `jboost.Model`.

    Examples:
        >>> X, y = np.arange(60.0).reshape(60, 1), np.repeat([0.0, 4.0], 30)
        >>> jboost.sklearn.JBoostAutoRegressor(effort="fast").fit(X, y).predict([[55.0]]).round().tolist()
        [4.0]
    """

    objective: Any = "reg:squarederror"

    @all_or_nothing
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Searches for the model. The arguments are as for `jboost.auto_fit`."""
        return self._fit(self._start_fit(X, y), y, self.objective or "reg:squarederror", sample_weight, groups)

    def predict(self, X: Any) -> np.ndarray:
        """`[rows]` for one output and `[rows, outputs]` for several."""
        return self._predict(X, "value")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _record(self) -> dict[str, Any]:
        return {"kind": "regressor"}
