"""Counts what shards exchange for a tree, and trains on a table whose floats are never held at once."""

import argparse
import dataclasses
import math
import os
import re
import time
from collections.abc import Iterator
from typing import Any

import jax

import jboost
from benchmarks.workloads import WORKLOADS, make_data

CHUNK_ROWS = 2_000_000
COLLECTIVE = re.compile(r'= (.*?) (?:all-\w+(?:-all)?|collective-permute)(?:-start)?\(.*op_name="([^"]*)"')


def exchange(options: argparse.Namespace) -> None:
    """The program is compiled for four CPU devices. The sizes of its sums do not depend on the number of rows."""
    jax.config.update("jax_num_cpu_devices", 4)
    mesh = jax.make_mesh((4,), ("rows",), devices=jax.devices("cpu"))
    print("workload  steps  bytes a step  other bytes  bytes a tree")
    for name in ("mid", "tall"):
        workload = WORKLOADS["gpu"][name]
        X, y = jax.ShapeDtypeStruct((4096, workload.features), "float32"), jax.ShapeDtypeStruct((4096,), "float32")
        fit = jax.jit(lambda X, y, params=workload.params: jboost.fit(params, X, y, mesh=mesh, on_error="nan"))
        by_loops = [0, 0, 0]  # outside the loop over rounds, in it, and in the grower's loop too
        for shapes, scope in COLLECTIVE.findall(fit.lower(X, y).compile().as_text()):
            for bits, sizes in re.findall(r"[fsu](\d+)\[([\d,]*)\]", shapes):
                by_loops[scope.count("while/body")] += int(bits) // 8 * math.prod(map(int, re.findall(r"\d+", sizes)))
        _, other, step = by_loops
        print(f"{name:9} {workload.max_depth:5} {step:13,} {other:12,} {workload.max_depth * step + other:13,}")


def chunks(options: argparse.Namespace) -> None:
    """Chunks of the tall workload, made on the device, so that the time is not that of a disk."""
    tall = WORKLOADS["gpu"]["tall"]
    X, y = map(jax.numpy.from_dlpack, make_data(dataclasses.replace(tall, rows=CHUNK_ROWS), "gpu")[:2])
    params = jboost.Params(**tall.params, n_rounds=tall.rounds)
    noisy = jax.jit(lambda X, nth: X + 0.05 * jax.random.normal(jax.random.key(nth), X.shape))

    def clock(function: Any, *arguments: Any) -> tuple[float, Any]:
        start, result = time.perf_counter(), jax.block_until_ready(function(*arguments))
        return time.perf_counter() - start, result

    print("       rows    bin s  train s  ns a row  bytes a row at the peak")
    for rows in (tall.rows, options.rows):

        def source(count: int = rows // CHUNK_ROWS) -> Iterator[jax.Array]:
            return (noisy(X, nth) for nth in range(count))

        labels = jax.numpy.tile(y, rows // CHUNK_ROWS)
        for _ in range(2):  # the first turn compiles
            bins = None
            bin_time, bins = clock(jboost.bin_features, source)
            train_time, _ = clock(jboost.fit, params, bins, labels)
        peak = jax.devices()[0].memory_stats()["peak_bytes_in_use"]
        per_row = (bin_time + train_time) / rows * 1e9
        print(f"{rows:11,} {bin_time:8.3f} {train_time:8.3f} {per_row:9.2f} {peak / rows:8.1f}")


CASES = {"exchange": exchange, "chunks": chunks}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("case", choices=CASES, help="chunks needs a GPU")
    parser.add_argument("--rows", type=int, default=200_000_000, help=f"a multiple of {CHUNK_ROWS}")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    CASES[options.case](options)


if __name__ == "__main__":
    main()
