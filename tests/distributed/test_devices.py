"""The same bits on any number of devices and processes."""

import functools
import os
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from helpers import ROOT, assert_same_bits
from sharding_cases import FAMILIES, LONG, fit_case, make_case, mesh_of

import jboost

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with jax.default_device(jax.devices("cpu")[0]):
        yield


on_one_device = functools.cache(fit_case)


def run_two(command_of, seconds=400):
    """The return codes and the output of two processes on this machine."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    options = dict(
        env=os.environ | {"JAX_PLATFORMS": "cpu"}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    jobs = [subprocess.Popen([sys.executable, *map(str, command_of(rank, port))], **options) for rank in range(2)]
    try:
        output = [job.communicate(timeout=seconds)[0] for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    return [job.returncode for job in jobs], "\n".join(output)


def run_task(task, folder):
    return run_two(lambda rank, port: [ROOT / "tests/process_job.py", task, rank, port, folder])


@pytest.fixture(scope="module", autouse=True)
def killed_job(tmp_path_factory):
    """A job in which one process is killed. The other then mostly waits for a heartbeat, so tests run meanwhile."""
    with ThreadPoolExecutor(1) as pool:
        yield (folder := tmp_path_factory.mktemp("job")), pool.submit(run_task, "killed", folder)


@pytest.fixture(scope="module")
def two_processes(killed_job):
    """The results of one job on four devices, which fits every family, and finishes the fit of the killed job."""
    folder, killed = killed_job
    killed.result()
    codes, output = run_task("families", folder)
    assert codes == [0, 0], output
    return [pickle.loads((folder / f"families-{rank}.pickle").read_bytes()) for rank in range(2)]


@pytest.mark.parametrize("devices", [2, 3])  # the two processes have four
@pytest.mark.parametrize("family", FAMILIES[:-2])
def test_every_objective_family(family, devices):
    assert_same_bits(fit_case(family, mesh=mesh_of(devices)), on_one_device(family))


@pytest.mark.parametrize("family", FAMILIES)
def test_two_processes_with_their_own_rows(two_processes, family):
    for results in two_processes:
        assert_same_bits(results[family], on_one_device(family))


def test_two_processes_with_global_arrays(two_processes):
    params, arrays = make_case("custom")
    model = jboost.fit(params, arrays["X"][:400], arrays["y"][:400])
    assert_same_bits(two_processes[1]["global"], model)
    predictions = np.concatenate([results["predictions"] for results in two_processes])
    assert_same_bits(predictions, jboost.predict(model, arrays["X"][:400]))


def test_bad_input_in_one_process_raises_in_both(two_processes):
    for results in two_processes:
        assert "but y has -1 in row 80" in results["label"]
        assert "y has shape (323,), but there are 324 rows" in results["length"]
        assert "All parts of X need the same columns, but one has 6 (dense) and another 5" in results["columns"]
        assert "All processes need the same params" in results["params"]
    assert two_processes[0]["length"].startswith("Process 1 failed")


def test_a_killed_process_ends_the_other_and_a_restart_gives_the_same_bits(killed_job, two_processes):
    folder, killed = killed_job
    codes, output = killed.result()
    assert codes[0] != 0 and codes[1] == -9 and not (folder / "killed-0.pickle").exists(), output
    for results in two_processes:
        assert results["first seen"] in (6, 11)
        assert_same_bits(results["model"], on_one_device("multiclass", changes=frozenset(LONG.items())))


def test_the_example():
    codes, output = run_two(lambda rank, port: [ROOT / "examples/many_processes.py", f"127.0.0.1:{port}", 2, rank])
    assert codes == [0, 0] and "the same bits as one device: True" in output, output
