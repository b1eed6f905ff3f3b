"""Monotone and interaction constraints."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._base.columns import position_of
from jboost._columns.schema import Schema
from jboost._config.params import Params
from jboost._kernels.grower.finish_tree import GrownTree
from jboost._kernels.grower.gain import child_bounds
from jboost._kernels.grower.growing import SplitTable
from jboost._programs.capacity import round_up


class Constraints(NamedTuple):
    """A model's monotone and interaction constraints, with their columns resolved to positions."""

    directions: Array | None  # int32[features]: -1, 0 or 1
    members: Array | None  # bool[groups, features]: the features that may share a path

    @classmethod
    def of(cls, params: Params, schema: Schema, feature_capacity: int) -> Self:
        n_features, names = schema.n_features, schema.names
        monotone, groups = params._monotone_columns(schema), params.interaction_constraints or ()
        if unordered := monotone.keys() & schema.categorical.keys():
            raise ValueError(
                f"{schema.label(min(unordered))} has a monotone constraint, but was read as unordered categories. Give "
                "fit the data frame itself, with an ordered categorical in that column, or give it numbers there."
            )
        directions: Any = np.zeros(feature_capacity, np.int32)
        directions[list(monotone)] = list(monotone.values())
        members: Any = np.zeros((round_up(len(groups), minimum=4), feature_capacity), bool)
        for row, group in zip(members, groups):
            row[[position_of("interaction_constraints", column, n_features, names) for column in group]] = True
        return cls(directions if monotone else None, members if groups else None)


def follow_interactions(members: Array, open_groups: Array, table: SplitTable, entries: Array) -> tuple[Array, Array]:
    """Find the features that the children of one tree's entries may split on, as bool[2 * batch, features].

    It also updates bool[entries, groups] `open_groups`: the groups that hold the whole path through each entry.
    """
    feature, is_root = table.feature[entries], (entries == 0)[:, None]
    own = is_root | (open_groups[table.node[entries] // 2] & members.T[feature])
    repeats = jnp.arange(members.shape[1], dtype=jnp.int32)[None] == feature[:, None]
    allowed = is_root | repeats | (own[:, :, None] & members[None]).any(axis=1)
    places = jnp.where(entries >= 0, entries, len(open_groups))
    return jnp.repeat(allowed, 2, axis=0), open_groups.at[places].set(own, mode="drop")


def refit_bounds(tree: GrownTree, weights: Array, directions: Array, max_weight: Array, depth: int) -> Array:
    """Find monotone bounds [nodes, 2] for leaf weights that were refit, and so have another scale than the grower's."""
    routes, cover = tree.on_bins.unpacked(over_bins=True), tree.sums[:, 1]
    left, is_split, nodes = routes.left, routes.left >= 0, len(cover)
    children = jnp.stack([left, left + 1], axis=1)

    def average_children(_: Array, weights: Array) -> Array:
        share = cover[left] / jnp.where(is_split & (cover > 0), cover, 1)
        return jnp.where(is_split, weights[left] * share + weights[left + 1] * (1 - share), weights)

    def bound_children(_: Array, bounds: Array) -> Array:
        clipped = jnp.clip(weights[children], bounds[:, :1], bounds[:, 1:])
        below = child_bounds(bounds, clipped[:, 0], clipped[:, 1], directions[routes.feature])
        return bounds.at[jnp.where(is_split[:, None], children, nodes)].set(below, mode="drop")

    weights = lax.fori_loop(0, depth, average_children, lax.stop_gradient(weights))
    widest = jnp.broadcast_to(lax.stop_gradient(jnp.stack([-max_weight, max_weight])), (nodes, 2))
    return lax.fori_loop(0, depth, bound_children, widest)
