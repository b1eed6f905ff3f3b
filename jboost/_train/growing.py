"""Runs the rounds of a single fit, and puts its model together. `fit` and `auto_fit` both do that."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._distributed.processes import Processes
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import OnError, Report, enforce
from jboost._jax.host import fetch
from jboost._model.model import Model
from jboost._train.callbacks import Callbacks
from jboost._train.checkpoints.checkpoint import Checkpoint, CheckpointWriter
from jboost._train.problem import Problem
from jboost._train.progress import ProgressBar
from jboost._train.runner.assembly import ModelSpec
from jboost._train.runner.final_checks import RootMaxima, final_checks
from jboost._train.runner.log import MAX_ROUNDS
from jboost._train.runner.recorders import KeepTrees
from jboost._train.runner.run import Chunk, Pace, run_rounds
from jboost._train.runner.start import start
from jboost._train.runner.state import Training
from jboost.objectives._base import Objective

CALLBACK_SECONDS = 0.03  # how much work a callback that stops the fit may waste


class Observers(NamedTuple):
    """The things that watch an eager fit from the host, between two chunks of rounds."""

    callbacks: Callbacks
    bar: ProgressBar | None = None
    checkpoint: Checkpoint | None = None
    callback_seconds: float = CALLBACK_SECONDS


def grow_model(problem: Problem, on_error: OnError, observers: Observers) -> tuple[Model, Report]:
    """Fit a model, and report what went wrong. An eager fit's model lies on the host."""
    run, carry, report = start(problem, KeepTrees())
    training, spec = run.training, run.spec
    if not run.placement.is_eager:
        (chunk,) = run_rounds(run, carry, KeepTrees())
        model = first_model(training.config.objective, training.intercept, problem.init_model, spec)
        model, failure = _finished(training, chunk, model, spec)
        return model, report + failure

    # A model that is too small could not even be put together.
    enforce(report, (), "raise" if spec.capacity and training.config.end_round > spec.capacity else on_error)
    model = spec.first_model(training.config.objective, *fetch((training.intercept, problem.init_model)), np)
    writer = observers.checkpoint and CheckpointWriter(observers.checkpoint, problem, run, model, carry)
    model, carry = writer.resume() if writer else (model, carry)
    failed_round, callbacks, booster = np.int32(-1), observers.callbacks, training.config.booster

    def max_rounds() -> int:
        # The rounds after a callback's stop are dropped, which must leave the earlier trees as they were.
        return 1 if callbacks.given and booster.changes_earlier_trees else writer.rounds_left if writer else MAX_ROUNDS

    pace = Pace(observers.callback_seconds if callbacks.given else math.inf, max_rounds)
    for chunk in run_rounds(run, carry, KeepTrees(), pace):
        stop = _call_back(callbacks, chunk, spec, Processes(training.targets.layout.mesh)) if callbacks else None
        if stop is not None:
            chunk = chunk.up_to(stop)
        carry, status, failed_round = chunk.carry, chunk.status, chunk.status.failed_round
        model = spec.with_rounds(model, chunk.records, status.round, status.best_round)
        if writer and failed_round < 0 and stop is None:  # or the carry may be past the model
            writer.update(model, carry, status.live)
        if observers.bar:
            scores = list(spec.named(chunk.records.summary[-1]).items())[-1:]
            latest = {f"{name} {label}": x for name, by_label in scores for label, x in by_label.items()}
            observers.bar.update(int(status.round - run.first_round), status.live and stop is None, latest)
        if stop is not None:
            break
    model = booster.finalize(fetch(carry.booster), model)
    score = fetch(carry.best.score) if training.config.patience else np.float32(0)
    carry = carry._replace(failed_round=failed_round, best=carry.best._replace(score=score))
    roots = RootMaxima.of(model._forest.gain[run.first_round :], model._forest.cover[run.first_round :])
    return model, report + final_checks(training, carry, roots)


@bounded_jit(static_argnums=3)
def first_model(objective: Objective, intercept: Array, earlier: Model | None, spec: ModelSpec) -> Model:
    return spec.first_model(objective, intercept, earlier, jnp)


def with_chunk(training: Training, chunk: Chunk, model: Model, spec: ModelSpec) -> Model:
    """Add the rounds of a traced run to a model."""
    model = spec.with_rounds(model, chunk.records, chunk.carry.round, chunk.carry.best.round)
    return training.config.booster.finalize(chunk.carry.booster, model)


@bounded_jit(static_argnums=3)
def _finished(training: Training, chunk: Chunk, model: Model, spec: ModelSpec) -> tuple[Model, Report]:
    report = final_checks(training, chunk.carry, RootMaxima.of(chunk.records.trees.gain, chunk.records.trees.cover))
    return training.targets.layout.replicate((with_chunk(training, chunk, model, spec), report))


def _call_back(callbacks: Callbacks, chunk: Chunk, spec: ModelSpec, processes: Processes) -> int | None:
    """Tell the callbacks of each round of a chunk. Return the turn after which one stops the fit, in any process."""
    statuses = chunk.statuses
    with processes.failing_together():
        for turn, scores in enumerate(chunk.records.summary):
            named = {name: {k: float(x) for k, x in by_label.items()} for name, by_label in spec.named(scores).items()}
            if any(processes.exchange(callbacks.after(int(statuses.round[turn]) - 1, named, not statuses.live[turn]))):
                return turn
    return None
