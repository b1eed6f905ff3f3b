"""Divides the rows of some nodes between their children."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jboost._kernels.grower.growing import CHUNK, Growth, LabelledRows, ListedRows, RowIndex, Rows, SplitTable
from jboost._kernels.grower.split_table import Opened, Opening, open_nodes
from jboost._kernels.routes import next_nodes
from jboost._kernels.runtime.arguments import InPlace
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._kernels.tables import BinMatrix, has_byte_tiles, matrix_argument
from jboost._numerics.segments import count_each

MAX_BATCH = 256  # on a GPU, each split of a tree gets one thread of a block


def partition(device: Device, bins: BinMatrix, rows: Rows, table: SplitTable, entries: Array) -> Rows:
    """Apply the splits of int32[trees, batch] entries to the rows, where -1 stands for no split."""
    if isinstance(rows, LabelledRows):
        divided = jax.vmap(functools.partial(_reference, bins))(rows._replace(pairs=rows.node), table, entries)
        return divided._replace(pairs=rows.pairs)
    return _run(device, bins, rows, table, entries, None)[0]


def partition_and_open(device: Device, growth: Growth, rows: Rows, opening: Opening) -> tuple[Rows, Opened]:
    """Divide the rows, and open the children by their Hessians. A GPU does both in one launch."""
    bins, table, entries = growth.bins, opening.table, opening.entries
    if not device.is_gpu:
        return partition(device, bins, rows, table, entries), open_nodes(device, growth, opening, None)
    rows, result = _run(device, bins, rows, table, entries, opening.argument(growth, None))
    return rows, Opened.of(result["open"])


def _run(device: Device, bins: BinMatrix, rows: ListedRows, table: SplitTable, entries: Array, opening: Any) -> Any:
    (trees, batch), n_rows = entries.shape, rows.pairs.shape[1]
    phases = count_phases(n_rows)
    # A block takes one chunk where it can, since blocks begin in order, and so keep to the phases.
    blocks = min(n_rows // CHUNK + batch * phases, ceil_div(48 * device.gpu.processors, trees))
    kernel = "partition_bytes" if has_byte_tiles(bins) and not bins.bitset_words else "partition"
    launch = Launch(f"partition.{kernel}", (blocks + (2 * batch if opening else 0), trees), 256)
    result = device.run(
        "partition",
        [launch],
        bins=matrix_argument(bins, by_column=True),
        table=table,
        entries=entries,
        phases=phases,
        index=InPlace(rows.lists),
        open=opening,
    )
    return rows._replace(lists=RowIndex(**result["index"])), result


def count_phases(rows: int) -> int:
    """Choose in how many passes a GPU divides the rows. Several pay once a few columns outgrow its cache."""
    return 8 if rows > 2**22 else 1


def _reference(bins: BinMatrix, rows: LabelledRows, table: SplitTable, entries: Array) -> LabelledRows:
    job = rows.jobs(jnp.where(entries >= 0, table.node[entries], -1))
    children = next_nodes(bins, table.routes(entries).unpacked(over_bins=True), jnp.minimum(job, len(entries) - 1))
    node = jnp.where(job < len(entries), children, rows.node)
    return LabelledRows(rows.pairs, node, count_each(node, len(rows.counts)))
