"""Turns margins into predictions and class labels, by what a model's file says of its objective and its classes."""

import numpy as np

from jboost._columns.inputs import numbered_classes
from jboost._common.document import Entry
from jboost._files.model_file import read_classes
from jboost._links import INVERSE_LINKS, identity, saved_inverse_link


class Outputs:
    """The inverse link and the classes of a model with so many outputs."""

    def __init__(self, file: Entry, outputs: int) -> None:
        objective, estimator = file["objective"], file.get("estimator", {})
        for key, kind in {"name": str, "settings": dict, "complete": bool, "predicts_margins": bool}.items():
            objective[key].of_type(kind)
        self._name, self._link = objective["name"].value, saved_inverse_link(objective.value)
        self._check_outputs(outputs)
        self.classes = classes = read_classes(file, max(outputs, 2)) or numbered_classes(self._name, outputs)
        self._labels = np.array(classes, None if len(set(map(type, classes or ()))) == 1 else object)
        self._has_logits: bool | None = None  # whether margins are log odds, or else values are probabilities
        self._is_multilabel = outputs > 1 and not self._name.startswith("multi:")
        if "margins_are_logits" in estimator:
            self._has_logits = estimator["margins_are_logits"].of_type(bool)
            self._is_multilabel = estimator["multilabel"].of_type(bool)
        elif self._name in INVERSE_LINKS and self._name.startswith(("binary:", "multi:", "reg:logistic")):
            self._has_logits = True if self._link is not None and objective["complete"].value else None

    def _check_outputs(self, outputs: int) -> None:
        try:
            (self._link or identity)(np.zeros((1, outputs) if outputs > 1 else 1, np.float32))
        except ValueError:
            raise ValueError(f"its objective, {self._name}, cannot have {outputs} outputs") from None

    def values(self, margins: np.ndarray) -> np.ndarray:
        """Apply the inverse link to margins of [rows] or [rows, outputs]."""
        if self._link is None:
            raise ValueError(
                f"The link of the model's objective, {self._name!r}, is a JAX function, which a Predictor cannot run. "
                'Predict with output="margin" and apply the link yourself, or use jboost.predict.'
            )
        return self._link(margins)

    def labels(self, margins: np.ndarray) -> np.ndarray:
        """Choose each row's likeliest class, as the classifiers of `jboost.sklearn` do."""
        if self.classes is None or self._has_logits is None:
            raise ValueError(
                f'output="label" needs a classifier, but the model\'s objective is {self._name!r}. If a '
                "JBoostClassifier fitted it, save or pass that estimator, and not its model_."
            )
        scores, middle = (margins, 0) if self._has_logits else (self.values(margins), 0.5)
        if self._is_multilabel:
            return (scores > middle).astype(int)
        return self._labels[(scores > middle).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)]
