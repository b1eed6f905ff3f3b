"""Finds the margins before the first round. The same programs check the labels, since they read them anyway."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._data.arrays import by_output, by_row
from jboost._jax.checks import Report, require
from jboost._kernels.backend import Backend
from jboost._model.margins import add_intercept
from jboost._programs.program import Program
from jboost._train.evaluation import Evaluation
from jboost._train.runner.members import Fold, Members
from jboost._train.runner.state import Training
from jboost._train.targets import Targets
from jboost.metrics import Metric
from jboost.objectives import Objective
from jboost.objectives._from_loss import MIN_HESSIAN


class FirstMargins(NamedTuple):
    """The margins of one table before any tree, and the checks on its labels."""

    sums: Any  # float32[outputs, rows]: zeros, for no trees
    intercept: Any  # float32[outputs], or None for an evaluation set
    report: Report


@Program
def first_margins(
    objective: Objective,
    base_score: Array | None,
    targets: Targets,
    members: Members,
    *,
    outputs: int,
    from_labels: bool,
    backend: Backend,
) -> FirstMargins:
    """Check the training rows, and find each member's intercept: its `base_score`, or else one `from_labels`."""

    def of_member(hyperparameters: Any, fold: Fold | None) -> FirstMargins:
        objective, base_score = lax.optimization_barrier(hyperparameters)  # a constant would round differently
        own = targets if fold is None else targets.times(fold.train)
        report, intercept = own.report(objective), jnp.zeros(outputs, jnp.float32)
        if own.base_margin is None and base_score is not None:
            if base_score.shape not in ((), (1,), (outputs,)):
                raise ValueError(
                    f"base_score has shape {base_score.shape}, but must be one number, "
                    f"or one for each of {outputs} outputs"
                )
            scores = jnp.broadcast_to(base_score, (outputs,))
            intercept = objective.link(scores)
            message = f"base_score must be a prediction that {objective.name} can make, but is {{value}}"
            report += require(jnp.isfinite(intercept), scores, message)
        elif own.base_margin is None and from_labels:
            intercept = jnp.broadcast_to(own.intercept(objective), (outputs,))
        if objective._is_users:
            report += _check_curvature(objective, own, intercept, backend)
        return FirstMargins(_no_sums(own, outputs), *own.layout.replicate((intercept, report)))

    return members.map(of_member, (objective, base_score))


@Program
def first_margins_of_set(
    objective: Objective,
    metrics: tuple[Metric, ...],
    evaluation: Evaluation,
    members: Members,
    *,
    outputs: int,
    backend: Backend,
) -> FirstMargins:
    """Check an evaluation set's rows for each member. One side of a fold has no sums of its own."""

    def of_member(functions: Any, fold: Fold | None) -> FirstMargins:
        report = evaluation.targets.layout.replicate(evaluation.in_fold(fold).report(*functions))
        return FirstMargins(None if evaluation.side else _no_sums(evaluation.targets, outputs), None, report)

    return members.map(of_member, (objective, metrics))


def _no_sums(targets: Targets, outputs: int) -> Array:
    return targets.layout.keep_sharded(jnp.zeros((outputs, targets.layout.capacity), jnp.float32), axis=1)


@Program
def row_margins(sums: Array, intercept: Array, base_margin: Array | None, *, backend: Backend) -> Array:
    return by_row(add_intercept(sums, intercept, base_margin))


def _check_curvature(objective: Objective, targets: Targets, intercept: Array, backend: Backend) -> Report:
    """Check that a user's loss has a second derivative somewhere. Without one, a leaf's Newton step has no size."""
    margins = by_row(add_intercept(_no_sums(targets, len(intercept)), intercept, targets.base_margin))
    grad, hess, _ = lax.stop_gradient(targets.bind_gradients(objective, backend)(margins, None, None))
    weights = jnp.ones(len(margins), jnp.float32) if (given := targets.real_weights) is None else given
    is_flat = (by_output(hess) <= 0) | (by_output(hess) == MIN_HESSIAN * lax.stop_gradient(weights)[None])
    message = (
        "The objective has no curvature: its Hessian is 0 in every row. Give from_loss min_hessian=1, or return "
        'Hessians of 1 from your own function. "reg:absoluteerror" and "reg:quantileerror" are built in.'
    )
    return require(~is_flat.all(axis=1) | ~(abs(by_output(grad)) > 0).any(axis=1), 0, message)


@Program
def check_direction(training: Training, *, backend: Backend) -> Report:
    """Check that the metric which early stopping minimises by default does not rise as predictions improve."""
    return training.map(functools.partial(_check_direction, backend=backend), None)


def _check_direction(training: Training, _: None, backend: Backend) -> Report:
    config, targets, intercept = lax.stop_gradient((training.config, training.sets[-1].targets, training.intercept))
    objective, metric = config.objective, config.metrics[-1]
    margins = by_row(add_intercept(_no_sums(targets, len(intercept)), intercept, targets.base_margin))
    gradients, score = targets.bind_gradients(objective, backend), targets.bind_metric(metric, objective, backend)
    grad, hess = gradients(margins, jax.random.key(0), objective._first_biases())[:2]
    step = jnp.clip(-0.5 * grad / jnp.maximum(jnp.maximum(hess, hess.mean(axis=0, keepdims=True)), 1e-30), -1, 1)
    worse, start, better = lax.map(score, jnp.stack([margins - step, margins, margins + step]))
    message = (
        f"The metric {metric.label} rises as predictions improve, but early stopping would minimise it. Pass "
        "jboost.metrics.from_function(function, maximize=True), or set maximize in its class."
    )
    return targets.layout.replicate(require(~((better > worse) & (better >= start) & (start >= worse)), 0, message))
