"""Turns a user's `Params` into what the compiled rounds take."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jboost._base.settings import PerOutput, PerRound, value_of
from jboost._columns.schema import Schema
from jboost._common.arrays import AnyArray, static
from jboost._config.params import PENALTIES, Params
from jboost._config.plan import Plan, Rules, TreeCapacity, column_shares, key_data, learning_rates, metrics_of, on_host
from jboost._jax.checks import Report
from jboost._jax.transforms import pytree
from jboost._train.boosters import booster_for
from jboost._train.targets import RowShapes
from jboost.metrics._base import Metric
from jboost.objectives._base import Objective


@pytree
class Config:
    """The hyperparameters of one fit as compiled code takes them. Those that are known now lie on the host."""

    objective: Objective
    metrics: tuple[Metric, ...]
    booster: Any  # a `Booster`
    rules: Rules
    subsample: AnyArray
    column_shares: AnyArray  # float32[3]: colsample_bytree, colsample_bylevel and colsample_bynode
    key: AnyArray  # uint32[2]
    end_round: AnyArray  # int32: one past the last round
    patience: AnyArray  # int32: the rounds that early stopping waits, or 0 for no early stopping
    # bool[2]: whether reg_lambda and min_child_weight follow the unit of a user's objective. None for a built-in one.
    relative_penalties: AnyArray | None
    output_rates: AnyArray | None  # float32[outputs], in the place of the rate of each round
    output_lambdas: AnyArray | None  # float32[outputs], in the place of reg_lambda
    linear_lambda: AnyArray | None
    plan: Plan = static()

    @property
    def runs_users_code(self) -> bool:
        return any(function._is_users for function in (self.objective, *self.metrics))


class Hyperparameters(NamedTuple):
    """One set of parameters, with the user's functions among them marked by what they do now."""

    params: Params
    objective: Objective
    metrics: tuple[Metric, ...]
    key: AnyArray  # uint32[2]
    first_round: AnyArray  # int32: how many rounds `init_model` has
    rates: AnyArray  # float32[rounds]

    @classmethod
    def of(cls, params: Params, key: Any, first_round: Any, rows: RowShapes, sets: Sequence[RowShapes]) -> Self:
        """Read the parameters for training rows and evaluation sets of these shapes."""
        params = on_host(params)
        objective = on_host(params._objective())
        metrics = on_host(metrics_of(params, objective)) if sets else ()
        _check_overrides(objective, metrics)
        objective, metrics = as_now(objective, metrics, rows, sets)
        objective._check_use(rows.labels.shape)
        rates = learning_rates(params, first_round)
        return cls(params, objective, metrics, key_data(params.seed, key), first_round, rates)

    def check(self) -> Report:
        """Check the numbers that were not known when the parameters were made."""
        report = sum((settings._report() for settings in (self.params, self.objective, *self.metrics)), Report())
        if callable(self.params.learning_rate):
            report += Params._kind("learning_rate").check("learning_rate", PerRound(self.rates))
        return report

    def config(self, plan: Plan, tree: TreeCapacity, schema: Schema, feature_capacity: int) -> Config:
        """Make the `Config`. `tree` is the largest tree that the parameters allow, and the plan may have more room."""
        params = self.params
        are_relative = np.array([getattr(params, x) is None or params._has_relative_penalties for x in PENALTIES])
        if params._release < 3:  # one penalty that was given fixed both
            are_relative[:] = are_relative.all()
        return Config(
            objective=self.objective,
            metrics=self.metrics,
            booster=booster_for(params),
            rules=Rules.of(params, self.objective, tree, schema, feature_capacity),
            subsample=params.subsample,
            column_shares=column_shares(params),
            key=self.key,
            end_round=self.first_round + value_of(params.n_rounds),
            patience=value_of(params.early_stopping_rounds or 0),
            relative_penalties=are_relative if self.objective._is_users else None,
            output_rates=_by_output(params, "learning_rate", plan.outputs),
            output_lambdas=_by_output(params, "reg_lambda", plan.outputs),
            linear_lambda=params.linear_lambda if plan.terms else None,
            plan=plan,
        )


def as_now(
    objective: Objective, metrics: tuple[Metric, ...], rows: RowShapes, sets: Sequence[RowShapes]
) -> tuple[Objective, tuple[Metric, ...]]:
    """Mark a user's objective and metrics with what they do now, so that no program of an earlier call runs."""
    objective = objective._as_now(*rows)
    return objective, tuple(metric._as_now(objective, sets) for metric in metrics)


def _by_output(params: Params, name: str, outputs: int) -> AnyArray | None:
    if not isinstance(given := getattr(params, name), PerOutput):
        return None
    if np.shape(given.values) != (outputs,):
        raise ValueError(
            f"{name} must give one number for each of {outputs} outputs, but has shape {np.shape(given.values)}"
        )
    return given.values


def _check_overrides(objective: Objective, metrics: tuple[Metric, ...]) -> None:
    """Refuse a subclass that overrides a public method which a fit never calls."""
    if type(objective).gradients is not Objective.gradients:
        raise TypeError(
            f"{type(objective).__name__} overrides gradients, which a fit does not call. Override row_gradients, or "
            "pass a function of all rows to jboost.objectives.from_gradients."
        )
    for metric in metrics:
        if type(metric).__call__ is not Metric.__call__:
            raise TypeError(
                f"{type(metric).__name__} overrides __call__, which a fit does not call. Override row_scores, or "
                "pass a function of all rows to jboost.metrics.from_function."
            )
