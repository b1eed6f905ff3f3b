"""Where a fit spends its time, from JAX's profiler and the names that jboost gives its phases."""

import collections
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

import jboost
from benchmarks.libraries import Jboost
from benchmarks.workloads import WORKLOADS, make_data

PHASES = (
    "cuts",
    "bin",
    "gradients",
    "quantize",
    "partition",
    "histogram",
    "split",
    "pick",
    "leaves",
    "update",
    "evaluate",
)
# Inside a CUDA graph, the profiler knows a native kernel only by its own name.
CUDA_KERNELS = {
    "cuts": "find_missing sample_quantiles distinct_values merge_cuts add_up_offsets",
    "bin": "assign_bins write_columns",
    "quantize": "count_exponents choose_scales round_pairs fill_root",
    "partition": "partition partition_bytes",
    "histogram": "copy_columns prepare histogram_1 histogram_2 histogram_small_1 histogram_small_2 "
    "histogram_compact_1 histogram_compact_2",
    "split": "scan_numbers scan_features scan_sets pick_best",
    "pick": "start_table open_nodes append_splits best_first best_first_in_shared rank_splits",
    "leaves": "finish_tree find_leaves find_leaves_staged",
}


def time_operations(function: Callable[..., Any], *arguments: Any) -> list[tuple[str, str, int, float]]:
    """The phase, name, number of runs and seconds of each operation in a compiled function, slowest first."""
    compiled = jax.jit(function).lower(*arguments).compile()
    phase_of = {name: phase for phase, names in CUDA_KERNELS.items() for name in names.split()}
    for name, scopes in re.findall(r'%?([\w.-]+) = .*op_name="([^"]*)"', compiled.as_text()):
        named = [word for word in re.findall(r"\w+", scopes.rpartition("/")[0]) if word in PHASES]
        phase_of.setdefault(re.sub(r"\W", "_", name), named[-1] if named else "other")
    jax.block_until_ready(compiled(*arguments))
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            jax.block_until_ready(compiled(*arguments))
        planes = list(jax.profiler.ProfileData.from_file(str(next(Path(folder).rglob("*.xplane.pb")))).planes)
    on_gpu = [line for plane in planes if "GPU" in plane.name for line in plane.lines if "Stream" in line.name]
    durations = collections.defaultdict(list)
    for line in on_gpu or [line for plane in planes for line in plane.lines]:
        for event in line.events:
            encloses_others = event.name.startswith(("while", "cond", "call"))
            if on_gpu or (not encloses_others and any(key == "hlo_op" for key, _ in event.stats)):
                durations[re.sub(r"\W", "_", event.name)].append(event.duration_ns * 1e-9)
    operations = [(phase_of.get(name, "other"), name, len(times), sum(times)) for name, times in durations.items()]
    return sorted(operations, key=lambda operation: -operation[3])


def print_phases(workload_name: str, device: str, n_operations: int) -> None:
    workload = WORKLOADS[device][workload_name]
    library = Jboost(workload, device)
    X, y = map(library.adopt, make_data(workload, device)[:2])
    operations = time_operations(lambda *inputs: jboost.fit(*inputs, on_error="nan"), library.params, X, y)
    total = sum(seconds for *_, seconds in operations)
    print(f"\n{workload_name}: {total * 1e3:.1f} ms in {sum(runs for _, _, runs, _ in operations)} operations")
    for phase in (*PHASES, "other"):
        if seconds := sum(operation[3] for operation in operations if operation[0] == phase):
            print(f"  {phase:10} {seconds * 1e3:9.1f} ms {seconds / total:6.1%}")
    for phase, name, runs, seconds in operations[:n_operations]:
        print(f"    {phase:10} {name[:44]:44} {runs:6} x {seconds * 1e3:9.2f} ms")
    reads_tiles = any(name == "histogram_1" for _, name, *_ in operations)  # a small table has a kernel of its own
    if reads_tiles and not workload.classes:
        stumps = library.params.replace(max_depth=1, max_leaves=0)
        operations = time_operations(lambda *inputs: jboost.fit(*inputs, on_error="nan"), stumps, X, y)
        seconds = next(seconds / runs for _, name, runs, seconds in operations if name == "histogram_1")
        row_bytes = -(-workload.features // 32) * 32 + 8  # tiles and a gradient pair
        rate = workload.rows * row_bytes / seconds
        print(f"  The root's histogram takes {seconds * 1e6:.0f} us, and reads {rate / 1e12:.2f} TB/s")
