import pickle

import jax
import numpy as np
import pytest
from helpers import compilations, make_table

import jboost
from jboost._predict.importance import feature_importance

pd = pytest.importorskip("pandas")
pytest.importorskip("sklearn")

from sklearn import metrics  # noqa: E402
from sklearn.base import clone  # noqa: E402
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.preprocessing import StandardScaler  # noqa: E402

from jboost.sklearn import JBoostClassifier, JBoostRanker, JBoostRegressor  # noqa: E402

X, y = make_table()
SMALL = dict(n_estimators=20, max_depth=3)


@pytest.mark.parametrize("classes", [None, 2, 3])
def test_later_calls_which_bypass_jax_give_the_same_margins(classes):
    frame = pd.DataFrame(X).add_prefix("x")
    kind, labels = (JBoostClassifier, y.argsort().argsort() % classes) if classes else (JBoostRegressor, y)
    for table, rows in (X, X[:5]), (frame, frame[:5].to_dict("records")):
        estimator = kind(**SMALL).fit(table, labels)
        expected = jboost.predict(estimator.model_, table[:5], output="margin", backend="reference")
        for _ in range(3):
            np.testing.assert_array_equal(estimator.predict(rows, output_margin=True), expected)


def test_every_parameter_of_fit_is_there_with_its_default():
    names = {"n_rounds": "n_estimators", "seed": "random_state", "nthread": "n_jobs"}
    offered = {**JBoostRanker().get_params(), **JBoostClassifier().get_params(), **JBoostRegressor().get_params()}
    assert {names.get(name, name) for name in jboost.Params._fields() if name[0] != "_"} <= offered.keys()
    del offered["base_margin_column"]
    for name in "importance_type", "unknown_categories", "feature_types", "callbacks", "class_weight":
        del offered[name]
    assert jboost.Params(**offered) == jboost.Params()


def test_padding_leaves_the_model_as_it_is():
    rng = np.random.default_rng(0)
    smooth, settings = X + rng.normal(0, 0.1, X.shape).astype(np.float32), dict(subsample=0.7, random_state=3, **SMALL)
    regressor = JBoostRegressor(**settings).fit(smooth, y)
    model = jboost.fit(settings, smooth, y)
    np.testing.assert_array_equal(regressor.apply(smooth), jboost.predict(model, smooth, output="leaf"))
    np.testing.assert_allclose(
        regressor.predict(smooth), np.float64(jboost.predict(model, smooth)), atol=1e-6, strict=True
    )
    scores = np.asarray(feature_importance(model))
    np.testing.assert_allclose(regressor.feature_importances_, scores / scores.sum(), rtol=1e-5)


def test_folds_of_other_lengths_and_other_numbers_compile_nothing():
    pipeline = make_pipeline(StandardScaler(), JBoostRegressor(**SMALL))
    with compilations() as found:
        pipeline.fit(X, y).predict(X[:5])
        jax.jit(lambda x: x + 1)(1)
        assert found
        found.clear()
        grid = {"jboostregressor__learning_rate": [0.001, 0.3], "jboostregressor__random_state": [1, 2]}
        search = GridSearchCV(pipeline, grid, cv=7, error_score="raise").fit(X, y)
    assert not found
    assert search.best_params_["jboostregressor__learning_rate"] == 0.3
    assert search.best_score_ > 10 * abs(search.cv_results_["mean_test_score"].min())


@pytest.fixture(scope="module")
def frame():
    town = pd.Categorical(np.array(["Oslo", "Lima", "Pune", None])[np.digitize(y, [-0.5, 0.5, 2])])
    return pd.DataFrame({"a": X[:, 0], "b": pd.array(X[:, 1], "Float32"), "town": town}, index=np.arange(400)[::-1])


