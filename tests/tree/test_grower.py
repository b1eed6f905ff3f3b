"""The shape of trees, sampling, and constraints."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from helpers import assert_same_bits, import_xgboost, make_table, n_leaves

import jboost
from jboost._kernels.grower.split_table import _smallest_draws
from jboost._kernels.runtime.cpu import Cpu
from jboost._kernels.runtime.cuda import Cuda
from jboost._kernels.runtime.device import REFERENCE, Budget, Device
from jboost._tree.sampling import draw_weighted, sample_rows

X, Y = make_table(features=10)
FOREST = jboost.Params(n_rounds=20, num_parallel_tree=3, max_depth=4, min_child_weight=0)


def test_a_fixed_number_of_steps_finishes_a_full_tree_that_takes_several_for_a_depth(recompile):
    table = np.float32(np.arange(2**11)[:, None] >> np.arange(11) & 1)
    labels, params = table @ 1.2 ** np.arange(11), jboost.Params(n_rounds=1, max_depth=11, reg_lambda=0, max_bin=2)
    for device in (Cpu, Cuda):
        recompile(device, "budget", device.budget._replace(steps_a_test=4))
    assert n_leaves(jboost.fit(params, table, labels)).tolist() == [2**11]


@pytest.mark.parametrize("shape", [{"max_depth": 16}, {"max_depth": 0, "max_leaves": 90, "grow_policy": "lossguide"}])
def test_a_small_memory_budget_changes_nothing(shape, recompile):
    params = jboost.Params(n_rounds=2, num_parallel_tree=3, subsample=0.9, colsample_bynode=0.7, reg_lambda=0, **shape)
    expected = jboost.fit(params, X, Y)
    assert n_leaves(expected).min() >= 90
    tight = Budget(pool_bytes=12 * 32 * 256 * 16, batch_bytes=4 * 10**6, lossguide_batch=50, steps_a_test=3)
    for device in (Cpu, Cuda):
        recompile(device, "budget", tight)
    assert_same_bits(jboost.fit(params, X, Y), expected)


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_the_reference_grows_the_same_trees_in_blocks_of_rows(container, recompile):
    params, table = FOREST.replace(n_rounds=2, subsample=0.7), container(np.where(X > -0.5, X, 0))
    expected = jboost.fit(params, table, Y, backend="reference")
    recompile("jboost._kernels.grower.histogram.CELLS_AT_ONCE", 2000)
    assert_same_bits(jboost.fit(params, table, Y, backend="reference"), expected)


def test_columns_that_a_tree_has_drawn_are_summed_alone(tuned):
    """A GPU copies them where that halves the tiles. With rows that are left out, and two trees that differ."""
    X, y = make_table(features=200)
    params = jboost.Params(n_rounds=1, num_parallel_tree=2, max_depth=3, max_bin=16, subsample=0.8)
    for share in (0.2, 0.7):
        model, expected = (
            jboost.fit(params.replace(colsample_bytree=share), X, y, backend=name) for name in ("tuned", "reference")
        )
        assert n_leaves(model).min() > 4
        assert_same_bits((model._forest.routes, model.leaf_values), (expected._forest.routes, expected.leaf_values))


def test_parallel_trees_share_the_learning_rate():
    expected = import_xgboost().train(
        {"max_depth": 4, "min_child_weight": 0, "nthread": 1}, import_xgboost().DMatrix(X, Y), 20
    )
    np.testing.assert_allclose(jboost.predict(jboost.fit(FOREST, X, Y), X), expected.inplace_predict(X), atol=1e-5)


def test_each_tree_draws_its_own_rows():
    rows = np.asarray(jboost.fit(FOREST.replace(subsample=0.3), X, Y)._forest.cover)[..., 0].ravel()
    assert abs(rows.mean() - 120) < 4 and 6 < rows.std() < 13  # binomial: 120 and 9.2


def features_by_depth(model):
    """For each tree, the sets of features that are split on at each depth."""
    routes, result = jax.tree.map(lambda x: np.asarray(x).reshape(60, -1), model._forest.routes[:2]), []
    for left, feature in zip(*routes):
        nodes, depths = np.array([0]), []
        while len(nodes := nodes[left[nodes] >= 0]):
            depths.append(set(feature[nodes]))
            nodes = np.concatenate([left[nodes], left[nodes] + 1])
        result.append(depths)
    return result


def test_column_samples_nest():
    trees = features_by_depth(jboost.fit(FOREST.replace(colsample_bytree=0.29), X, Y))
    assert max(len(set.union(*depths)) for depths in trees) == 2
    assert len({frozenset(set.union(*depths)) for depths in trees}) > 20

    trees = features_by_depth(jboost.fit(FOREST.replace(colsample_bytree=0.4, colsample_bylevel=0.25), X, Y))
    assert {len(features) for depths in trees for features in depths} == {1}
    assert max(len(set.union(*depths)) for depths in trees) == 4

    trees = features_by_depth(jboost.fit(FOREST.replace(colsample_bylevel=0.3, colsample_bynode=0.01), X, Y))
    assert max(len(features) for depths in trees for features in depths) == 3


def test_the_key_overrides_the_seed():
    params = FOREST.replace(subsample=0.5)
    by_seed = jboost.fit(params.replace(random_state=5), X, Y)
    for key in (jax.random.key(5), jax.random.PRNGKey(5)):
        assert_same_bits(jboost.fit(params.replace(seed=1), X, Y, key=key), by_seed)
    assert (jboost.fit(params, X, Y).leaf_values != by_seed.leaf_values).any()


def test_columns_are_drawn_evenly():
    drawn = np.ones((4000, 10), bool)
    for seeds, count in zip(np.random.default_rng(0).integers(0, 2**32, (3, 4000), dtype=np.uint32), (8, 4, 2)):
        drawn = jax.jit(_smallest_draws)(drawn, seeds, count)
    np.testing.assert_allclose(np.mean(drawn, axis=0), 0.2, atol=0.025)


def test_feature_weights_are_the_probabilities_of_a_single_draw():
    seeds, weights = np.random.default_rng(0).integers(0, 2**32, (1, 4000), dtype=np.uint32), np.float32([[0, 1, 2, 5]])
    (drawn,) = jax.jit(draw_weighted, static_argnums=0)(
        REFERENCE, weights, np.ones((1, 4000, 4), bool), seeds, np.int32([[1]])
    )
    np.testing.assert_allclose(np.mean(drawn, axis=0), weights[0] / 8, atol=0.025)
    assert not drawn[:, 0].any()


def test_sampling_by_gradient_is_unbiased_and_keeps_its_share():
    grad = jnp.tile(np.random.default_rng(0).standard_cauchy((1, 1, 500)).astype(np.float32), (2000, 1, 1))
    given = grad, jnp.ones_like(grad), jnp.arange(500), jnp.arange(2000, dtype=jnp.uint32)
    sample = jax.jit(
        lambda share, device=REFERENCE: sample_rows(device, *given, share, "gradient_based"), static_argnums=1
    )
    factors, testing_seldom = np.asarray(sample(0.4)), Device()
    testing_seldom.budget = Cuda.budget
    assert_same_bits(sample(0.4, testing_seldom), factors)
    assert abs((factors > 0).mean() - 0.4) < 0.003
    np.testing.assert_allclose(factors.mean(axis=0), 1, atol=0.25)
    assert (factors[:, np.abs(grad[0, 0]) > 20] == 1).all() and (np.asarray(sample(1.0)) == 1).all()


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
def test_monotone_constraints_hold_and_still_fit(objective):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (600, 3)).astype(np.float32)
    y = 1000 * (X[:, 0] + np.sin(4 * X[:, 0]) / 2 - X[:, 1] + X[:, 2] ** 2)
    params = jboost.Params(objective=objective, n_rounds=40, max_depth=4, monotone_constraints={0: 1, 1: -1})
    sampling = {
        "sampling_method": "gradient_based",
        "subsample": 0.7,
        "feature_weights": [1, 2, 3],
        "colsample_bynode": 0.7,
    }
    model = jboost.fit(params.replace(**sampling) if objective == "reg:squarederror" else params, X, y)
    assert np.abs(jboost.predict(model, X) - y).mean() < 0.2 * y.std()
    for feature, sign in ((0, 1), (1, -1)):
        sweep = np.repeat(X[:12, None], 50, axis=1)
        sweep[..., feature] = np.linspace(-2, 2, 50)
        assert (sign * np.diff(jboost.predict(model, sweep.reshape(600, 3)).reshape(12, 50)) >= 0).all()


@pytest.mark.parametrize("max_cat_to_onehot", [None, 4])
def test_a_category_without_rows_goes_the_way_of_missing_values(max_cat_to_onehot):
    pandas = pytest.importorskip("pandas")
    categories = pandas.CategoricalDtype([*"abcdef", "never"])
    rng = np.random.default_rng(0)
    codes = rng.integers(-1, 6, 300)
    frame = pandas.DataFrame({"x": pandas.Categorical.from_codes(codes, dtype=categories)})
    params = {"n_rounds": 10, "max_depth": 2, "max_cat_to_onehot": max_cat_to_onehot}
    model = jboost.fit(params, frame, rng.normal(size=7).astype(np.float32)[codes])
    never, missing = jboost.predict(model, pandas.DataFrame({"x": pandas.Series(["never", None], dtype=categories)}))
    assert never == missing


def test_an_objective_may_hold_loops_within_loops():
    """On a GPU, XLA cannot unroll such loops into a CUDA graph, as it does the grower's."""

    def nested(margins, labels, weights):
        def halve(_, x):
            return jax.lax.while_loop(lambda c: c[0] < jnp.isfinite(x).all(), lambda c: (~c[0], c[1] / 2), (False, x))[
                1
            ]

        return jax.lax.fori_loop(0, 2, halve, 4 * (margins - labels)), jnp.ones_like(margins)

    params = jboost.Params(n_rounds=3, max_depth=3, base_score=0)
    model = jboost.fit(params.replace(objective=jboost.objectives.from_gradients(nested)), X, Y)
    assert_same_bits(model.leaf_values, jboost.fit(params, X, Y).leaf_values)
