"""Spreads NumPy's work on large tables over the host's cores, within the user's limit on threads."""

import collections
import contextlib
import contextvars
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")

CELLS_A_THREAD = 2**20  # that repay starting it
CACHED_CELLS = 2**16  # that a copy takes at a time, so that turning columns into rows stays in the cache

max_threads = contextvars.ContextVar("max_threads", default=0)  # 0 stands for no limit


@contextlib.contextmanager
def limited_threads(count: int | None) -> Iterator[None]:
    """Limit the threads of the host's work, and of the back ends that are chosen meanwhile."""
    # A limit that cannot bind counts as none, so that it compiles nothing.
    before = max_threads.set(count if count and 0 < count < (os.cpu_count() or count + 1) else 0)
    try:
        yield
    finally:
        max_threads.reset(before)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, max_threads.get() or cores)


def map_ahead(function: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Do what `map` does, but work on the next few items on other threads. Results and errors come in order."""
    if threads <= 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads, "jboost-read") as pool:
        under_way = collections.deque[Future[R]]()
        for item in items:
            under_way.append(pool.submit(contextvars.copy_context().run, function, item))
            if len(under_way) > threads:
                yield under_way.popleft().result()
        yield from (future.result() for future in under_way)


def map_table(function: Callable[[T], R], parts: Iterable[T], cells: int) -> list[R]:
    """Apply a function to the parts of a table, on as many threads as its number of cells repays."""
    threads = math.isqrt(2 * cells // CELLS_A_THREAD)  # Each further thread gains less, but takes as long to start.
    return list(map_ahead(function, parts, min(threads, usable_cores()) if threads > 1 else 1))


def copy_table(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Copy an array into another of its shape, which may have another type and order, and return that."""
    if source.size <= CACHED_CELLS:
        target[...] = source
        return target
    block_rows = max(CACHED_CELLS * len(source) // source.size, 16)
    part_rows = block_rows * (CELLS_A_THREAD // CACHED_CELLS)

    def copy_part(first: int) -> None:
        for start in range(first, min(first + part_rows, len(source)), block_rows):
            target[start : start + block_rows] = source[start : start + block_rows]

    map_table(copy_part, range(0, len(source), part_rows), source.size)
    return target
