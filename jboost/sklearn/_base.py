"""`XGBoostLike`, the base class of the regressor, the classifier and the ranker that stand in for XGBoost's."""

import copy
import os
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np

from jboost._common.document import Entry
from jboost._common.errors import explained
from jboost._config.params import Params
from jboost._config.plan import metrics_of
from jboost._io.saved_objective import is_registered
from jboost._io.xgboost.objective import base_scores
from jboost._io.xgboost.writing import xgboost_bytes
from jboost._model.model import Model
from jboost._tables.frames import check_indexes
from jboost._train.evaluation import EvalSet
from jboost._train.fit import fit
from jboost.sklearn._estimator import Rounds, all_or_nothing
from jboost.sklearn._inputs import as_table, either, eval_entries
from jboost.sklearn._metrics import with_declared_metrics
from jboost.sklearn._parameters import Parameters

if TYPE_CHECKING:
    import xgboost


class XGBoostLike(Parameters):
    """An estimator that makes one call to `jboost.fit`, and has the methods and attributes of XGBoost's."""

    _watched: str | None = None  # the evaluation set of `best_score`
    _watched_metric: str | None = None  # the metric of `best_score`, if a saved file names it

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
        eval_metric: Any = None,
        init_score: Any = None,
        eval_init_score: Any = None,
        eval_sample_weight: Any = None,
    ) -> Self:
        """Fit the trees.

        Args:
            X: Any table that `jboost.fit` takes.
            y: The labels, with shape `[rows]` or `[rows, targets]`.
            sample_weight: A weight for each row, which must not be negative.
            base_margin: Each row's starting margin, in place of the intercept.
            eval_set: A list of `(X, y)` pairs, which are scored after each round. Early stopping watches the last.
            sample_weight_eval_set: A list with the weights of each evaluation set.
            base_margin_eval_set: A list with the base margins of each evaluation set.
            init_model: A fitted estimator, a model or the path of one, of jboost's or XGBoost's, to continue from.
            xgb_model: XGBoost's name for `init_model`.
            feature_weights: Weights for column sampling, which override the parameter of this name.
            callbacks: Callbacks as for `jboost.fit`, which override the parameter of this name.
            verbose: Whether to show a progress bar. By default, long fits show one in a terminal or a notebook. A
                number n prints the scores every n rounds instead.
            eval_metric: One or several metrics, which override the parameter of this name.
            init_score: LightGBM's name for `base_margin`.
            eval_init_score: LightGBM's name for `base_margin_eval_set`.
            eval_sample_weight: LightGBM's name for `sample_weight_eval_set`.

        Returns:
            The estimator.
        """
        earlier = self._earlier(init_model, xgb_model)
        X, base_margin = self._with_offset(X, either(base_margin=base_margin, init_score=init_score))
        table = self._start_fit(X, y, sample_weight=sample_weight, base_margin=base_margin)
        weights = either(sample_weight_eval_set=sample_weight_eval_set, eval_sample_weight=eval_sample_weight)
        margins = either(base_margin_eval_set=base_margin_eval_set, eval_init_score=eval_init_score)
        lists = {"sample_weight_eval_set": weights, "base_margin_eval_set": margins}
        sets = [self._eval_set(i, *entry) for i, entry in enumerate(eval_entries(eval_set, **lists))]
        train = EvalSet(table, y, sample_weight, base_margin)
        overrides = {"feature_weights": feature_weights, "eval_metric": eval_metric}
        return self._fit(train, sets, earlier, overrides, callbacks, verbose)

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
        """Predict each row's targets, its likeliest class, or its score for ranking, where the highest comes first.

        Args:
            X: A table with shape `[rows, features]`.
            output_margin: Whether to return the margins instead. A ranker's scores are margins in any case.
            base_margin: Each row's starting margin, in place of the intercept.
            n_rounds: How many of the first rounds to use. By default, those up to `best_iteration`.
            iteration_range: The first round to use and one past the last, in place of `n_rounds`.
            validate_features: This has no effect, since columns are always matched by name.

        Returns:
            An array of shape `[rows]`, or `[rows, outputs]` for several outputs. A classifier returns labels from
            `classes_`, or `[rows, labels]` of 0 and 1 if rows have several labels.
        """
        return self._predictions(X, output_margin, base_margin, n_rounds, iteration_range)

    @property
    def best_iteration(self) -> int:
        """The last round that predictions use, counted from 0."""
        return int(self._fitted_model().best_round)

    @property
    def best_score(self) -> float:
        """The value of the last metric on the last evaluation set, at `best_iteration`."""
        history = self._fitted_model().history
        if self._watched is None:
            raise AttributeError("There is no best_score without eval_set")
        curve = history[self._watched][self._watched_metric or self._metric.label]
        return float(np.asarray(curve)[self.best_iteration])

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """Return the scores of each round, by evaluation set and then by metric."""
        self._fitted_model()
        return self.evals_result_

    @property
    def intercept_(self) -> np.ndarray:
        """The prediction that boosting started from, for each output, in the form of XGBoost's `base_score`."""
        return base_scores(self._fitted_model())

    def get_booster(self, *, prepared_input: bool = False) -> "xgboost.Booster":
        """Copy the model into an `xgboost.Booster`, with the rounds up to `best_iteration`.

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

    def _predictions(self, X: Any, output_margin: bool, *options: Any) -> np.ndarray:
        """Compute the result of `predict`. The options are those of `_predict`."""
        return self._predict(X, "margin", *options)

    def _eval_set(self, number: int, X: Any, y: Any, weights: Any, margins: Any, qid: Any = None) -> EvalSet:
        """Check the evaluation set that has this place in `eval_set`."""
        X, margins = self._with_offset(X, margins, f"validation_{number}'s X")
        check_indexes(f"validation_{number}'s ", X=X, y=y, sample_weight=weights, base_margin=margins)
        return EvalSet(as_table(X), y, weights, margins, qid)

    def _earlier(self, init_model: Any, xgb_model: Any) -> Any:
        """Return the model or the estimator to continue from. An estimator is copied, since it may be this one."""
        earlier = either(init_model=init_model, xgb_model=xgb_model)
        if isinstance(earlier, XGBoostLike):
            return copy.copy(earlier)
        is_xgboosts = hasattr(earlier, "save_raw") or hasattr(earlier, "get_booster")
        if is_xgboosts or isinstance(earlier, str | os.PathLike | bytes | bytearray):
            model, record = self._read(earlier)
            return model if record is None else type(self)()._adopt(model, record)
        return earlier

    def _fit(
        self, train: EvalSet, sets: list[EvalSet], earlier: Any, overrides: dict[str, Any], callbacks: Any, verbose: Any
    ) -> Self:
        params, callbacks = self._params(train.X.shape[1], **overrides), callbacks or self.callbacks
        params = with_declared_metrics(params, sets[-1]) if sets else params
        self.model_ = fit(
            params, **vars(train), eval_set=sets or None, init_model=earlier, callbacks=callbacks, progress=verbose
        )
        self._watched, self._watched_metric = f"validation_{len(sets) - 1}" if sets else None, None
        return self._keep_scores(params)

    def _keep_scores(self, params: Params) -> Self:
        """Note the model's last metric, and list its history as `evals_result_`."""
        self._metric, rounds = metrics_of(params, self.model_.objective)[-1], int(self.model_.n_rounds)
        self.evals_result_ = {
            name: {metric: _scored(np.asarray(curve)[:rounds]) for metric, curve in curves.items()}
            for name, curves in self.model_.history.items()
        }
        return self

    def _record(self) -> dict[str, Any]:
        watched = {"watched": [self._watched, self._watched_metric or self._metric.label]} if self._watched else {}
        return super()._record() | watched

    def _attributes_from(self, model: Model, record: Entry | None) -> dict[str, Any]:
        attributes, watched, label = super()._attributes_from(model, record), None, None
        if record is not None and "watched" in record:
            watched, label = (item.of_type(str) for item in record["watched"].items(2))
            if label not in model.history.get(watched, {}):
                raise record["watched"].wrong("a set and a metric of the history")
        if is_registered(model.objective):
            kept = self.__dataclass_fields__.keys() - {"num_class"}  # a fit infers that one
            settings = {name: x for name, x in model.objective._values().items() if name in kept}
            attributes |= jax.tree.map(lambda x: np.asarray(x).tolist(), settings) | {"objective": model.objective.name}
        return attributes | {"_watched": watched, "_watched_metric": label}

    def _adopt(self, model: Model, record: Entry | None) -> Self:
        return super()._adopt(model, record)._keep_scores(Params(eval_metric=self.eval_metric))


def _scored(curve: np.ndarray) -> list[float]:
    """List a curve's scores without the rounds before and after it, which other fits grew without that set."""
    rounds = np.flatnonzero(~np.isnan(curve))
    return (curve[rounds[0] : rounds[-1] + 1] if len(rounds) else curve).tolist()
