"""Path-dependent Shapley values of trees, by quadrature.

A feature's Shapley value is the integral over t in [0, 1] of how fast the tree's mean changes with the probability of
knowing that feature, when each feature is known with probability t (Owen's multilinear extension). For one t the tree
is a soft one. A split with a share w of its cover on the right, below splits on the same feature whose shares along the
path multiply to z, sends a row right with the probability

    p = w + (goes_right - w) t / (z (1 - t) + t),

or with p = w if the row itself leaves the path at one of those splits. So the split adds to its feature

    the integral of: probability of reaching it * dp/dt * (right child's mean - left child's mean).

Summed over a feature's splits, the integrand is a polynomial whose degree is below the number of features on a path.
Gauss-Legendre quadrature with half as many points is exact for it.
"""

import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import pad_axis
from jboost._forest.nodes import PackedRoutes, Routes
from jboost._jax.transforms import in_batches, with_64_bits
from jboost._kernels.routes import forest_argument, goes_right
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._kernels.tables import DenseTable, as_matrix, true_size

POINTS = 4  # the points of the quadrature that one pass over a tree takes
# 64 points are exact for 128 features on a path, and near float32 for the longest path allowed.
MAX_PASSES = 16
MAX_DEPTH = 1024
SUM_BITS = 56  # kernels count in whole numbers, so the trees' largest leaves should add up to about 2**this

ABREAST = 32  # the rows that a kernel explains side by side, as in native/shapley.h
SPARE_FRAMES = 2**21
REFERENCE_CELLS = 2**21  # nodes x rows


class Odds(NamedTuple):
    """The facts about each node that no row changes, as [forests, trees, nodes]."""

    right_share: Array  # float32: w
    own_share: Array  # float32: z
    earlier: Array  # int32: the child on the path of the nearest split above on the same feature, or 0
    depth: Array  # int32: 0 at nodes not in use
    is_right: Array  # bool: whether the node is a right child
    value: Array  # float32


