"""`save` and `load`. `docs/files.md` specifies the format; every version of it must load for good."""

import math
from typing import Any

import jax
import numpy as np

from jboost._common.errors import explained
from jboost._common.files import FilePath, write_file
from jboost._distributed.entry import unguarded
from jboost._forest.forest import Forest
from jboost._io import json_text, limits
from jboost._io.document import Entry
from jboost._io.formats import foreign, refuse_foreign
from jboost._io.limits import check_size, read_file
from jboost._io.saved_encoder import read_encoder, write_encoder
from jboost._io.saved_objective import LATER_SETTINGS, read_objective, write_objective
from jboost._io.saved_report import read_report, write_report
from jboost._io.saved_schema import read_categories, read_schema, version_for, write_schema
from jboost._io.trees import (
    LinearLeaf,
    StoredTree,
    check_categories,
    checked,
    count_categories,
    lay_out,
    places,
    take_trees,
    writable,
)
from jboost._model.model import Model, trees_alone

VERSION = 3
_MAX_SPARE_BYTES = 2**28  # of padding, that a file may ask for beyond what its trees need


@unguarded
def save(model: Model, path: FilePath) -> None:
    """Writes a model to one JSON file, which every later release of jboost can `load`.

    The file holds no code: a custom objective is saved by name only. An existing file is replaced in one step.

    Args:
        model: One model, not a stack. Of a fitted estimator, the class labels are saved too.
        path: The file.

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
        is_plain = not any(
            (model._forest.linear, model._encoder, sizes.is_vector, LATER_SETTINGS & objective["settings"].keys())
        )
        has_own_classes = bool(model._classes) and not estimator and not model.report
        trees = [tree for _, tree in take_trees(inner, rounds)]
        document = {  # with the lowest version that holds it, so that more releases can read it
            "format": "jboost",
            "version": max(3 if has_own_classes else 1 if is_plain else 2, version_for(schema)),
            "objective": objective,
            "features": write_schema(model._schema),
            "intercept": np.asarray(model.intercept),
            **({"needs_base_margin": True} if model._needs_base_margin else {}),
            **({"reserved": True} if model._is_reserved else {}),
            **({"encoder": write_encoder(model._encoder)} if model._encoder else {}),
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
            "trees": list(map(_write_tree, trees)),
        }
        data = json_text.encode(document, _write_vector)
        check_size(len(data))
    write_file(path, data)


@unguarded
def load(path: FilePath) -> Model:
    """Reads a model that `save` wrote. It runs no code from the file, and raises `ValueError` for a damaged one.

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
    schema, intercept = read_schema(file["features"]), file["intercept"].floats()
    needs_base_margin = file.get("needs_base_margin", False).of_type(bool)
    is_reserved = file.get("reserved", False).of_type(bool)
    if not 0 < len(intercept) <= limits.OUTPUTS or np.isnan(intercept).any():
        raise file["intercept"].wrong(f"from 1 to {limits.OUTPUTS} numbers, none of them NaN")
    objective = read_objective(file["objective"], len(intercept))
    objective._check_outputs(len(intercept))
    rounds = file["n_rounds"].integer(0, 2**31 - 1)
    shape = (rounds, len(intercept), file["parallel_trees"].integer(1, 2**31 - 1))
    encoder = read_encoder(file["encoder"], schema) if "encoder" in file or schema.time_parts else None
    inner = schema if encoder is None else encoder.schema(schema)
    n_categories = count_categories(inner)
    is_vector = file.get("vector_leaves", False).of_type(bool) and len(intercept) > 1
    groups, width = (1, (len(intercept),)) if is_vector else (len(intercept), ())
    entries = file["trees"].items(rounds * groups * shape[2])
    trees = [_read_tree(entry, inner.n_features, n_categories, width) for entry in entries]
    history = {
        name: {metric: scores.floats(rounds) for metric, scores in metrics.members().items()}
        for name, metrics in file["history"].members().items()
    }
    best_round = file["best_round"].integer(-1, rounds - 1)
    placed = zip(places(len(trees), groups, shape[2]), trees)
    forest = lay_out(placed, (rounds, groups, shape[2]), inner, math.prod(width))
    forest = _in_its_room(forest, file["room"], sum(map(len, history.values())))
    return Model(
        intercept=jax.device_put(intercept),
        n_rounds=jax.device_put(np.int32(rounds)),
        best_round=jax.device_put(np.int32(best_round)),
        history={
            name: {metric: jax.device_put(_resized(scores, forest.sizes.rounds)) for metric, scores in metrics.items()}
            for name, metrics in history.items()
        },
        objective=objective,
        _forest=jax.device_put(forest),
        _schema=schema,
        _needs_base_margin=needs_base_margin,
        _is_reserved=is_reserved and forest.sizes.rounds == file["room"]["rounds"].value,
        _encoder=encoder,
        **(read_report(file["auto"]) if "auto" in file else {}),
    )._with_classes(_read_classes(file, max(len(intercept), 2)))


