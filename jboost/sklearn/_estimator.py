"""`Estimator`, the base class that holds a fitted model, predicts with it, and saves and loads it."""

import functools
import math
import os
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self, TypeVar, cast

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from jboost._base.extensible import with_private_classes, without_private_classes
from jboost._base.pickling import Versioned
from jboost._base.settings import Count
from jboost._common.document import Entry
from jboost._common.errors import explained
from jboost._common.files import FilePath
from jboost._common.limits import read_file
from jboost._common.threads import limited_threads
from jboost._data.options import parse_missing
from jboost._data.tables import read_like
from jboost._files.formats import owner_of
from jboost._files.model_file import open_document
from jboost._io.saving import model_in, save
from jboost._io.xgboost.reading import read_xgboost
from jboost._jax.forks import refuse_if_forked
from jboost._jax.host import fetch
from jboost._model.model import Model
from jboost._model.prepared import is_prepared_on_host
from jboost._predict.importance import feature_importance
from jboost._predict.predict import are_few_rows, margins_on_host, predict
from jboost._tables.containers import refuse_container
from jboost._tables.frames import as_frame, check_indexes
from jboost._tables.margins import lacks_base_margin
from jboost._tables.names import is_records
from jboost.sklearn._inputs import as_table, split_off
from jboost.sklearn._mapie import is_mapies_probe, readable_probe

F = TypeVar("F", bound=Callable[..., Any])
Rounds = tuple[int, int] | None
Output = Literal["value", "margin", "leaf"]
MAY_HOLD_BUILT_INS = ("objective", "eval_metric", "_metric")


def all_or_nothing(fit: F) -> F:
    """Make a `fit` that fails leave its estimator as it was, with any earlier model."""

    @functools.wraps(fit)
    def wrapped(self: Any, *args: Any, **kwargs: Any) -> Any:
        refuse_container(args[0] if args else None, "X")  # before Python finds that y is missing
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(F, wrapped)


