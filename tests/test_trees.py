"""`jboost.trees`, against `fit`, NumPy and brute force."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_predicts, assert_same_bits, make_table, member

import jboost
from jboost import trees

sparse = pytest.importorskip("scipy.sparse")

X, Y = make_table(rows=301, features=4, categories=12)
X[:, 3] = np.arange(301) % 7
Y += np.float32(X[:, 3] % 3)
PARAMS = jboost.Params(n_rounds=4, max_depth=3, categorical_features=[3], max_cat_to_onehot=4)
TABLES = {"dense": X, "sparse": sparse.csr_array(np.where(X < 0, 0, X))}


def binned(table=X, **options):
    return jboost.bin_features(table, 16, categorical_features=[3], **options)


def mesh():
    return jax.sharding.Mesh(np.array(jax.devices("cpu")[:3]), ("rows",))


def newton_gain(left, right):
    return sum(sign * x[0] ** 2 / (x[1] + 1) for sign, x in ((1, left), (1, right), (-1, left + right)))


@pytest.mark.parametrize("kind", TABLES)
def test_boosting_by_hand_gives_the_model_of_fit(kind, tmp_path):
    bins, grown = binned(TABLES[kind]), []
    expected = jboost.fit(PARAMS, bins, Y)
    sums = np.zeros(len(Y), np.float32)
    for _ in range(4):
        tree, leaf = trees.grow(PARAMS, bins, sums + np.asarray(expected.intercept) - Y, 1)
        sums += np.asarray(tree.value[leaf])
        grown.append(tree)
        for table in bins, TABLES[kind]:
            assert_same_bits(trees.apply(tree, table), leaf)
    model = jboost.Model.from_trees(grown, bins, objective="reg:squarederror", intercept=expected.intercept)
    assert_same_bits(model, expected)
    assert_same_bits(expected.trees[2, 0, 0], grown[2])
    leaves = jboost.predict(model, TABLES[kind], output="leaf")
    assert_same_bits(trees.apply(model.trees, bins)[:, 0, 0].T, leaves)
    assert_predicts(model, bins, np.asarray(model.leaf_values)[np.arange(4), 0, 0, leaves].sum(axis=1) + Y.mean())
    smaller = trees.grow(PARAMS.replace(max_depth=1), bins, Y, 1)[0]
    mixed = jboost.Model.from_trees(
        [[smaller, tree.replace(value=0 * tree.value)]], bins, objective="multi:softprob", intercept=0
    )
    jboost.save(mixed, tmp_path / "model.json")
    first = jax.nn.sigmoid(smaller.value[trees.apply(smaller, bins)])
    assert_predicts(jboost.load(tmp_path / "model.json"), TABLES[kind], np.c_[first, 1 - first])


def test_sampling_sweeps_and_derivatives():
    params, bins = PARAMS.replace(subsample=0.7, colsample_bynode=0.6, base_score=0), binned()
    keys = jax.random.split(jax.random.key(1), 3)
    forest, _ = jax.vmap(lambda key: trees.grow(params, bins, -Y, 1, key=key))(keys)
    assert_same_bits(forest[2], jboost.fit(params, bins, Y, key=keys[2]).trees[0, 0, 0])
    tree, leaf = trees.grow(PARAMS, bins, Y, 1)
    slope = jax.grad(lambda grad: trees.grow(PARAMS, bins, grad, 1)[0].value[leaf[0]])(Y)
    np.testing.assert_allclose(slope, np.where(leaf == leaf[0], -0.3 / (tree.cover[leaf[0]] + 1), 0), rtol=1e-6)


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("changes", [{}, dict(grow_policy="lossguide", max_leaves=5, gamma=2)])
def test_newtons_gain_as_a_score_grows_the_same_tree(kind, changes, tuned):
    params, bins = PARAMS.replace(**changes), binned(TABLES[kind])
    own, plain = (trees.grow(params, bins, Y, 1, score=score, backend="tuned")[0] for score in (newton_gain, None))
    np.testing.assert_allclose(own.gain, plain.gain, rtol=1e-4)
    assert_same_bits(own.replace(gain=plain.gain), plain)


def effect_gap(left, right, power=2.0):
    effects = [x[2] / x[3] - (x[0] - x[2]) / (x[1] - x[3]) for x in (left, right)]
    return left[1] * right[1] * abs(effects[0] - effects[1]) ** power - 1e-3 * left[4]


TREATED = np.float32(np.random.default_rng(1).random(301) < 0.5)
CHANNELS = np.c_[Y * TREATED, TREATED, -1e3 * Y]
SPLIT = PARAMS.replace(max_depth=2, min_child_weight=30)


def test_a_score_over_channels_against_brute_force(tuned):
    table = X[:, :3]
    grow = jax.jit(
        lambda backend: trees.grow(
            SPLIT, jboost.bin_features(table), Y, 1, score=effect_gap, channels=CHANNELS, backend=backend
        ),
        static_argnums=0,
    )
    tree, _ = grow("tuned")
    assert_same_bits(tree.threshold, grow("reference")[0].threshold)
    values, rows = np.c_[Y, np.ones(301), CHANNELS].astype(float), {0: np.ones(301, bool)}
    for node in range(3):
        gains = [
            effect_gap(values[rows[node] & left].sum(axis=0), values[rows[node] & ~left].sum(axis=0))
            for column in table.T
            for cut in [*np.unique(column), np.inf]
            for left in (column < cut, ~(column >= cut))
            if min((rows[node] & left).sum(), (rows[node] & ~left).sum()) >= 30
        ]
        assert tree.gain[node] == pytest.approx(max(gains, default=0), rel=1e-3)
        column = table[:, tree.feature[node]]
        left = np.where(np.isnan(column), tree.missing_left[node], column < tree.threshold[node])
        rows |= dict(zip(tree.children[node].tolist(), (rows[node] & left, rows[node] & ~left)))


def test_a_score_may_close_over_what_is_swept_and_runs_on_a_mesh():
    def grow(power, bins):
        return trees.grow(SPLIT, bins, Y, 1, score=lambda *sums: effect_gap(*sums, power), channels=CHANNELS)

    with jax.default_device(jax.devices("cpu")[0]):
        swept = jax.vmap(grow, (0, None))(jnp.array([2.0, 0.5]), binned())
        alone, spread = grow(jnp.float32(0.5), binned()), grow(jnp.float32(0.5), binned(mesh=mesh()))
    for other in member(swept, 1), spread:
        assert_same_bits((other[0].replace(gain=alone[0].gain), other[1]), alone)


def plain_histogram(bins, table, node, values):
    table = table.toarray() if sparse.issparse(table) else table
    expected = np.zeros((3, 4, 16, values.shape[1]))
    for feature, (column, cuts) in enumerate(zip(table.T, np.asarray(bins.cuts))):
        places = np.where(np.isnan(column), 15, column if feature == 3 else np.searchsorted(cuts, column, "right"))
        kept = (node >= 0) & (node < 3)
        np.add.at(expected, (node[kept], feature, places[kept].astype(int)), values[kept])
    return expected


NODE = np.random.default_rng(2).integers(-1, 4, size=301)


@pytest.mark.parametrize("kind", TABLES)
def test_histograms(kind, tuned):
    bins = binned(TABLES[kind])
    found = trees.histogram(bins, NODE, CHANNELS, 3, backend="tuned")
    units = np.abs(CHANNELS).max(axis=0)
    np.testing.assert_allclose(
        found / units[None, None, None], plain_histogram(bins, TABLES[kind], NODE, CHANNELS) / units, atol=1e-5
    )
    assert_same_bits(found, trees.histogram(bins, NODE, CHANNELS, 3, backend="reference"))


@pytest.mark.parametrize("kind", TABLES)
def test_histograms_under_transformations(kind):
    with jax.default_device(jax.devices("cpu")[0]):
        bins = binned(TABLES[kind])
        expected = trees.histogram(bins, NODE, Y, 3)
        assert_same_bits(
            jax.vmap(lambda node: trees.histogram(bins, node, Y, 3))(np.stack([0 * NODE, NODE]))[1], expected
        )
        for own in bins, binned(TABLES[kind], mesh=mesh()):
            found, tangent = jax.jvp(lambda values, own=own: trees.histogram(own, NODE, values, 3), (Y,), (2 * Y,))
            assert_same_bits(found, expected)
            np.testing.assert_allclose(tangent, 2 * expected, atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bins: trees.grow(PARAMS, bins, Y[1:], 1), "each of 301 rows"),
        (lambda bins: trees.grow(PARAMS, bins, Y, -1), "hess must be finite and not negative"),
        (lambda bins: trees.grow(PARAMS, bins, Y * np.nan, 1), "must be finite"),
        (lambda bins: trees.grow(PARAMS, bins, Y, 1, channels=Y), "but score is None"),
        (lambda bins: trees.grow(PARAMS, bins, Y, 1, score=jnp.add), "one number for a split"),
        (lambda bins: trees.histogram(bins, Y, Y, 3), "an integer for each"),
        (
            lambda bins: trees.apply(trees.grow(PARAMS, bins, Y, 1)[0], binned(X + np.float32([0.1, 0.1, 0.1, 0]))),
            "no cut of these bins",
        ),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call(binned())
