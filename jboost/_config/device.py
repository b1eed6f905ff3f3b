"""Reads the parameter `device`, and moves a user's arrays to that device."""

import re
from typing import Any, TypeVar

import jax
from jax import Array
from jax.sharding import Mesh

from jboost._data.binning.bins import Bins
from jboost._data.tables import Encoded
from jboost._jax.transforms import is_transforming

T = TypeVar("T")


def parse_device(name: str, value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"(cpu|cuda|gpu|tpu)(:\d+)?", value):
        raise ValueError(f'{name} must be "cpu", "cuda", "gpu" or "tpu", or one such as "cuda:1", but is {value!r}')
    return value


def find_device(name: str | None, mesh: Mesh | None) -> Any:
    """Find the device of this name, or raise. Return None if a mesh or a transformation decides where work runs."""
    if name is None:
        return None
    platform, _, number = name.partition(":")
    try:
        device = jax.local_devices(backend=platform)[int(number or 0)]
    except (RuntimeError, IndexError):
        raise ValueError(
            f"device is {name!r}, but JAX has only {jax.local_devices()}. For an NVIDIA GPU, install jboost with its "
            "extra 'cuda' or 'cuda12'. To use whatever is there, leave device out."
        ) from None
    if isinstance(mesh, Mesh) and (other := mesh.devices.flat[0].platform) != device.platform:
        raise ValueError(f"device is {name!r}, but the mesh is on {other}. Leave device out.")
    return device if mesh is None and not is_transforming() else None


def moved(value: T, device: Any) -> T:
    """Move a user's array or table to a device, if it is JAX's. What is on the host goes there later."""
    return jax.device_put(value, device) if device is not None and isinstance(value, Array | Encoded | Bins) else value