class Scores:
    """A mixin with the `score` of scikit-learn's classifiers and regressors, which here takes an offset too."""

    def score(self: Any, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Score the predictions for `X` against `y`: by accuracy for a classifier, and by R² for a regressor."""
        check_indexes(X=X, y=y, sample_weight=sample_weight, base_margin=base_margin)
        metric = accuracy_score if self._kind == "classifier" else r2_score
        return metric(y, self.predict(X, base_margin=base_margin), sample_weight=sample_weight)


class Estimator(Versioned, BaseEstimator):
    """The base class of all of jboost's estimators for scikit-learn."""

    model_: Model
    n_jobs: int | None
    _kind: ClassVar[str]  # "regressor", "classifier" or "ranker", as a saved file names it
    # With scikit-learn's metadata routing, a search hands these on without being asked to.
    __metadata_request__fit: ClassVar = {"base_margin": True}
    __metadata_request__score: ClassVar = {"base_margin": True}
    # A subclass may offer these as parameters.
    base_margin_column: str | None = None
    importance_type: Any = "total_gain"
    unknown_categories: Any = "missing"
    missing: float | None = None

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's `importance_type`, or else its total gain, scaled to add up to 1 unless no tree split."""
        scores = np.asarray(feature_importance(self._fitted_model(), self.importance_type or "gain"), np.float64)
        return scores / (scores.sum() or 1)

    def apply(self, X: Any, iteration_range: Rounds = None, *, n_rounds: int | None = None) -> np.ndarray:
        """Find the leaf that each row reaches in each tree, as an array of shape `[rows, trees]`."""
        return self._predict(X, "leaf", None, n_rounds, iteration_range)

    def save_model(self, fname: FilePath) -> None:
        """Save the model and any class labels, but no parameters, in binary for ".jboost" and otherwise as JSON."""
        save(self, fname)

    def load_model(self, fname: FilePath | bytes | bytearray) -> None:
        """Make this a fitted estimator, from a model file of jboost's or of XGBoost's, or from its bytes."""
        self._adopt(*self._read(fname, stops_at_best=True))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        return tags

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        return state | {name: without_private_classes(state[name]) for name in MAY_HOLD_BUILT_INS if name in state}

    def _restore(self, state: dict[str, Any]) -> None:
        built_ins = {name: with_private_classes(state[name]) for name in MAY_HOLD_BUILT_INS if name in state}
        super()._restore(state | built_ins)

    def _fitted_model(self) -> Model:
        """Return the model, or raise scikit-learn's `NotFittedError`."""
        if not self.__sklearn_is_fitted__():  # which is far quicker than the full check
            check_is_fitted(self)
        return self.model_

    def _with_offset(self, X: Any, base_margin: Any, name: str = "X") -> tuple[Any, Any]:
        """Return the table without `base_margin_column`, and the base margin: the one given, or else that column."""
        if self.base_margin_column is None:
            return X, base_margin
        X, column = split_off(X, self.base_margin_column)
        if column is None and base_margin is None:
            raise TypeError(f"base_margin_column is {self.base_margin_column!r}, but {name} has no column of that name")
        return X, column if base_margin is None else base_margin

    def _start_fit(self, X: Any, y: Any, **by_row: Any) -> Any:
        """Check the arguments that have rows, note the number and the names of the features, and return the table."""
        check_indexes(X=X, y=y, **by_row)
        validate_data(self, table := as_table(X), y, skip_check_array=True)
        return table

    def _predict(
        self, X: Any, output: Output, base_margin: Any = None, n_rounds: int | None = None, span: Rounds = None
    ) -> np.ndarray:
        """Check a table as scikit-learn does, and call `jboost.predict`. `span` is XGBoost's `iteration_range`."""
        model = self._fitted_model()
        is_probe = is_mapies_probe(X, model)
        if base_margin is None and (output == "leaf" or (is_probe and self.base_margin_column is not None)):
            base_margin = 0
        X, base_margin = self._with_offset(X, base_margin)
        if model._needs_base_margin and base_margin is None:
            raise ValueError(
                f"{lacks_base_margin()} A search or a scorer cannot pass it, so keep it in X, and name that column as "
                "the estimator's base_margin_column."
            )
        # scikit-learn's checks take as long as predicting one row does. `predict` itself matches columns by name.
        is_plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == (model.n_features,) and len(X)
        if is_probe:
            X = readable_probe(X, model, self.unknown_categories or "missing")
        elif not (is_records(X) or (is_plain and model._schema.names is None)):
            X = as_table(X)
            if model._schema.names is None or as_frame(X, "X") is None:
                validate_data(self, X, reset=False, skip_check_array=True)
        first, n_rounds = (0, n_rounds) if span is None else _read_range(model, span, n_rounds)
        model = _from_round(model, first) if first else model
        options: Any = {"unknown_categories": self.unknown_categories or "missing", "base_margin": base_margin}
        is_margin = output == "margin" or (output == "value" and model.objective._predicts_margins)
        is_usual = is_margin and base_margin is None and n_rounds is None
        is_small = is_usual and (are_few_rows(model, len(X)) if is_plain else is_records(X))
        with limited_threads(self.n_jobs):
            if is_small and is_prepared_on_host(model):  # a trip through JAX would take most of the time
                refuse_if_forked()
                table = fetch(read_like(X, model._schema, "X", options["unknown_categories"]))
                return np.ascontiguousarray(margins_on_host(model, table))
            result = np.array(predict(model, X, output=output, n_rounds=n_rounds, **options))
        return result[:, first * math.prod(model._sizes.tree_shape[1:3]) :] if output == "leaf" else result

    def _record(self) -> dict[str, Any]:
        """Return what a saved file holds about the estimator, beside its model."""
        return {"kind": self._kind}

    def _attributes_from(self, model: Model, record: Entry | None) -> dict[str, Any]:
        """Return the fitted attributes to restore from a saved model, or raise if it does not suit this estimator."""
        if record is not None and (kind := record["kind"].value) != self._kind:
            raise ValueError(f"a {kind} saved it")
        if model.objective._task == "multiclass" and self._kind != "classifier":
            raise ValueError(f"its objective is {model.objective.name}. Use a JBoostClassifier.")
        return {"model_": model, "n_features_in_": model.n_features}

    def _adopt(self, model: Model, record: Entry | None) -> Self:
        """Take over a loaded model, with the record of the estimator that saved it, if any."""
        with explained(f"load this model into a {type(self).__name__}"):
            self.__dict__.update(self._attributes_from(model, record))
        self.__dict__.pop("feature_names_in_", None)
        if model._schema.names is not None:
            self.feature_names_in_ = np.array(model._schema.names, object)
        return self

    def _read(self, source: Any, stops_at_best: bool | None = None) -> tuple[Model, Entry | None]:
        """Read a model from a path, from bytes or from an object of XGBoost's, and any record of its estimator."""
        if isinstance(source, str | os.PathLike | bytes | bytearray):
            is_path = isinstance(source, str | os.PathLike)
            with explained(f"load {source if is_path else 'these bytes'!s}"):
                source = read_file(source) if is_path else bytes(source)  # type: ignore[arg-type]
                if owner_of(source) != "XGBoost":
                    file = open_document(source)
                    return model_in(file), file.members().get("estimator")
        # XGBoost's files seldom hold `missing`, so its estimators read them with their own value. These do too.
        missing = None if self.missing is None else parse_missing("missing", self.missing)
        return read_xgboost(source, missing, stops_at_best), None


def _read_range(model: Model, span: tuple[int, int], n_rounds: int | None) -> tuple[int, int]:
    """Check an `iteration_range`, and return its two ends. As in XGBoost, an end of 0 means after the best round."""
    if n_rounds is not None or np.shape(span) != (2,):
        raise ValueError("iteration_range must be a pair (first, end), and cannot be given with n_rounds")
    end = Count(0, int(model.n_rounds)).clean("The end of iteration_range", span[1]) or int(model.best_round) + 1
    return Count(0, end).clean("The start of iteration_range", span[0]), end


def _from_round(model: Model, first: int) -> Model:
    """Return a copy of a model in which the trees before a round add nothing."""
    is_kept = np.arange(model._sizes.rounds) >= first
    return model._with_forest(jax.device_put(fetch(model._forest).scaled(is_kept.astype(np.float32))))
