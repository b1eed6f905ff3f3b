"""What a run keeps of each round. A recorder is a function from a round's `Outcome` to a `Record`."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from jboost._common.arrays import AnyArray
from jboost._train.runner.final_checks import RootMaxima
from jboost._train.runner.state import Outcome


class Record(NamedTuple):
    """What is kept of one round. All arrays have four bytes to a number."""

    summary: Any  # arrays of a few numbers
    trees: Any = None  # arrays whose third axis counts nodes, of which only those in use travel to the host


Recorder = Callable[[Outcome], Record]


@dataclasses.dataclass(frozen=True)
class KeepTrees:
    """Records the scores as the summary, and the rest of the outcome as the trees."""

    def __call__(self, outcome: Outcome) -> Record:
        return Record(outcome.scores, outcome._replace(scores=None))  # type: ignore[arg-type]


class RoundSummary(NamedTuple):
    scores: AnyArray  # float32[sets, metrics]
    roots: RootMaxima
    nodes: AnyArray  # int32: how many the largest tree has
    gains: AnyArray  # float32[features]: the gain of the splits on each


@dataclasses.dataclass(frozen=True)
class KeepSummaries:
    """Records a `RoundSummary` and no trees. It has the gains of as many `features` as are asked for."""

    features: int = 0

    def __call__(self, outcome: Outcome) -> Record:
        routes = outcome.trees.routes.unpacked(over_bins=True)
        # A GPU would add a scatter's floats in any order.
        is_on = routes.feature.reshape(-1, 1) == jnp.arange(self.features, dtype=jnp.int32)[None]
        gains = jnp.where(is_on, outcome.gain.reshape(-1, 1), 0).sum(axis=0)
        return Record(
            RoundSummary(outcome.scores, RootMaxima.of(outcome.gain, outcome.cover), routes.left.max() + 2, gains)
        )
