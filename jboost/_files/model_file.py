"""Parses a jboost file: its column steps and its trees. `docs/file-format.md` specifies the format."""

import math
from typing import Any, NamedTuple

import numpy as np

from jboost._columns.encoder import Encoder, encoded_schema
from jboost._columns.schema import Schema
from jboost._common import limits
from jboost._common.arrays import AnyArray
from jboost._common.document import Entry
from jboost._files import binary, json_text
from jboost._files.flat_trees import read_tensors
from jboost._files.formats import foreign, refuse_foreign
from jboost._files.trees import LinearLeaf, StoredTree, check_categories, checked, lay_out, places
from jboost._forest.forest import Forest

VERSION = 3
_MAX_SPARE_BYTES = 2**28  # of padding, that a file may ask for beyond what its trees need


def open_document(data: bytes) -> Entry:
    """Parse a file, and check that it is a jboost model of a version that this release can read."""
    refuse_foreign(data, "jboost")
    if "learner" in (file := Entry((binary if binary.is_binary(data) else json_text).parse(data))):
        raise foreign("XGBoost")
    if file.get("format", None).value != "jboost":
        raise ValueError('it is not a jboost model: it lacks "format": "jboost"')
    if (version := file["version"].integer(1, 2**31 - 1)) > VERSION:
        raise ValueError(f"it has format version {version}, but this jboost reads up to {VERSION}. Upgrade jboost.")
    return file


class ModelParts(NamedTuple):
    """What it takes to predict with a model, in NumPy's arrays."""

    file: Entry  # has the objective, the classes, and whether a base margin is needed
    schema: Schema
    encoder: Encoder | None
    forest: Forest
    intercept: AnyArray
    best_round: int


def read_parts(file: Entry) -> ModelParts:
    """Read and check the column steps and the trees of an open file. The forest is compact."""
    schema = Schema.read(file["features"])
    encoder = Encoder.read(file, schema) if "encoder" in file or schema.parts else None
    intercept = file["intercept"].floats()
    if not 0 < len(intercept) <= limits.OUTPUTS or np.isnan(intercept).any():
        raise file["intercept"].wrong(f"from 1 to {limits.OUTPUTS} numbers, none of them NaN")
    forest = _read_forest(file, schema if encoder is None else encoded_schema(encoder.columns, schema), len(intercept))
    best_round = file["best_round"].integer(-1, file["n_rounds"].integer(0, 2**31 - 1) - 1)
    return ModelParts(file, schema, encoder, forest, intercept, best_round)


def read_classes(file: Entry, count: int) -> tuple[Any, ...] | None:
    """Read the labels of so many classes, from whichever part of a file has them."""
    for part in file.get("estimator", {}), file.get("auto", {}), file:
        if (classes := part.get("classes", None)).value is not None:
            classes.items(count)
            return classes.categories()
    return None


def _read_forest(file: Entry, schema: Schema, outputs: int) -> Forest:
    """Read the trees of an open file, which split the columns of this schema."""
    rounds, parallel = file["n_rounds"].integer(0, 2**31 - 1), file["parallel_trees"].integer(1, 2**31 - 1)
    is_vector = file.get("vector_leaves", False).of_type(bool) and outputs > 1
    groups, width = (1, (outputs,)) if is_vector else (outputs, ())
    if isinstance(tensors := file["trees"].value, binary.TreeTensors):
        return read_tensors(tensors, (rounds, groups, parallel), schema, math.prod(width))
    trees = [_read_tree(entry, schema, width) for entry in file["trees"].items(rounds * groups * parallel)]
    placed = zip(places(len(trees), groups, parallel), trees)
    return lay_out(placed, (rounds, groups, parallel), schema, math.prod(width))


def padded_as_saved(forest: Forest, file: Entry) -> Forest:
    """Pad a compact forest as the saved one was, if that is cheap. It then stacks with its like."""
    entry, curves = file["room"], sum(len(x.members()) for x in file["history"].members().values())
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
    return forest.padded_to(sizes)


def write_vector(array: np.ndarray) -> list[Any]:
    values = json_text.as_list(array)
    return values if np.isfinite(array).all() else [x if math.isfinite(x) else str(x) for x in values]


def write_tree(tree: StoredTree) -> dict[str, Any]:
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


def _read_tree(entry: Entry, schema: Schema, width: tuple[int, ...]) -> StoredTree:
    """Read and check one tree, whose leaves have the shape `width`."""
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
            leaf["node"].integer(0, nodes - 1): _read_linear_leaf(leaf, schema.n_features, width)
            for leaf in entry.get("linear", []).items()
        },
    )
    tree = checked(tree, schema.n_features, entry.path)
    check_categories(tree, schema, entry.path)
    return tree
