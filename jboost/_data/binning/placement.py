"""Puts a table that has been read where the kernels take it. Eager calls pad it to the capacity of its size class."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._common.arrays import array_module, pad_axis
from jboost._common.threads import copy_table
from jboost._data.binning.shards import shard_table
from jboost._distributed.layout import Layout
from jboost._jax.host import SMALL_ARRAY, aligned_array, fetch, is_on_cpu, is_on_one_device, on_host_if_cheap
from jboost._kernels.backend import Backend
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import TILE, PaddedRows, Table
from jboost._programs.capacity import SMALL_TABLE, entry_capacity, round_up, table_capacity
from jboost._programs.program import Program

SMALL_VECTOR = 2**18  # labels or weights that are padded on the host, even if they lie on a GPU


def place_table(table: Table, layout: Layout, backend: Backend, *, padded: bool, name: str = "X") -> Table:
    if layout.mesh is not None:
        return shard_table(table, layout, name)
    if not padded:
        return jax.tree.map(jnp.asarray, table)
    if isinstance(table, SparseRows):
        return _place_sparse(table, backend)
    if needs_no_copy(table, backend):
        return table if isinstance(table, Array) else jax.device_put(table)
    rows = pad_table(np.asarray(table), table_capacity(table.shape, backend.device))
    return dataclasses.replace(rows, values=jax.device_put(rows.values))


def needs_no_copy(table: Any, backend: Backend) -> bool:
    """Tell whether a dense table is too large to copy for padding. It then gets a program for its own shape."""
    if isinstance(table, Array):
        return table.size > (SMALL_TABLE if is_on_one_device(table) and is_on_cpu(table) else SMALL_ARRAY)
    return backend.device.is_gpu and table.size > SMALL_TABLE and table.flags.c_contiguous


def pad_table(table: np.ndarray, capacity: tuple[int, int]) -> PaddedRows:
    values: Any = aligned_array(math.prod(capacity), np.float32)
    copy_table(table, values[: table.size].reshape(table.shape))
    return PaddedRows(values, np.array(table.shape, np.int32), capacity)


def pad_rows(x: Any, rows: int, backend: Backend, *, axis: int = 0, repeat: bool = False) -> Any:
    """Lengthen labels, weights or margins with zeros, or with copies of their last row."""
    if x is None:
        return None
    if isinstance(x := on_host_if_cheap(x, SMALL_VECTOR), np.ndarray):
        return _pad_rows(x, rows=rows, axis=axis, repeat=repeat, backend=backend)
    return _pad_rows_on_device(x, rows=rows, axis=axis, repeat=repeat, backend=backend)


def _pad_rows(x: Any, *, rows: int, axis: int, repeat: bool, backend: Backend) -> Any:
    widths = [(0, rows - length if i == axis else 0) for i, length in enumerate(x.shape)]
    return array_module(x).pad(x, widths, "edge" if repeat else "constant")


_pad_rows_on_device = Program(_pad_rows)


def _place_sparse(table: SparseRows, backend: Backend) -> SparseRows:
    if isinstance(table.values, Array) and table.values.size > SMALL_TABLE:
        return jax.device_put(table)
    host, (rows, features) = fetch(table), table.shape
    # Its work and memory follow its entries, so it counts as a table with so many in a row.
    capacity = table_capacity((rows, max(len(host.values) // max(rows, 1), 1)), backend.device)[0]
    columns, values = (pad_axis(x, entry_capacity(len(x))) for x in (host.columns, host.values))
    absent = pad_axis(host.absent, round_up(features, 8 if features > 2**10 else 1, TILE))
    return jax.device_put(
        SparseRows(
            np.pad(host.starts, (0, capacity - rows), "edge"), columns, values, absent, np.array(table.shape, np.int32)
        )
    )
