"""One round of boosting: margins -> gradients -> trees -> leaf values -> margins -> scores."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike

from jboost._config.plan import Config
from jboost._data.arrays import by_output, by_row
from jboost._data.shards import over_shards
from jboost._distributed.layout import Layout
from jboost._jax.transforms import AnyArray, pytree, static
from jboost._kernels.backend import Backend
from jboost._kernels.finish_tree import GrownTree
from jboost._kernels.fixed_point import bits_for_light_rows
from jboost._kernels.growing import Penalties
from jboost._kernels.routes import PackedRoutes
from jboost._kernels.tables import BinMatrix
from jboost._model.margins import add_intercept, add_trees
from jboost._predict.walk import leaves_of
from jboost._train.early_stopping import Best
from jboost._train.evaluation import Evaluation
from jboost._train.optimizer import RowOptimizer
from jboost._train.penalties import penalties_by_tree
from jboost._train.targets import Targets
from jboost._tree.categories import seen_categories
from jboost._tree.constraints import Constraints
from jboost._tree.grow import Grower, Task
from jboost._tree.leaves import bounded_weights, leaf_weights
from jboost._tree.sampling import sample_rows, tree_seeds
from jboost.objectives._base import weighted

T = TypeVar("T")
KEPT = "grown"


@pytree
class Training:
    """What every round reads and none changes. It holds no names of columns, categories or sets."""

    config: Config
    constraints: Constraints
    bins: BinMatrix
    targets: Targets
    sets: tuple[Evaluation, ...]
    intercept: Array
    fold_axis: str | None = static(default=None)  # a `vmap` axis whose mean score counts for early stopping


class Carry(NamedTuple):
    """What changes from round to round, but for the trees."""

    sums: AnyArray  # float32[outputs, rows]: what the trees add to each training margin
    eval_sums: tuple[AnyArray | None, ...]  # the same for each evaluation set that has rows of its own
    round: AnyArray  # int32: the next
    failed_round: AnyArray  # int32: where gradients or leaves stopped being finite, or -1
    best: Best
    optimizer: RowOptimizer | None

    def is_live(self, config: Config) -> Array:
        """Whether another round is wanted."""
        return (self.round < config.end_round) & (self.failed_round < 0) & (self.best.patience_left > 0)

    def in_shards(self, layout: Layout) -> "Carry":
        """Says where the arrays belong, so that XLA leaves them there from round to round."""
        round, failed_round, best = layout.replicate((self.round, self.failed_round, self.best))
        return Carry(
            *layout.keep_sharded((self.sums, self.eval_sums), axis=1), round, failed_round, best, self.optimizer
        )


class Outcome(NamedTuple):
    """What a round adds to the model. Its trees are [outputs, parallel trees, nodes]."""

    routes: PackedRoutes
    values: Array
    gain: Array
    cover: Array
    scores: Array  # float32[sets, metrics]

    @classmethod
    def shapes(cls, training: Training) -> "Outcome":
        plan = training.config.plan

        def by_node(dtype: DTypeLike, *more: int) -> Any:
            return jax.ShapeDtypeStruct((plan.outputs, plan.parallel, plan.tree.nodes, *more), dtype)

        routes = PackedRoutes(by_node(np.int32, 4), by_node(np.uint32, training.bins.bitset_words))
        scores: Any = jax.ShapeDtypeStruct((len(training.sets), len(training.config.metrics)), np.float32)
        return cls(routes, by_node(np.float32), by_node(np.float32), by_node(np.float32), scores)


def kept(arrays: T) -> T:
    """Marks what a derivative keeps from the forward pass."""
    return jax.tree.map(lambda x: checkpoint_name(x, KEPT), arrays)


def remade_for_derivatives(function: Callable[..., T]) -> Callable[..., T]:
    """A derivative keeps a round's margins, trees and leaves, and works out the rest again without growing anything."""
    return jax.checkpoint(function, prevent_cse=False, policy=jax.checkpoint_policies.save_only_these_names(KEPT))


