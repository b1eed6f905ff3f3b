"""The program that trains beside a Dask worker, as one process of `jax.distributed`."""

import dataclasses
import os
import pickle
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import jax
from distributed.comm.addressing import unparse_host_port
from jax.sharding import Mesh

from jboost import metrics, objectives
from jboost._config.params import Params
from jboost._model.model import Model
from jboost._train.evaluation import EvalSet
from jboost._train.fit import fit
from jboost.dask._partitions import joined


@dataclasses.dataclass(frozen=True)
class FitArguments:
    """The arguments of a fit. In `rows` and `eval_set`, each collection is replaced by its name."""

    params: Params
    rows: EvalSet
    eval_set: dict[str, EvalSet]
    options: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Assignment:
    """What one process needs to join the others and to train."""

    job: bytes  # loading it may start JAX, which has to wait until the processes have met
    host: str
    port: int
    n_processes: int
    index: int
    gpu: int | None
    threads: int


class ProcessResult(NamedTuple):
    """How a process ended its fit. Only process 0 sends the model."""

    model: Model | None = None
    error: Exception | None = None
    warnings: tuple[Warning, ...] = ()


def pickled_job(job: FitArguments) -> bytes:
    """Pickle a job, after the objectives and metrics that the user has registered, since it may name them."""
    registered = [
        (package.register, kind)
        for package in (objectives, metrics)
        for kind in package._registry._BY_NAME.values()
        if not kind.__module__.startswith("jboost.")
    ]
    return cloudpickle.dumps((registered, cloudpickle.dumps(job)))


def main() -> NoReturn:
    """Receive the partitions and then an `Assignment` from the worker, train, and send a `ProcessResult` back."""
    worker = Connection(int(sys.argv[1]))
    try:
        parts = {name: [worker.recv_bytes() for _ in range(count)] for name, count in worker.recv().items()}
        assignment = worker.recv()
    except (EOFError, OSError):  # the worker has died
        os._exit(1)
    threading.Thread(target=_exit_with, args=(worker,), daemon=True).start()
    with warnings.catch_warnings(record=True) as caught:
        try:
            model = _train(assignment, parts)
            outcome = ProcessResult(model if assignment.index == 0 else None)
        except Exception as error:
            error.add_note(
                f"In training process {assignment.index}:\n{''.join(traceback.format_tb(error.__traceback__))}"
            )
            outcome = ProcessResult(error=error)
    warned = tuple(x.message for x in caught if isinstance(x.message, Warning))
    worker.send_bytes(cloudpickle.dumps(outcome._replace(warnings=warned)))
    _exit_with(worker)  # an earlier exit would make JAX kill the processes that are still at work


def _exit_with(worker: Connection) -> NoReturn:
    """End this process when the worker's end of the connection closes, without JAX's wait for the other processes."""
    try:
        worker.poll(None)
    finally:
        os._exit(1)


def _train(assignment: Assignment, parts: dict[str, list[bytes]]) -> Model:
    mesh = _join_processes(assignment)
    registered, pickled = pickle.loads(assignment.job)
    for register, kind in registered:
        register(kind)
    job = pickle.loads(pickled)
    own = {name: joined(list(map(pickle.loads, _drained(pickles)))) for name, pickles in parts.items()}

    def filled(rows: EvalSet) -> EvalSet:
        return jax.tree.map(lambda x: own[x] if isinstance(x, str) else x, rows)

    for name, rows in job.eval_set.items():  # in place, since the type of the dict says whether its order counts
        job.eval_set[name] = filled(rows)
    params = job.params.replace(nthread=job.params.nthread or assignment.threads)
    return fit(params, **vars(filled(job.rows)), eval_set=job.eval_set, mesh=mesh, progress=False, **job.options)


def _join_processes(assignment: Assignment) -> Mesh:
    """Meet the other processes, and return a mesh with one device of each, in their order."""
    jax.config.update("jax_num_cpu_devices", 1)
    if assignment.gpu is None:
        jax.config.update("jax_platforms", "cpu")
    address = unparse_host_port(assignment.host, assignment.port)
    jax.distributed.initialize(
        address,
        assignment.n_processes,
        assignment.index,
        local_device_ids=None if assignment.gpu is None else [assignment.gpu],
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,  # by default it listens on every interface
    )
    return Mesh(sorted(jax.devices(), key=lambda device: device.process_index), ("rows",))


def _drained(pickles: list[bytes]) -> Iterator[bytes]:
    """Yield the items of a list and remove them from it, so that each is freed once it has been read."""
    while pickles:
        yield pickles.pop(0)
