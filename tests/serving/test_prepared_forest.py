"""A forest that was prepared once gives the bits of the plain JAX reference, with and without the compiled library."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from forests import CATEGORIES, random_model, random_rows
from helpers import assert_same_bits, import_xgboost, make_table
from scipy import sparse

import jboost
from jboost._common.library import KernelsMissing
from jboost._forest.forest import Forest
from jboost._forest.nodes import LinearLeaves
from jboost._serving import native_forest, prepared_model
from jboost._serving.numpy_forest import NumpyForest
from jboost.serving import Predictor

# On either side of a group of walks, a band of rows, and the largest table that is copied.
ROWS = (0, 1, 2, 15, 16, 17, 63, 64, 65, 700, 900)
ODD_CODES = (-1, -0.5, -0.0, 0.5, 2.5, 31.9, 32, 40, 64, 96, 2.0**31, 1e30, np.inf, -np.inf, np.nan)


@pytest.fixture(params=["native", "numpy"])
def walker(request, monkeypatch):
    def missing():
        raise KernelsMissing

    if request.param == "numpy":
        monkeypatch.setattr(native_forest, "_library", missing)
    return NumpyForest if request.param == "numpy" else native_forest.NativeForest


def reference(model, X, **options):
    return np.asarray(jboost.predict(model, X, output="margin", backend="reference", **options))


def forest_of_kind(kind, seed):
    trees, splits = {"stumps": ((40, 1, 1), 1), "deep": ((19, 1, 1), 300), "small": ((9, 2, 2), 6)}.get(
        kind, ((6, 3, 2), 40)
    )
    model = random_model(seed, trees, splits, chain=kind == "chains")
    forest, rng = jax.device_get(model._forest), np.random.default_rng(seed)
    # Unless all trees are to split on categories, only some rounds do, or none.
    keeps_categories = rng.random((trees[0], 1, 1, 1)) < {"categories": 1, "mixed": 0.3, "linear": 0.3}.get(kind, 0)
    forest = forest.replace(categorical=forest.routes.categorical & keeps_categories)
    odd = rng.choice(np.float32([np.inf, -np.inf, 1e-40, -1e-40, -0.0]), forest.gain.shape)
    forest = forest.replace(threshold=np.where(rng.random(odd.shape) < 0.1, odd, forest.routes.threshold))
    if "vector" in kind:
        forest = Forest(*jax.tree.map(lambda x: x[:, :1], (forest.routes, forest.gain, forest.cover)), forest.values)
    if "linear" in kind:
        shape = (*forest.values.shape, 2)
        terms = rng.integers(-1, 5, shape, np.int32), *rng.standard_normal((2, *shape), np.float32)
        forest = forest.replace(linear=LinearLeaves(forest.values + 1, *terms))
    return model._with_forest(jax.device_put(forest))


@pytest.mark.parametrize(
    "kind", ["stumps", "small", "plain", "deep", "chains", "categories", "mixed", "vector", "linear", "vector linear"]
)
def test_margins_have_the_bits_of_the_reference(walker, kind):
    model, X = forest_of_kind(kind, seed=len(kind)), random_rows(1, max(ROWS))
    X[::7, 0], X[::3, -1] = np.resize([1e-40, -1e-40, -0.0], len(X[::7])), np.resize(ODD_CODES, len(X[::3]))
    predictor, expected = Predictor(model), reference(model, X)
    assert type(predictor._model._forest) is walker
    for rows in ROWS:
        assert_same_bits(predictor.predict(X[len(X) - rows :], output="margin"), expected[len(X) - rows :])
    assert_same_bits(predictor.predict(sparse.csr_array(X), output="margin"), expected)
    assert_same_bits(predictor.predict(sparse.csr_array(X[:1]), output="margin"), expected[:1])
    assert_same_bits(np.asarray(jax.jit(jboost.predict)(model, X)), expected)  # the same walker, under XLA


@pytest.mark.parametrize("kind", ["small", "plain", "deep", "vector"])
def test_splits_by_one_run_of_categories_have_the_bits_of_the_reference(kind):
    """Such a split is walked as a range of values. Missing values go either way."""
    model, X, rng = forest_of_kind(kind, seed=3), random_rows(1, max(ROWS)), np.random.default_rng(0)
    forest, codes = jax.device_get(model._forest), np.arange(64)
    first = rng.integers(CATEGORIES, size=(*forest.gain.shape, 1))
    held = (codes >= first) & (codes < np.minimum(first + rng.choice([1, 1, 9, 30], first.shape), CATEGORIES))
    categories = np.packbits(held, axis=-1, bitorder="little").view(np.uint32)
    categorical = (forest.routes.feature == X.shape[1] - 1) & (forest.routes.left >= 0)
    model = model._with_forest(jax.device_put(forest.replace(categorical=categorical, categories=categories)))
    X[::3, -1] = np.resize(ODD_CODES, len(X[::3]))
    predictor, expected = Predictor(model), reference(model, X)
    for rows in ROWS:
        assert_same_bits(predictor.predict(X[:rows], output="margin"), expected[:rows])
    assert_same_bits(np.asarray(jax.jit(jboost.predict)(model, X)), expected)


@pytest.mark.parametrize("depth", [2, 4, 5, 6, 7, 11])
def test_full_trees_of_any_depth_agree_with_xgboost(depth):
    xgboost, (X, y) = import_xgboost(), make_table(rows=3000, categories=200)
    booster = xgboost.train({"max_depth": depth, "nthread": 1}, xgboost.DMatrix(X, y), 20)
    model, expected = jboost.from_xgboost(booster), booster.inplace_predict(X)
    for rows in 3, 3000:
        np.testing.assert_allclose(Predictor(model).predict(X[:rows]), expected[:rows], atol=1e-5)


@pytest.mark.parametrize("rounds", [0, 1, 4])
def test_only_the_rounds_up_to_the_best_count(walker, rounds):
    model, X = forest_of_kind("plain", 0), random_rows(0, 40)
    for rows in X[:1], X:
        expected = reference(model, rows, n_rounds=rounds)
        assert_same_bits(Predictor(model.replace(best_round=rounds - 1)).predict(rows), expected)
        assert_same_bits(np.asarray(jboost.predict(model, rows, n_rounds=rounds)), expected)


def test_subnormal_leaves_count_as_zero_as_under_xla_and_the_callers_mode_stays(walker):
    model, X = forest_of_kind("plain", 0), random_rows(0, 40)
    tiny = np.where(np.asarray(model.leaf_values) > 0, np.float32(1e-39), np.float32(2e-38))
    model = model.replace(leaf_values=tiny, intercept=np.zeros(3))
    assert_same_bits(Predictor(model).predict(X), reference(model, X))
    assert np.float32(1e-39) * np.float32(1) > 0


def test_any_layout_and_type_of_array_is_read_and_left_as_it_is(monkeypatch):
    monkeypatch.setattr(prepared_model, "BLOCK_CELLS", 1500)
    model, X = forest_of_kind("mixed", 0), random_rows(0, 2000)
    predictor, base_margin = Predictor(model), np.random.default_rng(0).standard_normal((2000, 3))
    expected, frozen = reference(model, X, base_margin=base_margin), X.copy()
    frozen.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for table in (
        frozen,
        unaligned,
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X.astype("f8"),
        X.astype(">f4"),
    ):
        for rows in 3, 2000:
            assert_same_bits(predictor.predict(table[:rows], base_margin=base_margin[:rows]), expected[:rows])
        np.testing.assert_array_equal(table, X)


def test_threads_share_a_predictor():
    model, X = forest_of_kind("deep", 0), random_rows(0, 20_000)
    predictor, sizes = Predictor(model), [1, 20_000, 100] * 10
    expected = Predictor(model, n_jobs=1).predict(X)
    with ThreadPoolExecutor(4) as threads:
        assert_same_bits(
            list(threads.map(lambda rows: predictor.predict(X[:rows]), sizes)), [expected[:n] for n in sizes]
        )
    assert_same_bits(expected[:900], reference(model, X[:900]))


AFTER_A_FORK = """
import os, sys, numpy as np
from jboost.serving import Predictor

predictor, X = Predictor("model.json"), np.load("X.npy")
before = predictor.predict(X)  # with threads
if not (child := os.fork()):
    np.save("child.npy", predictor.predict(X))
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0 and (np.load("child.npy") == before).all()
assert not [name for name in sys.modules if name.partition(".")[0] in ("jax", "jaxlib", "scipy", "pandas")]
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_predictor_works_after_a_fork_and_imports_no_jax(tmp_path):
    X, y = make_table(rows=20_000)
    jboost.save(model := jboost.fit({"n_rounds": 20}, X[:400], y[:400]), tmp_path / "model.json")
    np.save(tmp_path / "X.npy", X)
    subprocess.run([sys.executable, "-c", AFTER_A_FORK], cwd=tmp_path, check=True, timeout=120)
    assert_same_bits(np.load(tmp_path / "child.npy"), reference(model, X))
    with pytest.raises(TypeError, match="Make one in each process"):
        pickle.dumps(Predictor(model))
