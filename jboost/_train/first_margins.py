"""The margins before the first round. The same programs check the labels, since they read them anyway."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jboost._data.arrays import by_row
from jboost._jax.checks import Report, require
from jboost._kernels.backend import Backend
from jboost._model.margins import add_intercept
from jboost._programs.program import Program
from jboost._train.evaluation import Evaluation
from jboost._train.optimizer import RowOptimizer
from jboost._train.targets import Targets
from jboost.metrics import Metric
from jboost.objectives import Objective


class FirstMargins(NamedTuple):
    sums: Array  # float32[outputs, rows]: zeros, for no trees
    intercept: Any  # float32[outputs], or None for an evaluation set
    report: Report


@Program
def first_margins(
    objective: Objective,
    targets: Targets,
    base_score: Array | None,
    *,
    outputs: int,
    from_labels: bool,
    backend: Backend,
) -> FirstMargins:
    objective, base_score = lax.optimization_barrier((objective, base_score))  # a constant would round differently
    report, intercept = targets.report(objective), jnp.zeros(outputs, jnp.float32)
    if targets.base_margin is None and base_score is not None:
        if base_score.shape not in ((), (1,), (outputs,)):
            raise ValueError(
                f"base_score has shape {base_score.shape}, but must be one number, or one for each of {outputs} outputs"
            )
        scores = jnp.broadcast_to(base_score, (outputs,))
        intercept = objective.link(scores)
        message = f"base_score must be a prediction that {objective.name} can make, but is {{value}}"
        report += require(jnp.isfinite(intercept), scores, message)
    elif targets.base_margin is None and from_labels:
        intercept = jnp.broadcast_to(targets.intercept(objective), (outputs,))
    intercept, report = targets.layout.replicate((intercept, report))
    return FirstMargins(_no_sums(targets, outputs), intercept, report)


@Program
def first_margins_of_set(
    objective: Objective, metrics: tuple[Metric, ...], targets: Targets, *, outputs: int, backend: Backend
) -> FirstMargins:
    report = Evaluation(None, targets).report(objective, metrics)
    return FirstMargins(_no_sums(targets, outputs), None, targets.layout.replicate(report))


def _no_sums(targets: Targets, outputs: int) -> Array:
    return targets.layout.keep_sharded(jnp.zeros((outputs, targets.layout.capacity), jnp.float32), axis=1)


@Program
def first_optimizer(
    sums: Array, intercept: Array, base_margin: Array | None, *, optimizer: Any, backend: Backend
) -> RowOptimizer:
    return RowOptimizer.of(optimizer, by_row(add_intercept(sums, intercept, base_margin)))
