"""Counter-based random draws, which depend on a seed and a purpose, and never on threads, batches or shards."""

import enum

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jboost._common.arrays import array_module


class Purpose(enum.IntEnum):
    """The independent random streams of one seed."""

    ROWS = 0
    TREE_COLUMNS = 1
    DEPTH_COLUMNS = 2
    NODE_COLUMNS = 3
    FOLDS = 4
    SKETCH = 5
    DROPOUT = 6


def mix(x: Array) -> Array:
    """Scramble uint32 one to one, with the finaliser of MurmurHash3."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def unmix(x: Array) -> Array:
    """Undo the scrambling of `mix`."""
    x = (x ^ (x >> 16)) * np.uint32(pow(0xC2B2AE35, -1, 2**32))
    x = (x ^ (x >> 13) ^ (x >> 26)) * np.uint32(pow(0x85EBCA6B, -1, 2**32))
    return x ^ (x >> 16)


def draw(seed: Array, index: ArrayLike) -> Array:
    """Draw 32 random bits, which also serve as a new seed. For one seed, no two indices draw the same."""
    with np.errstate(over="ignore"):
        counter = mix(array_module(index).asarray(index).astype(np.uint32) + np.uint32(0x9E3779B9))
        xp = array_module(counter, seed)
        return mix(xp.bitwise_xor(*xp.broadcast_arrays(counter, seed)))


def uniform(bits: Array) -> Array:
    """Turn random bits into float32 in [0, 1)."""
    return (bits >> 8).astype(jnp.int32).astype(jnp.float32) * 2.0**-24
