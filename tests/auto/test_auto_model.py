"""What `auto_fit` returns is one ordinary model, which speaks of the user's own columns."""

import itertools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_bits
from model_files import FIXTURES, assert_agree, edited, read_json, write_json
from shapley_games import assert_close, shapley_by_enumeration

import jboost
from jboost._auto.folds import make_folds
from jboost._auto.growing import Trees, _trimmed
from jboost._auto.merging import merged
from jboost._auto.task import read_task
from jboost._columns.arithmetic import Arithmetic
from jboost._columns.statistic import Statistic
from jboost._data.options import TableOptions
from jboost._predict import encoded


def make_frame(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "cost": rng.uniform(1, 9, rows),
            "size": rng.uniform(1, 9, rows),
            "town": rng.choice(list("abcdef"), rows),
            "kind": rng.choice(["u", "v", "w", None], rows),
            "when": pd.to_datetime(rng.integers(16 * 10**8, 17 * 10**8, rows), unit="s", utc=True),
            "same": 1.0,
        }
    )
    X["when"] = X["when"].dt.tz_convert("Asia/Tokyo")
    pair = X["town"].isin(["a", "b", "c"]) == (X["kind"] == "u")
    y = 3 * (X["cost"] > X["size"]) + pair + 2 * (X["when"].dt.day_of_week == 6) + rng.normal(0, 0.1, rows)
    X.loc[::50, "cost"] = np.nan
    return X, y.to_numpy()


X_NEW, Y_NEW = make_frame(200, 1)


@pytest.fixture(scope="module")
def model():
    return jboost.auto_fit(*make_frame(1500, 0), effort="fast")


@pytest.fixture(scope="module")
def document(model, tmp_path_factory):
    jboost.save(model, path := tmp_path_factory.mktemp("auto") / "model.json")
    return read_json(path)


def test_it_finds_the_comparison_the_pair_and_the_weekday(model):
    errors = np.asarray(jboost.predict(model, X_NEW)) - Y_NEW
    assert np.median(abs(errors)) < 0.12
    kinds = {type(column) for column in model._encoder.columns}
    assert kinds == {int, Arithmetic, Statistic}
    assert all(name in jboost.dump(model, n_rounds=20) for name in ("weekday(when) <", "mean(town, kind) <"))


def test_the_report_has_the_parameters_and_the_columns_of_each_member(model):
    plain, generated = model.report.members
    assert {"cost", "town", "weekday(when)"} <= set(plain.columns) and "mean(town, kind)" in generated.columns
    assert (generated.params.sampling_method, generated.params.objective) == ("gradient_based", "reg:squarederror")
    assert plain.params.learning_rate == pytest.approx(plain.learning_rate) and plain.params.n_rounds > plain.rounds


def test_a_number_that_recurs_gets_statistics(tmp_path):
    rng = np.random.default_rng(0)
    X, effects = np.c_[rng.integers(0, 200, 3000) / 4, rng.random(3000)], rng.normal(size=200)
    y = effects[(4 * X[:, 0]).astype(int)] + rng.normal(0, 0.1, 3000)
    model = jboost.auto_fit(X, y, effort="fast")
    assert model.report.score < 0.3
    near = [X[0, 0], X[0, 0] - 0.12, X[0, 0] + 0.12]
    rows = np.c_[[*near, -np.inf, 1e9, np.nan], np.zeros(6)].astype(np.float32)
    means = np.asarray(model._encoder(rows, model._schema))[:, model._encoder.columns.index(Statistic((0,), 0))]
    owns = [y[X[:, 0] == level] for level in (*[X[0, 0]] * 3, 0, 49.75, np.nan)]
    np.testing.assert_allclose(means, [(own.sum() + 10 * y.mean()) / (len(own) + 10) for own in owns], atol=1e-5)
    jboost.save(model, tmp_path / "model.json")
    assert_same_bits(jax.jit(jboost.predict)(jboost.load(tmp_path / "model.json"), rows), jboost.predict(model, rows))
    assert_same_bits(jboost.predict(pickle.loads(pickle.dumps(model)), rows), jboost.predict(model, rows))

    # A file without the key has the rule of release 0.2, by which a number must equal a level.
    document = read_json(tmp_path / "model.json")
    assert document["version"] == 3
    old = jboost.load(write_json(tmp_path / "model.json", edited(document, "encoder.nearest_levels", ...)))
    found = np.asarray(old._encoder(rows, old._schema))[:, old._encoder.columns.index(Statistic((0,), 0))]
    np.testing.assert_allclose(found, [means[0], *[y.mean()] * 5], atol=1e-5)


@pytest.mark.parametrize("suffix", ["json", "pickle"])
def test_format_2_loads_whole(suffix):
    """The files hold every kind of encoded column. Never write them again."""
    path, expected = FIXTURES / f"format-2-auto.{suffix}", read_json(FIXTURES / "format-2-auto-expected.json")
    model = jboost.load(path) if suffix == "json" else pickle.loads(path.read_bytes())
    X = pd.DataFrame(expected["rows"])
    assert_agree(
        jboost.predict(model, X.assign(when=pd.to_datetime(X["when"], unit="s", utc=True))), expected["values"]
    )
    assert_agree(model.out_of_fold[:5], expected["out_of_fold"])
    assert [member.weight for member in model.report.members] == expected["weights"]


