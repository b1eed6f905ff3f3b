"""An everyday edit compiles nothing. These count XLA's own compilations, with no program on disk or in memory."""

import collections
import types

import jax
import numpy as np
import optax
import pytest
from helpers import assert_same_bits, compilations

import jboost
from jboost._predict import repeated_shapes
from jboost._programs import program

pd = pytest.importorskip("pandas")
estimators = pytest.importorskip("jboost.sklearn")


@pytest.fixture(autouse=True)
def on_a_cpu():
    """A GPU has more classes of depth, and so compiles for some of these edits."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


BASE = dict(n_estimators=10, max_depth=6, learning_rate=0.1)


def make_frame(rows, seed=0, prefix="", categories=9):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({f"{prefix}x{i}": rng.normal(size=rows) for i in range(5)})
    for name, count in (("town", categories), ("kind", 3)):
        frame[name] = pd.Categorical(rng.choice([f"{prefix}{i}" for i in range(count)], rows))
    return frame, frame.iloc[:, 1].to_numpy() + frame["town"].cat.codes.to_numpy() % 2 + rng.normal(0, 0.3, rows)


X, Y = make_frame(900)
EDITS = {
    "the same": (BASE, X, Y),
    "rows fewer": (BASE, X[100:], Y[100:]),
    "a column fewer": (BASE, X.iloc[:, 1:], Y),
    "a categorical column fewer": (BASE, X.drop(columns="kind"), Y),
    "other names and categories": (BASE, *make_frame(2000, 1, "new ", categories=200)),
    "deeper": (BASE | {"max_depth": 8}, X, Y),
    "shallower, with a limit on leaves": (BASE | {"max_depth": 3, "max_leaves": 5}, X, Y),
    "more rounds": (BASE | {"n_estimators": 300, "max_depth": 2}, X, Y),
    "sampling": (BASE | {"subsample": 0.8, "colsample_bynode": 0.5, "random_state": 3}, X, Y),
    "bins and categories": (BASE | {"max_bin": 50, "max_cat_threshold": 5, "max_cat_to_onehot": 10}, X, Y),
}


COMPILED = set()  # by the tests of this file so far, which share their programs


@pytest.fixture(autouse=True, scope="module")
def _from_nothing():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JBOOST_CACHE_MB", "0")
        program.forget_programs()
        jax.clear_caches()
        COMPILED.clear()
        yield


def assert_only_the_first_compiles(work, expected):
    with compilations() as compiled:
        work(BASE, X, Y)
    COMPILED.update(compiled)
    assert collections.Counter(compiled) <= collections.Counter(expected) and set(expected) <= COMPILED
    for name, edit in EDITS.items():
        with compilations() as compiled:
            work(*edit)
        assert not compiled, name


FIT = ["_bin_dense", "first_margins", "_run_chunk"]


def test_fit_and_predict():
    def work(params, X, y):
        model = jboost.fit(params, X, y)
        assert model.leaf_values.shape[0] == params["n_estimators"] and repr(model)
        for rows in (1, 11, len(X)):
            assert jboost.predict(model, X[:rows], n_rounds=5).shape == jboost.predict(model, X[:rows]).shape == (rows,)

    assert_only_the_first_compiles(work, [*FIT, "_link_of_one_row"])


def test_early_stopping():
    def work(params, X, y):
        sets = {f"set of {len(X)}": (X[: len(X) // 3], -y[: len(X) // 3])}
        model = jboost.fit(params | {"early_stopping_rounds": params["max_depth"]}, X, y, eval_set=sets)
        assert int(model.n_rounds) < 10 and jax.tree.leaves(model.history)[0].shape == (params["n_estimators"],)

    assert_only_the_first_compiles(work, [*FIT, "first_margins_of_set"])


def test_continuing():
    def work(params, X, y):
        jboost.fit(params, X, y, init_model=jboost.fit(params, X, y))

    assert_only_the_first_compiles(work, [*FIT, "first_margins", "_sum_in_shards"])


def test_leaves_shap_values_and_importance():
    def work(params, X, y):
        model = jboost.fit(params, X, y)
        assert jboost.feature_importance(model).shape == X.shape[1:]
        for rows in (1, 50):
            assert jboost.shap_values(model, X[:rows]).shape == (rows, X.shape[1] + 1)
            assert jboost.predict(model, X[:rows], output="leaf").shape == (rows, params["n_estimators"])

    assert_only_the_first_compiles(work, [*FIT, "_importance", "prepare", "_explain", "_leaves"])


@pytest.mark.parametrize("is_grid", [False, True])
def test_cross_validate(is_grid):
    def work(params, X, y):
        given = jboost.grid(params, reg_lambda=[1, len(X)]) if is_grid else params | {"early_stopping_rounds": len(X)}
        result = jboost.cross_validate(given, X, y, 3, stratified=len(X) > 850)
        assert (
            result.predictions.shape[-1] == len(X)
            and result.history["test"]["rmse"].shape[-1] == params["n_estimators"]
        )

    assert_only_the_first_compiles(work, [*FIT, *["first_margins_of_set"] * 2, "_held_out_predictions"])


@pytest.mark.parametrize("name", ["JBoostRegressor", "JBoostClassifier", "JBoostRanker"])
def test_estimators(name):
    def work(params, X, y):
        labels, queries = (y > 0).astype(int), {"qid": np.arange(len(X)) // 10} if name == "JBoostRanker" else {}
        estimator = getattr(estimators, name)(**params).fit(X, labels, **queries)
        assert estimator.score(X[:700], labels[:700], **{k: v[:700] for k, v in queries.items()}) > 0.3

    assert_only_the_first_compiles(work, [*FIT, *["_score"] * (name == "JBoostRanker")])


@pytest.mark.parametrize("kind", ["numpy", "jax", "sparse"])
def test_arrays(kind):
    """With codes and a marker of missing values, which are read on the host."""
    convert = {"numpy": np.asarray, "jax": jax.device_put, "sparse": pytest.importorskip("scipy.sparse").csr_array}[
        kind
    ]

    def work(rows, features):
        rng = np.random.default_rng(rows)
        table = np.float32(rng.integers(0, 5 + features, (rows, features)))
        labels = jax.device_put(np.int32(table[:, 1])) if kind == "jax" else table[:, 1]
        model = jboost.fit(BASE | {"missing": features, "categorical_features": [0]}, convert(table), labels)
        jboost.predict(model, convert(table[: rows // 2]))

    work(500, 6)
    with compilations() as compiled:
        work(333, 4)
    assert not compiled


def test_any_number_of_rows_is_predicted_by_one_program():
    model, table = jboost.fit(BASE, np.float32(X.iloc[:, :5]), Y), np.tile(np.float32(X.iloc[:, :5]), (80, 1))
    expected = np.asarray(jboost.predict(model, table[:900]))
    with compilations() as compiled:
        np.testing.assert_array_equal(jboost.predict(model, table), np.tile(expected, 80))
    assert not compiled


def test_a_users_function_compiles_once_for_each_shape():
    params = BASE | {"objective": jboost.objectives.from_loss(optax.l2_loss)}
    jboost.fit(params, X, Y)
    with compilations() as compiled:
        jboost.fit(params | {"max_depth": 3, "n_estimators": 20}, X.iloc[:, 1:], Y)
    assert not compiled


def test_memory_holds_a_bounded_number_of_programs(monkeypatch):
    monkeypatch.setattr(program, "MAX_IN_MEMORY", 2)
    monkeypatch.setattr(program, "_in_memory", collections.OrderedDict())
    tables = [np.zeros((1, features), np.float32) for features in (1, 33, 65)]
    for index, expected in ((0, 1), (1, 1), (0, 0), (2, 1), (0, 0), (1, 1)):
        with compilations() as compiled:
            jboost.bin_features(tables[index])
        assert len(compiled) == expected


def test_on_a_cpu_a_shape_that_keeps_coming_compiles_nothing():
    table = np.float32(X.iloc[:, :5])
    model = jboost.fit(BASE | {"objective": "binary:logistic"}, table, np.median(Y) < Y)
    first, _ = jboost.predict(model, table), jboost.predict(model, table[:1])
    with compilations() as compiled:
        later = [jboost.predict(model, table[:rows]) for rows in (1, 3) * 100]
    assert not compiled
    assert_same_bits(later, [first[:1], first[:3]] * 100)


def test_off_a_cpu_a_shape_that_keeps_coming_gets_a_program_of_its_own(monkeypatch):
    monkeypatch.setattr(repeated_shapes, "device_of", lambda _: types.SimpleNamespace(platform="gpu"))
    table = np.float32(X.iloc[:, :5])
    model = jboost.fit(BASE, table, Y)
    first = jboost.predict(model, table[:3], backend="reference")
    with compilations() as compiled:
        for _ in range(repeated_shapes.CALLS_FROM_HOST - 1):
            jboost.predict(model, table[:3], backend="reference")
        assert not compiled
        later = [jboost.predict(model, table[:3], backend="reference") for _ in range(3)]
    assert compiled == ["_predict_for_shape"]
    assert_same_bits(later, [first] * 3)


def test_a_fit_on_a_mesh_compiles_its_rounds_once():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("rows",))
    with compilations() as compiled:
        jboost.fit(BASE | {"n_estimators": 300, "max_depth": 1}, X, Y, mesh=mesh)
    assert compiled.count("_run_chunk") == 1
