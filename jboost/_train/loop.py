"""All rounds of a fit: as one program under a transformation, and in timed stretches when eager."""

import dataclasses
import functools
import sys
import time
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jboost._errors import Report, enforce
from jboost._host import fetch
from jboost._processes import Processes
from jboost._settings import UpTo, capacity_of
from jboost._train.checkpoint import Keeper
from jboost._train.graphs import Options, can_make_graphs, graph_options
from jboost._train.problem import Data
from jboost._train.round import Round, remade_for_derivatives
from jboost._train.state import State
from jboost._transforms import any_lane, is_traced

STRETCH_SECONDS = 0.5  # how long Ctrl-C may have to wait
BAR_DELAY_SECONDS = 1.0


class Status(NamedTuple):
    """What the host wants to know about a state."""

    live: Any
    rounds_done: Any
    any_split: Any
    best_round: Any
    latest: dict[str, dict[str, Array]]
    report: Report

    @classmethod
    def of(cls, state: State) -> "Status":
        model = state.model
        latest = jax.tree.map(lambda scores: scores[model.n_rounds - 1], model.history)
        any_split = (model._forest.routes.left[..., 0] >= 0).any()
        return cls(
            state._live, model.n_rounds - state._first_round, any_split, model.best_round, latest, state._report()
        )


@jax.jit
def run_all(state: State, data: Data) -> tuple[State, Status]:
    """A loop of fixed length, which has a derivative. It skips the rounds that no lane wants."""
    boost, rounds = Round(state, data), state._params.n_rounds

    def boost_if_wanted(state: State) -> State:
        if state._watch is None and not isinstance(rounds, UpTo):
            return boost(state)
        return lax.cond(any_lane(state._live), boost, lambda state: state, state)

    one_round = remade_for_derivatives(boost_if_wanted)
    state, _ = lax.scan(lambda state, _: (one_round(state), None), state, length=capacity_of(rounds))
    return state, data.targets.layout.copy(Status.of(state))


def _stretch(state: State, data: Data, rounds: Array) -> tuple[State, Status]:
    """The new state lacks its parameters, since each would be a buffer to copy."""
    end = state.model.n_rounds + rounds
    state = lax.while_loop(lambda state: state._live & (state.model.n_rounds < end), Round(state, data), state)
    status = data.targets.layout.copy(Status.of(state))
    return dataclasses.replace(state._in_shards(data), _params=None), status  # type: ignore[arg-type]


@functools.cache
def _jitted_stretch(options: Options) -> Any:
    return jax.jit(_stretch, compiler_options=dict(options) or None)


@dataclasses.dataclass
class _Program:
    """What is remembered about a stretch, so that a short fit that is repeated takes a single one."""

    options: Options | None = None
    rounds_a_second: float = 0

    @classmethod
    def of(cls, state: State, data: Data) -> "_Program":
        leaves, structure = jax.tree.flatten((state, data))
        program = _remembered(structure, tuple(map(np.shape, leaves)))
        if program.options is None:
            if data.targets.layout.mesh is None and state._backend.tuned == ("cuda",) and can_make_graphs():
                program.options = graph_options(_jitted_stretch(()).trace(state, data, np.int32(0)).jaxpr.jaxpr)
            else:
                program.options = ()
        return program

    def rounds(self, seconds: float) -> int:
        return min(max(int(self.rounds_a_second * seconds), 1), 2**20)


@functools.lru_cache(maxsize=64)
def _remembered(structure: Any, shapes: Any) -> _Program:
    return _Program()


def run(first: State, data: Data, checks: Report, progress: bool | None, keeper: Keeper | None) -> tuple[State, Status]:
    """Grows all rounds. The stretches and `run_all` repeat the same compiled round, and give the same bits.

    The status reports on the rounds, and on those `checks` of the input that have not been enforced.
    """
    if is_traced((first, data)):
        state, status = run_all(first, data)
        return state, status._replace(report=checks + status.report)
    program, processes = _Program.of(first, data), Processes(data.targets.layout.mesh)
    run_some = _jitted_stretch(program.options)
    if keeper is not None:
        enforce(checks, (), first._on_error)
    state, bar, started = first if keeper is None else keeper.resume(), None, time.perf_counter()
    rounds = min(processes.exchange(program.rounds(0.7 * STRETCH_SECONDS)))
    done = 0 if keeper is None else keeper.round - int(first._first_round)
    try:
        while True:
            before, rounds = time.perf_counter(), rounds if keeper is None else min(rounds, keeper.rounds_left)
            state, status = run_some(state, data, np.int32(rounds))
            state = dataclasses.replace(state, _params=first._params)
            if is_traced(status):  # a function of the user's has closed over a tracer
                state, status = run_all(first, data)
                break
            if first._on_error == "raise":  # before most of the work
                status, checks = fetch((status, checks))
                checks = enforce(checks, Report())
            status, now = fetch(status), time.perf_counter()
            program.rounds_a_second, done = (status.rounds_done - done) / (now - before), status.rounds_done
            if keeper is not None:
                keeper.update(state, status.live)
            if bar is None and (progress or (progress is None and status.live and _wants_bar(now - started))):
                from tqdm.auto import tqdm

                bar = tqdm(total=capacity_of(first._params.n_rounds), unit="round", desc="jboost")
            if bar is not None:
                if first._eval_names:
                    name = first._eval_names[-1]
                    bar.set_postfix({f"{name} {k}": f"{v:.5g}" for k, v in status.latest[name].items()}, refresh=False)
                bar.update(int(status.rounds_done) - bar.n)
            if not status.live:
                break
            rounds = min(processes.exchange(program.rounds(STRETCH_SECONDS)))
    finally:
        if bar is not None:
            bar.close()
    return state, status._replace(report=checks + status.report)


def _wants_bar(seconds: float) -> bool:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return watched and seconds > BAR_DELAY_SECONDS
