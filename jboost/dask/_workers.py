"""Chooses which workers of a cluster train, and with which GPU."""

import asyncio
import functools
import importlib.util
import os
import subprocess
import sys
from collections.abc import Mapping

from distributed import Client
from distributed.comm import get_address_host

# Several processes use a worker's GPU, and by default JAX reserves three quarters of its memory in each.
NO_PREALLOCATION = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
COUNT_GPUS = "import jax; print(sum(device.platform == 'gpu' for device in jax.local_devices()))"


def choose_workers(client: Client, device: str | None) -> dict[str, int | None]:
    """Map the address of each worker that is to train to the number of its GPU, or to None for the CPU."""
    visible = dict.fromkeys(client.nthreads(), ()) if device and "cpu" in device else client.run(_visible_gpus)
    if not visible:
        raise RuntimeError("The cluster has no workers. Add some, and wait for them with client.wait_for_workers.")
    return assign_gpus(visible) or dict.fromkeys(visible)


def assign_gpus(visible: Mapping[str, tuple[str, ...]]) -> dict[str, int | None]:
    """Give each worker the first of its GPUs that is still free. Leave out the workers for which none is."""
    owners: dict[tuple[str, str], tuple[str, int]] = {}
    for address in sorted(visible, key=lambda address: (len(visible[address]), address)):
        for number, name in enumerate(visible[address]):
            if (gpu := (host_of(address), name)) not in owners:
                owners[gpu] = address, number
                break
    return dict(owners.values())


def host_of(address: str) -> str:
    return "127.0.0.1" if address.startswith("inproc:") else get_address_host(address)


def child_environment() -> dict[str, str]:
    """Return the environment for a Python process that is to import what this worker imports."""
    # `jax.distributed.initialize` would try to reach the other processes through a proxy.
    inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return NO_PREALLOCATION | inherited | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


async def _visible_gpus() -> tuple[str, ...]:
    """Name the GPUs that JAX finds on this worker, in its order, such that the workers of a host agree on the names."""
    count = await asyncio.to_thread(_count_gpus)
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return tuple(name.strip() for name in listed.split(",")[:count]) if listed else tuple(map(str, range(count)))


@functools.cache
def _count_gpus() -> int:
    if importlib.util.find_spec("jax_plugins") is None:  # JAX's support for a GPU is installed there
        return 0
    # Asking JAX here would make the worker hold memory on every GPU for as long as it lives.
    answer = subprocess.run([sys.executable, "-P", "-c", COUNT_GPUS], env=child_environment(), stdout=subprocess.PIPE)
    if answer.returncode:
        raise RuntimeError('JAX could not list the devices of a worker, whose log says why. Or set device="cpu".')
    return int(answer.stdout.split()[-1])
