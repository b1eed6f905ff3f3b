"""Objectives by name."""

from typing import Any, TypeVar

from jboost._errors import check_choice
from jboost.objectives._base import Objective

Class = TypeVar("Class", bound=type[Objective])

_BY_NAME: dict[str, type[Objective]] = {}


def register(objective: Class) -> Class:
    """Makes an `Objective` subclass available under its `name`. Works as a class decorator."""
    if objective.name in _BY_NAME:
        raise ValueError(f"An objective named {objective.name!r} is registered already")
    _BY_NAME[objective.name] = objective
    return objective


def get(name: str, /, **parameters: Any) -> Objective:
    """The objective of that name, with its parameters set: `get("multi:softprob", num_class=3)`."""
    return class_named(name)(**parameters)


def class_named(name: str) -> type[Objective]:
    check_choice("objective", name, _BY_NAME)
    return _BY_NAME[name]
