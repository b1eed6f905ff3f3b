"""`Params`, which holds the hyperparameters of a fit under XGBoost's names."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost import metrics, objectives
from jboost._base import translation
from jboost._base.columns import NumberByColumn, in_column_order, parse_interactions, parse_monotone, position_of
from jboost._base.combinations import FULL_HESSIAN, STATISTICS, refuse_conflicts
from jboost._base.pickling import public_in
from jboost._base.settings import (
    ByOutput,
    Choice,
    Count,
    Flag,
    Kind,
    Number,
    PerOutput,
    PerRound,
    Rate,
    Static,
    UpTo,
    as_float32,
    setting,
    show_fields,
)
from jboost._columns.schema import Schema
from jboost._common.errors import warn
from jboost._config.device import parse_device
from jboost._data.options import TableOptions
from jboost._jax.transforms import is_traced
from jboost.objectives import Objective
from jboost.objectives._custom import Custom
from jboost.objectives._quantile import RefitsLeaves
from jboost.objectives._registry import class_named, current_name
from jboost.objectives._regression import HasTwoHessians

Scalar = float | Array

PENALTIES = ("reg_lambda", "min_child_weight")  # each is 1 unless given, or less for a custom loss of small scale
OLD_MAX_CAT_TO_ONEHOT = 4  # the default before 0.3
FRACTION = Number(0, 1, "(]")

# These parameters only steer the internals of XGBoost or LightGBM.
IGNORED = {
    *("gpu_id", "n_gpus", "predictor", "verbosity", "silent", "enable_categorical", "validate_parameters"),
    *("use_label_encoder", "max_cached_hist_node", "verbose", "force_col_wise", "force_row_wise", "deterministic"),
    "disable_default_eval_metric",
}
# For these parameters jboost has only one choice, which may be spelt in these ways.
FIXED = {
    "tree_method": ("hist", "gpu_hist", "auto"),
    "boosting": ("gbdt", "gbrt"),
    "boosting_type": ("gbdt", "gbrt"),
    "process_type": ("default",),
}


class _ObjectiveKind(Kind):
    """The kind of `objective`: a static name, an `Objective`, or a function that returns gradients and Hessians."""

    leaf_type = Objective

    def clean(self, name: str, value: Any) -> Any:
        if callable(value) and not isinstance(value, type):
            return objectives.from_gradients(value)
        if not isinstance(value, str | Objective):
            raise TypeError(f"objective must be a name, a function or a jboost.objectives.Objective, but is {value!r}")
        return current_name(value) if isinstance(value, str) else value


class _Metrics(Kind):
    """The kind of `eval_metric`: one or several names, `Metric`s or functions, kept as a tuple of `Metric`s."""

    leaf_type = tuple

    def clean(self, name: str, value: Any) -> Any:
        def one(item: Any) -> metrics.Metric:
            if isinstance(item, metrics.Metric):
                return item
            return metrics.from_function(item) if callable(item) else metrics.get(item)

        if isinstance(value, set | frozenset):  # its order changes from run to run, and the last metric stops a fit
            value = sorted(map(one, value), key=lambda metric: metric.label)
        return tuple(map(one, value if isinstance(value, list | tuple) else [value])) or None


class _Seed(Count):
    """The kind of `seed`. Unlike other whole numbers it sizes no array, so it may be traced."""

    def clean(self, name: str, value: Any) -> Any:
        if is_traced(value) and not isinstance(value, UpTo):
            if not np.issubdtype(value.dtype, np.integer):
                raise TypeError(f"{name} must be a whole number, but has type {value.dtype}")
            value = UpTo(value, 0)
        if isinstance(value, int | np.integer):
            value = (int(value) + 2**31) % 2**32 - 2**31
        value = super().clean(name, value)
        return UpTo(value.value, self.high) if isinstance(value, UpTo) else value


class _Depth(Count):
    """The kind of `max_depth`, which also takes LightGBM's -1 for no limit."""

    def clean(self, name: str, value: Any) -> Any:
        return super().clean(name, 0 if isinstance(value, int | np.integer) and value == -1 else value)


