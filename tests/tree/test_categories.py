"""Categorical splits, against brute force and XGBoost. All fits have one shape, and so share their compilations."""

import functools
import itertools

import jax
import numpy as np
import pytest
from helpers import BY_SETS, assert_same_bits, import_xgboost

import jboost

ROWS, CATEGORIES = 6000, {1: 3, 2: 9, 3: 2500}
PARAMS = jboost.Params(n_rounds=2, max_depth=3, categorical_features=CATEGORIES, **BY_SETS)


def make_case(seed):
    """Every category has its own effect, and so have the missing values."""
    rng = np.random.default_rng(seed)
    X = rng.integers(0, 20, (ROWS, 4)).astype(np.float32)
    y = X[:, 0] / 20 + rng.normal(0, 0.3, ROWS)
    for column, categories in CATEGORIES.items():
        codes = rng.permutation(np.arange(ROWS) % (categories + 1) - 1)
        effects = rng.standard_t(2, categories + 1) if categories > 100 else rng.normal(0, 0.7, categories + 1)
        X[:, column], y = np.where(codes < 0, np.nan, codes), y + effects[codes]
    return X, y.astype(np.float32), rng.uniform(0.5, 2, ROWS).astype(np.float32)


def fit(X, y, weights, backend="auto", **changes):
    return jboost.fit(PARAMS.replace(**changes), X, y, sample_weight=weights, backend=backend)


@pytest.mark.parametrize("column", [1, 2])
def test_the_root_takes_the_best_of_all_subsets(column):
    for seed in range(4):
        X, y, weights = make_case(seed)
        X[:, np.arange(4) != column] = 0
        if column == 2:  # a sorted scan is sure to find the best subset only if nothing is missing
            X[:, column] = np.nan_to_num(X[:, column])
        groups = np.nan_to_num(X[:, column], nan=CATEGORIES[column]).astype(int)
        grad, hess = np.bincount(groups, weights * np.float64(y)), np.bincount(groups, weights)
        subsets = np.array(list(itertools.product([0, 1], repeat=len(hess))))
        # One-hot, the right side has exactly one category, and perhaps the missing values.
        subsets = subsets[subsets[:, :3].sum(axis=1) == 1] if column == 1 else subsets[1:-1]
        scores = sum((side @ grad) ** 2 / (side @ hess) for side in (subsets, 1 - subsets))
        right = subsets[scores.argmax()][groups] == 1

        model = fit(X, y, weights, reg_lambda=0)
        routes = model._forest.routes
        ours = (int(routes.categories[0, 0, 0, 0, 0]) >> groups) & 1 == 1
        ours[np.isnan(X[:, column])] = not routes.missing_left[0, 0, 0, 0]
        assert (ours == right).all() or (ours != right).all()
        assert model._forest.gain[0, 0, 0, 0] == pytest.approx(scores.max() - grad.sum() ** 2 / hess.sum(), rel=1e-4)


# XGBoost sorts categories by their unpenalised weights, so its sets are the same only without a penalty.
@pytest.mark.parametrize("splits", [{}, BY_SETS | {"reg_lambda": 0, "max_delta_step": 0}], ids=["default", "by sets"])
def test_thousands_of_categories_give_xgboosts_trees(splits):
    xgboost, used = import_xgboost(), set()
    for seed, numbers in enumerate([{}, {"reg_lambda": 8}, {"min_child_weight": 40}, {"max_delta_step": 3}, {}]):
        X, y, weights = make_case(seed)
        data = xgboost.DMatrix(X, y, weight=weights, feature_types=list("qccc"))
        booster = xgboost.train({"max_depth": 3, "nthread": 1, **numbers, **splits}, data, 2)
        model = fit(X, y, weights, **{"max_cat_to_onehot": None} | numbers | splits)
        np.testing.assert_allclose(jboost.predict(model, X), booster.predict(data), rtol=1e-5, atol=1e-5)
        used |= set(np.asarray(model._forest.routes.feature)[model._forest.routes.left >= 0].tolist())
    assert used >= set(CATEGORIES)


def test_xgboosts_own_value_for_no_limit_is_the_default():
    assert_same_bits(*(fit(*make_case(0), max_cat_to_onehot=limit) for limit in (None, "4294967295")))


@pytest.fixture
def on_the_reference(tuned):
    return reference_on(jax.config.jax_default_device)


@functools.cache
def reference_on(device):
    """A CPU and a GPU round differently, so each has its own."""
    X, y, weights = make_case(0)
    y += np.float32(3) * (X[:, 2] % 3 == 1)  # so that this column is split beside the one with heavy tails
    weights[(X[:, 2] == 0) | (X[:, 3] < 100)] = 0  # categories without weight, the absent ones of a sparse table too
    model = fit(X, y, weights, backend="reference")
    return X, y, weights, model, jboost.predict(model, X, backend="reference")


def assert_same_trees(model, expected):
    """Not the gains, as XLA's division on a GPU is not exactly rounded."""
    assert_same_bits((model._forest.routes, model.leaf_values), (expected._forest.routes, expected.leaf_values))


def test_tuned_kernels_give_the_references_trees(tuned, on_the_reference):
    X, y, weights, expected, predictions = on_the_reference
    model = fit(X, y, weights, backend="tuned")
    assert_same_trees(model, expected)
    np.testing.assert_allclose(jboost.predict(model, X, backend="tuned"), predictions, atol=1e-6)


def test_tuned_kernels_give_the_references_trees_by_default(tuned):
    X, y, weights = make_case(0)
    X[:, 3] = np.nan_to_num(X[:, 3])  # thousands of categories, most of them empty in a node, and none missing
    assert_same_trees(*(fit(X, y, weights, backend, max_cat_to_onehot=None) for backend in ("tuned", "reference")))


def test_a_sparse_table_gives_the_same_trees(on_the_reference):
    X, y, weights, expected, predictions = on_the_reference
    matrix = pytest.importorskip("scipy.sparse").csr_array(X)
    assert_same_trees(fit(matrix, y, weights), expected)
    np.testing.assert_allclose(jboost.predict(expected, matrix), predictions, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*holds new categories")
def test_categories_without_weight_and_unknown_ones_are_missing(on_the_reference):
    X, _, _, model, _ = on_the_reference

    def predict_with(column, value):
        return jboost.predict(model, np.where(np.arange(4) == column, np.float32(value), X))

    for column, value in ((2, 0), (3, 50), (2, 9), (3, -1), (3, 1e9), (2, 1.5)):
        assert_same_bits(predict_with(column, value), predict_with(column, np.nan))
    assert any((predict_with(2, category) != predict_with(2, np.nan)).any() for category in range(1, 9))
