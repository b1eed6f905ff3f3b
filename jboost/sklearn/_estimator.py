"""What every estimator has: its tags, its pickled state and its fitted model."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from jboost._base.pickling import Versioned
from jboost._model.model import Model
from jboost._tables.frames import check_indexes

F = TypeVar("F", bound=Callable[..., Any])


def all_or_nothing(fit: F) -> F:
    """Make a `fit` that fails leave its estimator as it was, with any earlier model."""

    @functools.wraps(fit)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    return cast(F, wrapped)


class ChecksIndexes:
    """Adds to scikit-learn's `score` the check of indexes that `fit` makes."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the predictions for `X` against `y`: by accuracy for a classifier, and by R² for a regressor."""
        check_indexes(X=X, y=y, sample_weight=sample_weight)
        return super().score(X, y, sample_weight)  # type: ignore[misc]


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
