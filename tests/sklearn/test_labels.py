"""Class labels come back as they were given, and rankers need their queries."""

import pickle

import numpy as np
import pytest
from helpers import make_table

import jboost
from jboost.sklearn import JBoostClassifier, JBoostRanker

X, Y = make_table(rows=120)
CLASSES = np.digitize(Y, [-0.5, 0.5])


@pytest.mark.parametrize("labels", [[1, 2, 3], ["a", "b", "c"], [False, True, True], [-1, 1, 1]], ids=str)
@pytest.mark.parametrize("source", ["auto_fit", "estimator", "its model"])
def test_labels_survive_every_way_to_load_and_explain(labels, source, tmp_path):
    y, path, loaded = np.array(labels)[CLASSES], tmp_path / "model.json", JBoostClassifier()
    fitted = jboost.auto_fit(X, y, effort="fast", folds=2) if source == "auto_fit" else JBoostClassifier().fit(X, y)
    jboost.save(fitted.model_ if source == "its model" else fitted, path)
    jboost.save(model := pickle.loads(pickle.dumps(jboost.load(path))), path)
    loaded.load_model(path)
    assert loaded.predict(X).dtype == y.dtype and loaded.score(X, y) > 0.6
    if model.n_outputs > 1:
        assert list(jboost.explain(model, X[:2], background=X[:2]).output_names) == list(map(str, labels))
    if source != "auto_fit":
        rows = y != labels[0] if model.n_outputs > 1 else slice(None)  # later data may lack a class
        assert JBoostClassifier(n_estimators=1).fit(X[rows], y[rows], init_model=model).score(X, y) > 0.9


def test_an_objective_that_predicts_class_numbers_needs_numbered_classes():
    with pytest.raises(ValueError, match="not numbered from 0"):
        jboost.auto_fit(X, np.array(["a", "b", "c"])[CLASSES], objective="multi:softmax")


def test_balanced_classes_ignore_rows_of_weight_zero():
    is_kept, balanced = (Y < 0) | (np.arange(120) % 3 == 0), JBoostClassifier(n_estimators=3, class_weight="balanced")
    weighted = balanced.fit(X, Y > 0, 1.0 * is_kept).predict_proba(X)
    np.testing.assert_allclose(weighted, balanced.fit(X[is_kept], Y[is_kept] > 0).predict_proba(X), atol=1e-6)


def test_a_ranker_needs_queries_and_takes_whole_floats():
    ranker = JBoostRanker(n_estimators=2)
    with pytest.raises(ValueError, match="Pass qid or group"):
        ranker.fit(X, CLASSES)
    with pytest.raises(ValueError, match="group must list the whole number"):
        ranker.fit(X, CLASSES, group=[60.5, 59.5])
    expected = ranker.fit(X, CLASSES, group=[60, 60]).predict(X)
    np.testing.assert_array_equal(ranker.fit(X, CLASSES, group=np.array([60.0, 60.0])).predict(X), expected)
