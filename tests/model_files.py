"""What the tests of model files share."""

import json
from pathlib import Path

import numpy as np

import jboost

FIXTURES = Path(__file__).parent / "fixtures"


def assert_agree(ours, theirs):
    """To 1e-5, relative or absolute."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert ours.shape == theirs.shape
    assert (np.abs(ours - theirs) <= 1e-5 * np.maximum(np.abs(theirs), 1)).all(), np.abs(ours - theirs).max()


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def write_json(path, document):
    path.write_text(json.dumps(document), encoding="utf-8")
    return path


def edited(document, path, value):
    """A copy with one value changed, or with `...` removed. The path is a tuple or a string such as "trees.0.left"."""
    steps = [int(step) if step.isdecimal() else step for step in path.split(".")] if isinstance(path, str) else path
    first, *rest = steps
    copy = document.copy()
    if rest:
        copy[first] = edited(document[first], rest, value)
    elif value is ...:
        del copy[first]
    else:
        copy[first] = value
    return copy


def reloaded(model, folder):
    jboost.save(model, folder / "model.json")
    return jboost.load(folder / "model.json")


def xgboost_document(left, conditions, right=None, copies=1):
    """An XGBoost regressor of one feature, written by hand."""
    nodes = len(left)
    tree = {
        "tree_param": {"num_nodes": str(nodes), "size_leaf_vector": "1"},
        "left_children": left,
        "right_children": right or [child + (child >= 0) for child in left],
        "split_conditions": conditions,
        "split_indices": [0] * nodes,
        "default_left": [0] * nodes,
    }
    ensemble = {"gbtree_model_param": {"num_trees": str(copies)}, "tree_info": [0] * copies, "trees": [tree] * copies}
    return {
        "learner": {
            "learner_model_param": {"base_score": "0", "num_class": "0", "num_feature": "1"},
            "objective": {"name": "reg:squarederror"},
            "gradient_booster": {"name": "gbtree", "model": ensemble},
        }
    }


def staircase(depth):
    """One lopsided tree that predicts floor(x) for x from 0 to `depth`."""
    left, conditions = [1], [1.0]
    for step in range(1, depth + 1):
        left += [-1, 2 * step + 1 if step < depth else -1]
        conditions += [step - 1.0, step + 1.0 if step < depth else float(step)]
    return xgboost_document(left, conditions)


def from_document(document):
    return jboost.from_xgboost(json.dumps(document).encode())
