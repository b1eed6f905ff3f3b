"""Code that was written for XGBoost's estimators, against those estimators, shap and LightGBM."""

import json

import numpy as np
import pytest
from helpers import assert_same_bits, import_xgboost, make_table, train_xgboost

import jboost
from jboost._config.params import Params

pd = pytest.importorskip("pandas")
clone = pytest.importorskip("sklearn.base").clone

from jboost.sklearn import JBoostClassifier, JBoostRanker, JBoostRegressor  # noqa: E402

X, Y = make_table(missing=0)
CLASSES = np.digitize(Y, [-0.5, 0.5])
FRAME = (
    pd.DataFrame(np.float64(X))
    .add_prefix("x")
    .assign(town=pd.Categorical(np.array(["b", "a", None])[CLASSES % 2 * (Y < 2)]))
)
SMALL = dict(n_estimators=8, max_depth=3)
CASES = {"Regressor": Y, "Classifier": CLASSES, "Ranker": CLASSES}


def fitted(library, kind, y, **parameters):
    queries = {"qid": np.arange(400) // 20} if kind == "Ranker" else {}
    made = getattr(jboost.sklearn, f"JBoost{kind}") if library == "jboost" else getattr(import_xgboost(), f"XGB{kind}")
    return made(**SMALL | parameters).fit(X, y, **queries)


@pytest.mark.parametrize(("kind", "y"), [*CASES.items(), ("Classifier", Y > 0)])
def test_the_same_calls_give_the_same_answers(kind, y, tmp_path):
    theirs = fitted("xgboost", kind, y, eta=0.2, seed=1, nthread=1, alpha=0.5)
    ours = clone(fitted("jboost", kind, y, **theirs.get_params()))
    ours = fitted("jboost", kind, y, **ours.get_params())
    theirs.save_model(tmp_path / "model.ubj")
    (loaded := type(ours)()).load_model(tmp_path / "model.ubj")
    # A ranker's ties in the first round go either way, and softmax has a Hessian of its own.
    for estimator in [loaded] if y is CLASSES else [loaded, ours]:
        np.testing.assert_allclose(estimator.intercept_, theirs.intercept_, atol=1e-5)
        np.testing.assert_allclose(estimator.predict(X), theirs.predict(X), atol=1e-4)
        for span in (0, 0), (0, 3), (2, 5):
            options = dict(output_margin=True, iteration_range=span, validate_features=False)
            np.testing.assert_allclose(estimator.predict(X, **options), theirs.predict(X, **options), atol=1e-4)
    np.testing.assert_array_equal(loaded.apply(X, (0, 2)), theirs.apply(X, (0, 2)))
    np.testing.assert_array_equal(ours.apply(X, (1, 2)), np.split(ours.apply(X), 8, axis=1)[1])
    np.testing.assert_allclose(
        ours.get_booster().inplace_predict(X, predict_type="margin"), ours.predict(X, output_margin=True), atol=1e-5
    )
    if kind != "Ranker":
        np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
        booster = train_xgboost(ours.get_xgb_params(), import_xgboost().DMatrix(X, y), 8)
        np.testing.assert_allclose(booster.inplace_predict(X), jboost.predict(ours, X), atol=1e-4)


def test_every_alias_is_taken():
    names = {"n_rounds": "n_estimators", "seed": "random_state", "nthread": "n_jobs"}
    for kind in JBoostRegressor, JBoostClassifier, JBoostRanker:
        for alias, own in Params._own_names().items():
            if not own.startswith("_") and alias != "drop_rate":  # which needs booster="dart"
                for estimator in kind(**{alias: 7}), kind().set_params(**{alias: 7}):
                    assert clone(estimator).get_params()[names.get(own, own)] == 7
    assert JBoostClassifier(num_class=1, use_label_encoder=False, silent=1).fit(X, Y > 0).score(X, Y > 0) == 1
    with pytest.raises(ValueError, match="set the same parameter"):
        JBoostRegressor(eta=0.1, learning_rate=0.2)
    with pytest.raises(ValueError, match="Did you mean 'max_depth'"):
        JBoostRegressor().set_params(max_dpeth=2)


@pytest.mark.parametrize(
    "y", [np.array(["low", "mid", "é"], object)[CLASSES], Y > 0, np.int16(CLASSES * 7), np.c_[Y > 0, Y > 1] * 1]
)
def test_a_saved_classifier_keeps_its_labels(y, tmp_path):
    first = JBoostClassifier(early_stopping_rounds=1, **SMALL).fit(FRAME, y, eval_set=[(FRAME[:50], y[50:100])])
    first.save_model(path := tmp_path / "model.json")
    (second := JBoostClassifier()).load_model(path)
    for read in (
        lambda x: x.predict(FRAME),
        lambda x: x.predict_proba(FRAME),
        lambda x: [x.best_iteration, x.best_score, x.n_features_in_],
        lambda x: x.feature_names_in_,
    ):
        np.testing.assert_array_equal(read(second), read(first), strict=True)
    assert json.loads(path.read_text())["version"] == 1
    assert_same_bits(jboost.load(path), first.model_)
    with pytest.raises(ValueError, match="a classifier saved it"):
        JBoostRegressor().load_model(path)


def test_xgb_model_goes_on(tmp_path):
    y = np.array(["c", "b", "a"])[CLASSES]
    whole, first = (JBoostClassifier(**SMALL | {"n_estimators": n}).fit(X, y) for n in (16, 8))
    first.save_model(path := tmp_path / "model.json")
    for earlier in path, first.model_, first.get_booster(), first:
        longer = (first if earlier is first else clone(first)).fit(X, y, xgb_model=earlier)
        np.testing.assert_allclose(longer.predict_proba(X), whole.predict_proba(X), atol=1e-5)


def test_class_weights_as_in_lightgbm():
    lightgbm, y, weights = pytest.importorskip("lightgbm"), np.where(Y > 1, "high", "low"), np.linspace(1, 2, 400)
    for by_class in "balanced", {"high": 5}:
        shared = dict(class_weight=by_class, n_estimators=1, max_depth=1, learning_rate=1, reg_lambda=0, verbose=-1)
        found, expected = (
            kind(**shared).fit(X, y, sample_weight=weights).predict_proba(X)
            for kind in (JBoostClassifier, lightgbm.LGBMClassifier)
        )
        np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(ValueError, match="class_weight names 1"):
        JBoostClassifier(class_weight={1: 5}).fit(X, y)


def test_feature_types_a_series_and_verbose(capsys):
    codes = np.c_[CLASSES * 5 % 3, X[:, 0]]
    typed, named = (JBoostRegressor(**x).fit(codes, Y) for x in ({"feature_types": ["c", "q"]}, {"cat_feature": [0]}))
    assert "f0 in {" in jboost.dump(typed) == jboost.dump(named)
    rounds = []
    alone = JBoostRegressor(callbacks=[lambda round, _: rounds.append(round)], **SMALL)
    alone.fit(FRAME["x0"], Y, eval_set=[(FRAME["x0"], Y)], verbose=5)
    assert [line.split("\t")[0] for line in capsys.readouterr().out.splitlines()] == ["[0]", "[5]", "[7]"]
    assert rounds == list(range(8))
    np.testing.assert_array_equal(alone.predict(FRAME["x0"]), clone(alone).fit(X[:, :1], Y).predict(X[:, :1]))


def test_every_function_takes_an_estimator(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    estimator = JBoostRegressor(**SMALL).fit(X, Y, eval_set=[(X, Y)])
    for call in (
        lambda model: jboost.predict(model, jboost.encode(X, like=model)),
        lambda model: jboost.shap_values(model, X),
        lambda model: jboost.soft_predict(model, X, temperature=1),
        lambda model: jboost.fit(SMALL, X, Y, init_model=model),
        lambda model: jboost.to_xgboost(model, tmp_path / "a.json") or (tmp_path / "a.json").read_text(),
        lambda model: len(jboost.plot.partial_dependence(model, X, 0).lines),
        *(lambda model, f=f: len(f(model).get_children()) for f in (jboost.plot.tree, jboost.plot.importance)),
        lambda model: jboost.plot.learning_curves(model).lines[0].get_ydata(),
        jboost.feature_importance,
        jboost.dump,
    ):
        assert_same_bits(call(estimator), call(estimator.model_))
        with pytest.raises(ValueError, match="not fitted yet"):
            call(JBoostRegressor())
        pytest.importorskip("matplotlib.pyplot").close("all")


def test_rows_as_dicts():
    estimator, rows = (
        JBoostRegressor(**SMALL).fit(FRAME, Y),
        FRAME[:3].assign(x0=[np.nan, 1, 2], town=["a", None, "new"]),
    )
    expected, records = estimator.predict(rows), rows.iloc[:, ::-1].to_dict("records")
    for given in records, rows.to_dict("list"):
        np.testing.assert_array_equal(estimator.predict(given), expected)
    np.testing.assert_array_equal(np.concatenate([estimator.predict(row) for row in records]), expected)
    for row, message in ({"x0": 1}, "lacks columns"), (records[0] | {"x1": [1, 2]}, "lists of one length"):
        with pytest.raises(ValueError, match=message):
            estimator.predict(row)


@pytest.mark.parametrize("y", [CLASSES, Y > 0])
@pytest.mark.filterwarnings("ignore:overflow encountered in nextafter")  # shap steps below the lowest threshold
def test_explain_agrees_with_shap_and_is_drawn(y):
    import_xgboost()
    pytest.importorskip("matplotlib").use("agg")
    shap, frame = (
        pytest.importorskip("shap"),
        FRAME.assign(x1=FRAME["x1"].where(Y < 2) + 0.1, town=FRAME["town"].sample(frac=1, random_state=0).array),
    )
    estimator = JBoostClassifier(**SMALL).fit(frame, y)
    ours, theirs = jboost.explain(estimator, frame), shap.TreeExplainer(estimator.get_booster())(frame)
    for name in "values", "base_values":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-5, strict=True)
    assert ours.feature_names == list(frame) and ours.display_data[:, -1].tolist() == frame["town"].tolist()
    np.testing.assert_array_equal(ours.data[:, :-1], frame.iloc[:, :-1])
    one = ours[..., 1] if ours.values.ndim == 3 else ours
    labels = shap.plots.waterfall(one[0], show=False).figure.axes[0].get_yticklabels()
    assert any(f"{frame['town'][0]} = town" in label.get_text() for label in labels)
    shap.plots.beeswarm(one, show=False)
    for name in "x1", "town":
        shap.plots.scatter(one[:, name], color=one, show=False)
    pytest.importorskip("matplotlib.pyplot").close("all")
