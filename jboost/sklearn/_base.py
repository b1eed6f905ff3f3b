"""What the estimators share: parameters, reading tables, and the calls to `fit` and `predict`."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from jboost._base.errors import check_choice
from jboost._base.pickling import Versioned
from jboost._config.params import PENALTIES, Params
from jboost._config.plan import metrics_of
from jboost._data.arrays import as_array
from jboost._data.frames import as_frame, check_indexes
from jboost._data.tables import Encoded, UnknownCategories
from jboost._model.model import Model
from jboost._predict.importance import IMPORTANCE_TYPES, ImportanceType, feature_importance
from jboost._predict.predict import predict
from jboost._train.evaluation import EvalSet
from jboost._train.fit import fit


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Booster(Versioned, BaseEstimator):
    """A dataclass, whose `__init__` stores each argument untouched as scikit-learn demands. None is a default."""

    objective: Any = None
    n_estimators: int = 100
    learning_rate: Any = 0.3
    base_score: Any = None
    random_state: Any = None

    grow_policy: str = "depthwise"
    max_depth: int = 6
    max_leaves: int = 0
    num_parallel_tree: int = 1

    reg_lambda: float = 1.0
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float = 1.0
    max_delta_step: float | None = None
    scale_pos_weight: float | None = None

    subsample: float = 1.0
    sampling_method: str = "uniform"
    feature_weights: Any = None
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0

    max_bin: int = 256
    missing: float = np.nan
    sparse_absent: str = "zero"
    categorical_features: Any = None
    max_cat_to_onehot: int = 4
    max_cat_threshold: int = 64

    monotone_constraints: Any = None
    interaction_constraints: Any = None

    eval_metric: Any = None
    early_stopping_rounds: int | None = None
    importance_type: ImportanceType | None = "gain"
    unknown_categories: UnknownCategories = "missing"

    # Accepted so that code written for XGBoost runs.
    booster: str | None = None
    device: str | None = None
    enable_categorical: bool | None = None
    multi_strategy: str | None = None
    n_jobs: int | None = None
    tree_method: str | None = None
    validate_parameters: bool | None = None
    verbosity: int | None = None

    def apply(self, X: Any, *, n_rounds: int | None = None) -> np.ndarray:
        """The leaf that each row reaches in each tree, as `[rows, trees]`."""
        return self._predict(X, "leaf", None, n_rounds)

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
        return self.evals_result_[self._watched][self._metric.label][self.best_iteration]

    def evals_result(self) -> dict[str, dict[str, list[float]]]:
        """`[set][metric]` is a list by round."""
        check_is_fitted(self)
        return self.evals_result_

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

    def _start_fit(self, X: Any, y: Any, init_model: Any) -> tuple[Any, Model | None]:
        """Forgets the last fit. Returns the table, and the model to go on from, which may be that fit's."""
        if isinstance(init_model, Booster):
            check_is_fitted(init_model)
            init_model = init_model.model_
        if self.__sklearn_is_fitted__():
            del self.model_
        check_indexes(X=X, y=y)
        table = as_table(X)
        validate_data(self, table, y, skip_check_array=True)
        return table, init_model

    def _fit(self, train: EvalSet, eval_sets: list[EvalSet], verbose: Any, init_model: Any, **settings: Any) -> Self:
        """`settings` take the place of the estimator's own."""
        values = {**{field.name: getattr(self, field.name) for field in dataclasses.fields(self)}, **settings}
        check_choice("importance_type", values.pop("importance_type") or "gain", IMPORTANCE_TYPES)
        check_choice("unknown_categories", values.pop("unknown_categories") or "missing", ("missing", "error"))
        values |= {name: None for name in PENALTIES if isinstance(values[name], float) and values[name] == 1}
        params = Params(**{**values, "random_state": _seed(self.random_state)})
        self.model_ = model = fit(
            params,
            **vars(train),
            eval_set=eval_sets or None,
            init_model=init_model,
            progress=None if verbose is None else bool(verbose),
        )
        self.evals_result_ = {
            name: {metric: np.asarray(curve)[: int(model.n_rounds)].tolist() for metric, curve in curves.items()}
            for name, curves in model.history.items()
        }
        self._metric = metrics_of(params, model.objective)[-1]
        self._watched = f"validation_{len(eval_sets) - 1}" if eval_sets else None
        return self

    def _predict(
        self, X: Any, output: Literal["value", "margin", "leaf"], base_margin: Any, n_rounds: int | None
    ) -> np.ndarray:
        check_is_fitted(self)
        table = as_table(X)
        if self.model_._schema.names is None or as_frame(table, "X") is None:  # names are matched by `predict`
            validate_data(self, table, reset=False, skip_check_array=True)
        unknown = self.unknown_categories or "missing"
        return np.array(
            predict(
                self.model_,
                table,
                output=output,
                unknown_categories=unknown,
                base_margin=base_margin,
                n_rounds=n_rounds,
            )
        )


def as_table(X: Any) -> Any:
    """Arrays on the host get scikit-learn's checks and messages."""
    if isinstance(X, Encoded) or as_frame(X, "X") is not None:
        table = X
    elif sparse.issparse(X):
        table = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False)
    else:
        table = X if type(X) is np.ndarray else as_array(X, "X")
        if isinstance(table, np.ndarray):
            table = check_array(table, dtype=None, ensure_all_finite=False)
    if len(table.shape) != 2:
        raise ValueError(f"X must be [rows, features], but has shape {table.shape}")
    return table


def eval_entries(eval_set: Any, **extras: Sequence[Any] | None) -> list[tuple[Any, ...]]:
    """For each evaluation set: X, y, and its entry of each of the extras."""
    pairs = [] if eval_set is None else eval_set
    if not isinstance(pairs, list | tuple) or not all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs):
        raise TypeError("eval_set must be a list of pairs, as in eval_set=[(X_valid, y_valid)]")
    for name, values in extras.items():
        if values is not None and len(values) != len(pairs):
            raise ValueError(f"{name} has {len(values)} entries, but must have one for each of {len(pairs)} sets")
    return [
        (X, y, *(None if values is None else values[i] for values in extras.values())) for i, (X, y) in enumerate(pairs)
    ]


def as_eval_sets(eval_set: Any, weights: Any, margins: Any, read_labels: Any = lambda y: y) -> list[EvalSet]:
    entries = eval_entries(eval_set, sample_weight_eval_set=weights, base_margin_eval_set=margins)
    for i, (X, y, _, _) in enumerate(entries):
        check_indexes(f"validation_{i}'s ", X=X, y=y)
    return [EvalSet(as_table(X), read_labels(y), weight, margin) for X, y, weight, margin in entries]


def _seed(random_state: Any) -> Any:
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(2**31 - 1)
    return random_state.integers(2**31 - 1) if isinstance(random_state, np.random.Generator) else random_state
