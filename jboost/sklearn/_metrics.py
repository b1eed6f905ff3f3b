"""Asks a metric in LightGBM's form for its name and its direction, which a fit needs before its first round."""

import jax.numpy as jnp
import numpy as np

from jboost._base.labels_first import takes_labels_first
from jboost._config.params import Params
from jboost._distributed.layout import Layout
from jboost._train.evaluation import EvalSet
from jboost._train.targets import read_targets
from jboost.metrics import Metric
from jboost.metrics._custom import FunctionMetric
from jboost.metrics._on_host import named_scores, results_of
from jboost.objectives import Objective


def with_declared_metrics(params: Params, rows: EvalSet) -> Params:
    """Apply `declared_metrics` to each of the parameters' metrics."""
    if not any(map(_may_declare, params.eval_metric or ())):
        return params
    objective = params._for_labels(rows.y)._objective()
    metrics = [found for metric in params.eval_metric for found in declared_metrics(metric, objective, rows)]
    return params.replace(eval_metric=metrics)


def declared_metrics(metric: Metric, objective: Objective, rows: EvalSet) -> list[Metric]:
    """Make a metric of each `(name, value, is_higher_better)` that a function returns. Any other stays as it is.

    The function is called once, on these rows' own labels, since it may refuse made-up ones.
    """
    if not (isinstance(metric, FunctionMetric) and _may_declare(metric)) or objective._label_fields:
        return [metric]
    targets = read_targets(objective, Layout((rows.X.shape[0],)), rows.y, rows.sample_weight, None, rows.qid)
    # Margins that vary, and are positive, suit metrics that take a correlation or a logarithm.
    margins = np.random.default_rng(0).uniform(0.1, 0.9, objective._zero_margins(targets.labels).shape)
    preds = objective._for_metrics(jnp.asarray(margins, jnp.float32))
    arrays = (None if x is None else np.array(x) for x in (preds, targets.labels, targets.weights, targets.qid))
    for result, _ in results_of(metric.closure.function, *arrays):  # type: ignore[arg-type]
        if scores := named_scores(result):
            return [metric.replace(title=score.name, maximize=bool(score.is_higher_better)) for score in scores]
    return [metric]


def _may_declare(metric: Metric) -> bool:
    is_open = isinstance(metric, FunctionMetric) and metric.maximize is None
    return is_open and takes_labels_first(metric.closure.function)  # type: ignore[attr-defined]
