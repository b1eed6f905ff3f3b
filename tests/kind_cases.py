"""A table and settings for the kinds of tree beyond the plain one, and a look at a tree's nodes from its rows."""

import jax
import numpy as np
from helpers import BY_SETS, make_table

VECTOR = dict(multi_strategy="multi_output_tree")
CLASSES = dict(objective="multi:softprob", num_class=3)
SMALL = BY_SETS | dict(n_rounds=5, max_depth=3, max_bin=32, categorical_features={4: 9, 5: 3})

# Between them, these reach every step of the search and every model of a leaf.
MIXES = {
    "symmetric": dict(grow_policy="symmetric", min_child_samples=15, monotone_constraints=[1], subsample=0.8),
    "sketch": CLASSES | VECTOR | dict(sketch_outputs=2, leaf_hessian="full", extra_trees=True, colsample_bynode=0.7),
    "lines": CLASSES | VECTOR | dict(linear_tree=True, rate_drop=0.3, path_smooth=4.0, num_parallel_tree=2),
}


def mixed_table(seed=0, rows=400):
    """Four numeric columns and two of categories, all with holes, and a label."""
    X, y = make_table(seed, rows)
    rng = np.random.default_rng(seed + 1)
    codes = rng.integers([9, 3], size=(rows, 2))
    X[:, 4:] = np.where(np.isnan(X[:, 4:]), np.nan, codes)
    return X, np.float32(y + np.sin(codes[:, 0] * 2) + (codes[:, 1] == 1) / 2)


def mix(name, rows=400):
    X, y = mixed_table(rows=rows)
    params = SMALL | MIXES[name]
    return params, X, np.float32(np.digitize(y, [-0.4, 0.6])) if "num_class" in params else y


def rows_by_node(model, X, tree=(0, 0, 0), start=0):
    """For each node that the start leads to: which rows reach it, and the splits above it."""
    left, feature, threshold, missing_left, categorical, bits = (x[tree] for x in jax.device_get(model._forest.routes))
    found = {start: (np.ones(len(X), bool), ())}
    for node in filter(found.__contains__, np.flatnonzero(left >= 0)):
        (rows, path), x = found[node], X[:, feature[node]]
        codes = np.flatnonzero(np.unpackbits(bits[node].view(np.uint8), bitorder="little"))
        right = np.isin(x, codes) if categorical[node] else x >= threshold[node]
        right = np.where(np.isnan(x), ~missing_left[node], right)
        found |= {left[node] + side: (rows & (right == side), (*path, node)) for side in (0, 1)}
    return found


def leaves_in(model, X, tree=(0, 0, 0)):
    left = np.asarray(model._forest.routes.left)[tree]
    return {node: found for node, found in rows_by_node(model, X, tree).items() if left[node] < 0}


def numeric_splits(X):
    """Every way to split, as the rows that go left."""
    for x in X.T:
        for threshold in (*np.unique(x[~np.isnan(x)]), np.inf):
            yield from (np.where(np.isnan(x), missing_left, x < threshold) for missing_left in (False, True))
