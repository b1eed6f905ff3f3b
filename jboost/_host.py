"""Brings a few small arrays to the host. From a GPU, JAX's own way can take a millisecond, as it wakes many threads."""

import time
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._transforms import is_compiling

T = TypeVar("T")

SPIN_SECONDS = 0.002  # a thread that sleeps through a shorter wait takes a good part of it to wake


def is_eager_on_one_gpu(tree: Any) -> bool:
    arrays = _arrays_in(tree)
    if any(isinstance(array, jax.core.Tracer) for array in arrays):
        return False
    devices = {device for array in arrays for device in array.devices()}
    return len(devices) == 1 and devices.pop().platform == "gpu" and not is_compiling()


@jax.jit
def to_host_memory(tree: T) -> T:
    """Has a GPU write arrays to the host as soon as it has them, which spares a second round trip after the wait."""
    return jax.device_put(tree, jax.memory.Space.Host)


def wait_for(tree: T) -> T:
    """NumPy arrays from the results of `to_host_memory`."""
    arrays, structure = jax.tree.flatten(tree)
    deadline = time.perf_counter() + SPIN_SECONDS
    while not arrays[-1].is_ready() and time.perf_counter() < deadline:
        pass
    return jax.tree.unflatten(structure, [np.asarray(array) for array in arrays])


def fetch(tree: T) -> T:
    """`device_get` for a few small arrays."""
    if is_eager_on_one_gpu(tree):
        return wait_for(to_host_memory(tree))
    # On a CPU, fetching the result of a program that ran out of memory never returns, but waiting raises.
    return jax.tree.map(np.asarray, jax.block_until_ready(tree))


def on_cpu(value: Any) -> Array:
    """A JAX array that is cheap to read. It is not committed, so it goes with arrays on any device."""
    try:
        cpu = jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        cpu = None
    with jax.default_device(cpu):
        return _as_array(value)


@jax.jit
def _as_array(value: Any) -> Array:
    """A quarter of the time of `device_put`."""
    return jnp.asarray(value)


def _arrays_in(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, Array)]
