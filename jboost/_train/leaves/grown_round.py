"""What a leaf rule is given: a round's trees without values, and the rows that reach their leaves."""

import functools
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from jboost._config.plan import Plan
from jboost._distributed.layout import Layout
from jboost._kernels.backend import Backend
from jboost._kernels.grower.finish_tree import GrownTree
from jboost._kernels.grower.growing import Penalties
from jboost._kernels.leaf_sums import sums_by_leaf
from jboost._kernels.tables import BinMatrix, Table
from jboost._tree.leaves import bounded_weights, node_sums

T = TypeVar("T")


class RoundRows(NamedTuple):
    """What a round knows of its rows."""

    margins: Array  # [outputs, rows]
    grad: Array  # [trees, outputs of a tree, rows], already multiplied by `weights` and by `factors`
    hess: Array
    factors: Array  # [trees, rows], from sampling alone: 0 for a row that was not drawn
    # [rows], or None if all are 1. Padding and the rows that a fold holds out weigh 0, so a count must use these too.
    weights: Array | None


def by_tree(plan: Plan, arrays: T) -> T:
    """Reshape a first axis of outputs times parallel trees to [trees, outputs of a tree]."""
    if not plan.is_vector:
        return jax.tree.map(lambda x: x[:, None], arrays)
    return jax.tree.map(lambda x: x.reshape(plan.outputs, plan.parallel, *x.shape[1:]).swapaxes(0, 1), arrays)


def by_tree_output(plan: Plan, arrays: T, is_shared: bool = False) -> T:
    """Reshape [trees, outputs of a tree, ...] to [outputs x parallel trees, ...].

    An array that `is_shared` by the outputs of a tree has no axis for them, and is repeated for each.
    """

    def one(x: Array) -> Array:
        x = x[:, None] if is_shared else x
        x = jnp.broadcast_to(x, (plan.trees, plan.outputs // plan.groups, *x.shape[2:]))
        return x.swapaxes(0, 1).reshape(plan.tree_outputs, *x.shape[2:])

    return jax.tree.map(one, arrays)


class GrownRound(NamedTuple):
    """The trees of one round, and their rows.

    The first axis of a field counts *tree outputs*, which are each output of each tree, unless it says otherwise. So a
    rule can treat a tree with vector leaves as several trees of one shape.
    """

    tree: GrownTree  # its nodes, with the sums of gradients and Hessians that the grower found
    shares: (
        Array | None
    )  # [tree outputs, nodes]: how much of a node's weight is its own and not its parent's, if not all
    leaves: Array  # [trees, rows]: the leaf that each row reaches
    rows: RoundRows
    stacked_penalties: Array  # [trees, outputs of a tree, penalties]
    directions: Array | None  # int32[features]: the monotone constraints
    bins: BinMatrix
    table: Table | None  # the features' values, if the fit keeps them
    plan: Plan
    layout: Layout
    backend: Backend

    @property
    def penalties(self) -> Penalties:
        return Penalties.unstack(by_tree_output(self.plan, self.stacked_penalties))

    @property
    def leaves_and_pairs(self) -> tuple[Array, Array, Array]:
        """Each row's leaf, gradient and Hessian, as [tree outputs, rows]."""
        grad, hess = by_tree_output(self.plan, (self.rows.grad, self.rows.hess))
        return by_tree_output(self.plan, self.leaves, is_shared=True), grad, hess

    def sums_by_leaf(self, values: Array) -> Array:
        """Add up [trees, channels, rows] exactly, to [trees, channels, nodes]."""
        return sums_by_leaf(self.backend, self.layout, self.plan.tree.nodes, values, self.leaves.astype(jnp.int32))

    def totals(self) -> tuple[Array, Array]:
        """Sum the gradients and the Hessians by leaf. With a sketch, the grower's own sums are not the outputs'."""
        if not self.plan.sketch:
            return jax.vmap(node_sums)(self.tree, *self.leaves_and_pairs)
        return by_tree_output(self.plan, (self.sums_by_leaf(self.rows.grad), self.sums_by_leaf(self.rows.hess)))

    def bounded(self, weights: Array) -> Array:
        """Apply `path_smooth`, `max_delta_step` and the monotone constraints to weights [tree outputs, nodes]."""
        bound = functools.partial(bounded_weights, directions=self.directions, depth=self.plan.tree.depth)
        return jax.vmap(bound)(self.tree, weights, self.shares, self.penalties.max_weight)