class _Booster(Choice):
    """The kind of `booster`, which explains why XGBoost's third choice is missing."""

    def clean(self, name: str, value: Any) -> Any:
        if value == "gblinear":
            raise ValueError("booster='gblinear' is not supported: jboost has only trees. Their leaves may be linear.")
        return super().clean(name, value)


def _of_objective(kind: Kind, unused: tuple[float, ...] = ()) -> Any:
    """Declare a parameter that is passed on to the objective. Its `unused` values give no warning with any other."""
    return dataclasses.field(default=None, metadata={"kind": kind, "aliases": (), "unused": unused})


@public_in("jboost")
class Params(TableOptions):
    """The parameters of a fit: an immutable pytree, with XGBoost's names, aliases and defaults.

    Numbers that set no shape are leaves, so they can be traced, batched and differentiated, and changing one never
    recompiles. The rest is static. The manual's page "Parameters" describes each. All are keywords, and `None` stands
    for the default.

    Examples:
        >>> params = jboost.Params(max_depth=4, eta=0.1)
        >>> params.replace(max_depth=2)
        Params(learning_rate=0.1, max_depth=2)
    """

    objective: str | Objective = setting(_ObjectiveKind(), default="reg:squarederror")
    n_rounds: int | UpTo = setting(Count(1, sweepable=True), "n_estimators", "num_boost_round", default=100)
    learning_rate: Scalar | PerRound | PerOutput | Callable[[Array], Array] = setting(Rate(0), "eta", default=0.3)
    base_score: Scalar | None = setting(Number(max_dims=1))
    seed: int | UpTo = setting(_Seed(-(2**31), sweepable=True), "random_state", default=0)

    grow_policy: str = setting(Choice("depthwise", "lossguide", "symmetric"), default="depthwise")
    max_depth: int | UpTo = setting(_Depth(sweepable=True), default=6)
    max_leaves: int | UpTo = setting(Count(sweepable=True), default=0)
    num_parallel_tree: int = setting(Count(1), default=1)

    reg_lambda: Scalar | PerOutput | None = setting(ByOutput(0), "lambda")
    reg_alpha: Scalar = setting(Number(0), "alpha", default=0.0)
    gamma: Scalar = setting(Number(0), "min_split_loss", default=0.0)
    min_child_weight: Scalar | None = setting(Number(0))
    min_child_samples: Scalar | None = setting(Number(0))
    max_delta_step: Scalar | None = setting(Number(0))
    path_smooth: Scalar | None = setting(Number(0))
    extra_trees: bool = setting(Flag(), default=False)

    multi_strategy: str = setting(Choice("one_output_per_tree", "multi_output_tree"), default="one_output_per_tree")
    sketch_outputs: int | None = setting(Count(1))
    leaf_hessian: str = setting(Choice("diagonal", "full"), default="diagonal")
    linear_tree: bool = setting(Flag(), default=False)
    linear_lambda: Scalar = setting(Number(0), default=0.0)

    booster: str = setting(_Booster("gbtree", "dart"), default="gbtree")
    rate_drop: Scalar | None = setting(Number(0, 1))
    skip_drop: Scalar = setting(Number(0, 1), default=0.0)
    one_drop: bool = setting(Flag(), default=False)
    sample_type: str = setting(Choice("uniform", "weighted"), default="uniform")
    normalize_type: str = setting(Choice("tree", "forest"), default="tree")

    subsample: Scalar = setting(FRACTION, default=1.0)
    sampling_method: str = setting(Choice("uniform", "gradient_based"), default="uniform")
    feature_weights: Array | None = setting(NumberByColumn(0, max_dims=1))
    colsample_bytree: Scalar = setting(FRACTION, default=1.0)
    colsample_bylevel: Scalar = setting(FRACTION, default=1.0)
    colsample_bynode: Scalar = setting(FRACTION, default=1.0)

    max_cat_to_onehot: int | None = setting(Count(1, 2**32 - 1))  # XGBoost's configurations hold that for no limit
    max_cat_threshold: int = setting(Count(1), default=64)

    monotone_constraints: Any = setting(Static(parse_monotone))
    interaction_constraints: Any = setting(Static(parse_interactions))

    eval_metric: Any = setting(_Metrics())
    early_stopping_rounds: int | UpTo | None = setting(Count(sweepable=True))

    device: str | None = setting(Static(parse_device))
    nthread: int | None = setting(Count(-(2**31)), "n_jobs")

    num_class: int | None = _of_objective(Count(), unused=(0, 1))
    scale_pos_weight: Scalar | None = _of_objective(Number(0), unused=(1,))
    tweedie_variance_power: Scalar | None = _of_objective(Number())
    huber_slope: Scalar | None = _of_objective(Number())
    exact_hessian: bool | None = _of_objective(Flag(), unused=(0,))
    quantile_alpha: Scalar | None = _of_objective(Number(max_dims=1))
    expectile_alpha: Scalar | None = _of_objective(Number(max_dims=1))
    aft_loss_distribution: str | None = _of_objective(Kind())
    aft_loss_distribution_scale: Scalar | None = _of_objective(Number())
    lambdarank_pair_method: str | None = _of_objective(Kind())
    lambdarank_num_pair_per_sample: int | None = _of_objective(Count())
    lambdarank_normalization: bool | None = _of_objective(Flag())
    lambdarank_score_normalization: bool | None = _of_objective(Flag())
    lambdarank_unbiased: bool | None = _of_objective(Flag(), unused=(0,))
    lambdarank_bias_norm: Scalar | None = _of_objective(Number(0))
    ndcg_exp_gain: bool | None = _of_objective(Flag())

    # Whether reg_lambda and min_child_weight follow the scale of a custom loss, even though they are given.
    _has_relative_penalties: bool = setting(Flag(), default=False)

    if not TYPE_CHECKING:  # type checkers take the fields as the arguments

        def __init__(self, /, **values: Any) -> None:
            super().__init__(**values)
            if swept := self._swept():
                vars(self).update(vars(self._batched(_batch_shape_of(next(iter(swept.values()))), swept)))

    def replace(self, /, **changes: Any) -> Self:
        """Return a copy with some parameters changed.

        Args:
            **changes: New values, under any of their names. `None` restores a default.

        Returns:
            The copy, checked as new parameters are.
        """
        changes = self._by_own_name(changes)
        if not self._batch_shape:
            return super().replace(**changes)
        given = {k: self._fields()[k].default if v is None else self._kind(k).clean(k, v) for k, v in changes.items()}
        kept = {name: value for name, value in self._values().items() if name not in given}
        changed = self._unchecked(kept | given)
        return changed._batched(self._batch_shape, kept | changed._swept())

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        """Read a dict of XGBoost's, LightGBM's or CatBoost's parameters. Some that only steer internals are ignored.

        Args:
            values: The parameters by name or alias. Numbers may be text, as in XGBoost's configurations.

        Returns:
            The parameters.
        """
        return cls(**values)

    @classmethod
    @functools.cache
    def _own_names(cls) -> dict[str, str]:
        return super()._own_names() | translation.aliases("parameter")

    @classmethod
    def _by_own_name(cls, values: dict[str, Any]) -> dict[str, Any]:
        for name in values:
            translation.translate("parameter", name)  # this raises for a name without an alias
        if values.get("drop_rate") is not None and values.get("booster") != "dart":
            raise ValueError(
                "drop_rate is LightGBM's, where it does nothing unless DART is asked for. For DART, add "
                "booster='dart', or write rate_drop. Otherwise leave it out."
            )
        for name, allowed in FIXED.items():
            if name.startswith("boosting") and values.get(name) == "dart":
                raise ValueError(
                    f"{name}='dart' is LightGBM's. Write booster='dart' and rate_drop, which is 0 unless given."
                )
            if values.get(name) is not None and str(values[name]).lower() not in allowed:
                raise ValueError(f"{name}={values[name]!r} is not supported: jboost has only {name}={allowed[0]}")
        return super()._by_own_name({k: v for k, v in values.items() if k not in IGNORED and k not in FIXED})

    def _migrated(self, version: int, state: dict[str, Any]) -> dict[str, Any]:
        if version >= 2:
            return state
        settings = state["settings"] | old_curvature(state["settings"]["objective"])
        # Penalties that were not given were 1. In 0.2, a flag noted that either was given, which then fixed both.
        ones = [name for name in PENALTIES if not isinstance(x := settings[name], PerOutput) and np.all(x == 1)]
        if len(ones) == 2:
            were_given = not np.all(settings.get("_default_penalties", True))
        else:
            were_given = not isinstance(settings["objective"], str) and settings["objective"]._is_users
        return state | {"settings": settings if were_given else settings | dict.fromkeys(ones)}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        if self._batch_shape and (added := self._fields().keys() - state["settings"].keys()):
            kept = {name: value for name, value in self._values().items() if name not in added}
            vars(self).update(vars(self._batched(self._batch_shape, kept)))

    @property
    def _batch_shape(self) -> tuple[int, ...]:
        """The shape of a sweep. If one leaf is batched then all are, so that `vmap` can take the whole."""
        return jnp.shape(self.gamma)

    def _swept(self) -> dict[str, Any]:
        """Return the parameters that hold several values where a single fit takes one."""
        batched = {name: value for name, value in self._values().items() if _batch_shape_of(value)}
        return {name: value for name, value in batched.items() if getattr(self._kind(name), "max_dims", 0) == 0}

    def _batched(self, batch_shape: tuple[int, ...], swept: dict[str, Any]) -> Self:
        """Repeat the parameters for each member of a sweep, except those in `swept`, which are batched already."""

        def repeated(x: Any) -> Any:
            return (jnp if is_traced(x) else np).broadcast_to(x, batch_shape + np.shape(x))

        values = self._values()
        for name, value in values.items():
            if name not in swept and name in self._structure.leaves:
                values[name] = jax.tree.map(repeated, as_float32(value))
        result = self._unchecked(values | swept)
        for name, value in result._swept().items():
            if (own := _batch_shape_of(value)) != batch_shape:
                raise ValueError(f"{name} has the batch shape {own}, but others have {batch_shape}. Use jboost.grid.")
        result._check_together()
        return result

    def _check_single(self) -> None:
        """Raise if the parameters are a sweep, which a single fit cannot take."""
        if swept := self._swept():
            varied = [k for k, v in swept.items() if not is_traced(v) and np.ptp(np.asarray(jax.tree.leaves(v)[0]))]
            raise ValueError(
                f"{', '.join(varied) or 'Each parameter'} must be one number in a single fit, but has shape "
                f"{self._batch_shape}. Sweep it with jax.vmap or cross_validate, or give a learning rate for "
                "each round as jboost.PerRound(rates)."
            )

    def _check_together(self) -> None:
        objective = self._objective()
        lacks = ["a diagonal Hessian"] * (not objective._has_full_hessian)
        lacks += ["quantile leaves"] * isinstance(objective, RefitsLeaves)
        refuse_conflicts(*self._features, *lacks, objective=objective.name)
        for name, neutral in OBJECTIVE_SETTINGS.items():
            if (value := getattr(self, name)) is None or name in objective._fields() or is_traced(value):
                continue
            sets_outputs = name == "num_class" and isinstance(objective, Custom) and objective.outputs == value
            if not (sets_outputs or np.isin(value, neutral).all()):
                warn(f"{name} has no effect on the objective {objective.name}")

    @property
    def _features(self) -> list[str]:
        """The features that these parameters ask for, by their names in the table of conflicts."""
        is_used = {
            "scalar leaves": self.multi_strategy != "multi_output_tree",
            "sketch_outputs": self.sketch_outputs,
            FULL_HESSIAN: self.leaf_hessian == "full",
            "linear_tree": self.linear_tree,
            "path_smooth": self.path_smooth is not None,
            "monotone_constraints": any(x[1] if isinstance(x, tuple) else x for x in self.monotone_constraints or ()),
            "DART": self.rate_drop is not None or self.one_drop,
            STATISTICS: self.categorical_encoding == "target",
        }
        return [feature for feature, flag in is_used.items() if flag]

    def _objective(self) -> Objective:
        """Make the objective, and pass on to it those of its parameters that are given here."""
        given = self.objective
        kind = class_named(given) if isinstance(given, str) else type(given)
        passed_on = kind._fields().keys() & {*OBJECTIVE_SETTINGS, "max_delta_step"}
        own = {name: value for name in passed_on if (value := getattr(self, name)) is not None}
        if isinstance(given, Custom) and given.outputs is None and (self.num_class or 0) > 1:
            own["outputs"] = self.num_class
        return kind(**own) if isinstance(given, str) else given.replace(**own) if own else given

    def _monotone_columns(self, schema: Schema) -> dict[int, int]:
        given = self.monotone_constraints or ()
        if len(given) > schema.n_features:
            raise ValueError(f"monotone_constraints has {len(given)} entries, but X has {schema.n_features} features")
        directions = {}
        for position, item in enumerate(given):
            if isinstance(item, tuple) and item[1]:
                directions[position_of("monotone_constraints", item[0], schema.n_features, schema.names)] = item[1]
            elif item in (-1, 1):
                directions[position] = item
        return directions

    def _feature_weights(self, schema: Schema) -> Any:
        """Return `feature_weights` in the order of the table's columns, or None."""
        weights = self.feature_weights
        return None if weights is None else in_column_order("feature_weights", weights, schema.n_features, schema.names)

    def _of_model(self) -> Self:
        """Reset the seed, which may come as a key instead, and the parameters that do not affect the model."""
        return self.replace(seed=0, device=None, nthread=None, _release=None)

    def _as_in_release(self, release: int) -> Self:
        """Return these parameters with the rules and the defaults of a release before 0.3."""
        limit = self.max_cat_to_onehot or OLD_MAX_CAT_TO_ONEHOT
        curvature = {"exact_hessian": True} if isinstance(self._objective(), HasTwoHessians) else {}
        return self.replace(_release=release, max_cat_to_onehot=limit, **curvature)

    def _for_labels(self, y: Any) -> Self:
        """Tell a custom objective the form of the labels, which may be a dict of arrays."""
        if isinstance(self.objective, str) or (objective := self.objective._for_labels(y)) is self.objective:
            return self
        return self._unchecked(self._values() | {"objective": objective})


OBJECTIVE_SETTINGS = {name: f.metadata["unused"] for name, f in Params._fields().items() if "unused" in f.metadata}

show_fields(Params.__init__, Params)
show_fields(Params.replace, Params, default=...)


def old_curvature(objective: Any) -> dict[str, bool]:
    """Return the parameter that keeps the Hessian that an objective had before 0.3, if it is given by name."""
    has_changed = isinstance(objective, str) and objective in ("reg:gamma", "gamma", "reg:pseudohubererror")
    return {"exact_hessian": True} if has_changed else {}


def _batch_shape_of(value: Any) -> tuple[int, ...]:
    return getattr(value.value if isinstance(value, UpTo) else value, "shape", ())


def as_params(params: Params | Mapping[str, Any]) -> Params:
    if isinstance(params, Mapping):
        return Params.from_dict(params)
    if not isinstance(params, Params):
        raise TypeError(f"params must be a jboost.Params or a dict, but is a {type(params).__name__}")
    return params
