"""The records of a run: what a round reads, what it hands to the next, and what it adds to the model."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jboost._common.arrays import AnyArray
from jboost._distributed.layout import Layout
from jboost._forest.ensemble import Ensemble
from jboost._forest.nodes import LinearLeaves, PackedRoutes
from jboost._jax.transforms import pytree
from jboost._kernels.tables import BinMatrix, Table
from jboost._programs.placement import Placement
from jboost._train.config import Config
from jboost._train.evaluation import Evaluation
from jboost._train.runner.early_stopping import Best
from jboost._train.runner.members import Fold, Members
from jboost._train.runner.optimizer import RowOptimizer
from jboost._train.targets import Targets
from jboost._tree.constraints import Constraints

if TYPE_CHECKING:
    from jboost._train.runner.assembly import ModelSpec

T = TypeVar("T")


@pytree
class Training:
    """The data and hyperparameters that every round reads and none changes. No names of columns or sets are here."""

    config: Config
    constraints: Constraints
    bins: BinMatrix
    targets: Targets
    sets: tuple[Evaluation, ...]
    intercept: Array
    table: Table | None = None  # the values, where bins are not enough
    members: Members = dataclasses.field(default_factory=Members)  # `config` and `intercept` have their axes

    def map(self, function: Callable[..., T], by_grid: Any, *by_member: Any) -> T:
        """Call `function(training, by_grid, *by_member)` for all members at once, each with its own part of those."""

        def of_member(hyperparameters: Any, fold: Fold | None, intercept: Array, *others: Any) -> T:
            config, own = hyperparameters
            alone = Members(stop_together=self.members.stop_together)
            training = dataclasses.replace(self, config=config, intercept=intercept, members=alone)
            return function(training if fold is None else training._in_fold(fold), own, *others)

        return self.members.map(of_member, (self.config, by_grid), self.intercept, *by_member)

    def _in_fold(self, fold: Fold) -> "Training":
        config = self.config if fold.key is None else dataclasses.replace(self.config, key=fold.key)
        if fold.feature_mask is not None:
            config = dataclasses.replace(config, rules=config.rules.within(fold.feature_mask, config.column_shares))
        sets = tuple(evaluation.in_fold(fold) for evaluation in self.sets)
        return dataclasses.replace(self, config=config, targets=self.targets.times(fold.train), sets=sets)

    @property
    def all_targets(self) -> tuple[Targets, ...]:
        return self.targets, *(evaluation.targets for evaluation in self.sets)


class Carry(NamedTuple):
    """The state that changes from round to round. The trees are not part of it."""

    sums: AnyArray  # float32[outputs, rows]: what the trees add to each training margin
    eval_sums: tuple[AnyArray | None, ...]  # the same for each evaluation set that has rows of its own
    round: AnyArray  # int32: the next
    failed_round: AnyArray  # int32: where gradients or leaves stopped being finite, or -1
    best: Best
    optimizer: RowOptimizer | None
    biases: AnyArray | None  # what the objective learns of its rows' positions
    booster: Any  # the state of `config.booster`

    def is_live(self, config: Config) -> Array:
        """Whether the fit wants another round."""
        return (self.round < config.end_round) & (self.failed_round < 0) & (self.best.patience_left > 0)

    def in_shards(self, layout: Layout) -> "Carry":
        """Say on which devices the arrays belong, so that XLA leaves them there from round to round."""
        sums, eval_sums = layout.keep_sharded((self.sums, self.eval_sums), axis=1)
        return self._replace(sums=sums, eval_sums=eval_sums, **layout.replicate(self.without_rows()))

    def without_rows(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("round", "failed_round", "best", "biases", "booster")}


class Outcome(NamedTuple):
    """The trees and scores that one round adds to the model. The trees are [outputs, parallel trees, nodes]."""

    trees: Ensemble
    gain: Array
    cover: Array
    scores: Array  # float32[sets, metrics]

    @classmethod
    def shapes(cls, training: Training) -> "Outcome":
        plan = training.config.plan

        def by_node(count: int, dtype: DTypeLike = np.float32, *more: int) -> Any:
            return jax.ShapeDtypeStruct((count, plan.parallel, plan.tree.nodes, *more), dtype)

        bitsets = by_node(plan.groups, np.uint32, training.bins.bitset_words)
        routes = PackedRoutes(by_node(plan.groups, np.int32, 4), bitsets)
        terms = (by_node(plan.outputs, dtype, plan.terms) for dtype in (np.int32, np.float32, np.float32))
        linear = LinearLeaves(by_node(plan.outputs), *terms) if plan.terms else None
        scores: Any = jax.ShapeDtypeStruct((len(training.sets), len(training.config.metrics)), np.float32)
        return cls(Ensemble(routes, by_node(plan.outputs), linear), by_node(plan.groups), by_node(plan.groups), scores)


class Run(NamedTuple):
    """A batch of fits that is ready for its rounds."""

    training: Training
    rates: AnyArray  # float32[rounds], after the grid's axis if there is one
    first_round: AnyArray  # int32: the round that the first rate is for
    may_end_early: bool  # whether a member may end before the rates do
    rows: int  # how many training rows are real
    spec: "ModelSpec"
    placement: Placement
