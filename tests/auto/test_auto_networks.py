"""The networks of effort="best" learn what trees find hard, and leave the model an ordinary one."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_bits
from model_files import assert_agree, edited, read_json, write_json
from onnx_runs import assert_onnx_agrees
from shapley_games import assert_close, shapley_by_enumeration

import jboost
from jboost._auto.networks import fitting
from jboost._auto.portfolio import EFFORTS, SETTINGS, Effort
from jboost.serving import Predictor

NOISE = 0.1
SHOPS = np.random.default_rng(0).normal(0, 0.3, 40)


def make_frame(rows, seed):
    """Make a table whose signal runs across its columns, and that signal."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    shop, is_red = rng.integers(len(SHOPS), size=rows), rng.random(rows) < 0.5
    signal = np.sin(X.to_numpy() @ [0.9, -0.7, 0.6, 0.5]) * np.where(is_red, 2, 1) + SHOPS[shop]
    X = X.assign(shop=[f"shop {x}" for x in shop], colour=np.where(is_red, "red", "blue"))
    X.loc[::40, "d"] = np.nan
    return X, signal


X, SIGNAL = make_frame(1500, 0)
Y = SIGNAL + np.random.default_rng(1).normal(0, NOISE, len(X))
X_NEW, SIGNAL_NEW = make_frame(600, 2)
ODD_ROWS = X_NEW[:6].assign(a=[np.nan, np.inf, -np.inf, 1e300, 1e-42, 0], shop=[None, "new", *X_NEW["shop"][2:6]])


@pytest.fixture(scope="module")
def model():
    return jboost.auto_fit(X, Y, effort="best", folds=3)


@pytest.fixture(scope="module")
def document(model, tmp_path_factory):
    jboost.save(model, path := tmp_path_factory.mktemp("networks") / "model.json")
    return read_json(path)


@pytest.fixture
def few_trees(monkeypatch):
    """Leave "best" so few trees that its networks must do the work."""
    monkeypatch.setitem(EFFORTS, "best", Effort(SETTINGS[:1], rounds=3, min_rate=0.2, refits=1, has_networks=True))
    monkeypatch.setattr(fitting, "MAX_ROUNDS", 12)


def error(found, expected):
    return np.sqrt(np.mean((np.asarray(found) - expected) ** 2))


def test_networks_beat_all_trees_on_a_smooth_signal(model):
    *trees, smooth = model.report.members
    assert smooth.name == "networks" and smooth.params is None and smooth.weight > 0.5
    assert set(smooth.columns) == {*X, "mean(shop)", "count(shop)"}
    assert smooth.score < 0.85 * min(member.score for member in trees)
    assert error(model.out_of_fold, Y) == pytest.approx(model.report.score, rel=1e-4)
    assert np.hypot(error(jboost.predict(model, X_NEW), SIGNAL_NEW), NOISE) < 1.05 * model.report.score


def test_every_way_to_predict_agrees(model, tmp_path):
    rows = pd.concat([ODD_ROWS, X_NEW], ignore_index=True)
    expected = np.asarray(jboost.predict(model, rows))
    assert np.isfinite(expected).all()
    for name in "model.json", "model.jboost":
        jboost.save(model, tmp_path / name)
        assert_same_bits(np.asarray(jboost.predict(loaded := jboost.load(tmp_path / name), rows)), expected)
        assert_same_bits(Predictor(tmp_path / name).predict(rows), expected)
        assert loaded.report == model.report
    assert_same_bits(np.asarray(jboost.predict(pickle.loads(pickle.dumps(model)), rows)), expected)
    assert_agree(jax.jit(jboost.predict)(model, jboost.encode(rows, like=model)), expected)
    assert_agree(Predictor(model).predict(rows.iloc[7].to_dict()), expected[7:8])
    assert_onnx_agrees(model, rows, tmp_path)


