"""Exact weighted quantiles: the device, the intercept and the leaves."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits

import jboost
from jboost._kernels.backend import Backend, choose_backend
from jboost.objectives._order_statistics import group_quantiles, whole_weights

ALPHAS = [0, 0.1, 1 / 3, 0.5, 0.9, 1]


def repeated_quantile(values, counts, alpha):
    """NumPy's quantile with each value repeated."""
    values = np.repeat(np.asarray(values, np.float64), np.asarray(counts, int))
    return np.quantile(values, alpha, method="averaged_inverted_cdf") if len(values) else 0


def assert_exact(backend, rows, n_groups, dtype):
    rng = np.random.default_rng(rows)
    shape = (len(ALPHAS), rows)
    values = (rng.normal(size=shape) * 10.0 ** rng.integers(-3, 4, shape)).astype(np.float32)
    values[1], values[3, ::2], values[4] = rng.integers(-2, 3, rows), 0, 1 + rng.integers(0, 999, rows) * 2.0**-23
    counts, groups = rng.integers(0, 4, rows), rng.integers(1, min(n_groups, 40), shape).astype(dtype)

    @jax.jit
    def find(counts):
        weights = jnp.broadcast_to(whole_weights(counts, rows), shape)
        return group_quantiles(backend, values, weights, jnp.asarray(groups), jnp.array(ALPHAS), n_groups)

    expected = np.zeros((len(ALPHAS), n_groups), np.float32)
    for i, group in np.ndindex(len(ALPHAS), min(n_groups, 40)):
        expected[i, group] = repeated_quantile(values[i], counts * (groups[i] == group), ALPHAS[i])
    np.testing.assert_array_equal(find(counts.astype(np.float32)), expected)


@pytest.mark.parametrize(
    ("rows", "n_groups", "dtype"), [(300, 31, np.uint8), (9000, 4, np.int32), (900, 400, np.uint16)]
)
def test_tuned_kernels_give_numpys_quantiles(tuned_platform, rows, n_groups, dtype):
    assert_exact(Backend((tuned_platform,), elsewhere=False), rows, n_groups, dtype)


def test_the_reference_gives_numpys_quantiles():
    assert_exact(Backend(), 300, 31, np.uint8)


@pytest.fixture(scope="module")
def refit():
    """The leaves of one tree, for three quantiles."""

    @jax.jit
    def refit(labels, weights, margins, leaves, sampled):
        objective = jboost.objectives.get("reg:quantileerror", quantile_alpha=[0.1, 0.5, 0.75])
        bound = objective._bind_leaf_quantiles(labels, weights, choose_backend("auto"))
        return bound(margins, *(jnp.broadcast_to(x, (3, 1, 8)) for x in (leaves, sampled)), 3)[:, 0]

    return refit


LABELS = np.float32([9, 1, 2, 3, 4, 7, 5, 6])
LEAVES = np.uint8([1, 2, 2, 2, 2, 1, 1, 1])
MARGINS = np.zeros((3, 8), np.float32)


@pytest.mark.parametrize("weights", [[1] * 8, [1e30] * 8, [1e-8] * 8, [0.1] * 8, [1e12] + [1] * 7])
def test_light_leaves_are_exact_at_any_scale_of_weights(refit, weights):
    leaves = refit(LABELS, np.float32(weights), MARGINS, LEAVES, np.ones(8, bool))
    np.testing.assert_array_equal(leaves[:, 2], [1, 2.5, 3.5])
    np.testing.assert_array_equal(leaves[:, 0], 0)


def test_rows_left_out_of_the_sample_do_not_count(refit):
    leaves = refit(LABELS, np.ones(8, np.float32), MARGINS + 1, LEAVES, LABELS > 1)
    np.testing.assert_array_equal(leaves[:, 2], [1, 2, 3])


def test_a_leaf_moves_with_the_rows_that_it_chose(refit):
    def median(labels, margins):
        return refit(labels, np.ones(8, np.float32), margins, LEAVES, np.ones(8, bool))[1, 2]

    by_label, by_tree_output = jax.jit(jax.grad(median, (0, 1)))(LABELS, MARGINS)
    np.testing.assert_array_equal(by_label, [0, 0, 0.5, 0.5, 0, 0, 0, 0])
    np.testing.assert_array_equal(by_tree_output, np.outer([0, -1, 0], by_label))


def test_members_with_weights_of_their_own(refit):
    weights = np.random.default_rng(0).random((3, 8), np.float32)
    one = functools.partial(refit, LABELS, margins=MARGINS, leaves=LEAVES, sampled=np.ones(8, bool))
    assert_same_bits(jax.vmap(one)(weights), np.stack([one(member) for member in weights]))
