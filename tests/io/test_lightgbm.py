"""Models and names of LightGBM's, against LightGBM."""

import pickle
import re

import jax
import numpy as np
import pytest
from helpers import assert_same_bits

import jboost

lgb, pd, sparse = map(pytest.importorskip, ("lightgbm", "pandas", "scipy.sparse"))

RNG = np.random.default_rng(0)


def table(rows, step):
    """Decimals, so that a finer step lands on thresholds. Column 1 has holes, and column 3 codes."""
    X = np.round(np.round(RNG.normal(size=(rows, 4)) / step) * step, 1)
    X[RNG.random(rows) < 0.2, 1], X[:, 3] = np.nan, RNG.integers(9, size=rows)
    return X


X, NEW = table(900, 0.2), table(600, 0.1)
Y = X[:, 0] * X[:, 2] + np.nan_to_num(X[:, 1], nan=2) + X[:, 3] % 3 + 2 * (X[:, 2] == 0)
NEW[:40, 0], NEW[40:50, 3], NEW[50:60, 3], NEW[60:70, 3], NEW[70:80, 3] = np.nan, np.nan, -1, 50, 2.7
SMALL = dict(verbose=-1, num_threads=1, num_leaves=12, learning_rate=0.3, min_data_per_group=5)


def trained(params=(), X=X, y=Y, **options):
    return lgb.train(SMALL | dict(params), lgb.Dataset(X, y, **options), 6)


def assert_agrees(model, booster, table):
    np.testing.assert_allclose(jboost.predict(model, table), booster.predict(table), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    "rule", [{}, {"zero_as_missing": True}, {"use_missing": False}, {"linear_tree": True}], ids=str
)
def test_missing_values_categories_and_linear_leaves(rule, tmp_path):
    booster = trained(rule, categorical_feature=[3])
    booster.save_model(path := tmp_path / "model.txt")
    model = jboost.from_lightgbm(path)
    for given in NEW, np.float32(NEW), sparse.csr_matrix(NEW), NEW[:1]:
        assert_agrees(model, booster, given)
    expected = jboost.predict(model, NEW)
    np.testing.assert_allclose(jax.jit(jboost.predict)(model, jboost.encode(NEW, like=model)), expected, atol=1e-6)
    np.testing.assert_allclose(jax.jit(jboost.predict)(model, X), booster.predict(X), atol=1e-5)
    np.testing.assert_allclose(jboost.predict(model, NEW, n_rounds=2), booster.predict(NEW, num_iteration=2), atol=1e-5)
    jboost.save(model, tmp_path / "model.json")
    windows = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
    for copy in jboost.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)), jboost.from_lightgbm(windows):
        assert_same_bits(copy, model)
    if "linear_tree" not in rule:
        np.testing.assert_allclose(jboost.shap_values(model, NEW), booster.predict(NEW, pred_contrib=True), atol=1e-5)


def test_a_linear_leaf_has_its_slope_as_a_derivative_and_is_refused_where_it_cannot_work(tmp_path):
    years = np.c_[2000 + RNG.integers(30, size=900), X[:, 0]]
    booster = trained({"linear_tree": True}, years, 3 * (years[:, 0] - 2015) + X[:, 0])
    assert_agrees(model := jboost.from_lightgbm(booster), booster, years)
    row = np.array([[2010.2, 0.05]])
    slope = (booster.predict(row + np.array([1e-4, 0])) - booster.predict(row)) / 1e-4
    assert jax.grad(lambda x: jboost.predict(model, x)[0])(np.float32(row))[0, 0] == pytest.approx(slope[0], rel=1e-4)
    assert re.search(r"leaf=\S+ \+ \S+ \* \(place\(f0\) - \S+\)", jboost.dump(model))
    np.testing.assert_allclose(jboost.shap_values(model, row).sum(), booster.predict(row), rtol=1e-4)
    longer = jboost.fit(dict(n_rounds=1), years, Y, init_model=model)
    assert jboost.predict(longer, row, n_rounds=model.n_rounds) == pytest.approx(booster.predict(row), rel=1e-4)
    for call in (
        lambda: jboost.soft_predict(model, row, temperature=1),
        lambda: jboost.to_xgboost(model, tmp_path / "model.json"),
        lambda: model.trees,
    ):
        with pytest.raises(ValueError, match="has linear leaves"):
            call()


@pytest.mark.parametrize(
    ("params", "y"),
    [
        (dict(objective="binary", sigmoid=0.6), Y > 1),
        (dict(objective="binary", boosting="rf", bagging_fraction=0.5, bagging_freq=1), Y > 1),
        (dict(objective="multiclass", num_class=3, linear_tree=True), np.digitize(Y, [0, 2])),
        (dict(objective="multiclass", num_class=3, boosting="rf", feature_fraction=0.5), np.digitize(Y, [0, 2])),
        (dict(objective="multiclassova", num_class=3, sigmoid=2), np.digitize(Y, [0, 2])),
        (dict(boosting="dart"), Y),
        (dict(reg_sqrt=True), Y),
        (dict(min_data_in_leaf=5000), Y),
        (dict(objective=lambda scores, _: (scores - Y, np.ones(900))), Y),
        *((dict(objective=name), Y) for name in ("l1", "huber", "fair", "quantile", "mape")),
        *(
            (dict(objective=name), abs(Y) / 20 + 0.01)
            for name in ("poisson", "gamma", "tweedie", "xentropy", "xentlambda")
        ),
    ],
)
def test_objectives_and_boosters(params, y, tmp_path):
    booster = trained(params, y=y)
    jboost.save(jboost.from_lightgbm(booster.model_to_string()), tmp_path / "model.json")
    assert_agrees(jboost.load(tmp_path / "model.json"), booster, NEW)


