"""Sorting along the last axis, on whichever kernels are fastest."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._kernels import Backend
from jboost._transforms import fold_lanes

SIGN = np.uint32(2**31)


def ordered_bits(x: Array) -> Array:
    """uint32 that sort as the float32 do. The two zeros are equal, and every NaN comes last."""
    bits = lax.bitcast_convert_type(jnp.where(x == 0, 0, x), jnp.uint32)
    return jnp.where(jnp.isnan(x), np.uint32(2**32 - 1), jnp.where(bits >= SIGN, ~bits, bits | SIGN))


def from_ordered_bits(keys: Array) -> Array:
    return lax.bitcast_convert_type(jnp.where(keys >= SIGN, keys ^ SIGN, ~keys), jnp.float32)


def sort_by_key(backend: Backend, keys: Array, payload: Array | None = None) -> tuple[Array, Array]:
    """Stably sorts uint32 or float32 keys, and moves a 32-bit payload with them, by default their positions."""
    if keys.dtype == jnp.float32:
        keys, payload = sort_by_key(backend, ordered_bits(lax.stop_gradient(keys)), payload)
        return from_ordered_bits(keys), payload
    shape = keys.shape
    if payload is None:
        payload = lax.broadcasted_iota(jnp.int32, shape, len(shape) - 1)
    lists = (math.prod(shape[:-1]), shape[-1])
    sort = fold_lanes(lambda _, pair: backend.run(lambda kernels, *pair: kernels.sort(*pair), *pair))
    keys, moved = sort((), (keys.reshape(lists), payload.view(jnp.int32).reshape(lists)))
    return keys.reshape(shape), moved.reshape(shape).view(payload.dtype)
