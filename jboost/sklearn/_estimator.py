"""What every estimator has: its tags, its pickled state and its fitted model."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jboost._base.pickling import Versioned
from jboost._model.model import Model


class Estimator(Versioned, BaseEstimator):
    model_: Model

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _state(self) -> dict[str, Any]:
        return dict(vars(self))

    def _restore(self, state: dict[str, Any]) -> None:
        """A parameter that came after the pickle has its default, which the class holds."""
        self.__dict__.update(state)

    def _fitted_model(self) -> Model:
        """What a function that takes a model takes of an estimator."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self.model_
