"""Times one library on one workload. Each such run needs a fresh process, or the first call would not be the first."""

import functools
import statistics
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

from benchmarks.libraries import LIBRARIES, Jboost, Library
from benchmarks.workloads import WORKLOADS, Data, held_out_loss, make_data

PREDICT_SECONDS = 0.2  # of warming up, and then of timing. A quick call needs many turns to settle.


def clock(library: Library, function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = library.wait(function(*arguments))
    return time.perf_counter() - start, result


def repeated(timed: Callable[[], tuple[float, Any]], at_least: int) -> list[float]:
    times = [timed()[0] for _ in range(at_least)]
    end = time.perf_counter() + PREDICT_SECONDS - times[-1]
    while time.perf_counter() < end:
        times.append(timed()[0])
    return times


def predict_seconds(library: Library, model: Any, X: Any, repeats: int) -> float:
    predict = functools.partial(clock, library, library.predict, model, X)
    repeated(predict, 3 if isinstance(library, Jboost) else 1)  # it compiles for a shape that comes a third time
    return statistics.median(repeated(predict, repeats))


def peak_bytes(library: Library, work: Callable[[], Any]) -> tuple[int, Any]:
    """The most memory that `work` adds, on the device that it runs on."""
    if library.device == "gpu" and isinstance(library, Jboost):  # JAX's pool would hide it
        result = work()
        return library.jax.devices()[0].memory_stats()["peak_bytes_in_use"], result

    def in_use() -> int:
        if library.device == "cpu":
            return psutil.Process().memory_info().rss
        return -__import__("cupy").cuda.runtime.memGetInfo()[0]

    readings, done = [in_use()], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            readings.append(in_use())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        result = work()
    finally:
        done.set()
        watcher.join()
    return max(readings) - readings[0], result


def first_call(name: str, workload_name: str, device: str) -> float:
    library = LIBRARIES[name](workload := WORKLOADS[device][workload_name], device)
    X, y = map(library.adopt, make_data(workload, device)[:2])
    return clock(library, library.fit, X, y)[0]


class Trial:
    """Makes the first call, and then a warm run whenever it is asked."""

    def __init__(self, name: str, workload_name: str, device: str) -> None:
        self.workload_name = workload_name
        self.library = library = LIBRARIES[name](workload := WORKLOADS[device][workload_name], device)
        self.data = data = Data(*map(library.adopt, make_data(workload, device)))
        self.memory, (self.first, _) = peak_bytes(library, lambda: clock(library, library.fit, data.X, data.y))
        self.runs: list[tuple[float, float]] = []

    def run(self) -> None:
        bin_time, binned = clock(self.library, self.library.bin, self.data.X, self.data.y)
        train_time, self.model = clock(self.library, self.library.train, binned)
        self.runs.append((bin_time, train_time))

    def result(self) -> dict[str, Any]:
        library, data, totals = self.library, self.data, [sum(run) for run in self.runs]
        loss = held_out_loss(library.workload, library.predict(self.model, data.X_test), data.y_test)
        predicts = library.device in library.predicts_on
        return {
            "workload": self.workload_name,
            "library": library.name,
            "version": library.module.__version__,
            "bin": statistics.median(run[0] for run in self.runs),
            "train": statistics.median(run[1] for run in self.runs),
            "total": statistics.median(totals),
            "spread": max(totals) / min(totals) - 1,
            "predict": predict_seconds(library, self.model, data.X, len(totals)) if predicts else None,
            "first_call": self.first,
            "peak_bytes": self.memory,
            "loss": loss,
        }
