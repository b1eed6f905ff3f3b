"""Runs fits side by side. Small fits keep a CPU's cores busier with one each than by sharing them.

A GPU takes them in turn, but meanwhile the host prepares the next.
"""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self, TypeVar

import jax
import numpy as np

from jboost._auto.clock import Clock
from jboost._auto.task import AutoTask
from jboost._common.threads import limited_threads, usable_cores
from jboost._kernels.sparse import SparseRows

T = TypeVar("T")

MAX_CELLS = 2**25  # of the tables of all fits that run at once, before any generated columns
GPU_WORKERS = 6


class Workers:
    """A pool of threads whose jobs start in the order in which they came, so that one may wait for an earlier one."""

    def __init__(self, task: AutoTask, device: Any, clock: Clock) -> None:
        cores = usable_cores()
        cells = np.size(task.table.values) if isinstance(task.table, SparseRows) else task.table.size
        cells = max(cells, math.prod((len(task.labels), task.n_outputs, 8)))
        self.device, self.clock, self.is_closing = device, clock, False
        self.count = max(min(cores, MAX_CELLS // cells, GPU_WORKERS if self.is_gpu else cores), 1)
        self.threads_each = cores // self.count
        self._pool = ThreadPoolExecutor(self.count, "jboost-auto")

    @property
    def is_gpu(self) -> bool:
        return self.device.platform != "cpu"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.is_closing = True
        self._pool.shutdown(cancel_futures=True)

    def submit(self, job: Callable[..., T], *arguments: Any) -> Future[T]:
        def run() -> T:
            with jax.default_device(self.device), self.clock.watching_compiles(), limited_threads(self.threads_each):
                return job(*arguments)

        return self._pool.submit(run)
