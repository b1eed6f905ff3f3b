"""Runs the rounds of all members, in one of two loops that give the same bits.

Under a transformation, all rounds are one `lax.scan`, which has a derivative. An eager call runs a `lax.while_loop` in
timed chunks, so that no program depends on the number of rounds, and the caller can act between two chunks.
"""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import pad_axis
from jboost._distributed.processes import Processes
from jboost._jax.host import fetch
from jboost._jax.transforms import any_in_batch, repeated
from jboost._kernels.backend import Backend
from jboost._kernels.tables import DenseBins
from jboost._programs.program import Program
from jboost._train.runner.log import MAX_ROUNDS, LogFormat, Status
from jboost._train.runner.recorders import KeepTrees, Record, Recorder
from jboost._train.runner.round import Round, remade_for_derivatives
from jboost._train.runner.state import Carry, Outcome, Run, Training

CHUNK_SECONDS = 0.5  # how long Ctrl-C may have to wait
QUICK_ROUND_CELLS = 2**28  # rows x features x trees
QUICK_TREE_NODES = 2**10


class Chunk(NamedTuple):
    """Some rounds that have been run. `statuses` and `records` have an axis of those rounds, before any of members."""

    carry: Carry  # after the last of them
    statuses: Status
    records: Record

    @property
    def status(self) -> Status:
        return Status._make(x[-1] for x in self.statuses)

    def up_to(self, turn: int) -> "Chunk":
        """Drop the records of the rounds after this one. The carry stays as it is."""
        return Chunk(self.carry, *jax.tree.map(lambda x: x[: turn + 1], (self.statuses, self.records)))


class Pace(NamedTuple):
    """What limits the length of a chunk."""

    seconds: float = math.inf
    max_rounds: Callable[[], int] = lambda: MAX_ROUNDS  # asked before each chunk


def run_rounds(run: Run, carry: Carry, recorder: Recorder, pace: Pace | None = None) -> Iterator[Chunk]:
    """Run rounds until every member has ended, and yield them chunk by chunk. A traced run has just one chunk.

    An eager run takes over the memory of `carry.sums`, and the next chunk takes that of the carry which is yielded.
    """
    if run.placement.is_eager:
        return _in_chunks(run, carry, recorder, pace or Pace())
    static = dict(recorder=recorder, may_end_early=run.may_end_early, backend=run.placement.backend)
    return iter([scan_rounds(run.training, carry, run.rates, **static)])


@Program
def scan_rounds(
    training: Training, carry: Carry, rates: Array, *, recorder: Recorder, may_end_early: bool, backend: Backend
) -> Chunk:
    """Run a round for each learning rate. If members `may_end_early`, rounds after all have ended are skipped."""

    def of_member(training: Training, rates: Array, carry: Carry) -> tuple[Carry, tuple[Status, Record]]:
        boost = Round(training, backend)

        def skip(carry: Carry, _: Array) -> tuple[Carry, Outcome]:
            return carry, jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), Outcome.shapes(training))

        def one_round(carry: Carry, rate: Array) -> tuple[Carry, tuple[Status, Record]]:
            if may_end_early:
                carry, outcome = lax.cond(any_in_batch(carry.is_live(boost.config)), boost, skip, carry, rate)
            else:
                carry, outcome = boost(carry, rate)
            return carry, (Status.of(carry, boost.config), recorder(outcome))

        return lax.scan(remade_for_derivatives(one_round), carry, lax.optimization_barrier(rates))

    carry, by_round = training.map(of_member, rates, carry)
    return Chunk(carry, *jax.tree.map(lambda x: jnp.moveaxis(x, len(training.members.shape), 0), by_round))


class _Loop(NamedTuple):
    turn: Array  # int32: how many rounds of the chunk have been run
    carry: Carry
    log: Array


@functools.partial(Program, donates=True)
def _run_chunk(
    sums: Array,
    carry: Carry,
    training: Training,
    rates: Array,
    count: Array,
    nodes: Array,
    *,
    recorder: Recorder,
    backend: Backend,
) -> tuple[Carry, Array]:
    """Run at most `count` rounds, and return the carry and the log."""
    rounds_a_test = _rounds_a_test(training, carry, backend)

    def of_member(training: Training, rates: Array, carry: Carry) -> tuple[Carry, Array]:
        config, log_format = training.config, LogFormat(training, _record_shapes(training, recorder), nodes)
        # Rounds past the end of the chunk change nothing, like those past the end of the fit.
        in_chunk = dataclasses.replace(config, end_round=jnp.minimum(config.end_round, carry.round + count))
        boost = Round(dataclasses.replace(training, config=in_chunk), backend)

        def one_round(loop: _Loop) -> _Loop:
            carry, outcome = boost(loop.carry, lax.dynamic_index_in_dim(rates, loop.turn, keepdims=False))
            with jax.named_scope("update"):
                log = log_format.write(
                    loop.log, jnp.minimum(loop.turn, count), Status.of(carry, config), recorder(outcome)
                )
            return _Loop(loop.turn + 1, carry, log)

        def is_wanted(loop: _Loop) -> Array:
            return (loop.turn < count) & any_in_batch(loop.carry.is_live(config))

        first = _Loop(jnp.int32(0), carry, jnp.zeros(log_format.size, jnp.int32))
        _, carry, log = lax.while_loop(is_wanted, repeated(one_round, rounds_a_test), first)
        return carry, training.targets.layout.replicate(log)

    return training.map(of_member, rates, carry._replace(sums=sums))


