"""Each tuned kernel gives what the reference gives, and the reference gives what NumPy does."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forests import random_model, random_rows
from helpers import assert_same_bits
from kernel_cases import (
    LIMITS,
    TREES,
    assert_same_candidates,
    bins_of,
    each,
    gradient_pairs,
    growth_of,
    nodes_of,
    one_each,
    random_routes,
    two_depths,
    varied_table,
)

import jboost
from jboost._data.binning.placement import pad_table
from jboost._forest.ensemble import Ensemble
from jboost._forest.forest import Forest
from jboost._forest.nodes import LinearLeaves
from jboost._kernels.cuts import distinct_values
from jboost._kernels.grower.best_first import best_first
from jboost._kernels.grower.finish_tree import finish_tree
from jboost._kernels.grower.fixed_point import FixedPointBits, Scales, choose_scales, count_exponents
from jboost._kernels.grower.growing import BestCandidates, Growth, Limits, Slots
from jboost._kernels.grower.histogram import histogram
from jboost._kernels.grower.split_table import Opening, Roots, append_splits, open_nodes, start_table
from jboost._kernels.grower.splits import best_splits
from jboost._kernels.grower.start_tree import start_tree
from jboost._kernels.runtime.device import REFERENCE
from jboost._kernels.sort import sort_lists
from jboost._kernels.walking import find_leaves, sum_leaves
from jboost._tree.sampling import weighted_tree_columns


def on_both(device, function, *arguments):
    """The native result, and the reference's."""
    with jax.enable_x64(True):
        return [jax.device_get(jax.jit(functools.partial(function, own))(*arguments)) for own in (device, REFERENCE)]


@pytest.mark.parametrize(
    ("rows", "features", "max_bin", "words", "max_rows_of_one_block", "zeroed", "sampled", "shared_bytes"),
    [
        (9000, 35, 256, 0, 2500, False, 1, None),
        (3000, 5, 700, 3, 900, False, 1, None),
        (37, 130, 4, 0, 20, True, 1, None),
        (2500, 13, 64, 1, 0, False, 1, None),
        (2500, 13, 200, 1, 700, False, 1, 2**16),
        (900, 5, 300, 0, 0, False, 1, 2**16),
        (2500, 40, 256, 0, 700, False, 1, 200_000),
        (23_000, 7, 256, 0, 0, True, 1, None),
        (9000, 35, 256, 0, 0, True, 0.5, None),
        (4000, 6, 1500, 0, 0, True, 1, None),
        (700, 200, 16, 0, 200, False, 0.25, None),
    ],
)
def test_histograms_partitions_and_splits(
    device,
    tuned_platform,
    monkeypatch,
    rows,
    features,
    max_bin,
    words,
    max_rows_of_one_block,
    zeroed,
    sampled,
    shared_bytes,
):
    """The table has padding on both axes, and the gradients end in rows of junk."""
    if shared_bytes and device.is_gpu:
        monkeypatch.setattr(device, "gpu", device.gpu._replace(shared_bytes=shared_bytes))
    monkeypatch.setattr("jboost._kernels.grower.histogram.max_rows_of_one_block", lambda *_: max_rows_of_one_block)
    monkeypatch.setattr("jboost._kernels.grower.histogram.job_cost", lambda *_: 500)
    monkeypatch.setattr("jboost._kernels.grower.histogram.is_small", lambda _: rows < 10_000)
    monkeypatch.setattr("jboost._kernels.grower.partition.count_phases", lambda _: 3 if zeroed else 1)
    rng, zeroed = np.random.default_rng(rows), zeroed and device.is_gpu
    bins = dataclasses.replace(bins_of(varied_table(rng, rows, features), max_bin), bitset_words=words)
    capacity, seen = bins.shape[1], jnp.ones((TREES, bins.n_cells), bool)
    bounds = np.tile(np.float32([[-np.inf, np.inf], [-0.7, 0.4]])[:, None], (1, 4, 1))
    directions = jnp.int32(rng.integers(-1, 2, capacity)) if words else None
    routes = random_routes(rng, (TREES, 4), np.asarray(bins.n_bins)[:features], words)
    in_tree = (rng.random((TREES, capacity)) < [[0.4], [sampled]]) | (np.arange(capacity) == 0)
    in_tree[0, 32:64] = in_tree[:, features:] = False
    allowed = (rng.random((TREES, 4, capacity)) < 0.8) & in_tree[:, None]
    penalties = np.float32([[0, 0, 1, 0, np.inf], [2**28, 2**26, 2**29, 0, np.inf]])
    slots = np.asarray(each(1, 0, -1, -1))

    def run(device, bins, grad, hess):
        def search_children(pool, totals):
            left = jnp.where(jnp.arange(bins.n_cells)[None, :, None] < bins.offsets[1].astype(int), pool[:, 1], 0).sum(
                axis=1
            )
            nodes = nodes_of(
                jnp.asarray(slots),
                each(-1, 1, -1, -1),
                jnp.stack([left, totals - left, left, left], axis=1),
                bounds,
                allowed,
            )
            return best_splits(device, growth_of(bins, penalties, LIMITS, in_tree, directions, seen), pool, nodes)

        return two_depths(device, bins, grad, hess, routes, in_tree, zeroed, search_children)

    (counts, pool, best), expected = on_both(device, run, bins, *gradient_pairs(rng, rows + 9))
    assert_same_bits(counts, expected[0])
    for tree, wanted in enumerate(in_tree):
        cells = np.flatnonzero(np.repeat(wanted, np.diff(bins.offsets)))
        assert_same_bits(pool[tree][:, cells], expected[1][tree][:, cells])
    assert_same_candidates(best, expected[2], slots, tuned_platform)


