"""Sorts along the last axis, on whichever kernels are fastest."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._kernels.backend import Backend
from jboost._kernels.runtime.device import Device

SIGN = np.uint32(2**31)
KEYS_WORTH_A_LAUNCH = 8192


def ordered_bits(x: Array) -> Array:
    """Turn float32 into uint32 that sort in the same order. The two zeros are equal, and every NaN comes last."""
    bits = lax.bitcast_convert_type(jnp.where(x == 0, 0, x), jnp.uint32)
    return jnp.where(jnp.isnan(x), np.uint32(2**32 - 1), jnp.where(bits >= SIGN, ~bits, bits | SIGN))


def descending_bits(x: Array) -> Array:
    """Turn float32 into uint32 that sort the largest first."""
    return ordered_bits(-lax.stop_gradient(x))


def from_ordered_bits(keys: Array) -> Array:
    return lax.bitcast_convert_type(jnp.where(keys >= SIGN, keys ^ SIGN, ~keys), jnp.float32)


def sort_by_key(backend: Backend, keys: Array, payload: Array | None = None) -> tuple[Array, Array]:
    """Sort uint32 or float32 keys stably, and move a 32-bit payload with them, by default their positions."""
    if keys.dtype == jnp.float32:
        keys, payload = sort_by_key(backend, ordered_bits(lax.stop_gradient(keys)), payload)
        return from_ordered_bits(keys), payload
    shape = keys.shape
    if payload is None:
        payload = lax.broadcasted_iota(jnp.int32, shape, len(shape) - 1)
    lists = (math.prod(shape[:-1]), shape[-1])
    keys, moved = backend.run_batched(sort_lists, keys.reshape(lists), payload.view(jnp.int32).reshape(lists))
    return keys.reshape(shape), moved.reshape(shape).view(payload.dtype)


def sort_segments(backend: Backend, keys: Array, start: Array) -> Array:
    """Find the positions that stably sort uint32 keys within segments. `start` is where each key's segment begins."""
    return backend.run_batched(_sort_segments, keys[None], start[None])[0]


def sort_lists(device: Device, keys: Array, payload: Array) -> tuple[Array, Array]:
    """Sort uint32[lists, length] keys stably, and move the int32 payload with them."""
    lists, length = keys.shape
    if device.is_gpu and 1 < lists < length // KEYS_WORTH_A_LAUNCH:
        # Sorted together, each list would get a single block of threads.
        keys, payload = lax.map(lambda pair: sort_lists(device, *pair), (keys[:, None], payload[:, None]))
        return keys[:, 0], payload[:, 0]
    if not device.is_native or device.is_gpu or keys.size == 0:  # on a GPU, XLA calls a radix sort itself
        return lax.sort_key_val(keys, payload, is_stable=True)
    result = device.run("sort", [], keys=keys, payload=payload)
    return result["sorted_keys"], result["sorted_payload"]


def _sort_segments(device: Device, keys: Array, start: Array) -> Array:
    if device.is_native and not device.is_gpu and keys.size:
        return device.run("sort_segments", [], keys=keys, start=start)["order"]
    _, order = sort_lists(device, keys, lax.broadcasted_iota(jnp.int32, keys.shape, 1))
    return sort_lists(device, jnp.take_along_axis(start, order, axis=1).astype(jnp.uint32), order)[1]
