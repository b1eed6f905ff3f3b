"""One of two processes: `python process_job.py task rank port folder`. It leaves its results in the folder."""

import os
import pickle
import signal
import sys
import warnings
from pathlib import Path

import jax
import numpy as np

task, rank, port, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3], Path(sys.argv[4])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2 if task == "families" else 1)
jax.distributed.initialize(f"127.0.0.1:{port}", 2, rank, heartbeat_timeout_seconds=20)

from sharding_cases import FAMILIES, LONG, ROWS, fit_case, make_case  # noqa: E402

import jboost  # noqa: E402
from jboost._train.checkpoints.checkpoint import CheckpointWriter  # noqa: E402

warnings.simplefilter("error")
mesh, results = jax.make_mesh((jax.device_count(),), ("rows",)), {}


def own(first, middle, end):
    return slice(middle, end) if rank else slice(first, middle)


def error_of(**changes):
    """Return the error of a fit in which only process 1 has these changes."""
    params, arrays = make_case("regression")
    arguments = {"params": params} | {name: x[own(0, 77, ROWS)] for name, x in arrays.items()}
    try:
        jboost.fit(**arguments | {k: change(arguments[k]) for k, change in changes.items() if rank}, mesh=mesh)
    except (ValueError, TypeError) as error:
        return str(error)


if task == "families":
    for name in FAMILIES:
        middle = {"aft": 0, "binary": ROWS}.get(name, 77)  # in two cases a process has no rows
        results[name] = fit_case(name, own(0, middle, ROWS), own(ROWS, ROWS + 90, None), mesh=mesh)
    results["label"] = error_of(y=lambda y: np.where(np.arange(len(y)) == 3, -1, y))
    results["length"] = error_of(y=lambda y: y[1:])
    results["columns"] = error_of(X=lambda X: X[:, 1:])
    results["params"] = error_of(params=lambda params: params | {"eta": 0.2})

    params, arrays = make_case("custom")
    by_row = jax.NamedSharding(mesh, jax.P("rows"))
    X, y = (jax.make_array_from_process_local_data(by_row, arrays[name][own(0, 200, 400)]) for name in "Xy")
    results["global"] = jboost.fit(params, X, y)
    shards = jboost.predict(results["global"], X).addressable_shards
    results["predictions"] = np.concatenate([shard.data for shard in shards])

# The task "killed" dies in this fit. The task "families" finishes it, with the programs of its own multiclass fit.
update = CheckpointWriter.update


def update_and_die(self, *arguments):
    update(self, *arguments)
    results.setdefault("first seen", self.round)
    if task == "killed" and rank == 1 and self.round > 5:
        os.kill(os.getpid(), signal.SIGKILL)


CheckpointWriter.update = update_and_die
checkpoint = jboost.Checkpoint(folder / "progress", every=5)
held_out = own(ROWS, ROWS + 90, None)
results["model"] = fit_case("multiclass", own(0, 77, ROWS), held_out, LONG, mesh=mesh, checkpoint=checkpoint)

(folder / f"{task}-{rank}.pickle").write_bytes(pickle.dumps(jax.device_get(results)))