def root_histograms(device, bins, grad, hess, in_tree):
    scales = Scales(each(0, 0), None, each(0)[:, 0] > 0, None)
    rows, pool, _ = start_tree(device, bins, grad, hess, scales, None, 2, 1, False)
    return histogram(device, bins, rows, pool, each(0), each(0), in_tree, False)[:, 0]


@pytest.mark.parametrize(("features", "bits"), [(32, 22), (32, 21), (38, 20), (11, 24)])
def test_histograms_of_sums_that_fill_narrow_counters(device, features, bits):
    """One tree's gradients all have one sign. The other has Hessians of both signs, and a few pairs past 32 bits."""
    rng, rows = np.random.default_rng(bits), 9000
    bins = bins_of(varied_table(rng, rows, features), 64)
    grad, hess = np.float32(rng.integers(2**bits - 9, 2**bits, (2, TREES, rows)))
    grad[0], hess[1, 1::2], grad[1, 5::3000], hess[1, 7::4000] = -grad[0], -hess[1, 1::2], 2.0**31, -(2.0**40)
    in_tree = np.arange(bins.shape[1]) < np.array([[features], [features - 1]])
    pool, expected = on_both(device, root_histograms, bins, grad, hess, in_tree)
    for tree, end in enumerate(np.asarray(bins.offsets)[[features, features - 1]]):
        assert_same_bits(pool[tree, :end], expected[tree, :end])


def test_histograms_of_rows_that_spread_out_and_then_crowd_into_one_bin(device):
    """Counters that were far from full then overflow at once, unless they are emptied in time."""
    rng, runs, length = np.random.default_rng(0), 60, 600
    is_crowded = np.repeat(rng.random((runs, 8)) < 0.5, length, axis=0)
    bins = bins_of(np.float32(np.where(is_crowded, 0, rng.integers(0, 8, is_crowded.shape))))
    grad, hess = np.float32(np.repeat(rng.integers(2**20, 2**22, (2, TREES, runs)), length, axis=2))
    grad[0] *= -1
    in_tree, end = np.tile(np.arange(bins.shape[1]) < 8, (TREES, 1)), int(bins.offsets[8])
    pool, expected = on_both(device, root_histograms, bins, grad, hess, in_tree)
    assert_same_bits(pool[:, :end], expected[:, :end])


