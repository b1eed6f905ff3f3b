"""`save` and `load`. `docs/files.md` specifies the format; every version of it must load for good."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jboost._io import json_text, limits, ubjson
from jboost._io.document import Entry
from jboost._io.files import FilePath, check_size, explained, read_file, write_file
from jboost._io.saved_objective import check_outputs, read_objective, write_objective
from jboost._io.saved_schema import read_schema, write_schema
from jboost._io.trees import (
    Room,
    Tree,
    check_categories,
    check_writable,
    checked,
    count_levels,
    lay_out,
    places,
    room_for,
    take_trees,
)
from jboost._model import Model

VERSION = 1
_MOST_SPARE_BYTES = 2**28  # of padding, that a file may ask for beyond what its trees need


def save(model: Model, path: FilePath) -> None:
    """Writes a model to one JSON file, which every later release of jboost can `load`.

    The file holds no code: a custom objective is saved by name only. An existing file is replaced in one step.
    """
    with explained(f"save to {path}"):
        check_writable(model)
        rounds, room = int(model.n_rounds), Room.of(model)
        trees = [tree for _, tree in take_trees(model, rounds)]
        room_for(trees, rounds, room.outputs, room.parallel, model._schema).check()
        document = {
            "format": "jboost",
            "version": VERSION,
            "objective": write_objective(model.objective),
            "features": write_schema(model._schema),
            "intercept": np.asarray(model.intercept),
            "n_rounds": rounds,
            "best_round": int(model.best_round),
            "parallel_trees": room.parallel,
            "room": {"rounds": room.rounds, "nodes": room.nodes, "categories": room.categories},
            "history": {
                name: {metric: _resized(np.asarray(scores, np.float32), rounds) for metric, scores in metrics.items()}
                for name, metrics in model.history.items()
            },
            "trees": list(map(_write_tree, trees)),
        }
        data = json_text.encode(document, _write_vector)
        check_size(len(data))
    write_file(path, data)


def load(path: FilePath) -> Model:
    """Reads a model that `save` wrote. It runs no code from the file, and raises `ValueError` for a damaged one.

    A model whose objective is custom or not registered loads without it, and still predicts margins.
    """
    with explained(f"load {path}"):
        file = _open(read_file(path))
        schema, objective = read_schema(file["features"]), read_objective(file["objective"])
        intercept = file["intercept"].floats()
        if not 0 < len(intercept) <= limits.OUTPUTS or np.isnan(intercept).any():
            raise file["intercept"].wrong(f"from 1 to {limits.OUTPUTS} numbers, none of them NaN")
        check_outputs(objective, len(intercept))
        rounds = file["n_rounds"].integer(0, 2**31 - 1)
        shape = (rounds, len(intercept), file["parallel_trees"].integer(1, 2**31 - 1))
        n_levels = count_levels(schema)
        trees = [_read_tree(entry, schema.n_features, n_levels) for entry in file["trees"].items(math.prod(shape))]
        history = {
            name: {metric: scores.floats(rounds) for metric, scores in metrics.members().items()}
            for name, metrics in file["history"].members().items()
        }
        best_round = file["best_round"].integer(-1, rounds - 1)
        room = _read_room(file["room"], room_for(trees, *shape, schema), sum(map(len, history.values())))
        forest, leaf_values = lay_out(zip(places(len(trees), *shape[1:]), trees), room)
    return Model(
        leaf_values=leaf_values,
        intercept=jnp.asarray(intercept),
        n_rounds=jnp.asarray(np.int32(rounds)),
        best_round=jnp.asarray(np.int32(best_round)),
        history={
            name: {metric: jnp.asarray(_resized(scores, room.rounds)) for metric, scores in metrics.items()}
            for name, metrics in history.items()
        },
        objective=objective,
        _forest=forest,
        _schema=schema,
    )


def _open(data: bytes) -> Entry:
    if ubjson.is_ubjson(data) or "learner" in (file := Entry(json_text.parse(data))):
        raise ValueError("it looks like a model of XGBoost's. Read it with jboost.from_xgboost.")
    if file.get("format", None).value != "jboost":
        raise ValueError('it is not a jboost model: it lacks "format": "jboost"')
    if (version := file["version"].integer(1, 2**31 - 1)) > VERSION:
        raise ValueError(f"it has format version {version}, but this jboost reads up to {VERSION}. Upgrade jboost.")
    return file


def _read_room(entry: Entry, least: Room, curves: int) -> Room:
    """The shapes that the model had, if that is cheap: it then stacks with its like and shares their programs."""
    room = least._replace(
        rounds=entry["rounds"].integer(least.rounds, 2**31 - 1),
        nodes=entry["nodes"].integer(least.nodes, 2**31 - 1),
        categories=max(entry["categories"].integer(0, 2**31 - 1), least.categories),
    )
    return room if room.bytes + 4 * curves * room.rounds - least.bytes <= _MOST_SPARE_BYTES else least


def _resized(scores: np.ndarray, rounds: int) -> np.ndarray:
    return np.pad(scores[:rounds], (0, max(rounds - len(scores), 0)), constant_values=np.nan)


def _write_vector(array: np.ndarray) -> list[Any]:
    values = json_text.as_list(array)
    return values if np.isfinite(array).all() else [x if math.isfinite(x) else str(x) for x in values]


def _write_tree(tree: Tree) -> dict[str, Any]:
    splits = np.flatnonzero(tree.left >= 0)
    record = {
        "left": tree.left,
        "value": tree.value,
        "cover": tree.cover,
        "feature": tree.feature[splits],
        "threshold": tree.threshold[splits],
        "missing_left": tree.missing_left[splits].astype(np.uint8),
        "gain": tree.gain[splits],
    }
    sets = [{"node": node, "right": codes} for node, codes in tree.categories.items()]
    return {**record, "categories": sets} if sets else record


def _read_tree(entry: Entry, n_features: int, n_levels: dict[int, int]) -> Tree:
    left = entry["left"].integers(low=-1, high=2**31 - 2)
    nodes, splits = len(left), np.flatnonzero(left >= 0)
    if not nodes:
        raise ValueError(f"{entry.path} has no nodes")

    def by_node(by_split: np.ndarray) -> np.ndarray:
        vector = np.zeros(nodes, by_split.dtype)
        vector[splits] = by_split
        return vector

    tree = Tree(
        left=left,
        right=left + 1,
        feature=by_node(entry["feature"].integers(len(splits))),
        threshold=by_node(entry["threshold"].floats(len(splits))),
        missing_left=by_node(entry["missing_left"].flags(len(splits))),
        gain=by_node(entry["gain"].floats(len(splits))),
        cover=entry["cover"].floats(nodes),
        value=entry["value"].floats(nodes),
        categories={
            split["node"].integer(0, nodes - 1): split["right"].integers(low=0)
            for split in entry.get("categories", []).items()
        },
    )
    tree = checked(tree, n_features, entry.path)
    check_categories(tree, n_levels, entry.path)
    return tree
