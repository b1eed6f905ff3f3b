"""`to_onnx` gives graphs that predict as their models do, or says which column it cannot express."""

import dataclasses
import datetime
import json
import sys
import zoneinfo

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from fixtures import release_0_2, train_xgboost
from forests import CATEGORIES, random_model, random_rows
from helpers import column
from model_files import FIXTURES, assert_agree, from_document, staircase
from onnx_runs import assert_onnx_agrees, inputs_of, onnxruntime, session_of

import jboost
from jboost._columns.arithmetic import Arithmetic
from jboost._columns.categories import Categories
from jboost._columns.encoder import Encoder
from jboost._columns.large_numbers import LargeNumbers
from jboost._columns.schema import Schema
from jboost._columns.statistic import COUNT, Lookup, Statistic, count_keys, crosses_in
from jboost._columns.step import ColumnStep
from jboost._links import INVERSE_LINKS
from jboost._onnx.columns import GraphReading
from jboost._onnx.dates import calendar
from jboost._onnx.encoder import encoded_columns
from jboost._onnx.graph import serialize
from jboost._onnx.tensor import Tensor
from jboost._onnx.trees import MAX_DEPTH
from jboost._tables.knots import Knots

CODES = {4: tuple(range(CATEGORIES))}
NAMES = tuple("abcde")


def run(inputs, outputs, *arrays):
    return onnxruntime.InferenceSession(serialize(inputs, outputs, {})).run(None, dict(zip(inputs, arrays)))


@pytest.mark.parametrize("name", INVERSE_LINKS)
def test_every_built_in_link(name, tmp_path):
    settings = {"num_class": 3} if name.startswith("multi") else {}
    settings |= {"quantile_alpha": np.linspace(0.1, 0.9, 9).tolist()} if name == "reg:quantileerror" else {}
    settings |= {"expectile_alpha": [0.1, 0.5, 0.9]} if name == "reg:expectileerror" else {}
    objective = jboost.objectives.get(name, **settings)
    outputs = objective.n_outputs((10,)) if settings or name.startswith("distribution") else 1
    model = random_model(0, (2, outputs, 1), categorical=CODES).replace(objective=objective)
    assert_onnx_agrees(model, X := random_rows(0), tmp_path)
    margins = np.random.default_rng(0).choice(np.float32([-200, -30, 0, 1, 30, 200]), (len(X), outputs))
    margins[0] = np.nan
    session = session_of(dataclasses.replace(model, _needs_base_margin=True), tmp_path)
    values, margins = session.run(None, {"X": np.float64(X), "base_margin": np.float64(margins)})
    np.testing.assert_allclose(values, objective.inverse_link(jnp.asarray(margins)), rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("seed", range(6))
def test_random_forests_on_doubles_next_to_their_thresholds(seed, tmp_path):
    rng, rules = np.random.default_rng(seed), dict(arrays_hold_codes=seed % 2 == 1, unseen_goes_left=seed % 3 == 0)
    model = random_model(seed, (4, 1 + seed % 3, 1 + seed % 2), categorical=CODES, **rules)
    thresholds = rng.choice([-np.inf, -1, -1e-42, 0, 1e-42, 0.5, np.inf], model.thresholds.shape)
    X = random_rows(seed, 300) + rng.choice([0, 1e-12, -1e-12, -1e-7, 1e-42, -1e-42], (300, 5))
    X[:, -1] = rng.choice([*range(-2, CATEGORIES + 30), 0.5, np.nan], len(X))
    for own in model, model.replace(thresholds=thresholds, best_round=2), model.replace(best_round=-1):
        assert_onnx_agrees(own, X, tmp_path)


@pytest.mark.parametrize(
    "path",
    [x for x in sorted(FIXTURES.glob("856ed8c/*-*.json")) if not x.stem.startswith("sparse")],
    ids=lambda path: path.stem,
)
def test_the_models_of_a_release(path, tmp_path):
    model, X = jboost.load(path), release_0_2.table_of(path.stem)
    if path.stem in ("dated-plain", "dated-auto-values"):  # their trees split identifiers of 64 bits
        with pytest.raises(ValueError, match="'id' of X holds whole numbers beyond"):
            session_of(model, tmp_path)
        return
    session = session_of(model, tmp_path, output="margin")
    assert_agree(session.run(None, inputs_of(session, X))[0], jboost.predict(model, X, output="margin"))


@pytest.mark.parametrize("version", ["1.7.6", "3.5.0"])
def test_models_of_xgboost_predict_as_it_did(version, tmp_path):
    folder, X = FIXTURES / "xgboost" / version, train_xgboost.table()
    for name, expected in json.loads((folder / "predictions.json").read_text()).items():
        session = session_of(model := jboost.from_xgboost(folder / name), tmp_path)
        inputs = {"X": np.float64(X)}
        if model.feature_names:
            columns = {name: np.float64(X[:, [i]]) for i, name in enumerate(model.feature_names)}
            for x in session.get_inputs():
                if x.type == "tensor(string)":
                    texts = np.array([*model.categories[x.name], ""], object)
                    columns[x.name] = texts[np.nan_to_num(columns[x.name], nan=-1).astype(int)]
            inputs = columns
        assert_agree(session.run(None, inputs)[0], expected)


@pytest.mark.parametrize("params", [{}, {"zero_as_missing": True}, {"linear_tree": True}, {"reg_sqrt": True}], ids=str)
@pytest.mark.parametrize("is_frame", [False, True])
def test_models_of_lightgbm_predict_as_it_does(params, is_frame, tmp_path):
    lightgbm, rng = pytest.importorskip("lightgbm"), np.random.default_rng(0)

    def table(tenths, codes):
        X = np.c_[rng.choice(tenths, (600, 2)) + np.array([0, 1.7e9]), rng.choice(codes, (600, 2))]
        X[rng.random(X.shape) < 0.05] = np.nan
        frame = pd.DataFrame(X, columns=list("abcd"))
        frame["c"], frame["d"] = pd.Categorical(frame["c"] * 10), pd.Categorical(frame["d"].map(str, "ignore"))
        return frame if is_frame else X, np.nansum(np.sin(X * [9, 9, 2, 3]), axis=1)

    data = lightgbm.Dataset(
        *table([0, 0.1, 0.3, 0.5, 0.7], range(9)), categorical_feature="auto" if is_frame else [2, 3]
    )
    booster = lightgbm.train(dict(verbose=-1, num_threads=1, min_data_per_group=5) | params, data, 8)
    session = session_of(jboost.from_lightgbm(booster), tmp_path)
    new, _ = table([0, 1e-36, 0.1, 0.2, 0.4, 0.6, 0.8], [*range(11), -1, -0.5, 2.5])
    assert_agree(session.run(None, inputs_of(session, new))[0], booster.predict(new))


@pytest.mark.parametrize("seed", range(4))
def test_large_numbers_get_the_places_that_the_model_gives_them(seed):
    rng = np.random.default_rng(seed)
    sample = np.unique(1.7e9 * rng.normal() + rng.choice([-1, 1], 200) * 10 ** rng.uniform(-4, 12, 200))
    knots = Knots.for_sample(np.unique(sample.astype(np.int64)) if seed % 2 else sample)
    values = np.r_[sample, np.float64(knots.values), 0, 1e300, -1e300, np.inf, -np.inf, np.nan]
    values = np.r_[values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)]
    reading = GraphReading.of_inputs(Schema(1).with_steps(LargeNumbers({0: knots})), {0})
    (places,) = run(reading.table, {"places": reading.values[0]}, values[:, None])
    np.testing.assert_array_equal(places, knots.places_of(values), strict=True)


