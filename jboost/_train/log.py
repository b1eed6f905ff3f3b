"""What a stretch of rounds hands to the host: one int32 array, so that a round is one write and a stretch one transfer.

A round's record is its status, its scores, and then its trees node by node. Each record overwrites the unused nodes of
the one before, so that the log's length follows the trees' true size and not their capacity.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._config.plan import Config
from jboost._train.state import Carry, Outcome, Training

MAX_ROUNDS = 256
WORDS_A_TREE, MAX_WORDS = 2**17, 2**21
STORED_A_WORD = 1024  # of a large table's numbers. A longer log then costs less than the pause between two stretches.


class Status(NamedTuple):
    """Of a fit after a round."""

    round: Any
    best_round: Any
    failed_round: Any
    live: Any

    def at(self, turn: int) -> "Status":
        """One of a stack."""
        return Status(*(x[turn] for x in self))

    @classmethod
    def of(cls, carry: Carry, config: Config) -> "Status":
        return cls(carry.round, carry.best.round, carry.failed_round, carry.is_live(config).astype(np.int32))


class LogFormat:
    """For trees that use so many of their `nodes`. That number may be traced."""

    def __init__(self, training: Training, nodes: Any) -> None:
        self.config, self.nodes, shapes = training.config, nodes, Outcome.shapes(training)
        self.score_shape, plan = shapes.scores.shape, training.config.plan
        self.by_node, self.structure = jax.tree.flatten(shapes._replace(scores=None))  # type: ignore[arg-type]
        self.widths = [math.prod(x.shape) // plan.tree.nodes for x in self.by_node]
        self.header = len(Status._fields) + math.prod(self.score_shape)
        self.stride, self.longest = (self.header + n * sum(self.widths) for n in (nodes, plan.tree.nodes))
        words_a_tree = max(WORDS_A_TREE, sum(x.size for x in jax.tree.leaves(training.bins)) // STORED_A_WORD)
        self.size = self.longest + min(words_a_tree * plan.margins, MAX_WORDS)

    @property
    def max_rounds(self) -> int:
        return min((self.size - self.longest) // self.stride + 1, MAX_ROUNDS)

    def write(self, log: Array, turn: Array, carry: Carry, outcome: Outcome) -> Array:
        arrays = jax.tree.leaves(outcome._replace(scores=None))  # type: ignore[arg-type]
        columns = [jnp.moveaxis(x.view(jnp.int32), 2, 0).reshape(x.shape[2], n) for x, n in zip(arrays, self.widths)]
        nodes = jnp.concatenate(columns, axis=-1)
        record = [jnp.stack(Status.of(carry, self.config)), outcome.scores.view(jnp.int32).ravel(), nodes.ravel()]
        return lax.dynamic_update_slice(log, jnp.concatenate(record), [turn * self.stride])

    def read(self, log: np.ndarray, count: int) -> tuple[Status, Outcome]:
        """The statuses and outcomes of those of at most `count` rounds that were run."""
        records = log[: count * self.stride].reshape(count, self.stride)
        statuses = Status(*records[:, : len(Status._fields)].T)
        last = min(np.flatnonzero(statuses.live == 0), default=count - 1)  # junk follows it
        records = records[: last + 1]
        scores = records[:, len(Status._fields) : self.header].view(np.float32).reshape(last + 1, *self.score_shape)
        nodes = records[:, self.header :].reshape(last + 1, self.nodes, -1)
        arrays = [
            np.moveaxis(x.view(like.dtype).reshape(*x.shape[:2], *like.shape[:2], *like.shape[3:]), 1, 3)
            for x, like in zip(np.split(nodes, np.cumsum(self.widths)[:-1], axis=-1), self.by_node)
        ]
        outcomes = jax.tree.unflatten(self.structure, arrays)._replace(scores=scores)
        return Status(*(x[: last + 1] for x in statuses)), outcomes
