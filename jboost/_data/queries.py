"""The groups that ranking compares rows within."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._data.arrays import read_weights


def read_queries(qid: Any, sample_weight: Any, rows: int, prefix: str = "") -> tuple[Array | None, Array | None]:
    """Each row's query as int32, in any order, and each row's weight."""
    weights = read_weights(sample_weight, rows, f"{prefix}sample_weight")
    if qid is None:
        return None, weights
    if np.shape(qid) != (rows,):
        raise ValueError(f"{prefix}qid has shape {np.shape(qid)}, but must name a query for each of {rows} rows")
    # Numbered on the host, where 64-bit ids are still distinct.
    return jnp.asarray(
        qid if isinstance(qid, jax.Array) else np.unique(qid, return_inverse=True)[1], jnp.int32
    ), weights
