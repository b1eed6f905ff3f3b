"""One round of boosting: margins -> gradients -> trees -> leaf values -> margins -> scores."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jboost._data.arrays import by_output, by_row
from jboost._data.bins import Bins
from jboost._data.shards import over_shards
from jboost._model import Forest
from jboost._predict.predict import with_start
from jboost._predict.walk import find_leaves
from jboost._random import draw
from jboost._settings import PerRound
from jboost._train.continuing import add_trees
from jboost._train.evaluation import Evaluation, Scores, make_scorer
from jboost._train.problem import Data
from jboost._train.state import State
from jboost._tree.categories import seen_levels
from jboost._tree.constraints import Constraints, refit_bounds
from jboost._tree.grow import Grower, Task
from jboost._tree.leaves import leaf_weights
from jboost._tree.rules import Capacity, Rules
from jboost._tree.sampling import sample_rows
from jboost._tree.tree import Tree
from jboost.objectives._base import weighted

KEPT = "grown"


def kept(arrays: Any) -> Any:
    """Marks what a derivative keeps from the forward pass."""
    return jax.tree.map(lambda x: checkpoint_name(x, KEPT), arrays)


def remade_for_derivatives(function: Callable[[State], State]) -> Callable[[State], State]:
    """A derivative keeps a round's margins, trees and leaves, and works out the rest again without growing anything."""
    return jax.checkpoint(function, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names(KEPT))


class Round:
    """A function from state to state. What stays the same in every round is computed once, when it is made."""

    def __init__(self, first: State, data: Data) -> None:
        self.first, self.data, self.params, self.backend = first, data, first._params, first._backend
        params, objective, targets = self.params, first.model.objective, data.targets
        self.outputs, self.parallel = first.model.leaf_values.shape[1:3]
        self.gradients = targets.bind_gradients(objective, self.backend)
        self.refit = targets.bind_refit(objective, self.backend)
        self.score = make_scorer(params, first.model, data.sets, self.backend)
        (n_rows, n_features), layout = data.bins.shape, targets.layout
        self.grow = Grower(Capacity.of(params, n_rows), Constraints.of(params, data.bins._schema), self.backend, layout)
        max_delta_step = jnp.asarray(getattr(objective, "max_delta_step", params.max_delta_step), jnp.float32)
        rules = Rules.of(params, max_delta_step, self.grow.capacity, n_features)
        rules = rules._replace(seen_levels=seen_levels(data.bins._matrix, targets.weights, layout))
        self.rules = jax.tree.map(lambda x: jnp.broadcast_to(x, (self.outputs * self.parallel, *x.shape)), rules)

    def __call__(self, state: State) -> State:
        round, live = state.model.n_rounds, state._live
        with jax.named_scope("gradients"):
            margins = with_start(state._sums, self.first.model.intercept, self.data.targets.base_margin)
            state, task, sampled = self._task(state, margins)
        tree, leaves, finite = kept(self.grow(self.data.bins._matrix, task))
        with jax.named_scope("update"):
            if self.refit is None:
                weights = jax.vmap(leaf_weights)(tree, leaves, task.grad, task.hess, self.rules)
            else:
                weights = self._refit_weights(self.refit, tree, margins, leaves, sampled)
            values = jnp.where(live, weights * (self._learning_rate(round) * (1 / self.parallel)), 0)
            failed = live & ~(finite.all() & jnp.isfinite(values).all())
            forest, values, leaves = self._by_output((_as_forest(tree, self.data.bins), values, leaves))
            state = dataclasses.replace(
                state,
                _sums=add_trees(state._sums, values, leaves),
                _failed_round=jnp.where(failed, round, state._failed_round),
            )
        with jax.named_scope("evaluate"):
            state, scores = self._evaluate(state, forest, values)
        with jax.named_scope("update"):
            return _record(state, forest, values, scores, live)._in_shards(self.data)

    def _task(self, state: State, margins: Array) -> tuple[State, Task, Array]:
        """Each tree's gradient pairs, and which rows it has sampled."""
        key, round, layout = self.first._key, state.model.n_rounds, self.data.targets.layout
        round_key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), round)
        grad, hess = self.gradients(by_row(margins), round_key)
        if state._optimizer is not None:
            grad, optimizer = state._optimizer.apply(grad, by_row(margins))
            grad, state = weighted(grad, layout.weights(None)), dataclasses.replace(state, _optimizer=optimizer)
        # A lane that has finished gets no gradients, and so costs the grower nothing.
        grad, hess = (jnp.repeat(jnp.where(state._live, by_output(x), 0), self.parallel, axis=0) for x in (grad, hess))
        by_tree = draw(draw(draw(key[0], key[1]), round), jnp.arange(self.outputs, dtype=jnp.int32))
        seeds = draw(by_tree[:, None], jnp.arange(self.parallel, dtype=jnp.int32)[None]).ravel()
        share, method = jnp.asarray(self.params.subsample), self.params.sampling_method
        factors = sample_rows(grad, hess, layout.numbers(), seeds, share, method)
        return state, Task(grad * factors, hess * factors, self.rules, seeds), factors > 0

    def _refit_weights(self, refit: Any, tree: Tree, margins: Array, leaves: Array, sampled: Array) -> Array:
        weights = refit(margins, *self._by_output((leaves, sampled)), tree.gain.shape[1]).reshape(tree.gain.shape)
        is_leaf = (tree.routes.left < 0) & (tree.sums[..., 1] > 0)
        weights, bounds, constraints = jnp.where(is_leaf, weights, 0), tree.bounds, self.grow.constraints
        if constraints.monotone:
            bounds = jax.vmap(refit_bounds, (0, 0, None, 0, None))(
                tree, weights, constraints.directions, self.rules.max_weight, self.grow.capacity.depth
            )
        return jnp.where(is_leaf, jnp.clip(weights, bounds[..., 0], bounds[..., 1]), 0)

    def _learning_rate(self, round: Array) -> Array:
        rate: Any = self.params.learning_rate
        return rate.values[round - self.first._first_round] if isinstance(rate, PerRound) else rate

    def _evaluate(self, state: State, forest: Forest, values: Array) -> tuple[State, Scores]:
        def leaves(s: Evaluation) -> Array:
            find = functools.partial(find_leaves, self.backend)
            return kept(over_shards(s.targets.layout, find, s.table, lax.stop_gradient(forest.routes), axis=2))

        sums = {
            s.name: add_trees(state._eval_sums[s.name], values, leaves(s))
            for s in self.data.sets
            if s.table is not None
        }
        scores = self.score([sums.get(evaluation.name, state._sums) for evaluation in self.data.sets])
        return dataclasses.replace(state, _eval_sums=sums), scores

    def _by_output(self, arrays: Any) -> Any:
        return jax.tree.map(lambda x: x.reshape(self.outputs, self.parallel, *x.shape[1:]), arrays)


