"""Works through a table a block of rows at a time, so that memory stays bounded."""

import collections
import math
import typing
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray, pad_axis
from jboost._common.threads import map_ahead, usable_cores
from jboost._data.binning.placement import pad_table
from jboost._jax.host import ALIGNMENT, SMALL_ARRAY, fetch, is_on_cpu
from jboost._jax.transforms import in_batches
from jboost._kernels.backend import Backend
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import PaddedRows, Table
from jboost._programs.capacity import BLOCK_ROWS, block_capacity
from jboost._tables.sparse import as_float32_rows, take_rows

PADDED_CELLS = 2**14  # for which a link takes about as long as dispatching it


def by_blocks(function: Callable[[Array], Array], table: Table, max_rows: int) -> Array:
    """Apply a function to blocks of a table, as float32[rows, features]. Its result must have rows first."""
    rows, max_rows = table.shape[0], max(max_rows, 1)
    if not isinstance(rows, int):  # symbolic, for an export
        return function(typing.cast(Array, table))
    if not isinstance(table, SparseRows):
        return in_batches(function, table, max_rows)
    if rows <= max_rows:
        return function(table.dense(0, rows))
    blocks = -(-rows // max_rows)
    size = -(-rows // blocks)
    results = lax.map(lambda first: function(table.dense(first, size)), size * jnp.arange(blocks, dtype=jnp.int32))
    return results.reshape(blocks * size, *results.shape[2:])[:rows]


def host_rows(table: Any, rows: Any) -> AnyArray:
    """Return some rows of a table as a dense array, without sending them to a device."""
    if not isinstance(table, SparseRows):
        return table[rows]
    picked = as_float32_rows(take_rows(table, rows))
    return picked.dense(0, picked.shape[0])


def goes_by_host(table: Table) -> bool:
    """Whether an eager call takes the table through the host. A large one on a GPU compiles for its shape."""
    values = table.values if isinstance(table, SparseRows) else table
    return not isinstance(values, Array) or values.size <= SMALL_ARRAY or is_on_cpu(values)


def by_host_blocks(
    function: Callable[[PaddedRows, Any], AnyArray], table: Table, base_margin: Any, width: int, backend: Backend
) -> AnyArray:
    """Apply an eager function of rows and their margins to blocks of one capacity, whatever the table's length.

    Its result has rows first, each of about `width` numbers. It is trimmed on the host, since that compiles nothing.
    """
    table, base_margin = fetch((table, base_margin))
    capacity = block_capacity(table.shape, width, backend.device)
    result, under_way = None, collections.deque[tuple[slice, Array]]()
    runs = [slice(i, min(i + capacity[0], table.shape[0])) for i in range(0, max(table.shape[0], 1), capacity[0])]
    # While a large block travels to a GPU, other threads lay out the next.
    threads = min(2, usable_cores()) if backend.device.is_gpu and table.shape[0] > capacity[0] > BLOCK_ROWS else 1
    for rows, padded in zip(runs, map_ahead(lambda rows: _block(table, rows, capacity, backend), runs, threads)):
        margins = None if base_margin is None else pad_axis(base_margin[:, rows], capacity[0], axis=1)
        block = function(padded, margins)
        block.copy_to_host_async()
        under_way.append((rows, block))
        result = np.empty((table.shape[0], *block.shape[1:]), block.dtype) if result is None else result
        # The host waits for a result only once the device has the next block.
        while len(under_way) > (rows.stop < table.shape[0]):
            done, block = under_way.popleft()
            result[done] = fetch(block)[: done.stop - done.start]
    return result


def by_padded_blocks(function: Callable[[np.ndarray], Array], by_row: np.ndarray) -> np.ndarray:
    """Apply an eager function of rows to a host's array, in blocks of one length, so that it compiles once."""
    step = max(PADDED_CELLS // math.prod(by_row.shape[1:]), 1)
    blocks = [by_row[first : first + step] for first in range(0, max(len(by_row), 1), step)]
    return np.concatenate([np.asarray(function(pad_axis(block, step)))[: len(block)] for block in blocks])


def _block(table: Any, rows: slice, capacity: tuple[int, int], backend: Backend) -> PaddedRows:
    if isinstance(table, SparseRows):
        return pad_table(host_rows(table, rows), capacity)
    is_read_in_place = backend.device.is_gpu or table[rows].ctypes.data % ALIGNMENT == 0
    if is_read_in_place and table.flags.c_contiguous and table[rows.start :].size >= math.prod(capacity):
        values = table[rows.start :].ravel()[: math.prod(capacity)]  # the next rows serve as padding
        return PaddedRows(values, np.array(table[rows].shape, np.int32), capacity)
    return pad_table(table[rows], capacity)
