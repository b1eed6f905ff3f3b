"""Divides the rows of some nodes between their children."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jboost._kernels.growing import CHUNK, LabelledRows, Rows, SplitTable
from jboost._kernels.routes import next_nodes
from jboost._kernels.runtime.device import Device, Gpu, Launch, ceil_div
from jboost._kernels.tables import BinMatrix, has_byte_tiles, matrix_argument

MAX_BATCH = 256  # on a GPU, each split of a tree gets one thread of a block


def partition(device: Device, bins: BinMatrix, rows: Rows, table: SplitTable, entries: Array) -> Rows:
    """Applies the splits of int32[trees, batch] entries, where -1 stands for none."""
    if isinstance(rows, LabelledRows):
        divided = jax.vmap(functools.partial(_reference, bins))(rows._replace(pairs=rows.node), table, entries)
        return divided._replace(pairs=rows.pairs)
    (trees, batch), n_rows = entries.shape, rows.order.shape[2]
    phases = count_phases(n_rows)

    def launches(gpu: Gpu) -> list[Launch]:
        # A block to a chunk where it can, as blocks begin in order, and so keep to the phases.
        blocks = min(n_rows // CHUNK + batch * phases, ceil_div(48 * gpu.processors, trees))
        numeric_bytes = has_byte_tiles(bins) and not bins.bitset_words
        return [Launch("partition.partition_bytes" if numeric_bytes else "partition.partition", (blocks, trees), 256)]

    index = device.run(
        "partition",
        launches,
        bins=matrix_argument(bins, by_column=True),
        table=table.argument(),
        entries=entries,
        index=rows.index_argument(in_place=True),
        trees=trees,
        batch=batch,
        phases=phases,
    )["index"]
    return rows._replace(order=index["order"], spans=index["spans"])


def count_phases(rows: int) -> int:
    """Phases pay once a few columns outgrow a GPU's cache."""
    return 8 if rows > 2**22 else 1


def _reference(bins: BinMatrix, rows: LabelledRows, table: SplitTable, entries: Array) -> LabelledRows:
    job = rows.jobs(jnp.where(entries >= 0, table.node[entries], -1))
    children = next_nodes(bins, table.routes(entries).unpacked(over_bins=True), jnp.minimum(job, len(entries) - 1))
    node = jnp.where(job < len(entries), children, rows.node)
    return LabelledRows(rows.pairs, node, jax.ops.segment_sum(jnp.ones_like(node), node, len(rows.counts)))
