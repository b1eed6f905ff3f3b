"""Moves arrays between host and device. Work on the host compiles nothing, whatever the shapes."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._jax.transforms import is_compiling, is_eager

T = TypeVar("T")

SMALL_ARRAY = 2**21  # to send this many items to the host and back is far quicker than a compilation
TINY_BYTES = 2**12
ALIGNMENT = 64  # XLA's CPU client does not copy an array that is aligned to this many bytes
SPIN_SECONDS = 0.002  # a thread that sleeps through a shorter wait takes a good part of it to wake


def device_of(inputs: Any) -> Any:
    """Find the device on which a computation on these arrays, or on this mesh, would run."""
    if (device := committed_device(inputs)) is not None:
        return device
    default = jax.config.jax_default_device
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


def possible_platforms(inputs: Any) -> tuple[str, ...]:
    """List the platforms that a computation may run on, the likeliest first. Traced inputs leave that open."""
    is_placed = all(is_on_devices(x) for x in jax.tree.leaves(inputs) if isinstance(x, Array))
    others = [] if is_placed else [platform_of(jax.local_devices()[0]), "cpu"]
    return tuple(dict.fromkeys([platform_of(device_of(inputs)), *others]))


@functools.cache
def platform_of(device: Any) -> str:
    """Name a device's platform as XLA's lowering does, which tells "cuda" from "rocm"."""
    if device.platform == "gpu":
        return "cuda" if "cuda" in device.client.platform_version.lower() else "rocm"
    return device.platform


def committed_device(inputs: Any) -> Any:
    """Find the first device that any of the inputs is committed to, or None."""
    for leaf in jax.tree.leaves(inputs):
        if isinstance(leaf, jax.Device):
            return leaf
        if isinstance(leaf, jax.sharding.Mesh):
            return leaf.devices.flat[0]
        if is_on_devices(leaf) and leaf.committed:
            return next(iter(leaf.devices()))
    return None


def is_on_devices(x: Any) -> bool:
    """Tell whether this is a JAX array that has values, and not a tracer."""
    return isinstance(x, Array) and not isinstance(x, jax.core.Tracer)


def is_on_one_device(x: Any) -> bool:
    return is_on_devices(x) and len(x.sharding.device_set) == 1


def is_eager_on_one_device(*trees: Any) -> bool:
    return all(is_on_one_device(x) for x in jax.tree.leaves(trees) if isinstance(x, Array)) and not is_compiling()


def is_on_cpu(x: Array) -> bool:
    return next(iter(x.devices())).platform == "cpu"


def on_host_if_cheap(x: Any, limit: int = SMALL_ARRAY) -> Any:
    """Convert an array to NumPy if it is small or lies in the host's memory, and otherwise leave it as it is."""
    return np.asarray(x) if is_on_one_device(x) and (x.size <= limit or is_on_cpu(x)) else x


def as_numpy_if_known(arrays: T) -> T:
    """Bring JAX's arrays to the host, but leave tracers as they are."""
    return jax.tree.map(lambda x: np.asarray(x) if is_on_devices(x) else x, arrays)


def resident(x: Any, device: Any) -> Any:
    """Put a tiny NumPy array on a device, through a cache. Most recur from call to call, and transfers are slow."""
    if isinstance(x, Array) or x.nbytes > TINY_BYTES:
        return x
    return _resident(x.tobytes(), x.dtype, x.shape, device)


@functools.lru_cache(256)
def _resident(data: bytes, dtype: np.dtype, shape: tuple[int, ...], device: Any) -> Array:
    return jax.device_put(np.frombuffer(data, dtype).reshape(shape), device)


def aligned_array(length: int, dtype: Any, allocate: Any = np.empty) -> np.ndarray:
    """Allocate a NumPy array that XLA's CPU client can read without a copy."""
    size = np.dtype(dtype).itemsize
    raw = allocate(length * size + ALIGNMENT, np.uint8)
    first = -raw.ctypes.data % ALIGNMENT
    return raw[first : first + length * size].view(dtype)


def is_eager_on_one_gpu(tree: Any) -> bool:
    if not is_eager(tree):
        return False
    devices = {device for leaf in jax.tree.leaves(tree) if isinstance(leaf, Array) for device in leaf.devices()}
    return len(devices) == 1 and devices.pop().platform == "gpu"


def is_float32_on_a_gpu(x: Any) -> bool:
    return is_on_devices(x) and _is_float32_on_a_gpu(x.dtype, x.sharding)


@functools.lru_cache(64)
def _is_float32_on_a_gpu(dtype: Any, sharding: Any) -> bool:
    platforms = [device.platform for device in sharding.device_set]
    return dtype == np.float32 and platforms == ["gpu"] and not isinstance(sharding, jax.sharding.NamedSharding)


@jax.jit
def to_host_memory(tree: T) -> T:
    """Have a GPU write arrays to the host as soon as it has them, which spares a second round trip after the wait."""
    return jax.device_put(tree, jax.memory.Space.Host)


def wait_for(array: Any) -> np.ndarray:
    """Wait for a result of `to_host_memory`, and return it as a NumPy array."""
    deadline = time.perf_counter() + SPIN_SECONDS
    while not array.is_ready() and time.perf_counter() < deadline:
        pass
    return np.asarray(array)


def fetch(tree: T) -> T:
    """Bring arrays to the host. `jax.device_get` alone would hang on a CPU whose program ran out of memory."""
    arrays = [x for x in jax.tree.leaves(tree) if isinstance(x, Array)]
    for x in arrays:
        x.copy_to_host_async()
    for x in arrays:
        x.block_until_ready()
    return jax.device_get(tree) if arrays else tree


def on_cpu(value: np.ndarray) -> Array:
    """Make a JAX array that is cheap to read. It is not committed, so it combines with arrays on any device."""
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
    """Convert to a JAX array, which is quicker by a compiled call than by `device_put`."""
    return jnp.asarray(value)


@contextlib.contextmanager
def on_device_of(inputs: Any) -> Iterator[Callable[[Any], Any]]:
    """Make the device that the inputs are committed to the default one, if there is just one.

    The context gives a function that moves a result to that device, and commits it there.
    """
    leaves = jax.tree.leaves(inputs)
    is_spread = any(isinstance(x, jax.sharding.Mesh) for x in leaves)
    is_spread |= any(isinstance(x, Array) and not is_on_one_device(x) for x in leaves)
    device = None if is_spread or is_compiling() else committed_device(leaves)

    def finish(result: T) -> T:
        arrays, structure = jax.tree.flatten(result)
        moved = {i: x for i, x in enumerate(arrays) if device is not None or not isinstance(x, Array)}
        moved = dict(zip(moved, jax.device_put(list(moved.values()), device)))
        return jax.tree.unflatten(structure, [moved.get(i, x) for i, x in enumerate(arrays)])

    default = device or _on_platform_of_mesh(leaves)
    with contextlib.nullcontext() if default is None else jax.default_device(default):
        yield finish


def _on_platform_of_mesh(leaves: list[Any]) -> Any:
    """Choose a device of the mesh as the default, if the usual one is of a platform that cannot run its kernels."""
    mesh = next((x for x in leaves if isinstance(x, jax.sharding.Mesh)), None)
    if mesh is None or is_compiling() or mesh.devices.flat[0].platform == device_of(()).platform:
        return None
    return mesh.local_devices[0]
