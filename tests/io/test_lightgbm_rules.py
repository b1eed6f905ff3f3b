"""An import reads a table by LightGBM's rules, under `jit` and after more training too, or says why it cannot."""

import jax
import numpy as np
import pytest
from helpers import column
from jax.experimental.sparse import BCOO
from model_files import assert_agree, reloaded

import jboost

lgb, pd, sparse = map(pytest.importorskip, ("lightgbm", "pandas", "scipy.sparse"))

ROWS = 600
QUIET = dict(verbose=-1, num_threads=1, min_data_per_group=5, min_data_in_leaf=5)
TENTHS = np.resize([0.1, 0.3, 0.5, 0.7, 0.9], (ROWS, 1))
BETWEEN = np.array([[0.1], [0.2], [0.4], [0.6], [0.8]])  # all but the first lie on a threshold
NOISE = np.random.default_rng(0).normal(size=(ROWS, 3))


def imported(X, y, rounds=10, declared="auto", earlier=None, **params):
    booster = lgb.train(QUIET | params, lgb.Dataset(X, y, categorical_feature=declared), rounds, init_model=earlier)
    return jboost.from_lightgbm(booster), booster


def test_a_traced_value_on_a_threshold_is_an_error_that_names_encode():
    model, booster = imported(TENTHS, 10 * TENTHS[:, 0])
    assert abs(booster.predict(BETWEEN) - booster.predict(np.float32(BETWEEN))).max() > 1
    for predict in jax.jit(jboost.predict), jax.jit(lambda model, X: jboost.predict(model, BCOO.fromdense(X, nse=5))):
        assert_agree(predict(model, TENTHS[:5]), booster.predict(TENTHS[:5]))
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=r"holds 0\.2 in \w+ 1.*jboost\.encode"):
            predict(model, BETWEEN).block_until_ready()
    assert_agree(jax.jit(jboost.predict)(model, jboost.encode(BETWEEN, like=model)), booster.predict(BETWEEN))


def test_traced_integers_are_exact_unless_they_have_wrapped():
    model, booster = imported(odd := np.resize([1, 3, 5], (ROWS, 1)), odd[:, 0])
    assert_agree(jax.jit(jboost.predict)(model, new := np.arange(7)[:, None]), booster.predict(new))
    model, _ = imported(1.7e12 + odd, odd[:, 0])
    with pytest.raises(ValueError, match="int32, which cannot reach.*encode"):
        jax.jit(jboost.predict)(model, 1_700_000_000_000 + odd)


@pytest.mark.parametrize(("offset", "params"), [(0, {}), (1.7e9, {}), (48, {"linear_tree": True})])
def test_jax_export_takes_float64(offset, params):
    model, booster = imported(offset + TENTHS, 10 * TENTHS[:, 0], **params)
    serve, shape = jax.jit(lambda X: jboost.predict(model, X, backend="reference")), jax.export.symbolic_shape("n, 1")
    with pytest.raises(TypeError, match="enable_x64"):
        jax.export.export(serve)(jax.ShapeDtypeStruct(shape, np.float32))
    with jax.enable_x64(True):
        exported = jax.export.export(serve)(jax.ShapeDtypeStruct(shape, np.float64))
        assert_agree(exported.call(offset + BETWEEN), booster.predict(offset + BETWEEN))
    assert "callback" not in exported.mlir_module()


def test_linear_leaves_keep_their_digits_far_from_zero(tmp_path):
    X = 48 + abs(NOISE[:, :1]) / 60
    model, booster = imported(X, np.sin(200 * (X[:, 0] - 48)), 30, linear_tree=True)
    for given in X, np.float32(X), sparse.csr_matrix(np.r_[X, [[0]]]):
        assert_agree(jboost.predict(reloaded(model, tmp_path), given), booster.predict(given))
    for given in column(48, np.inf), sparse.csr_matrix(column(48, -np.inf)):
        with pytest.raises(ValueError, match="inf in a column that linear leaves multiply"):
            jboost.predict(model, given)


