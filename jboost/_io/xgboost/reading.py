"""Imports a model of XGBoost's."""

import collections
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from jboost._columns.categories import Categories, OrderedCategories
from jboost._columns.large_numbers import LargeNumbers
from jboost._columns.library_rules import LibraryRules
from jboost._columns.numbers import Numbers
from jboost._columns.schema import Schema
from jboost._common import limits
from jboost._common.document import Entry
from jboost._data.options import parse_missing
from jboost._distributed.entry import unguarded
from jboost._files import json_text, ubjson
from jboost._files.formats import foreign, refuse_foreign
from jboost._files.trees import Place, StoredTree, check_categories, checked, lay_out
from jboost._io.exchange import import_from, model_of
from jboost._io.xgboost.categories import read_categories
from jboost._io.xgboost.objective import read_intercept, read_objective
from jboost._kernels.tables import FLOAT32
from jboost._model.model import Model
from jboost._tables.knots import Knots
from jboost._tables.spelling import Category


@unguarded
def from_xgboost(source: Any) -> Model:
    """Read a tree model of XGBoost 1.7 or later. XGBoost itself is not needed for a file.

    Args:
        source: The path of a JSON or UBJSON file, the bytes of one, a `Booster`, or a fitted estimator such as
            `XGBClassifier`.

    Returns:
        A model that predicts as its source does: a `Booster` with all its rounds, an estimator up to its
        `best_iteration`, and a file as whichever of the two wrote it.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.to_xgboost(model, "model.ubj")
        >>> jboost.predict(jboost.from_xgboost("model.ubj"), [[6.0]]).tolist()
        [4.0]
    """
    return read_xgboost(source)


def read_xgboost(source: Any, missing: float | None = None, stops_at_best: bool | None = None) -> Model:
    """Do the work of `from_xgboost`, for an estimator that has a `missing` of its own or always stops at the best."""
    classes = None
    if hasattr(source, "save_raw"):
        stops_at_best = False
    elif hasattr(source, "get_booster"):
        if source.missing is not None and (own := parse_missing("missing", source.missing)) is not None:
            missing = own
        source, stops_at_best, classes = source.get_booster(), True, getattr(source, "classes_", None)
    if hasattr(source, "save_raw"):
        source = source.save_raw("ubj")
    return import_from(source, "XGBoost", lambda data: _read_model(_open(data), missing, stops_at_best, classes))


def _open(data: bytes) -> Entry:
    refuse_foreign(data, "XGBoost", "pickle")
    # The binary format began with "binf", or with a parameter block whose reserved bytes are 0.
    if data.startswith((b"binf", b"\x80")) or bytes(32) in data[:136]:
        raise ValueError(
            "it is neither JSON nor UBJSON. If it is a pickle or in XGBoost's old binary format, open it with the "
            'XGBoost that wrote it and call save_model("model.json").'
        )
    file = Entry(ubjson.parse(data) if ubjson.is_ubjson(data) else json_text.parse(data))
    if isinstance(file.value, list):
        raise ValueError("it looks like the output of dump_model, which lacks parts of the model. Use save_model.")
    if "format" in file and "learner" not in file:
        raise foreign("jboost")
    return file


def _read_model(file: Entry, missing: float | None, stops_at_best: bool | None, classes: Any) -> Model:
    """Convert an open file. If `stops_at_best` is None, the file tells whether an estimator wrote it."""
    learner, version = file["learner"], tuple(file.get("version", [3, 4, 1]).integers(3).tolist())
    if version >= (4,):
        raise ValueError(f"XGBoost {version[0]} wrote it, whose format this jboost does not know. Upgrade jboost.")
    sizes = learner["learner_model_param"]
    n_features = sizes["num_feature"].integer(1, limits.FEATURES)
    outputs = max(sizes["num_class"].integer(0, limits.OUTPUTS), sizes.get("num_target", 1).integer(1, limits.OUTPUTS))
    objective = read_objective(learner["objective"], outputs, version)
    objective._check_outputs(outputs)
    intercept = read_intercept(sizes["base_score"], objective.name, outputs, version)

    ensemble, weights = _read_booster(learner["gradient_booster"])
    entries = ensemble["trees"].items(len(weights))
    trees = [_read_tree(entry, weight, n_features, outputs) for entry, weight in zip(entries, weights)]
    schema = _read_schema(learner, read_categories(ensemble.get("cats", {}), n_features, version), trees, n_features)
    for entry, tree in zip(entries, trees):
        check_categories(tree, schema, entry.path)

    rounds, parallel, places = _read_places(ensemble, trees, outputs)
    attributes, best_round = learner.get("attributes", {}), rounds - 1
    if "scikit_learn" in attributes if stops_at_best is None else stops_at_best:
        best_round = attributes.get("best_iteration", best_round).integer(min(best_round, 0), best_round)
        stated, labels = _read_estimator(attributes.get("scikit_learn", "{}"))
        missing, classes = stated if missing is None else missing, labels if classes is None else classes
    trees, schema = _with_knots_for_subnormals(trees, schema)
    forest = lay_out(_scalar_trees(places, trees), (rounds, outputs, parallel), schema)
    schema = schema.with_steps(Numbers(missing, sparse_absent="missing"))
    return model_of(forest, schema, intercept, rounds, best_round, objective)._with_classes(classes)


