"""Finds metrics by name, and registers those that users write."""

import re
from typing import Any

from jboost._base.extensible import Class, add_to
from jboost._base.translation import translate
from jboost._common.errors import check_choice
from jboost.metrics._base import Metric

_BY_NAME = Metric._registry


def register(metric: Class) -> Class:
    """Make a `Metric` subclass available under its `name`. This works as a class decorator.

    Args:
        metric: The class.

    Returns:
        The same class.

    Examples:
        >>> @jboost.metrics.register
        ... class Cubed(jboost.metrics.Metric):
        ...     name = "cubed"
        ...
        ...     def row_scores(self, preds, labels):
        ...         return abs(preds - labels) ** 3
        >>> float(jboost.metrics.get("cubed")([2.0], [0.0]))
        8.0
    """
    return add_to(_BY_NAME, metric, Metric)


def get(name: str, /, **parameters: Any) -> Metric:
    """Make the metric that has this name, with its parameters set.

    Args:
        name: The metric's name in XGBoost, which may have a suffix, as "ndcg@10-" does, or one that was registered.
        **parameters: The metric's own parameters, such as `huber_slope`.

    Returns:
        A metric for `eval_metric`, which can also be called by itself.

    Examples:
        >>> float(jboost.metrics.get("error@0.7")([0.6, 0.9], [1, 1]))
        0.5
    """
    stem = name
    if isinstance(name, str) and name not in _BY_NAME:
        stem = re.sub(r"@.*|-$", "", name := translate("metric", name))
    check_choice("metric", stem, _BY_NAME)
    return _BY_NAME[stem](**_BY_NAME[stem]._parse_suffix(name[len(stem) :]), **parameters)
