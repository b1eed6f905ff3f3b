"""An eager fit runs in timed stretches, and between them answers Ctrl-C, calls back and writes checkpoints.

A stretch returns its trees, and the host puts the model together. So no program depends on the number of rounds.
"""

import functools
import operator
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._distributed.processes import Processes
from jboost._jax.checks import OnError, Report, enforce
from jboost._jax.host import fetch
from jboost._jax.transforms import is_traced, pad_axis
from jboost._kernels.backend import Backend
from jboost._kernels.tables import DenseBins
from jboost._model.model import Model
from jboost._programs.keys import is_built_in
from jboost._programs.program import Executable, Program
from jboost._train.assembly import ModelSpec
from jboost._train.callbacks import Callbacks
from jboost._train.checkpoint import Checkpoint, CheckpointWriter
from jboost._train.log import MAX_ROUNDS, LogFormat, Status
from jboost._train.loop import while_rounds
from jboost._train.problem import Problem
from jboost._train.progress import ProgressBar
from jboost._train.round import Round
from jboost._train.start import start
from jboost._train.state import Carry, Outcome, Training
from jboost._train.verdict import Roots, verdict

STRETCH_SECONDS = 0.5  # how long Ctrl-C may have to wait
CALLBACK_SECONDS = 0.03  # how much work a callback that stops the fit may waste


@functools.partial(Program, donates=True)
def _stretch(
    sums: Array, carry: Carry, training: Training, rates: Array, count: Array, nodes: Array, *, backend: Backend
) -> tuple[Carry, Array]:
    log_format = LogFormat(training, nodes)
    carry, log = carry._replace(sums=sums), jnp.zeros(log_format.size, jnp.int32)
    carry, log = while_rounds(Round(training, backend), carry, rates, count, log, log_format.write)
    return carry, training.targets.layout.replicate(log)


def _arguments(training: Training, carry: Carry, rates: Any = (), count: int = 0, nodes: int = 0) -> tuple[Any, ...]:
    rates = pad_axis(np.asarray(rates[:MAX_ROUNDS], np.float32), MAX_ROUNDS)
    if training.targets.layout.mesh is not None:  # they come back sharded, which would compile a second program
        carry = carry._replace(**fetch(carry.without_rows()))
    return carry.sums, carry._replace(sums=None), training, rates, np.int32(count), np.int32(nodes)


def _prepare(training: Training, carry: Carry, backend: Backend) -> Executable:
    return _stretch.prepare(*_arguments(training, carry), backend=backend)


def run_stretches(
    problem: Problem,
    on_error: OnError,
    checkpoint: Checkpoint | None,
    bar: ProgressBar,
    callbacks: Callbacks,
    callback_seconds: float = CALLBACK_SECONDS,
) -> tuple[Model, Report] | None:
    """The model, on the host. None if a function of the user's turns out to have closed over a tracer."""
    backend = problem.backend
    first = start(problem, eager=True, prepare=functools.partial(_prepare, backend=backend))
    if is_traced(first[:3]):
        return None
    (training, carry, rates, spec, report), processes = first, Processes(problem.source.layout.mesh)
    del first  # or its margins would be held
    # A model that is too small could not even be put together.
    enforce(report, (), "raise" if spec.capacity and training.config.end_round > spec.capacity else on_error)
    stretch, first_round = _prepare(training, carry, backend), int(carry.round)
    model = spec.first_model(training.config.objective, *fetch((training.intercept, problem.init_model)), np)
    writer = None if checkpoint is None else CheckpointWriter(checkpoint, problem, training, model, carry, rates)
    model, carry = (model, carry) if writer is None else writer.resume()
    status = Status.of(fetch(carry._replace(sums=None, eval_sums=(), optimizer=None, dropout=None)), training.config)
    seconds = min(callback_seconds, STRETCH_SECONDS) if callbacks.given else STRETCH_SECONDS
    log_format, rounds = LogFormat(training, spec.sizes.nodes), _first_rounds(problem, training, seconds)
    stretch.wait()
    while status.live:
        count = min(
            *processes.exchange(rounds), log_format.max_rounds, MAX_ROUNDS if writer is None else writer.rounds_left
        )
        if callbacks.given and carry.dropout is not None:  # rounds after a stop would have changed the earlier trees
            count = 1
        before = time.perf_counter()
        carry, log = stretch(*_arguments(training, carry, rates[status.round - first_round :], count, log_format.nodes))
        if is_traced(log):
            return None
        statuses, outcomes = log_format.read(fetch(log), count)
        rounds = max(int(len(outcomes.gain) * seconds / (time.perf_counter() - before)), 1)
        stop = _call_back(callbacks, statuses, outcomes, spec, processes) if callbacks else None
        status = statuses.at(-1) if stop is None else statuses.at(stop)._replace(live=0)
        outcomes = outcomes if stop is None else jax.tree.map(operator.itemgetter(slice(stop + 1)), outcomes)
        model = spec.with_rounds(model, outcomes, status.round, status.best_round)
        if writer is not None and status.failed_round < 0 and stop is None:  # or the carry may be past the model
            writer.update(model, carry, status.live)
        latest = list(spec.named(outcomes.scores[-1]).items())[-1:]
        bar.update(
            int(status.round) - first_round,
            status.live,
            {f"{name} {label}": x for name, scores in latest for label, x in scores.items()},
        )
    model = model if carry.dropout is None else fetch(carry.dropout).weighted(model)
    score = fetch(carry.best.score) if training.config.patience else np.float32(0)
    carry = carry._replace(failed_round=status.failed_round, best=carry.best._replace(score=score))
    roots = Roots.of(model._forest.gain[first_round:], model._forest.cover[first_round:])
    return model, report + verdict(carry, roots, training)


def _call_back(
    callbacks: Callbacks, statuses: Status, outcomes: Outcome, spec: ModelSpec, processes: Processes
) -> int | None:
    """The turn of a stretch after which a callback stops the fit, in any process."""
    with processes.failing_together():
        for turn, scores in enumerate(outcomes.scores):
            status = statuses.at(turn)
            named = {name: {k: float(x) for k, x in by_label.items()} for name, by_label in spec.named(scores).items()}
            if any(processes.exchange(callbacks.after(int(status.round) - 1, named, not status.live))):
                return turn
    return None


def _first_rounds(problem: Problem, training: Training, seconds: float) -> int:
    """How many rounds surely fit a stretch, before any has been timed."""
    is_known = problem.backend.device.is_native and is_built_in(training) and isinstance(training.bins, DenseBins)
    cells = (
        (problem.source.layout.rows + training.bins.n_cells)
        * problem.source.schema.n_features
        * training.config.plan.margins
    )
    return max(int(problem.backend.device.budget.cells_a_second * seconds / cells), 1) if is_known else 1
