"""Compares two boosters split by split, and accepts a difference only where rounding explains it."""

import json
from typing import NamedTuple

import numpy as np

ROUNDING = 3e-6  # relative to a node's scores: some tens of float32's units


class Split(NamedTuple):
    node: int
    feature: int
    threshold: float
    missing_left: bool


def jboost_splits(model):
    """Each tree's splits, in the order in which they were made."""
    left, feature, threshold, missing_left = (np.reshape(x, (-1, x.shape[-1])) for x in model._forest.routes[:4])
    return [_in_order(*tree) for tree in zip(left, feature, threshold, missing_left)]


def xgboost_splits(booster, X):
    trees, result = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"], []
    for tree in trees:
        feature, threshold = np.array(tree["split_indices"]), np.float32(tree["split_conditions"])
        # To part present from missing values, jboost cuts at infinity.
        threshold[threshold > np.nanmax(X, axis=0)[feature]] = np.inf
        result.append(_in_order(np.array(tree["left_children"]), feature, threshold, tree["default_left"]))
    return result


def _in_order(left, feature, threshold, missing_left):
    nodes = sorted(np.flatnonzero(left >= 0), key=left.__getitem__)
    return [Split(int(i), int(feature[i]), float(threshold[i]), bool(missing_left[i])) for i in nodes]


def first_difference(ours, theirs):
    """The first tree that differs, or None."""
    assert len(ours) == len(theirs)
    return next((tree for tree, (a, b) in enumerate(zip(ours, theirs)) if a != b), None)


def explain(ours, theirs, X, grad, hess, params):
    """Why two trees part ways, worked out in float64. Fails if it is not rounding."""
    rows = [np.ones(len(X), bool)]

    def children(split):
        x = X[:, split.feature]
        left = np.where(np.isnan(x), split.missing_left, x < split.threshold)
        return rows[split.node] & left, rows[split.node] & ~left

    def score(chosen):
        g, h = grad[chosen].sum(), hess[chosen].sum() + params["reg_lambda"]
        weight = -np.sign(g) * max(abs(g) - params["reg_alpha"], 0) / h
        weight = np.clip(weight, -(limit := params["max_delta_step"] or np.inf), limit)
        return -(2 * g * weight + h * weight**2 + 2 * params["reg_alpha"] * abs(weight))

    turn = 0
    while ours[turn : turn + 1] == theirs[turn : turn + 1]:
        rows += children(ours[turn])
        turn += 1
    rivals = ours[turn : turn + 1] + theirs[turn : turn + 1]
    if params["grow_policy"] == "depthwise":  # a later node means that the earlier one stayed a leaf
        rivals = [split for split in rivals if split.node == min(rival.node for rival in rivals)]
    scores = [sum(map(score, children(split))) for split in rivals]
    gains = [total - score(rows[split.node]) for total, split in zip(scores, rivals)]
    slack = ROUNDING * max(scores)
    if len(gains) == 2 and abs(gains[0] - gains[1]) <= slack:
        return "tied gains"
    if abs(max(gains) - params["gamma"]) <= slack:
        return "gain at gamma"
    if max(gains) <= 1e-6 + slack:
        return "smallest gain"
    lightest = min(hess[child].sum() for child in children(rivals[np.argmax(gains)]))
    assert abs(lightest - params["min_child_weight"]) <= ROUNDING * lightest, (turn, rivals, gains, params)
    return "Hessian at min_child_weight"