def test_histograms_of_a_tile_of_each_width(device):
    rng, rows = np.random.default_rng(0), 1101
    X, pairs = rng.integers(0, 9, (rows, 32)), rng.integers(-(2**19), 2**19, (rows, 2))
    grad, hess = np.float32(np.repeat(pairs.T[:, None], TREES, axis=1))
    expected = np.zeros((32, 9, 2), np.int64)
    np.add.at(expected, (np.arange(32), X), pairs[:, None])
    run = jax.jit(functools.partial(root_histograms, device))
    for width in range(1, 33):
        bins = bins_of(np.float32(X[:, :width]))
        with jax.enable_x64(True):
            pool = np.asarray(run(bins, grad, hess, np.tile(np.arange(bins.shape[1]) < width, (TREES, 1))))
        np.testing.assert_array_equal(pool[0, : 9 * width], expected[:width].reshape(-1, 2))


@pytest.mark.parametrize("bits", [20, 44, 54])
def test_splits_of_small_and_huge_sums(device, tuned_platform, bits):
    """Sums reach 2^61, where a conversion through float64 would round twice. Half the nodes can barely split."""
    rng, n_nodes, features = np.random.default_rng(bits), 16, 40
    bins = bins_of(varied_table(rng, 100, features), 64, exact=True)
    cells = np.asarray(bins.offsets)[:-1] + np.concatenate(np.asarray(bins.tiles), axis=1)[:, :features]
    pairs = rng.integers([-(2**bits), 0], 2**bits, (n_nodes, 100, 2))
    pairs[::2, :2, 1], pairs[::2, 2:, 1] = 2**bits, 0
    pool = np.zeros((n_nodes, bins.n_cells, 2), np.int64)
    np.add.at(pool, (slice(None), cells), pairs[:, :, None])
    slots, bounds = np.arange(n_nodes, dtype=np.int32), np.tile(np.float32([-np.inf, np.inf]), (n_nodes, 1))
    nodes = nodes_of(slots, -np.ones_like(slots), pairs.sum(1), bounds, np.ones((n_nodes, features), bool))
    growth = growth_of(bins, np.float32([[1, 0, 2**bits, 0, np.inf]]), LIMITS[:1], np.ones((1, features), bool))
    (_, best), (_, expected) = on_both(device, best_splits, growth, *jax.tree.map(lambda x: x[None], (pool, nodes)))
    assert np.isfinite(expected.score).all()
    assert_same_candidates(best, expected, slots[None], tuned_platform)


@pytest.mark.parametrize(
    ("to_onehot", "threshold", "most"),
    [(4, 64, 1300), (1, 3, 1300), (50, 1, 1300), (4, 400, 1300), (2000, 64, 1300), (2000, 64, 1000)],
)
def test_splits_of_categories(device, tuned_platform, to_onehot, threshold, most):
    """With empty and equal cells, missing values, bounds, barred features, unseen categories and absent nodes."""
    rng, counts, shape = np.random.default_rng(threshold), dict(enumerate([1, 3, 40, 33, 300, 700, most])), (TREES, 12)
    bins = bins_of(np.zeros((1, 7), np.float32), categorical_features=counts, exact=True, on_error="nan")
    # Few values, whose weights are equal or far apart however a GPU's division rounds.
    pool = rng.choice([[0, 0], [-700, 900], [310, 500], [310, 500], [5000, 1100], [-13, 300]], (*shape, bins.n_cells))
    pool[..., 0] += rng.integers(0, 2, (*shape, 1)) * pool[..., 1] * 3
    totals = np.abs(pool).sum(axis=2) * [0, 1] + rng.integers(0, 3000, (*shape, 2))
    slots = np.where(np.arange(12) == 5, -1, rng.permuted(np.indices(shape)[1], axis=1)).astype(np.int32)
    bounds = np.where(rng.random((*shape, 1)) < 0.5, np.float32([-np.inf, np.inf]), np.float32([-0.5, 2]))
    nodes = nodes_of(slots, -np.ones_like(slots), totals, bounds, rng.random((*shape, 7)) < 0.25)
    penalties, limits = np.float32([[0, 0, 1, 0, np.inf], [100, 20, 800, 0, 3.3]]), LIMITS.copy()
    limits[:, -2:] = to_onehot, threshold
    growth = growth_of(
        bins, penalties, limits, np.ones((TREES, 7), bool), None, rng.random((TREES, bins.n_cells)) < 0.9
    )
    search = functools.partial(best_splits, tries_sets=to_onehot <= most)
    (_, best), (_, expected) = on_both(device, search, growth, pool, nodes)
    assert np.isfinite(expected.score).sum() > 8
    assert_same_candidates(best, expected, slots, tuned_platform)


