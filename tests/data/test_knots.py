"""Values that float32 would merge split apart. The ranks of the values are the oracle."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from helpers import EXACT, assert_predicts, assert_same_bits, import_xgboost

import jboost
from jboost._tables.knots import Knots

pd = pytest.importorskip("pandas")
sparse = pytest.importorskip("scipy.sparse")

RANKS = np.tile(np.arange(8), 3)
Y = RANKS % 3 * 2.0
TIMES = (1_700_000_000 + 10 * RANKS)[:, None]


@pytest.mark.parametrize(
    "values",
    [
        TIMES[:, 0],
        1_700_000_000 * 10**9 + RANKS,
        np.uint64(2**63) + RANKS.astype(np.uint64),
        1e15 + RANKS,
        -1 + 1e-10 * RANKS,
        np.where(RANKS < 4, -1e12, 1e15) + RANKS * 1000,
        1e300 * (1 + RANKS),
        1e-60 * (RANKS - 3),
        1e-44 * (RANKS - 3),
    ],
    ids=["seconds", "nanoseconds", "unsigned", "float ids", "near one", "two clusters", "huge", "tiny", "subnormal"],
)
def test_neighbours_split_apart_and_are_stored(values, tmp_path):
    model = jboost.fit(EXACT, X := values[:, None], Y)
    jboost.save(model, tmp_path / "model.json")
    for stored in model, jboost.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)):
        assert_predicts(stored, X, Y)
    assert '"version":3' in (tmp_path / "model.json").read_text()


@pytest.mark.parametrize(
    "container",
    [pd.DataFrame, jnp.asarray, sparse.csr_array, jboost.encode, jboost.bin_features, lambda x: x.astype(object)],
)
def test_every_kind_of_table(container):
    X = np.c_[TIMES * (RANKS > 0)[:, None], RANKS * 0]
    model = jboost.fit(EXACT, container(X), Y, eval_set=(X, Y))
    assert model.history["validation_0"]["rmse"][0] < 1e-5
    for other in X, X.astype(float), sparse.csr_array(X), jnp.asarray(X), pd.DataFrame(X):
        assert_predicts(model, other, Y)


def test_chunks_that_each_hold_one_value():
    order = np.argsort(RANKS)
    assert_predicts(jboost.fit(EXACT, np.split(TIMES[order], 8), Y[order]), TIMES, Y)


def test_many_values_grow_the_trees_of_their_ranks():
    ranks = np.random.default_rng(0).integers(3000, size=(4000, 1))
    y, params = np.sin(ranks[:, 0] / 20), dict(n_rounds=5, max_bin=1024)
    X = np.where(ranks % 50, 1.7e9 + ranks / 4, -1)
    expected = jboost.predict(jboost.fit(params, holes := np.where(ranks % 50, ranks, np.nan), y), holes)
    assert_same_bits(jboost.predict(jboost.fit(params | {"missing": -1}, X, y), X), expected)


def test_places_keep_the_order_and_lead_back():
    knots = (-3.0, 0, 1e9, 1e9 + 1)
    near = [np.nextafter(knot, side) for knot in knots for side in (-np.inf, np.inf)]
    values = np.sort([*knots, *near, -np.inf, -1e300, 5e8, 1e9 + 7, 1e300, np.inf])
    numbered = Knots.numbered(knots)
    places = numbered.places_of(values)
    for place, knot in enumerate(knots, -1):
        np.testing.assert_array_equal(places < place, values < knot)
    assert (places[1:] >= places[:-1]).all()
    np.testing.assert_array_equal(numbered.values_at(numbered.places_of([5e8, 1e9 + 7, -6])), [5e8, 1e9 + 7, -6])


def test_under_jit_they_are_apart_or_refused():
    model = jboost.fit(EXACT, TIMES, Y)
    for X in TIMES, jboost.encode(TIMES, like=model):
        np.testing.assert_allclose(jax.jit(jboost.predict)(model, X), Y, atol=1e-5)
    with pytest.raises(ValueError, match=r"float32, which merges.*encode"):
        jax.jit(jboost.predict)(model, TIMES.astype(float))
    fit = jax.jit(lambda X, y: jboost.fit(EXACT, X, y))
    assert_predicts(fit(TIMES - 1_700_000_000, RANKS), TIMES - 1_700_000_000, RANKS)
    with pytest.raises(Exception, match="Column 0 of X has distinct values that become equal in float32"):
        jax.block_until_ready(fit(TIMES, RANKS))
    with pytest.raises(Exception, match="y varies so little"):
        jax.block_until_ready(fit(RANKS[:, None], RANKS + 10**9))


def test_thresholds_are_shown_as_values_and_not_exported(tmp_path):
    model = jboost.fit(EXACT, TIMES, RANKS > 2)
    assert "[f0 < 1700000030]" in jboost.dump(model)
    with pytest.raises(ValueError, match="in float32, cannot tell apart"):
        jboost.to_xgboost(model, tmp_path / "model.json")
    with pytest.raises(ValueError, match="finer than float32"):
        jboost.soft_predict(model, TIMES, temperature=1.0)


def test_continuing():
    later = TIMES + 86_400
    assert_predicts(jboost.fit(EXACT, later, Y, init_model=jboost.fit(EXACT, TIMES, -Y)), later, Y)
    with pytest.raises(ValueError, match="float32, which is how init_model reads it"):
        jboost.fit(EXACT, TIMES, Y, init_model=jboost.fit(EXACT, RANKS[:, None], Y))


def test_labels_that_float32_would_round_are_refused():
    for y in Y + 1e9, np.c_[Y, Y + 1e9], (Y + 2**40).astype(int):
        with pytest.raises(ValueError, match="float32 rounds it"):
            jboost.fit(EXACT, RANKS[:, None], y)


def test_subnormal_thresholds_of_xgboost(tmp_path):
    xgboost = import_xgboost()
    X = np.float32(np.c_[[-1, -3e-42, -1e-45, 0, 1e-45, 2e-40, 1e-38, 5], np.zeros(8)])[RANKS]
    booster = xgboost.train({"max_depth": 8, "min_child_weight": 0}, xgboost.DMatrix(X, Y), 3)
    expected, model = booster.inplace_predict(X), jboost.from_xgboost(booster)
    assert len(np.unique(expected)) > 2
    assert_predicts(model, X, expected)
    assert_predicts(model, X.astype(float) * (1 - 1e-12), expected)
    np.testing.assert_allclose(jax.jit(jboost.predict)(model, X), expected, atol=1e-5)
    jboost.to_xgboost(model, tmp_path / "again.json")
    np.testing.assert_allclose(
        xgboost.Booster(model_file=tmp_path / "again.json").inplace_predict(X), expected, atol=1e-5
    )


@pytest.mark.parametrize(
    "container", [np.array, pd.DataFrame, sparse.csr_array, lambda x: np.split(x, 2), lambda x: x.astype(np.int32)]
)
def test_a_rare_value_that_the_sample_misses(container):
    X = np.full((100_000, 1), 2.0**30)
    X[100:103] += 1
    assert_predicts(jboost.fit(EXACT, container(X), 8 * (X[:, 0] - 2.0**30)), X[99:101], [0, 8])


@pytest.mark.parametrize("container", [np.array, pd.DataFrame, jnp.asarray, sparse.csr_array])
def test_subnormal_float32(container):
    X = np.float32((RANKS - 3) * 1e-43)[:, None]
    model = jboost.fit(EXACT, container(X), Y)
    assert_predicts(model, container(X), Y)
    np.testing.assert_allclose(jax.jit(jboost.predict)(model, X), Y, atol=1e-5)


@pytest.mark.parametrize("values", [np.float32((RANKS - 3) * 1e-43), np.float32(RANKS), np.int32(2**30 + RANKS)])
def test_a_table_that_is_sampled_on_its_device(values, monkeypatch):
    """Only a large table on a GPU is, so here the host is made to look as far away."""
    monkeypatch.setattr("jboost._data.precision.on_host_if_cheap", lambda x: x)
    X, y = jnp.asarray(np.tile(values, 50)[:, None]), np.tile(Y, 50)
    assert_predicts(jboost.fit(EXACT, X, y), X, y)
    assert_predicts(jax.jit(lambda y: jboost.fit(EXACT, X, y))(y), X, y)


@pytest.mark.parametrize(
    "make",
    [
        lambda ids: pd.DataFrame({"id": pd.array(ids, "Int64")}),
        lambda ids: pd.DataFrame({"id": pd.array(ids, "uint64[pyarrow]")}),
        lambda ids: pd.DataFrame({"id": pd.Series(ids, dtype=object)}),
        lambda ids: pl.DataFrame({"id": ids}),
        lambda ids: pa.table({"id": ids}),
    ],
)
def test_large_ids_stay_apart_beside_nulls(make, monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)  # as on Apple silicon
    ids = [2**61 + rank if rank else None for rank in RANKS.tolist()]
    model = jboost.fit(EXACT, make(ids), Y)
    assert_predicts(model, make(ids), Y)
    assert_predicts(model, [{"id": x} for x in ids], Y)


@pytest.mark.parametrize("as_column", [lambda x: pd.to_datetime(x, unit="s"), lambda x: 10**12 + x, lambda x: 1e10 + x])
@pytest.mark.parametrize("read", [lambda X: X, jboost.encode])
def test_linear_leaves_extend_the_line(as_column, read):
    steps, beyond = np.random.default_rng(0).integers(1000, 5000, 300), np.array([-20_000, 0, 6000, 50_000])
    model = jboost.fit(
        EXACT | {"linear_tree": True, "max_depth": 2}, read(pd.DataFrame({"t": as_column(steps)})), steps
    )
    assert model._schema.knots
    np.testing.assert_allclose(jboost.predict(model, pd.DataFrame({"t": as_column(beyond)})), beyond, 1e-3, 1)


def test_rows_of_weight_zero_place_no_knots():
    X, weights = np.r_[TIMES, TIMES * 3, TIMES + 3], np.repeat([1, 0, 0], len(TIMES))
    for table in X, pd.DataFrame(X), np.split(X, 2):
        found = jboost.bin_features(table, sample_weight=weights)._schema.knots
        assert found == jboost.encode(TIMES)._schema.knots


@pytest.mark.parametrize("seed", range(20))
def test_knots_keep_any_sample_apart_and_in_order(seed):
    rng = np.random.default_rng(seed)
    centres = rng.choice([-1, 1], 4) * 10 ** rng.uniform(*[(-300, 300), (0, 18)][seed % 2], 4)
    values = centres[:, None] * (1 + 10 ** rng.uniform(-14, 0, (4, 1)) * rng.random((4, 200)))
    sample = np.unique(values.astype(np.int64) if seed % 4 == 1 else values)
    places = Knots.for_sample(sample).places_of(sample)
    assert np.isfinite(places).all() and (np.diff(places) > 0).all()


def test_numbers_that_jit_has_spoiled_are_refused():
    rng = np.random.default_rng(0)
    fit = jax.jit(lambda X, y: jboost.fit(EXACT, X, y).n_rounds)
    noise, milliseconds = rng.normal(size=(500, 1)), 17 * 10**11 + rng.integers(3 * 10**10, size=(500, 1))
    for X, y, message in [
        (1.7e9 + 100 * noise, noise[:, 0], "as close as float32 allows.*encode"),
        (48 + 1e-4 * noise, noise[:, 0], "as close as float32 allows.*encode"),
        (1e-42 * noise, noise[:, 0], "become equal in float32.*encode"),
        (milliseconds, noise[:, 0], "wrapped them.*encode"),
        (noise, 1.7e9 + 300 * noise[:, 0], "y varies so little"),
    ]:
        with pytest.raises(Exception, match=message):
            int(fit(X, y))
    assert fit(np.float32(1 + 1e-7 * noise), 100_000.0 + (noise[:, 0] > 0)) == 1
    model = jboost.fit(EXACT, milliseconds, noise[:, 0])
    for function in jboost.predict, jboost.shap_values:
        with pytest.raises(Exception, match="cannot reach the model's threshold.*encode"):
            np.asarray(jax.jit(function)(model, milliseconds))
