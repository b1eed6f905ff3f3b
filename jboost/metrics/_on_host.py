"""Calls a user's metric of `(y_true, y_pred)` with NumPy's arrays, as XGBoost's and LightGBM's estimators do."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jboost._base.extensible import Closure
from jboost._base.labels_first import parameters_of, weight_parameter


class NamedScore(NamedTuple):
    """What a metric in LightGBM's form returns, alone or in a list."""

    name: str
    value: float
    is_higher_better: bool


def named_scores(result: Any) -> list[NamedScore]:
    """Read the result of a metric in LightGBM's form. A result in any other form gives an empty list."""
    items = result if isinstance(result, list) else [result]
    is_named = all(isinstance(item, tuple) and len(item) == 3 and isinstance(item[0], str) for item in items)
    return [NamedScore(*item) for item in items] if is_named else []


def results_of(
    function: Callable[..., Any], preds: np.ndarray, labels: np.ndarray, weights: Any, qid: Any
) -> Iterator[tuple[Any, float]]:
    """Call a metric without the rows of weight 0, and yield each result with its weight.

    Queries are scored one by one, unless the function has a parameter for them.
    """
    weights = np.ones(len(preds), np.float32) if weights is None else weights
    rows = np.flatnonzero(weights > 0)
    parameters = parameters_of(function)
    if qid is not None and "qid" not in parameters:
        rows = rows[np.argsort(qid[rows], kind="stable")]
    preds, labels, qid, weights = jax.tree.map(lambda x: x[rows], (preds, labels, qid, weights))
    keywords = {"qid": qid} if "qid" in parameters else {}
    if "group" in parameters:  # LightGBM's lengths of consecutive queries
        keywords["group"] = None if qid is None else np.unique(qid, return_counts=True)[1]
    if qid is not None and not keywords:
        for query in np.split(np.arange(len(qid)), np.flatnonzero(np.diff(qid)) + 1):
            yield function(labels[query], preds[query]) if len(query) > 1 else 1.0, weights[query[0]]
        return
    if (name := weight_parameter(function)) is not None:
        keywords[name] = weights
    elif (weights != 1).any():
        raise TypeError("The rows have weights, so a metric of (y_true, y_pred) needs a parameter sample_weight too")
    yield function(labels, preds, **keywords), 1.0


def score_on_host(title: str, maximize: bool, preds: np.ndarray, closure: Closure, *by_row: Any) -> float:
    """Compute the metric of this title and direction. `by_row` are the labels, the weights and the queries."""
    results, weights = zip(*results_of(closure.function, preds, *by_row))
    return np.average([_value_of(result, title, maximize) for result in results], weights=weights)


def _value_of(result: Any, title: str, maximize: bool) -> float:
    """Take the number from a metric's result. The compiled round has its direction already, so that must agree."""
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], str):
        result = result[1]  # XGBoost's (name, value)
    if not (scores := named_scores(result)):
        if isinstance(result, list | tuple) or np.ndim(result):
            raise ValueError(f"A metric must return a scalar, or (name, value, is_higher_better), but gave {result!r}")
        return result
    score = next((score for score in scores if score.name == title), scores[0])
    if bool(score.is_higher_better) != maximize or (len(scores) > 1 and score.name != title):
        raise ValueError(
            f"The metric {title} returns its name and its direction, but they are needed before it is called. Wrap it "
            f"in jboost.metrics.from_function(..., name={score.name!r}, maximize={bool(score.is_higher_better)})."
        )
    return score.value