@pytest.mark.parametrize(
    ("slots", "features", "parts"), [(Slots(32, 0), 10, 1), (Slots(3, 16), 300, 1), (Slots(32, 0), 10, 19)]
)
def test_keeping_the_table_of_splits(device, slots, features, parts):
    """Random candidates, of which some tie or are not worth making, through four steps and into trees of two sizes."""
    rng, batch, steps = np.random.default_rng(features), 8, 4
    X = np.abs(np.round(varied_table(rng, 60, features)[4:]))
    bins = bins_of(X, 16, categorical_features={2: 40}, exact=True, on_error="nan")
    shape, n_bins = (steps, TREES, 2 * batch * parts), np.asarray(bins.n_bins)
    routes = random_routes(rng, shape, n_bins, words=2)
    scores = np.where(
        rng.random(shape) < 0.85, rng.uniform(1e6, 2e6, shape).round(-5), rng.choice([-np.inf, 0], shape)
    ).astype(np.float32)
    scores[:3, 0] = scores[0] = 2e6
    drawn = BestCandidates(
        scores, routes.feature, routes.threshold, routes.missing_left, rng.random((*shape, 2)), routes.categories
    )
    penalties = np.float32([[1, 0, 1, 0, np.inf], [9, 5, 1, 1.1e6, 0.2]])
    limits = np.int32([Limits(4, 9, features, features, features, 4, 64), Limits(9, 9, 8, 5, 2, 4, 64)])
    seeds, directions = rng.integers(0, 2**32, TREES, dtype=np.uint32), jnp.int32(rng.integers(-1, 2, features))

    def run(device, bins, drawn, totals):
        table, in_tree = start_table(device, bins, Roots(totals, penalties, limits, seeds), 17)
        growth = Growth(bins, directions, slots, penalties, limits, seeds, jnp.int32([17, 6]), in_tree, None)
        n_expanded, seen = each(0)[:, 0], [in_tree]
        feature_mask = jnp.broadcast_to(jnp.arange(features, dtype=jnp.int32) % 4 > 0, in_tree.shape)
        seen += [start_table(device, bins, Roots(totals, penalties, limits, seeds, feature_mask), 16)[1]]
        entries = each(0, *[-1] * (batch - 1))
        for step in range(steps):
            opened = open_nodes(device, growth, Opening(table, entries, n_expanded), None)
            nodes, summed, their_slots, n_expanded = opened
            nodes = jax.tree.map(
                lambda x, real=nodes.slot >= 0: jnp.where(per_row_of(real, x), x, jnp.zeros_like(x)), nodes
            )._replace(slot=nodes.slot)
            best = jax.tree.map(lambda x, step=step: x[step], drawn)
            sums = jnp.repeat(nodes.sums.astype(float), parts, axis=1)
            best = best._replace(left_sums=(sums * best.left_sums).astype(jnp.int64))
            table, entries = append_splits(
                device, growth, table, opened, best if device.is_native else one_each(best, 2 * batch)
            )
            seen += [entries, nodes, summed, their_slots, n_expanded, table.count]
        order = each(*range(1, 16))
        return seen, finish_tree(device, bins, table, jnp.where(order < table.count[:, None], order, -1), each(3, -2))

    def per_row_of(real, x):
        return real.reshape(real.shape + (1,) * (x.ndim - 2))

    (seen, trees), expected = on_both(device, run, bins, drawn, np.array([[-9000, 70_000], [40_000, 90_000]]))
    assert_same_bits((seen, trees), expected)
    assert seen[-1][0] > 8 and seen[-1][1] == 6 and seen[0].sum(axis=1).tolist() == [features, 8]
    assert seen[-12][0].max() > 3 and seen[-6].max() == -1  # one tree is as deep as it may be, and the other full
    assert set(seen[-5].allowed[1].sum(axis=1)) <= {0, 2}


