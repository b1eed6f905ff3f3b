"""A Predictor reads tables, refuses them, and answers as `predict` and the estimators do."""

import datetime
import json

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest
from fixtures import release, release_0_2
from forests import random_model, random_rows
from helpers import assert_same_bits, make_table
from jax.experimental import sparse as jax_sparse
from kind_cases import CLASSES, VECTOR
from model_files import FIXTURES

import jboost
from jboost._columns.arithmetic import Arithmetic
from jboost._columns.categories import Categories
from jboost._columns.encoder import Encoder
from jboost._columns.schema import Schema
from jboost._columns.statistic import COUNT, Lookup, Statistic, count_keys, crosses_in
from jboost._links import INVERSE_LINKS
from jboost._serving.host_encoder import HostEncoder
from jboost.serving import Predictor
from jboost.sklearn import JBoostClassifier

SMALL = dict(n_rounds=4, max_depth=3)
PLAIN_COLUMNS = ["amount", "count", "town", "size", "shop"]


def make_frame(seed, rows=300, towns=("Ayr", "Bath", "Cork")):
    """Every kind of column, most with missing values, and a label that depends on them."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": rng.normal(size=rows),
            "count": rng.integers(6, size=rows),
            "town": rng.choice(towns, rows),
            "size": pd.Categorical.from_codes(rng.integers(3, size=rows), ["S", "M", "L"], ordered=True),
            "shop": pd.Categorical(rng.integers(len(towns) * 10, size=rows) * 7),
            "id": 2**60 + rng.integers(40, size=rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(9000, size=rows), unit="h"),
            "wait": pd.to_timedelta(rng.integers(100, size=rows), unit="s"),
        }
    )
    y = frame["amount"] * frame["count"] + (frame["town"] == "Bath") + frame["shop"].cat.codes % 3
    y += frame["size"].cat.codes + (frame["id"] % 40 > 20) + (frame["day"].dt.month > 6)
    for name in "amount", "town", "size", "shop", "day", "wait":
        frame[name] = frame[name].mask(rng.random(rows) < 0.1)
    return frame, y.to_numpy()


def reference(model, X, **options):
    """Predicts by XLA alone: it neither takes the shortcuts of few rows nor walks a prepared forest."""
    function = jax.jit(lambda table: jboost.predict(model, table, backend="reference", **options))
    return np.asarray(function(jboost.encode(X, like=model)))


def assert_serves(predictor, model, X):
    assert_same_bits(predictor.predict(X, output="margin"), reference(model, X, output="margin"))
    assert_close(predictor.predict(X), reference(model, X))


def assert_close(found, expected):
    assert type(found) is np.ndarray
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=1e-7, strict=True)  # libraries round `exp` differently


def as_records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


KINDS = {
    "ordered": dict(monotone_constraints={"size": 1}),
    "statistics": dict(categorical_encoding="target"),
    "vector statistics": CLASSES | VECTOR | dict(categorical_encoding="target"),
    "linear": dict(linear_tree=True),
    "dart forest": dict(booster="dart", rate_drop=0.5, num_parallel_tree=2, subsample=0.7),
    "distribution": dict(objective="distribution:normal"),
    "missing value": dict(missing=2),
    "auto": None,
}


@pytest.mark.parametrize("kind", [pytest.param(x, marks=[pytest.mark.slow] * (x == "auto")) for x in KINDS])
def test_every_kind_of_model_on_every_kind_of_table(kind, tmp_path):
    columns = PLAIN_COLUMNS if kind in ("ordered", "statistics", "missing value") else slice(None)
    (frame, y), params = make_frame(seed := len(kind)), KINDS[kind]
    frame, y = frame.loc[:, columns], np.digitize(y, [1, 4]) if "num_class" in (params or {}) else y
    model = (
        jboost.auto_fit(frame, y, effort="fast", folds=2) if params is None else jboost.fit(SMALL | params, frame, y)
    )
    new = make_frame(seed + 1, 200, towns=("Ayr", "Bath", "Cork", "Derry"))[0].loc[:, columns]
    jboost.save(model, tmp_path / "model.jboost")
    margins, records = reference(model, new, output="margin"), as_records(new)
    for predictor in Predictor(tmp_path / "model.jboost"), Predictor(model):
        assert_serves(predictor, model, new)
        for table in new.iloc[:, ::-1], pl.DataFrame(records), records, {x: [row[x] for row in records] for x in new}:
            assert_same_bits(predictor.predict(table, output="margin"), margins)
        assert_same_bits(np.concatenate([predictor.predict(row, output="margin") for row in records]), margins)
        assert_same_bits(predictor.predict(new[:0], output="margin"), margins[:0])
    assert_same_bits(np.asarray(jboost.predict(model, records[:9])), reference(model, new)[:9])


@pytest.mark.parametrize("nearest_levels", [False, True])
def test_generated_columns_of_few_rows_are_those_of_many(nearest_levels):
    rng, schema = np.random.default_rng(0), Schema(4).with_steps(Categories({0: ("a", "b", "c"), 1: (5, 6)}))
    levels = {2: np.float32([-2, -0.0, 1]), 3: np.float32([-np.inf, 0, 1e-40, 1])}
    columns = [Statistic(x, target) for x in [(0,), (2,), (1, 0), (3, 2), (1, 3)] for target in (0, 1, COUNT)]
    columns += [3, 0, *(Arithmetic(x, pair, scale) for x in "+-*/" for pair, scale in [((2, 3), 4.0), ((3, 2), 1.0)])]
    columns = tuple(columns[i] for i in rng.permutation(len(columns)))
    keys = [np.arange(1, count_keys(schema, levels, cross), 2, np.int32) for cross in crosses_in(columns)]
    lookups = tuple(Lookup(x, rng.random((len(x) + 1, 3), np.float32)) for x in keys)
    encoder = Encoder(lookups, levels, columns, nearest_levels)
    numbers = [-2, -1.1, -1, -0.9, -0.0, 0, 1e-40, 0.5, 0.6, 1, 3e38, np.inf, -np.inf, np.nan]
    table = np.float32([rng.choice(x, 128) for x in ([-1, 0, 1, 2, np.nan], [0, 1, np.nan], numbers, numbers)]).T
    assert_same_bits(HostEncoder(encoder, schema)(table), encoder(table, schema))


def test_any_cell_of_a_dict_is_read_as_in_an_array_of_objects():
    frame, y = make_frame(0)
    model = jboost.fit(SMALL | dict(n_rounds=20), frame[PLAIN_COLUMNS], y)
    predictor, row = Predictor(model), dict(amount=0.5, count=3, town="Bath", size="M", shop=14)
    cells = [None, np.nan, pd.NA, True, 7, 7.0, "7", 2**70, 1e300, np.float32(2), "Ayr", " ayr", "L", b"Cork", "", {}]
    for changed in (row | {name: cell} for name in row for cell in [*cells, datetime.date.min]):
        objects = np.fromiter(changed.values(), object)[None]
        assert outcome(predictor.predict, changed) == outcome(lambda X: jboost.predict(model, X), objects), changed


def outcome(function, X):
    try:
        return np.asarray(function(X)).tolist()
    except (TypeError, ValueError) as error:
        return type(error), str(error)


def test_a_table_is_refused_as_predict_refuses_it():
    frame, y = make_frame(0)
    named, plain = jboost.fit(SMALL, frame, y), jboost.fit(SMALL, *make_table(features=3))
    row = as_records(frame)[0]
    bad_frames = [
        frame.drop(columns="town"),
        frame.assign(extra=1),
        frame.assign(amount="x"),
        frame.assign(town="Derry"),
    ]
    bad_arrays = [np.zeros(3, "f"), np.zeros((2, 4), "f"), np.zeros((1, 1, 3), "f"), np.zeros((1, 3), complex), None]
    cases = [(named, X) for X in (*bad_frames, np.zeros((1, 8), "f"), row | {"day": 3}, [row, 7], {}, [])]
    for model, X in cases + [(plain, X) for X in (*bad_arrays, [[1, 2, 3], [4]], {"a": 1}, "text")]:
        found = outcome(Predictor(model, unknown_categories="error").predict, X)
        assert found == outcome(lambda X, model=model: jboost.predict(model, X, unknown_categories="error"), X)
        assert found[0] in (TypeError, ValueError)
    for X in jboost.encode(np.zeros((1, 3))), jax_sparse.BCOO.fromdense(np.ones((1, 3))):
        with pytest.raises(TypeError, match="Use jboost.predict for that"):
            Predictor(plain).predict(X)


def test_bad_arguments_and_files_are_refused(tmp_path):
    X, y = make_table()
    jboost.save(model := jboost.fit(SMALL, X, y), path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    for key, value, message in [
        ("name", 3, "objective.name"),
        ("name", "distribution:normal", "its objective, distribution:normal, cannot have 1 outputs"),
    ]:
        path.write_text(json.dumps(document | {"objective": document["objective"] | {key: value}}))
        with pytest.raises(ValueError, match=f"Cannot load .*{message}"):
            Predictor(path)
    for call, error, message in [
        (lambda: Predictor(tmp_path / "absent.json"), FileNotFoundError, "absent.json"),
        (lambda: Predictor(FIXTURES / "xgboost/3.2.0/frame.json"), ValueError, "from_xgboost"),
        (lambda: Predictor(3), TypeError, "Expected a jboost.Model"),
        (lambda: Predictor(jax.tree.map(lambda x: x[None], model)), ValueError, "stack of models"),
        (lambda: Predictor(model, n_jobs=0), ValueError, "n_jobs must be"),
        (lambda: Predictor(model, unknown_categories="skip"), ValueError, "Unknown unknown_categories"),
        (lambda: Predictor(model).predict(X, output="leaf"), ValueError, "Unknown output"),
        (lambda: Predictor(model).predict(X, output="label"), ValueError, "needs a classifier"),
        (lambda: Predictor(model).predict(X, base_margin=y[:3]), ValueError, r"must have shape \(400,\)"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_a_model_that_had_a_base_margin_needs_one(tmp_path):
    X, y = make_table()
    jboost.save(model := jboost.fit(SMALL, X, y, base_margin=y / 2), tmp_path / "model.json")
    for predictor in Predictor(model), Predictor(tmp_path / "model.json"):
        with pytest.raises(ValueError, match="was fitted with a base_margin"):
            predictor.predict(X)
        for margin in 0, y, pd.Series(y):
            assert_same_bits(predictor.predict(X, base_margin=margin), reference(model, X, base_margin=margin))


@pytest.mark.parametrize("name", INVERSE_LINKS)
def test_every_built_in_link(name):
    settings = {"num_class": 3} if name.startswith("multi") else {}
    settings |= {f"{name[4:-5]}_alpha": [0.1, 0.5, 0.9]} if name in ("reg:quantileerror", "reg:expectileerror") else {}
    objective = jboost.objectives.get(name, **settings)
    outputs = 3 if settings else objective.n_outputs((10,)) if name.startswith("distribution") else 1
    model, X = random_model(0, (2, outputs, 1)).replace(objective=objective), random_rows(0)
    expected = np.asarray(jax.jit(jboost.predict)(model, X))
    np.testing.assert_allclose(Predictor(model).predict(X), expected, rtol=2e-6, atol=2e-6, strict=True)
    for rows in 1, len(X):
        assert_same_bits(np.asarray(jboost.predict(model, X[:rows])), expected[:rows])


def test_a_users_link_gives_only_margins(tmp_path):
    X, y = make_table()
    model = jboost.fit(SMALL | dict(objective=jboost.objectives.from_loss(optax.l2_loss)), X, y)
    assert_serves(Predictor(model), model, X)
    model = model.replace(objective=jboost.objectives.from_loss(optax.l2_loss, inverse_link=jnp.exp))
    jboost.save(model, tmp_path / "model.json")
    for predictor in Predictor(model), Predictor(tmp_path / "model.json"):
        assert_same_bits(predictor.predict(X, output="margin"), reference(model, X, output="margin"))
        with pytest.raises(ValueError, match='is a JAX function.*output="margin"'):
            predictor.predict(X)


LABELS = {
    "strings": (lambda y: np.where(y > 0, "yes", "no"), None),
    "booleans": (lambda y: y > 0, "binary:hinge"),
    "classes": (lambda y: 10 + np.digitize(y, [-0.5, 0.5]), None),
    "numbered": (lambda y: np.digitize(y, [-0.5, 0.5]), "multi:softmax"),
    "two outputs": (lambda y: np.where(y > 0, 1.0, -1.0), "multi:softprob"),
    "several labels": (lambda y: np.stack([y > 0, y > 1], axis=1).astype(int), None),
    "no log odds": (lambda y: np.where(y > 0, "yes", "no"), "reg:squarederror"),
    "own loss": (lambda y: y > 0, jboost.objectives.from_loss(optax.sigmoid_binary_cross_entropy)),
}


@pytest.mark.parametrize("kind", LABELS)
def test_labels_are_those_of_the_classifier(kind, tmp_path):
    (X, y), (labels_of, objective) = make_table(), LABELS[kind]
    classifier = JBoostClassifier(n_estimators=4, max_depth=3, objective=objective).fit(X, labels_of(y))
    classifier.save_model(tmp_path / "model.json")
    has_own_rule = kind in ("no log odds", "own loss")
    for source in classifier, tmp_path / "model.json", *[classifier.model_] * (not has_own_rule):
        assert_same_bits(Predictor(source).predict(X, output="label"), classifier.predict(X))
        assert Predictor(source).classes == tuple(classifier.classes_.tolist()) == classifier.model_.classes
    if has_own_rule:
        with pytest.raises(ValueError, match="save or pass that estimator"):
            Predictor(classifier.model_).predict(X, output="label")


@pytest.mark.parametrize(
    "path",
    [x for folder in ("61b54a4", "856ed8c") for x in sorted((FIXTURES / folder).glob("*-*.json"))],
    ids=lambda path: f"{path.parent.name} {path.stem}",
)
def test_the_files_of_every_release(path):
    model, X = jboost.load(path), release_0_2.table_of(path.stem)
    margins = np.asarray(jboost.predict(model, X, output="margin", backend="reference"))
    assert_same_bits(Predictor(path).predict(X, output="margin"), margins)
    with np.load(path.parent / ("expected.npz" if path.stem in release.fits() else "expected-0.2.npz")) as stored:
        if path.stem in stored:
            np.testing.assert_allclose(Predictor(path).predict(X), stored[path.stem], rtol=2e-6, atol=2e-6)
        elif (labels := stored[f"{path.stem} predict"]).dtype.kind != "f":
            for source in path, joblib.load(path.with_suffix(".joblib")):
                np.testing.assert_array_equal(Predictor(source).predict(X, output="label"), labels)


@pytest.mark.parametrize("name", ["vector", "linear", "ranker", "lightgbm"])
def test_the_files_of_format_2(name):
    expected = json.loads((FIXTURES / "format-2" / "expected.json").read_text())
    margins = Predictor(FIXTURES / "format-2" / f"{name}.json").predict(np.float64(expected["X"]), output="margin")
    np.testing.assert_allclose(margins, expected[name], rtol=1e-6, atol=1e-7)


def test_a_model_and_its_predictor_say_what_they_take():
    frame, y = make_frame(0)
    frame = frame.assign(at=frame["day"].dt.tz_localize("UTC"), clock=frame["day"].dt.time)
    model, unnamed = (
        jboost.fit(SMALL | KINDS["ordered"], frame, y),
        jboost.fit(SMALL | dict(categorical_features=[1]), [[0, 5], [1, 3]], y[:2]),
    )
    kinds = "number number category ordered_category category large_number datetime duration zoned_datetime time"
    categories = {"town": ("Ayr", "Bath", "Cork"), "size": ("S", "M", "L"), "shop": tuple(range(0, 210, 7))}
    for own in model, Predictor(model):
        assert own.feature_names == tuple(frame) and own.n_features == 10 and own.n_outputs == 1
        assert own.feature_kinds == tuple(kinds.split()) and own.categories == categories and own.classes is None
    for own in unnamed, Predictor(unnamed):
        assert (own.feature_names, own.feature_kinds, own.categories) == (None, ("number", "category"), {1: (3, 5)})


@pytest.mark.parametrize("encoding", ["native", "target"])
def test_an_export_takes_the_codes_that_the_model_lists(encoding):
    frame, y = make_frame(0)
    model = jboost.fit(SMALL | dict(categorical_encoding=encoding), frame[PLAIN_COLUMNS], y)
    layout = jax.tree.structure(jboost.encode(frame[PLAIN_COLUMNS], like=model))
    function = jax.jit(lambda rows: jboost.predict(model, layout.unflatten([rows]), backend="reference"))
    blob = jax.export.export(function)(
        jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 5"), "float32")
    ).serialize()

    new = make_frame(1, towns=("Ayr", "Bath", "Cork", "Derry"))[0][PLAIN_COLUMNS]
    codes = {name: {x: code for code, x in enumerate(own)} for name, own in model.categories.items()}
    rows = np.float32([[codes[x].get(row[x]) if x in codes else row[x] for x in new] for row in as_records(new)])
    assert_same_bits(jax.export.deserialize(blob).call(rows), jboost.predict(model, new))
