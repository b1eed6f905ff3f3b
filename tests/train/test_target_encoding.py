"""`categorical_encoding="target"`."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits

import jboost
from jboost._columns.categories import Categories
from jboost._columns.schema import Schema
from jboost._columns.statistic import keys_of
from jboost._train.statistics.means import PRIOR_ROWS, Statistics

pd = pytest.importorskip("pandas")

PARAMS = jboost.Params(n_rounds=30, max_depth=3, categorical_encoding="target")
KEY = np.zeros(2, np.uint32)


@pytest.fixture(scope="module")
def table():
    """The label depends on a pair of categories, and on neither alone."""
    rng = np.random.default_rng(0)
    shop, item, effect = rng.integers(0, 12, 3000), rng.integers(0, 12, 3000), rng.normal(size=(12, 12))
    X = pd.DataFrame({"shop": [f"s{i}" for i in shop], "x": rng.normal(size=3000), "item": [f"i{i}" for i in item]})
    return X, (effect[shop, item] + X["x"] + rng.normal(0, 0.1, 3000)).to_numpy(np.float32)


@pytest.fixture(scope="module")
def model(table):
    X, y = table
    return jboost.fit(PARAMS, X[:2500], y[:2500], eval_set=(X[2500:], y[2500:]))


def statistics(codes, y, weights=None, groups=None):
    schema = Schema(1).with_steps(Categories({0: tuple(range(int(np.nanmax(codes)) + 1))}))
    return Statistics(y[:, None], weights, groups, KEY)(keys_of(np.float32(codes)[:, None], schema, {}, (0,), True))


def test_the_lookup_is_the_smoothed_weighted_mean_and_the_count():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"code": rng.choice([0, 1, 2, np.nan], 200), "y": rng.normal(3, 1, 200), "w": rng.random(200)})
    rows["w"] /= rows["w"].mean()
    lookup, _ = statistics(*(rows[name].to_numpy() for name in rows))
    by_code = rows.assign(wy=rows["w"] * rows["y"]).groupby("code", dropna=False)
    prior = np.average(rows["y"], weights=rows["w"])
    means = (by_code["wy"].sum() + PRIOR_ROWS * prior) / (by_code["w"].sum() + PRIOR_ROWS)
    np.testing.assert_allclose(lookup.values, np.c_[[*means, prior], [*by_code.size(), 0]], rtol=1e-6)


@pytest.mark.parametrize("groups", [None, np.arange(60, dtype=np.int32) // 4])
def test_no_rows_statistics_depend_on_its_own_label_or_its_groups(groups):
    rng = np.random.default_rng(0)
    codes, y = rng.integers(0, 5, 60), rng.normal(size=60)
    before = statistics(codes, y, groups=groups)[1]
    for row in range(60):
        own = np.arange(60) == row if groups is None else groups == groups[row]
        after = statistics(codes, y + 100 * own, groups=groups)[1]
        assert_same_bits(after[own], before[own])
        assert (after != before).any()


def test_pairs_of_categories_are_learnt(table, model):
    X, y = table
    native = jboost.fit(PARAMS.replace(categorical_encoding="native", max_cat_to_onehot=4), X[:2500], y[:2500])
    own, other = (np.std(np.asarray(jboost.predict(m, X[2500:])) - y[2500:]) for m in (model, native))
    assert own < 0.6 * other
    error = np.asarray(jboost.predict(model, X[2500:])) - y[2500:]
    np.testing.assert_allclose(model.history["validation_0"]["rmse"][-1], np.sqrt(np.mean(error**2)), rtol=1e-5)


def test_a_hundred_thousand_categories(tmp_path):
    rng = np.random.default_rng(0)
    ids, effect = np.tile(np.arange(100_000), 4), rng.normal(size=100_000)
    X, y = ids[:, None], effect[ids] + rng.normal(0, 0.3, len(ids))
    with pytest.raises(ValueError, match='100000 categories.*categorical_encoding="target"'):
        jboost.fit({"categorical_features": [0]}, X, y)
    jboost.save(jboost.fit(PARAMS.replace(categorical_features=[0]), X, y), tmp_path / "model.json")
    assert np.corrcoef(jboost.predict(jboost.load(tmp_path / "model.json"), X[:100_000]), effect)[0, 1] > 0.95


def test_it_is_stored_whole(table, model, tmp_path):
    jboost.save(model, tmp_path / "model.json")
    for restored in jboost.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert_same_bits(restored._encoder, model._encoder)
        assert_same_bits(jboost.predict(restored, table[0]), jboost.predict(model, table[0]))


def test_parameters_may_be_traced(table, model):
    X, y = table
    new = jboost.encode(X[2500:], like=model)

    def predictions(rate):
        return jboost.predict(jboost.fit(PARAMS.replace(learning_rate=rate), X[:2500], y[:2500]), new)

    assert_same_bits(jax.jit(jax.vmap(predictions))(jnp.array([0.1, 0.3]))[1], jboost.predict(model, new))


def test_constraints_and_weights_follow_their_columns(table):
    X, y = table
    constrained = PARAMS.replace(monotone_constraints={"x": -1}, interaction_constraints=[["shop", "x"], ["item"]])
    model = jboost.fit(constrained, X, y)
    rows = X[:1].loc[[0] * 50].assign(x=np.linspace(-3, 3, 50))
    assert (np.diff(jboost.predict(model, rows)) <= 0).all()
    rows, other = X[:20], X.iloc[20]
    change = jboost.predict(model, rows.assign(item=other["item"])) - jboost.predict(model, rows)
    elsewhere = rows.assign(shop=other["shop"], x=other["x"])
    same = jboost.predict(model, elsewhere.assign(item=other["item"])) - jboost.predict(model, elsewhere)
    np.testing.assert_allclose(change, same, atol=1e-5)
    weighted = jboost.fit(PARAMS.replace(feature_weights=[1, 1, 0], colsample_bytree=0.3), X, y)
    assert (np.asarray(jboost.feature_importance(weighted, "weight")) > 0).tolist() == [True, True, False]


def test_a_table_without_categories_gives_the_usual_model(table):
    X, y = table[0][["x"]], table[1]
    assert_same_bits(jboost.fit(PARAMS, X, y), jboost.fit(PARAMS.replace(categorical_encoding="native"), X, y))


def test_the_estimators_take_it(table, model):
    estimator = jboost.sklearn.JBoostRegressor(n_estimators=30, max_depth=3, categorical_encoding="target")
    X, y = table
    np.testing.assert_array_equal(estimator.fit(X[:2500], y[:2500]).predict(X), jboost.predict(model, X))


def test_what_cannot_work_says_why(table, model, tmp_path):
    X, y = table
    for call in (
        lambda: jboost.to_xgboost(model, tmp_path / "model.json"),
        lambda: jboost.soft_predict(model, X, temperature=1),
        lambda: jboost.refit(model, X, y, params={}),
        lambda: jboost.fit({}, X, y, init_model=model),
        lambda: jboost.predict(model, jboost.bin_features(X)),
        lambda: model.trees,
    ):
        with pytest.raises(ValueError, match="splits on target statistics or generated columns"):
            call()
    with pytest.raises(ValueError, match="not with init and step"):
        jboost.init(PARAMS, jboost.bin_features(X), y)
    with pytest.raises(TypeError, match="key or seed cannot be traced"):
        jax.jit(lambda key: jboost.cross_validate(PARAMS, X, y, key=key))(jax.random.key(0))
    with pytest.raises(TypeError, match="cannot be traced. Close over"):
        jax.jit(lambda y: jboost.fit(PARAMS, X, y))(y)
    with pytest.raises(TypeError, match="whole table at once"):
        jboost.fit(PARAMS, [X[:9], X[9:]], y)


def test_cross_validate_scores_as_a_fit_on_each_fold_does(table):
    (X, y), folds = table, np.arange(3000) % 3
    found = jboost.cross_validate(jboost.grid(PARAMS, learning_rate=[0.3, 0.05]), X, y, folds)
    for point, rate in enumerate([0.3, 0.05]):
        for fold in range(3):
            train, held = ((X[rows], y[rows]) for rows in (folds != fold, folds == fold))
            alone = jboost.fit(PARAMS.replace(learning_rate=rate), *train, eval_set={"held": held})
            # The shared cuts have seen the held-out rows, so the trees differ a little.
            np.testing.assert_allclose(
                found.history["test"]["rmse"][point, fold], alone.history["held"]["rmse"], rtol=0.08
            )


def test_no_fold_of_cross_validate_sees_the_labels_that_it_holds_out(table):
    (X, y), folds = table, np.arange(3000) % 3
    noisy = y + np.float32(np.random.default_rng(0).normal(size=3000) * (folds == 0))
    first, second = (jboost.cross_validate(PARAMS.replace(n_rounds=3), X, labels, folds) for labels in (y, noisy))
    assert_same_bits(first.predictions[folds == 0], second.predictions[folds == 0])
    assert (first.predictions[folds == 1] != second.predictions[folds == 1]).any()
    under_jit = jax.jit(lambda rate: jboost.cross_validate(PARAMS.replace(n_rounds=3, eta=rate), X, y, folds))
    assert_same_bits(under_jit(0.3), first)