def test_weighted_columns_are_drawn_from_the_feature_mask():
    bins, feature_mask = bins_of(np.eye(4, dtype=np.float32), exact=True), np.array([[True, False, True, False]] * 2)
    limits = jnp.int32([Limits(3, 7, count, 4, 4, 4, 64) for count in (1, 3)])
    roots = Roots(None, None, limits, np.uint32([1, 2]), feature_mask)
    drawn = weighted_tree_columns(REFERENCE, np.float32([[0, 9, 1, 9]] * 2), bins, roots)
    assert drawn.tolist() == [[False, False, True, False], [True, False, True, False]]


def test_reference_histogram_is_a_plain_sum(monkeypatch):
    monkeypatch.setattr("jboost._kernels.grower.histogram.CELLS_AT_ONCE", 1000)
    rng = np.random.default_rng(0)
    bins, (grad, hess) = bins_of(varied_table(rng, 501, 5), 16), gradient_pairs(rng, 501)
    with jax.enable_x64(True):
        pool = np.asarray(root_histograms(REFERENCE, bins, grad, hess, np.ones((TREES, bins.shape[1]), bool)))
    expected = np.zeros_like(pool)
    pairs = np.stack([np.rint(grad), np.maximum(np.rint(hess), hess > 0)], axis=-1).astype(np.int64)
    for tree, feature in np.ndindex(TREES, 5):
        np.add.at(
            expected[tree],
            int(bins.offsets[feature]) + np.asarray(bins.tiles)[0, :501, feature].astype(int),
            pairs[tree],
        )
    assert_same_bits(pool, expected)


@pytest.mark.parametrize(("rows", "features", "max_bin"), [(3001, 37, 256), (1500, 3, 1000), (1, 1, 2), (40_000, 3, 8)])
def test_binning(tuned, rows, features, max_bin):
    """The two have different capacities."""
    rng = np.random.default_rng(0)
    X, weights = varied_table(rng, rows, features), rng.integers(1 if rows == 1 else 0, 3, rows)
    categorical = {2: 300, 6: 3} if features > 6 else None
    X[:, list(categorical or ())] = rng.choice([0, 1, 2, np.nan], (rows, len(categorical or ())))
    found = [
        jboost.bin_features(X, max_bin, weights, categorical_features=categorical, backend=name)
        for name in ("tuned", "reference")
    ]

    def real_part(bins):
        matrix = jax.device_get(bins._matrix)
        by_row = np.concatenate(matrix.tiles, axis=1)
        assert not by_row[rows:].any() and not by_row[:, features:].any()
        np.testing.assert_array_equal(matrix.columns.T, by_row[:, : len(matrix.columns)])
        return bins.cuts, by_row[:rows, :features], matrix.n_bins[:features], matrix.offsets[: features + 1]

    assert_same_bits(*map(real_part, found))


def test_distinct_values_of_a_column_that_has_too_many(device):
    values = np.random.default_rng(0).integers(0, [5, 17, 40, 5000], (3000, 4)).astype(np.float32)
    arguments = (values, np.float32(np.arange(3000) % 3), np.array([False, True, True, True]))
    found = on_both(device, functools.partial(distinct_values, limit=16), *arguments)
    assert_same_bits(*(np.sort(hashes)[:, :16] for hashes in found))


@pytest.mark.parametrize("shape", [(3, 1), (500, 20), (2, 5000), (1, 300_000)])
def test_sort_is_stable(device, shape):
    keys = np.random.default_rng(0).integers(0, 2**32, shape, dtype=np.uint32) & np.uint32(0xF0030F01)
    _, order = sort_lists(device, jnp.asarray(keys), jnp.broadcast_to(jnp.arange(shape[1])[None], shape))
    np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))


