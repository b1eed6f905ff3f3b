"""Row counts, smoothing, random thresholds and symmetric trees."""

import itertools

import jax
import numpy as np
import pytest
from helpers import assert_same_bits, make_table
from kind_cases import SMALL, leaves_in, mixed_table, numeric_splits, rows_by_node

import jboost

X, Y = make_table()
TREE = dict(n_rounds=1, max_depth=3, learning_rate=1, base_score=0)


def gain_of(rows, left, weights=1, y=Y):
    def score(rows):
        return (weights * y * rows).sum(dtype=float) ** 2 / ((weights * rows).sum() + 1)

    return score(rows & left) + score(rows & ~left) - score(rows)


@pytest.mark.parametrize("name", ["min_child_samples", "min_data_in_leaf", "min_samples_leaf"])
def test_each_split_is_the_best_that_leaves_enough_rows(name):
    """Rows count alike whatever they weigh, but those of weight 0 do not."""
    weights = np.float32(np.random.default_rng(0).choice([0, 0.01, 1, 30], len(X)))
    model = jboost.fit(TREE | {name: 35, "min_child_weight": 0}, X, Y, sample_weight=weights)
    nodes, left = rows_by_node(model, X), np.asarray(model._forest.routes.left)[0, 0, 0]
    for node, (rows, path) in nodes.items():
        rows = rows & (weights > 0)
        allowed = [way for way in numeric_splits(X) if min((rows & way).sum(), (rows & ~way).sum()) >= 35]
        best = max((gain_of(rows, way, weights) for way in allowed), default=0)
        assert rows.sum() >= 35 and (left[node] >= 0) == (len(path) < 3 and best > 0)
        if left[node] >= 0:
            np.testing.assert_allclose(gain_of(rows, nodes[left[node]][0], weights), best, rtol=1e-5)


@pytest.mark.parametrize("rules", [dict(min_data_in_leaf=30), dict(path_smooth=25.0, min_data_in_leaf=2)], ids=str)
def test_the_trees_are_lightgbms(rules):
    """Its counts are estimated from the Hessians, which is exact for squared error."""
    lightgbm, table = pytest.importorskip("lightgbm"), np.nan_to_num(X)
    shared = rules | dict(max_depth=3, learning_rate=0.3, lambda_l2=2.0, verbose=-1)
    booster = lightgbm.train(shared | dict(min_data_in_bin=1, boost_from_average=False), lightgbm.Dataset(table, Y), 4)
    model = jboost.fit(shared | dict(n_rounds=4, base_score=0), table, Y)
    np.testing.assert_allclose(jboost.predict(model, table), booster.predict(table), atol=1e-5)


def test_a_leaf_is_shrunk_to_its_parent():
    model = jboost.fit(TREE | dict(path_smooth=40.0, min_child_samples=2), X, Y)
    weights = {}
    for node, (rows, path) in rows_by_node(model, X).items():
        own, share = Y[rows].sum() / (rows.sum() + 1), rows.sum() / (rows.sum() + 40)
        weights[node] = share * own + (1 - share) * weights[path[-1]] if path else own
    leaves = list(leaves_in(model, X))
    np.testing.assert_allclose(np.asarray(model.leaf_values)[0, 0, 0, leaves], [weights[x] for x in leaves], atol=1e-6)


def test_rules_that_do_not_bind_give_the_plain_trees():
    params, (table, y) = SMALL | dict(monotone_constraints=[1], subsample=0.8, reg_alpha=0.5), mixed_table()
    plain, counted = jboost.fit(params, table, y), jboost.fit(params | dict(min_child_samples=1), table, y)
    assert_same_bits(plain._forest.routes, counted._forest.routes)
    # On a GPU, the plain search finds a monotone bound with XLA's division, which may be two units off.
    units = 0 if jax.default_backend() == "cpu" else 2
    np.testing.assert_array_max_ulp(np.asarray(plain.leaf_values), np.asarray(counted.leaf_values), units)


