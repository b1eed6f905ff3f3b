"""What the estimators share: the calls to `fit` and `predict`, and what can be asked of a fitted one."""

import copy
import math
import os
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import jax
import numpy as np
from sklearn.utils.validation import check_is_fitted, validate_data

from jboost._base.settings import Count
from jboost._common.document import Entry
from jboost._common.errors import explained
from jboost._common.files import FilePath
from jboost._common.limits import read_file
from jboost._config.params import PENALTIES, Params
from jboost._config.plan import metrics_of
from jboost._data.options import parse_missing
from jboost._files.formats import owner_of
from jboost._files.model_file import open_document
from jboost._io.saved_objective import is_registered
from jboost._io.saving import model_in, save
from jboost._io.xgboost.objective import base_scores
from jboost._io.xgboost.reading import read_xgboost
from jboost._io.xgboost.writing import xgboost_bytes
from jboost._jax.host import fetch
from jboost._kernels.backend import limited_threads
from jboost._model.model import Model
from jboost._predict.importance import feature_importance
from jboost._predict.predict import predict
from jboost._tables.frames import as_frame, check_indexes
from jboost._tables.names import is_records
from jboost._train.evaluation import EvalSet
from jboost._train.fit import fit
from jboost.sklearn._estimator import Estimator
from jboost.sklearn._inputs import as_table
from jboost.sklearn._parameters import Parameters

if TYPE_CHECKING:
    import xgboost

Rounds = tuple[int, int] | None


class Booster(Estimator, Parameters):
    _kind: ClassVar[str]
    _watched: str | None = None  # the evaluation set of `best_score`
    _watched_metric: str | None = None  # its metric, where that is not `_metric`

    def apply(self, X: Any, iteration_range: Rounds = None, *, n_rounds: int | None = None) -> np.ndarray:
        """The leaf that each row reaches in each tree, as `[rows, trees]`."""
        return self._predict(X, "leaf", None, n_rounds, iteration_range)

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's `importance_type`, scaled to add up to 1 unless no tree split."""
        check_is_fitted(self)
        scores = np.asarray(feature_importance(self.model_, self.importance_type or "gain"), np.float64)
        return scores / (scores.sum() or 1)

    @property
    def best_iteration(self) -> int:
        """The last round that predictions use, counted from 0."""
        check_is_fitted(self)
        return int(self.model_.best_round)

    @property
    def best_score(self) -> float:
        """The last metric on the last evaluation set, at `best_iteration`."""
        check_is_fitted(self)
        if self._watched is None:
            raise AttributeError("There is no best_score without eval_set")
        curve = self.model_.history[self._watched][self._watched_metric or self._metric.label]
        return float(np.asarray(curve)[self.best_iteration])

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """`[set][metric]` is a list by round."""
        check_is_fitted(self)
        return self.evals_result_

    @property
    def intercept_(self) -> np.ndarray:
        """Where boosting started, for each output, in the form of XGBoost's `base_score`."""
        return base_scores(self._fitted_model())

    def get_booster(self, *, prepared_input: bool = False) -> "xgboost.Booster":
        """A copy of the model as an `xgboost.Booster`, with the rounds up to `best_iteration`.

        Args:
            prepared_input: As for `jboost.to_xgboost`.
        """
        try:
            import xgboost
        except ImportError as error:
            message = "get_booster needs XGBoost. Without it, the trees are in model_, a jboost.Model."
            raise ImportError(message, name="xgboost") from error
        model = self._fitted_model()
        with explained("make a Booster"):
            data = xgboost_bytes(model, as_json=False, prepared_input=prepared_input)
        booster = xgboost.Booster({"nthread": self.n_jobs}, model_file=bytearray(data))
        if self.early_stopping_rounds and self._watched:
            booster.set_attr(best_iteration=self.best_iteration, best_score=self.best_score)
        return booster

    def save_model(self, fname: FilePath) -> None:
        """Writes jboost's JSON, whatever the name ends in: the model and any class labels, but no parameters."""
        save(self, fname)

    def load_model(self, fname: FilePath | bytes | bytearray) -> None:
        """Makes this a fitted estimator, from a file of jboost's or of XGBoost's, or from its bytes."""
        self._adopt(*_read(fname, self._given_missing(), stops_at_best=True))

    def _given_missing(self) -> float | None:
        """XGBoost's files seldom hold `missing`, so its estimators read them with their own. These do too."""
        return None if self.missing is None else parse_missing("missing", self.missing)

    def _adopt(self, model: Model, record: Entry | None) -> Self:
        with explained(f"load this model into a {type(self).__name__}"):
            if record is not None and (kind := record["kind"].value) != self._kind:
                raise ValueError(f"a {kind} saved it")
            attributes = self._attributes_from(model, record)
            if record is not None and "watched" in record:
                watched, label = (item.of_type(str) for item in record["watched"].items(2))
                if label not in model.history.get(watched, {}):
                    raise record["watched"].wrong("a set and a metric of the history")
                attributes |= {"_watched": watched, "_watched_metric": label}
        self._forget()
        self.__dict__.update(attributes, n_features_in_=model.n_features)
        if model._schema.names is not None:
            self.feature_names_in_ = np.array(model._schema.names, object)
        if is_registered(model.objective):
            kept = self.__dataclass_fields__.keys() - {"num_class"}  # which a fit infers
            settings = {name: x for name, x in model.objective._values().items() if name in kept}
            self.__dict__.update(
                jax.tree.map(lambda x: np.asarray(x).tolist(), settings), objective=model.objective.name
            )
        return self._keep(model, Params(eval_metric=self.eval_metric))

    def _record(self) -> dict[str, Any]:
        """What a file holds beside the model."""
        watched = {"watched": [self._watched, self._watched_metric or self._metric.label]} if self._watched else {}
        return {"kind": self._kind} | watched

    def _attributes_from(self, model: Model, record: Entry | None) -> dict[str, Any]:
        """The way back, for a subclass's own. Raises if the model does not suit it."""
        if model.objective.name.startswith("multi:"):
            raise ValueError(f"its objective is {model.objective.name}. Use a JBoostClassifier.")
        return {}

    def _migrated(self, version: int, state: dict[str, Any]) -> dict[str, Any]:
        """Before version 2, the float 1.0 stood for a penalty that was not given."""
        unset = [name for name in PENALTIES if version < 2 and isinstance(x := state[name], float) and x == 1]
        return state | dict.fromkeys(unset)

    def _forget(self) -> None:
        for name in "model_", "feature_names_in_", "_watched", "_watched_metric":
            self.__dict__.pop(name, None)

    def _start_fit(self, X: Any, y: Any, init_model: Any, xgb_model: Any) -> tuple[Any, Any]:
        """Forgets the last fit. Returns the table, and a copy of the estimator to go on from, which may be this one."""
        if init_model is not None and xgb_model is not None:
            raise ValueError("init_model and xgb_model are two names of one argument; give one")
        earlier = xgb_model if init_model is None else init_model
        if isinstance(earlier, str | os.PathLike | bytes | bytearray):
            model, record = _read(earlier, self._given_missing())
            earlier = model if record is None else type(self)()._adopt(model, record)
        elif isinstance(earlier, Booster):
            earlier._fitted_model()
            earlier = copy.copy(earlier)
        elif hasattr(earlier, "save_raw") or hasattr(earlier, "get_booster"):
            earlier = read_xgboost(earlier, self._given_missing())
        self._forget()
        check_indexes(X=X, y=y)
        table = as_table(X)
        validate_data(self, table, y, skip_check_array=True)
        return table, earlier

    def _fit(
        self, train: EvalSet, eval_sets: list[EvalSet], earlier: Any, verbose: Any, callbacks: Any, feature_weights: Any
    ) -> Self:
        params, callbacks = self._params(train.X.shape[1], feature_weights=feature_weights), callbacks or self.callbacks
        model = fit(
            params, **vars(train), eval_set=eval_sets or None, init_model=earlier, callbacks=callbacks, progress=verbose
        )
        self._watched = f"validation_{len(eval_sets) - 1}" if eval_sets else None
        return self._keep(model, params)

    def _keep(self, model: Model, params: Params) -> Self:
        self.model_, self._metric = model, metrics_of(params, model.objective)[-1]
        self.evals_result_ = {
            name: {metric: _scored(np.asarray(curve)[: int(model.n_rounds)]) for metric, curve in curves.items()}
            for name, curves in model.history.items()
        }
        return self

    def _predict(
        self, X: Any, output: Literal["value", "margin", "leaf"], base_margin: Any, n_rounds: int | None, span: Rounds
    ) -> np.ndarray:
        model = self._fitted_model()
        # scikit-learn's checks take as long as predicting one row does. Names are matched by `predict`.
        is_plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.shape[1:] == (model.n_features,) and len(X)
        is_checked = is_records(X) or (is_plain and model._schema.names is None)
        table = X if is_checked else as_table(X)
        if not is_checked and (model._schema.names is None or as_frame(table, "X") is None):
            validate_data(self, table, reset=False, skip_check_array=True)
        first, n_rounds = (0, n_rounds) if span is None else _read_range(model, span, n_rounds)
        with limited_threads(self.n_jobs):
            result = predict(
                _from_round(model, first) if first else model,
                table,
                output=output,
                unknown_categories=self.unknown_categories or "missing",
                base_margin=base_margin,
                n_rounds=n_rounds,
            )
        return (
            np.array(result)[:, first * math.prod(model._sizes.tree_shape[1:3]) :]
            if output == "leaf"
            else np.array(result)
        )