def test_choosing_the_fixed_point(device):
    rng = np.random.default_rng(0)
    grad, hess = (
        (rng.lognormal(rng.uniform(-70, 70, (12, 1)), rng.uniform(0, 5, (12, 1)), (2, 12, 40_003)))
        .clip(0, 1e38)
        .astype(np.float32)
    )
    grad[0, :2], hess[1, 5], grad[2], hess[3, -1] = (np.nan, -np.inf), 0, 0, np.nan
    penalties = rng.choice([0, 1, 0.3, 1e30, np.inf], (12, 5)).astype(np.float32)

    def run(device, grad, hess):
        counts = count_exponents(device, np.int32([40_000, 1]), grad, hess)
        return counts, choose_scales(
            device, counts, jnp.arange(len(counts), dtype=jnp.int32) * 9, penalties, FixedPointBits(22, 20, 16, 61)
        )

    (counts, scales), expected = on_both(device, run, grad, hess)
    assert_same_bits((counts, scales), expected)
    assert (
        (counts.sum(axis=-1) == 40_000).all()
        and scales.finite.tolist() == [False] + [True] * 11
        and not scales.keep_all[1]
    )


@pytest.mark.parametrize(
    ("length", "trees", "levels"), [(1, 3, 6), (40, 8, 3), (120, 3, 6), (40, 9, 6), (120, 9, 900), (9, 9, 6)]
)
def test_best_first(device, monkeypatch, length, trees, levels):
    """Gains take so many levels, and so they tie. Entries past each tree's count are junk."""
    if length == 9:
        monkeypatch.setattr(device, "gpu", device.gpu._replace(shared_bytes=1024))
    rng, counts = np.random.default_rng(0), np.resize(np.int32([100, 60, 1]), trees)
    nodes = rng.integers(0, 200, (trees, 100), np.int32)
    for tree, count in enumerate(counts):
        leaves = [0]
        for entry in range(1, count):
            nodes[tree, entry] = leaves.pop(rng.integers(len(leaves)))
            leaves += [2 * entry, 2 * entry + 1]
    gains = np.float32(rng.integers(1, levels, nodes.shape))
    assert_same_bits(*on_both(device, functools.partial(best_first, length=length), nodes, gains, counts))


@pytest.mark.parametrize(
    ("nodes", "max_bin", "words"),
    [
        (31, 256, 0),
        (127, 256, 0),
        (511, 64, 0),
        (31, 8, 1),
        (127, 256, 8),
        (127, 700, 0),
        (127, 700, 9),
        (511, 9000, 22),
    ],
)
def test_leaves_of_full_trees_on_many_bins(device, nodes, max_bin, words):
    rng, shape = np.random.default_rng(nodes), (TREES, nodes)
    bins, left = bins_of(varied_table(rng, 17_001, 9), max_bin), 2 * np.arange(nodes, dtype=np.int32) + 1
    n_bins = np.asarray(bins.n_bins)
    routes = random_routes(rng, shape, n_bins[:9], words)
    trees = routes._replace(left=np.broadcast_to(np.where(left < nodes, left, -1), shape)).packed(n_bins)
    leaves, expected = on_both(device, functools.partial(find_leaves, rows=17_050), bins, trees)
    assert_same_bits(leaves, expected)
    assert len(np.unique(expected)) > 8


