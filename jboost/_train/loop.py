"""All rounds of a fit: as one program under a transformation, and in timed stretches when eager."""

import sys
import time
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax

from jboost._errors import Report
from jboost._processes import Processes
from jboost._settings import UpTo, capacity_of
from jboost._train.checkpoint import Keeper
from jboost._train.problem import Data
from jboost._train.round import Round, remade_for_derivatives
from jboost._train.state import State
from jboost._transforms import any_lane, is_traced

STRETCH_SECONDS = 0.3  # how long Ctrl-C may have to wait
BAR_DELAY_SECONDS = 1.0


class Status(NamedTuple):
    """What the host wants to know about a state."""

    live: Array
    rounds_done: Array
    any_split: Array
    best_round: Array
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


@jax.jit
def _run_some(state: State, data: Data, rounds: Array) -> tuple[State, Status]:
    end = state.model.n_rounds + rounds
    state = lax.while_loop(lambda state: state._live & (state.model.n_rounds < end), Round(state, data), state)
    return state._in_shards(data), data.targets.layout.copy(Status.of(state))


def run(first: State, data: Data, progress: bool | None, keeper: Keeper | None) -> tuple[State, Status]:
    """Grows all rounds. The stretches and `run_all` repeat the same compiled round, and give the same bits."""
    if is_traced((first, data)):
        return run_all(first, data)
    state, rounds, bar, started = first, 1, None, time.perf_counter()
    processes = Processes(data.targets.layout.mesh)
    try:
        while True:
            before, rounds = time.perf_counter(), rounds if keeper is None else min(rounds, keeper.rounds_left)
            state, status = _run_some(state, data, np.int32(rounds))
            if is_traced(state):  # a function of the user's has closed over a tracer
                return run_all(first, data)
            live, now = bool(status.live.block_until_ready()), time.perf_counter()
            if keeper is not None:
                keeper.update(state, live)
            if bar is None and (progress or (progress is None and live and _wants_bar(now - started))):
                from tqdm.auto import tqdm

                bar = tqdm(total=capacity_of(first._params.n_rounds), unit="round", desc="jboost")
            if bar is not None:
                if first._eval_names:
                    name = first._eval_names[-1]
                    bar.set_postfix({f"{name} {k}": f"{v:.5g}" for k, v in status.latest[name].items()}, refresh=False)
                bar.update(int(status.rounds_done) - bar.n)
            if not live:
                return state, status
            rounds = min(max(int(rounds * STRETCH_SECONDS / (now - before)), 1), 2**20)
            rounds = min(processes.exchange(rounds))
    finally:
        if bar is not None:
            bar.close()


def _wants_bar(seconds: float) -> bool:
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return watched and seconds > BAR_DELAY_SECONDS
