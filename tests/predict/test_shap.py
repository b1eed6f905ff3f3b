import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forests import copy_of_booster, random_model, random_rows, with_routes
from helpers import assert_same_bits, import_xgboost, make_table
from shapley_games import assert_close, leaf_games

from jboost import predict
from jboost._kernels.shapley import MAX_DEPTH, MAX_PASSES, quadrature
from jboost._predict.shap import shap_values

MODEL, X = random_model(0, trees=(3, 2, 2)), random_rows(0)


def by_definition(model, X):
    rows, n = X.shape
    games, result = list(leaf_games(model, X)), np.zeros((rows, model.n_outputs, n + 1))
    for known in map(np.array, itertools.product([False, True], repeat=n)):
        worth, size = np.zeros((rows, model.n_outputs)), known.sum()
        for output, value, shares, follows in games:
            worth[:, output] += value * np.where(known, follows, shares).prod(axis=1)
        for i in range(n):
            result[..., i] += worth / n * (1 if known[i] else -1) / math.comb(n - 1, size - known[i])
        result[..., -1] += (worth + np.asarray(model.intercept)) * (size == 0)
    return result


def by_fine_quadrature(model, X):
    """Leaf by leaf in float64, with enough points to be exact. For one output, and without the bias."""
    t, weight = np.polynomial.legendre.leggauss(X.shape[1] // 2 + 1)
    t, result = (t[:, None, None] + 1) / 2, 0
    for _, value, shares, follows in leaf_games(model, X):
        factors = shares * (1 - t) + follows * t
        result += value * (follows - shares) * np.tensordot(weight / 2, factors.prod(-1, keepdims=True) / factors, 1)
    return result


def test_tuned_values_follow_the_definition(tuned):
    assert_close(shap_values(MODEL, X, backend="tuned"), by_definition(MODEL, X))


def test_reference_values_follow_the_definition():
    assert_close(shap_values(MODEL, X, backend="reference"), by_definition(MODEL, X))


@pytest.fixture(scope="module")
def deep():
    """Rows that follow a chain of 200 splits to its end, or nearly, meet the highest degree that there is."""
    model, X = random_model(1, trees=(1, 1, 1), splits=200, features=300, chain=True), random_rows(1, 3, 300)
    left, cover = np.asarray(model._forest.routes.left), np.asarray(model._forest.cover)
    model = with_routes(model, missing_left=np.take_along_axis(cover, left, -1) > cover / 2)
    X[0], X[1, 5:] = np.nan, np.nan
    return model, X, by_fine_quadrature(model, X)


def test_deep_lopsided_tree(tuned, deep):
    model, X, expected = deep
    assert_close(shap_values(model, X, backend="tuned")[:, :-1], expected, 1e-5)


def test_deep_lopsided_tree_on_the_reference(deep):
    model, X, expected = deep
    assert_close(shap_values(model, X, backend="reference")[:, :-1], expected, 1e-5)


def test_the_finest_rule_integrates_the_longest_path():
    _, unknown, weight = quadrature()[-MAX_PASSES:].swapaxes(0, 1).astype(float)
    assert (weight * unknown ** (MAX_DEPTH - 1)).sum() * MAX_DEPTH == pytest.approx(1, rel=3e-5)


def test_too_deep_a_tree_is_an_error():
    with pytest.raises(ValueError, match="A tree is 1025 deep, but shap_values takes 1024"):
        shap_values(random_model(0, trees=(1, 1, 1), splits=MAX_DEPTH + 1, chain=True), X)


@pytest.mark.parametrize(
    "params",
    [
        dict(max_depth=8),
        dict(max_depth=0, grow_policy="lossguide", max_leaves=120),
        dict(max_depth=4, objective="multi:softprob", num_class=3, num_parallel_tree=2, subsample=0.7),
    ],
)
def test_matches_xgboost(params):
    xgboost = import_xgboost()
    X, y = make_table(rows=1000, features=12)
    X[:, 1] = np.round((X[:, 1] + 2) * 6)
    y = np.digitize(y, [-0.5, 0.5]) if "num_class" in params else y
    data = xgboost.DMatrix(X, y, feature_types=["q", "c"] + ["q"] * 10, enable_categorical=True)
    booster = xgboost.train({**params, "base_score": 0, "nthread": 1, "max_cat_to_onehot": 4}, data, 5)
    model = copy_of_booster(booster, params.get("num_class", 1), params.get("num_parallel_tree", 1))
    assert model._forest.routes.categorical.any()
    assert_close(shap_values(model, X), booster.predict(data, pred_contribs=True), 1e-5)


def test_values_add_up_to_the_margin_of_the_rounds_in_use():
    margin = np.random.default_rng(0).normal(size=(len(X), 2))
    for rounds in (0, 2):
        values = shap_values(MODEL, X, n_rounds=rounds, base_margin=margin)
        assert_close(values.sum(-1), predict(MODEL, X, output="margin", n_rounds=rounds, base_margin=margin))
    assert_same_bits(shap_values(MODEL.replace(best_round=1), X)[..., :-1], values[..., :-1])


def test_members_have_the_bits_of_single_calls():
    other = random_model(1, trees=(3, 2, 2))
    models = jax.tree.map(lambda *x: jnp.stack(x), MODEL, other)
    by_row = jax.vmap(lambda model, x: shap_values(model, x[None])[0], (None, 0))
    members = jax.jit(jax.vmap(by_row, (0, None)))(models, X)
    assert_same_bits(members, jnp.stack([shap_values(MODEL, X), shap_values(other, X)]))


def test_blocks_of_rows_with_x64(recompile):
    expected = shap_values(MODEL, X)[:21]
    recompile("jboost._predict.explainer.CELLS_AT_ONCE", 80)
    with jax.enable_x64(True):
        assert_same_bits(jax.jit(shap_values)(MODEL, X[:21]), expected)
        assert_close(shap_values(MODEL, X[:21], backend="reference"), expected)


def test_no_rows():
    assert shap_values(MODEL, X[:0]).shape == (0, 2, 6)


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_leaves_of_any_size(scale):
    values = shap_values(MODEL.replace(leaf_values=MODEL.leaf_values * scale), X)
    assert_same_bits(values[..., :-1], shap_values(MODEL, X)[..., :-1] * scale)


def test_children_without_cover():
    cover = MODEL._forest.cover.at[0].set(0).at[1, ..., 3].set(0)
    model = with_routes(MODEL, cover=cover)
    assert_close(shap_values(model, X).sum(-1), predict(MODEL, X, output="margin"))


@pytest.mark.parametrize("left", [1, 10**6, "shared"])
def test_a_broken_tree_gives_nan_for_its_output(tuned, left):
    children = np.array(MODEL._forest.routes.left)
    children[0, 0, 0, :23] = np.arange(1, 24) if left == "shared" else left
    values = shap_values(with_routes(MODEL, left=children), X, backend="tuned")
    assert np.isnan(values[:, 0]).all()
    assert_same_bits(values[:, 1], shap_values(MODEL, X, backend="tuned")[:, 1])
