"""Describes a model's trees from each node towards its root."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jboost._forest.nodes import Routes
from jboost._model.model import Model
from jboost._model.prepared import TreeBlock
from jboost._numerics.topology import at, doublings, node_numbers, parents_of


class Paths(NamedTuple):
    """Some trees with each node's parent and depth, as [rounds, outputs, parallel trees, nodes]."""

    routes: Routes  # only nodes in use are splits
    values: Array  # float32: 0 but at leaves in use
    parent: Array  # int32: the root, and any node not in use, is its own
    depth: Array  # int32: 0 at those same nodes
    is_right: Array  # bool: whether it is a right child


def trees_in_use(block: TreeBlock, n_features: int) -> Paths:
    """Find the nodes that hang from the roots of the rounds that count.

    A split that is broken, or shares a child with another, becomes a leaf of NaN.
    """
    safe = block.forest.ensemble.sanitized(n_features)
    routes, values = safe.routes, safe.values
    shape = routes.left.shape
    nodes = node_numbers(routes.left)
    parent = parents_of(routes.left)
    intruder = (routes.left >= 0) & ((at(parent, routes.left) != nodes) | (at(parent, routes.left + 1) != nodes))
    parent = jnp.where(at(intruder, parent), nodes, parent)

    def double(_: Array, pair: tuple[Array, Array]) -> tuple[Array, Array]:
        top, depth = pair
        return at(top, top), depth + at(depth, top)

    top, depth = lax.fori_loop(0, doublings(shape[-1]), double, (parent, (parent != nodes).astype(jnp.int32)))
    in_use = (top == 0) & (lax.broadcasted_iota(jnp.int32, shape, 0) < block.n_rounds)
    left = jnp.where(in_use & ~intruder, routes.left, -1)
    values *= jnp.where(intruder, jnp.float32(jnp.nan), jnp.float32(1))
    return Paths(
        routes._replace(left=left),
        jnp.where(in_use & (left < 0), values, 0),
        jnp.where(in_use, parent, nodes),
        jnp.where(in_use, depth, 0),
        in_use & (depth > 0) & (at(left, parent) != nodes),
    )


def one_if_grown(model: Model, n_rounds: Array | None) -> Array:
    """Return 1, or NaN for a traced count of rounds that the model does not have."""
    valid = True if n_rounds is None else (n_rounds >= 0) & (n_rounds <= model.n_rounds)
    return jnp.where(valid, jnp.float32(1), jnp.float32(jnp.nan))
