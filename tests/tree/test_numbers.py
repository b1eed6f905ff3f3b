"""Small inputs at the ends of float32's range, and other numbers that trip boosting libraries."""

import jax
import numpy as np
import pytest
from helpers import STUMP, column, n_leaves

import jboost

X, Y, ONES = column(0, 1, 2, 3), np.float32([0, 0, 1, 1]), np.ones(4, np.float32)


def stump(X=X, y=Y, weights=ONES, **params):
    return jboost.fit(STUMP | params, X, y, sample_weight=weights)


@pytest.mark.parametrize("weights", [[1e12, 1, 1, 1], [1e30] * 4, [1e-8] * 4, [1e-30] * 4])
def test_extreme_weights(weights):
    np.testing.assert_allclose(jboost.predict(stump(weights=np.float32(weights)), X), Y, atol=1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1e-4, 1e19, 1e37])
def test_extreme_labels(scale):
    np.testing.assert_allclose(jboost.predict(stump(y=Y * scale), X), Y * scale, atol=1e-6 * scale)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([1e-37, 2e-37, 3e-37, 4e-37], Y),
        ([2e38, 2.2e38, 3e38, 3.3e38], Y),
        ([-np.inf, 1, 2, np.inf], [0, 0, 0, 1]),
        ([-np.inf, 1, 2, np.inf], [1, 0, 0, 0]),
    ],
)
def test_extreme_features(x, y):
    np.testing.assert_allclose(jboost.predict(stump(column(*x), np.float32(y)), column(*x)), y, atol=1e-6)


@pytest.mark.parametrize("empty_columns", [0, 1])
def test_every_present_value_goes_one_way(empty_columns):
    def table(*values):
        return np.pad(column(*values), ((0, 0), (empty_columns, 0)), constant_values=np.nan)

    model = stump(table(3, 3, np.nan, np.nan))
    np.testing.assert_array_equal(
        jboost.predict(model, table(3, np.nan, 100, -100, np.inf, -np.inf)), [0, 1, 0, 0, 0, 0]
    )


def test_a_tiny_hessian_is_not_an_empty_node():
    params, X = STUMP | {"objective": "binary:logistic", "reg_lambda": 1}, column(0, 0, 1, 1)
    model = jboost.fit(params, X, [0, 1, 1, 1], base_margin=[0, 0, -25, -25])
    np.testing.assert_allclose(jboost.predict(model, X, output="margin", base_margin=0), [0, 0, 2, 2], atol=1e-6)
    assert model.intercept == 0


def depth_two(X, y, weights):
    return jboost.fit(STUMP | {"max_depth": 2, "base_score": 0}, X, y, sample_weight=weights)


def test_an_outlier_does_not_round_the_other_rows_away():
    X = np.float32([[1, 0]] + [[0, 0], [0, 1]] * 100)
    y = np.float32([1e9] + [0, 1] * 100)
    np.testing.assert_array_equal(jboost.predict(depth_two(X, y, np.ones(201)), X), y)


def test_rounding_never_splits_a_pure_node():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(201, 2)).astype(np.float32)
        y = np.where(X[:, 0] > 0, *rng.normal(size=2) * 10.0 ** rng.integers(-6, 6)).astype(np.float32)
        assert n_leaves(depth_two(X, y, rng.uniform(0.5, 2, 201))) == 2


@pytest.mark.parametrize("changes", [{"X": column(5, 5, 5, 5)}, {"X": column(*[np.nan] * 4)}, {"min_child_weight": 3}])
def test_nothing_to_split_gives_the_intercept_and_a_warning(changes):
    with pytest.warns(UserWarning, match="No tree split"):
        model = stump(**changes)
    np.testing.assert_array_equal(jboost.predict(model, X), [0.5] * 4)


def test_one_row():
    with pytest.warns(UserWarning, match="No tree split"):
        model = jboost.fit({}, [[1.0]], [7.0])
    np.testing.assert_array_equal(jboost.predict(model, X), [7] * 4)


@pytest.mark.slow
def test_rows_times_features_past_two_to_the_31():
    rows, features = 1_100_000, 2000
    if pytest.importorskip("psutil").virtual_memory().available < 8e9:
        pytest.skip("needs 8 GB of memory")
    y = np.float32(np.arange(rows) >= rows - 1000)
    # Zeros that are never written take no memory, and XLA reads an aligned array where it is.
    pages = np.zeros(rows * features + 16, np.float32)
    X = pages[-pages.ctypes.data % 64 // 4 :][: rows * features].reshape(rows, features)
    X[-1000:, -1] = 1
    X = jax.device_put(X)
    np.testing.assert_allclose(jboost.predict(jboost.fit(STUMP, X, y), X), y, atol=1e-6)