def test_random_thresholds_are_uniform_over_a_nodes_range():
    chisquare = pytest.importorskip("scipy.stats").chisquare
    x = np.arange(200, dtype=np.float32) % 20
    params = TREE | dict(extra_trees=True, max_depth=2, num_parallel_tree=1900, reg_lambda=0)
    thresholds = np.asarray(jboost.fit(params, x[:, None], x).thresholds)[0, 0].astype(int)
    assert chisquare(np.bincount(thresholds[:, 0], minlength=20)[1:]).pvalue > 0.001
    below = thresholds[thresholds[:, 0] >= 10]
    assert ((below[:, 1] > 0) & (below[:, 1] < below[:, 0])).all()
    assert abs((below[:, 1] / below[:, 0]).mean() - 0.5) < 0.03


def test_the_best_of_the_features_random_thresholds_wins():
    table = np.float32(np.random.default_rng(0).integers(0, [20, 2], (200, 2)))
    params = TREE | dict(extra_trees=True, max_depth=1, num_parallel_tree=50)
    assert (jboost.fit(params, table, table @ [0.01, 1]).trees.feature[..., 0] == 1).all()


@pytest.mark.parametrize("min_child_weight", [0, 30])
def test_a_symmetric_tree_takes_the_best_split_of_each_depth(min_child_weight):
    model = jboost.fit(TREE | dict(grow_policy="symmetric", max_depth=4, min_child_weight=min_child_weight), X, Y)
    nodes, tree, least = rows_by_node(model, X), model.trees[0, 0, 0], max(min_child_weight, 1)

    def total_gain(depth, left):
        own = [rows for rows, path in nodes.values() if len(path) == depth]
        return sum(gain_of(rows, left) for rows in own if min((rows & left).sum(), (rows & ~left).sum()) >= least)

    assert len(nodes) == 31
    for depth in range(4):
        own = np.arange(2**depth - 1, 2 ** (depth + 1) - 1)
        assert all(
            len(set(np.asarray(x)[own].tolist())) == 1 for x in (tree.feature, tree.threshold, tree.missing_left)
        )
        best = max(total_gain(depth, way) for way in numeric_splits(X))
        np.testing.assert_allclose(
            total_gain(depth, np.any([nodes[2 * x + 1][0] for x in own], axis=0)), best, rtol=1e-5
        )
        np.testing.assert_allclose(np.asarray(tree.gain)[own].sum(), best, rtol=1e-4)
    for node, (rows, path) in leaves_in(model, X).items():  # one that is too light has the weight of the node above
        rows = next(own for own in (rows, *(nodes[x][0] for x in path[::-1])) if own.sum() >= least)
        np.testing.assert_allclose(tree.value[node], Y[rows].sum() / (rows.sum() + 1), atol=1e-6)


def test_a_symmetric_tree_splits_categories_alike_and_keeps_to_its_leaves():
    table, y = mixed_table()
    tree = jboost.fit(
        SMALL | dict(grow_policy="symmetric", max_leaves=7, max_depth=0),
        table,
        y + 9 * (table[:, 5] == 1) + 3 * (table[:, 4] % 2 == 1),
    ).trees
    assert tree.value.shape[-1] == 7 and tree.categorical[..., 1].any()
    assert_same_bits(tree.categories[..., 1, :], tree.categories[..., 2, :])


@pytest.mark.parametrize(
    "kind",
    [
        dict(grow_policy="symmetric"),
        dict(path_smooth=9.0),
        dict(grow_policy="symmetric", objective="reg:absoluteerror"),
    ],
    ids=str,
)
def test_monotone_constraints_hold(kind):
    model = jboost.fit(dict(n_rounds=8, max_depth=4, monotone_constraints=[1, -1]) | kind, X, Y)
    for column, sign in enumerate([1, -1]):
        grid = np.repeat(X[:40, None], 24, axis=1)
        grid[..., column] = np.linspace(-2, 2, 24)
        steps = sign * np.diff(np.reshape(jboost.predict(model, grid.reshape(-1, 6)), (40, 24)), axis=1)
        assert steps.min() >= 0 and (column or steps.max() > 0)


def test_one_tree_follows_the_same_rules():
    params = TREE | dict(grow_policy="symmetric", path_smooth=5.0, extra_trees=True, min_child_samples=9)
    tree, _ = jboost.trees.grow(params, jboost.bin_features(X), -Y, 1)
    expected = jboost.fit(params, X, Y).trees[0, 0, 0]
    for found, wanted in itertools.islice(zip(*map(jax.tree.leaves, (tree, expected))), 9):
        np.testing.assert_array_equal(found, wanted)