def _read_classes(file: Entry, count: int) -> tuple[Any, ...] | None:
    for part in file.get("estimator", {}), file.get("auto", {}), file:
        if (classes := part.get("classes", None)).value is not None:
            classes.items(count)
            return read_categories(classes)
    return None


def open_document(data: bytes) -> Entry:
    refuse_foreign(data, "jboost")
    if "learner" in (file := Entry(json_text.parse(data))):
        raise foreign("XGBoost")
    if file.get("format", None).value != "jboost":
        raise ValueError('it is not a jboost model: it lacks "format": "jboost"')
    if (version := file["version"].integer(1, 2**31 - 1)) > VERSION:
        raise ValueError(f"it has format version {version}, but this jboost reads up to {VERSION}. Upgrade jboost.")
    return file


def _in_its_room(forest: Forest, entry: Entry, curves: int) -> Forest:
    """Pad a compact forest as the saved one was, if that is cheap. It then stacks with its like."""
    least = forest.sizes
    sizes = least._replace(
        rounds=entry["rounds"].integer(least.rounds, 2**31 - 1),
        nodes=entry["nodes"].integer(least.nodes, 2**31 - 1),
        bitset_words=max(-(-entry["categories"].integer(0, 2**31 - 1) // 32), least.bitset_words),
        terms=entry.get("terms", least.terms).integer(least.terms, 2**31 - 1),
    )
    spare = sizes.bytes + 4 * curves * sizes.rounds - len(forest.gain) * least.node_bytes
    if entry.get("compact", False).of_type(bool) or spare > max(
        _MAX_SPARE_BYTES, 8 * len(forest.gain) * least.node_bytes
    ):
        return forest
    return Forest.empty(sizes, np).with_rounds(slice(least.rounds), forest.padded())


def _resized(scores: np.ndarray, rounds: int) -> np.ndarray:
    return np.pad(scores[:rounds], (0, max(rounds - len(scores), 0)), constant_values=np.nan)


def _write_vector(array: np.ndarray) -> list[Any]:
    values = json_text.as_list(array)
    return values if np.isfinite(array).all() else [x if math.isfinite(x) else str(x) for x in values]


def _write_tree(tree: StoredTree) -> dict[str, Any]:
    splits = np.flatnonzero(tree.left >= 0)
    record = {
        "left": tree.left,
        "value": tree.value.ravel(),
        "cover": tree.cover,
        "feature": tree.feature[splits],
        "threshold": tree.threshold[splits],
        "missing_left": tree.missing_left[splits].astype(np.uint8),
        "gain": tree.gain[splits],
    }
    sets = [{"node": node, "right": codes} for node, codes in tree.categories.items()]
    linear = [
        {"node": node} | {key: np.ravel(x) for key, x in leaf._asdict().items()} for node, leaf in tree.linear.items()
    ]
    return record | {key: items for key, items in (("categories", sets), ("linear", linear)) if items}


def _floats(entry: Entry, *shape: int) -> np.ndarray:
    return entry.floats(math.prod(shape)).reshape(shape)


def _read_linear_leaf(entry: Entry, n_features: int, width: tuple[int, ...]) -> LinearLeaf:
    feature = entry["feature"].integers(low=0, high=n_features - 1)
    slope, origin = (_floats(entry[key], len(feature), *width) for key in ("slope", "origin"))
    return LinearLeaf(_floats(entry["constant"], *width), feature, slope, origin)


def _read_tree(entry: Entry, n_features: int, n_categories: dict[int, int], width: tuple[int, ...]) -> StoredTree:
    """`width` is the shape of a leaf."""
    left = entry["left"].integers(low=-1, high=2**31 - 2)
    nodes, splits = len(left), np.flatnonzero(left >= 0)
    if not nodes:
        raise ValueError(f"{entry.path} has no nodes")

    def by_node(by_split: np.ndarray) -> np.ndarray:
        vector = np.zeros(nodes, by_split.dtype)
        vector[splits] = by_split
        return vector

    tree = StoredTree(
        left=left,
        right=left + 1,
        feature=by_node(entry["feature"].integers(len(splits))),
        threshold=by_node(entry["threshold"].floats(len(splits))),
        missing_left=by_node(entry["missing_left"].flags(len(splits))),
        gain=by_node(entry["gain"].floats(len(splits))),
        cover=entry["cover"].floats(nodes),
        value=_floats(entry["value"], nodes, *width),
        categories={
            split["node"].integer(0, nodes - 1): split["right"].integers(low=0)
            for split in entry.get("categories", []).items()
        },
        linear={
            leaf["node"].integer(0, nodes - 1): _read_linear_leaf(leaf, n_features, width)
            for leaf in entry.get("linear", []).items()
        },
    )
    tree = checked(tree, n_features, entry.path)
    check_categories(tree, n_categories, entry.path)
    return tree
