"""`to_xgboost`."""

import os
from typing import Any

import numpy as np

from jboost._base.errors import explained, warn
from jboost._base.files import FilePath, write_file
from jboost._data.schema import Schema
from jboost._io import json_text, ubjson
from jboost._io.trees import StoredTree, check_writable, lone_leaf, take_trees
from jboost._io.xgboost.categories import write_categories
from jboost._io.xgboost.objective import write_intercept, write_objective
from jboost._model.model import Model


def to_xgboost(model: Model, path: FilePath) -> None:
    """Writes a file from which XGBoost 1.7 or later predicts as `predict` does, with the rounds up to `best_round`.

    Args:
        model: One model.
        path: Ends in `.json` or `.ubj`, which sets the format. An existing file is replaced in one step.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.to_xgboost(model, "model.ubj")
        >>> jboost.predict(jboost.from_xgboost("model.ubj"), [[6.0]]).tolist()
        [4.0]
    """
    with explained(f"export to {path}"):
        suffix = os.path.splitext(path)[1]
        if suffix not in (".json", ".ubj"):
            raise ValueError("the name must end in .json or .ubj, by which XGBoost tells the format")
        check_writable(model)
        if suffix == ".json":
            _check_names_for_json(model._schema)
        document = {"learner": _write_learner(model), "version": [3, 4, 1]}
        data = json_text.encode(document) if suffix == ".json" else ubjson.encode(document)
    if (missing := model._schema.missing) is not None:
        warn(f"XGBoost keeps the missing value with the data, not the model. Give it missing={missing} to predict.")
    write_file(path, data)


def _check_names_for_json(schema: Schema) -> None:
    for name in schema.names or ():
        if any(letter < " " and letter not in "\t\n\r" for letter in name):
            raise ValueError(f"XGBoost cannot read the feature name {name!r} from JSON. Export to a .ubj file.")


def _write_learner(model: Model) -> dict[str, Any]:
    schema, (_, outputs, parallel, _) = model._schema, model.leaf_values.shape
    objective, (cats, codes) = write_objective(model.objective), write_categories(schema)
    base_score, rest = write_intercept(np.asarray(model.intercept), objective["name"])
    trees = [tree for _, tree in take_trees(model, int(model.best_round) + 1)] or [lone_leaf()] * (outputs * parallel)
    for output in np.flatnonzero(rest):
        first = trees[output * parallel]
        trees[output * parallel] = first._replace(value=first.value + rest[output])
    if not schema.unseen_goes_left:
        trees = [_with_missing_left(tree, schema) for tree in trees]
    has_classes = objective["name"].startswith("multi:")
    return {
        "attributes": {},
        "feature_names": list(schema.names or ()),
        "feature_types": ["c" if column in codes else "float" for column in range(schema.n_features if codes else 0)],
        "learner_model_param": {
            "base_score": base_score,
            "boost_from_average": "0",
            "num_class": str(outputs if has_classes else 0),
            "num_feature": str(schema.n_features),
            "num_target": str(1 if has_classes else outputs),
        },
        "objective": objective,
        "gradient_booster": {
            "name": "gbtree",
            "model": {
                "gbtree_model_param": {"num_parallel_tree": str(parallel), "num_trees": str(len(trees))},
                "iteration_indptr": list(range(0, len(trees) + 1, outputs * parallel)),
                "tree_info": [i // parallel % outputs for i in range(len(trees))],
                "cats": cats,
                "trees": [_write_tree(i, tree, codes, schema.n_features) for i, tree in enumerate(trees)],
            },
        },
    }


def _with_missing_left(tree: StoredTree, schema: Schema) -> StoredTree:
    """Mirrors categorical splits so that missing values go left, which is where XGBoost sends an unknown category."""
    mirrored = [node for node in tree.categories if not tree.missing_left[node]]
    if not mirrored:
        return tree
    known, categories = dict(schema.categorical), dict(tree.categories)
    for node in mirrored:
        categories[node] = np.setdiff1d(np.arange(len(known[tree.feature[node]])), categories[node])
    left, right, missing_left = tree.left.copy(), tree.right.copy(), tree.missing_left.copy()
    left[mirrored], right[mirrored], missing_left[mirrored] = tree.right[mirrored], tree.left[mirrored], True
    order = np.arange(len(left))
    order[tree.left[mirrored]], order[tree.right[mirrored]] = left[mirrored], right[mirrored]
    return tree._replace(left=left, right=right, missing_left=missing_left, categories=categories).reordered(order)


def _write_tree(number: int, tree: StoredTree, codes: dict[int, np.ndarray], n_features: int) -> dict[str, Any]:
    tree = _without_blanks(tree)
    nodes, splits = len(tree.left), np.flatnonzero(tree.left >= 0)
    parents = np.full(nodes, 2**31 - 1, np.int32)
    parents[tree.left[splits]] = parents[tree.right[splits]] = splits
    conditions = np.where(tree.left >= 0, tree.threshold, tree.value)
    conditions[list(tree.categories)] = np.inf  # XGBoost has no empty sets, but this sends every value left as well
    sets = {node: np.sort(codes[int(tree.feature[node])][own]) for node, own in tree.categories.items() if len(own)}
    conditions[list(sets)] = 0
    sizes = np.array(list(map(len, sets.values())), np.int64)
    return {
        "id": number,
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(n_features),
            "num_nodes": str(nodes),
            "size_leaf_vector": "1",
        },
        "left_children": tree.left.astype(np.int32),
        "right_children": tree.right.astype(np.int32),
        "parents": parents,
        "split_indices": tree.feature.astype(np.int32),
        "split_conditions": conditions,
        "split_type": np.isin(np.arange(nodes), list(sets)).astype(np.uint8),
        "default_left": tree.missing_left.astype(np.uint8),
        "base_weights": tree.value,
        "loss_changes": tree.gain,
        "sum_hessian": tree.cover,
        "categories": np.concatenate([np.zeros(0, np.int64), *sets.values()]).astype(np.int32),
        "categories_nodes": np.array(list(sets), np.int32),
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
    }


def _without_blanks(tree: StoredTree) -> StoredTree:
    """An imported tree that was pruned has nodes out of reach."""
    children = tree.left[tree.left >= 0]
    return tree.reordered(np.sort(np.concatenate([[0], children, children + 1])))
