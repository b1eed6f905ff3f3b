"""`auto_fit` learns from free text, its scores are honest, and its model works wherever others do."""

import io
import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from model_files import read_json, write_json
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

import jboost
from jboost._auto.columns import own_columns
from jboost._auto.folds import make_folds
from jboost._auto.task import AutoOptions, read_task
from jboost._columns.arithmetic import Arithmetic
from jboost._train.statistics import text_scores
from jboost._train.statistics.fold_tables import JointTable

ROWS = 400
QUICK = dict(effort="fast", folds=2)


def reviews(seed, rows=ROWS):
    """Make texts of 12 out of 120 words, each of which adds a little to the label. A tenth are missing or empty."""
    rng = np.random.default_rng(seed)
    words, x = rng.integers(120, size=(rows, 12)), rng.normal(size=rows)
    texts = np.array([" ".join(f"λέξη{word}" for word in row) for row in words], object)
    effects = np.where(words % 2, 0.3, -0.3).sum(axis=1)
    texts[::20], texts[1::20], effects[::20], effects[1::20] = None, "", 0, 0
    return pd.DataFrame({"x": x, "review": texts}), effects + 0.5 * x + 0.2 * rng.normal(size=rows)


X, Y = reviews(0)
NEW, NEW_Y = reviews(1)


@pytest.fixture(scope="module")
def model():
    return jboost.auto_fit(X, Y, **QUICK)


def folds_of(X, y, objective=None, weights=None, groups=None):
    task = read_task(X, y, objective, weights, groups, AutoOptions())
    return task, *make_folds(task, 2, np.zeros(2, np.uint32))[:2]


def test_it_learns_from_words_and_knows_its_score(model):
    error = np.sqrt(np.mean((jboost.predict(model, NEW) - NEW_Y) ** 2))
    assert error < 0.6 * NEW_Y.std() and error < model.report.score < 0.7 * Y.std()
    assert model.feature_kinds == ("number", "text")


def test_scores_are_scikit_learns_ridge_regression_out_of_fold(monkeypatch):
    monkeypatch.setattr(text_scores, "TOLERANCE", 1e-8)
    weights = np.random.default_rng(0).integers(1, 4, ROWS)
    task, _, whole = folds_of(X, Y, weights=weights)
    texts, vocabulary = X["review"].fillna(""), whole.schema().texts[1]
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=3, binary=True, smooth_idf=False).fit(texts)
    assert set(vocabulary.terms) == set(vectorizer.vocabulary_)
    matrix, new = vectorizer.transform(texts).toarray(), vectorizer.transform(NEW["review"].fillna("")).toarray()
    own, of_new, weights = np.zeros(ROWS), 0, weights / weights.mean()
    for fold in range(5):
        rest = whole._statistics.fold != fold
        centred = Y[rest] - np.average(Y[rest], weights=weights[rest])
        ridge = Ridge(text_scores.PENALTY, fit_intercept=False).fit(matrix[rest], centred, weights[rest])
        own[~rest], of_new = ridge.predict(matrix[~rest]), of_new + ridge.predict(new) / 5
    (score,) = task.texts.score_columns[1]
    np.testing.assert_allclose(whole.training_table((score,))._values[:, 0], own, atol=1e-5)
    encoded = jboost.encode(NEW, like=jboost.Encoded(None, whole.schema()))
    np.testing.assert_allclose(encoded._values[:, score], of_new, atol=1e-5)


def test_a_folds_tables_ignore_the_labels_that_it_holds_out():
    def tables(y):
        task, splits, whole = folds_of(X, y)
        columns = (*own_columns(task), Arithmetic("*", (0, task.texts.score_columns[1][0])))
        joint = JointTable.of(splits, [columns] * 2)
        own = joint.table(whole)._values[:, joint.places[0]]
        np.testing.assert_array_equal(own[splits[0].held], splits[0].held_table(columns)._values)
        np.testing.assert_array_equal(own[splits[0].train], splits[0].training_table(columns)._values)
        return splits[0].held, own

    held, before = tables(Y)
    assert np.isfinite(before).all()
    np.testing.assert_array_equal(tables(np.where(np.isin(np.arange(ROWS), held), -Y, Y))[1], before)


