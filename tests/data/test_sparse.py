"""A sparse matrix is read, binned, fitted and predicted as its dense form is."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forests import random_model, random_rows
from helpers import assert_same_bits, read_data_set
from jax.experimental.sparse import BCOO, BCSR
from kernel_cases import two_depths
from numpy.testing import assert_array_equal

import jboost
from jboost._columns.categories import Categories
from jboost._columns.library_rules import LibraryRules
from jboost._columns.numbers import Numbers
from jboost._columns.schema import Schema
from jboost._data.tables import Encoded, encode, read_like
from jboost._forest.ensemble import Ensemble
from jboost._forest.nodes import Routes
from jboost._kernels.runtime.device import REFERENCE
from jboost._kernels.walking import find_leaves, sum_leaves

sparse = pytest.importorskip("scipy.sparse")
nan = np.nan

SMALL = np.array([[0, 2, 0, -1], [0, 0, 0, 0], [3, nan, 0, 5]], np.float32)
PARAMS = jboost.Params(n_rounds=5, max_depth=4, max_bin=16)


def varied(rows, features=24, seed=0):
    """Counts, fractions and signs in columns from empty to full, with holes, extremes and an empty row."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)).astype(np.float32)
    X[:, 1::3] = rng.geometric(0.4, X[:, 1::3].shape)
    X[:, 2::6] = np.round(X[:, 2::6] * 3)
    X[rng.random(X.shape) >= rng.permutation(np.geomspace(1 / rows, 1, features))] = 0
    X[:, ::4][rng.random(X[:, ::4].shape) < 0.02] = nan
    X[:4, 0], X[:, 5], X[7] = [np.inf, -np.inf, -0.0, 1e-42], 0, 0
    X[:, 6] = rng.integers(1, 6, rows)
    return X


def as_dense(encoded):
    table = jax.device_get(encoded._values)
    return spread(table.starts, table.columns, table.values, table.absent)


def spread(starts, columns, values, absent):
    dense, rows = np.tile(absent, (len(starts) - 1, 1)), np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    dense[rows, columns[: len(rows)]] = values[: len(rows)]
    return dense


def small_bcoo(column=3):
    """`SMALL`, filled up as JAX does it."""
    places = np.int32([[0, 1], [0, column], [2, 0], [2, 1], [2, 3], [3, 4], [3, 4], [3, 4]])
    return BCOO((np.float32([2, -1, 3, nan, 5, 0, 0, 0]), places), shape=(3, 4))


def small_bcsr(end=5):
    X = small_bcoo()
    return BCSR((X.data, np.asarray(X.indices)[:, 1], np.int32([0, 2, 2, end])), shape=(3, 4))


def test_every_format():
    formats = [sparse.csr_array(SMALL).asformat(name) for name in ("csr", "csc", "coo", "bsr", "lil", "dok", "dia")]
    by_row = BCOO((SMALL, np.tile(np.int32([[0], [1], [2], [3]]), (3, 1, 1))), shape=(3, 4))
    for X in (*formats, sparse.csr_matrix(SMALL, dtype=np.float64), small_bcoo(), small_bcsr(), by_row):
        assert_array_equal(as_dense(encode(X)), SMALL, strict=True)
    assert_array_equal(as_dense(encode(sparse.csr_array(SMALL > 0))), SMALL > 0)
    for empty in (sparse.csr_array((3, 4)), BCOO((np.zeros(0, np.float32), np.zeros((0, 2), np.int32)), shape=(3, 4))):
        assert_array_equal(as_dense(encode(empty)), np.zeros((3, 4)))


def test_unsorted_and_repeated_indices_and_stored_zeros():
    values, columns = np.float32([-1, 1.5, 0, 0.5, 5, nan, 3, 0]), np.int32([3, 1, 2, 1, 3, 1, 0, 0])
    starts, rows = np.int32([0, 4, 4, 8]), np.int32([0, 0, 0, 0, 2, 2, 2, 2])
    X = sparse.csr_array((values.copy(), columns.copy(), starts), shape=(3, 4))
    X.has_canonical_format = True
    coo = BCOO((values[::-1], np.stack([rows, columns], 1)[::-1]), shape=(3, 4), indices_sorted=True)
    for table in (encode(X), encode(BCSR((values, columns, starts), shape=(3, 4))), jax.jit(encode)(coo)):
        assert_array_equal(as_dense(table), SMALL)
    assert_array_equal(X.indices, columns)


@pytest.mark.parametrize("index", [4, -1])
def test_indices_out_of_range(index):
    for name in ("csr", "csc", "coo"):
        X = sparse.csr_array(SMALL).asformat(name)
        (X.col if name == "coo" else X.indices)[0] = index
        with pytest.raises(ValueError, match="not a valid sparse matrix"):
            encode(X)
    X = small_bcoo(index)
    with pytest.raises(ValueError, match=f"entry 1 has the index {index}"):
        encode(X)
    with pytest.raises(Exception, match=f"entry 1 has the index {index}"):
        jax.block_until_ready(jax.jit(encode)(X))