def test_every_route_predicts_the_same(model, monkeypatch):
    expected = jboost.predict(model, X_NEW)
    assert_same_bits(jax.jit(jboost.predict)(model, jboost.encode(X_NEW, like=model)), expected)
    assert_same_bits(jboost.predict(model, X_NEW.to_dict("records")), expected)
    assert_same_bits(jboost.predict(model, X_NEW[X_NEW.columns[::-1]]), expected)
    assert_same_bits(jboost.predict(model, X_NEW.assign(when=X_NEW["when"].dt.tz_convert("UTC"))), expected)
    assert jboost.predict(model, X_NEW[:0]).shape == (0,)
    monkeypatch.setattr(encoded, "BLOCK_CELLS", 2000)
    assert_same_bits(jboost.predict(model, X_NEW), expected)
    shifted = jboost.predict(model, X_NEW, base_margin=np.asarray(model.intercept) + np.arange(200))
    np.testing.assert_allclose(shifted, np.asarray(expected) + np.arange(200), atol=1e-4)


def test_it_is_stored_whole(model, document, tmp_path):
    assert document["version"] == 3
    for restored in jboost.load(write_json(tmp_path / "model.json", document)), pickle.loads(pickle.dumps(model)):
        assert_same_bits(jboost.predict(restored, X_NEW), jboost.predict(model, X_NEW))
        assert_same_bits((restored.out_of_fold, restored.history), (model.out_of_fold, model.history))
        assert str(restored.report) == str(model.report) and restored.report == model.report
    assert b"jboost._" not in pickle.dumps(model)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("encoder", ..., "encoder is missing"),
        ("encoder.columns.0", 99, r"columns\[0\] must be a whole number from 0 to 9"),
        ("encoder.columns.0", {"operator": "^", "sources": [0, 1], "scale": 1}, "operator must be one of"),
        ("encoder.columns.0", {"operator": "+", "sources": [0, 2], "scale": 1}, "two numeric columns"),
        ("encoder.columns.0", {"operator": "+", "sources": [0, 1], "scale": 3}, "a power of two"),
        ("encoder.columns.0", {"sources": [0], "target": 0}, "columns with categories or levels"),
        ("encoder.lookups.0", ..., r"lookups must have \d+ entries"),
        ("encoder.lookups.0.keys.1", 0, "ascending"),
        ("encoder.lookups.0.values.0", ..., "rows of finite numbers"),
        ("features.times.0.zone", "../x", "a time zone"),
        ("features.time_parts.0.sources.0", 0, "columns of dates"),
        ("auto.score", None, "auto.score must be"),
        ("auto.out_of_fold.shape.0", 7, "must have 7 entries"),
    ],
)
def test_damage_is_named(document, path, value, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        jboost.load(write_json(tmp_path / "model.json", edited(document, path, value)))


def test_importance_goes_equally_to_the_sources():
    X = pd.DataFrame(itertools.product(range(8), range(8), [0]), columns=["a", "b", "c"]).astype(float)
    y, columns = 4.0 * (X["a"] > X["b"]), (Arithmetic("-", (0, 1)),)
    whole = make_folds(task := read_task(X, y, None, None, None, TableOptions()), None, np.zeros(2, np.uint32))[1]
    stump = jboost.fit({"n_rounds": 1, "eta": 1, "lambda": 0}, whole.training_table(columns), y)
    model = merged(task, [(Trees(_trimmed(jax.device_get(stump)), columns), 1.0)], whole)
    assert jboost.feature_importance(model, "weight").tolist() == [0.5, 0.5, 0]
    assert jboost.feature_importance(model, "cover").tolist() == [64, 64, 0]


def test_shap_values_are_those_of_enumeration(model):
    rows, background = X_NEW[:2], X_NEW[2:5]
    options = dict(background=background, n_rounds=40)
    values = np.asarray(jboost.shap_values(model, rows, **options))
    assert_close(values, shapley_by_enumeration(model, rows, background, n_rounds=40), 1e-5)
    assert not values[:, 5].any()
    pytest.importorskip("shap")
    explanation = jboost.explain(model, rows, **options)
    assert explanation.feature_names == list(X_NEW) and explanation.data.shape == (2, 6)


def test_plots(model):
    pytest.importorskip("matplotlib").use("agg")
    assert {label.get_text() for label in jboost.plot.importance(model).get_yticklabels()} == set(X_NEW)
    dates, means = jboost.plot.partial_dependence(model, X_NEW, "when").lines[0].get_data()
    is_sunday = pd.DatetimeIndex(dates, tz="UTC").tz_convert("Asia/Tokyo").day_of_week == 6
    assert means[is_sunday].min() > means[~is_sunday].max() + 1
    assert len(jboost.plot.partial_dependence(model, X_NEW, "town").patches) == 6
    assert jboost.plot.learning_curves(model).lines and jboost.plot.tree(model).texts
    pytest.importorskip("matplotlib.pyplot").close("all")


def test_a_table_that_was_encoded_for_it_can_be_fitted_on(model):
    params = {"n_rounds": 3, "max_depth": 2}
    assert jboost.fit(params, jboost.encode(X_NEW, like=model), Y_NEW).n_features == 6
