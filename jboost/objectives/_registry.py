"""Finds objectives by name, and registers those that users write."""

from typing import Any, TypeVar

from jboost._base import lightgbm_names
from jboost._base.extensible import add_to
from jboost._common.errors import check_choice, warn
from jboost.objectives._base import Objective, TaskName

Class = TypeVar("Class", bound=type[Objective])

_BY_NAME = Objective._registry
_RENAMED = {"reg:linear": "reg:squarederror"}


def register(objective: Class) -> Class:
    """Make an `Objective` subclass available under its `name`. This works as a class decorator.

    Args:
        objective: The class.

    Returns:
        The same class.

    Examples:
        >>> @jboost.objectives.register
        ... class Squared(jboost.objectives.Objective):
        ...     name = "my:squared"
        ...
        ...     def row_gradients(self, margins, labels):
        ...         return margins - labels, jnp.ones_like(margins)
        >>> jboost.Params(objective="my:squared")
        Params(objective='my:squared')
    """
    return add_to(_BY_NAME, objective, Objective)


def get(name: str, /, **parameters: Any) -> Objective:
    """Make the objective that has this name, with its parameters set.

    Args:
        name: The objective's name in XGBoost, or one that was registered.
        **parameters: The objective's own parameters, such as `num_class`.

    Returns:
        An objective for `Params`.

    Examples:
        >>> jboost.objectives.get("multi:softprob", num_class=3).n_outputs((10,))
        3
    """
    return class_named(current_name(name))(**parameters)


def current_name(name: str) -> str:
    """Translate LightGBM's name of an objective, or one that XGBoost has replaced. The second kind gives a warning."""
    if name not in _BY_NAME:
        lightgbm_names.refuse_with_translation("objective", name)
        name = lightgbm_names.OBJECTIVES.get(name, name)
    if name in _RENAMED:
        warn(f"The objective {name} is now called {_RENAMED[name]}", FutureWarning)
    return _RENAMED.get(name, name)


def class_named(name: str) -> type[Objective]:
    name = _RENAMED.get(name, name)
    check_choice("objective", name, _BY_NAME)
    return _BY_NAME[name]


def task_of(objective: Any) -> TaskName:
    """Return the task of an objective as a user gives it: a current name, an `Objective` or a plain function."""
    return getattr(class_named(objective) if isinstance(objective, str) else objective, "_task", "regression")
