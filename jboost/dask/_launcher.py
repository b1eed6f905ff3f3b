"""The client's side of a fit: it launches a training process beside each worker, and waits for their model."""

import contextlib
import functools
import math
import pickle
import time
from collections.abc import Callable, Mapping
from typing import Any

from distributed import BaseActorFuture, Client, Future

from jboost._common.errors import warn
from jboost._distributed.processes import ProcessFailed
from jboost._model.model import Model
from jboost.dask._process import POLL_SECONDS, ProcessDied, TrainingProcess, stay_busy
from jboost.dask._training import Assignment, ProcessResult
from jboost.dask._workers import host_of

GRACE_SECONDS = 3.0  # after one process has failed, how long the others have to report the cause


def train_on(
    client: Client, gpus: Mapping[str, int | None], shares: list[dict[str, list[Future]]], job: bytes
) -> Model:
    """Run a pickled job on some workers, in their order. This empties `shares`, so that Dask can free the rows."""
    addresses, threads = list(gpus), client.nthreads()

    def wait_until(is_done: Callable[[], bool]) -> None:
        """Wait, but not for a worker that has gone. Dask would keep its tasks until one with its address came."""
        while True:
            has_finished = is_done()
            if lost := sorted(gpus.keys() - client.nthreads().keys()):
                raise ProcessDied(f"The worker {lost[0]} left the cluster during the fit. Its log may say why.")
            if has_finished:
                return
            time.sleep(POLL_SECONDS)

    with contextlib.ExitStack() as cleanup:
        started = []
        for address in addresses:
            process = client.submit(TrainingProcess, address, shares.pop(0), workers=[address], actor=True, pure=False)
            cleanup.callback(client.cancel, [process, client.submit(stay_busy, process, workers=[address])])
            started.append(process)
        wait_until(lambda: all(process.done() for process in started))
        with client.as_current():  # an actor talks through the current client
            actors = client.gather(started)
        cleanup.callback(_stop, actors)
        wait_until((port := actors[0].free_port()).done)
        assignment = functools.partial(Assignment, job, host_of(addresses[0]), port.result(), len(addresses))
        outcomes = Outcomes(
            [actors[index].train(assignment(index, gpus[x], threads[x])) for index, x in enumerate(addresses)]
        )
        wait_until(outcomes.are_settled)
        return outcomes.model()


def _stop(actors: list[Any]) -> None:
    for actor in actors:
        with contextlib.suppress(RuntimeError, ValueError):  # its worker has gone
            actor.stop()


class Outcomes:
    """The outcomes of a fit's processes, as they arrive."""

    def __init__(self, calls: list[BaseActorFuture[bytes]]) -> None:
        self.calls, self.deadline = calls, math.inf
        self.arrived: dict[int, ProcessResult] = {}

    def are_settled(self) -> bool:
        """Collect new outcomes. After a failure the other processes may never finish, so they get only a short time."""
        for index, call in enumerate(self.calls):
            if index not in self.arrived and call.done():
                try:
                    self.arrived[index] = pickle.loads(call.result())
                except ProcessDied as error:
                    self.arrived[index] = ProcessResult(error=error)
                except OSError:
                    self.arrived[index] = ProcessResult(error=ProcessDied("A worker stopped answering during the fit"))
                if self.arrived[index].error is not None:
                    self.deadline = min(self.deadline, time.monotonic() + GRACE_SECONDS)
        return len(self.arrived) == len(self.calls) or time.monotonic() > self.deadline

    def model(self) -> Model:
        """Repeat the processes' warnings, and return their model or raise the error that caused the others."""
        outcomes = [outcome for _, outcome in sorted(self.arrived.items())]
        for message, category in dict.fromkeys((str(x), type(x)) for one in outcomes for x in one.warnings):
            warn(message, category)
        errors = [outcome.error for outcome in outcomes if outcome.error is not None]
        if deaths := [str(error) for error in errors if isinstance(error, ProcessDied)]:
            raise ProcessDied("\n".join(deaths))
        if errors:
            raise min(errors, key=lambda error: isinstance(error, ProcessFailed))
        return next(outcome.model for outcome in outcomes if outcome.model is not None)
