"""The log in which a chunk of rounds reaches the host. It is one int32 array, and so takes one transfer.

A round's entry is its status, its summary, and then any trees node by node. Each entry overwrites the unused nodes of
the one before, so that the log's length follows the trees' true size and not their capacity.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._train.config import Config
from jboost._train.runner.recorders import Record
from jboost._train.runner.state import Carry, Training

MAX_ROUNDS = 256
FEW_ROUNDS = 64  # that a log should hold even of deep trees, since each chunk costs the host a millisecond or so
WORDS_A_TREE, MAX_WORDS = 2**17, 2**21
# A large table gets a word of log for so many of its numbers, which costs less than pausing between chunks.
STORED_A_WORD = 1024


class Status(NamedTuple):
    """How far a fit has come after a round."""

    round: Any  # the next
    best_round: Any
    failed_round: Any
    live: Any  # 1 if it wants another round

    @classmethod
    def of(cls, carry: Carry, config: Config) -> "Status":
        return cls(carry.round, carry.best.round, carry.failed_round, carry.is_live(config).astype(np.int32))


class LogFormat:
    """The layout of one member's log, for trees that use so many of their `nodes`. That number may be traced."""

    def __init__(self, training: Training, shapes: Record, nodes: Any) -> None:
        plan, status = training.config.plan, Status._make([jax.ShapeDtypeStruct((), np.int32)] * len(Status._fields))
        self.nodes = nodes
        self.in_header, self.header_structure = jax.tree.flatten((status, shapes.summary))
        self.by_node, self.tree_structure = jax.tree.flatten(shapes.trees)
        self.widths = [math.prod(x.shape) // plan.tree.nodes for x in self.by_node]
        self.header = sum(math.prod(x.shape) for x in self.in_header)
        self.stride, self.longest = (self.header + n * sum(self.widths) for n in (nodes, plan.tree.nodes))
        words_a_tree = max(WORDS_A_TREE, sum(x.size for x in jax.tree.leaves(training.bins)) // STORED_A_WORD)
        wanted = max(words_a_tree * plan.tree_outputs, FEW_ROUNDS * self.longest)
        self.room = min(wanted, MAX_WORDS) if self.by_node else MAX_ROUNDS * self.header
        self.size = self.room + 2 * self.longest  # idle rounds write their junk after the last entry

    @property
    def max_rounds(self) -> int:
        return min(self.room // self.stride + 1, MAX_ROUNDS)

    def write(self, log: Array, turn: Array, status: Status, record: Record) -> Array:
        entry = [jnp.stack(status), *(x.view(jnp.int32).ravel() for x in jax.tree.leaves(record.summary))]
        if self.by_node:
            arrays = zip(jax.tree.leaves(record.trees), self.widths)
            columns = [jnp.moveaxis(x.view(jnp.int32), 2, 0).reshape(x.shape[2], width) for x, width in arrays]
            entry.append(jnp.concatenate(columns, axis=-1).ravel())
        return lax.dynamic_update_slice(log, jnp.concatenate(entry), [turn * self.stride])

    def read(self, log: np.ndarray, count: int) -> tuple[Status, Record]:
        """Unpack all members' logs of at most `count` rounds. The first axis of each result counts rounds."""
        entries = np.moveaxis(log[..., : count * self.stride].reshape(*log.shape[:-1], count, self.stride), -2, 0)
        is_live = entries[..., Status._fields.index("live")].reshape(count, -1).any(axis=1)
        entries = entries[: min(np.flatnonzero(~is_live), default=count - 1) + 1]  # junk follows the last round
        leading, sizes = entries.shape[:-1], [math.prod(x.shape) for x in self.in_header]
        *header, nodes = np.split(entries, np.cumsum(sizes), axis=-1)
        header = [x.view(like.dtype).reshape(leading + like.shape) for x, like in zip(header, self.in_header)]
        columns = np.split(nodes.reshape(*leading, self.nodes, sum(self.widths)), np.cumsum(self.widths)[:-1], axis=-1)
        trees = [
            np.moveaxis(x.view(like.dtype).reshape(*x.shape[:-1], *like.shape[:2], *like.shape[3:]), x.ndim - 2, x.ndim)
            for x, like in zip(columns, self.by_node)
        ]
        status, summary = jax.tree.unflatten(self.header_structure, header)
        return status, Record(summary, jax.tree.unflatten(self.tree_structure, trees))
