"""What both classifiers do with class labels: they number them, turn margins back into them, and store them."""

import re
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.base import ClassifierMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets

from jboost._common.document import Entry
from jboost._data.arrays import read_weights
from jboost._model.model import Model
from jboost.objectives import Objective
from jboost.sklearn._estimator import Estimator, Scores

CLASS_KINDS = "biufUO"  # the kinds of NumPy's types that a file can hold as class labels


class HasClasses(Scores, ClassifierMixin, Estimator):
    """The base class of the classifiers. The model's class numbers are positions in `classes_`."""

    classes_: np.ndarray
    class_weight: Any
    _kind = "classifier"
    _multilabel = False
    _margins_are_logits = True  # or else the objective's predictions are the probabilities

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)

    def _weights(self, labels: np.ndarray, sample_weight: Any) -> Any:
        """Multiply the rows' weights by `class_weight`."""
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

    def _log_odds(self, X: Any, *options: Any) -> np.ndarray:
        """Compute the result of `decision_function`. The options are those of `_predict`."""
        scores = self._predict(X, "margin" if self._margins_are_logits else "value", *options).astype(np.float64)
        if not self._margins_are_logits:
            to_log_odds = special.logit if scores.ndim == 1 or self._multilabel else np.log
            scores = to_log_odds(scores.clip(1e-15, 1 - 1e-15))
        return scores[:, 1] - scores[:, 0] if scores.shape[1:] == (2,) and not self._multilabel else scores

    def _probabilities(self, log_odds: np.ndarray) -> np.ndarray:
        if log_odds.ndim == 1:
            return special.expit(np.stack([-log_odds, log_odds], axis=1))
        return special.expit(log_odds) if self._multilabel else special.softmax(log_odds, axis=1)

    def _likeliest(self, log_odds: np.ndarray) -> np.ndarray:
        if self._multilabel:
            return (log_odds > 0).astype(int)
        return self.classes_[(log_odds > 0).astype(int) if log_odds.ndim == 1 else log_odds.argmax(axis=1)]

    def _record(self) -> dict[str, Any]:
        if self.classes_.dtype.kind not in CLASS_KINDS:
            raise ValueError(f"its class labels have type {self.classes_.dtype}, but a file holds strings and numbers")
        return super()._record() | {
            "classes": self.classes_.tolist(),
            "class_type": self.classes_.dtype.str,
            "multilabel": self._multilabel,
            "margins_are_logits": self._margins_are_logits,
        }

    def _attributes_from(self, model: Model, record: Entry | None) -> dict[str, Any]:
        attributes, count = super()._attributes_from(model, record), max(model.n_outputs, 2)
        if record is not None:
            classes = _read_classes(record, count)
            multilabel, has_logits = (record[key].of_type(bool) for key in ("multilabel", "margins_are_logits"))
        elif is_for_classes(model.objective):
            classes = np.array(model._classes or range(count))
            multilabel, has_logits = model.n_outputs > 1 and model.objective._task != "multiclass", True
        else:
            raise ValueError(f"its objective, {model.objective.name}, gives no classes. Use a JBoostRegressor.")
        return attributes | {"classes_": classes, "_multilabel": multilabel, "_margins_are_logits": has_logits}


def is_for_classes(objective: Objective) -> bool:
    """Return whether an objective declares that its margins are the log odds of classes."""
    return objective._task in ("binary", "multiclass") or objective.name == "reg:logistic"


def read_class_labels(y: Any) -> np.ndarray:
    """Check a classifier's `y`, and return it as `[rows]` of any labels, or as `[rows, labels]` of 0 and 1."""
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


def _read_classes(record: Entry, count: int) -> np.ndarray:
    """Read the class labels from the record of a saved classifier, in their original type."""
    values, dtype = [item.value for item in record["classes"].items(count)], record["class_type"].of_type(str)
    if not re.fullmatch(f"[<>|][{CLASS_KINDS}][0-9]*", dtype):
        raise record["class_type"].wrong("a type of strings or numbers")
    if not any(all(isinstance(x, kind) for x in values) for kind in (str, int | float)):
        raise record["classes"].wrong("all strings or all numbers")
    try:
        return np.array(record["classes"].distinct(values), str if dtype[1] == "U" else dtype)
    except (TypeError, OverflowError):
        raise record["classes"].wrong(f"of the type {dtype}") from None
