"""Brings a few small arrays to the host. From a GPU, JAX's own way can take a millisecond, as it wakes many threads."""

import functools
import time
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._transforms import is_compiling, is_traced

T = TypeVar("T")

SPIN_SECONDS = 0.002  # a thread that sleeps through a shorter wait takes a good part of it to wake


def is_eager_on_one_gpu(tree: Any) -> bool:
    if is_traced(tree):
        return False
    devices = {device for leaf in jax.tree.leaves(tree) if isinstance(leaf, Array) for device in leaf.devices()}
    return len(devices) == 1 and devices.pop().platform == "gpu" and not is_compiling()


def is_float32_on_a_gpu(x: Any) -> bool:
    return isinstance(x, Array) and not isinstance(x, jax.core.Tracer) and _is_float32_on_a_gpu(x.dtype, x.sharding)


@functools.lru_cache(64)
def _is_float32_on_a_gpu(dtype: Any, sharding: Any) -> bool:
    platforms = [device.platform for device in sharding.device_set]
    return dtype == np.float32 and platforms == ["gpu"] and not isinstance(sharding, jax.sharding.NamedSharding)


@jax.jit
def to_host_memory(tree: T) -> T:
    """Has a GPU write arrays to the host as soon as it has them, which spares a second round trip after the wait."""
    return jax.device_put(tree, jax.memory.Space.Host)


def wait_for(array: Any) -> np.ndarray:
    """Reads a result of `to_host_memory`."""
    deadline = time.perf_counter() + SPIN_SECONDS
    while not array.is_ready() and time.perf_counter() < deadline:
        pass
    return np.asarray(array)


def fetch(tree: T) -> T:
    """`device_get` for a few small arrays."""
    if is_eager_on_one_gpu(tree):
        return jax.tree.map(wait_for, to_host_memory(tree))
    # On a CPU, fetching the result of a program that ran out of memory never returns, but waiting raises.
    return jax.tree.map(np.asarray, jax.block_until_ready(tree))


def on_cpu(value: np.ndarray) -> Array:
    """A JAX array that is cheap to read. It is not committed, so it goes with arrays on any device."""
    with jax.default_device(_cpu()):
        return _as_array(value)


@functools.cache
def _cpu() -> Any:
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out
        return None


@jax.jit
def _as_array(value: Any) -> Array:
    """A quarter of the time of `device_put`."""
    return jnp.asarray(value)
