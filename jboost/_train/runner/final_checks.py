"""The checks that can be made only after the rounds, on whether they gave a model that is of any use."""

from typing import NamedTuple

import numpy as np

from jboost._common.arrays import AnyArray, array_module
from jboost._jax.checks import Report, check_if, require
from jboost._kernels.grower.growing import Penalties
from jboost._train.config import Config
from jboost._train.runner.early_stopping import worst_score
from jboost._train.runner.state import Carry, Training
from jboost._train.targets import Targets
from jboost.objectives._units import SMALL_UNIT

HUGE = 1e18  # the square of a larger number is near the end of float32


class RootMaxima(NamedTuple):
    """The largest root gain and root cover among a set of trees."""

    gain: AnyArray  # the largest
    cover: AnyArray

    @classmethod
    def of(cls, gain: AnyArray, cover: AnyArray) -> "RootMaxima":
        """Find the largest roots in arrays that have nodes on their last axis."""
        return cls(gain[..., 0].max(), cover[..., 0].max())


def _check_finite(failed_round: AnyArray, targets: Targets) -> Report:
    xp, start = array_module(targets), "Gradients or leaf values became NaN or infinite in round {value}"
    largest = xp.where(xp.isfinite(targets.labels), abs(targets.labels), 0).max()
    largest = largest if targets.weights is None else xp.maximum(largest, 1) * targets.weights.max()
    too_large = f"{start}, because the labels or weights are too large for float32. Scale them down."
    others = f"{start}. Check the objective, or lower learning_rate, or set max_delta_step."
    is_finite = failed_round < 0
    return require(is_finite | (largest < HUGE), failed_round, too_large) + require(is_finite, failed_round, others)


def _check_best_score(score: AnyArray, config: Config, has_ended: AnyArray) -> Report:
    if not config.metrics:
        return Report()
    metric = config.metrics[-1]
    is_number = score > worst_score(config) if metric.maximize else score < worst_score(config)
    message = (
        f"The metric {metric.label} was NaN or infinite in every round, so none is the best. Check the held-out "
        "rows: auc, for one, needs both classes among them."
    )
    return require(is_number | (config.patience == 0) | ~has_ended, score, message)


def _check_weights_can_split(roots: RootMaxima, targets: Targets, config: Config, has_ended: AnyArray) -> Report:
    """Check that, if no tree split, the cause was not weights that are far below 1."""
    if (weights := targets.weights) is None:
        return Report()
    needed = 2 * Penalties.unstack(config.rules.penalties).min_hess
    mean = weights.sum() / (weights > 0).sum().astype(np.float32)
    message = (
        "The weights are so small, {value} on average, that no split can pass min_child_weight. Scale sample_weight to "
        "a mean of 1, or lower min_child_weight and reg_lambda."
    )
    is_starved = (roots.gain == 0) & (roots.cover < needed) & (roots.cover >= needed * mean) & (mean <= 0.5)
    return require(~(is_starved & has_ended), mean, message)


def _check_hessians_can_split(roots: RootMaxima, targets: Targets, config: Config, has_ended: AnyArray) -> Report:
    """Check that, if no tree split, the cause was not a user's objective whose Hessians are tiny."""
    if config.relative_penalties is None:
        return Report()
    needed = 2 * Penalties.unstack(config.rules.penalties).min_hess
    mean = roots.cover / (targets.layout.rows if targets.weights is None else targets.weights.sum())
    message = (
        "The objective's Hessians are so small, {value} on average, that no split can pass min_child_weight. Scale the "
        "loss up, or lower min_child_weight and reg_lambda. If the loss is flat in places, raise its min_hessian."
    )
    return require(~((roots.gain == 0) & (roots.cover < needed) & (mean < SMALL_UNIT) & has_ended), mean, message)


def final_checks(training: Training, carry: Carry, roots: RootMaxima, has_ended: AnyArray = np.True_) -> Report:
    """Check that one member's rounds gave a model that is of any use."""
    config, targets = training.config, training.targets
    return (
        check_if(carry.failed_round >= 0, lambda: _check_finite(carry.failed_round, targets))
        + _check_best_score(carry.best.score, config, has_ended)
        + check_if(roots.gain == 0, lambda: _check_weights_can_split(roots, targets, config, has_ended))
        + check_if(roots.gain == 0, lambda: _check_hessians_can_split(roots, targets, config, has_ended))
    )
