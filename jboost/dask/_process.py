"""The worker's side of a training process: starting it, feeding it and ending it.

A worker cannot train in its own process. `jax.distributed.initialize` refuses to run once JAX has computed anything, so
it would work for only one fit, and JAX kills every process whose peer has died.
"""

import asyncio
import contextlib
import multiprocessing
import pickle
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Iterator
from typing import Any

import psutil
from distributed import Actor, secede

from jboost.dask._training import Assignment
from jboost.dask._workers import child_environment, host_of

PROGRAM = "from jboost.dask._training import main; main()"
POLL_SECONDS = 0.1


class ProcessDied(RuntimeError):
    """A worker or its training process ended during a fit."""


class TrainingProcess:
    """A Dask actor that owns a worker's training process. The process ends with it, as when the client goes away."""

    def __init__(self, address: str, parts: dict[str, list[Any]]) -> None:
        self.address = address
        self.connection, theirs = multiprocessing.Pipe()
        with theirs:  # Dask's workers are daemons, in which `multiprocessing` starts no processes
            command = [sys.executable, "-P", "-c", PROGRAM, str(theirs.fileno())]
            self.process = subprocess.Popen(command, env=child_environment(), pass_fds=[theirs.fileno()])
        weakref.finalize(self, _end, self.process)
        with self._explaining_death():
            self.connection.send({name: len(own) for name, own in parts.items()})
            for own in parts.values():
                for part in own:
                    self.connection.send_bytes(pickle.dumps(part, pickle.HIGHEST_PROTOCOL))

    def pid(self) -> int:
        return self.process.pid

    def free_port(self) -> int:
        host = host_of(self.address)
        with socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
            return server.getsockname()[1]

    async def train(self, assignment: Assignment) -> bytes:
        """Start the fit, and return its pickled `ProcessResult`. The wait takes none of the worker's threads."""
        with self._explaining_death():
            await asyncio.to_thread(self.connection.send, assignment)
            while not self.connection.poll():
                await asyncio.sleep(POLL_SECONDS)
            return await asyncio.to_thread(self.connection.recv_bytes)

    def stop(self) -> None:
        _end(self.process)

    @contextlib.contextmanager
    def _explaining_death(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError):
            raise ProcessDied(
                f"The training process of the worker {self.address} ended with the exit code {_end(self.process)}. "
                "The worker's log may say why. A system that runs out of memory kills a process with the code -9."
            ) from None


def stay_busy(process: Actor) -> None:
    """Run as a task for as long as a training process lives, without taking one of the worker's threads.

    An actor does not count as work, so Dask could otherwise retire its worker or close the cluster as idle.
    """
    secede()
    pid = process.pid().result(timeout="1 minute")
    while psutil.pid_exists(pid):
        time.sleep(POLL_SECONDS)


def _end(process: subprocess.Popen[bytes]) -> int:
    process.kill()
    return process.wait()
