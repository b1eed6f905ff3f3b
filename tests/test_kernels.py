"""Each tuned kernel gives what the reference gives, and the reference gives what NumPy does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits

import jboost
from jboost._kernels import reference
from jboost._kernels.interface import Penalties, Routes, SplitJobs
from jboost._kernels.unchecked import sum_unchecked_leaves

MODELS = 2


def varied_table(rng, rows, features):
    X = rng.normal(size=(rows, features)).astype(np.float32)
    X[:, 1::4] = X[:, 1::4] > 1
    X[:, 2::4] = np.round(X[:, 2::4] * 3)
    X[:, ::2][rng.random(X[:, ::2].shape) < 0.2] = np.nan
    X[:4, 0] = [np.inf, -np.inf, -0.0, 1e-42][: len(X)]
    return X


def gradient_pairs(rng, rows):
    """Large enough to wrap 32-bit counters, with outliers past them, tiny Hessians and rows that are left out."""
    grad = (rng.normal(0.5, 1, (MODELS, rows)) * 2**27).astype(np.float32)
    hess = (rng.random((MODELS, rows)) * 2**28).astype(np.float32)
    grad[:, ::97] *= 1000
    hess[:, 1::50] = 1e-9
    grad[1, 3::5] = hess[1, 3::5] = 0
    return grad, hess


def random_routes(rng, shape, n_bins, words=0):
    feature = rng.integers(0, len(n_bins), shape, dtype=np.int32)
    return Routes(
        np.zeros(shape, np.int32),
        feature,
        rng.integers(0, n_bins[feature] + 1).astype(np.int32),
        rng.random(shape) < 0.5,
        rng.random(shape) < (0.5 if words else 0),
        rng.integers(0, 2**32, (*shape, words), dtype=np.uint32),
    )


def two_levels(kernels, unused, bins, grad, hess, routes, bounds, allowed, directions, in_tree):
    """Splits node 0 into 2 and 3, and those into 4 to 7. Searches 2 and 3, of which 3 comes by subtraction."""

    def each(*values):
        return jnp.tile(jnp.array(values, jnp.int32)[None], (MODELS, 1))

    scales, keep_all = jnp.ones((MODELS, 2), jnp.float32), jnp.array([unused, False])
    rows, pool, totals = kernels.start_tree(grad, hess, scales, keep_all, 8, (6, bins.n_cells))
    rows = kernels.focus(bins, rows, in_tree)
    if not unused:
        pool += 77
    pool = kernels.histogram(bins, rows, pool, each(0, -1), each(0, 0), in_tree, unused)
    rows, counts = kernels.partition(bins, rows, each(0, -1), routes._replace(left=each(2, 0)))
    pool = kernels.histogram(bins, rows, pool, each(-1, 2), each(-1, 1), in_tree, unused)
    first_feature = jnp.arange(bins.n_cells, dtype=jnp.int32)[None, :, None] < bins.offsets[1]
    left = jnp.where(first_feature, pool[:, 1], 0).sum(axis=1)
    sums = jnp.stack([left, totals - left, left, left], axis=1)
    jobs = SplitJobs(each(1, 0, -1, -1), each(-1, 1, -1, -1), each(1, 1, 1, 1) > 0, sums, bounds, allowed)
    penalties = Penalties(*jnp.array([[0, 2**28], [0, 2**26], [1, 2**29]], jnp.float32))
    pool, best = kernels.best_splits(bins, pool, jobs, penalties, directions, in_tree)
    reversed_routes = jax.tree.map(lambda x: x[:, ::-1], routes)
    rows, deeper = kernels.partition(bins, rows, each(2, 3), reversed_routes._replace(left=each(4, 6)))
    pool = kernels.histogram(bins, rows, pool, each(4, 5, 6, 7), each(2, 3, 4, 5), in_tree, unused)
    return totals, counts[:, 0], deeper, pool, best


@pytest.mark.parametrize(
    ("rows", "features", "max_bin", "words", "longest_whole", "unused", "sampled", "shared_bytes"),
    [
        (9000, 35, 256, 0, 2500, False, 1, None),
        (3000, 5, 700, 3, 900, False, 1, None),
        (37, 130, 4, 0, 20, True, 1, None),
        (2500, 13, 64, 1, 0, False, 1, None),
        (2500, 13, 200, 1, 700, False, 1, 2**16),
        (23_000, 7, 256, 0, 0, True, 1, None),
        (700, 200, 16, 0, 200, False, 0.25, None),
    ],
)
def test_histograms_partitions_and_splits(
    kernels, tuned_platform, monkeypatch, rows, features, max_bin, words, longest_whole, unused, sampled, shared_bytes
):
    if shared_bytes and kernels.device.is_gpu:
        monkeypatch.setattr(kernels.device, "gpu", kernels.device.gpu._replace(shared_bytes=shared_bytes))
    monkeypatch.setattr("jboost._kernels.launches.longest_whole", lambda *_: longest_whole)
    monkeypatch.setattr("jboost._kernels.launches.partition_phases", lambda _: 3 if unused else 1)
    monkeypatch.setattr("jboost._kernels.launches.job_cost", lambda *_: 500)
    rng = np.random.default_rng(rows)
    bins = jboost.bin_features(varied_table(rng, rows, features), max_bin, backend="reference")._matrix
    bounds = np.tile(np.float32([[-np.inf, np.inf], [-0.7, 0.4]])[:, None], (1, 4, 1))
    directions = rng.integers(-1, 2, features, dtype=np.int32) * (words > 0)
    routes = random_routes(rng, (MODELS, 2), np.asarray(bins.n_bins), words)
    in_tree = (rng.random((MODELS, features)) < [[0.4], [sampled]]) | (np.arange(features) == 0)
    in_tree[0, 32:64] = False
    allowed = (rng.random((MODELS, 4, features)) < 0.8) & in_tree[:, None]
    arguments = (bins, *gradient_pairs(rng, rows), routes, bounds, allowed, directions, in_tree)
    with jax.enable_x64(True):
        *expected, expected_pool, expected_best = jax.device_get(
            jax.jit(lambda *a: two_levels(reference, unused, *a))(*arguments)
        )
        *got, pool, best = jax.device_get(jax.jit(lambda *a: two_levels(kernels, unused, *a))(*arguments))
    assert_same_bits(got, expected)
    for model, wanted in enumerate(in_tree):
        cells = np.flatnonzero(np.repeat(wanted, np.diff(bins.offsets)))
        assert_same_bits(pool[model][:, cells], expected_pool[model][:, cells])
    # XLA's division on a GPU is within two units of the last place. On a CPU it is exact.
    np.testing.assert_allclose(best.score, expected_best.score, rtol=1e-6 if tuned_platform == "cuda" else 0)
    found = np.isfinite(best.score)
    assert found[:, :2].any() and not found[:, 2:].any()
    assert_same_bits([x[found] for x in best[1:]], [x[found] for x in expected_best[1:]])


@pytest.mark.parametrize("bits", [20, 44, 54])
def test_splits_of_small_and_huge_sums(kernels, tuned_platform, bits):
    """Sums reach 2^61, where a conversion through float64 would round twice. Half the nodes can barely split."""
    rng, nodes, features = np.random.default_rng(bits), 16, 40
    bins = jboost.bin_features(varied_table(rng, 100, features), 64, backend="reference")._matrix
    cells = np.asarray(bins.offsets)[:-1] + np.concatenate(np.asarray(bins.tiles), axis=1)[:, :features]
    pairs = rng.integers([-(2**bits), 0], 2**bits, (nodes, 100, 2))
    pairs[::2, :2, 1], pairs[::2, 2:, 1] = 2**bits, 0
    pool = np.zeros((nodes, bins.n_cells, 2), np.int64)
    np.add.at(pool, (slice(None), cells), pairs[:, :, None])
    slots, bounds = np.arange(nodes, dtype=np.int32), np.tile(np.float32([-np.inf, np.inf]), (nodes, 1))
    jobs = SplitJobs(slots, -np.ones_like(slots), slots >= 0, pairs.sum(1), bounds, np.ones((nodes, features), bool))
    pool, jobs, in_tree = jax.tree.map(lambda x: x[None], (pool, jobs, np.ones(features, bool)))
    arguments = (bins, pool, jobs, Penalties(*np.float32([[1], [0], [2**bits]])), np.zeros(features, np.int32), in_tree)
    with jax.enable_x64(True):
        expected, best = (jax.device_get(jax.jit(own.best_splits)(*arguments)[1]) for own in (reference, kernels))
    assert np.isfinite(best.score).all()
    np.testing.assert_allclose(best.score, expected.score, rtol=1e-6 if tuned_platform == "cuda" else 0)
    assert_same_bits(best[1:], expected[1:])


def test_reference_histogram_is_a_plain_sum(monkeypatch):
    monkeypatch.setattr(reference, "CELLS_AT_ONCE", 1000)
    rng = np.random.default_rng(0)
    bins = jboost.bin_features(varied_table(rng, 501, 5), 16, backend="reference")._matrix
    grad, hess = gradient_pairs(rng, 501)
    with jax.enable_x64(True):
        scales = jnp.ones((MODELS, 2), jnp.float32)
        rows, pool, _ = reference.start_tree(grad, hess, scales, jnp.zeros(MODELS, bool), 2, (1, bins.n_cells))
        root = jnp.zeros((MODELS, 1), jnp.int32)
        pool = np.asarray(reference.histogram(bins, rows, pool, root, root, jnp.ones((MODELS, 5), bool), True))
    expected = np.zeros_like(pool)
    pairs = np.stack([np.rint(grad), np.maximum(np.rint(hess), hess > 0)], axis=-1).astype(np.int64)
    for model, feature in np.ndindex(MODELS, 5):
        np.add.at(
            expected[model, 0],
            int(bins.offsets[feature]) + np.asarray(bins.tiles)[0, :, feature].astype(int),
            pairs[model],
        )
    assert_same_bits(pool, expected)


@pytest.mark.parametrize(("rows", "features", "max_bin"), [(3001, 37, 256), (1500, 3, 1000), (1, 1, 2), (40_000, 3, 8)])
def test_binning(tuned, rows, features, max_bin):
    rng = np.random.default_rng(0)
    X, weights = varied_table(rng, rows, features), rng.integers(1 if rows == 1 else 0, 3, rows)
    assert_same_bits(*(jboost.bin_features(X, max_bin, weights, backend=name) for name in ("tuned", "reference")))


def test_distinct_values_of_a_column_that_has_too_many(kernels):
    values = jnp.asarray(np.random.default_rng(0).integers(0, [5, 17, 40, 5000], (3000, 4)), jnp.float32)
    arguments = (values, jnp.arange(3000) % 3 > 0, jnp.array([False, True, True, True]), 16)
    assert_same_bits(kernels.distinct_values(*arguments), reference.distinct_values(*arguments))


@pytest.mark.parametrize("shape", [(3, 1), (500, 20), (2, 5000), (1, 300_000)])
def test_sort_is_stable(kernels, shape):
    keys = np.random.default_rng(0).integers(0, 2**32, shape, dtype=np.uint32) & np.uint32(0xF0030F01)
    _, order = kernels.sort(jnp.asarray(keys), jnp.broadcast_to(jnp.arange(shape[1])[None], shape))
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))


def test_count_exponents(kernels):
    grad, hess = gradient_pairs(np.random.default_rng(0), 40_003)
    grad[0, :2] = np.nan, -np.inf
    assert_same_bits(kernels.count_exponents(grad, hess), reference.count_exponents(grad, hess))


@pytest.mark.parametrize("features", [1, 10, 300])
def test_draw_columns(kernels, features):
    rng = np.random.default_rng(0)
    counts = -np.sort(-rng.integers(1, features + 1, (12, 3), dtype=np.int32))
    counts[0], counts[1], counts[2, :2] = 0, features, features
    seeds = rng.integers(0, 2**32, (12, 3), dtype=np.uint32)
    drawn = kernels.draw_columns(seeds, counts, features)
    assert_same_bits(drawn, reference.draw_columns(jnp.asarray(seeds), jnp.asarray(counts), features))
    np.testing.assert_array_equal(np.sum(drawn, axis=1), counts[:, -1])


@pytest.mark.parametrize("length", [1, 40, 120])
def test_best_first(kernels, length):
    rng = np.random.default_rng(0)
    children = np.full((3, 100, 2), -1, np.int32)
    for model, size in enumerate([100, 60, 1]):
        places = [(0, 0)]
        for entry in range(1, size):
            children[model][places.pop(rng.integers(len(places)))] = entry
            places += [(entry, 0), (entry, 1)]
    arguments = (jnp.asarray(children), jnp.asarray(rng.integers(1, 6, (3, 100)), jnp.float32), length)
    assert_same_bits(kernels.best_first(*arguments), reference.best_first(*arguments))


@pytest.mark.parametrize(("nodes", "features", "words"), [(15, 4, 0), (301, 70, 2), (1001, 270, 0), (1, 2, 0)])
def test_walking_any_trees_at_all(kernels, nodes, features, words):
    """Cycles and indices out of range included."""
    rng = np.random.default_rng(0)
    X, shape = varied_table(rng, 531, features), (MODELS, 3, 2, 2, nodes)
    bins = jboost.bin_features(X, backend="reference")._matrix
    routes = random_routes(rng, shape, np.asarray(bins.n_bins), words)
    left = np.where(rng.random(shape) < 0.1, rng.integers(-5, 2 * nodes, shape), 2 * np.arange(nodes) + 1)
    routes = routes._replace(left=left.astype(np.int32), feature=routes.feature + np.int32(rng.random(shape) < 0.05))
    on_bins = jax.tree.map(jnp.asarray, routes).sanitized(features)[0]
    on_values = on_bins._replace(
        threshold=jnp.asarray(rng.choice([-np.inf, -1, -0.0, 0, 0.5, 1, np.inf, np.nan], shape), jnp.float32)
    )
    X = jnp.asarray(X)
    for table, trees in ((bins, on_bins), (X, on_values)):
        flat = jax.tree.map(lambda x: x.reshape(24, *x.shape[4:]), trees)
        assert_same_bits(kernels.find_leaves(table, flat), reference.find_leaves(table, flat))
    arguments = (X, on_values, jnp.asarray(rng.normal(size=shape), jnp.float32), jnp.array([7, 2]))
    assert_same_bits(kernels.sum_leaves(*arguments), reference.sum_leaves(*arguments))
    for trees in on_values, jax.tree.map(jnp.asarray, routes)._replace(threshold=on_values.threshold):
        assert_same_bits(*(sum_unchecked_leaves(k, X[:8], trees, *arguments[2:]) for k in (kernels, reference)))