def _read_estimator(entry: Entry) -> tuple[float | None, tuple[Category, ...] | None]:
    """Read the `missing` and the class labels that an estimator wrote into its file before XGBoost 2.0."""
    try:
        estimator = Entry(json.loads(entry.of_type(str)), entry.path)  # it may hold NaN, which strict JSON lacks
    except (json.JSONDecodeError, RecursionError):
        raise entry.wrong("JSON") from None
    missing, classes = estimator.get("missing", None), estimator.get("classes_", None)
    return (
        None if missing.value is None else parse_missing("missing", missing.number()),
        None if classes.value is None else classes.categories(),
    )


def _read_booster(booster: Entry) -> tuple[Entry, np.ndarray]:
    """Find the object that holds the trees, and their DART weights, which lie in one of two places."""
    name = booster["name"].of_type(str)
    if name not in ("gbtree", "dart"):
        raise ValueError(f"its booster is {name!r}, but jboost holds only trees: gbtree and dart")
    ensemble = (booster["gbtree"] if name == "dart" else booster)["model"]
    count = len(ensemble["trees"].of_type(list))
    if (stated := ensemble["gbtree_model_param"]["num_trees"]).integer(0, 2**31 - 1) != count:
        raise stated.wrong(f"the number of trees, {count}")
    holder = booster if name == "dart" else ensemble
    return ensemble, holder["weight_drop"].floats(count) if "weight_drop" in holder else np.ones(count, np.float32)


def _read_tree(entry: Entry, weight: np.float32, n_features: int, outputs: int) -> StoredTree:
    nodes = entry["tree_param"]["num_nodes"].integer(1, 2**31 - 1)
    left, right = entry["left_children"].integers(nodes), entry["right_children"].integers(nodes)
    value = conditions = entry["split_conditions"].floats(nodes)
    if (width := entry["tree_param"]["size_leaf_vector"]).integer(0, outputs) > 1:
        value = _read_vector_leaves(entry, left, right, width.integer(outputs, outputs))
    unknown = np.full(nodes, np.nan, np.float32)  # vector-leaf trees had no statistics before 3.2
    with np.errstate(all="ignore"):
        value = np.where(left == -1, value.T * weight, np.float32(0)).T
    tree = StoredTree(
        left=left,
        right=right,
        feature=entry["split_indices"].integers(nodes),
        threshold=conditions,
        missing_left=entry["default_left"].flags(nodes),
        gain=entry.get("loss_changes", unknown).floats(nodes),
        cover=entry.get("sum_hessian", unknown).floats(nodes),
        value=value,
        categories=_read_categories(entry, left),
    )
    return checked(tree, n_features, entry.path)


def _read_vector_leaves(entry: Entry, left: np.ndarray, right: np.ndarray, outputs: int) -> np.ndarray:
    if "leaf_weights" not in entry:
        return entry["base_weights"].floats(len(left) * outputs).reshape(-1, outputs)
    leaves = left == -1
    weights = entry["leaf_weights"].floats(int(leaves.sum()) * outputs).reshape(-1, outputs)
    rows = right[leaves]  # a leaf keeps its row where a split keeps its right child
    if not len(rows) or rows.min() < 0 or rows.max() >= len(weights):
        raise ValueError(f"a leaf of {entry.path} has a row of leaf_weights that is out of range")
    return weights[np.where(leaves, right, 0)]


def _read_categories(entry: Entry, left: np.ndarray) -> dict[int, np.ndarray]:
    if "split_type" not in entry:
        return {}
    splits = np.flatnonzero(entry["split_type"].flags(len(left)) & (left != -1)).tolist()
    if not splits:
        return {}
    codes = entry["categories"].integers(low=0, high=limits.CATEGORIES - 1)
    nodes = entry["categories_nodes"].integers(low=0, high=len(left) - 1)
    starts = entry["categories_segments"].integers(len(nodes), 0, len(codes))
    sizes = entry["categories_sizes"].integers(len(nodes), 0, len(codes))
    if (starts + sizes > len(codes)).any() or sizes.sum() > len(codes):
        raise ValueError(f"the category sets of {entry.path} are out of range for its {len(codes)} categories")
    sets = {node: codes[start : start + size] for node, start, size in zip(nodes.tolist(), starts, sizes)}
    if lacking := [node for node in splits if node not in sets]:
        raise ValueError(f"node {lacking[0]} of {entry.path} splits on categories, but lists none")
    return {node: sets[node] for node in splits}