def test_a_rows_score_ignores_the_labels_of_its_group():
    groups = np.arange(ROWS) // 8

    def scores(y):
        task, _, whole = folds_of(X, y, groups=groups)
        return whole.training_table(tuple(task.texts.score_columns[1]))._values

    before, after = scores(Y), scores(Y + 9 * (groups == 3))
    assert (before == after)[groups == 3].all() and (before != after).mean() > 0.5


def test_copies_of_a_text_stay_together_and_different_texts_are_no_copies():
    rows = np.r_[np.arange(ROWS), np.arange(2, 20).repeat(3)]
    task = folds_of(X[["review"]].iloc[rows], Y[rows] > 0)[0]
    assert task.originals.tolist() == rows.tolist()


@pytest.mark.parametrize("groups", [None, np.arange(ROWS + 30) % 7])
def test_no_word_comes_from_fewer_than_three_rows(groups):
    table, weights = X.copy(), np.ones(ROWS)
    for word, rows in dict(twice=[2, 3], thrice=[4, 5, 6], absent=[7, 8, 9], copied=[10, 11]).items():
        table.loc[rows, "review"] += f" {word} {word} {word}"
    weights[7], rows = 0, np.r_[np.arange(ROWS), [10] * 27, [11] * 3]
    task, splits, _ = folds_of(table.iloc[rows], Y[rows], weights=weights[rows], groups=groups)
    terms = task.schema.texts[1].terms
    assert {word for term in terms for word in term.split() if word.isascii()} == {"thrice"}
    for split in splits:  # A fold's own trees may have to serve.
        weight = split.schema().texts[1].weights[terms.index("thrice")]
        assert weight.any() == np.isin([4, 5, 6], split.train).all()


