"""The estimators inside MLflow, MAPIE and mlforecast, and their explanations in shap's plots."""

import numpy as np
import pytest

import jboost

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from jboost.sklearn import JBoostAutoRegressor, JBoostClassifier, JBoostRegressor  # noqa: E402

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "size": RNG.normal(size=400),
        "town": RNG.choice(["a", "b", "c"], 400),
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 99, 400), "D"),
        "offset": RNG.normal(size=400),
    }
)
Y = (2 * X["size"] + (X["town"] == "a") + X["offset"] + RNG.normal(size=400)).to_numpy()
LABELS = np.array(["high", "low", "middle"])[np.digitize(Y, [-1, 1])]
SMALL = dict(n_estimators=8, max_depth=3)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (JBoostClassifier(**SMALL), LABELS),
        (JBoostAutoRegressor(effort="fast"), Y),
        (
            JBoostRegressor(
                **SMALL,
                objective=jboost.objectives.get("reg:pseudohubererror", huber_slope=2),
                eval_metric=["mae", jboost.metrics.get("mphe")],
            ),
            Y,
        ),
    ],
    ids=["classifier", "auto", "objects"],
)
def test_skops_needs_to_trust_only_public_classes(estimator, y):
    skops = pytest.importorskip("skops.io")
    data = skops.dumps(estimator.fit(X, y))
    trusted = ["jboost.Model", f"jboost.sklearn.{type(estimator).__name__}"]
    assert skops.get_untrusted_types(data=data) == trusted
    loaded = skops.loads(data, trusted=trusted)
    np.testing.assert_array_equal(loaded.predict(X), estimator.predict(X), strict=True)
    assert loaded.model_.objective == estimator.model_.objective and loaded.eval_metric == estimator.eval_metric
    assert repr(loaded) == repr(estimator)


def test_mlflow_saves_and_loads_an_estimator(tmp_path):
    mlflow = pytest.importorskip("mlflow")
    estimator, path = JBoostClassifier(**SMALL).fit(X, LABELS), str(tmp_path / "model")
    trusted = ["jboost.Model", "jboost.sklearn.JBoostClassifier"]
    options = dict(serialization_format="skops", skops_trusted_types=trusted, pip_requirements=["jboost"])
    mlflow.sklearn.save_model(estimator, path, signature=mlflow.models.infer_signature(X), **options)
    np.testing.assert_array_equal(mlflow.sklearn.load_model(path).predict_proba(X), estimator.predict_proba(X))
    np.testing.assert_array_equal(mlflow.pyfunc.load_model(path).predict(X), estimator.predict(X))


@pytest.mark.parametrize("column", [None, "offset"])
@pytest.mark.parametrize("prefit", [True, False])
def test_mapie_gives_the_conformal_interval(prefit, column):
    regression = pytest.importorskip("mapie.regression")
    estimator = JBoostRegressor(**SMALL, base_margin_column=column).fit(X[:200], Y[:200])
    conformal = regression.SplitConformalRegressor(estimator, confidence_level=0.9, prefit=prefit)
    conformal = conformal if prefit else conformal.fit(X[:200], Y[:200])
    points, intervals = conformal.conformalize(X[200:], Y[200:]).predict_interval(X)
    np.testing.assert_array_equal(points, estimator.predict(X))
    radius = np.sort(np.abs(Y - points)[200:])[180]  # the 181st of 200, since 0.9 * 201 rounds up to that
    np.testing.assert_allclose(intervals[..., 0], points[:, None] + [-radius, radius])


def test_mapie_takes_a_fitted_classifier():
    classification = pytest.importorskip("mapie.classification")
    estimator = JBoostClassifier(**SMALL).fit(X[:200], LABELS[:200])
    conformal = classification.SplitConformalClassifier(estimator, confidence_level=0.9, prefit=True)
    points, sets = conformal.conformalize(X[200:], LABELS[200:]).predict_set(X[200:])
    np.testing.assert_array_equal(points, estimator.predict(X[200:]))
    assert 0.9 <= sets[np.arange(200), np.searchsorted(estimator.classes_, LABELS[200:]), 0].mean() < 0.93
    for codes in np.ones((1, 4)), np.zeros((2, 4)):
        with pytest.raises(TypeError, match="holds"), pytest.warns(UserWarning, match="valid feature names"):
            estimator.predict(codes)


def test_a_row_of_zeros_keeps_its_prediction_beside_mapie():
    pytest.importorskip("mapie")
    numbers = X.assign(town=np.arange(400) % 3, day=Y)
    estimator = JBoostRegressor(**SMALL, categorical_features=["town"]).fit(numbers, Y)
    assert estimator.predict(np.zeros((1, 4))) == estimator.predict(dict.fromkeys(numbers, 0))


def test_mlforecast_feeds_its_forecasts_back():
    mlforecast = pytest.importorskip("mlforecast")
    days = pd.date_range("2024-01-01", periods=100)
    sales = pd.concat(
        pd.DataFrame({"unique_id": shop, "ds": days, "y": level + days.day_of_week + Y[:100] / 9, "town": shop.upper()})
        for shop, level in {"a": 10, "b": 20}.items()
    )
    forecast = mlforecast.MLForecast({"trees": JBoostRegressor(**SMALL)}, "D", lags=[1], date_features=["day_of_week"])
    found = forecast.fit(sales, static_features=["town"]).predict(3)
    for shop, past in sales.groupby("unique_id"):
        expected = [past["y"].iloc[-1]]
        for day in pd.date_range(days[-1], periods=4)[1:]:
            row = {"town": shop.upper(), "lag1": expected[-1], "day_of_week": day.day_of_week}
            expected.append(forecast.models_["trees"].predict(row)[0])
        np.testing.assert_allclose(found["trees"][found["unique_id"] == shop], expected[1:], rtol=1e-6)


def test_dollar_signs_stay_text_in_shaps_plots():
    pytest.importorskip("matplotlib").use("agg")
    shap, plt = pytest.importorskip("shap"), pytest.importorskip("matplotlib.pyplot")
    bands = X["town"].map({"a": "$5_$9", "b": "^$", "c": "$^$"})
    frame = pd.DataFrame({"cost_$_in_$": X["size"], "band_$": bands, "fee ($)": X["offset"], r"\$ or $$": Y % 1})
    explanation = jboost.explain(JBoostRegressor(**SMALL).fit(frame, Y), frame[:40])
    assert explanation.feature_names == list(frame) and explanation.display_data[:, 1].tolist() == list(bands[:40])

    def drawn(plot, *arguments, **options):
        plot(*arguments, **options, show=False)
        (figure := plt.gcf()).canvas.draw()  # which fails on a formula that makes no sense
        texts = [text.get_text() for text in figure.findobj(plt.Text)]
        plt.close("all")
        plain = [text for text in texts if text.replace(r"\$", "").count("$") < 2]  # the others are formulas
        return "\n".join(plain).replace(r"\$", "$")

    for plot, shown in (shap.plots.beeswarm, explanation), (shap.plots.bar, explanation):
        texts = drawn(plot, shown)
        assert all(name in texts for name in frame)
    assert f"{bands[0]} = band_$" in drawn(shap.plots.waterfall, explanation[0])
    for place, name in enumerate(frame.columns[:2]):
        np.testing.assert_array_equal(explanation[:, name].values, explanation.values[:, place])
        assert name in drawn(shap.plots.scatter, explanation[:, name], color=explanation)
