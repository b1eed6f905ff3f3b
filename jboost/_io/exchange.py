"""What the file formats share: where the bytes come from, and the way to and from a `Model`."""

import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jboost._columns.schema import Schema
from jboost._common.errors import explained
from jboost._common.limits import check_size, read_file
from jboost._forest.forest import Forest
from jboost._jax.checks import require_concrete
from jboost._model.model import Model, as_model, read_model
from jboost.objectives import Objective


def import_from(source: Any, library: str, read: Callable[[bytes], Model]) -> Model:
    """Call `read` on another library's file, given as a path or as bytes. Errors say what was being imported."""
    if isinstance(source, str | os.PathLike):
        with explained(f"import {source}"):
            return read(read_file(source))
    if not isinstance(source, bytes | bytearray | memoryview):
        forms = "bytes, or an" if library == "XGBoost" else "text, bytes, or a"
        raise TypeError(f"Expected a path, {forms} {library} model, but got a {type(source).__name__}")
    with explained(f"import this {library} model"):
        check_size(len(source))
        return read(bytes(source))


def model_of(
    forest: Forest, schema: Schema, intercept: np.ndarray, rounds: int, best_round: int, objective: Objective
) -> Model:
    """Make a model on the device from what a file held."""
    arrays = jax.device_put({"intercept": intercept, "n_rounds": np.int32(rounds), "best_round": np.int32(best_round)})
    return Model(**arrays, history={}, objective=objective, _forest=jax.device_put(forest), _schema=schema)


def writable(given: Any) -> Model:
    """Read a `model` argument, which must be one whole model with values that can be read now."""
    require_concrete(
        (model := as_model(given)),
        "A model cannot be written from inside jit, vmap or grad. Return it, and write it outside.",
    )
    read_model(model)
    if not -1 <= int(model.best_round) < int(model.n_rounds) <= model._sizes.rounds:
        raise ValueError(
            f"the model has best_round {model.best_round} and n_rounds {model.n_rounds}, which do not fit its capacity "
            f"for {model._sizes.rounds} rounds"
        )
    if np.isnan(np.asarray(model.intercept)).any():
        raise ValueError("the model's intercept is NaN, as after a fit that failed")
    return model