def _rounds_a_test(training: Training, carry: Carry, backend: Backend) -> int:
    """Choose how many rounds run between two tests of whether to go on. Each test makes a GPU wait for the host.

    A few idle rounds may follow the last. They must be cheap, and no user's function or optimizer may see them.
    """
    config, budget = training.config, backend.device.budget
    trees = config.plan.tree_outputs * math.prod(training.members.shape)
    is_quick = trees * math.prod(training.bins.shape) <= QUICK_ROUND_CELLS and config.plan.tree.nodes < QUICK_TREE_NODES
    may_idle = not (config.runs_users_code or config.booster.changes_earlier_trees or carry.optimizer is not None)
    return budget.rounds_a_test if is_quick and may_idle else 1


def _record_shapes(training: Training, recorder: Recorder) -> Record:
    shapes = Outcome.shapes(training)
    return (
        recorder(shapes) if isinstance(recorder, KeepTrees) else jax.eval_shape(recorder, shapes)
    )  # tracing takes time


def _arguments(training: Training, carry: Carry, rates: Any, count: int = 0, nodes: int = 0) -> tuple[Any, ...]:
    rates = pad_axis(np.asarray(rates[..., :MAX_ROUNDS], np.float32), MAX_ROUNDS, axis=-1)
    if training.targets.layout.mesh is not None:  # they come back sharded, which would compile a second program
        carry = carry._replace(**fetch(carry.without_rows()))
    return carry.sums, carry._replace(sums=None), training, rates, np.int32(count), np.int32(nodes)


def compile_ahead(run: Run, carry: Carry, recorder: Recorder) -> Any:
    """Begin to compile an eager run's loop, in the background. Arrays that are not ready yet may be given as shapes."""
    arguments = _arguments(run.training, carry, run.rates)
    return _run_chunk.prepare(*arguments, recorder=recorder, backend=run.placement.backend)


def _in_chunks(run: Run, carry: Carry, recorder: Recorder, pace: Pace) -> Iterator[Chunk]:
    training = run.training
    program = compile_ahead(run, carry, recorder)
    processes = Processes(run.training.targets.layout.mesh)
    log_format = LogFormat(training, _record_shapes(training, recorder), run.spec.sizes.nodes)
    status = fetch(
        carry._replace(sums=None, eval_sums=(), best=carry.best._replace(sums=None), optimizer=None, booster=None)
    )
    done, seconds = int(np.max(status.round) - run.first_round), min(pace.seconds, CHUNK_SECONDS)
    # Only a single fit can have ended already, when it goes on from a checkpoint.
    is_live, rounds = training.members.shape or status.is_live(training.config), _first_rounds(run, seconds)
    rounds_a_test = _rounds_a_test(training, carry, run.placement.backend)
    program.wait()
    while is_live:
        count, before = min(*processes.exchange(rounds), log_format.max_rounds), time.perf_counter()
        count = min(count - count % rounds_a_test or count, pace.max_rounds())  # a remainder would leave rounds idle
        carry, log = program(*_arguments(training, carry, run.rates[..., done:], count, log_format.nodes))
        chunk = Chunk(carry, *log_format.read(fetch(log), count))
        done, is_live = done + len(chunk.statuses.live), chunk.status.live.any()
        rounds = max(int(len(chunk.statuses.live) * seconds / (time.perf_counter() - before)), 1)
        yield chunk


def _first_rounds(run: Run, seconds: float) -> int:
    """Estimate how many rounds surely fit into a chunk, before any has been timed."""
    training, device = run.training, run.placement.backend.device
    if training.config.runs_users_code or run.placement.is_on_mesh or not isinstance(training.bins, DenseBins):
        return 1
    trees = training.config.plan.tree_outputs * math.prod(training.members.shape)
    cells = (run.rows + training.bins.n_cells) * run.spec.schema.n_features * trees
    return max(int(device.budget.cells_a_second * seconds / cells), 1)
