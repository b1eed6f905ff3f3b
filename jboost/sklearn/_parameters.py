"""The estimators' parameters, under every name that `Params` knows, and their way to a `Params`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator

from jboost._base.pickling import public_in
from jboost._common.errors import check_choice
from jboost._config.params import FIXED, IGNORED, Params
from jboost._data.tables import UnknownCategories
from jboost._predict.importance import IMPORTANCE_TYPES, ImportanceType

Class = TypeVar("Class", bound=type["Parameters"])

AS_IN_XGBOOST = {"n_rounds": "n_estimators", "seed": "random_state", "nthread": "n_jobs"}
NOT_FOR_PARAMS = {"importance_type", "unknown_categories", "feature_types", "callbacks", "class_weight"}
NOT_FOR_XGBOOST_TRAIN = NOT_FOR_PARAMS | {
    *("n_estimators", "early_stopping_rounds", "missing", "sparse_absent", "categorical_features", "feature_weights"),
    *("categorical_encoding", "enable_categorical", "use_label_encoder"),
    *(
        "min_child_samples",
        "path_smooth",
        "extra_trees",
        "sketch_outputs",
        "leaf_hessian",
        "linear_tree",
        "linear_lambda",
    ),
}


@dataclass_transform(kw_only_default=True)
def estimator(cls: Class) -> Class:
    """Makes a class a dataclass whose `__init__` takes aliases too. Its signature shows only the fields."""
    by_field = dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False).__init__

    @functools.wraps(by_field)
    def __init__(self: Any, /, **parameters: Any) -> None:
        by_field(self, **cls._by_field(parameters))

    cls.__init__ = __init__  # type: ignore[assignment, method-assign]
    return public_in("jboost.sklearn")(cls)


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Parameters(BaseEstimator):
    """Each is stored untouched, as scikit-learn demands. None is a default."""

    objective: Any = None
    n_estimators: int = 100
    learning_rate: Any = 0.3
    base_score: Any = None
    random_state: Any = None

    grow_policy: str = "depthwise"
    max_depth: int = 6
    max_leaves: int = 0
    num_parallel_tree: int = 1

    reg_lambda: float | None = None
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_child_weight: float | None = None
    min_child_samples: int | None = None
    max_delta_step: float | None = None
    path_smooth: float | None = None
    extra_trees: bool | None = None
    scale_pos_weight: float | None = None

    multi_strategy: str | None = None
    sketch_outputs: int | None = None
    leaf_hessian: str | None = None
    linear_tree: bool | None = None
    linear_lambda: float | None = None

    booster: str | None = None
    rate_drop: float | None = None
    skip_drop: float | None = None
    one_drop: bool | None = None
    sample_type: str | None = None
    normalize_type: str | None = None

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
    categorical_encoding: str = "native"
    max_cat_to_onehot: int = 4
    max_cat_threshold: int = 64

    monotone_constraints: Any = None
    interaction_constraints: Any = None

    eval_metric: Any = None
    early_stopping_rounds: int | None = None
    importance_type: ImportanceType | None = "gain"
    unknown_categories: UnknownCategories = "missing"
    feature_types: Any = None
    callbacks: Any = None
    device: str | None = None
    n_jobs: int | None = None

    num_class: int | None = None
    tweedie_variance_power: float | None = None
    huber_slope: float | None = None
    quantile_alpha: Any = None
    expectile_alpha: Any = None
    aft_loss_distribution: str | None = None
    aft_loss_distribution_scale: float | None = None
    lambdarank_pair_method: str | None = None
    lambdarank_num_pair_per_sample: int | None = None
    lambdarank_normalization: bool | None = None
    lambdarank_score_normalization: bool | None = None
    lambdarank_unbiased: bool | None = None
    lambdarank_bias_norm: float | None = None
    ndcg_exp_gain: bool | None = None

    # These have no effect, or one choice only.
    enable_categorical: bool | None = None
    tree_method: str | None = None
    use_label_encoder: bool | None = None
    validate_parameters: bool | None = None
    verbosity: int | None = None

    def set_params(self, **params: Any) -> Self:
        """As everywhere in scikit-learn. An alias sets the parameter that it stands for."""
        return super().set_params(**self._by_field(params))

    def get_xgb_params(self) -> dict[str, Any]:
        """The parameters that `xgboost.train` takes."""
        values = self._values() | {"random_state": as_seed(self.random_state)} | self._inferred()
        return {name: value for name, value in values.items() if name not in NOT_FOR_XGBOOST_TRAIN}

    @classmethod
    def _by_field(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        if given.keys() <= (fields := cls.__dataclass_fields__.keys()):
            return dict(given)
        kept = {name: x for name, x in given.items() if name in fields & {*NOT_FOR_PARAMS, *IGNORED, *FIXED}}
        others = Params._by_own_name({name: x for name, x in given.items() if name not in kept})
        return kept | {AS_IN_XGBOOST.get(name, name): x for name, x in others.items()}

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Parameters.__dataclass_fields__}

    def _inferred(self) -> dict[str, Any]:
        """What takes the place of the estimator's own values, once the labels are known."""
        return {}

    def _params(self, n_features: int, **changes: Any) -> Params:
        check_choice("importance_type", self.importance_type or "gain", IMPORTANCE_TYPES)
        check_choice("unknown_categories", self.unknown_categories or "missing", ("missing", "error"))
        values = {name: value for name, value in self._values().items() if name not in NOT_FOR_PARAMS}
        values |= {name: value for name, value in changes.items() if value is not None}
        if self.feature_types is not None:
            if self.categorical_features is not None:
                raise ValueError("feature_types and categorical_features both name categorical columns; give one")
            kinds = [self.feature_types] * n_features if isinstance(self.feature_types, str) else self.feature_types
            if len(kinds) != n_features:
                raise ValueError(f"feature_types has {len(kinds)} entries, but X has {n_features} features")
            for kind in kinds:
                check_choice("entry of feature_types", kind, ("c", "q", "float", "int", "i"))
            values["categorical_features"] = [kind == "c" for kind in kinds]
        return Params(**values | {"random_state": as_seed(self.random_state)} | self._inferred())


def as_seed(random_state: Any) -> Any:
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(2**31 - 1)
    return random_state.integers(2**31 - 1) if isinstance(random_state, np.random.Generator) else random_state