@pytest.mark.parametrize("zone", ["UTC", "+05:45", "America/New_York", "Australia/Lord_Howe", "Africa/Casablanca"])
def test_the_parts_of_dates_are_those_of_pythons_calendar(zone):
    info = datetime.timezone(datetime.timedelta(minutes=345)) if zone[0] == "+" else zoneinfo.ZoneInfo(zone)
    quarters = np.random.default_rng(0).integers(-5e10 // 900, 5e10 // 900, 3000)
    hours = [start + np.arange(0, 366 * 24) for start in (54 * 8766, 700 * 8766)]
    seconds = np.r_[quarters * 900, np.ravel(hours) * 3600, np.ravel(hours) * 3600 - 1].astype(np.float64)
    given = Tensor("Input", [], np.float64, (1,))
    found = np.array(run({"seconds": given}, calendar(given, zone), np.r_[seconds, np.nan, np.inf])).T
    moments = (datetime.datetime.fromtimestamp(x, info) for x in seconds)
    expected = [(x.hour + x.minute / 60 + x.second / 3600, x.weekday(), x.day, x.timetuple().tm_yday) for x in moments]
    np.testing.assert_allclose(found, [*expected, *[[np.nan] * 4] * 2], rtol=1e-12)


@pytest.mark.parametrize("nearest_levels", [False, True])
def test_every_kind_of_generated_column_has_the_encoders_values(nearest_levels):
    rng, schema = np.random.default_rng(0), Schema(4).with_steps(Categories({0: (0, 1, 2), 1: (0, 1)}))
    levels = {2: np.float32([-2, 0, 1]), 3: np.float32([1])}
    columns = [Statistic(x, target) for x in [(0,), (2,), (1, 0), (3, 2), (1, 3)] for target in (0, 1, COUNT)]
    columns += [3, 0, *(Arithmetic(x, pair, scale) for x in "+-*/" for pair, scale in [((2, 3), 4.0), ((3, 2), 1.0)])]
    keys = [np.arange(1, count_keys(schema, levels, cross), 2, np.int32) for cross in crosses_in(columns)]
    lookups = tuple(Lookup(x, rng.random((len(x) + 1, 3), np.float32)) for x in keys)
    encoder = Encoder(lookups, levels, tuple(columns), nearest_levels)
    numbers = [-2, -1, -0.0, 0, 1e-40, 0.3, 0.5, 1, 3e38, np.inf, -np.inf, np.nan]
    X = np.float32([rng.choice(x, 500) for x in ([0, 1, 2, np.nan], [0, 1, np.nan], numbers, numbers)]).T
    reading = GraphReading.of_inputs(schema, {0, 1, 2, 3})
    outputs = {str(place): x for place, x in encoded_columns(encoder, range(len(columns)), reading).items()}
    np.testing.assert_array_equal(np.transpose(run(reading.table, outputs, np.float64(X))), encoder(X, schema))


def test_columns_keep_their_names_and_a_file_lists_the_classes(tmp_path):
    names = ("margin", "prediction", "t1", "ü \n\"'", "t0")
    model = random_model(0, names=names, categorical=CODES).replace(objective=jboost.objectives.get("binary:logistic"))
    model = model._with_classes(["no", "yes"])
    assert_onnx_agrees(model, pd.DataFrame(random_rows(0), columns=names), tmp_path)
    session = session_of(model, tmp_path)
    assert [(x.name, x.shape) for x in session.get_inputs()] == [(name, ["rows", 1]) for name in names]
    assert [x.name for x in session.get_outputs()] == ["prediction_", "margin_"]
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == ["no", "yes"]


def test_a_base_margin_is_an_input(tmp_path):
    model, X = random_model(0, (2, 3, 1), categorical=CODES), np.float64(random_rows(0))
    model, base = dataclasses.replace(model, _needs_base_margin=True), np.arange(3.0 * len(X)).reshape(-1, 3)
    found = session_of(model, tmp_path).run(None, {"X": X, "base_margin": base})[0]
    assert_agree(found, jboost.predict(model, X, base_margin=base))


def test_a_users_link_gives_only_margins(tmp_path):
    objective = jboost.objectives.from_loss(optax.l2_loss, inverse_link=jnp.exp)
    model, X = random_model(0, categorical=CODES).replace(objective=objective), np.float64(random_rows(0))
    with pytest.raises(ValueError, match='is a JAX function.*output="margin"'):
        jboost.to_onnx(model, tmp_path / "model.onnx")
    (margins,) = session_of(model, tmp_path, output="margin").run(None, {"X": X})
    assert_agree(margins, jboost.predict(model, X, output="margin"))


def test_the_deepest_tree_loads(tmp_path):
    session, X = session_of(from_document(staircase(MAX_DEPTH)), tmp_path), np.float64(column(0.5, 77.5, 1e6))
    assert session.run(None, {"X": X})[0].tolist() == [0, 77, MAX_DEPTH]
    with pytest.raises(ValueError, match="Column 0 of X has a split that takes more than 5,000 tests"):
        jboost.to_onnx(from_document(staircase(MAX_DEPTH + 1)), tmp_path / "model.onnx")


class NewStep(ColumnStep):
    pass


@dataclasses.dataclass(frozen=True)
class NewColumn:
    sources: tuple

    def formula(self, names, has_several_targets):
        return "new"


def with_step(step, names=NAMES):
    model = random_model(0, names=names, categorical=CODES)
    known = model._schema.with_steps(step)
    schema = dataclasses.replace(known, steps=(*known.steps, step)) if isinstance(step, NewStep) else known
    return dataclasses.replace(model, _schema=schema)


def test_what_cannot_be_expressed_names_its_column(tmp_path):
    texts, path = tuple(map(str, range(1, CATEGORIES))), tmp_path / "model.onnx"
    encoder = Encoder((), {}, (0, 1, NewColumn((2,)), 3, 4))
    for model, message in [
        (with_step(Categories({4: ("", *texts)})), "'e' of X has the category \"\""),
        (with_step(Categories({4: ("\ud800", *texts)})), "'e' of X has the category .* UTF-8 cannot hold"),
        (with_step(Categories({4: ("a", *texts)}), None), "4 of X holds text"),
        (with_step(Categories({4: tuple(range(2**60, 2**60 + CATEGORIES))})), "'e' of X has categories that ONNX"),
        (with_step(LargeNumbers({1: Knots.for_sample(2**60 + np.arange(9))})), r"'b' of X holds whole .* 2\^53"),
        (with_step(NewStep({3: None})), "'d' of X is read by NewStep"),
        (with_step(Categories(CODES), ("", *NAMES[1:])), "'' of X has no name"),
        (dataclasses.replace(with_step(Categories(CODES)), _encoder=encoder), "'c' of X is the source of a NewColumn"),
    ]:
        with pytest.raises(ValueError, match=f"Cannot export to .*: Column {message}"):
            jboost.to_onnx(model, path)
    assert not path.exists()


def test_without_onnx_the_error_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"jboost\[onnx\]"):
        jboost.to_onnx(random_model(0, categorical=CODES), tmp_path / "model.onnx")