class ShapleyTrees(NamedTuple):
    """Trees that are ready to be explained, as [forests, trees, nodes]. No node may have two parents."""

    routes: PackedRoutes
    odds: Odds
    packed_odds: Array  # int32[..., 4]: the struct `Odds`
    plans: Array  # int32[forests, trees, 3]: the depth, the first pass of the quadrature, and the number of passes

    @classmethod
    def of(cls, routes: Routes, odds: Odds, n_features: Array) -> Self:
        depth = odds.depth.max(axis=-1)
        passes = jnp.minimum(-(-jnp.minimum(depth, n_features) // (2 * POINTS)), MAX_PASSES)
        plans = jnp.stack([depth, passes * (passes - 1) // 2, jnp.where(depth > MAX_DEPTH, 0, passes)], axis=-1)
        turns = 2 * (odds.depth - 1) + odds.is_right.astype(jnp.int32)  # negative at the root
        earlier = jnp.take_along_axis(turns, odds.earlier, axis=-1, mode="clip")
        packed = [odds.right_share.view(jnp.int32), odds.own_share.view(jnp.int32), earlier, odds.value.view(jnp.int32)]
        return cls(routes.packed(), odds, jnp.stack(packed, axis=-1), plans)


def shapley(device: Device, table: DenseTable, forest: ShapleyTrees) -> Array:
    """Find the Shapley values, summed over each forest's trees, as float32[forests, features, rows]."""
    (rows, features), (forests, trees, nodes) = table.shape, forest.routes.shape
    if 0 in (rows, forests, trees):
        return jnp.zeros((forests, features, rows), jnp.float32)
    if device.is_native:
        return _native(device, table, forest)

    def of_forest(block: Array, own: Any) -> Array:
        start = jnp.zeros(block.shape[::-1], jnp.float32)
        return lax.scan(lambda sums, tree: (sums + _one_tree(block.T, *tree), None), start, own)[0].T

    def of_block(block: Array) -> Array:
        by_forest = forest.routes.unpacked(), forest.odds, forest.plans
        return lax.map(functools.partial(of_forest, block), by_forest).swapaxes(0, 1)

    return in_batches(of_block, as_matrix(table), max(REFERENCE_CELLS // nodes, 1)).transpose(1, 2, 0)


@functools.cache
def quadrature() -> np.ndarray:
    """Tabulate t, 1 - t and the weight as float32[passes, 3, POINTS], for the rules of 1, 2, 3... passes in turn."""
    rules = [np.polynomial.legendre.leggauss(passes * POINTS) for passes in range(1, MAX_PASSES + 1)]
    x, weight = np.concatenate(rules, axis=1).reshape(2, -1, POINTS)
    return (np.stack([1 + x, 1 - x, weight], axis=1) / 2).astype(np.float32)


def _one_tree(columns: Array, routes: Routes, odds: Odds, plan: Array) -> Array:
    """Find one tree's Shapley values in plain JAX, as [features, rows] like the `columns`."""
    right = goes_right(columns[routes.feature], routes)
    (nodes, rows), is_split = right.shape, routes.left >= 0
    (splits,), n_splits = jnp.nonzero(is_split, size=nodes), is_split.sum(dtype=jnp.int32)

    def to_children(start: Array, pair_of: Any) -> Array:
        def visit(i: Array, by_node: Array) -> Array:
            return lax.dynamic_update_slice_in_dim(by_node, pair_of(splits[i], by_node), routes.left[splits[i]], 0)

        return lax.fori_loop(0, n_splits, visit, start)

    # Whether a row takes the path to a node at every split on its parent's feature.
    follows = to_children(
        jnp.ones((nodes, rows), bool),
        lambda node, follows: jnp.stack([~right[node], right[node]]) & follows[odds.earlier[node]][None],
    )
    share, own_share = odds.right_share[:, None, None], odds.own_share[:, None, None]
    pull = jnp.where(follows[odds.earlier][:, None], right[:, None].astype(jnp.float32) - share, 0)

    def one_pass(index: Array, parts: Array) -> Array:
        known, unknown, weight = jnp.asarray(quadrature())[index][:, None, :, None]
        inverse = 1 / (own_share * unknown + known)
        p = share + pull * known * inverse
        reach = to_children(jnp.ones_like(p), lambda node, reach: jnp.stack([1 - p[node], p[node]]) * reach[node][None])

        def to_parent(i: Array, means: Array) -> Array:
            node = splits[n_splits - 1 - i]
            on_left, on_right = lax.dynamic_slice_in_dim(means, routes.left[node], 2)
            return means.at[node].set(on_left + p[node] * (on_right - on_left))

        means = lax.fori_loop(0, n_splits, to_parent, jnp.broadcast_to(odds.value[:, None, None], p.shape))
        step = means[routes.left + 1] - means[routes.left]
        return parts + (reach * pull * (own_share * inverse**2 * weight) * step).sum(axis=1)

    parts = lax.fori_loop(plan[1], plan[1] + plan[2], one_pass, jnp.zeros((nodes, rows), jnp.float32))

    def add(i: Array, sums: Array) -> Array:  # in turn, as a GPU's scatter of floats does not repeat
        return sums.at[routes.feature[splits[i]]].add(parts[splits[i]])

    return lax.fori_loop(0, n_splits, add, jnp.zeros_like(columns))


@with_64_bits
def _native(device: Device, table: DenseTable, forest: ShapleyTrees) -> Array:
    (rows, features), (forests, trees, nodes), plans = table.shape, forest.routes.shape, forest.plans
    blocks = ceil_div(rows, ABREAST)
    tiles = pad_axis(as_matrix(table), blocks * ABREAST).reshape(blocks, ABREAST, features).swapaxes(1, 2)
    jobs, max_depth = forests * trees * blocks, min(max(nodes // 2, 1), MAX_DEPTH)
    spare = min(jobs * ABREAST * max_depth, SPARE_FRAMES) if device.is_gpu else 0
    shallow = Launch("shapley.shallow_trees", (ceil_div(jobs, 4),), 128, blocks_per_processor=256)
    deep = Launch("shapley.deep_trees", (ceil_div(jobs, 4),), 128, blocks_per_processor=6)
    sums = device.run(
        "shapley",
        [shallow, deep],
        size=true_size(table),
        table=tiles,
        forest=forest_argument(forest.routes),
        odds=forest.packed_odds,
        plans=plans,
        passes=quadrature(),
        deepest=jnp.clip(plans[..., 0].max(), 1, max_depth),
        spare=Out(jnp.int32),
        spare_frames=spare,
    )["sums"]
    return sums.astype(jnp.float32).swapaxes(1, 2).reshape(forests, features, blocks * ABREAST)[..., :rows]
