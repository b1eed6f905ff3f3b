"""One round of boosting: margins -> gradients -> trees -> leaf values -> margins."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jboost._data.arrays import by_output, by_row
from jboost._data.bins import Bins
from jboost._model import Forest
from jboost._predict.predict import with_start
from jboost._random import draw
from jboost._settings import PerRound
from jboost._train.data import Targets
from jboost._train.state import State
from jboost._tree.grow import Task, grow
from jboost._tree.leaves import leaf_weights
from jboost._tree.rules import Capacity, Rules
from jboost._tree.sampling import sample_rows
from jboost._tree.tree import Tree


def make_round(first: State, bins: Bins, targets: Targets) -> Callable[[State], State]:
    """A function from state to state. What stays the same in every round is computed here, once."""
    params, objective, backend, key = first._params, first.model.objective, first._backend, first._key
    _, outputs, parallel, _ = first.model.leaf_values.shape
    gradients = objective._bind(targets.labels, targets.weights, targets.qid, backend)
    capacity = Capacity.of(params, bins.shape[0])
    max_delta_step = getattr(objective, "max_delta_step", params.max_delta_step)
    rules = Rules.of(
        params, jnp.asarray(0.0 if max_delta_step is None else max_delta_step, jnp.float32), capacity, bins.shape[1]
    )
    rules = jax.tree.map(lambda x: jnp.broadcast_to(x, (outputs * parallel, *x.shape)), rules)

    def boost(state: State) -> State:
        round, live = state.model.n_rounds, state._live
        with jax.named_scope("gradients"):
            margins = with_start(state._sums, first.model.intercept, targets.base_margin)
            round_key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), round)
            # A lane that has finished gets no gradients, and so costs the grower nothing.
            grad, hess = (
                jnp.repeat(jnp.where(live, by_output(x), 0), parallel, axis=0)
                for x in gradients(by_row(margins), round_key)
            )
            seeds = _tree_seeds(key, round, outputs, parallel)
            grad, hess = sample_rows(grad, hess, seeds, jnp.asarray(params.subsample))
        tree, leaves, finite = jax.tree.map(
            lambda x: checkpoint_name(x, "grown"), grow(bins._matrix, Task(grad, hess, rules, seeds), capacity, backend)
        )
        with jax.named_scope("update"):
            rate: Any = params.learning_rate
            rate = rate.values[round] if isinstance(rate, PerRound) else rate
            values = jax.vmap(leaf_weights)(tree, leaves, grad, hess, rules) * (rate * (1 / parallel))
            sums = _add_trees(state._sums, values, leaves)
            failed = live & ~(finite.all() & jnp.isfinite(values).all())
            state = dataclasses.replace(state, _sums=sums, _failed_round=jnp.where(failed, round, state._failed_round))
            return _record(state, _as_forest(tree, bins), values, live)

    # A derivative keeps each round's margins and leaves, and works the rest out again without growing anything.
    return jax.checkpoint(boost, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names("grown"))


def _tree_seeds(key: Array, round: Array, outputs: int, parallel: int) -> Array:
    by_output = draw(draw(draw(key[0], key[1]), round), jnp.arange(outputs, dtype=jnp.int32))
    return draw(by_output[:, None], jnp.arange(parallel, dtype=jnp.int32)[None]).ravel()


def _add_trees(sums: Array, values: Array, leaves: Array) -> Array:
    """Adds a round's trees one after another, as `predict` does, so that both give the same bits."""
    steps = jnp.take_along_axis(values, leaves.astype(jnp.int32), axis=1, mode="promise_in_bounds")
    if len(steps) == len(sums):
        return sums + steps
    steps = steps.reshape(len(sums), -1, sums.shape[1]).swapaxes(0, 1)
    return jax.lax.scan(lambda sums, step: (sums + step, None), sums, steps)[0]


def _as_forest(tree: Tree, bins: Bins) -> Forest:
    routes = tree.routes
    threshold = jnp.where(routes.left >= 0, bins._thresholds(routes.feature, routes.threshold), 0)
    return Forest(routes._replace(threshold=threshold), tree.gain, tree.sums[..., 1])


def _record(state: State, forest: Forest, values: Array, live: Array) -> State:
    model = state.model
    place = jnp.where(live, model.n_rounds, len(model.leaf_values))
    forest, values = jax.tree.map(
        lambda old, new: old.at[place].set(new.reshape(old.shape[1:]), mode="drop"),
        (model._forest, model.leaf_values),
        (forest, values),
    )
    n_rounds = model.n_rounds + live.astype(jnp.int32)
    model = dataclasses.replace(model, _forest=forest, leaf_values=values, n_rounds=n_rounds, best_round=n_rounds - 1)
    return dataclasses.replace(state, model=model)
