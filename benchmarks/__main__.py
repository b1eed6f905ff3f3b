"""Runs the workloads on jboost and whichever peers are installed, and prints times and ratios."""

import argparse
import contextlib
import json
import math
import os
from pathlib import Path
from typing import Any

from benchmarks.libraries import installed
from benchmarks.measure import Trial, first_call
from benchmarks.processes import empty_cache, in_new_process, kept_in_new_process
from benchmarks.workloads import WORKLOADS

HEADER = "workload   library      bin s  train s  total s spread predict s  cold s first s peak MB    loss | ratios"


def row(result: dict[str, Any], own: dict[str, Any] | None) -> str:
    result = {key: math.nan if value is None else value for key, value in result.items()}
    text = (
        "{workload:10} {library:9} {bin:8.3f} {train:8.3f} {total:8.3f} {spread:6.0%} {predict:9.4f} "
        "{cold_call:7.2f} {first_call:7.2f} {megabytes:7.0f} {loss:7.4f}"
    ).format(**result, megabytes=result["peak_bytes"] / 1e6)
    if own is None or result["library"] == "jboost":
        return text
    names = {"total": "total", "first": "first_call", "predict": "predict", "memory": "peak_bytes", "loss": "loss"}
    return f"{text} | " + ", ".join(f"{label} {result[key] / own[key]:.3g}x" for label, key in names.items())


def in_turns(libraries: list[str], workload: str, device: str, repeats: int) -> list[dict[str, Any]]:
    with empty_cache(), contextlib.ExitStack() as processes:
        cold = {name: in_new_process(first_call, name, workload, device) for name in libraries if name == "jboost"}
        trials = [processes.enter_context(kept_in_new_process(Trial, name, workload, device)) for name in libraries]
        for trial in trials * repeats:
            trial("run")
        results = [trial("result") for trial in trials]
    return [result | {"cold_call": cold.get(result["library"], result["first_call"])} for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("device", choices=WORKLOADS)
    parser.add_argument("workloads", nargs="*", help="by default, all")
    parser.add_argument("--libraries", nargs="+", help="by default, all that are installed")
    parser.add_argument("--repeats", type=int, default=3, help="warm runs, of which the median counts")
    parser.add_argument("--profile", type=int, nargs="?", const=0, metavar="N", help="time per phase, and N operations")
    parser.add_argument("--save", type=Path, help="a JSON file for the results")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS[options.device]):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {list(WORKLOADS[options.device])}")
    workloads = options.workloads or list(WORKLOADS[options.device])
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    if options.profile is not None:
        from benchmarks.phases import print_phases

        for workload in workloads:
            print_phases(workload, options.device, options.profile)
        return

    print(HEADER)
    results = []
    libraries = options.libraries or installed(options.device)
    # A CPU's speed drifts, so there the libraries take turns. A GPU's memory goes to one at a time.
    groups = [libraries] if options.device == "cpu" else [[library] for library in libraries]
    for workload in workloads:
        own = None
        for group in groups:
            for result in in_turns(group, workload, options.device, options.repeats):
                own = result if result["library"] == "jboost" else own
                results.append(result)
                print(row(result, own), flush=True)
            if options.save:
                options.save.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