def test_the_smallest_values_count_as_zero():
    model, booster = imported(X := np.resize([-1.0, 0, 1], (ROWS, 1)), X[:, 0])
    near = np.float64(np.float32(1e-35)) * np.array([[-1.0000001], [-1], [-0.5], [1], [1 + 1e-15]])
    assert_agree(jboost.predict(model, near), booster.predict(near))


def test_an_array_of_integers_is_rounded_and_a_frame_is_not():
    X = pd.DataFrame({"t": 1_700_000_000 + np.arange(ROWS)})
    model, booster = imported(X, np.sin(np.arange(ROWS) / 20))
    assert abs(booster.predict(X) - booster.predict(X.to_numpy())).max() > 0.5
    for given in X, X.to_numpy(), X.to_numpy(np.float32), X.to_numpy(object):
        assert_agree(jboost.predict(model, given), booster.predict(given))


@pytest.mark.parametrize("codes", [[0, 1, 2, 3], [0, 3, 20095, 60311]])
def test_codes_keep_their_meaning_when_training_goes_on(codes):
    X = np.resize(np.float64(codes), (ROWS, 1))
    model, booster = imported(X, np.arange(ROWS) % 4, declared=[0])
    more = np.resize([*codes, 9, -1], (ROWS, 1))
    longer = jboost.fit({"n_rounds": 30}, more, 7.0 * (more[:, 0] == 9), init_model=model)
    odd = np.array([*codes, 9, -1, -0.5, 3 - 1e-9, 3.5, np.nan])[:, None]
    for given in odd, sparse.csr_matrix(odd), pd.DataFrame(odd):
        assert_agree(jboost.predict(longer, given, n_rounds=10), booster.predict(given))
    np.testing.assert_allclose(jboost.predict(longer, [[9], [4], [3]]), [7, 0, 0], atol=0.01)


def test_categories_match_only_as_they_are_spelled():
    units = ["mW", "W", "01001", "1.5"]
    model, booster = imported(pd.DataFrame({"unit": pd.Categorical(np.resize(units, ROWS))}), np.arange(ROWS) % 4)
    for values in [*units, "MW", " W", "1001"], [1001, 1.5]:
        new = pd.DataFrame({"unit": pd.Categorical(values)})
        assert_agree(jboost.predict(model, new), booster.predict(new))
    assert jboost.predict(model, {"unit": "MW"}) == jboost.predict(model, {"unit": None})