def test_other_bad_matrices():
    X = sparse.csr_array(SMALL)
    X.indptr[1] = 4
    with pytest.raises(ValueError, match="indptr must not decrease"):
        encode(X)
    with pytest.raises(ValueError, match="indptr must rise from 0 to at most nse, but holds 99"):
        encode(small_bcsr(99))
    with pytest.raises(ValueError, match=r"\[rows, features\]"):
        encode(sparse.coo_array(SMALL[0]))
    with pytest.raises(ValueError, match="4 features, but the model was fitted on 5"):
        read_like(sparse.csr_array(SMALL), Schema(5))


@pytest.mark.parametrize(
    "settings",
    [
        {"missing": 0, "categorical_features": [0]},
        {"missing": 5, "categorical_features": [1, 3]},
        {"categorical_features": {0: 4}},
    ],
)
def test_settings_apply_to_absent_entries_too(settings):
    table, dense = encode(sparse.csr_array(SMALL), **settings), encode(SMALL, **settings)
    assert table._schema == dense._schema
    assert_array_equal(as_dense(table), dense._values)
    other = SMALL[::-1, ::-1]
    assert_array_equal(as_dense(encode(sparse.csr_array(other), like=table)), encode(other, like=dense)._values)


def test_codes_outside_the_declared_ones():
    with pytest.raises(ValueError, match="holds 3, outside the codes"):
        encode(sparse.csr_array(SMALL), categorical_features={0: 3})


def test_xgboost_rules():
    X = sparse.csr_array((np.float32([0, 7, 0]), [0, 0, 1], [0, 1, 3, 3]), shape=(3, 2))
    categories = ((0, ("a", "b")),)
    rules = LibraryRules(arrays_hold_codes=True, unseen_goes_left=True)
    schema = Schema(2).with_steps(rules, Numbers(sparse_absent="missing"), Categories(dict(categories)))
    assert_array_equal(as_dense(Encoded(read_like(X, schema), schema)), [[0, nan], [-1, 0], [nan, nan]])


def test_picking_rows():
    table = encode(sparse.csr_array(SMALL))
    assert_array_equal(as_dense(table[np.array([2, 2, 1])]), SMALL[[2, 2, 1]])
    assert_array_equal(jax.jit(lambda rows: rows.dense(2, 2))(table._values), [SMALL[2], np.zeros(4)])


def assert_same_bins(got, expected):
    (ours, theirs), (rows, features) = jax.device_get((got._matrix, expected._matrix)), got.shape
    assert_array_equal(ours.offsets[: features + 1], theirs.offsets[: features + 1])
    assert_array_equal(*(np.asarray(bins.cuts)[theirs.n_categories[:features] == 0] for bins in (got, expected)))
    columns = np.searchsorted(ours.offsets, ours.cells, side="right") - 1
    bins = spread(ours.starts, columns, ours.cells - ours.offsets[columns], ours.absent)
    assert_array_equal(bins[:rows, :features], theirs.tiles[0, :rows, :features])


def test_cuts_and_bins_are_the_dense_ones():
    """With more rows than the sample holds, so that rare values come from outside it."""
    rows, rng = 50_000, np.random.default_rng(0)
    X, few = varied(rows), np.where(np.arange(rows) % 2000 == 0, 1.0, 0)
    zeros = encode(sparse.csr_array(X), categorical_features={6: 40})
    holes = Encoded(dataclasses.replace(zeros._values, absent=jnp.full(X.shape[1], nan, jnp.float32)), zeros._schema)
    for weights in (np.ones(rows), rng.integers(0, 3, rows), rng.lognormal(0, 8, rows), few):
        for table, dense in ((zeros, X), (holes, np.where(X == 0, nan, X))):
            expected = jboost.bin_features(dense, 8, weights, categorical_features={6: 40})
            for backend in ("auto", "reference"):
                assert_same_bins(jboost.bin_features(table, 8, weights, backend=backend), expected)


@pytest.mark.parametrize("max_bin", [2, 300])
def test_tuned_binning(tuned, max_bin):
    X = sparse.csr_array(varied(2000))
    assert_same_bits(
        *(
            jax.jit(functools.partial(jboost.bin_features, X, max_bin, backend=name))()
            for name in ("tuned", "reference")
        )
    )


def test_histograms_have_room_only_for_the_bins_in_use(both_forms):
    _, dense, bins = both_forms
    assert bins.offsets[-1] <= bins.n_cells <= max(2 * bins.offsets[-1], 2**13) < dense.n_cells


