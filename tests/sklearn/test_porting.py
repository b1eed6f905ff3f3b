"""Scripts that were written for XGBoost, LightGBM and CatBoost, against those libraries."""

import inspect

import numpy as np
import pytest
from helpers import assert_same_bits

import jboost

catboost, lightgbm, xgboost = map(pytest.importorskip, ["catboost", "lightgbm", "xgboost"])

from jboost._base.catboost_names import CATBOOST  # noqa: E402
from jboost.sklearn import JBoostAutoRegressor, JBoostClassifier, JBoostRanker, JBoostRegressor  # noqa: E402

RNG = np.random.default_rng(0)
# With few values, every library has the same cuts. With each row in both halves, no held-out row lies in a gap.
X = np.tile(RNG.integers(0, 12, (200, 4)), (2, 1)).astype(np.float64)
Y = np.sin(X[:, 0]) + X[:, 1] / 6 + RNG.normal(size=400)
OFFSET, WEIGHTS = RNG.normal(size=400), RNG.uniform(0.5, 2, 400)
SMALL = dict(n_estimators=8, max_depth=2, learning_rate=0.5, reg_lambda=1, min_child_samples=5)
LIGHTGBM_ONLY = dict(verbose=-1, min_data_in_bin=1, n_jobs=1)
CATBOOST_ONLY = dict(verbose=False, allow_writing_files=False, random_strength=0, bootstrap_type="No")


@pytest.mark.parametrize("kind", [xgboost.DMatrix, xgboost.QuantileDMatrix, lightgbm.Dataset, catboost.Pool])
def test_a_container_gets_an_error_that_says_what_to_pass(kind):
    data, estimator = kind(X, Y), JBoostRegressor(**SMALL).fit(X, Y)
    calls = [
        lambda: jboost.fit({}, data),
        lambda: jboost.fit({}, data, 100),
        lambda: jboost.fit({}, X=data, y=Y),
        lambda: jboost.fit({}, X, Y, eval_set=data),
        lambda: jboost.fit({}, X, Y, eval_set=[data]),
        lambda: jboost.fit({}, X, Y, eval_set=[(data, "valid")]),
        lambda: jboost.cross_validate({}, data),
        lambda: jboost.auto_fit(data),
        lambda: jboost.bin_features(data),
        lambda: jboost.predict(estimator, data),
        lambda: jboost.serving.Predictor(estimator.model_).predict(data),
        lambda: estimator.predict(data),
        lambda: estimator.fit(data),
        lambda: estimator.fit(X, Y, eval_set=data),
        lambda: estimator.fit(X, Y, eval_set=[data]),
        lambda: JBoostRanker().fit(data),
    ]
    for call in calls:
        with pytest.raises(TypeError, match=rf"'s {kind.__name__}, .*jboost.fit\(params, X, y.*base_margin"):
            call()


def test_a_boosters_attributes_get_an_error_that_says_what_to_write():
    model = jboost.fit(SMALL, X, Y)
    for name, cure in {
        "predict": "jboost.predict",
        "best_iteration": "best_round",
        "save_model": "jboost.save",
    }.items():
        assert name in dir(xgboost.Booster)
        with pytest.raises(AttributeError, match=f"no {name}, unlike XGBoost's Booster.*{cure}"):
            getattr(model, name)
    with pytest.raises(AttributeError, match="'Model' object has no attribute 'rounds'"):
        _ = model.rounds


def test_xgboosts_keywords_get_an_error_that_says_what_to_write():
    model = jboost.fit(SMALL, X, Y)
    of_train = set(inspect.signature(xgboost.train).parameters) - {"params", "dtrain", "callbacks"}
    for name in of_train:
        with pytest.raises(TypeError, match=rf"fit\(\) does not take XGBoost's keyword {name}\. [A-Z]"):
            jboost.fit(SMALL, X, Y, **{name: 1})
    for name, cure in {"output_margin": '"margin"', "iteration_range": "n_rounds", "pred_contribs": "shap"}.items():
        with pytest.raises(TypeError, match=f"XGBoost's keyword {name}.*{cure}"):
            jboost.predict(model, X, **{name: 1})
    with pytest.raises(TypeError, match=r"pass a dict, as in eval_set=\{'valid': \(X, y\)\}"):
        jboost.fit(SMALL, X, Y, eval_set=[((X, Y), "valid")])


