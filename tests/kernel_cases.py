"""Inputs for the tests of kernels, and a short run of those that grow trees."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from helpers import assert_same_bits

import jboost
from jboost._forest.nodes import Routes
from jboost._kernels.grower.fixed_point import Scales
from jboost._kernels.grower.growing import Growth, Limits, Nodes, Slots, SplitTable
from jboost._kernels.grower.histogram import copy_columns, histogram
from jboost._kernels.grower.partition import partition
from jboost._kernels.grower.start_tree import start_tree

TREES = 2
LIMITS = np.tile(np.int32(Limits(9, 99, 1, 1, 1, 4, 64)), (TREES, 1))


def varied_table(rng, rows, features):
    X = rng.normal(size=(rows, features)).astype(np.float32)
    X[:, 1::4] = X[:, 1::4] > 1
    X[:, 2::4] = np.round(X[:, 2::4] * 3)
    X[:, ::2][rng.random(X[:, ::2].shape) < 0.2] = np.nan
    X[:4, 0] = [np.inf, -np.inf, -0.0, 1e-42][: len(X)]
    return X


def gradient_pairs(rng, rows):
    """Large enough to wrap 32-bit counters, with outliers past them, tiny Hessians and rows that are left out."""
    grad = (rng.normal(0.5, 1, (TREES, rows)) * 2**27).astype(np.float32)
    hess = (rng.random((TREES, rows)) * 2**28).astype(np.float32)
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


def bins_of(X, *arguments, exact=False, **options):
    """With the padding of the tuned kernels, or without any."""
    bin_features = functools.partial(jboost.bin_features, X, *arguments, **options)
    return (jax.jit(bin_features)() if exact else bin_features())._matrix


def each(*values):
    return jnp.tile(jnp.array(values, jnp.int32)[None], (TREES, 1))


def table_of(routes, n_bins):
    """Entry 1 splits the root into 2 and 3, which entries 2 and 3 split into 4 to 7."""
    nodes, categories = jax.tree.map(jnp.asarray, routes).packed(jnp.asarray(n_bins))
    zeros, pairs = each(0, 0, 0, 0), jnp.zeros((TREES, 4, 2, 2), jnp.int64)
    return SplitTable(
        each(-1, 0, 2, 3),
        zeros,
        zeros.astype(jnp.uint32),
        zeros,
        zeros.astype(jnp.float32),
        *jnp.unstack(nodes[..., 1:], axis=-1),
        categories,
        pairs,
        pairs.astype(jnp.float32),
        each(4)[:, 0],
    )


def row_counts(rows):
    return rows.counts.reshape(TREES, 8, -1)[..., -1]


def two_depths(
    device, bins, grad, hess, routes, in_tree, zeroed=False, search_children=lambda pool, totals: (pool, None)
):
    """Sums the root, node 2, and nodes 4 to 7 into the slots 0 to 5. In between, it may search nodes 2 and 3."""
    scales, table = Scales(each(0, 0), None, jnp.array([zeroed, False]), None), table_of(routes, bins.n_bins)
    rows, pool, totals = start_tree(device, bins, grad, hess, scales, LIMITS, 8, 6, zeroed)
    rows = copy_columns(device, bins, rows, in_tree)
    pool = histogram(device, bins, rows, pool if zeroed else pool + 77, each(0, -1), each(0, 0), in_tree, zeroed)
    rows = partition(device, bins, rows, table, each(1, -1))
    counts = row_counts(rows)[:, 2:4]
    pool, best = search_children(histogram(device, bins, rows, pool, each(-1, 2), each(-1, 1), in_tree, zeroed), totals)
    rows = partition(device, bins, rows, table, each(3, 2))
    pool = histogram(device, bins, rows, pool, each(4, 5, -1, 6, 7), each(2, 3, 0, 4, 5), in_tree, zeroed)
    return (totals, counts, row_counts(rows)[:, 4:]), pool, best


def nodes_of(slot, sibling, sums, bounds, allowed):
    return Nodes(slot, 0 * slot, slot.astype(np.uint32), slot, sibling, sums, bounds, allowed)


def growth_of(bins, penalties, limits, in_tree, directions=None, seen=None):
    """With what a search for splits reads."""
    return Growth(bins, directions, Slots(0, 0), penalties, limits, None, None, in_tree, seen)


def one_each(best, batch):
    """Keep the first of the best candidates for each node, where a GPU gives several."""
    parts = best.score.shape[1] // batch
    chosen = best.score.reshape(-1, batch, parts).argmax(axis=2) + parts * jnp.arange(batch)[None]
    return jax.vmap(lambda own, chosen: jax.tree.map(lambda x: x[chosen], own))(best, chosen)


def assert_same_candidates(best, expected, slots, platform):
    with jax.enable_x64(True):
        best = jax.device_get(one_each(best, slots.shape[1]))
    # XLA's division on a GPU is within two units of the last place. On a CPU it is exact.
    np.testing.assert_allclose(
        best.score[slots >= 0], expected.score[slots >= 0], rtol=1e-6 if platform == "cuda" else 0
    )
    found = np.isfinite(expected.score)
    assert found.any() and not found[slots < 0].any()
    assert_same_bits([x[found] for x in best[1:]], [x[found] for x in expected[1:]])
