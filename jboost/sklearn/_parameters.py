"""The parameters of the estimators that stand in for XGBoost's, which are those of `Params` and a few more."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self, TypeVar

import numpy as np

from jboost._base.pickling import public_in
from jboost._common.errors import check_choice
from jboost._config.params import FIXED, IGNORED, OLD_MAX_CAT_TO_ONEHOT, PENALTIES, Params, old_curvature
from jboost._predict.importance import IMPORTANCE_TYPES
from jboost.sklearn._estimator import Estimator

Class = TypeVar("Class", bound=type["Parameters"])

AS_IN_XGBOOST = {"n_rounds": "n_estimators", "seed": "random_state", "nthread": "n_jobs"}
# These start at the default of `Params`. The others start as None, which stands for that default too.
SHOWS_DEFAULT = {
    *("n_rounds", "learning_rate", "grow_policy", "max_depth", "max_leaves", "num_parallel_tree", "reg_alpha", "gamma"),
    *("subsample", "sampling_method", "colsample_bytree", "colsample_bylevel", "colsample_bynode", "max_bin"),
    *("sparse_absent", "categorical_encoding", "max_cat_threshold"),
}
NOT_FOR_PARAMS = {
    *("importance_type", "unknown_categories", "feature_types", "callbacks", "class_weight", "base_margin_column"),
}
NOT_FOR_XGBOOST_TRAIN = NOT_FOR_PARAMS | {
    *("n_estimators", "early_stopping_rounds", "missing", "sparse_absent", "categorical_features", "feature_weights"),
    *("categorical_encoding", "enable_categorical", "use_label_encoder", "min_child_samples", "path_smooth"),
    *("extra_trees", "sketch_outputs", "leaf_hessian", "linear_tree", "linear_lambda", "exact_hessian"),
}

_SHARED_FIELDS = [
    (AS_IN_XGBOOST.get(name, name), field.type, field.default if name in SHOWS_DEFAULT else None)
    for name, field in Params._fields().items()
    if not name.startswith("_")
]
# Without the namespace, Python 3.11 would put the class in the module `types`.
FieldsOfParams: Any = dataclasses.make_dataclass(
    "FieldsOfParams", _SHARED_FIELDS, namespace={"__module__": __name__}, kw_only=True, eq=False, repr=False
)


def estimator(cls: Class) -> Class:
    """Make a class a dataclass whose `__init__` takes aliases too. Its signature shows only the fields."""
    by_field = dataclasses.dataclass(cls, kw_only=True, eq=False, repr=False).__init__

    @functools.wraps(by_field)
    def __init__(self: Any, /, **parameters: Any) -> None:
        by_field(self, **cls._by_field(parameters))

    cls.__init__ = __init__  # type: ignore[assignment, method-assign]
    return public_in("jboost.sklearn")(cls)


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Parameters(Estimator, FieldsOfParams):
    """An estimator with the parameters of `Params`. It stores each untouched, as scikit-learn demands."""

    missing: float | None = np.nan
    importance_type: Any = "gain"
    unknown_categories: Any = "missing"
    feature_types: Any = None
    callbacks: Any = None
    base_margin_column: str | None = None

    # XGBoost's estimators have these too. Here they have no effect, or only one choice.
    enable_categorical: bool | None = None
    tree_method: str | None = None
    use_label_encoder: bool | None = None
    validate_parameters: bool | None = None
    verbosity: int | None = None

    def set_params(self, **params: Any) -> Self:
        """Set parameters, as everywhere in scikit-learn. An alias sets the parameter that it stands for."""
        return super().set_params(**self._by_field(params))

    def get_xgb_params(self) -> dict[str, Any]:
        """Return the parameters as a dict for `xgboost.train`."""
        return {name: value for name, value in self._values().items() if name not in NOT_FOR_XGBOOST_TRAIN}

    @classmethod
    def _by_field(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Replace aliases by the names of the estimator's fields."""
        if given.keys() <= (fields := cls.__dataclass_fields__.keys()):
            return dict(given)
        kept = {name: x for name, x in given.items() if name in fields & {*NOT_FOR_PARAMS, *IGNORED, *FIXED}}
        others = Params._by_own_name({name: x for name, x in given.items() if name not in kept})
        return kept | {AS_IN_XGBOOST.get(name, name): x for name, x in others.items()}

    def _values(self) -> dict[str, Any]:
        """Collect the parameters as a fit takes them, with a number as the seed."""
        values = {name: getattr(self, name) for name in Parameters.__dataclass_fields__}
        return values | {"random_state": as_seed(self.random_state)} | self._inferred()

    def _inferred(self) -> dict[str, Any]:
        """Return the parameters that override the estimator's own, such as those that follow from the labels."""
        return {}

    def _params(self, n_features: int, **overrides: Any) -> Params:
        """Make the `Params` for a fit on so many features. Those of the `overrides` that are not None take priority."""
        check_choice("importance_type", self.importance_type or "gain", IMPORTANCE_TYPES)
        check_choice("unknown_categories", self.unknown_categories or "missing", ("missing", "error"))
        values = {name: value for name, value in self._values().items() if name not in NOT_FOR_PARAMS}
        values |= {name: value for name, value in overrides.items() if value is not None}
        if self.feature_types is not None:
            if self.categorical_features is not None:
                raise ValueError("feature_types and categorical_features both name categorical columns; give one")
            kinds = [self.feature_types] * n_features if isinstance(self.feature_types, str) else self.feature_types
            if len(kinds) != n_features:
                raise ValueError(f"feature_types has {len(kinds)} entries, but X has {n_features} features")
            for kind in kinds:
                check_choice("entry of feature_types", kind, ("c", "q", "float", "int", "i"))
            values["categorical_features"] = [kind == "c" for kind in kinds]
        return Params(**values)

    def _migrated(self, version: int, state: dict[str, Any]) -> dict[str, Any]:
        """Keep the defaults of an old pickle. Before version 2, the float 1.0 stood for an unset penalty."""
        if version >= 2:
            return state
        unset = [name for name in PENALTIES if isinstance(x := state[name], float) and x == 1]
        limit = {"max_cat_to_onehot": state["max_cat_to_onehot"] or OLD_MAX_CAT_TO_ONEHOT}
        return state | dict.fromkeys(unset) | limit | old_curvature(state["objective"])


def as_seed(random_state: Any) -> Any:
    """Draw a seed from one of NumPy's random generators. Any other value comes back as it is."""
    if isinstance(random_state, np.random.RandomState):
        return random_state.randint(2**31 - 1)
    return random_state.integers(2**31 - 1) if isinstance(random_state, np.random.Generator) else random_state