class Round:
    """A function from one carry to the next. What stays the same in every round is computed once, when it is made."""

    def __init__(self, training: Training, backend: Backend) -> None:
        self.training, self.backend, targets = training, backend, training.targets
        # A constant would be folded, and round differently.
        self.config = config = lax.optimization_barrier(training.config)
        self.plan, objective = config.plan, config.objective
        self.gradients = targets.bind_gradients(objective, backend)
        self.refit = targets.bind_refit(objective, backend)
        self.metrics = [
            [s.targets.bind_metric(metric, objective, backend) for metric in config.metrics] for s in training.sets
        ]
        self.grow = Grower(self.plan.tree, backend, targets.layout)
        seen = seen_categories(training.bins, targets.real_weights, targets.layout.capacity, backend, targets.layout)
        self.rules, self.seen = jax.tree.map(
            lambda x: jnp.broadcast_to(x, (self.plan.trees, *x.shape)), (config.rules, seen)
        )
        self.rules = self.rules._replace(
            penalties=penalties_by_tree(config, targets, training.intercept, self.gradients)
        )
        self.extra_bits = (
            None if targets.weights is None else bits_for_light_rows(targets.weights, self.rules.penalties)
        )

    def __call__(self, carry: Carry, learning_rate: Array) -> tuple[Carry, Outcome]:
        """A fit that has ended changes nothing, and its outcome is junk."""
        training, live = self.training, carry.is_live(self.config)
        with jax.named_scope("gradients"):
            margins = add_intercept(carry.sums, training.intercept, training.targets.base_margin)
            task, sampled, optimizer = self._task(carry, margins, live)
        tree, leaves, finite = kept(self.grow(training.bins, training.constraints, task))
        with jax.named_scope("update"):
            weights = self._leaf_weights(tree, leaves, task, margins, sampled)
            if self.config.output_rates is not None:
                learning_rate = jnp.repeat(self.config.output_rates, self.plan.parallel)[:, None]
            values = jnp.where(live, weights * (learning_rate * (1 / self.plan.parallel)), 0)
            failed = live & ~(finite[:, None] & jnp.isfinite(values)).all()
            tree, values, leaves = self._by_output((tree, values, leaves))
            sums = add_trees(carry.sums, values, leaves)
        with jax.named_scope("evaluate"):
            eval_sums = tuple(self._add_to_set(*both, tree, values) for both in zip(training.sets, carry.eval_sums))
            scores = self._scores([sums if own is None else own for own in eval_sums])
            best = carry.best.after(carry.round, scores, sums, live, self.config, training.fold_axis)
        carry = Carry(
            sums,
            eval_sums,
            carry.round + live.astype(jnp.int32),
            jnp.where(failed, carry.round, carry.failed_round),
            best,
            optimizer,
        )
        return carry.in_shards(training.targets.layout), Outcome(
            tree.on_values, values, tree.gain, tree.sums[..., 1], scores
        )

    def _task(self, carry: Carry, margins: Array, live: Array) -> tuple[Task, Array, RowOptimizer | None]:
        """Each tree's gradient pairs, and which rows it has sampled."""
        config, targets, optimizer = self.config, self.training.targets, carry.optimizer
        key = None
        if not config.objective._by_row:
            key = jax.random.fold_in(jax.random.wrap_key_data(config.key, impl="threefry2x32"), carry.round)
        grad, hess = self.gradients(by_row(margins), key)
        if optimizer is not None:
            grad, optimizer = optimizer.apply(grad, by_row(margins))
            grad = weighted(grad, targets.is_real)
        # A member of a sweep that has finished gets no gradients, and so costs the grower nothing.
        grad, hess = (jnp.repeat(jnp.where(live, by_output(x), 0), self.plan.parallel, axis=0) for x in (grad, hess))
        seeds = tree_seeds(config.key, carry.round, self.plan)
        factors = sample_rows(grad, hess, targets.layout.numbers(), seeds, config.subsample, self.plan.sampling_method)
        task = Task(grad * factors, hess * factors, self.rules, seeds, self.seen, self.extra_bits)
        return task, factors > 0, optimizer

    def _leaf_weights(self, tree: GrownTree, leaves: Array, task: Task, margins: Array, sampled: Array) -> Array:
        if self.refit is None:
            return jax.vmap(leaf_weights)(tree, leaves, task.grad, task.hess, Penalties.unstack(self.rules.penalties))
        weights = self.refit(margins, *self._by_output((leaves, sampled)), self.plan.tree.nodes).reshape(
            tree.gain.shape
        )
        limits = (
            Penalties.unstack(self.config.rules.penalties).max_weight,
            self.training.constraints.directions,
            self.plan.tree.depth,
        )
        return jax.vmap(lambda tree, weights: bounded_weights(tree, weights, *limits))(tree, weights)

    def _add_to_set(self, evaluation: Evaluation, sums: Array | None, tree: GrownTree, values: Array) -> Array | None:
        if sums is None:
            return None
        layout = evaluation.targets.layout
        find = functools.partial(leaves_of, self.backend, rows=layout.size)
        return add_trees(sums, values, kept(over_shards(layout, find, evaluation.table, tree.on_values, axis=2)))

    def _scores(self, all_sums: list[Array]) -> Array:
        scores = []
        for evaluation, metrics, sums in zip(self.training.sets, self.metrics, all_sums):
            margins = by_row(add_intercept(sums, self.training.intercept, evaluation.targets.base_margin))
            scores.append([metric(margins) for metric in metrics])
        return jnp.array(scores, jnp.float32).reshape(len(scores), len(self.config.metrics))

    def _by_output(self, arrays: T) -> T:
        return jax.tree.map(lambda x: x.reshape(self.plan.outputs, self.plan.parallel, *x.shape[1:]), arrays)
