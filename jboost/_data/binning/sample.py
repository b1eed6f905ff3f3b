"""The rows whose quantiles place the cuts. They are chosen by number, and so alike in any chunks and shards."""

import functools
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._common.arrays import pad_axis
from jboost._numerics.draws import draw


class Sample(NamedTuple):
    rows: Any  # int32[samples]
    full_weight: Any  # int32[samples]: the whole number that the heaviest row weighs, and 0 in the padding

    @classmethod
    @functools.lru_cache(4)
    def of(cls, n_rows: int, max_bin: int, capacity: int) -> Self:
        """Choose one row from each of some equal runs, at scattered places so that periodic data is sampled fairly."""
        size = min(n_rows, sample_size(max_bin))
        starts = np.arange(size + 1) * n_rows // size
        rows = starts[:-1] + draw(np.uint32(0), np.arange(size)) % np.diff(starts)  # type: ignore[arg-type]
        weights = np.full(size, 2 ** (30 - size.bit_length()))
        return cls(*(pad_axis(x.astype(np.int32), capacity) for x in (rows, weights)))

    def whole_weights(self, sampled: Array | None) -> Array:
        """Convert the sampled rows' weights to int32, which add up the same in any order."""
        if sampled is None:
            return self.full_weight
        sampled = jnp.where(self.full_weight > 0, sampled, 0)
        whole = (sampled / sampled.max() * self.full_weight.astype(jnp.float32)).astype(jnp.int32)
        return jnp.where(sampled > 0, jnp.clip(whole, 1, self.full_weight), 0)


def sample_size(max_bin: int) -> int:
    return max(2**15, 32 * max_bin)
