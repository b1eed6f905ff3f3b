"""Reads `qid`, which names the groups that ranking compares rows within, and the weights that go with it."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._common.arrays import AnyArray, array_module
from jboost._data.arrays import as_floats, read_weights
from jboost._distributed.meshes import on_auto_axes
from jboost._distributed.processes import Processes
from jboost._jax.checks import enforce, require
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import is_traced


def read_queries(qid: Any, sample_weight: Any, rows: int, prefix: str = "") -> tuple[AnyArray | None, AnyArray | None]:
    """Read each row's query as int32, and each row's weight. The queries may come in any order.

    `sample_weight` has a weight for each row or for each query. Those for queries are a Series by query, or else in
    ascending order of `qid`, which must then be the order in which the queries first appear.
    """
    name = f"{prefix}sample_weight"
    if qid is None:
        return None, read_weights(sample_weight, rows, name)
    is_of_jax = isinstance(qid, jax.Array) or is_traced(qid)
    ids = on_host_if_cheap(on_auto_axes(jnp.asarray(qid))) if is_of_jax else np.asarray(qid)
    if ids.shape != (rows,):
        raise ValueError(f"{prefix}qid has shape {ids.shape}, but must name a query for each of {rows} rows")
    weights = None if sample_weight is None else as_floats(sample_weight, name)
    if weights is None or weights.shape == (rows,):
        return ids.astype(np.int32) if _fits_int32(ids) else _numbered(ids, prefix), weights
    numbers = _numbered(ids, prefix)
    queries = numbers.max(initial=-1) + 1
    message = (
        f"{name} has shape {weights.shape}, but must have one weight for each of {{value}} queries "
        f"or for each of {rows} rows"
    )
    if weights.ndim != 1 or not 0 < len(weights) < rows:
        raise ValueError(message.replace("{value}", "the" if is_traced(queries) else str(queries)))
    weights = on_host_if_cheap(weights)
    xp, report = array_module(weights, numbers), require(queries == len(weights), queries, message)
    if (places := _places_by_name(sample_weight, ids, name)) is not None:
        return numbers, enforce(report, weights[places])
    first_rows = jnp.full(len(weights), rows).at[numbers].min(jnp.arange(rows)) if xp is jnp else _first_rows(numbers)
    by_row = xp.take(weights, numbers, mode="clip")
    as_they_appear = xp.take(weights, xp.argsort(xp.argsort(first_rows))[numbers], mode="clip")
    ambiguous = (
        f"{name} has a weight for each query, but the queries do not appear in ascending order of {prefix}qid, so "
        "either order could be meant. Give each row its query's weight, or pass a Series with the queries as its index."
    )
    is_clear = (by_row == as_they_appear) | xp.isnan(by_row) | xp.isnan(as_they_appear)  # a later check names NaN
    return numbers, enforce(report + require(is_clear, 0, ambiguous), by_row)


def _first_rows(numbers: Any) -> np.ndarray:
    return np.unique(numbers, return_index=True)[1]


def _places_by_name(weights: Any, ids: Any, name: str) -> np.ndarray | None:
    """Find each row's query in the index of a Series of weights. The result is None if there is no such index."""
    if not hasattr(weights, "iloc") or list(weights.index) == list(range(len(weights))) or is_traced(ids):
        return None
    places = weights.index.get_indexer(np.asarray(ids)) if weights.index.is_unique else np.array([-1])
    if (places < 0).any():
        raise ValueError(f"{name} is a Series with a weight for each query, so its index must name each query once")
    return places.astype(np.int32)


def agreed_queries(qid: Any, processes: Processes) -> np.ndarray:
    """Number this process's queries as int32, such that a number means one query in all processes."""
    ids = np.asarray(qid)
    if all(processes.exchange(ids.size == 0 or _fits_int32(ids))):
        return ids.astype(np.int32)
    distinct = np.unique(np.concatenate([theirs for theirs in processes.exchange(np.unique(ids)) if theirs.size]))
    return np.searchsorted(distinct, ids.astype(distinct.dtype)).astype(np.int32)


def _fits_int32(ids: Array | np.ndarray) -> bool:
    if np.can_cast(ids.dtype, np.int32):
        return True
    if isinstance(ids, jax.Array) or ids.dtype.kind not in "iu":
        return False
    return int(ids.min(initial=0)) >= -(2**31) and int(ids.max(initial=0)) < 2**31


def _numbered(ids: Array | np.ndarray, prefix: str) -> Array:
    """Number the queries from 0 in ascending order, on the host if possible, where 64-bit ids stay distinct."""
    if is_traced(ids):
        if not jnp.issubdtype(ids.dtype, jnp.integer):
            raise TypeError(f"{prefix}qid must hold integers when it is traced, but has type {ids.dtype}")
        return jnp.unique(ids, return_inverse=True, size=len(ids))[1].astype(jnp.int32)
    try:
        distinct, numbers = np.unique(np.asarray(ids), return_inverse=True)
    except TypeError as error:
        raise TypeError(f"{prefix}qid must hold numbers or strings, and none missing: {error}") from None
    if (missing := (distinct != distinct)[numbers]).any():
        raise ValueError(f"{prefix}qid must name a query for each row, but is missing in row {missing.argmax()}")
    return numbers.astype(np.int32)  # type: ignore[return-value]