def _scored(curve: np.ndarray) -> list[float]:
    """List a curve's scores without the rounds before and after it, which other fits grew without that set."""
    rounds = np.flatnonzero(~np.isnan(curve))
    return (curve[rounds[0] : rounds[-1] + 1] if len(rounds) else curve).tolist()


def _read(
    source: FilePath | bytes | bytearray, missing: float | None, stops_at_best: bool | None = None
) -> tuple[Model, Entry | None]:
    """Also the record of the estimator that saved it, if one of jboost's did."""
    is_path = isinstance(source, str | os.PathLike)
    with explained(f"load {source if is_path else 'these bytes'!s}"):
        data = read_file(source) if isinstance(source, str | os.PathLike) else bytes(source)
        if owner_of(data) != "XGBoost":
            file = open_document(data)
            return model_in(file), file.members().get("estimator")
    return read_xgboost(data, missing, stops_at_best), None


def _read_range(model: Model, span: tuple[int, int], n_rounds: int | None) -> tuple[int, int]:
    """An end of 0 is the best round's, as in XGBoost."""
    if n_rounds is not None or np.shape(span) != (2,):
        raise ValueError("iteration_range must be a pair (first, end), and cannot be given with n_rounds")
    end = Count(0, int(model.n_rounds)).clean("The end of iteration_range", span[1]) or int(model.best_round) + 1
    return Count(0, end).clean("The start of iteration_range", span[0]), end


def _from_round(model: Model, first: int) -> Model:
    is_kept = np.arange(model._sizes.rounds) >= first
    return model._with_forest(jax.device_put(fetch(model._forest).scaled(is_kept.astype(np.float32))))
