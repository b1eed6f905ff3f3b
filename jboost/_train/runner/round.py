"""One round of boosting: margins -> gradients -> trees -> leaf values -> margins -> scores."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jboost._data.arrays import by_output, by_row
from jboost._data.binning.shards import over_shards
from jboost._distributed.layout import Layout
from jboost._forest.ensemble import Ensemble
from jboost._kernels.backend import Backend
from jboost._kernels.grower.finish_tree import GrownTree
from jboost._kernels.grower.fixed_point import bits_for_light_rows
from jboost._model.margins import add_intercept, add_trees
from jboost._numerics.exact import sum_in_order
from jboost._predict.walk import leaves_of, sums_of
from jboost._train.boosters.plain import NewTrees, RoundInfo
from jboost._train.leaves.grown_round import GrownRound, RoundRows, by_tree, by_tree_output
from jboost._train.leaves.rules import choose_leaf_rule
from jboost._train.runner.penalties import penalties_by_tree, sketch_penalties
from jboost._train.runner.state import Carry, Outcome, Training
from jboost._tree.categories import seen_categories
from jboost._tree.grow import Grower
from jboost._tree.leaves import own_shares
from jboost._tree.records import TreeInputs, TreesAndLeaves
from jboost._tree.sampling import sample_rows, sketched, tree_seeds
from jboost.objectives._base import weighted

T = TypeVar("T")
KEPT = "grown"


def kept(arrays: T) -> T:
    """Mark arrays that a derivative keeps from the forward pass."""
    return jax.tree.map(lambda x: checkpoint_name(x, KEPT), arrays)


def remade_for_derivatives(function: Callable[..., T]) -> Callable[..., T]:
    """Make a round's derivative keep its margins, trees and leaves, and recompute the rest without growing again."""
    return jax.checkpoint(function, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names(KEPT))


