"""Computes what linear leaves add to the Shapley values of their plain ones.

A feature that is not known counts as its term's origin, which is the mean of the leaf's rows, or as the value of a
background row. As in `_kernels/shapley.py`, the values are an integral of how fast the mean changes with the
probability t of knowing each feature. Here autodiff finds that rate.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._forest.nodes import LinearLeaves
from jboost._jax.transforms import any_in_batch
from jboost._kernels.routes import goes_right
from jboost._kernels.shapley import POINTS, ShapleyTrees, quadrature
from jboost._numerics.topology import at, doublings, node_numbers
from jboost._predict.blocks import by_blocks
from jboost._predict.paths import Paths

CELLS_AT_ONCE = 2**21  # rows x terms of all leaves of a tree


class LinearTerms(NamedTuple):
    """The linear leaves of some trees, prepared for SHAP values. The arrays are [outputs, trees, nodes]."""

    linear: LinearLeaves  # with its constants less the plain values, and no terms but at leaves in use
    parent: Array
    link: Array  # int32[..., terms]: the lowest node on the path whose parent tests the term's feature, or the root

    @classmethod
    def of(cls, linear: LinearLeaves, trees: Paths, players: Array) -> Self:
        feature = jnp.where(((trees.depth > 0) & (trees.routes.left < 0))[..., None], linear.feature, -1)
        player = jnp.where(feature >= 0, players[feature], -1)

        def climb(state: tuple[Array, Array]) -> tuple[Array, Array]:
            node, link = state
            tested = players[at(trees.routes.feature, at(trees.parent, node))]
            is_lowest = (link == 0) & (tested[..., None] == player)
            return at(trees.parent, node), jnp.where(is_lowest, node[..., None], link)

        start = node_numbers(trees.parent), jnp.zeros_like(feature)
        link = lax.while_loop(lambda state: any_in_batch((at(trees.depth, state[0]) > 0).any()), climb, start)[1]
        excess = linear._replace(constant=linear.constant - trees.values, feature=feature)
        return cls(excess, trees.parent, link)

    def unknown(self, stand_in: Array | None) -> Array:
        """Compute what each leaf adds to its plain value if no feature is known."""
        return _excess(self.linear, jnp.float32(0), jnp.zeros_like(self.linear.origin), stand_in)

    def parts(self, trees: ShapleyTrees, stand_in: Array | None, table: Array, along: Array | None = None) -> Array:
        """Compute the terms' SHAP values, or their change when the features in the mask `along` become known."""

        def of_block(block: Array) -> Array:
            def add(total: Array, tree: Any) -> tuple[Array, None]:
                return total + _of_tree(block, stand_in, along, *tree), None

            by_output = self, trees.routes.unpacked(), trees.odds, trees.plans
            return lax.map(lambda own: lax.scan(add, jnp.zeros_like(block), own)[0], by_output).swapaxes(0, 1)

        return by_blocks(of_block, table, CELLS_AT_ONCE // self.link[0, 0].size)


def _excess(linear: LinearLeaves, known: Array, values: Array, stand_in: Array | None) -> Array:
    """Compute the mean of what leaves add to their plain values, if each feature is `known` with that probability."""
    is_used = linear.feature >= 0
    sides = (known, values), (1 - known, linear.origin if stand_in is None else stand_in[linear.feature])
    is_finite = sum(probability * (jnp.isfinite(x) | ~is_used).astype(jnp.float32) for probability, x in sides)
    terms = sum(probability * jnp.where(jnp.isfinite(x) & is_used, x - linear.origin, 0) for probability, x in sides)
    line = linear.constant + (linear.slope * terms / jnp.where(is_finite > 0, is_finite, 1)).sum(axis=-1)
    return jnp.where(is_used.any(axis=-1), jnp.prod(is_finite, axis=-1) * line, 0)


def _of_tree(
    block: Array,
    stand_in: Array | None,
    along: Array | None,
    prepared: LinearTerms,
    routes: Any,
    odds: Any,
    plan: Array,
) -> Array:
    parent, is_child, steps = prepared.parent, odds.depth > 0, range(doublings(len(prepared.parent)))
    share = jnp.where(odds.is_right, odds.right_share[parent], 1 - odds.right_share[parent])
    own_share, earlier = odds.own_share[parent], jnp.where(is_child, odds.earlier[parent], 0)

    def of_row(row: Array) -> Array:
        # Whether the row takes the path to a node at its parent, and at every split above on the same feature.
        follows = takes = (goes_right(row[routes.feature, None], routes)[parent, 0] == odds.is_right) | ~is_child
        further = earlier
        for _ in steps:
            follows, further = follows & follows[further], further[further]
        pull = jnp.where(follows[earlier], takes.astype(jnp.float32) - share, 0)

        def mean(t: Array) -> Array:
            above = t[routes.feature[parent]]
            reach, top = jnp.where(is_child, share + pull * above / (own_share * (1 - above) + above), 1), parent
            for _ in steps:
                reach, top = reach * reach[top], top[top]
            own, link = t[prepared.linear.feature], prepared.link
            if_known = own * follows[link].astype(jnp.float32)
            if_not = (1 - own) * jnp.where(link > 0, (own_share * share)[link], 1)
            known = if_known / jnp.where(if_known + if_not > 0, if_known + if_not, 1)
            return (reach * _excess(prepared.linear, known, row[prepared.linear.feature], stand_in)).sum()

        def add_point(point: Array, total: Array) -> Array:
            t, _, weight = jnp.asarray(quadrature())[point // POINTS, :, point % POINTS]
            rates, t = jax.grad(mean), jnp.full_like(row, t)
            direction = None if along is None else along.astype(jnp.float32)
            return total + weight * (rates(t) if direction is None else jax.jvp(rates, (t,), (direction,))[1])

        return lax.fori_loop(POINTS * plan[1], POINTS * (plan[1] + plan[2]), add_point, jnp.zeros_like(row))

    return jax.vmap(of_row)(block)
