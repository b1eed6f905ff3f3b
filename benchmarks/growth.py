"""How jboost's time and memory grow with the problem, and what sampling saves."""

import argparse
import dataclasses
import os
import statistics

from benchmarks.libraries import LIBRARIES, Jboost, installed
from benchmarks.measure import clock, peak_bytes
from benchmarks.processes import in_new_process
from benchmarks.workloads import WORKLOADS, Workload, make_data

BASE = {"gpu": Workload(1_000_000, 50, "reg:squarederror", 6), "cpu": Workload(50_000, 20, "reg:squarederror", 6)}


def sizes(device: str) -> None:
    """Memory is what XLA sets aside for the whole fit, the table included."""

    def cost(workload: Workload) -> tuple[float, int]:
        own = Jboost(workload, device)
        X, y = map(own.adopt, make_data(workload, device)[:2])
        fit = own.jax.jit(lambda *inputs: own.module.fit(*inputs, on_error="nan")).lower(own.params, X, y).compile()
        sizes, seconds = fit.memory_analysis(), [clock(own, fit, own.params, X, y)[0] for _ in range(3)]
        return min(seconds), sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + sizes.output_size_in_bytes

    base = BASE[device]
    seconds, memory = cost(base)
    print(f"{base.rows} x {base.features}, {base.rounds} rounds: {seconds:.3f} s, {memory / 1e6:.0f} MB")
    for name in ("rows", "features", "rounds"):
        its_seconds, its_memory = cost(dataclasses.replace(base, **{name: 10 * getattr(base, name)}))
        print(f"  10x the {name:8} {its_seconds / seconds:5.1f}x the time, {its_memory / memory:5.1f}x the memory")


def sampling(device: str) -> None:
    """A CPU gets a tenth of the rows and rounds of `wide`."""
    workloads = {"wide": dataclasses.replace(WORKLOADS["gpu"]["wide"], rows=40_000, rounds=10)} | WORKLOADS[device]
    for name, setting in (("tall", "subsample"), ("wide", "colsample_bytree"), ("mid", "colsample_bytree")):
        own = Jboost(workloads[name], device)
        binned, seconds = own.bin(*map(own.adopt, make_data(own.workload, device)[:2])), []
        for share in (1, 0.1):
            own.params = own.params.replace(**{setting: share})
            seconds.append(statistics.median(clock(own, own.train, binned)[0] for _ in range(3)))
        print(f"{name} trains in {seconds[0]:.3f} s, and with {setting}=0.1 in {seconds[1] / seconds[0]:.2f} of that")


def _peak(name: str, workload: Workload, device: str) -> int:
    library = LIBRARIES[name](workload, device)
    X, y = map(library.adopt, make_data(workload, device)[:2])
    return peak_bytes(library, lambda: library.wait(library.fit(X, y)))[0]


def memory(device: str) -> None:
    """A first fit of three rounds, on the GPU's large tables whatever the device."""
    for workload_name in ("tall", "wide"):
        workload = dataclasses.replace(WORKLOADS["gpu"][workload_name], rounds=3)
        for name in (name for name in ("jboost", "xgboost") if name in installed(device)):
            peak = in_new_process(_peak, name, workload, device)
            print(f"{workload.rows} x {workload.features}: {name} adds {peak / 1e6:.0f} MB at its peak", flush=True)


CASES = {"sizes": sizes, "sampling": sampling, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("device", choices=WORKLOADS)
    parser.add_argument("cases", nargs="*", help=f"of {list(CASES)}; by default, all")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {list(CASES)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for case in options.cases or CASES:
        CASES[case](options.device)


if __name__ == "__main__":
    main()
