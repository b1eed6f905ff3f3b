"""The rules that give leaves their values."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._data.arrays import by_output, by_row
from jboost._forest.nodes import LinearLeaves
from jboost._kernels.backend import Backend
from jboost._kernels.grower.gain import bounded_step
from jboost._kernels.grower.growing import Penalties
from jboost._kernels.moments import moments_by_leaf
from jboost._train.config import Config
from jboost._train.leaves.grown_round import GrownRound, by_tree_output
from jboost._train.targets import Targets
from jboost._tree.leaves import full_newton_step, leaf_weights
from jboost._tree.linear_leaves import fit_linear_leaves, path_terms
from jboost.objectives._base import BoundHessian, LeafQuantiles


class Leaves(NamedTuple):
    """What each node adds to a margin if it is a leaf, before the learning rate."""

    values: Array  # float32[tree outputs, nodes]
    linear: LinearLeaves | None = None


LeafRule = Callable[[GrownRound], Leaves]


def choose_leaf_rule(config: Config, targets: Targets, backend: Backend) -> LeafRule:
    """Pick the rule that the objective and the parameters call for. This runs once, before the first round.

    `_base/combinations.py` must refuse any two that cannot both apply, or one would be dropped here in silence.
    """
    rule: LeafRule = sketch_leaves if config.plan.sketch else newton_leaves
    if (quantiles := targets.bind_leaf_quantiles(config.objective, backend)) is not None:
        rule = functools.partial(quantile_leaves, quantiles)
    elif config.plan.full_hessian:
        rule = functools.partial(full_hessian_leaves, targets.bind_hessian(config.objective))
    return rule if config.linear_lambda is None else functools.partial(linear_leaves, rule, config.linear_lambda)


def newton_leaves(grown: GrownRound) -> Leaves:
    """Take Newton's step from the sums that the grower has found."""
    return Leaves(jax.vmap(leaf_weights)(grown.tree, *grown.leaves_and_pairs, grown.penalties, grown.shares))


def sketch_leaves(grown: GrownRound) -> Leaves:
    """Take Newton's step for every output, where the grower has seen only a sketch of them."""
    return Leaves(grown.bounded(jax.vmap(bounded_step)(*grown.totals(), grown.penalties)))


def quantile_leaves(quantiles: LeafQuantiles, grown: GrownRound) -> Leaves:
    """Give each leaf a quantile of its sampled rows' residuals."""
    plan = grown.plan
    arrays = by_tree_output(plan, (grown.leaves, grown.rows.factors > 0), is_shared=True)
    leaves, is_sampled = (x.reshape(plan.outputs, plan.parallel, -1) for x in arrays)
    weights = quantiles(grown.rows.margins, leaves, is_sampled, plan.tree.nodes)
    return Leaves(grown.bounded(weights.reshape(plan.tree_outputs, -1)))


def full_hessian_leaves(hessian_column: BoundHessian, grown: GrownRound) -> Leaves:
    """Take Newton's step for all outputs together. The Hessians are summed a column at a time, to bound memory."""
    rows = grown.rows

    @jax.checkpoint
    def summed_column(output: Array) -> Array:
        return grown.sums_by_leaf(by_output(hessian_column(by_row(rows.margins), output))[None] * rows.factors[:, None])

    hessians = lax.map(summed_column, jnp.arange(grown.plan.outputs, dtype=jnp.int32)).transpose(1, 3, 0, 2)
    by_leaf = jax.vmap(full_newton_step, (1, 0, None), 1)
    steps = jax.vmap(by_leaf)(grown.sums_by_leaf(rows.grad), hessians, Penalties.unstack(grown.stacked_penalties))
    return Leaves(grown.bounded(by_tree_output(grown.plan, steps)))


def linear_leaves(constant_rule: LeafRule, ridge: Array, grown: GrownRound) -> Leaves:
    """Add to another rule's leaves a ridge regression on the features that were split above each."""
    values, (leaves, grad, hess) = constant_rule(grown).values, grown.leaves_and_pairs
    find_terms = jax.vmap(functools.partial(path_terms, grown.bins, count=grown.plan.terms))
    terms = lax.stop_gradient(find_terms(grown.tree.on_values))
    moments = moments_by_leaf(grown.backend, grown.layout, grown.table, terms, leaves.astype(jnp.int32), grad, hess)
    shares = jnp.ones_like(values) if grown.shares is None else grown.shares
    return Leaves(values, fit_linear_leaves(terms, moments, grown.totals(), values, shares, grown.penalties, ridge))