def test_classifier_with_named_classes_a_frame_and_early_stopping(frame):
    labels = np.array(["low", "mid", "high"])[np.digitize(y + np.sin(np.arange(400)), [-0.5, 0.5])]
    weights = np.linspace(0.1, 2, 100)
    classifier = JBoostClassifier(early_stopping_rounds=2, learning_rate=0.8, **SMALL)
    classifier.fit(frame[:300], labels[:300], eval_set=[(frame[300:], labels[300:])], sample_weight_eval_set=[weights])
    assert classifier.classes_.tolist() == ["high", "low", "mid"]
    assert classifier.feature_names_in_.tolist() == ["a", "b", "town"]
    assert classifier.feature_importances_.argmax() == 2

    curve, chances = classifier.evals_result()["validation_0"]["mlogloss"], classifier.predict_proba(frame[300:])
    assert classifier.best_iteration == np.argmin(curve) == len(curve) - 3
    assert classifier.best_score == pytest.approx(metrics.log_loss(labels[300:], chances, sample_weight=weights), 1e-5)
    copy = pickle.loads(pickle.dumps(classifier))
    assert copy.predict(frame[300:][["town", "b", "a"]]).tolist() == classifier.classes_[chances.argmax(1)].tolist()


def test_ranker_takes_queries_in_three_ways():
    table, qid = pd.DataFrame(X).add_prefix("x"), np.arange(400) // 10
    grades, weights = np.digitize(y, [-0.5, 0.5]), np.linspace(1, 2, 40)
    ranker = JBoostRanker(ndcg_exp_gain=False, **SMALL)
    scores = ranker.fit(table, grades, qid=qid + 2**40, sample_weight=weights).predict(table)
    model = jboost.fit(
        dict(objective="rank:ndcg", ndcg_exp_gain=False, **SMALL), X, grades, qid=qid, sample_weight=weights
    )
    np.testing.assert_allclose(scores, jboost.predict(model, X), atol=1e-5)
    assert (ranker.fit(table, grades, group=[10] * 40, sample_weight=weights).predict(table) == scores).all()

    with_qid = table.assign(qid=[f"q{i:02}" for i in qid])
    assert (ranker.fit(with_qid, grades, sample_weight=weights[qid]).predict(with_qid) == scores).all()
    expected = metrics.ndcg_score(grades.reshape(40, 10), scores.reshape(40, 10))
    assert ranker.score(with_qid, grades) == pytest.approx(expected, rel=1e-5)
    assert cross_val_score(ranker, with_qid, grades, groups=qid, cv=GroupKFold(3), error_score="raise").min() > 0.9
    with pytest.raises(ValueError, match="these rows have none"):
        ranker.score(table, grades)


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (JBoostRegressor(), dict(y=y[:-1]), r"y has shape \(399,\), but there are 400 rows"),
        (JBoostRegressor(), dict(y=y, sample_weight=np.ones(401)), "sample_weight has shape"),
        (JBoostRegressor(), dict(y=y, base_margin=np.ones(401)), "base_margin has shape"),
        (JBoostRegressor(), dict(y=y, eval_set=(X, y)), "eval_set must be a list of pairs"),
        (JBoostRegressor(), dict(y=y, sample_weight_eval_set=[y]), "has 1 entries, but must have one for each of 0"),
        (JBoostRegressor(importance_type="gains"), dict(y=y), "Did you mean 'gain'"),
        (JBoostRegressor(feature_types=["q"]), dict(y=y), "feature_types has 1 entries, but X has 6"),
        (JBoostRegressor(booster="gblinear"), dict(y=y), "not supported"),
        (JBoostClassifier(), dict(y=["a"] * 400), "has one class, 'a'"),
        (JBoostClassifier(), dict(y=np.array(["a", "b", None, "a"] * 100)), "missing label"),
        (JBoostClassifier(num_class=3), dict(y=y > 0), "num_class is 3, but y has 2 classes"),
        (JBoostClassifier(), dict(y=[1, 3] * 200, eval_set=[(X, [1, 2] * 200)]), "the label 2, which is not among"),
        (JBoostRanker(), dict(y=y > 0, qid=y > 0, group=[400]), "in one way only"),
        (JBoostRanker(), dict(y=y > 0, group=[400], eval_set=[(X, y > 0)]), "Pass eval_qid"),
        (JBoostRanker(), dict(y=y > 0, group=[200, 200], sample_weight=[1, 2, 3]), "for each of 2 queries"),
    ],
)
def test_bad_arguments(estimator, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        clone(estimator).fit(X, **arguments)
