import itertools
import math

import jax
import numpy as np
import pytest
from helpers import assert_same_bits
from kind_cases import SMALL, leaves_in, mixed_table, rows_by_node

import jboost

X, Y = mixed_table()
LINEAR = SMALL | dict(linear_tree=True)


@pytest.mark.parametrize("ridge", [0.0, 3.0])
def test_each_leaf_is_a_ridge_regression(ridge):
    weights, y = np.float32(np.arange(len(X)) % 3), np.float32(Y > 0)
    params = LINEAR | dict(objective="binary:logistic", linear_lambda=ridge, reg_lambda=0)
    model = jboost.fit(params, X, y, sample_weight=weights)
    before, after = (np.float64(jboost.predict(model, X, n_rounds=n, output="margin")) for n in (1, 2))
    p, routes, lines = 1 / (1 + np.exp(-before)), jax.device_get(model._forest.routes), 0
    grad, hess = weights * (p - y), weights * p * (1 - p)
    for rows, path in leaves_in(model, X, (1, 0, 0)).values():
        features = sorted({routes.feature[1, 0, 0, node] for node in path} - {4, 5})
        expected = np.full(len(X), -grad[rows].sum() / hess[rows].sum())
        whole = rows & ~np.isnan(X[:, features]).any(axis=1)
        if features and (whole & (weights > 0)).sum() >= 3 * (len(features) + 1):
            Z, lines = np.column_stack([np.ones(whole.sum()), X[whole][:, features]]), lines + 1
            matrix = (Z.T * hess[whole]) @ Z + np.diag([0] + [ridge] * len(features))
            expected[whole] = Z @ np.linalg.solve(matrix, -Z.T @ grad[whole])
        np.testing.assert_allclose((after - before)[rows], 0.3 * expected[rows], atol=1e-4)
    assert lines >= 4


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_a_line_is_followed_beyond_the_data(unit):
    x = np.linspace(1, 2, 300, dtype=np.float32)[:, None] * np.float32([unit, 1])
    params = dict(linear_tree=True, n_rounds=1, max_depth=2, learning_rate=1, reg_lambda=0)
    model = jboost.fit(params, x, 3 * x[:, 1] - 1)
    np.testing.assert_allclose(
        jboost.predict(model, np.float32([[-4 * unit, -4], [9 * unit, 9]])), [-13, 26], rtol=1e-3
    )


def test_the_gradient_for_features_is_the_slope():
    rng = np.random.default_rng(0)
    table = np.float32(rng.uniform(-1, 1, (500, 2)))
    y = np.where(table[:, 0] > 0, 3 * table[:, 0] + 9, -2 * table[:, 0])
    model = jboost.fit(
        dict(linear_tree=True, n_rounds=3, max_depth=1, learning_rate=1, reg_lambda=0, max_bin=512), table, y
    )
    slopes = jax.jit(jax.grad(lambda x: jboost.predict(model, x).sum()))(np.float32([[0.5, 0], [-0.5, np.nan]]))
    np.testing.assert_allclose(slopes, [[3, 0], [-2, 0]], atol=1e-3)


def test_constant_repeated_and_infinite_features_do_no_harm():
    table = np.column_stack([X[:, 0] > 0, X[:, 1], 2 * X[:, 1], X[:, 2]]).astype(np.float32)
    table[::50, 1:3] = np.inf
    plain, linear = (jboost.fit(dict(n_rounds=10, max_depth=4, linear_tree=x), table, Y) for x in (False, True))
    errors = [np.mean((jboost.predict(model, table) - Y) ** 2) for model in (plain, linear)]
    assert errors[1] < errors[0] and np.abs(linear._forest.linear.slope).max() < 10


