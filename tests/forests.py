"""Models that are made without `fit`: random ones of any shape, and XGBoost's."""

import json

import jax.numpy as jnp
import numpy as np

from jboost import Model, objectives
from jboost._columns.categories import Categories
from jboost._columns.library_rules import LibraryRules
from jboost._columns.schema import Schema
from jboost._forest.forest import Forest
from jboost._forest.nodes import Routes

CATEGORIES = 40  # of the last feature of a random model, which is categorical


def as_model(routes, values, gain, cover, intercept, schema):
    rounds = np.int32(len(values))
    forest = Forest(Routes(*map(jnp.asarray, routes)), jnp.asarray(gain), jnp.asarray(cover), jnp.asarray(values))
    return Model(
        intercept=jnp.asarray(intercept, jnp.float32),
        n_rounds=jnp.asarray(rounds),
        best_round=jnp.asarray(rounds - 1),
        history={},
        objective=objectives.get("reg:squarederror"),
        _forest=forest,
        _schema=schema,
    )


def empty_routes(shape, words):
    zeros = [np.zeros(shape, dtype) for dtype in (np.int32, np.float32, bool, bool)]
    return Routes(np.full(shape, -1, np.int32), *zeros, np.zeros((*shape, words), np.uint32))


def random_model(seed, trees=(3, 1, 1), splits=12, features=5, chain=False, names=None, categorical=(), **rules):
    """Trees of up to so many splits, on the values of `random_rows`. A chain splits once at each depth."""
    rng, shape = np.random.default_rng(seed), (*trees, 2 * splits + 1)
    routes, cover = empty_routes(shape, 2), np.zeros(shape, np.float32)
    for tree in np.ndindex(trees):
        leaves, cover[tree][0] = [0], 1e6
        for left in range(1, 2 * (splits if chain else rng.integers(splits // 2, splits + 1)), 2):
            node = leaves.pop(-1 if chain else rng.integers(len(leaves)))
            leaves += [left, left + 1] if rng.random() < 0.5 else [left + 1, left]
            share = 1 - rng.uniform(0.1, 2) / splits if chain else rng.uniform(0.02, 0.98)
            cover[tree][leaves[-2:]] = cover[tree][node] * np.array([1 - share, share])
            routes.left[tree][node], routes.feature[tree][node] = left, rng.integers(features)
    routes.threshold[:] = rng.integers(-3, 4, shape) / 2
    routes.missing_left[:] = rng.random(shape) < 0.5
    routes.categorical[:] = (routes.feature == features - 1) & (routes.left >= 0)
    routes.categories[:] = rng.integers(0, [2**32, 2 ** (CATEGORIES - 32)], routes.categories.shape)
    values, gain = rng.normal(size=shape).astype(np.float32), rng.random(shape, np.float32) * (routes.left >= 0)
    schema = Schema(features, names).with_steps(Categories(dict(categorical)), LibraryRules(**rules))
    return as_model(routes, values, gain, cover, rng.normal(size=trees[1]), schema)


def random_rows(seed, rows=37, features=5):
    """Many values sit exactly on a threshold, and some are missing or infinite."""
    rng = np.random.default_rng(seed)
    X = rng.choice([*np.arange(-8, 9) / 4, np.inf, -np.inf], (rows, features))
    X[:, -1] = rng.integers(CATEGORIES, size=rows)
    return np.where(rng.random(X.shape) < 0.1, np.nan, X).astype(np.float32)


def with_routes(model, **arrays):
    return model._with_forest(model._forest.replace(**{name: jnp.asarray(array) for name, array in arrays.items()}))


def copy_of_booster(booster, outputs=1, parallel=1):
    """The trees of a booster with `base_score=0`."""
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    shape = (len(trees), max(len(tree["left_children"]) for tree in trees))
    routes, (gain, cover) = empty_routes(shape, 2), np.zeros((2, *shape), np.float32)
    arrays = [*routes[:5], gain, cover]
    keys = ["left_children", "split_indices", "split_conditions", "default_left", "split_type"]
    for i, tree in enumerate(trees):
        for array, key in zip(arrays, [*keys, "loss_changes", "sum_hessian"]):
            array[i, : len(tree[key])] = tree[key]
        for node, start, size in zip(tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"]):
            for category in tree["categories"][start : start + size]:
                routes.categories[i, node, category // 32] |= np.uint32(1 << category % 32)

    def by_round(x):
        return x.reshape(-1, outputs, parallel, *x.shape[1:])

    values = np.where(routes.left < 0, routes.threshold, 0)
    fields = map(by_round, (values, gain, cover))
    return as_model(map(by_round, routes), *fields, np.zeros(outputs), Schema(booster.num_features()))