@pytest.mark.parametrize(
    ("nodes", "features", "words"), [(15, 4, 0), (512, 15, 0), (301, 70, 2), (1001, 270, 0), (1, 2, 0)]
)
def test_walking_any_trees_at_all(device, monkeypatch, nodes, features, words):
    """Cycles and indices out of range included, through tables with and without padding.

    15 features and 512 nodes ask a GPU for just 48 KiB of shared memory, besides the kernel's own variables.
    """
    monkeypatch.setattr(device, "gpu", device.gpu._replace(processors=3))  # for which these rows are many
    rng = np.random.default_rng(0)
    X, shape = varied_table(rng, 531, features), (TREES, 3, 2, 2, nodes)
    bins, padded = bins_of(X), pad_table(X, (600, features + 5))
    routes = random_routes(rng, shape, np.asarray(bins.n_bins)[:features], words)
    left = np.where(rng.random(shape) < 0.1, rng.integers(-5, 2 * nodes, shape), 2 * np.arange(nodes) + 1)
    routes = routes._replace(left=left.astype(np.int32), feature=routes.feature + np.int32(rng.random(shape) < 0.05))
    thresholds = rng.choice([-np.inf, -1, -0.0, 0, 0.5, 1, np.inf, np.nan], shape).astype(np.float32)
    safe, values = routes.sanitized(features)[0], rng.normal(size=shape).astype(np.float32)
    on_bins, on_values = safe.packed(np.asarray(bins.n_bins)), safe._replace(threshold=thresholds).packed()
    for table, trees, rows in ((bins, on_bins, 550), (X, on_values, 531), (padded, on_values, 600)):
        flat = jax.tree.map(lambda x: x.reshape(24, *x.shape[4:]), trees)
        assert_same_bits(*on_both(device, functools.partial(find_leaves, rows=rows), table, flat))
    terms = rng.integers(-2, features + 1, (*shape, 2), np.int32), *np.float32(rng.normal(size=(2, *shape, 2)))
    shared = jax.tree.map(lambda x: x[:, :, :1], on_values)
    for table, trees, rows in (
        (X, Ensemble(on_values, values), 531),
        (padded, Ensemble(on_values, values), 600),
        (padded, Ensemble(shared, values), 600),
        (X, Ensemble(shared, values, LinearLeaves(-values, *terms)), 531),
        (bins, Ensemble(on_bins, values), 550),
        (X[:8], Ensemble(safe._replace(threshold=thresholds), values), 8),
        (X[:8], Ensemble(routes._replace(threshold=thresholds), values), 8),
    ):
        assert_same_bits(*on_both(device, functools.partial(sum_leaves, rows=rows), table, trees, np.int32([7, 2])))


@pytest.mark.parametrize("kind", ["plain", "categories", "vector and linear"])
def test_walking_a_compact_forest(device, monkeypatch, kind):
    """The kernels on flat trees of many sizes give what the reference gives on the same trees, padded."""
    monkeypatch.setattr(device, "gpu", device.gpu._replace(processors=3))
    model, X, rng = random_model(0, (5, 2, 2), splits=40), random_rows(0, 531), np.random.default_rng(0)
    forest = jax.device_get(model._forest)
    if kind == "plain":
        forest = forest.replace(categories=None, categorical=np.zeros_like(forest.routes.categorical))
    if kind == "vector and linear":
        shape = (*forest.values.shape, 2)
        linear = LinearLeaves(
            -forest.values, rng.integers(-1, 5, shape, np.int32), *np.float32(rng.normal(size=(2, *shape)))
        )
        shared = jax.tree.map(lambda x: x[:, :1], (forest.routes, forest.gain, forest.cover))
        forest = Forest(*shared, forest.values, linear)
    padded, flat = forest.ensemble, forest.compact(5).ensemble
    for table in (X, X[:8], X[:40]):
        add = functools.partial(sum_leaves, rows=len(table))
        expected = add(REFERENCE, table, *jax.tree.map(lambda x: jnp.asarray(x)[None], (padded, np.int32(4))))
        for found in on_both(device, add, table, *jax.tree.map(lambda x: x[None], (flat, np.int32(4)))):
            assert_same_bits(found, expected)
    padded, flat, find = padded.packed(5), flat.packed(5), functools.partial(find_leaves, rows=531)
    expected = find(
        REFERENCE,
        jnp.asarray(X),
        jax.tree.map(lambda x: x.reshape(math.prod(x.shape[:3]), *x.shape[3:]), padded.routes),
    )
    for found in on_both(device, find, X, flat.routes, flat.flat):
        assert_same_bits(found, expected)