def _as_forest(tree: Tree, bins: Bins) -> Forest:
    routes = tree.routes
    numeric = (routes.left >= 0) & ~routes.categorical
    threshold = jnp.where(numeric, bins._thresholds(routes.feature, routes.threshold), 0)
    return Forest(routes._replace(threshold=threshold), tree.gain, tree.sums[..., 1])


def _record(state: State, forest: Forest, values: Array, scores: Scores, live: Array) -> State:
    model, round = state.model, state.model.n_rounds
    place = jnp.where(live, round, len(model.leaf_values))

    def write(by_round: Array, new: Array) -> Array:
        if new.shape != by_round.shape[1:]:  # init_model had larger trees; their room is kept
            new = lax.dynamic_update_slice(by_round[round], new, (0,) * new.ndim)
        return by_round.at[place].set(new, mode="drop")

    history = {
        name: by_metric | {label: write(by_metric[label], score) for label, score in scores.get(name, {}).items()}
        for name, by_metric in model.history.items()
    }
    watch, is_best = (None, live) if state._watch is None else state._watch.after(scores, state._sums, live)
    model = dataclasses.replace(
        model,
        _forest=jax.tree.map(write, model._forest, forest),
        leaf_values=write(model.leaf_values, values),
        history=history,
        n_rounds=round + live.astype(jnp.int32),
        best_round=jnp.where(is_best, round, model.best_round),
    )
    return dataclasses.replace(state, model=model, _watch=watch)
