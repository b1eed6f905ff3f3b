"""Metrics by name."""

import re
from typing import Any, TypeVar

from jboost._base.errors import check_choice
from jboost._base.extensible import add_to
from jboost.metrics._base import Metric

Class = TypeVar("Class", bound=type[Metric])

_BY_NAME: dict[str, type[Metric]] = {}


def register(metric: Class) -> Class:
    """Makes a `Metric` subclass available under its `name`. Works as a class decorator."""
    return add_to(_BY_NAME, metric, Metric)


def get(name: str, /, **parameters: Any) -> Metric:
    """The metric of that name, which may have one of XGBoost's suffixes: `get("ndcg@10-")`."""
    stem = re.sub(r"@.*|-$", "", name) if isinstance(name, str) and name not in _BY_NAME else name
    check_choice("metric", stem, _BY_NAME)
    return _BY_NAME[stem](**_BY_NAME[stem]._parse_suffix(name[len(stem) :]), **parameters)
