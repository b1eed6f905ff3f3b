"""Monotone and interaction constraints."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._columns import position_of
from jboost._data.schema import Schema
from jboost._params import Params
from jboost._tree.tree import Tree


@dataclasses.dataclass(frozen=True)
class Constraints:
    """The static limits on splits, with columns resolved to positions."""

    n_features: int
    monotone: tuple[tuple[int, int], ...]  # each constrained feature and its direction
    groups: tuple[tuple[int, ...], ...]  # of features that may share a path
    max_cat_to_onehot: int
    max_cat_threshold: int

    @classmethod
    def of(cls, params: Params, schema: Schema) -> "Constraints":
        n_features, names = schema.n_features, schema.names
        given = params.monotone_constraints or ()
        if len(given) > n_features:
            raise ValueError(f"monotone_constraints has {len(given)} entries, but X has {n_features} features")
        pairs = (item if isinstance(item, tuple) else (position, item) for position, item in enumerate(given))
        monotone = {position_of("monotone_constraints", c, n_features, names): sign for c, sign in pairs if sign}
        if unordered := monotone.keys() & dict(schema.categorical).keys():
            raise ValueError(f"monotone_constraints names column {min(unordered)}, whose categories have no order")
        groups = tuple(
            tuple(position_of("interaction_constraints", column, n_features, names) for column in group)
            for group in params.interaction_constraints or ()
        )
        return cls(n_features, tuple(monotone.items()), groups, params.max_cat_to_onehot, params.max_cat_threshold)

    @property
    def directions(self) -> Array:
        """int32[features]: -1, 0 or 1."""
        features, signs = np.array(self.monotone, np.int32).reshape(-1, 2).T
        directions = np.zeros(self.n_features, np.int32)
        directions[features] = signs
        return jnp.asarray(directions)

    @property
    def members(self) -> Array:
        """bool[groups, features]."""
        members = np.zeros((len(self.groups), self.n_features), bool)
        for row, group in zip(members, self.groups):
            row[list(group)] = True
        return jnp.asarray(members)

    def may_follow(self, open_groups: Array, parent_feature: Array, depth: Array) -> Array:
        """The features that one node may split on, given the groups that hold the whole path to it."""
        repeats = jnp.arange(self.n_features, dtype=jnp.int32) == parent_feature
        return (depth == 0) | repeats | (open_groups[:, None] & self.members).any(axis=0)


def child_bounds(bounds: Array, left_weight: Array, right_weight: Array, direction: Array) -> Array:
    """[..., 2, 2]: a monotone split keeps its children's subtrees on either side of their midpoint."""
    low, high, middle = bounds[..., 0], bounds[..., 1], (left_weight + right_weight) / 2
    sides = [[jnp.where(sign < 0, middle, low), jnp.where(sign > 0, middle, high)] for sign in (direction, -direction)]
    return jnp.stack([jnp.stack(side, axis=-1) for side in sides], axis=-2)


def refit_bounds(tree: Tree, weights: Array, directions: Array, max_weight: Array, depth: int) -> Array:
    """Monotone bounds, [nodes, 2], for leaf weights that were refit and so are on another scale than the grower's."""
    left, cover = tree.routes.left, tree.sums[:, 1]
    is_split, nodes = left >= 0, len(left)
    children = jnp.stack([left, left + 1], axis=1)

    def average_children(_: Array, weights: Array) -> Array:
        share = cover[left] / jnp.where(is_split, cover, 1)
        return jnp.where(is_split, weights[left] * share + weights[left + 1] * (1 - share), weights)

    def bound_children(_: Array, bounds: Array) -> Array:
        clipped = jnp.clip(weights[children], bounds[:, :1], bounds[:, 1:])
        below = child_bounds(bounds, clipped[:, 0], clipped[:, 1], directions[tree.routes.feature])
        return bounds.at[jnp.where(is_split[:, None], children, nodes)].set(below, mode="drop")

    weights = lax.fori_loop(0, depth, average_children, lax.stop_gradient(weights))
    widest = jnp.broadcast_to(lax.stop_gradient(jnp.stack([-max_weight, max_weight])), (nodes, 2))
    return lax.fori_loop(0, depth, bound_children, widest)