@pytest.mark.parametrize(
    ("y", "objective", "groups", "n_scores"),
    [
        (np.digitize(Y, [-0.5, 0.5]), None, None, 3),
        (np.c_[Y, -Y], None, None, 2),
        (np.exp(Y), "survival:cox", None, 1),
        (np.digitize(Y, [0, 1]), "rank:ndcg", np.arange(ROWS) // 10, 1),
    ],
)
def test_scores_follow_the_labels_of_any_task(y, objective, groups, n_scores):
    task, splits, _ = folds_of(X, y, objective, groups=groups)
    scores = splits[0].held_table(tuple(task.texts.score_columns[1]))._values
    assert scores.shape[1] == n_scores
    assert np.corrcoef(scores[:, -1], task.targets[splits[0].held, -1])[0, 1] > 0.3


def test_every_form_of_table_and_of_model_predicts_alike(model, tmp_path):
    expected, records = np.asarray(jboost.predict(model, NEW)), NEW.to_dict("records")
    for name in "model.json", "model.jboost":
        jboost.save(model, tmp_path / name)
        np.testing.assert_array_equal(jboost.predict(jboost.load(tmp_path / name), NEW), expected)
    assert read_json(tmp_path / "model.json")["version"] == 3
    predictor, encoded = jboost.serving.Predictor(tmp_path / name), jboost.encode(NEW, like=model)
    from_csv = pd.read_csv(io.StringIO(NEW.to_csv(index=False)))
    for table in records, pl.from_pandas(NEW), NEW.to_numpy(), from_csv, NEW.astype({"review": "category"}):
        np.testing.assert_array_equal(predictor.predict(table), expected)
    assert [predictor.predict(row)[0] for row in records[:3]] == expected[:3].tolist()
    assert predictor.predict(NEW[:0]).shape == (0,) and encoded.shape == NEW.shape
    restored = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(jax.jit(jboost.predict)(restored, encoded), expected, atol=1e-5)
    code = "import sys, jboost.serving as s; s.Predictor(sys.argv[1]).predict({'x': 1, 'review': 'a b'}); "
    code += "assert not {'jax', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, tmp_path / name], check=True)


def test_case_and_unseen_words_change_no_score(model):
    rows = [{"x": 0, "review": text} for text in ("λέξη1 λέξη3", "λέξη1, λέξη3 unseen.".upper())]
    first, second = np.asarray(jboost.encode(rows, like=model)._values)[:, 2:]
    assert (first[:2].tolist(), second[:2].tolist()) == ([2, 10], [3, 16])
    assert first[2] > 0 and (first[2:] == second[2:]).all()


def test_explanations_speak_of_the_column(model):
    rows, background = NEW[2:6], NEW[6:9]
    values = np.asarray(jboost.shap_values(model, rows, background=background))
    for (_, row), own in zip(rows.iterrows(), values):
        known = {}, {"review": row["review"]}, {"x": row["x"]}, dict(row)
        neither, text, number, both = (float(jboost.predict(model, background.assign(**x)).mean()) for x in known)
        assert own[1] == pytest.approx((text - neither + both - number) / 2, abs=1e-4)
    importance = jboost.feature_importance(model, "total_gain")
    assert importance.shape == (2,) and importance[1] > importance[0]
    assert "[score(review) < " in jboost.dump(model) and "[has(review, 'λέξη" in jboost.dump(model)
    pytest.importorskip("shap")
    np.testing.assert_array_equal(jboost.explain(model, rows, background=background).values, values[:, :-1])


def test_what_cannot_take_text_names_the_column(model, tmp_path):
    for call in (
        lambda: jboost.to_onnx(model, tmp_path / "model.onnx"),
        lambda: jboost.predict(model, np.zeros((1, 2))),
        lambda: jboost.fit({}, jboost.encode(X, like=model), Y),
        lambda: jboost.plot.partial_dependence(model, X, "review"),
    ):
        with pytest.raises((TypeError, ValueError), match="Column 'review' of X"):
            call()


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("column", lambda _: 2),
        ("terms", lambda terms: [terms[1], *terms[1:]]),
        ("terms", lambda terms: [1, *terms[1:]]),
        ("flags", lambda _: 10**6),
        ("scores", lambda _: 0),
        ("idf", lambda idf: [0, *idf[1:]]),
        ("values", lambda values: values[1:]),
        ("values", lambda values: ["nan", *values[1:]]),
    ],
)
def test_a_damaged_vocabulary_is_refused(model, tmp_path, key, change):
    jboost.save(model, path := tmp_path / "model.json")
    (text,) = (document := read_json(path))["features"]["texts"]
    text[key] = change(text[key])
    write_json(path, document)
    with pytest.raises(ValueError, match=rf"features\.texts\[0\]\.{key}"):
        jboost.load(path)


def test_the_estimators_take_text_beside_dates_and_constraints(tmp_path):
    table = X.assign(day=pd.Timestamp("2024") + pd.to_timedelta(np.arange(ROWS), "D"), nothing=None)
    constraints = dict(monotone_constraints={"x": -1}, interaction_constraints=[["x", "day"]])
    estimator = jboost.sklearn.JBoostAutoClassifier(effort="fast", text_features=["nothing"], **constraints)
    estimator.fit(table, Y > 0).save_model(tmp_path / "model.jboost")
    model = jboost.load(tmp_path / "model.jboost")
    assert model.feature_kinds == ("number", "text", "datetime", "text") and model.report.ordered_by == "day"
    low, high = (
        np.asarray(jboost.predict(model, table.assign(x=x, day=table["day"][0]), output="margin")) for x in (-1, 1)
    )
    assert low.std() > 0.3 and (low >= high).all() and np.ptp(low - high) < 1e-4
    assert jboost.plot.partial_dependence(model, table[:20], "day").lines
