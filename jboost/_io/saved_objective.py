"""An objective in a jboost file: its name and settings, and never its code."""

import json
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._base.settings import Kind, setting
from jboost._common.document import Entry
from jboost._links import IMPORTED_LINKS, saved_inverse_link
from jboost.objectives import Objective
from jboost.objectives._base import TaskName, task_in_name
from jboost.objectives._registry import class_named

# The settings that format 1 does not have, each with the first format that does. A file leaves them out if unset.
LATER_SETTINGS = {"lambdarank_unbiased": 2, "lambdarank_bias_norm": 2, "exact_hessian": 3}


class Absent(Objective):
    """Stands in for an objective whose code this process does not have."""

    _built_in_name = "absent"
    record: str = setting(Kind())  # as JSON, so that saving again loses nothing

    @property
    def name(self) -> str:  # type: ignore[override]
        return json.loads(self.record)["name"]

    @property
    def _task(self) -> TaskName:  # type: ignore[override]
        return task_in_name(self.name) or "regression"

    @property
    def _predicts_margins(self) -> bool:
        return json.loads(self.record)["predicts_margins"]

    def _for_labels(self, y: Any) -> Self:
        raise self._missing("To train, give it an objective")

    def inverse_link(self, margins: Array) -> Array:
        if (link := saved_inverse_link(json.loads(self.record))) is None:
            raise self._missing('Predict with output="margin", or put it back')
        return link(jnp.asarray(margins))

    def _missing(self, cure: str) -> ValueError:
        return ValueError(
            f"This model was loaded without the code of its objective, {self.name!r}. {cure} with "
            "model.replace(objective=...). A class of that name counts only if it predicts as it did."
        )


def only_predicting(name: str) -> Absent:
    """Stand in for an objective of another library's that jboost lacks. It predicts, but has no gradients."""
    record = {"name": name, "settings": {}, "complete": False, "predicts_margins": name not in IMPORTED_LINKS}
    return Absent(record=json.dumps(record))


def is_registered(objective: Objective) -> bool:
    """Tell whether an objective's class is the one registered under its name, and not a subclass of it."""
    return _class_named(objective.name) is type(objective)


def _class_named(name: str) -> type[Objective] | None:
    try:
        return class_named(name)
    except ValueError:
        return None


def write_objective(objective: Objective, outputs: int) -> dict[str, Any]:
    if isinstance(objective, Absent):
        return json.loads(objective.record)
    name, values = objective.name, objective._values()
    values = {key: value for key, value in values.items() if value is not None or key not in LATER_SETTINGS}
    settings = {key: _as_data(value) for key, value in values.items() if _is_data(value)}
    borrows_name = _class_named(name) is not None and not is_registered(objective)
    record = {
        "name": name,
        "settings": settings,
        "complete": len(settings) == len(values) and not borrows_name,
        "predicts_margins": objective._predicts_margins,
    }
    return record | {"link": _probe_link(objective, outputs)} if record["complete"] and objective._is_users else record


def _probe_link(objective: Objective, outputs: int) -> np.ndarray:
    """Compute an objective's predictions for some fixed margins, since its name may come to stand for other code."""
    margins = np.outer([-30, -6, -1.5, -0.2, 0, 0.4, 2, 9, 40], np.cos(np.arange(outputs))).astype(np.float32)
    return np.asarray(objective.inverse_link(jnp.asarray(margins if outputs > 1 else margins[:, 0])), "f").ravel()


def _has_saved_link(objective: Objective, entry: Entry, outputs: int) -> bool:
    if "link" not in entry:
        return not objective._is_users or objective._predicts_margins == entry["predicts_margins"].value
    saved, own = entry["link"].floats(), _probe_link(objective, outputs)
    return saved.shape == own.shape and np.allclose(saved, own, rtol=1e-5, atol=1e-6, equal_nan=True)


def _is_data(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_data, value))
    if isinstance(value, float | np.generic | np.ndarray | Array):
        return np.asarray(value).dtype.kind in "biuf" and bool(np.isfinite(np.asarray(value)).all())
    return value is None or isinstance(value, str | int)


def _as_data(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_as_data, value))
    return np.asarray(value).tolist() if isinstance(value, np.generic | np.ndarray | Array) else value


def read_objective(entry: Entry, outputs: int) -> Objective:
    name, settings = entry["name"].of_type(str), entry["settings"].of_type(dict)
    entry["predicts_margins"].of_type(bool)
    kind = _class_named(name)
    if entry["complete"].of_type(bool) and kind is not None:
        objective = make_objective(kind, {key: _hashable(value) for key, value in settings.items()})
        if _has_saved_link(objective, entry, outputs):
            return objective
    return Absent(record=json.dumps(entry.value))


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError("a setting of the objective is an object, but must be a number, a string or a list")
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def make_objective(kind: type[Objective], settings: dict[str, Any]) -> Objective:
    """Make an objective, as a fitted model holds it, from settings that came out of a file."""
    try:
        return jax.tree.map(lambda x: jax.device_put(np.float32(x)), kind(**settings))
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"the settings of its objective, {kind.name}, are wrong: {error}") from None
