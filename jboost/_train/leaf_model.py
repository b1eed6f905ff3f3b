"""A round's leaves, once its trees have their shape: Newton's step or what takes its place, and then any lines."""

import functools
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._config.plan import Config, Plan, Rules
from jboost._data.arrays import by_output, by_row
from jboost._kernels.backend import Backend
from jboost._kernels.by_leaf import moments_by_leaf, sums_by_leaf
from jboost._kernels.ensembles import Ensemble
from jboost._kernels.finish_tree import GrownTree
from jboost._kernels.growing import Penalties
from jboost._kernels.tables import BinMatrix, Table
from jboost._train.targets import Targets
from jboost._tree.leaves import bounded_step, bounded_weights, full_newton_step, leaf_weights, node_sums, own_shares
from jboost._tree.lines import fit_lines, path_terms
from jboost._tree.task import Grown

T = TypeVar("T")


class RoundRows(NamedTuple):
    """What a round knows of its rows."""

    margins: Array  # [outputs, rows]
    grad: Array  # [trees, outputs of a tree, rows], times the factors
    hess: Array
    factors: Array  # [trees, rows], from sampling


def by_tree(plan: Plan, arrays: T) -> T:
    """From a first axis of outputs times parallel trees, to [trees, outputs of a tree]."""
    return jax.tree.map(
        lambda x: x.reshape(plan.outputs, plan.parallel, *x.shape[1:]).swapaxes(0, 1) if plan.is_vector else x[:, None],
        arrays,
    )


def _by_margin(plan: Plan, arrays: T, is_shared: bool = False) -> T:
    """The reverse. What `is_shared` by the outputs of a tree has no axis for them."""

    def one(x: Array) -> Array:
        x = x[:, None] if is_shared else x
        x = jnp.broadcast_to(x, (plan.trees, plan.outputs // plan.groups, *x.shape[2:]))
        return x.swapaxes(0, 1).reshape(plan.margins, *x.shape[2:])

    return jax.tree.map(one, arrays)


class LeafModel:
    """Takes each output of a tree with vector leaves as a tree, except for the full Hessian."""

    def __init__(
        self, config: Config, targets: Targets, rules: Rules, directions: Array | None, backend: Backend
    ) -> None:
        self.config, self.plan, self.rules, self.directions = config, config.plan, rules, directions
        self.backend, self.layout = backend, targets.layout
        self.penalties = Penalties.unstack(_by_margin(self.plan, rules.penalties))
        self.quantiles = targets.bind_refit(config.objective, backend)
        self.hessian_column = targets.bind_hessian(config.objective) if self.plan.full_hessian else None

    def __call__(
        self, grown: Grown, searched: Rules, rows: RoundRows, bins: BinMatrix, table: Table | None
    ) -> Ensemble:
        """The round's trees, before the learning rate. They were grown under the `searched` rules."""
        plan, whole = self.plan, grown.tree
        shares = own_shares(grown, searched, plan.tree.symmetric)
        shared = whole.on_bins, whole.on_values, whole.gain, grown.leaves, shares
        on_bins, on_values, gain, leaves, shares = _by_margin(plan, shared, is_shared=True)
        of_outputs = jax.tree.map(lambda x: x[:, :1] if plan.sketch else x, (whole.sums, whole.bounds))
        tree = GrownTree(on_bins, on_values, gain, *_by_margin(plan, of_outputs))
        grad, hess = _by_margin(plan, (rows.grad, rows.hess))
        if (refit := self._refit(grown, leaves, rows)) is None:
            weights = jax.vmap(leaf_weights)(tree, leaves, grad, hess, self.penalties, shares)
        else:
            bounded = functools.partial(bounded_weights, directions=self.directions, depth=plan.tree.depth)
            weights = jax.vmap(bounded)(tree, refit, shares, self.penalties.max_weight)
        linear = None
        if self.config.linear_lambda is not None:
            find_terms = jax.vmap(functools.partial(path_terms, bins, count=plan.terms))
            terms = _by_margin(plan, lax.stop_gradient(find_terms(whole.on_values)), is_shared=True)
            moments = moments_by_leaf(self.backend, self.layout, table, terms, leaves.astype(jnp.int32), grad, hess)
            totals = self._totals(grown, rows) if plan.sketch else jax.vmap(node_sums)(tree, leaves, grad, hess)
            shares = jnp.ones_like(weights) if shares is None else shares
            linear = fit_lines(terms, moments, totals, weights, shares, self.penalties, self.config.linear_lambda)
        return jax.tree.map(
            lambda x: x.reshape(len(x) // plan.parallel, plan.parallel, *x.shape[1:]),
            Ensemble(whole.on_values, weights, linear),
        )

    def _refit(self, grown: Grown, leaves: Array, rows: RoundRows) -> Array | None:
        """The weights that do not follow from the grower's sums."""
        plan = self.plan
        if self.quantiles is not None:
            by_row = leaves, _by_margin(plan, rows.factors > 0, is_shared=True)
            leaves, sampled = (x.reshape(plan.outputs, plan.parallel, -1) for x in by_row)
            return self.quantiles(rows.margins, leaves, sampled, plan.tree.nodes).reshape(plan.margins, -1)
        if self.hessian_column is not None:
            return _by_margin(plan, self._full_steps(grown, rows))
        if plan.sketch:
            return jax.vmap(bounded_step)(*self._totals(grown, rows), self.penalties)
        return None

    def _sums(self, grown: Grown, values: Array) -> Array:
        return sums_by_leaf(self.backend, self.layout, self.plan.tree.nodes, values, grown.leaves.astype(jnp.int32))

    def _totals(self, grown: Grown, rows: RoundRows) -> tuple[Array, Array]:
        return _by_margin(self.plan, (self._sums(grown, rows.grad), self._sums(grown, rows.hess)))

    def _full_steps(self, grown: Grown, rows: RoundRows) -> Array:
        """A column of the Hessians at a time, so that memory does not grow with the square of the outputs."""

        @jax.checkpoint
        def summed_column(output: Array) -> Array:
            column: Any = self.hessian_column
            return self._sums(grown, by_output(column(by_row(rows.margins), output))[None] * rows.factors[:, None])

        hessians = lax.map(summed_column, jnp.arange(self.plan.outputs, dtype=jnp.int32)).transpose(1, 3, 0, 2)
        by_leaf = jax.vmap(full_newton_step, (1, 0, None), 1)
        return jax.vmap(by_leaf)(self._sums(grown, rows.grad), hessians, Penalties.unstack(self.rules.penalties))