def test_a_metric_in_xgboosts_form_is_ported_by_following_its_errors():
    def with_matrix(preds, dtrain):
        return "worst", np.max(np.abs(preds - dtrain.get_label()))

    def with_numpy(preds, labels, weights):
        return np.asarray(preds - labels).max()

    def worst(y_true, y_pred):
        return "worst", np.max(np.abs(y_pred - y_true))

    for metric, cause in (with_matrix, r"takes \(preds, dtrain\)"), (with_numpy, "not NumPy"):
        with pytest.raises(TypeError, match=rf"{cause}.*\(y_true, y_pred\)"):
            jboost.fit(SMALL | {"eval_metric": metric}, X, Y, eval_set=[(X, Y)])
    params, matrix, theirs = {"max_depth": 2, "eta": 0.5}, xgboost.DMatrix(X, Y), {}
    xgboost.train(params, matrix, 8, evals=[(matrix, "all")], custom_metric=with_matrix, evals_result=theirs)
    ours = jboost.fit(params | {"n_rounds": 8, "eval_metric": worst}, X, Y, eval_set={"all": (X, Y)}).history
    np.testing.assert_allclose(ours["all"]["worst"], theirs["all"]["worst"], rtol=1e-5)


def test_catboosts_aliases_grow_its_trees():
    shared = dict(loss_function="RMSE", iterations=4, depth=2, l2_leaf_reg=30, learning_rate=0.5, rsm=1, thread_count=1)
    theirs = catboost.CatBoostRegressor(**shared, **CATBOOST_ONLY, score_function="L2").fit(X, Y)
    ours = JBoostRegressor(**shared, grow_policy="symmetric").fit(X, Y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-5)


@pytest.mark.parametrize("name", CATBOOST.aliases["metric"])
def test_catboosts_metrics_keep_their_values(name):
    margins = X[:, :3] / 6 if name == "MultiClass" else OFFSET
    y = {"MultiClass": X[:, 3] % 3, "RMSE": Y, "MAE": Y}.get(name, np.float64(Y > 1))
    objective = jboost.objectives.get(name, **{"num_class": 3} if name == "MultiClass" else {})
    (expected,) = pytest.importorskip("catboost.utils").eval_metric(y, margins, name)
    preds = objective.inverse_link(np.float32(margins))
    np.testing.assert_allclose(jboost.metrics.get(name)(preds, y), expected, rtol=1e-5)


def test_no_parameter_of_catboosts_is_unknown():
    kinds = catboost.CatBoostClassifier, catboost.CatBoostRegressor, catboost.CatBoostRanker
    names = {name for kind in kinds for name in inspect.signature(kind).parameters}
    refusals = {}
    for name in names:
        try:
            jboost.Params(**{name: None})
        except ValueError as error:
            refusals[name] = str(error)
    assert "max_bin" in refusals["border_count"] and "l2_leaf_reg" not in refusals
    assert [said for said in refusals.values() if "is CatBoost's" not in said and "is LightGBM's" not in said] == []


@pytest.mark.parametrize(
    ("given", "translation"),
    [
        ({"loss_function": "Quantile:alpha=0.9"}, "quantile_alpha"),
        ({"loss_function": "Tweedie:variance_power=1.5"}, "tweedie_variance_power"),
        ({"eval_metric": "NDCG:top=10"}, "ndcg@10"),
        ({"auto_class_weights": "Balanced"}, "class_weight="),
    ],
)
def test_catboosts_other_names_are_translated(given, translation):
    with pytest.raises(ValueError, match=f"is CatBoost's.*{translation}"):
        JBoostRegressor(**given).fit(X, Y)


def test_a_set_of_metrics_is_sorted():
    given = jboost.Params(metric={"binary_logloss", "error", "auc"})
    assert given == jboost.Params(eval_metric=["auc", "error", "logloss"])


