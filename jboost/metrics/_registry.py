"""Metrics by name."""

import re
from typing import Any, TypeVar

from jboost._base import lightgbm_names
from jboost._base.extensible import add_to
from jboost._common.errors import check_choice
from jboost.metrics._base import Metric

Class = TypeVar("Class", bound=type[Metric])

_BY_NAME: dict[str, type[Metric]] = {}


def register(metric: Class) -> Class:
    """Makes a `Metric` subclass available under its `name`. Works as a class decorator.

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
    """The metric of that name, with its parameters set.

    Args:
        name: As in XGBoost, with a suffix such as that of "ndcg@10-" if it takes one. Or as registered.
        **parameters: Those that this metric takes.

    Returns:
        A metric for `eval_metric`, which can also be called by itself.

    Examples:
        >>> float(jboost.metrics.get("error@0.7")([0.6, 0.9], [1, 1]))
        0.5
    """
    if isinstance(name, str) and name not in _BY_NAME:
        lightgbm_names.refuse_with_translation("metric", name)
        name = lightgbm_names.METRICS.get(name, name)
    stem = re.sub(r"@.*|-$", "", name) if isinstance(name, str) and name not in _BY_NAME else name
    check_choice("metric", stem, _BY_NAME)
    return _BY_NAME[stem](**_BY_NAME[stem]._parse_suffix(name[len(stem) :]), **parameters)
