import numpy as np
import pytest
from helpers import assert_same_bits

import jboost

ROWS = 100_000  # more than the sample for cuts


@pytest.fixture(scope="module")
def X():
    rng = np.random.default_rng(0)
    X = np.zeros((ROWS, 7), np.float32)
    X[:, 0] = rng.lognormal(size=ROWS)
    X[:, 1] = np.sort(X[:, 0])
    X[rng.choice(ROWS, 63, replace=False), 2] = np.arange(-31, 33)[np.arange(-31, 33) != 0]  # 63 rare values
    X[:, 3] = np.where(rng.random(ROWS) < 0.3, np.nan, rng.integers(0, 63, ROWS))
    X[:, 4] = np.where(rng.random(ROWS) < 0.3, np.nan, X[:, 0])
    X[:, 5] = np.where(rng.random(ROWS) < 0.9, 0, rng.normal(size=ROWS))
    X[:100, 6] = rng.normal(size=100)
    return X


def cuts_of(bins):
    return [row[row < np.inf] for row in np.asarray(bins.cuts)]


@pytest.fixture(scope="module")
def cuts(X):
    return cuts_of(jboost.bin_features(X, 64, np.ones(ROWS)))


@pytest.mark.parametrize("feature", [0, 1])
def test_cuts_are_quantiles(X, cuts, feature):
    shares = [(X[:, feature] < cut).mean() for cut in cuts[feature]]
    np.testing.assert_allclose(shares, np.arange(1, 64) / 64, atol=0.01)
    assert np.isin(cuts[feature], X[:, feature]).all()


@pytest.mark.parametrize("feature", [2, 3])
def test_each_of_few_values_has_its_own_bin(X, cuts, feature):
    np.testing.assert_array_equal(cuts[feature], np.unique(X[~np.isnan(X[:, feature]), feature])[1:])


def test_missing_takes_one_bin(cuts):
    assert len(cuts[4]) == 62


def test_a_frequent_value_has_its_own_bin(X, cuts):
    assert 0 in cuts[5] and ((X[:, 5] > 0) & (X[:, 5] < cuts[5][cuts[5] > 0][0])).sum() < 20


def test_values_that_the_sample_misses_get_the_spare_bins(cuts):
    assert len(cuts[6]) == 63


def test_cuts_follow_the_weights(X):
    weights = np.where(X[:, 0] > 3, 0, X[:, 0]) * 1e20
    cuts = cuts_of(jboost.bin_features(X, 64, weights))[0]
    shares = [weights[X[:, 0] < cut].sum() / weights.sum() for cut in cuts]
    np.testing.assert_allclose(shares, np.arange(1, 64) / 64, atol=0.01)
    assert cuts.max() <= 3


@pytest.mark.parametrize("max_bin", [2, 4096])
def test_bins_are_what_numpy_finds(X, max_bin):
    bins = jboost.bin_features(X, max_bin)
    for feature, cuts in enumerate(cuts_of(bins)):
        expected = np.where(np.isnan(X[:, feature]), len(cuts) + 1, np.searchsorted(cuts, X[:, feature], side="right"))
        np.testing.assert_array_equal(np.asarray(bins._matrix.tiles)[0, : len(X), feature], expected)
        assert expected.max() < max_bin
    assert len(cuts_of(bins)[0]) == max_bin - 1


def test_a_value_can_mark_missing(X):
    marked = jboost.bin_features(np.nan_to_num(X, nan=-999), 64, np.ones(ROWS), missing=-999)
    assert_same_bits(marked._matrix, jboost.bin_features(X, 64, np.ones(ROWS))._matrix)