def _read_schema(learner: Entry, categories: dict[int, Any], trees: list[StoredTree], n_features: int) -> Schema:
    def by_feature(key: str) -> list[str]:
        entry = learner.get(key, [])
        return [item.of_type(str) for item in entry.items(n_features)] if entry.of_type(list) else []

    declared = [column for column, kind in enumerate(by_feature("feature_types")) if kind == "c"]
    codes_only = not categories
    counts = collections.Counter(dict.fromkeys(declared, int(codes_only)))
    for tree in trees:
        for node, codes in tree.categories.items():
            if (column := int(tree.feature[node])) in counts or column in categories or codes_only:
                counts[column] = max(counts[column], int(codes.max(initial=0)) + 1)
    if counts.total() > limits.ALL_CATEGORIES:
        raise ValueError(f"it has {counts.total():,} categories in all, but the most is {limits.ALL_CATEGORIES:,}")
    categories = {column: tuple(range(count)) for column, count in counts.items()} | categories
    # `feature_types` may have had the trees split a categorical column's codes as numbers.
    ordinal = {column: categories.pop(column) for column in categories.keys() - counts.keys()}
    names = learner.get("feature_names", []).distinct(by_feature("feature_names")) or None
    rules = LibraryRules("xgboost", arrays_hold_codes=True, frames_hold_codes=codes_only, unseen_goes_left=True)
    return Schema(n_features, names).with_steps(rules, Categories(categories), OrderedCategories(ordinal))


def _read_places(ensemble: Entry, trees: list[StoredTree], outputs: int) -> tuple[int, int, list[Place]]:
    """Count the rounds and parallel trees, and find each tree's place. A tree with vector leaves takes output 0."""
    groups = ensemble["tree_info"].integers(len(trees), 0, outputs - 1).tolist()
    vector = [tree.value.ndim == 2 for tree in trees]
    if "iteration_indptr" in ensemble:
        starts = ensemble["iteration_indptr"].integers(low=0, high=len(trees))
        if not len(starts) or starts[0] != 0 or starts[-1] != len(trees) or (np.diff(starts) < 0).any():
            raise ensemble["iteration_indptr"].wrong(f"ascending from 0 to the number of trees, {len(trees)}")
        round_of = np.repeat(np.arange(len(starts) - 1), np.diff(starts)).tolist()
    else:
        parallel = ensemble["gbtree_model_param"].get("num_parallel_tree", 1).integer(1, 2**31 - 1)
        round_of = [i // (parallel * (1 if is_vector else outputs)) for i, is_vector in enumerate(vector)]
    taken: collections.Counter[tuple[int, int]] = collections.Counter()
    kinds: dict[int, bool] = {}
    places = []
    for round, output, is_vector in zip(round_of, groups, vector):
        if kinds.setdefault(round, is_vector) != is_vector or (is_vector and output):
            raise ValueError(f"round {round} mixes trees for one output with trees for all")
        places.append((round, output, taken[round, output]))
        taken[round, output] += 1
    return max(round_of, default=-1) + 1, max(taken.values(), default=1), places


def _scalar_trees(places: list[Place], trees: list[StoredTree]) -> Iterator[tuple[Place, StoredTree]]:
    """Turn each tree with vector leaves into one tree for each output. These share its gains and covers equally."""
    for (round, output, nth), tree in zip(places, trees):
        if tree.value.ndim == 1:
            yield (round, output, nth), tree
            continue
        outputs = tree.value.shape[1]
        with np.errstate(all="ignore"):
            shared = tree._replace(gain=tree.gain / outputs, cover=tree.cover / outputs)
        for output in range(outputs):
            yield (round, output, nth), shared._replace(value=tree.value[:, output])


def _with_knots_for_subnormals(trees: list[StoredTree], schema: Schema) -> tuple[list[StoredTree], Schema]:
    """Give knots to the columns that are split among subnormal numbers, which kernels would read as 0."""
    features = np.concatenate([np.zeros(0, int), *(tree.feature for tree in trees)])
    thresholds = np.concatenate([np.zeros(0, np.float32), *(tree.threshold for tree in trees)])
    is_subnormal = (thresholds != 0) & (np.abs(thresholds) < FLOAT32.tiny)
    columns = set(features[is_subnormal].tolist()) - schema.categorical.keys()
    knots = {
        column: Knots.numbered(thresholds[(features == column) & np.isfinite(thresholds)].tolist())
        for column in sorted(columns)
    }

    def with_places(tree: StoredTree) -> StoredTree:
        places = tree.threshold.copy()
        for column in knots.keys() & tree.feature.tolist():
            own = (tree.feature == column) & (tree.left >= 0)
            places[own] = knots[column].places_of(tree.threshold[own])
        return tree._replace(threshold=places)

    return list(map(with_places, trees)) if knots else trees, schema.with_steps(LargeNumbers(knots))