def test_a_list_of_categories_is_never_given_to_the_wrong_column():
    stars = pd.Categorical(np.arange(ROWS) % 5 + 1, ordered=True)
    for shops in 4, 5:
        X = pd.DataFrame({"stars": stars, "shop": np.arange(ROWS) // 7 % shops})
        data = lgb.Dataset(X, X.stars.astype(int) + 3 * (X.shop == 1), categorical_feature=["shop"])
        booster = lgb.train(QUIET, data, 10)
        with pytest.raises((TypeError, ValueError), match="category_columns"):
            jboost.predict(jboost.from_lightgbm(booster), X)
        model, codes = jboost.from_lightgbm(booster, category_columns=["stars"]), np.c_[[-1, 1.6, 9], [1, 1, 1]]
        for given in X, codes:
            assert_agree(jboost.predict(model, given), booster.predict(given))


def test_trees_from_an_earlier_table_keep_their_categories():
    first, second = (np.resize(np.float64(codes), (ROWS, 1)) for codes in ([0, 5, 40], [0, 1, 2]))
    earlier = imported(first, first[:, 0], declared=[0])[1]
    model, booster = imported(second, second[:, 0], declared=[0], earlier=earlier)
    assert_agree(jboost.predict(model, X := np.arange(42.0)[:, None]), booster.predict(X))


@pytest.mark.parametrize(
    ("params", "y"), [({}, 100 + NOISE[:, 0]), ({"objective": "binary"}, NOISE[:, 0] > 1)], ids=["mean", "odds"]
)
def test_a_refit_on_the_same_rows_changes_nothing(params, y):
    model, booster = imported(NOISE, y, **params)
    refitted = jboost.refit(model, NOISE, y, params={"learning_rate": 0.1, "reg_lambda": 0, "min_child_weight": 0})
    np.testing.assert_allclose(jboost.predict(refitted, NOISE), booster.predict(NOISE), rtol=1e-5)


def test_a_refit_of_dart_keeps_the_level_of_the_labels():
    model, _ = imported(NOISE, y := 1000 + NOISE[:, 0], boosting="dart", drop_rate=0.5, skip_drop=0)
    assert abs(jboost.predict(jboost.refit(model, NOISE, y, params={}), NOISE) - np.float32(y)).mean() < 0.2


def test_an_export_to_xgboost_needs_the_promise_of_float32(tmp_path):
    model, booster = imported(TENTHS, 10 * TENTHS[:, 0])
    with pytest.raises(ValueError, match="float64 thresholds.*prepared_input=True"):
        jboost.to_xgboost(model, tmp_path / "model.ubj")
    jboost.to_xgboost(model, tmp_path / "model.ubj", prepared_input=True)
    theirs = pytest.importorskip("xgboost").Booster(model_file=tmp_path / "model.ubj")
    assert_agree(theirs.inplace_predict(np.float32(BETWEEN)), booster.predict(np.float32(BETWEEN)))


def test_an_early_file_has_no_end_mark():
    text = imported(NOISE, NOISE[:, 0])[1].model_to_string().partition("end of trees")[0]
    early = text.replace("version=v4", "version=v2") + "\nfeature importances:\nColumn_0=9\n\npandas_categorical:null\n"
    assert_agree(jboost.predict(jboost.from_lightgbm(early), NOISE), lgb.Booster(model_str=early).predict(NOISE))
    with pytest.raises(ValueError, match="cut short"):
        jboost.from_lightgbm(text)


def test_a_classifier_brings_its_labels(tmp_path):
    labels = np.array(["low", "middle", "high"])[np.digitize(NOISE[:, 0], [-1, 1])]
    theirs = lgb.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(X := pd.DataFrame(NOISE), labels)
    jboost.save(jboost.from_lightgbm(theirs), tmp_path / "model.json")
    (ours := jboost.sklearn.JBoostClassifier()).load_model(tmp_path / "model.json")
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()


def test_a_thousand_trees_differ_only_by_the_rounding_of_their_sum():
    model, booster = imported(NOISE, y := 300 * NOISE[:, 0] * NOISE[:, 1], 1000, num_leaves=8)
    partial_sums = np.cumsum([booster.predict(NOISE, start_iteration=i, num_iteration=1) for i in range(1000)], axis=0)
    error = abs(np.asarray(jboost.predict(model, NOISE)) - booster.predict(NOISE))
    assert (error <= 1.2e-7 * abs(partial_sums).sum(axis=0)).all()
    assert error.max() < 1e-5 * abs(y).max()


def test_a_large_mean_does_not_swamp_the_small_leaves():
    model, booster = imported(NOISE, 10_000 + NOISE[:, 0], 1000, num_leaves=8)
    np.testing.assert_allclose(jboost.predict(model, NOISE), booster.predict(NOISE), rtol=1e-7)


@pytest.mark.parametrize("rate", [0.1, 1])
def test_a_base_margin_stands_for_init_score(rate):
    data = lgb.Dataset(NOISE, 9 + NOISE[:, 0], init_score=NOISE[:, 1].copy())
    booster = lgb.train(QUIET | {"learning_rate": rate}, data, 5)
    margins = jboost.predict(jboost.from_lightgbm(booster), NOISE, base_margin=NOISE[:, 1])
    assert_agree(margins, booster.predict(NOISE) + NOISE[:, 1])


@pytest.mark.parametrize(
    ("params", "factor"),
    [({"boosting": "rf", "feature_fraction": 0.7}, 1 / 10), ({"objective": "binary", "sigmoid": 0.5}, 0.5)],
)
def test_shap_values_are_on_the_scale_of_the_margin(params, factor):
    model, booster = imported(NOISE, NOISE[:, 0] + NOISE[:, 1] > 0, **params)
    values = np.asarray(jboost.shap_values(model, NOISE))
    assert_agree(values, factor * booster.predict(NOISE, pred_contrib=True))
    assert_agree(values.sum(axis=1), jboost.predict(model, NOISE, output="margin"))
