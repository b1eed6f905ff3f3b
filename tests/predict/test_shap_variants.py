"""SHAP interactions and SHAP values against a background, by their definitions and against XGBoost."""

import itertools
import math

import jax
import numpy as np
import pytest
from forests import random_model, random_rows
from helpers import assert_same_bits, import_xgboost, make_table
from shapley_games import assert_close, leaf_games

import jboost

MODEL, X = random_model(0, trees=(3, 2, 2)), random_rows(0)[:40]
N = X.shape[1]
COALITIONS = np.array(list(itertools.product([False, True], repeat=N)))


def interactions_by_definition():
    worth = np.zeros((len(COALITIONS), len(X), MODEL.n_outputs))
    for output, value, shares, follows in leaf_games(MODEL, X):
        worth[..., output] += value * np.where(COALITIONS[:, None], follows, shares).prod(axis=2)
    pairs = np.zeros((*worth.shape[1:], N, N))
    for i, j in itertools.permutations(range(N), 2):
        others = COALITIONS.sum(axis=1) - COALITIONS[:, i] - COALITIONS[:, j]
        weights = np.where(COALITIONS[:, i] == COALITIONS[:, j], 1, -1) / [math.comb(N - 2, k) for k in others]
        pairs[..., i, j] = np.tensordot(weights, worth, 1) / (2 * (N - 1))
    return pairs


def against_background_by_definition(background):
    mixed = np.where(COALITIONS[:, None, None], X[None, :, None], background[None, None])
    margins = np.float64(jboost.predict(MODEL, mixed.reshape(-1, N), output="margin"))
    worth = margins.reshape(*mixed.shape[:3], -1).mean(axis=2)
    sizes = COALITIONS.sum(axis=1, keepdims=True) - COALITIONS
    weights = np.where(COALITIONS, 1, -1) / (N * np.vectorize(math.comb)(N - 1, sizes))
    return np.concatenate([np.einsum("cf,cro->rof", weights, worth), worth[0][..., None]], axis=-1)


def check_both(backend):
    found = np.asarray(jboost.shap_interactions(MODEL, X, backend=backend))
    assert_close(found[..., :N, :N] * ~np.eye(N, dtype=bool), interactions_by_definition(), 1e-5)
    assert_close(found.sum(axis=-1), jboost.shap_values(MODEL, X))
    assert_same_bits(found, found.swapaxes(-1, -2))
    background = random_rows(1)[:7]
    found = jboost.shap_values(MODEL, X, background=background, backend=backend)
    assert_close(found, against_background_by_definition(background))


def test_the_kernels_against_the_definitions(tuned):
    check_both("tuned")


def test_the_reference_against_the_definitions():
    check_both("reference")


def test_interactions_against_xgboost():
    xgboost, (table, y) = import_xgboost(), make_table()
    booster = xgboost.train({"max_depth": 9, "min_child_weight": 0}, rows := xgboost.DMatrix(table, y), 6)
    found = jboost.shap_interactions(jboost.from_xgboost(booster), table, n_rounds=4)
    assert_close(found, booster.predict(rows, pred_interactions=True, iteration_range=(0, 4)), 1e-5)


def test_under_transformations_and_on_sparse_tables():
    sparse = pytest.importorskip("scipy.sparse").csr_array
    for explain in jboost.shap_interactions, lambda model, rows: jboost.shap_values(model, rows, background=rows):
        expected = explain(MODEL, X)
        assert_close(explain(MODEL, sparse(X)), expected)
        assert_close(jax.jit(jax.vmap(explain, (None, 0)))(MODEL, np.stack([X[::-1], X]))[1], expected)


def test_what_is_refused():
    with pytest.raises(ValueError, match="background must have at least one row"):
        jboost.shap_values(MODEL, X, background=X[:0])
    with pytest.raises(ValueError, match="Pass fewer rows"):
        jboost.shap_interactions(MODEL, np.broadcast_to(X[:1], (2**24, N)))
