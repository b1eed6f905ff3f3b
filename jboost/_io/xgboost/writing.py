"""Exports a model as a file that XGBoost reads."""

import os
from typing import Any

import numpy as np

from jboost._columns.exact_thresholds import ExactThresholds
from jboost._columns.schema import Schema
from jboost._columns.special_values import MissingZeros
from jboost._columns.unused import Unused
from jboost._common.errors import explained
from jboost._common.files import FilePath, write_file
from jboost._distributed.entry import unguarded
from jboost._files import json_text, ubjson
from jboost._files.trees import StoredTree, lone_leaf, take_trees
from jboost._io.exchange import writable
from jboost._io.xgboost.categories import write_categories
from jboost._io.xgboost.objective import write_intercept, write_objective
from jboost._jax.host import fetch
from jboost._kernels.tables import FLOAT32
from jboost._model.model import Model, check_constant_leaves, check_no_encoder
from jboost._tables.names import xgboost_name
from jboost.objectives._registry import task_of


@unguarded
def to_xgboost(model: Model, path: FilePath, *, prepared_input: bool = False) -> None:
    """Write a file from which XGBoost 1.7 or later predicts as `predict` does, with the rounds up to `best_round`.

    Vector leaves need XGBoost 3.4.

    Args:
        model: One model.
        path: Ends in `.json` or `.ubj`, which sets the format. An existing file is replaced in one step.
        prepared_input: Whether you will give XGBoost what the file cannot ask for: the model's `missing`, a dense
            table in the place of a sparse one, float32 values for a model of LightGBM's, and the like. Without that
            promise, a model that needs any of these is an error that says which.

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
        data = xgboost_bytes(model, as_json=suffix == ".json", prepared_input=prepared_input)
    write_file(path, data)


def xgboost_bytes(given: Any, *, as_json: bool, prepared_input: bool) -> bytes:
    check_constant_leaves(model := writable(given), "XGBoost")
    check_no_encoder(model, "XGBoost")
    if as_json:
        _check_names_for_json(model._schema)
    stored = take_trees(fetch(model._forest), model._schema, int(model.best_round) + 1)
    trees = [_with_values(tree, model._schema) for tree in stored]
    if not prepared_input:
        _check_plain_input(trees, model._schema)
    document = {"learner": _write_learner(model, trees, prepared_input), "version": [3, 4, 1]}
    return json_text.encode(document, _finite_list) if as_json else ubjson.encode(document)


def _finite_list(vector: np.ndarray) -> list[Any]:
    """List an array for JSON, which lacks NaN, as in the cover of an imported tree, and infinity, as in a gain."""
    return json_text.as_list(np.nan_to_num(vector))


def _refused_names(schema: Schema) -> list[str]:
    return [name for name in schema.names or () if set(xgboost_name(name)) & set("[]<")]


def _check_plain_input(trees: list[StoredTree], schema: Schema) -> None:
    """Raise if XGBoost would predict otherwise from the very tables that this model takes."""
    if names := _refused_names(schema):
        raise ValueError(
            f"XGBoost refuses a frame with [, ] or < in a column's name, as in {names[0]!r}. Rename the column before "
            "the fit, or pass prepared_input=True and give XGBoost arrays."
        )
    if schema.missing is not None and not all(_goes_as_missing(schema.missing, tree) for tree in trees):
        raise ValueError(
            f"the model takes {schema.missing:g} as missing, which XGBoost's file cannot hold. Fit on NaN instead, "
            f"or pass prepared_input=True and give XGBoost missing={schema.missing:g} with the data."
        )
    for column in schema.step(ExactThresholds).columns:
        raise ValueError(
            f"{schema.label(column)} has LightGBM's float64 thresholds, across which XGBoost would round some values. "
            "Pass prepared_input=True if your values are float32, for which the two agree."
        )
    for column in (*schema.ordinal, *schema.step(Unused).columns):
        raise ValueError(
            f"{schema.label(column)} is no number and no unordered category, so XGBoost would read it otherwise. Pass "
            "prepared_input=True, and give XGBoost the positions of ordered categories, or NaN for an identifier."
        )
    if schema.times:
        raise ValueError(
            f"{schema.label(min(schema.times))} holds dates or times, which XGBoost refuses. Pass "
            "prepared_input=True, and give XGBoost seconds: for dates, those since 1970."
        )
    if zero_is_missing := list(schema.step(MissingZeros).columns):
        raise ValueError(
            f"the model takes 0 as missing in the columns {zero_is_missing}, which XGBoost's file cannot "
            "hold. Pass prepared_input=True, and give XGBoost NaN for those zeros."
        )
    has_zeros = schema.was_sparse and schema.numbers.sparse_absent == "zero" and schema.missing != 0
    if has_zeros and not all(_goes_as_missing(0, tree) for tree in trees):
        raise ValueError(
            "the model takes what a sparse matrix does not store as zero, but XGBoost takes it as missing. Fit with "
            'sparse_absent="missing", or pass prepared_input=True and give XGBoost dense tables.'
        )


def _goes_as_missing(value: float, tree: StoredTree) -> bool:
    goes_left = np.float32(np.clip(value, FLOAT32.min, FLOAT32.max)) < tree.threshold
    return not tree.categories and bool((goes_left == tree.missing_left)[tree.left >= 0].all())


def _with_values(tree: StoredTree, schema: Schema) -> StoredTree:
    """Turn the thresholds of columns with knots back into values."""
    thresholds = tree.threshold.copy()
    for column, knots in schema.knots.items():
        if (own := (tree.feature == column) & (tree.left >= 0)).any():
            if not (knots.takes_float32 or (column in schema.times and _separates(knots.values_at(thresholds[own])))):
                raise ValueError(
                    f"{schema.label(column)} has values that XGBoost, in float32, cannot tell apart. Subtract an "
                    "offset from it, or rescale it, before the fit."
                )
            thresholds[own] = knots.values_at(thresholds[own])
    return tree._replace(threshold=thresholds)


def _separates(seconds: np.ndarray) -> bool:
    """Tell whether float32 holds these thresholds of times to a millisecond."""
    return bool((abs(seconds.astype(np.float32) - seconds) < 1e-3).all())


def _with_finite_thresholds(tree: StoredTree) -> StoredTree:
    """Replace infinite thresholds, which JSON lacks, by the lowest float32, with the children swapped for +inf."""
    swapped = np.flatnonzero(tree.threshold == np.inf).tolist()
    return _mirrored(tree._replace(threshold=np.where(np.isinf(tree.threshold), FLOAT32.min, tree.threshold)), swapped)


def _check_names_for_json(schema: Schema) -> None:
    for name in schema.names or ():
        if any(letter < " " and letter not in "\t\n\r" for letter in name):
            raise ValueError(f"XGBoost cannot read the feature name {name!r} from JSON. Export to a .ubj file.")


def _write_learner(model: Model, trees: list[StoredTree], prepared_input: bool) -> dict[str, Any]:
    schema, (_, outputs, parallel, _) = model._schema, model._sizes.shape
    objective, (cats, codes) = write_objective(model.objective), write_categories(schema, prepared_input)
    base_score, rest = write_intercept(np.asarray(model.intercept), objective["name"])
    groups = model._sizes.tree_shape[1]
    blank = lone_leaf() if groups == outputs else lone_leaf()._replace(value=np.zeros((1, outputs), np.float32))
    trees = trees or [blank] * (groups * parallel)
    for group, own in enumerate(rest.reshape(groups, -1)):
        if own.any():
            trees[group * parallel] = trees[group * parallel]._replace(value=trees[group * parallel].value + own)
    if not schema.rules.unseen_goes_left:
        trees = [_with_missing_left(tree, schema) for tree in trees]
    trees = list(map(_with_finite_thresholds, trees))
    has_classes = task_of(objective["name"]) == "multiclass"
    return {
        "attributes": {},
        "feature_names": [] if _refused_names(schema) else list(map(xgboost_name, schema.names or ())),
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
                "iteration_indptr": list(range(0, len(trees) + 1, groups * parallel)),
                "tree_info": [i // parallel % groups for i in range(len(trees))],
                "cats": cats,
                "trees": [_write_tree(i, tree, codes, schema.n_features) for i, tree in enumerate(trees)],
            },
        },
    }


def _with_missing_left(tree: StoredTree, schema: Schema) -> StoredTree:
    """Mirror categorical splits so that missing values go left, which is where XGBoost sends an unknown category."""
    mirrored = [node for node in tree.categories if not tree.missing_left[node]]
    if not mirrored:
        return tree
    categories = dict(tree.categories)
    for node in mirrored:
        categories[node] = np.setdiff1d(np.arange(len(schema.categorical[tree.feature[node]])), categories[node])
    return _mirrored(tree._replace(categories=categories), mirrored)


def _mirrored(tree: StoredTree, mirrored: list[int]) -> StoredTree:
    """Swap the children of these nodes. Missing values still reach the same leaves."""
    left, right, missing_left = tree.left.copy(), tree.right.copy(), tree.missing_left.copy()
    left[mirrored], right[mirrored] = tree.right[mirrored], tree.left[mirrored]
    missing_left[mirrored] = ~missing_left[mirrored]
    order = np.arange(len(left))
    order[tree.left[mirrored]], order[tree.right[mirrored]] = left[mirrored], right[mirrored]
    return tree._replace(left=left, right=right, missing_left=missing_left).reordered(order)


def _write_tree(number: int, tree: StoredTree, codes: dict[int, np.ndarray], n_features: int) -> dict[str, Any]:
    tree = _without_blanks(tree)
    nodes, splits = len(tree.left), np.flatnonzero(tree.left >= 0)
    parents = np.full(nodes, 2**31 - 1, np.int32)
    parents[tree.left[splits]] = parents[tree.right[splits]] = splits
    conditions = np.where(tree.left >= 0, tree.threshold, tree.value if tree.value.ndim == 1 else np.float32(0))
    conditions[list(tree.categories)] = FLOAT32.max  # XGBoost has no empty sets, but this sends every code left too
    sets = {node: np.sort(codes[int(tree.feature[node])][own]) for node, own in tree.categories.items() if len(own)}
    conditions[list(sets)] = 0
    sizes = np.array(list(map(len, sets.values())), np.int64)
    record = {
        "id": number,
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(n_features),
            "num_nodes": str(nodes),
            "size_leaf_vector": str(tree.value.size // nodes),
        },
        "left_children": tree.left.astype(np.int32),
        "right_children": tree.right.astype(np.int32),
        "parents": parents,
        "split_indices": tree.feature.astype(np.int32),
        "split_conditions": conditions,
        "split_type": np.isin(np.arange(nodes), list(sets)).astype(np.uint8),
        "default_left": tree.missing_left.astype(np.uint8),
        "base_weights": tree.value.ravel(),
        "loss_changes": tree.gain,
        "sum_hessian": tree.cover,
        "categories": np.concatenate([np.zeros(0, np.int64), *sets.values()]).astype(np.int32),
        "categories_nodes": np.array(list(sets), np.int32),
        "categories_segments": np.cumsum(sizes) - sizes,
        "categories_sizes": sizes,
    }
    if tree.value.ndim == 1:
        return record
    is_leaf, parents[0] = tree.left < 0, -1
    # A leaf keeps its row where a split keeps its right child.
    rows = np.where(is_leaf, np.cumsum(is_leaf) - 1, tree.right)
    return record | {"right_children": rows.astype(np.int32), "leaf_weights": tree.value[is_leaf].ravel()}


def _without_blanks(tree: StoredTree) -> StoredTree:
    """Drop the nodes that the root does not reach, which an imported tree has if it was pruned."""
    children = tree.left[tree.left >= 0]
    return tree.reordered(np.sort(np.concatenate([[0], children, children + 1])))
