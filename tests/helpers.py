"""Small tables and comparisons that many tests share."""

import contextlib
import importlib.util
import os
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import jboost

# One stump that predicts its leaves' means.
STUMP = dict(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0, min_child_weight=0)
# One tree that fits any few distinct rows exactly.
EXACT = STUMP | dict(max_depth=8)
# A column of four or more categories is split by sets, and not by one category against the rest.
BY_SETS = dict(max_cat_to_onehot=4)

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("JBOOST_DATA", ROOT.parent / "shared" / "data"))


def import_xgboost():
    """The oracle. Older versions differ from it in places."""
    return pytest.importorskip("xgboost", minversion="3.5.0", reason="needs XGBoost 3.5.0, and so Python 3.12")


def train_xgboost(params, matrix, rounds, **options):
    """XGBoost's booster, but with jboost's Hessian for softmax, where the two differ."""

    def softmax(margins, matrix):
        odds = np.exp(margins - margins.max(axis=1, keepdims=True))
        p, weights = odds / odds.sum(axis=1, keepdims=True), matrix.get_weight()
        weights = weights[:, None] if len(weights) else 1
        is_label = matrix.get_label()[:, None] == np.arange(p.shape[1])
        return (p - is_label) * weights, np.maximum(2 * p * (1 - p) * weights, 1e-16)

    xgboost = import_xgboost()
    if not params.get("objective", "").startswith("multi:"):
        return xgboost.train(params, matrix, rounds, **options)
    # With a custom objective from its first round, XGBoost would not start at the classes' shares.
    options["xgb_model"] = options.get("xgb_model") or xgboost.train(params, matrix, 0)
    return xgboost.train(params, matrix, rounds, obj=softmax, **options)


def read_data_set(name):
    """A public data set as a DataFrame with the columns `target` and `is_test`."""
    if not (DATA / f"{name}.parquet").exists() or not importlib.util.find_spec("pyarrow"):
        pytest.skip(f"needs pyarrow, and {name}.parquet in the folder that JBOOST_DATA names")
    return pytest.importorskip("pandas").read_parquet(DATA / f"{name}.parquet")


def column(*values):
    return np.array(values, np.float32)[:, None]


def make_table(seed=0, rows=400, features=6, categories=24, missing=0.1):
    """Columns of a few distinct values with holes, and a noisy label that depends on some of them."""
    rng = np.random.default_rng(seed)
    X = (rng.integers(0, categories, (rows, features)) / categories * 4 - 2).astype(np.float32)
    y = np.sin(2 * X[:, 0]) + X[:, 1 % features] * X[:, -1] + rng.normal(0, 0.3, rows)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y.astype(np.float32)


def labels_for(objective, y):
    """Labels, and the parameters that they need."""
    if objective.startswith("multi"):
        return np.digitize(y, [-0.5, 0.5]).astype(np.float32), {"objective": objective, "num_class": 3}
    return (y > 0).astype(np.float32) if objective.startswith("binary") else y, {"objective": objective}


def member(stacked, index):
    return jax.tree.map(lambda x: x[index], stacked)


def assert_same_bits(first, second):
    jax.tree.map(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), first, second)


@contextlib.contextmanager
def compilations():
    """Gives a list of the programs that XLA compiles meanwhile, on any thread, however small."""
    names = []
    for thread in threading.enumerate():  # an earlier fit that was refused may still be compiling
        if thread.name.startswith("jboost-compile"):
            thread.join()

    def listen(event, seconds, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            names.append(fun_name.removeprefix("jit(").removesuffix(")"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def n_leaves(model):
    """By tree."""
    return (np.asarray(model._forest.routes.left) >= 0).sum(axis=-1).ravel() + 1


def assert_predicts(model, X, expected, **options):
    np.testing.assert_allclose(jboost.predict(model, X, **options), expected, atol=1e-4)
