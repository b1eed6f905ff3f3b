"""DART."""

import jax
import numpy as np
import pytest
from helpers import assert_same_bits, import_xgboost, labels_for, make_table, train_xgboost

import jboost

X, Y = make_table()
DART = dict(booster="dart", n_rounds=8, max_depth=3, rate_drop=0.4)


def tree_weights(params, rounds):
    """A stump that fits a step has leaves of 1 or -1 under a constant gradient, so they show the weights."""
    objective = jboost.objectives.from_gradients(constant_pull)
    stumps = dict(objective=objective, n_rounds=rounds, max_depth=1, learning_rate=1, reg_lambda=0, base_score=0)
    x = np.float32([[0], [1]])
    return np.asarray(jboost.fit(stumps | params, x, 2 * x[:, 0] - 1).leaf_values)[:, 0, 0, 2]


def constant_pull(margins, labels, weights):
    return -labels, np.float32(1)


@pytest.mark.parametrize(
    ("objective", "forced"),
    [
        ("reg:squarederror", dict(rate_drop=1.0, n_rounds=40)),
        ("reg:squarederror", dict(rate_drop=1.0, normalize_type="forest")),
        ("reg:squarederror", dict(rate_drop=1.0, skip_drop=1.0)),
        ("reg:squarederror", dict(rate_drop=0.0, one_drop=True, n_rounds=2, sample_type="weighted")),
        ("multi:softprob", dict(rate_drop=1.0, num_parallel_tree=2)),
    ],
    ids=str,
)
def test_forced_drops_give_xgboosts_model(objective, forced):
    xgboost, (y, own) = import_xgboost(), labels_for(objective, Y)
    params = DART | own | forced | dict(base_score=0.5)
    theirs, matrix, log = (
        {k: v for k, v in params.items() if k not in ("n_rounds", "booster")},
        xgboost.DMatrix(X, y),
        {},
    )
    booster = train_xgboost(
        theirs, matrix, params["n_rounds"], evals=[(matrix, "own")], evals_result=log, verbose_eval=False
    )
    model = jboost.fit(params, X, y, eval_set={"own": (X, y)})
    np.testing.assert_allclose(jboost.predict(model, X), booster.predict(matrix), atol=1e-5)
    np.testing.assert_allclose(*jax.tree.leaves(model.history), *log["own"].values(), rtol=1e-5)


def test_trees_are_dropped_as_often_as_asked():
    """Under "forest", each drop halves a tree, and a round with any drop halves its own."""
    forest, rounds = dict(normalize_type="forest"), 120
    halvings = -np.log2(tree_weights(forest | dict(rate_drop=0.1, skip_drop=0.5), rounds))
    assert abs(halvings.sum() / (0.05 * rounds * (rounds - 1) / 2 + 0.46 * rounds) - 1) < 0.25
    once = -np.log2(tree_weights(forest | dict(one_drop=True), rounds))
    assert once.sum() == 2 * (rounds - 1)
    by_weight = -np.log2(tree_weights(forest | dict(one_drop=True, sample_type="weighted"), rounds))
    assert by_weight.sum() == once.sum() and by_weight.std() < 0.8 * once.std()


def test_an_early_stop_gives_the_model_of_its_best_round():
    params, sets = DART | dict(n_rounds=40, learning_rate=1, early_stopping_rounds=4), [(X[300:], Y[300:])]
    model = jboost.fit(params, X[:300], Y[:300], eval_set=sets)
    assert 1 < model.best_round < model.n_rounds - 1
    shorter = jboost.fit(params | dict(n_rounds=int(model.best_round) + 1), X[:300], Y[:300], eval_set=sets)
    np.testing.assert_array_equal(jboost.predict(model, X), jboost.predict(shorter, X))
    error = np.sqrt(np.mean((jboost.predict(model, X[300:]) - Y[300:]) ** 2))
    np.testing.assert_allclose(model.history["validation_0"]["rmse"][model.best_round], error, rtol=1e-5)


def test_a_callback_and_steps_give_the_same_model():
    expected, bins = jboost.fit(DART | dict(n_rounds=5), X, Y), jboost.bin_features(X)
    stopped, state = jboost.fit(DART, X, Y, callbacks=lambda round, _: round == 4), jboost.init(DART, bins, Y)
    for _ in range(5):
        state, _ = jboost.step(state, bins, Y)
    for model in stopped, state.model:
        np.testing.assert_array_equal(model.leaf_values[:5], expected.leaf_values)
    np.testing.assert_allclose(state.margins, jboost.predict(expected, X), atol=1e-5)


@pytest.mark.parametrize("is_binned", [False, True])
def test_the_trees_of_an_earlier_model_are_dropped_too(is_binned):
    params = DART | dict(rate_drop=1.0, n_rounds=4)
    table = jboost.bin_features(X) if is_binned else X
    continued = jboost.fit(params, table, Y, init_model=jboost.fit(params, X, Y))
    np.testing.assert_allclose(
        continued.leaf_values, jboost.fit(params | dict(n_rounds=8), X, Y).leaf_values, atol=1e-5
    )


def test_without_drops_it_is_plain_boosting():
    plain = jboost.fit(dict(n_rounds=8, max_depth=3), X, Y)
    for params in DART | dict(rate_drop=None), DART | dict(rate_drop=0):
        assert_same_bits(jboost.fit(params, X, Y), plain)
