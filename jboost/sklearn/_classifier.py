"""`JBoostClassifier`."""

import re
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from scipy import sparse, special
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from jboost._common.document import Entry
from jboost._data.arrays import read_weights
from jboost._model.model import Model, as_model
from jboost._tables.frames import check_indexes
from jboost._train.evaluation import EvalSet
from jboost.objectives import Objective
from jboost.objectives._registry import current_name
from jboost.sklearn._base import Booster, Rounds
from jboost.sklearn._estimator import ChecksIndexes, all_or_nothing
from jboost.sklearn._inputs import as_eval_sets
from jboost.sklearn._parameters import estimator

CLASS_KINDS = "biufUO"  # of NumPy's types


@estimator
class JBoostClassifier(ChecksIndexes, ClassifierMixin, Booster):
    """Gradient-boosted trees for classes with any labels, in place of `XGBClassifier`.

    The parameters are those of `jboost.Params`, under the names that XGBoost's estimators give them. With more than
    two classes, "binary:logistic" becomes "multi:softprob". A table of 0 and 1 as `y` gives rows several labels.
    `class_weight` is a dict by label, or "balanced", and multiplies the weights of the training rows.

    Attributes:
        model_: The fitted `jboost.Model`, whose class numbers are positions in `classes_`.
        classes_: The labels in ascending order.

    Examples:
        >>> X, y = np.arange(20.0).reshape(20, 1), ["low"] * 10 + ["high"] * 10
        >>> jboost.sklearn.JBoostClassifier().fit(X, y).predict([[1.0], [16.0]]).tolist()
        ['low', 'high']
    """

    objective: Any = "binary:logistic"
    class_weight: Any = None
    _kind = "classifier"
    _margins_are_logits = True  # or else the objective's predictions are the probabilities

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
        """Fits the trees. The arguments are as for `JBoostRegressor.fit`."""
        (table, earlier), labels = self._start_fit(X, y, init_model, xgb_model), read_class_labels(y)
        check_indexes(X=X, y=y, sample_weight=sample_weight, base_margin=base_margin)
        self._multilabel = labels.ndim == 2
        if isinstance(earlier, JBoostClassifier):
            self.classes_: np.ndarray = earlier.classes_
        elif known := earlier is not None and as_model(earlier)._classes:
            self.classes_ = np.array(known)
        else:
            self.classes_ = np.arange(labels.shape[1]) if self._multilabel else np.unique(labels)
        self.n_classes_ = len(self.classes_)
        self._check_classes()
        train = EvalSet(table, self._numbered(labels), self._weights(labels, sample_weight), base_margin)
        eval_sets = as_eval_sets(
            eval_set, sample_weight_eval_set, base_margin_eval_set, lambda y: self._numbered(read_class_labels(y))
        )
        self._fit(train, eval_sets, earlier, verbose, callbacks, feature_weights)
        if (outputs := self.model_.n_outputs) != self.n_classes_ and (outputs, self.n_classes_) != (1, 2):
            raise ValueError(f"y has {self.n_classes_} classes, but the objective gives each row {outputs} margins")
        self._margins_are_logits = _has_logits(self.model_.objective, outputs, train.y)
        self.model_ = self.model_._with_classes(self.classes_.tolist())
        return self

    def decision_function(
        self,
        X: Any,
        *,
        base_margin: Any = None,
        n_rounds: int | None = None,
        iteration_range: Rounds = None,
        validate_features: bool = True,
    ) -> np.ndarray:
        """Log odds: `[rows]` in favour of the second of two classes, or else `[rows, classes]`."""
        if not self._margins_are_logits:
            chances = (
                self._predict(X, "value", base_margin, n_rounds, iteration_range)
                .astype(np.float64)
                .clip(1e-15, 1 - 1e-15)
            )
            if chances.ndim == 1 or self._multilabel:
                return special.logit(chances)
            return np.log(chances[:, 1] / chances[:, 0] if chances.shape[1] == 2 else chances)
        margins = self._predict(X, "margin", base_margin, n_rounds, iteration_range).astype(np.float64)
        return margins[:, 1] - margins[:, 0] if margins.shape[1:] == (2,) and not self._multilabel else margins

    @available_if(lambda self: getattr(self.objective, "name", self.objective) != "binary:hinge")
    def predict_proba(
        self,
        X: Any,
        *,
        base_margin: Any = None,
        n_rounds: int | None = None,
        iteration_range: Rounds = None,
        validate_features: bool = True,
    ) -> np.ndarray:
        """`[rows, classes]`: each class's probability, through the objective's own link."""
        scores = self.decision_function(X, base_margin=base_margin, n_rounds=n_rounds, iteration_range=iteration_range)
        if self._multilabel:
            return special.expit(scores)
        return special.expit(np.stack([-scores, scores], axis=1)) if scores.ndim == 1 else special.softmax(scores, 1)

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
        """Each row's likeliest class.

        Args:
            X: `[rows, features]`.
            output_margin: Whether to give the sums before the link instead.
            base_margin: Takes the place of the intercept, in the shape of the margins.
            n_rounds: Use only the first rounds. By default, those up to `best_iteration`.
            iteration_range: In the place of that, the first round to use and one past the last.
            validate_features: Has no effect, since columns are always matched by name.

        Returns:
            `[rows]` from `classes_`, or `[rows, labels]` of 0 and 1 where rows have several labels.
        """
        if output_margin:
            return self._predict(X, "margin", base_margin, n_rounds, iteration_range)
        scores = self.decision_function(X, base_margin=base_margin, n_rounds=n_rounds, iteration_range=iteration_range)
        if self._multilabel:
            return (scores > 0).astype(int)
        return self.classes_[(scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _check_classes(self) -> None:
        if self.n_classes_ < 2:
            raise ValueError(f"y must have at least two classes, but has one class, {self.classes_.tolist()[0]!r}")
        if self.num_class not in (None, 0, self.n_classes_) and (self.num_class, self.n_classes_) != (1, 2):
            raise ValueError(f"num_class is {self.num_class}, but y has {self.n_classes_} classes")

    def _inferred(self) -> dict[str, Any]:
        if not hasattr(self, "n_classes_"):
            return {}
        objective = "binary:logistic" if self.objective is None else self.objective
        objective = current_name(objective) if isinstance(objective, str) else objective
        several = self.n_classes_ > 2 and not self._multilabel
        if several and objective == "binary:logistic":
            objective = "multi:softprob"
        name = str(getattr(objective, "name", objective))
        return {"objective": objective, "num_class": self.n_classes_ if several or name.startswith("multi:") else None}

    def _weights(self, labels: np.ndarray, sample_weight: Any) -> Any:
        if (by_class := self.class_weight) is None:
            return sample_weight
        if isinstance(by_class, dict) and (unknown := by_class.keys() - set(self.classes_.tolist())):
            raise ValueError(f"class_weight names {unknown.pop()!r}, but the classes are {self.classes_.tolist()}")
        if (given := read_weights(sample_weight, len(labels))) is None:
            return compute_sample_weight(by_class, labels)
        weights = np.array(given, np.float64)
        # Rows of weight 0 must not count towards the size of their class.
        rows = weights != 0 if by_class == "balanced" and weights.any() else slice(None)
        weights[rows] *= compute_sample_weight(by_class, labels[rows])
        return weights

    def _record(self) -> dict[str, Any]:
        return super()._record() | class_record(self.classes_, self._multilabel, self._margins_are_logits)

    def _attributes_from(self, model: Model, record: Entry | None) -> dict[str, Any]:
        name, outputs = model.objective.name, model.n_outputs
        if record is not None:
            classes = _read_classes(record, max(outputs, 2))
            multilabel, has_logits = (record[key].of_type(bool) for key in ("multilabel", "margins_are_logits"))
        elif name.startswith(("binary:", "multi:")) or name == "reg:logistic":
            classes = np.array(model._classes or range(max(outputs, 2)))
            multilabel, has_logits = outputs > 1 and "multi" not in name, True
        else:
            raise ValueError(f"its objective, {name}, gives no classes. Use a JBoostRegressor.")
        return dict(classes_=classes, n_classes_=len(classes), _multilabel=multilabel, _margins_are_logits=has_logits)

    def _numbered(self, labels: np.ndarray) -> np.ndarray:
        if self._multilabel:
            return labels
        distinct, places = np.unique(labels, return_inverse=True)
        numbers = {label: number for number, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in distinct.tolist() if label not in numbers]:
            raise ValueError(f"y holds the label {unknown[0]!r}, which is not among the classes of the training data")
        return np.array([numbers[label] for label in distinct.tolist()], np.float32)[places]


def _has_logits(objective: Objective, outputs: int, labels: np.ndarray) -> bool:
    """Whether the margins are log odds. If not, the predictions are probabilities. Raises if neither holds."""
    if not objective._is_users:
        if objective.name.startswith(("rank:", "survival:", "distribution:")):
            raise ValueError(f"The objective {objective.name} gives no probabilities. Use binary:logistic.")
        return objective.name.startswith(("binary:", "multi:")) or objective.name == "reg:logistic"
    zeros = np.zeros((len(labels), outputs) if outputs > 1 else len(labels), np.float32)
    if not objective._predicts_margins:
        if np.shape(objective.inverse_link(jnp.asarray(zeros))) != zeros.shape:
            raise ValueError("The objective's inverse_link must give a probability for each margin")
        return False
    # At log odds of 0, a row pushes down the classes that it is not in. At a probability of 0 it has no cause to.
    if not (np.asarray(objective.gradients(zeros, labels)[0]) > 1e-6).any():
        raise ValueError(
            "The objective's margins are not log odds. Make it with an inverse_link that gives probabilities, as "
            "jboost.objectives.from_gradients and from_loss can."
        )
    return True


def class_record(classes: np.ndarray, multilabel: bool, margins_are_logits: bool) -> dict[str, Any]:
    if classes.dtype.kind not in CLASS_KINDS:
        raise ValueError(f"its class labels have type {classes.dtype}, but a file holds strings and numbers")
    return {
        "classes": classes.tolist(),
        "class_type": classes.dtype.str,
        "multilabel": multilabel,
        "margins_are_logits": margins_are_logits,
    }


def _read_classes(record: Entry, count: int) -> np.ndarray:
    values, dtype = [item.value for item in record["classes"].items(count)], record["class_type"].of_type(str)
    if not re.fullmatch(f"[<>|][{CLASS_KINDS}][0-9]*", dtype):
        raise record["class_type"].wrong("a type of strings or numbers")
    if not any(all(isinstance(x, kind) for x in values) for kind in (str, int | float)):
        raise record["classes"].wrong("all strings or all numbers")
    try:
        return np.array(record["classes"].distinct(values), str if dtype[1] == "U" else dtype)
    except (TypeError, OverflowError):
        raise record["classes"].wrong(f"of the type {dtype}") from None


def read_class_labels(y: Any) -> np.ndarray:
    """`[rows]` of anything, or `[rows, labels]` of 0 and 1."""
    labels = check_array(y.toarray() if sparse.issparse(y) else y, dtype=None, ensure_2d=False, input_name="y")
    if labels.shape[1:] == (1,):
        labels = column_or_1d(labels, warn=True)
    if labels.dtype == object:  # scikit-learn takes objects only if they are strings
        kinds = {isinstance(label, str) for label in labels.flat}
        if len(kinds) > 1 or None in labels:
            raise ValueError("y must hold strings or numbers, but mixes them or has a missing label")
        labels = labels if True in kinds else np.array(labels.tolist())
    check_classification_targets(labels)
    if labels.ndim == 2 and not np.isin(labels, (0, 1)).all():
        raise ValueError("y has several columns, so each must hold only 0 and 1")
    return labels