def test_a_file_means_what_its_page_says(model, document):
    table = np.asarray(model._encoder(np.asarray(jboost.encode(X_NEW, like=model)._values), model._schema), float)
    stored, total = document["encoder"]["networks"], 0
    places, lows, highs, missing = (np.array(stored["inputs"][key]) for key in ("places", "lows", "highs", "missing"))
    inputs = [
        np.where(np.isnan(x), absent, np.interp(x, [low, high], [0, 1]) if low < high else (x == low) & (x == high))
        for x, low, high, absent in zip(table.T[places], np.float32(lows), np.float32(highs), missing)
    ]
    for layers in stored["members"]:
        x = np.stack(inputs, axis=1)
        for depth, layer in enumerate(layers):
            x = x / (1 + np.exp(-x)) if depth else x
            x = x @ np.reshape(layer["weights"], (x.shape[1], -1)) + layer["biases"]
        total += x
    assert document["version"] == 3 and table.shape[1] == len(document["encoder"]["columns"]) + 1
    assert_agree(table[:, -1:], total)


def test_shap_values_are_those_of_enumeration(model):
    rows, background = X_NEW[:2], X_NEW[2:5]
    found = np.asarray(jboost.shap_values(model, rows, background=background))
    assert_close(found, shapley_by_enumeration(model, rows, background), 1e-5)
    with pytest.raises(ValueError, match="background="):
        jboost.shap_values(model, rows)
    assert "network_0" in "".join(jboost.dump(model))
    assert np.isfinite(jboost.feature_importance(model)).all()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("inputs.places.0", 10**4, r"places\[0\] is out of range"),
        ("inputs.lows", [0.0], "lows must have"),
        ("inputs.highs.0", "nan", "highs must be one or more finite numbers"),
        ("members", [], "one or more networks"),
        ("members.0", [], "one or more layers"),
        ("members.0.1.weights", [1.0], "weights must have 16384 entries"),
        ("members.0.3", ..., "the same number of outputs"),
    ],
)
def test_damaged_networks_are_refused(document, path, value, message, tmp_path):
    write_json(tmp_path / "model.json", edited(document, f"encoder.networks.{path}", value))
    with pytest.raises(ValueError, match=message):
        jboost.load(tmp_path / "model.json")


@pytest.mark.usefixtures("few_trees")
def test_classes_with_weights():
    labels, is_wrong = np.digitize(SIGNAL, [-0.5, 0.5]), np.arange(len(X)) % 2 == 0
    options = dict(sample_weight=np.where(is_wrong, 1e-3, 1), effort="best", folds=3)
    fitted = jboost.auto_fit(X, np.where(is_wrong, 2 - labels, labels), **options)
    assert fitted.report.members[-1].weight > 0.5
    assert np.mean(np.argmax(jboost.predict(fitted, X_NEW), axis=1) == np.digitize(SIGNAL_NEW, [-0.5, 0.5])) > 0.7


@pytest.mark.usefixtures("few_trees")
def test_a_custom_loss_with_an_offset_and_tiny_labels():
    scale, offsets = 1e-8, np.random.default_rng(3).normal(5, 3, len(X))
    objective = jboost.objectives.from_loss(lambda margin, label: jnp.square(margin - label) / 2)
    options = dict(objective=objective, eval_metric="rmse", base_margin=scale * offsets, effort="best", folds=3)
    fitted = jboost.auto_fit(X, scale * (Y + offsets), **options)
    assert error(jboost.predict(fitted, X_NEW, base_margin=0) / scale, SIGNAL_NEW) < 0.4 * SIGNAL_NEW.std()


@pytest.mark.usefixtures("few_trees")
def test_the_same_seed_gives_the_same_networks():
    first, second, other = (jboost.auto_fit(X, Y, effort="best", folds=3, seed=seed) for seed in (1, 1, 2))
    assert_same_bits(first, second)
    assert first.report.members[-1].score != other.report.members[-1].score


@pytest.mark.usefixtures("few_trees")
@pytest.mark.parametrize("options", [{"monotone_constraints": {"a": 1}}, {"interaction_constraints": [["a", "b"]]}])
def test_a_constraint_leaves_the_networks_out(options):
    assert [x.name for x in jboost.auto_fit(X, Y, effort="best", folds=3, **options).report.members] == ["plain"]
