"""`JBoostClassifier`, which stands in for `XGBClassifier`."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if

from jboost._model.model import as_model
from jboost._train.evaluation import EvalSet
from jboost.objectives import Objective
from jboost.objectives._registry import current_name, objective_for_classes, task_of
from jboost.sklearn._base import XGBoostLike
from jboost.sklearn._classes import HasClasses, is_for_classes, read_class_labels
from jboost.sklearn._estimator import Rounds
from jboost.sklearn._parameters import estimator


@estimator
class JBoostClassifier(HasClasses, XGBoostLike):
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

    def decision_function(
        self,
        X: Any,
        *,
        base_margin: Any = None,
        n_rounds: int | None = None,
        iteration_range: Rounds = None,
        validate_features: bool = True,
    ) -> np.ndarray:
        """Compute the log odds: `[rows]` in favour of the second of two classes, or else `[rows, classes]`."""
        return self._log_odds(X, base_margin, n_rounds, iteration_range)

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
        """Compute each class's probability through the objective's own link, with shape `[rows, classes]`."""
        return self._probabilities(self._log_odds(X, base_margin, n_rounds, iteration_range))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _predictions(self, X: Any, output_margin: bool, *options: Any) -> np.ndarray:
        return self._predict(X, "margin", *options) if output_margin else self._likeliest(self._log_odds(X, *options))

    def _fit(self, train: EvalSet, sets: list[EvalSet], earlier: Any, *options: Any) -> Self:
        """Find the classes, which are those of an earlier model if it has any, and fit the trees to their numbers."""
        labels = read_class_labels(train.y)
        self._multilabel = labels.ndim == 2
        if isinstance(earlier, JBoostClassifier) and hasattr(earlier, "classes_"):
            self.classes_ = earlier.classes_
        elif known := earlier is not None and as_model(earlier)._classes:
            self.classes_ = np.array(known)
        else:
            self.classes_ = np.arange(labels.shape[1]) if self._multilabel else np.unique(labels)
        if self.num_class and not self._suits_classes(self.num_class):
            raise ValueError(f"num_class is {self.num_class}, but y has {self.n_classes_} classes")
        train = EvalSet(train.X, self._numbered(labels), self._weights(labels, train.sample_weight), train.base_margin)
        sets = [dataclasses.replace(s, y=self._numbered(read_class_labels(s.y))) for s in sets]
        super()._fit(train, sets, earlier, *options)
        if not self._suits_classes(outputs := self.model_.n_outputs):
            raise ValueError(f"y has {self.n_classes_} classes, but the objective gives each row {outputs} margins")
        self._margins_are_logits = _has_logits(self.model_.objective, outputs, train.y)
        self.model_ = self.model_._with_classes(self.classes_.tolist())
        return self

    def _suits_classes(self, outputs: int) -> bool:
        """Return whether there is an output for each class, or one for two classes."""
        return outputs == self.n_classes_ or (outputs, self.n_classes_) == (1, 2)

    def _inferred(self) -> dict[str, Any]:
        if not hasattr(self, "classes_"):
            return {}
        default = "binary:logistic" if self._multilabel else objective_for_classes(self.classes_.tolist())
        objective = current_name(self.objective) if isinstance(self.objective, str) else self.objective
        objective = default if objective in (None, "binary:logistic") else objective
        is_multiclass = "multiclass" in (task_of(default), task_of(objective))
        return {"objective": objective, "num_class": self.n_classes_ if is_multiclass else None}

    def _numbered(self, labels: np.ndarray) -> np.ndarray:
        """Replace each label by its position in `classes_`."""
        if self._multilabel:
            return labels
        distinct, places = np.unique(labels, return_inverse=True)
        numbers = {label: number for number, label in enumerate(self.classes_.tolist())}
        if unknown := [label for label in distinct.tolist() if label not in numbers]:
            raise ValueError(f"y holds the label {unknown[0]!r}, which is not among the classes of the training data")
        return np.array([numbers[label] for label in distinct.tolist()], np.float32)[places]


def _has_logits(objective: Objective, outputs: int, labels: np.ndarray) -> bool:
    """Return True if the margins are log odds, and False if the predictions are probabilities. Otherwise raise."""
    if not objective._is_users:
        if objective._task in ("ranking", "survival", "distribution"):
            raise ValueError(f"The objective {objective.name} gives no probabilities. Use binary:logistic.")
        return is_for_classes(objective)
    zeros = np.zeros((len(labels), outputs) if outputs > 1 else len(labels), np.float32)
    if not objective._predicts_margins:
        if np.shape(objective.inverse_link(jnp.asarray(zeros))) != zeros.shape:
            raise ValueError("The objective's inverse_link must give a probability for each margin")
        return False
    # A class that a row is not in has a positive gradient at log odds of 0, but none at a probability of 0.
    if not (np.asarray(objective.gradients(zeros, labels)[0]) > 1e-6).any():
        raise ValueError(
            "The objective's margins are not log odds. Make it with an inverse_link that gives probabilities, as "
            "jboost.objectives.from_gradients and from_loss can."
        )
    return True