def frame_of(X, towns, **more):
    town = pd.Categorical(pd.Series(np.nan_to_num(X[:, 3], nan=-1)).map(dict(enumerate(towns))), sorted(towns)[::-1])
    size = pd.cut(X[:, 2], [-9, -1, 0, 1, 9], labels=["s", "m", "l", "xl"])
    return pd.DataFrame({"floor area": X[:, 0], "town": town, "size": size, "b": X[:, 1], **more})


def test_frames_with_spaces_and_ordered_and_new_categories():
    train, new = frame_of(X, list("abcdefghi")), frame_of(NEW, list("abcdefgéz"))
    estimator = lgb.LGBMRegressor(n_estimators=9, n_jobs=1, verbose=-1).fit(train, Y)
    assert_agrees(jboost.from_lightgbm(estimator), estimator, new)
    booster = trained(X=train)
    model = jboost.from_lightgbm(booster)
    assert_agrees(model, booster, new)
    assert "town in {'" in jboost.dump(model)
    assert_same_bits(jboost.predict(model, new.astype({"town": object}).iloc[:, ::-1]), jboost.predict(model, new))

    unordered = train.drop(columns="size").assign(one=pd.Categorical(["only"] * 900), flag=X[:, 0] > 0)
    assert_agrees(jboost.from_lightgbm(booster := trained(X=unordered)), booster, unordered)

    train.insert(2, "flag", np.float64(X[:, 0] > 0))
    with pytest.raises(ValueError, match="Name them in category_columns"):
        jboost.from_lightgbm(booster := trained(X=train))
    assert_agrees(jboost.from_lightgbm(booster, category_columns=["town", "size"]), booster, train)


def test_values_that_float32_merges_and_large_codes():
    times = np.c_[1.7e9 + 5 * X[:, 0], X[:, 3] * 9001]
    booster = trained(X=times, y=X[:, 0] + X[:, 3] % 3, categorical_feature=[1])
    assert_agrees(jboost.from_lightgbm(booster), booster, np.c_[1.7e9 + 5 * NEW[:, 0], np.floor(NEW[:, 3]) * 9001])


def test_training_goes_on_from_an_import():
    model = jboost.from_lightgbm(trained(categorical_feature=[3]))
    errors = [np.std(jboost.predict(m, X) - Y) for m in (model, jboost.fit({"n_rounds": 20}, X, Y, init_model=model))]
    assert errors[1] < errors[0] / 2


def test_a_damaged_file_is_a_value_error():
    text = trained({"linear_tree": True}, categorical_feature=[3]).model_to_string()
    for end in 0, 3, 200, text.index("Tree=2"), text.index("[num_gpu"):
        with pytest.raises(ValueError, match="cut short|first line"):
            jboost.from_lightgbm(text[:end].encode())
    lines, refused = text.split("\n"), 0
    for place in range(1, lines.index("Tree=2")):
        for value in "", "x", "-7", "1e99", "nan":
            damaged = re.sub(r"=[^ ]*", f"={value}", lines[place], count=1)
            try:
                jboost.from_lightgbm("\n".join([*lines[:place], damaged, *lines[place + 1 :]]))
            except ValueError:
                refused += 1
    assert refused > 100


def test_each_reader_names_the_right_one(tmp_path):
    trained().save_model(path := tmp_path / "model.txt")
    for read in jboost.load, jboost.from_xgboost:
        with pytest.raises(ValueError, match="Read it with jboost.from_lightgbm"):
            read(path)
    with pytest.raises(TypeError, match="Read it with jboost.from_lightgbm"):
        jboost.predict(trained(), X)
    jboost.save(jboost.from_lightgbm(path), path)
    with pytest.raises(ValueError, match="Read it with jboost.load"):
        jboost.from_lightgbm(path)
    for start, owner in (b"CBM1\0", "CatBoost's"), (pickle.dumps({}), "a pickle"), (b'{"name":"tree"', "dump_model"):
        path.write_bytes(start)
        with pytest.raises(ValueError, match=owner):
            jboost.load(path)


def test_aliases_grow_lightgbms_trees():
    shared = dict(objective="regression", num_iterations=3, shrinkage_rate=0.5, lambda_l2=30, lambda_l1=5, max_depth=3)
    shared |= dict(min_gain_to_split=20, min_sum_hessian_in_leaf=40, boosting_type="gbdt", verbose=-1, num_threads=1)
    own, full = dict(min_data_in_leaf=0, min_data_in_bin=1, num_leaves=99), X[:, [0, 2, 3]]
    expected = lgb.train(shared | own, lgb.Dataset(full, Y)).predict(full)
    np.testing.assert_allclose(jboost.predict(jboost.fit(shared, full, Y), full), expected, atol=1e-5)
    given = jboost.Params(objective="binary", metric="binary_logloss", feature_fraction=0.5, max_depth=-1)
    assert given == jboost.Params(objective="binary:logistic", eval_metric="logloss", colsample_bytree=0.5, max_depth=0)


@pytest.mark.parametrize(
    ("given", "translation"),
    [
        ({"num_leaves": 31}, "max_leaves"),
        ({"bagging_fraction": 0.5}, "subsample"),
        ({"is_unbalance": True}, "scale_pos_weight"),
        ({"objective": "quantile", "alpha": 0.9}, "quantile_alpha"),
        ({"metric": "l2"}, "rmse"),
    ],
)
def test_other_names_are_translated(given, translation):
    with pytest.raises(ValueError, match=f"is LightGBM's.*{translation}"):
        jboost.Params(**given)