def random_routes(rng, shape, n_bins, features):
    feature = rng.choice(features, shape).astype(np.int32)
    cut, sides = rng.integers(1, n_bins[feature] + 1).astype(np.int32), rng.random((2, *shape))
    left = np.broadcast_to(2 * np.arange(shape[-1], dtype=np.int32) + 1, shape)
    return Routes(left, feature, cut, sides[0] < 0.5, sides[1] < 0.3, rng.integers(0, 2**32, (*shape, 1), np.uint32))


@pytest.fixture(scope="module")
def both_forms():
    X = varied(9000, 40)
    return X, jboost.bin_features(X, 64)._matrix, jboost.bin_features(sparse.csr_array(X), 64)._matrix


def test_histograms_and_partitions(device, both_forms):
    X, dense, bins = both_forms
    rng = np.random.default_rng(0)
    grad, hess = (rng.normal([[[0.5]], [[9]]], 1, (2, 2, len(X))) * 2**27).astype(np.float32)
    grad[:, ::97] *= 1000
    grad[1, 3::5] = hess[1, 3::5] = 0
    in_tree = np.tile(np.arange(64) < 40, (2, 1))
    used, common = int(dense.offsets[-1]), np.flatnonzero((X != 0).mean(axis=0)[:-1] > 0.1)
    for _ in range(3):
        routes = random_routes(rng, (2, 4), np.asarray(dense.n_bins), common)
        with jax.enable_x64(True):
            results = [
                jax.jit(two_depths, static_argnums=0)(own, table, grad, hess, routes, in_tree)
                for own, table in [(REFERENCE, dense), (REFERENCE, bins), (device, bins)]
            ]
            expected, *others = [(*counts, pool[:, :, :used]) for counts, pool, _ in jax.device_get(results)]
        assert_same_bits(others, [expected, expected])


@functools.partial(jax.jit, static_argnums=0)
def walk(device, bins, table, routes, thresholds, values):
    """With many rounds and with one, for which a CPU has different kernels."""
    routes = routes.sanitized(table.shape[1])[0]
    rows = table.shape[0]
    leaves = find_leaves(
        device, bins, jax.tree.map(lambda x: x.reshape(-1, *x.shape[4:]), routes.packed(bins.n_bins)), rows=rows
    )
    trees = routes._replace(threshold=thresholds).packed(), values
    first = jax.tree.map(lambda x: x[:, :1], trees)
    return leaves, [sum_leaves(device, table, Ensemble(*some), jnp.array([7, 2]), rows) for some in (trees, first)]


def test_walking(device, both_forms):
    X, dense, bins = both_forms
    rng, shape = np.random.default_rng(0), (2, 5, 2, 1, 31)
    routes = random_routes(rng, shape, np.asarray(dense.n_bins), X.shape[1])
    trees = routes, np.float32(rng.choice([-np.inf, -1, 0, 0.5, 1, np.inf], shape)), np.float32(rng.normal(size=shape))
    expected, table = walk(REFERENCE, dense, X, *trees), encode(sparse.csr_array(X))._values
    for some in (device, REFERENCE):
        assert_same_bits(walk(some, bins, table, *trees), expected)


def test_a_fit_under_jit_is_the_dense_one():
    X = varied(600)
    y = np.nan_to_num(X, posinf=0, neginf=0) @ np.random.default_rng(0).normal(size=X.shape[1])
    assert_same_bits(
        jax.jit(jboost.fit)(PARAMS, BCSR.from_scipy_sparse(sparse.csr_array(X)), y), jboost.fit(PARAMS, X, y)
    )


def test_every_use_of_a_model(recompile):
    model, X = random_model(0), random_rows(0)
    matrix = sparse.csc_array(X)
    recompile("jboost._predict.explainer.CELLS_AT_ONCE", 50)  # four blocks, and a part of the last is empty
    for use in (jboost.predict, functools.partial(jboost.predict, output="leaf"), jboost.shap_values):
        assert_same_bits(use(model, matrix), use(model, X))
    assert_same_bits(jax.jit(jboost.shap_values)(model, encode(matrix, model)), jboost.shap_values(model, X))
    assert jboost.predict(model, matrix[:0]).shape == (0,)
    places = np.tile(np.indices((18, 5), np.int32).reshape(2, -1).T, (2, 1, 1))
    stack = BCOO((X[:36].reshape(2, -1), places), shape=(2, 18, 5))
    assert_array_equal(np.ravel(jax.vmap(jboost.predict, (None, 0))(model, stack)), jboost.predict(model, X)[:36])


@pytest.mark.slow
def test_sms_spam_gives_the_same_model_sparse_and_dense():
    data = read_data_set("sms_spam")
    X, y = data.drop(columns=["target", "is_test"]).to_numpy(np.float32), data["target"]
    params = jboost.Params(objective="binary:logistic", n_rounds=20)
    assert_same_bits(jboost.fit(params, sparse.csr_array(X), y), jboost.fit(params, X, y))