class Round:
    """A function from one carry to the next. What stays the same in every round is computed once, when it is made."""

    def __init__(self, training: Training, backend: Backend) -> None:
        self.training, self.backend, targets = training, backend, training.targets
        # A constant would be folded, and round differently.
        self.config = config = lax.optimization_barrier(training.config)
        self.plan = plan = config.plan
        self.gradients = targets.bind_gradients(objective := config.objective, backend)
        self.metrics = [
            [s.targets.bind_metric(metric, objective, backend) for metric in config.metrics] for s in training.sets
        ]
        is_even = objective._has_constant_hessian and targets.weights is None and plan.sampling_method == "uniform"
        self.grow = Grower(plan.tree, backend, targets.layout, plan.is_random, is_even, plan.tries_sets)
        seen = seen_categories(training.bins, targets.real_weights, targets.layout.capacity, backend, targets.layout)
        rules, self.seen = jax.tree.map(lambda x: jnp.broadcast_to(x, (plan.trees, *x.shape)), (config.rules, seen))
        penalties = penalties_by_tree(config, targets, training.intercept, self.gradients)
        rules = rules._replace(penalties=by_tree(plan, penalties))
        self.leaf_rule, self.penalties = choose_leaf_rule(config, targets, backend), rules.penalties
        self.rules, self.constraints = rules, training.constraints
        if plan.sketch:  # its directions mix the outputs, so only the leaves can be bounded
            self.rules = rules._replace(penalties=sketch_penalties(rules.penalties, plan.sketch))
            self.constraints = training.constraints._replace(directions=None)
        self.extra_bits = None
        if targets.weights is not None:
            self.extra_bits = bits_for_light_rows(targets.weights, rules.penalties).max(axis=1)

    def __call__(self, carry: Carry, learning_rate: Array) -> tuple[Carry, Outcome]:
        """Run one round. For a fit that has ended, the carry stays as it is and the outcome is junk."""
        training, config, live = self.training, self.config, carry.is_live(self.config)
        seeds, all_sums = tree_seeds(config.key, carry.round, self.plan), [carry.sums, *carry.eval_sums]

        def for_each_table(function: Callable[[Any, Layout, Backend], Array]) -> list[Any]:
            return kept(self._for_each_table(all_sums, function))

        info = RoundInfo(carry.round, seeds[0], live)
        sums, memo = config.booster.margins(carry.booster, info, all_sums, for_each_table)
        with jax.named_scope("gradients"):
            margins = add_intercept(sums, training.intercept, training.targets.base_margin)
            rows, carry = self._rows(carry, margins, seeds, live)
        grown = kept(self.grow(training.bins, self.constraints, self._task(rows, seeds)))
        with jax.named_scope("update"):
            rates = jnp.reshape(learning_rate if config.output_rates is None else config.output_rates, (-1, 1, 1))
            trees = _if_live(live, self._with_leaves(grown, rows).scaled(rates * (1 / self.plan.parallel)))
            numbers = jax.tree.leaves((trees.values, trees.linear))
            is_finite = jnp.stack([grown.finite.all(), *(jnp.isfinite(x).all() for x in numbers)])
            new = NewTrees(trees, self._by_group(grown.tree.on_bins.nodes), rates)
            booster, earlier_sums, added = config.booster.update(carry.booster, memo, all_sums, new)
            sums, *eval_sums = self._with_trees(earlier_sums, added, grown)
        with jax.named_scope("evaluate"):
            scores = self._scores([sums if own is None else own for own in eval_sums])
            best = carry.best.after(carry.round, scores, sums, live, config, training.members.stop_together)
        carry = carry._replace(
            sums=sums,
            eval_sums=tuple(eval_sums),
            round=carry.round + live.astype(jnp.int32),
            failed_round=jnp.where(live & ~is_finite.all(), carry.round, carry.failed_round),
            best=best,
            booster=config.booster.note_best(booster, live & (best.round == carry.round)),
        )
        return carry.in_shards(training.targets.layout), Outcome(trees, *self._gain_and_cover(grown), scores)

    def _with_leaves(self, grown: TreesAndLeaves, rows: RoundRows) -> Ensemble:
        """Give the grown trees their leaves, before the learning rate."""
        plan, training, tree = self.plan, self.training, grown.tree
        shared = tree.on_bins, tree.on_values, tree.gain, own_shares(grown, self.rules, plan.tree.symmetric)
        on_bins, on_values, gain, shares = by_tree_output(plan, shared, is_shared=True)
        sums, bounds = by_tree_output(
            plan, jax.tree.map(lambda x: x[:, :1] if plan.sketch else x, (tree.sums, tree.bounds))
        )
        round = GrownRound(
            tree=GrownTree(on_bins, on_values, gain, sums, bounds),
            shares=shares,
            leaves=grown.leaves,
            rows=rows,
            stacked_penalties=self.penalties,
            directions=training.constraints.directions,
            bins=training.bins,
            table=training.table,
            plan=plan,
            layout=training.targets.layout,
            backend=self.backend,
        )
        trees = Ensemble(tree.on_values, *self.leaf_rule(round))
        return jax.tree.map(lambda x: x.reshape(len(x) // plan.parallel, plan.parallel, *x.shape[1:]), trees)

    def _rows(self, carry: Carry, margins: Array, seeds: Array, live: Array) -> tuple[RoundRows, Carry]:
        """Compute and sample each tree's gradient pairs, and update the states of the objective and the optimizer."""
        config, targets, key = self.config, self.training.targets, None
        if not config.objective._by_row:
            key = jax.random.fold_in(jax.random.wrap_key_data(config.key, impl="threefry2x32"), carry.round)
        gradients = self.gradients
        if config.objective._by_row and targets.weights is None and targets.n_rows is not None:
            # XLA would keep the mask of real rows in memory, if it were the same in every round.
            in_round = dataclasses.replace(targets, n_rows=jnp.where(live, targets.n_rows, 0))
            gradients = in_round.bind_gradients(config.objective, self.backend)
        grad, hess, biases = gradients(by_row(margins), key, carry.biases)
        carry = carry._replace(biases=jax.tree.map(lambda new, old: jnp.where(live, new, old), biases, carry.biases))
        if carry.optimizer is not None:
            grad, optimizer = carry.optimizer.apply(grad, by_row(margins))
            grad, carry = weighted(grad, targets.is_real), carry._replace(optimizer=optimizer)
        # A member of a sweep that has finished gets no gradients, and so costs the grower nothing.
        grad, hess = (jnp.repeat(jnp.where(live, by_output(x), 0), self.plan.parallel, axis=0) for x in (grad, hess))
        grad, hess = by_tree(self.plan, (grad, hess))
        sampling = seeds, config.subsample, self.plan.sampling_method
        factors = sample_rows(self.backend.device, grad, hess, targets.layout.numbers(), *sampling)
        grad, hess = grad * factors[:, None], hess * factors[:, None]
        return RoundRows(margins, grad, hess, jnp.where(live, factors, 0), targets.real_weights), carry

    def _task(self, rows: RoundRows, seeds: Array) -> TreeInputs:
        grad, hess = rows.grad, rows.hess
        if self.plan.sketch:
            grad, hess = sketched(grad, hess, seeds, self.plan.sketch)
        counted = rows.factors > 0 if rows.weights is None else (rows.factors > 0) & (rows.weights > 0)[None]
        return TreeInputs(grad, hess, counted, self.rules, seeds, self.seen, self.extra_bits)

    def _for_each_table(self, all_sums: list[Any], function: Callable[[Any, Layout, Backend], Array]) -> list[Any]:
        """Apply a function to the training table, and then to each evaluation set that has sums of its own."""
        training = self.training
        tables = [(training.bins if training.table is None else training.table, training.targets.layout)]
        tables += [(s.table, s.targets.layout) for s in training.sets]
        return [None if sums is None else function(*own, self.backend) for sums, own in zip(all_sums, tables)]

    def _with_trees(self, all_sums: list[Any], trees: Ensemble, grown: TreesAndLeaves) -> list[Any]:
        if trees.linear is not None:
            steps = self._for_each_table(all_sums, functools.partial(_linear_steps, trees))
            return jax.tree.map(lambda sums, steps: sum_in_order(jnp.concatenate([sums[None], steps])), all_sums, steps)

        def find_leaves(table: Any, layout: Layout, backend: Backend) -> Array:
            find = functools.partial(leaves_of, backend, rows=layout.size)
            return kept(over_shards(layout, find, table, trees.routes, axis=2))

        leaves = [self._by_group(grown.leaves), *self._for_each_table([None, *all_sums[1:]], find_leaves)[1:]]
        return jax.tree.map(lambda sums, leaves: add_trees(sums, trees.values, leaves), all_sums, leaves)

    def _gain_and_cover(self, grown: TreesAndLeaves) -> tuple[Array, Array]:
        """Return each node's gain and cover, summed over a tree's outputs. A sketch holds their mean Hessian."""
        hess = grown.tree.sums[..., 1]
        cover = hess[:, 0] * self.plan.outputs if self.plan.sketch else sum_in_order(hess.swapaxes(0, 1))
        return self._by_group((grown.tree.gain, cover))

    def _scores(self, all_sums: list[Array]) -> Array:
        scores = []
        for evaluation, metrics, sums in zip(self.training.sets, self.metrics, all_sums):
            margins = by_row(add_intercept(sums, self.training.intercept, evaluation.targets.base_margin))
            scores.append([metric(margins) for metric in metrics])
        return jnp.array(scores, jnp.float32).reshape(len(scores), len(self.config.metrics))

    def _by_group(self, arrays: T) -> T:
        return jax.tree.map(lambda x: x.reshape(self.plan.groups, self.plan.parallel, *x.shape[1:]), arrays)


def _if_live(live: Array, trees: Ensemble) -> Ensemble:
    leaves = trees.values, trees.linear
    values, linear = jax.tree.map(lambda x: jnp.where(live, x, -1 if x.dtype == jnp.int32 else 0), leaves)
    return Ensemble(trees.routes, values, linear)


def _linear_steps(trees: Ensemble, table: Any, layout: Layout, backend: Backend) -> Array:
    """Find what each of a round's trees with linear leaves adds, as [parallel trees, outputs, rows]."""

    def of_one(trees: Ensemble) -> Array:
        in_shard = functools.partial(sums_of, backend, layout.size)
        one_round = jax.tree.map(lambda x: x[None, :, None], trees)
        return over_shards(layout, in_shard, table, one_round, jnp.int32(1), axis=1)

    return lax.map(of_one, jax.tree.map(lambda x: x.swapaxes(0, 1), trees))
