"""A model with generated columns has the Shapley values of its own margins, in the user's columns."""

import itertools
import math

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_bits
from shapley_games import assert_close, leaf_games, shapley_by_enumeration

import jboost

rng = np.random.default_rng(0)
X = pd.DataFrame({"shop": rng.choice(list("abcdefghi"), 400), "item": rng.choice(list("uvw"), 400)})
X[list("pqrstu")] = rng.normal(size=(400, 6))
Y = np.float32(((X["shop"] < "e") == (X["item"] == "u")) * (2 + X["p"] * np.sign(X["q"])) + (X["shop"] == "c") * X["p"])
PARAMS = jboost.Params(n_rounds=8, max_depth=4, categorical_encoding="target")
ONE_SOURCE, FEW = X[["p", "shop", "q"]], X[["shop", "item", "p"]]


@pytest.mark.parametrize("linear_tree", [False, True])
def test_the_columns_of_one_source_count_as_that_source(linear_tree):
    model = jboost.fit(PARAMS.replace(linear_tree=linear_tree), ONE_SOURCE, Y)
    assert "mean(shop) <" in jboost.dump(model) and "count(shop) <" in jboost.dump(model)
    rows, background = ONE_SOURCE[:8], ONE_SOURCE[8:12]
    found = jboost.shap_values(model, rows, background=background)
    assert_close(found, shapley_by_enumeration(model, rows, background), 1e-5)
    assert_close(jboost.shap_interactions(model, rows).sum(axis=2), np.asarray(jboost.shap_values(model, rows)), 1e-5)


def test_one_source_needs_no_background():
    model, rows, sources = jboost.fit(PARAMS, ONE_SOURCE, Y), ONE_SOURCE[:8], np.array([0, 1, 2, 1])
    games = list(
        leaf_games(model._inner, np.asarray(model._encoder(jboost.encode(rows, like=model)._values, model._schema)))
    )

    def worth(*known):
        is_known = np.isin(sources, known)
        return sum(
            value * shares[~is_known].prod() * follows[:, is_known].all(axis=1) for _, value, shares, follows in games
        )

    values, pairs = np.zeros((8, 3)), np.zeros((8, 3, 3))
    for i, j, k in itertools.permutations(range(3)):
        for place, player in enumerate(order := (i, j, k)):
            values[:, player] += (worth(*order[: place + 1]) - worth(*order[:place])) / math.factorial(3)
        pairs[:, i, j] = sum(worth(i, j, *x) - worth(i, *x) - worth(j, *x) + worth(*x) for x in ((), (k,))) / 4
    assert_close(jboost.shap_values(model, rows)[:, :3], values, 1e-5)
    assert_close(np.asarray(jboost.shap_interactions(model, rows))[:, :3, :3] * (1 - np.eye(3)), pairs, 1e-5)


def test_mixed_sources_need_a_background_which_explain_samples():
    model = jboost.fit(PARAMS, FEW, Y)
    for function in jboost.shap_values, jboost.shap_interactions:
        with pytest.raises(ValueError, match="background"):
            function(model, FEW)
    pytest.importorskip("shap")
    with pytest.raises(ValueError, match="background"):
        jboost.explain(model, FEW[:99])
    expected = shapley_by_enumeration(model, FEW[:3], FEW[:100])
    assert_close(jboost.explain(model, FEW[:100]).values[:3], expected[:, :-1], 1e-5)


def test_few_features_are_exact_for_several_outputs_and_under_jit():
    model, margins = jboost.fit(PARAMS, FEW, np.c_[Y, X["p"]]), np.float32(rng.normal(size=(4, 2)))
    expected = shapley_by_enumeration(model, FEW[:4], FEW[4:9], n_rounds=5)
    expected[..., -1] += margins - np.asarray(model.intercept)
    rows, background = (jboost.encode(table, like=model) for table in (FEW[:4], FEW[4:9]))
    found = jax.jit(jboost.shap_values)(model, rows, background=background, base_margin=margins, n_rounds=5)
    assert_close(found, expected, 1e-5)


def test_many_features_are_sampled_to_the_tolerance_and_add_up():
    model, rows, background = jboost.fit(PARAMS, X, Y), X[:4], X[4:44]
    found, expected = (
        np.asarray(jboost.shap_values(model, rows, background=background)),
        shapley_by_enumeration(model, rows, background),
    )
    assert 1e-5 < abs(found - expected).max() < 3 * 0.01 * Y.std()
    assert_close(found.sum(axis=1), np.asarray(jboost.predict(model, rows)), 1e-5)
    assert_same_bits(jboost.shap_values(model, rows[::-1], background=background)[::-1], found)


def test_the_days_between_two_dates_follow_both():
    start, end = (pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(40, size=300), "D") for _ in range(2))
    dates = pd.DataFrame({"start": start, "end": end + pd.Timedelta(days=9)}).mask(rng.random((300, 2)) < 0.05)
    model = jboost.auto_fit(dates, 1.0 * ((end - start).days > 3), effort="fast", folds=2)
    assert "days(start - end) <" in jboost.dump(model, n_rounds=5)
    found = jboost.shap_values(model, dates[:20], background=dates[20:30], n_rounds=20)
    assert_close(found, shapley_by_enumeration(model, dates[:20], dates[20:30], n_rounds=20), 1e-5)
