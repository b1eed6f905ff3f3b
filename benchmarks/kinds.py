"""Each further kind of tree against the peer that has it, warm: bin plus train, with the table on the device."""

import argparse
import dataclasses
import importlib
import importlib.util
import os
from typing import Any, NamedTuple

from benchmarks.libraries import LIBRARIES
from benchmarks.processes import in_new_process
from benchmarks.tables import first_and_warm
from benchmarks.workloads import WORKLOADS, Data, Workload, held_out_loss, make_data

VECTOR = {"multi_strategy": "multi_output_tree"}
DART = {"booster": "dart", "rate_drop": 0.1}


class Case(NamedTuple):
    workload: Workload
    peer: str | None = None


def cases(device: str) -> dict[str, Case]:
    def based_on(workload: Workload, **settings: Any) -> Workload:
        return dataclasses.replace(workload, settings=tuple(settings.items()))

    mid, tall = WORKLOADS[device]["mid"], WORKLOADS[device]["tall"]
    classes = WORKLOADS["gpu"]["multiclass"]
    targets = Workload(100_000, 50, "reg:squarederror", 6, targets=100)
    if device == "cpu":
        classes, targets = (
            dataclasses.replace(classes, rows=50_000),
            dataclasses.replace(targets, rows=10_000, rounds=30),
        )
    lightgbm = "lightgbm" if device == "cpu" else None
    return {
        "classes": Case(based_on(classes, **VECTOR), "xgboost"),
        "full-hessian": Case(based_on(classes, **VECTOR, leaf_hessian="full")),
        "targets": Case(based_on(targets, **VECTOR), "xgboost"),
        "sketch": Case(based_on(targets, **VECTOR, sketch_outputs=5)),
        "dart": Case(dataclasses.replace(based_on(mid, **DART), rounds=200), "xgboost"),
        "plain": Case(mid),
        "linear": Case(based_on(mid, linear_tree=True), lightgbm),
        "linear-tall": Case(based_on(tall, linear_tree=True), lightgbm),
        "rows": Case(based_on(mid, min_child_samples=20)),
        "smooth": Case(based_on(mid, path_smooth=20)),
        "extra": Case(based_on(mid, extra_trees=True)),
        "symmetric": Case(based_on(mid, grow_policy="symmetric")),
    }


def measure(name: str, workload: Workload, device: str, repeats: int) -> tuple[float, float, float]:
    """The seconds of the first fit and of a warm one, and the held-out loss."""
    library = LIBRARIES[name](workload, device)
    data = Data(*map(library.adopt, make_data(workload, device)))
    first, warm, model = first_and_warm(lambda: library.wait(library.fit(data.X, data.y)), repeats)
    return first, warm, held_out_loss(workload, library.predict(model, data.X_test), data.y_test)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kinds", description=__doc__)
    parser.add_argument("device", choices=WORKLOADS)
    parser.add_argument("cases", nargs="*", help="by default, all")
    parser.add_argument("--repeats", type=int, default=3, help="warm runs, of which the median counts")
    parser.add_argument("--alone", action="store_true", help="without the peers")
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    print("case           first s   warm s     loss | peer")
    for name in options.cases or cases(options.device):
        workload, peer = cases(options.device)[name]
        first, warm, loss = in_new_process(measure, "jboost", workload, options.device, options.repeats)
        print(f"{name:13} {first:8.2f} {warm:8.3f} {loss:8.4f}", end="")
        if peer and not options.alone and importlib.util.find_spec(peer):
            _, other, its_loss = in_new_process(measure, peer, workload, options.device, options.repeats)
            print(f" | {peer} {other:.3f} s, {other / warm:.2f}x, loss {its_loss:.4f}", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