def fit_lightgbm(estimator, y, **keywords):
    takes_pairs = "eval_X" not in inspect.signature(estimator.fit).parameters  # before 4.7
    sets = {"eval_set": [(X[200:], y[200:])]} if takes_pairs else {"eval_X": X[200:], "eval_y": y[200:]}
    return estimator.fit(X[:200], y[:200], **sets, **keywords)


def closeness(y_true, y_pred, weight):
    return "near", -np.average(np.abs(y_true - y_pred), weights=weight), True


def extremes(y_true, y_pred, weight):
    return [("lowest", y_pred.min(), True), ("highest", y_pred.max(), False)]


def test_lightgbms_keywords_and_metrics_give_its_scores():
    keywords = dict(init_score=OFFSET[:200], eval_init_score=[OFFSET[200:]], eval_sample_weight=[WEIGHTS[200:]])
    keywords["eval_metric"] = ["rmse", extremes, closeness]
    theirs = fit_lightgbm(lightgbm.LGBMRegressor(**SMALL, **LIGHTGBM_ONLY), Y, **keywords)
    ours = JBoostRegressor(**SMALL, early_stopping_rounds=8)
    ours.fit(X[:200], Y[:200], eval_set=[(X[200:], Y[200:])], **keywords)
    expected, found = theirs.evals_result_["valid_0"], ours.evals_result_["validation_0"]
    assert found.keys() == {"rmse", "lowest", "highest", "near"} and ours.eval_metric is None
    for name, curve in found.items():
        np.testing.assert_allclose(curve, expected[name], atol=1e-5)
    assert ours.best_iteration == np.argmax(expected["near"]) != np.argmin(expected["near"])
    assert ours.best_score == max(found["near"])
    with pytest.raises(ValueError, match="base_margin and init_score are two names"):
        ours.fit(X, Y, base_margin=OFFSET, init_score=OFFSET)


def test_a_classifiers_metric_gets_class_numbers_and_probabilities():
    def accuracy(y_true, y_pred):
        return "hits", np.mean(y_pred.argmax(axis=1) == y_true), True

    y = np.array(["a", "b", "c"])[np.digitize(Y, [0, 2])]
    ours = JBoostClassifier(**SMALL, eval_metric=accuracy).fit(X, y, eval_set=[(X, y)])
    assert ours.best_score == pytest.approx(ours.score(X, y))


def test_a_rankers_metric_gets_the_lengths_of_queries():
    def first(y_true, y_pred, weight, group):
        ends = np.cumsum(group)[:-1]
        return "first", np.mean([y[p.argmax()] for y, p in zip(np.split(y_true, ends), np.split(y_pred, ends))]), True

    y, qid = np.digitize(Y, [0, 2]), np.arange(400) % 23
    ours = JBoostRanker(**SMALL).fit(X, y, qid=qid, eval_set=[(X, y)], eval_qid=[qid], eval_metric=first)
    scores = ours.predict(X)
    expected = np.mean([y[qid == query][scores[qid == query].argmax()] for query in range(23)])
    assert ours.best_score == pytest.approx(expected) and ours.score(X, y, qid=qid) == pytest.approx(expected)


def test_an_auto_estimator_takes_a_metric_in_lightgbms_form():
    report = JBoostAutoRegressor(effort="fast", eval_metric=closeness).fit(X[:200], Y[:200]).report_
    assert report.metric == "near"


def test_fit_is_told_the_direction_that_a_metric_returns():
    params = SMALL | {"early_stopping_rounds": 8}
    with pytest.raises(ValueError, match=r"from_function\(..., name='near', maximize=True\)"):
        jboost.fit(params | {"eval_metric": closeness}, X[:200], Y[:200], eval_set=[(X[200:], Y[200:])])
    near, mae = (
        jboost.fit(params | {"eval_metric": metric}, X[:200], Y[:200], eval_set=[(X[200:], Y[200:])])
        for metric in (jboost.metrics.from_function(closeness, maximize=True), "mae")
    )
    assert_same_bits(near.best_round, mae.best_round)