def test_a_huge_penalty_gives_plain_leaves_and_max_delta_step_bounds_lines():
    table = np.nan_to_num(X)
    flat, plain = (jboost.fit(LINEAR | x, table, Y) for x in (dict(linear_lambda=1e12), dict(linear_tree=False)))
    np.testing.assert_allclose(jboost.predict(flat, table), jboost.predict(plain, table), atol=1e-5)
    bounded = jboost.fit(LINEAR | dict(max_delta_step=0.01), table, Y)
    steps = np.asarray(jboost.predict(bounded, table, n_rounds=1) - bounded.intercept[0])
    assert 0 < max(steps[rows].std() for rows, _ in leaves_in(bounded, table).values()) <= 0.3 * 0.01 * 1.001


def test_training_goes_on_from_lines_with_or_without_them():
    first = jboost.fit(LINEAR, X, Y)
    assert_same_bits(jboost.fit(LINEAR, X, Y, init_model=first), jboost.fit(LINEAR | dict(n_rounds=10), X, Y))
    longer = jboost.fit(SMALL, X, Y, init_model=first, eval_set=[(X, Y)])
    np.testing.assert_array_equal(jboost.predict(longer, X, n_rounds=5), jboost.predict(first, X))
    error = np.sqrt(np.mean((jboost.predict(longer, X) - Y) ** 2))
    np.testing.assert_allclose(longer.history["validation_0"]["rmse"][-1], error, rtol=1e-5)


def test_bins_and_chunks_are_refused():
    bins = jboost.bin_features(X)
    for arguments in dict(X=bins), dict(X=[X[:200], X[200:]]), dict(X=X, eval_set=[(bins, Y)]):
        with pytest.raises(TypeError, match="linear leaf needs the features' values"):
            jboost.fit(dict(linear_tree=True), y=Y, **arguments)


def mean_given(model, row, known, stand_in):
    """The margin if only some features are known, by going down every tree."""
    routes, cover, values, linear = jax.device_get(
        (model._forest.routes, model._forest.cover, model.leaf_values, model._forest.linear)
    )
    mixed = np.where(known, row, np.nan if stand_in is None else stand_in)
    total = float(model.intercept[0])
    for tree in np.ndindex(values.shape[:3]):
        chances = {0: 1.0}
        for node, (_, path) in rows_by_node(model, mixed[None], tree).items():
            if path:
                parent = path[-1]
                is_taken = rows_by_node(model, mixed[None], tree, start=parent)[node][0][0]
                is_decided = known[routes.feature[tree][parent]] or stand_in is not None
                chances[node] = chances[parent] * (is_taken if is_decided else cover[tree][node] / cover[tree][parent])
            if routes.left[tree][node] < 0:
                features, origin = linear.feature[tree][node], linear.origin[tree][node]
                x = np.where((features >= 0) & (known[features] | (stand_in is not None)), mixed[features], origin)
                line = linear.constant[tree][node] + linear.slope[tree][node] @ (x - origin)
                total += chances[node] * (values[tree][node] if np.isnan(line) else line)
    return total


@pytest.mark.parametrize("background", [None, X[7:8]])
def test_shap_values_and_interactions_are_those_of_all_coalitions(background):
    model, rows = jboost.fit(LINEAR | dict(n_rounds=2), X, Y), np.vstack([X[:2], X[np.isnan(X[:, 0])][:1]])
    found, pairs = jboost.shap_values(model, rows, background=background), jboost.shap_interactions(model, rows)
    for row, values, its_pairs in zip(rows, np.asarray(found), np.asarray(pairs)):
        coalitions = list(itertools.product([False, True], repeat=6))
        means = {
            s: mean_given(model, row, np.array(s), None if background is None else background[0]) for s in coalitions
        }
        expected, pair = np.zeros(6), 0
        for s, mean in means.items():
            expected += [mean / 6 * (1 / math.comb(5, sum(s) - 1) if x else -1 / math.comb(5, sum(s))) for x in s]
            pair += mean * (-1) ** (s[0] + s[4]) / (10 * math.comb(4, sum(s) - s[0] - s[4]))
        np.testing.assert_allclose(values, [*expected, means[coalitions[0]]], atol=1e-5)
        if background is None:
            np.testing.assert_allclose(its_pairs[0, 4], pair, atol=1e-5)
            np.testing.assert_allclose(its_pairs.sum(axis=1), values, atol=1e-5)
