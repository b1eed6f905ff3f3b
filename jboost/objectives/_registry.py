"""Finds objectives by name, and registers those that users write."""

from collections.abc import Sequence
from typing import Any

from jboost._base.extensible import Class, add_to
from jboost._base.translation import translate
from jboost._common.errors import check_choice, warn
from jboost.objectives._base import Objective, TaskName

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
    """Translate another library's name of an objective. One that XGBoost has replaced gives a warning."""
    name = name if name in _BY_NAME else translate("objective", name)
    if name in _RENAMED:
        warn(f"The objective {name} is now called {_RENAMED[name]}", FutureWarning)
    return _RENAMED.get(name, name)


def class_named(name: str) -> type[Objective]:
    name = _RENAMED.get(name, name)
    check_choice("objective", name, _BY_NAME)
    return _BY_NAME[name]


def objective_for_classes(classes: Sequence[Any]) -> str:
    """Name the default objective for these class labels, or raise if there is only one."""
    if len(classes) < 2:
        raise ValueError(f"y must have at least two classes, but has one class, {classes[0]!r}")
    return "binary:logistic" if len(classes) == 2 else "multi:softprob"


def task_of(objective: Any) -> TaskName:
    """Return the task of an objective as a user gives it: a current name, an `Objective` or a plain function."""
    return getattr(class_named(objective) if isinstance(objective, str) else objective, "_task", "regression")
