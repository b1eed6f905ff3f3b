"""A sparse matrix is read, binned, fitted and predicted as its dense form is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, read_data_set
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_array_equal

import jboost
from jboost._data.schema import Schema
from jboost._data.tables import encode, read_like
from jboost._kernels import reference
from jboost._kernels.interface import Routes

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
    return np.asarray(jax.jit(lambda table: table.dense(0, table.shape[0]))(encoded._values))


def test_every_format():
    formats = [sparse.csr_array(SMALL).asformat(name) for name in ("csr", "csc", "coo", "bsr", "lil", "dok", "dia")]
    in_jax = [BCOO.fromdense(SMALL, nse=8), BCSR.fromdense(SMALL, nse=8), BCOO.fromdense(SMALL, n_batch=1)]
    for X in (*formats, sparse.csr_matrix(SMALL, dtype=np.float64), *in_jax):
        assert_array_equal(as_dense(encode(X)), SMALL, strict=True)
    assert_array_equal(as_dense(encode(sparse.csr_array(SMALL > 0))), SMALL > 0)
    for empty in (sparse.csr_array((3, 4)), BCOO.fromdense(np.zeros((3, 4), np.float32))):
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
    X = BCOO.fromdense(SMALL, nse=8)
    X = BCOO((X.data, X.indices.at[1, 1].set(index)), shape=X.shape)
    with pytest.raises(ValueError, match=f"entry 1 has the index {index}"):
        encode(X)
    with pytest.raises(Exception, match=f"entry 1 has the index {index}"):
        jax.block_until_ready(jax.jit(encode)(X))


def test_other_bad_matrices():
    X = sparse.csr_array(SMALL)
    X.indptr[1] = 4
    with pytest.raises(ValueError, match="indptr must not decrease"):
        encode(X)
    X = BCSR.fromdense(SMALL, nse=8)
    with pytest.raises(ValueError, match="indptr must rise from 0 to at most nse, but holds 99"):
        encode(BCSR((X.data, X.indices, X.indptr.at[3].set(99)), shape=X.shape))
    with pytest.raises(ValueError, match=r"\[rows, features\]"):
        encode(sparse.coo_array(SMALL[0]))
    with pytest.raises(ValueError, match="4 features, but the model was fitted on 5"):
        read_like(sparse.csr_array(SMALL), Schema(5))
    with pytest.warns(UserWarning, match="Column 1 of X.*equal in float32"):
        encode(sparse.csr_array(np.array([[1, 2**24], [2, 2**24 + 1]])))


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
    levels = ((0, ("a", "b")),)
    schema = Schema(2, categorical=levels, arrays_hold_codes=True, unseen_goes_left=True, sparse_absent="missing")
    assert_array_equal(read_like(X, schema).dense(0, 3), [[0, nan], [-1, 0], [nan, nan]])


def test_picking_rows():
    table = encode(sparse.csr_array(SMALL))
    assert_array_equal(as_dense(table[np.array([2, 2, 1])]), SMALL[[2, 2, 1]])
    assert_array_equal(table._values.dense(2, 2), [SMALL[2], np.zeros(4)])


def assert_same_bins(got, expected):
    assert_array_equal(got.cuts, expected.cuts)
    assert_array_equal(got._matrix.offsets, expected._matrix.offsets)
    rows, features = np.indices(got.shape, np.int32)
    assert_array_equal(jax.jit(type(got._matrix).read)(got._matrix, rows, features), expected._matrix.columns.T)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_cuts_and_bins_are_the_dense_ones(backend):
    """With more rows than the sample holds, so that rare values come from outside it."""
    rows, rng = 50_000, np.random.default_rng(0)
    few = np.where(np.arange(rows) % 2000 == 0, 1.0, 0)
    for seed, weights in enumerate([np.ones(rows), rng.integers(0, 3, rows), rng.lognormal(0, 8, rows), few]):
        X = varied(rows, seed=seed)
        for absent, dense in (("zero", X), ("missing", np.where(X == 0, nan, X))):
            table = encode(sparse.csr_array(X), sparse_absent=absent, categorical_features={6: 40})
            expected = jboost.bin_features(dense, 8, weights, categorical_features={6: 40})
            assert_same_bins(jboost.bin_features(table, 8, weights, backend=backend), expected)


@pytest.mark.parametrize("max_bin", [2, 300])
def test_tuned_binning(tuned, max_bin):
    X = sparse.csr_array(varied(2000))
    assert_same_bits(*(jboost.bin_features(X, max_bin, backend=name) for name in ("tuned", "reference")))


def test_histograms_have_room_only_for_the_bins_in_use():
    X = sparse.random_array((2000, 5000), density=0.01, rng=0, format="csr") > 0
    assert 10_000 <= jboost.bin_features(X)._matrix.n_cells <= 2**14


def grow_two_levels(kernels, bins, grad, hess, routes):
    def each(*values):
        return jnp.tile(jnp.array(values, jnp.int32)[None], (2, 1))

    rows, pool, _ = kernels.start_tree(grad, hess, jnp.ones((2, 2), jnp.float32), 8, (5, bins.n_cells))
    pool = kernels.histogram(bins, rows, pool, each(0, -1), each(0, 0))
    rows, counts = kernels.partition(bins, rows, each(0, -1), routes._replace(left=each(2, 0)))
    rows, deeper = kernels.partition(
        bins, rows, each(3, 2), routes._replace(left=each(4, 6), feature=routes.feature + 1)
    )
    return counts[:, 0], deeper, kernels.histogram(bins, rows, pool, each(4, 5, -1, 6, 7), each(1, 2, 0, 3, 4))


def random_routes(rng, shape, n_bins, features):
    feature = rng.choice(features, shape).astype(np.int32)
    cut, sides = rng.integers(1, n_bins[feature] + 1).astype(np.int32), rng.random((2, *shape))
    left = np.broadcast_to(2 * np.arange(shape[-1], dtype=np.int32) + 1, shape)
    return Routes(left, feature, cut, sides[0] < 0.5, sides[1] < 0.3, rng.integers(0, 2**32, (*shape, 1), np.uint32))


@pytest.fixture(scope="module")
def both_forms():
    X = varied(9000, 40)
    return X, jboost.bin_features(X, 64)._matrix, jboost.bin_features(sparse.csr_array(X), 64)._matrix


def test_histograms_and_partitions(kernels, both_forms):
    X, dense, bins = both_forms
    rng = np.random.default_rng(0)
    grad, hess = (rng.normal([[[0.5]], [[9]]], 1, (2, 2, len(X))) * 2**27).astype(np.float32)
    grad[:, ::97] *= 1000
    grad[1, 3::5] = hess[1, 3::5] = 0
    used, common = int(dense.offsets[-1]), np.flatnonzero((X != 0).mean(axis=0)[:-1] > 0.1)
    run = jax.jit(grow_two_levels, static_argnums=0)
    for _ in range(3):
        routes = random_routes(rng, (2, 2), np.asarray(dense.n_bins), common)
        with jax.enable_x64(True):
            results = [
                run(k, b, grad, hess, routes) for k, b in [(reference, dense), (reference, bins), (kernels, bins)]
            ]
            expected, *others = [(*counts, pool[:, :, :used]) for *counts, pool in jax.device_get(results)]
        assert_same_bits(others, [expected, expected])


@pytest.mark.parametrize("rounds", [1, 5])
def test_walking(kernels, both_forms, rounds):
    X, dense, bins = both_forms
    rng, shape = np.random.default_rng(0), (2, rounds, 2, 1, 31)
    routes = random_routes(rng, shape, np.asarray(dense.n_bins), X.shape[1])
    on_bins = jax.tree.map(jnp.asarray, routes).sanitized(X.shape[1])[0]
    flat = jax.tree.map(lambda x: x.reshape(4 * rounds, *x.shape[4:]), on_bins)
    on_values = on_bins._replace(threshold=jnp.asarray(rng.choice([-np.inf, -1, 0, 0.5, 1, np.inf], shape), "float32"))
    rest = (on_values, jnp.asarray(rng.normal(size=shape), jnp.float32), jnp.array([7, 2]))
    expected = reference.find_leaves(dense, flat), reference.sum_leaves(jnp.asarray(X), *rest)
    table = encode(sparse.csr_array(X))._values
    for k in (kernels, reference):
        assert_same_bits((k.find_leaves(bins, flat), k.sum_leaves(table, *rest)), expected)


@pytest.fixture(scope="module")
def fitted():
    X = varied(600)
    y = np.nan_to_num(X, posinf=0, neginf=0) @ np.random.default_rng(0).normal(size=X.shape[1])
    return X, y, jboost.fit(PARAMS, X, y)


def test_fit_and_predict(fitted):
    X, y, model = fitted
    assert_same_bits(jboost.fit(PARAMS, sparse.csr_array(X), y), model)
    for output in ("value", "leaf"):
        expected = jboost.predict(model, X, output=output)
        assert_same_bits(jboost.predict(model, sparse.csc_array(X), output=output), expected)
    assert jboost.predict(model, sparse.csr_array(X[:0])).shape == (0,)


def test_under_jit_and_vmap(fitted):
    X, y, model = fitted
    assert_same_bits(jax.jit(jboost.fit)(PARAMS, BCSR.fromdense(X), y), model)
    stack = BCOO.fromdense(X.reshape(2, 300, -1), n_batch=1)
    assert_same_bits(jax.vmap(jboost.predict, (None, 0))(model, stack).ravel(), jboost.predict(model, X))


@pytest.mark.slow
def test_sms_spam_gives_the_same_model_sparse_and_dense():
    data = read_data_set("sms_spam")
    X, y = data.drop(columns=["target", "is_test"]).to_numpy(np.float32), data["target"]
    params = jboost.Params(objective="binary:logistic", n_rounds=20)
    assert_same_bits(jboost.fit(params, sparse.csr_array(X), y), jboost.fit(params, X, y))
