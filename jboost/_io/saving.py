"""Saves and loads jboost's own files. `docs/file-format.md` specifies the format, of which every version must load."""

import dataclasses
import os
from typing import Any

import jax
import numpy as np

from jboost._common.document import Entry
from jboost._common.errors import explained
from jboost._common.files import FilePath, write_file
from jboost._common.limits import check_size, read_file
from jboost._distributed.entry import unguarded
from jboost._files import binary, json_text
from jboost._files.flat_trees import write_tensors
from jboost._files.model_file import (
    ModelParts,
    open_document,
    padded_as_saved,
    read_classes,
    read_parts,
    write_tree,
    write_vector,
)
from jboost._files.trees import take_trees
from jboost._io.exchange import model_of, writable
from jboost._io.saved_objective import LATER_SETTINGS, read_objective, write_objective
from jboost._io.saved_report import read_report, write_report
from jboost._jax.host import fetch
from jboost._model.model import Model, trees_alone


@unguarded
def save(model: Model, path: FilePath) -> None:
    """Write a model to one file, which every later release of jboost can `load`.

    The file holds no code: a custom objective is saved by name only. An existing file is replaced in one step.

    Args:
        model: One model, not a stack. Of a fitted estimator, the class labels are saved too.
        path: The file. A name that ends in ".jboost" gets the binary form, which is faster, and any other gets JSON.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.save(model, "model.json")
        >>> jboost.predict(jboost.load("model.json"), [[6.0]]).tolist()
        [4.0]
    """
    with explained(f"save to {path}"):
        given, model = model, writable(model)
        estimator = {} if given is model else {"estimator": given._record()}  # type: ignore[attr-defined]
        schema, inner = model._schema, trees_alone(model)
        rounds, sizes = int(model.n_rounds), model._sizes
        objective = write_objective(model.objective, sizes.outputs)
        is_plain = not (model._forest.linear or sizes.is_vector)
        versions = [LATER_SETTINGS.get(name, 1) for name in objective["settings"]]
        versions += [step.version for step in model._steps]
        has_own_classes = bool(model._classes) and not estimator and not model.report
        forest = fetch(inner._forest)
        document = {  # with the lowest version that holds it, so that more releases can read it
            "format": "jboost",
            "version": max(3 if has_own_classes else 1 if is_plain else 2, *versions),
            "objective": objective,
            "features": schema.write(),
            "intercept": np.asarray(model.intercept),
            **({"needs_base_margin": True} if model._needs_base_margin else {}),
            **({"reserved": True} if model._is_reserved else {}),
            **(fetch(model._encoder).write() if model._encoder else {}),
            **({"auto": write_report(model)} if model.report else {}),
            **({"classes": model._classes} if has_own_classes else {}),
            **estimator,
            "n_rounds": rounds,
            "best_round": int(model.best_round),
            "parallel_trees": sizes.parallel,
            **({"vector_leaves": True} if sizes.is_vector else {}),
            "room": {"rounds": sizes.rounds, "nodes": sizes.nodes, "categories": 32 * sizes.bitset_words}
            | ({"terms": sizes.terms} if sizes.terms else {})
            | ({"compact": True} if model._forest.extents else {}),
            "history": {
                name: {metric: _resized(np.asarray(scores, np.float32), rounds) for metric, scores in metrics.items()}
                for name, metrics in model.history.items()
            },
        }
        if os.fsdecode(path).lower().endswith(binary.SUFFIX):
            data = binary.encode(document, write_tensors(forest, inner._schema, rounds), write_vector)
        else:
            trees = list(map(write_tree, take_trees(forest, inner._schema, rounds)))
            data = json_text.encode(document | {"trees": trees}, write_vector)
        check_size(len(data))
    write_file(path, data)


@unguarded
def load(path: FilePath) -> Model:
    """Read a file of `save`, in either form. It runs no code from the file, and raises `ValueError` for a damaged one.

    A model whose objective is custom, not registered, or registered with another link, loads without it. It still
    predicts margins.

    Args:
        path: The file.

    Returns:
        The model, with the shapes and bits that it was saved with.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.save(model, "model.json")
        >>> jboost.predict(jboost.load("model.json"), [[6.0]]).tolist()
        [4.0]
    """
    with explained(f"load {path}"):
        return model_in(open_document(read_file(path)))


def model_in(file: Entry) -> Model:
    """Make the model that an open jboost file holds."""
    _, schema, encoder, forest, intercept, best_round = read_parts(file)
    objective, rounds = read_objective(file["objective"], len(intercept)), file["n_rounds"].integer(0, 2**31 - 1)
    objective._check_outputs(len(intercept))
    forest = padded_as_saved(forest, file)

    def curve(entry: Entry) -> jax.Array:
        return jax.device_put(_resized(entry.floats(rounds), forest.sizes.rounds))

    sets = file["history"].members().items()
    history = {name: {metric: curve(entry) for metric, entry in own.members().items()} for name, own in sets}
    is_reserved = file.get("reserved", False).of_type(bool) and forest.sizes.rounds == file["room"]["rounds"].value
    model = dataclasses.replace(
        model_of(forest, schema, intercept, rounds, best_round, objective),
        history=history,
        _needs_base_margin=file.get("needs_base_margin", False).of_type(bool),
        _is_reserved=is_reserved,
        _encoder=jax.device_put(encoder),
        **(read_report(file["auto"]) if "auto" in file else {}),
    )
    return model._with_classes(read_classes(file, max(len(intercept), 2)))


@unguarded
def parts_of(given: Any) -> ModelParts:
    """Bring to the host what `read_parts` would read if this model or estimator were saved."""
    model = writable(given)
    record: dict[str, Any] = {"objective": write_objective(model.objective, model.n_outputs)}
    record |= {"classes": model._classes, "needs_base_margin": model._needs_base_margin}
    record |= {} if given is model else {"estimator": given._record()}
    file = Entry(json_text.parse(json_text.encode(record, write_vector)))
    encoder, forest, intercept = fetch((model._encoder, model._forest, model.intercept))
    return ModelParts(file, model._schema, encoder, forest, intercept, int(model.best_round))


def _resized(scores: np.ndarray, rounds: int) -> np.ndarray:
    return np.pad(scores[:rounds], (0, max(rounds - len(scores), 0)), constant_values=np.nan)
