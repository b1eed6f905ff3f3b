"""Sums the gradient pairs of some nodes by feature and bin. One node of one tree is a job."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._kernels.grower.growing import LabelledRows, Rows, over_rows
from jboost._kernels.runtime.arguments import InPlace, Out
from jboost._kernels.runtime.device import Device, Gpu, Launch, ceil_div
from jboost._kernels.sparse import SparseBins
from jboost._kernels.tables import TILE, WIDEST_WITH_COLUMNS, BinMatrix, DenseBins, has_byte_tiles, matrix_argument
from jboost._numerics.segments import positions
from jboost._tables.sparse import owners

CELLS_AT_ONCE = 2**23  # bounds the temporary arrays of the reference
FEW_JOBS = 256  # as in cuda/shares.cuh
CACHED_CELLS = 2**23
FEW_ROWS = 2**16  # in a tree of up to this many rows, jobs spend more time on their cells than on their rows


def histogram(
    device: Device, bins: BinMatrix, rows: Rows, pool: Array, nodes: Array, slots: Array, in_tree: Array, zeroed: bool
) -> Array:
    """Write the histograms of int32[trees, batch] `nodes`, where -1 stands for none, into `slots` of the pool.

    The cells of the features that bool[trees, features] `in_tree` leaves out may be junk. `zeroed` promises that these
    slots hold zeros, as `wants_zeroed_pool` asked. The pool and the rows' pairs may have several channels for each
    tree, one after another on their first axis.
    """
    channels = len(pool) // len(nodes)
    nodes, slots, in_tree = (jnp.repeat(x, channels, axis=0) for x in (nodes, slots, in_tree))
    if isinstance(rows, LabelledRows):
        rows = LabelledRows(rows.pairs, *(jnp.repeat(x, channels, axis=0) for x in (rows.node, rows.counts)))
        return _reference(bins, rows, pool, nodes, slots)
    (trees, batch), n_rows, features = nodes.shape, rows.pairs.shape[1], bins.shape[1]
    arguments = dict(
        bins=matrix_argument(bins),
        offsets=bins.offsets,
        pairs=rows.pairs,
        nodes=nodes,
        slots=slots,
        in_tree=in_tree,
        index=rows.lists,
        pool=dict(cells=InPlace(pool)),
        work_before=None if zeroed else Out(),
        channels=channels,
        sample=rows.column_sample,
    )

    def over_jobs(kernel: str, blocks: int) -> Launch:
        return Launch(kernel, (blocks, batch, trees), 256, blocks_per_processor=32)

    name = "sparse_histogram" if isinstance(bins, SparseBins) else "histogram"
    launches = [] if zeroed else [over_jobs(f"{name}.prepare", ceil_div(bins.n_cells, 2048))]
    if isinstance(bins, SparseBins):
        launches.append(Launch("sparse_histogram.add_entries", (4 * device.gpu.processors,), 512))
        launches.append(over_jobs("sparse_histogram.add_absent", ceil_div(features, 256)))
        return device.run(name, launches, **arguments, max_rows_of_one_block=0, job_cost=0)["pool"]["cells"]
    most = max_rows_of_one_block(trees * n_rows, features, trees * batch * bins.n_cells)
    cost = job_cost(trees * n_rows, features)
    if zeroed and is_small(trees * n_rows * features):
        kernel = f"histogram_small.histogram_small_{bins.tiles.dtype.itemsize}"
        launches.append(Launch(kernel, (4 * device.gpu.processors,), 256))
    else:
        launches.append(_sum_tiles(device.gpu, bins, has_short_jobs=most > 0 and n_rows <= FEW_ROWS))
    return device.run(name, launches, **arguments, max_rows_of_one_block=most, job_cost=cost)["pool"]["cells"]


def wants_zeroed_pool(device: Device, bins: BinMatrix, trees: int, slots: int, batch: int) -> bool:
    """Decide whether to zero the whole pool once, which spares a GPU a launch at every step if the pool is small."""
    fits = trees * slots * bins.n_cells <= CACHED_CELLS and trees * batch <= FEW_JOBS
    return device.is_gpu and isinstance(bins, DenseBins) and fits


def copy_columns(device: Device, bins: BinMatrix, rows: Rows, in_tree: Array) -> Rows:
    """Copy each tree's own columns into tiles of their own, since every histogram reads whole tiles."""
    (trees, features), n_rows = in_tree.shape, rows.pairs.shape[1]
    capacity = min(features // (2 * TILE), device.budget.batch_bytes // (trees * n_rows * TILE))
    # A narrow table has a second copy already, and gets no third.
    if not (device.is_native and capacity and has_byte_tiles(bins) and features > WIDEST_WITH_COLUMNS):
        return rows
    counts = jnp.cumsum(in_tree, axis=1, dtype=jnp.int32)
    tree, feature = jnp.indices(in_tree.shape, jnp.int32)
    drawn = jnp.full((trees, capacity * TILE), -1, jnp.int32)
    drawn = drawn.at[tree, jnp.where(in_tree, counts - 1, features)].set(feature, mode="drop")
    needed = (counts[:, -1].max() + TILE - 1) // TILE
    sample = dict(features=drawn, used=jnp.where(needed <= capacity, needed, 0))
    launches = over_rows("histogram.copy_columns", trees, n_rows * TILE)
    unfilled = dict(sample, tiles=Out(jnp.uint8), capacity=capacity)
    result = device.run("copy_columns", launches, bins=matrix_argument(bins), index=rows.lists, sample=unfilled)
    return rows._replace(column_sample=sample | result["sample"])


def _sum_tiles(gpu: Gpu, bins: DenseBins, has_short_jobs: bool) -> Launch:
    """Plan the launch that sums a dense table's histograms, a tile of features to each block."""
    tiles = len(bins.tiles)
    # 64 KiB of counters, and a little besides.
    name, window = ("histogram", 256) if gpu.shared_bytes >= 2**16 + 4096 else ("histogram_compact", 128)
    kernel = f"{name}.{name}_{bins.tiles.dtype.itemsize}"
    # With two blocks to a processor, one sums rows while the other stores a job.
    together = 2 if has_short_jobs and gpu.shared_bytes >= 2 * (2**16 + 4096) else 1
    grid = tiles, _blocks_per_tile(tiles, together * gpu.processors)
    return Launch(kernel, grid, 1024 // together, shared_bytes=2 * window * TILE * 4)


def is_small(cells: int) -> bool:
    """Tell whether the tables of all trees have so few cells that a block should take only a few features."""
    return cells <= 2**23


def job_cost(rows: int, features: int) -> int:
    """Estimate the fixed cost of a job to a CUDA block, in rows. The numbers were tuned on an H100."""
    return min(rows * ceil_div(features, TILE) // 1024, 4096)


def max_rows_of_one_block(rows: int, features: int, cells: int) -> int:
    """Choose the most rows of a job that one block sums and stores alone, in a step of this many rows and cells.

    That saves zeroing and atomics, but spreads the work less evenly, which pays once the cells outgrow the cache.
    """
    return min(max(rows * ceil_div(features, TILE) // 1024, 12_288), 20_480) if cells > CACHED_CELLS else 0


def _blocks_per_tile(tiles: int, processors: int) -> int:
    """Count the blocks that fill the fewest waves and leave no more than a tenth of the processors idle."""
    # A block takes all of a processor's registers, and XLA's small kernels should not have to wait for one.
    wave = processors - processors // 64
    return next(blocks // tiles for blocks in itertools.count(wave, wave) if blocks % tiles <= blocks // 10)


def _reference(bins: BinMatrix, rows: LabelledRows, pool: Array, nodes: Array, slots: Array) -> Array:
    n_jobs, limit = nodes.shape[1], max(CELLS_AT_ONCE // len(pool), 1)
    sum_jobs: Any = _sparse_sums if isinstance(bins, SparseBins) else _dense_sums

    def one_tree(rows: LabelledRows, pool: Array, nodes: Array, slots: Array) -> Array:
        sums = sum_jobs(bins, rows.pairs, rows.jobs(nodes), n_jobs, limit)
        return pool.at[jnp.where(nodes >= 0, slots, len(pool))].set(sums, mode="drop")

    return jax.vmap(one_tree)(rows, pool, nodes, slots)


def _dense_sums(bins: DenseBins, pairs: Array, job: Array, n_jobs: int, limit: int) -> Array:
    n_features = bins.shape[1]
    is_real = jnp.arange(n_features, dtype=jnp.int32)[None] < bins.size[1]

    def add_rows(sums: Array, rows: Any, job: Array) -> Array:
        table = bins.tiles[:, : len(pairs)][:, rows].swapaxes(0, 1).reshape(len(job), -1)[:, :n_features]
        cells = jnp.where(is_real, job[:, None] * bins.n_cells + bins.offsets[None, :-1] + table.astype(jnp.int32), -1)
        # A gradient and its Hessian lie side by side. XLA scatters single numbers faster than pairs.
        places = 2 * cells[..., None] + jnp.arange(2, dtype=jnp.int32)[None, None]
        terms = jnp.broadcast_to(pairs[rows][:, None], places.shape)
        return sums + jax.ops.segment_sum(terms.ravel(), places.ravel(), len(sums))

    sums = jnp.zeros(n_jobs * bins.n_cells * 2, jnp.int64)
    return _over_blocks(add_rows, sums, job, n_jobs, limit // n_features).reshape(n_jobs, -1, 2)


def _sparse_sums(bins: SparseBins, pairs: Array, job: Array, n_jobs: int, limit: int) -> Array:
    """Add up a sparse table's stored entries. What a feature then lacks of the node's total is in its absent bin."""
    row = owners(bins.starts, len(bins.cells))

    def add_entries(sums: Array, entries: Any, job: Array) -> Array:
        return sums.at[job, bins.cells[entries]].add(pairs[row[entries]], mode="drop")

    sums, its_job = jnp.zeros((n_jobs, bins.n_cells, 2), jnp.int64), jnp.where(row < len(job), job[row], n_jobs)
    sums = _over_blocks(add_entries, sums, its_job, n_jobs, limit)
    before = jnp.cumsum(lax.pad(sums, jnp.int64(0), [(0, 0, 0), (1, 0, 0), (0, 0, 0)]), axis=1)
    stored = before[:, bins.offsets[1:]] - before[:, bins.offsets[:-1]]
    return sums.at[:, bins.offsets[:-1] + bins.absent].add(jax.ops.segment_sum(pairs, job, n_jobs)[:, None] - stored)


def _over_blocks(add: Any, sums: Array, job: Array, n_jobs: int, most: int) -> Array:
    """Call `add(sums, items, their jobs)` on blocks of at `most` so many items, which bounds the temporary arrays."""
    blocks = ceil_div(len(job), max(most, 1))
    if blocks == 1:
        return add(sums, slice(None), job)
    # Below the root most items belong to no job, so the others are listed first.
    size, is_wanted = ceil_div(len(job), blocks), job < n_jobs
    counts = jnp.cumsum(is_wanted, dtype=jnp.int32)
    listed = jnp.full(blocks * size, len(job), jnp.int32)
    listed = listed.at[jnp.where(is_wanted, counts - 1, len(listed))].set(positions(job), mode="drop")

    def add_block(number: Array, sums: Array) -> Array:
        items = lax.dynamic_slice_in_dim(listed, number * size, size)
        return add(sums, items, job.at[items].get(mode="fill", fill_value=n_jobs))

    return lax.fori_loop(jnp.int32(0), (counts[-1] + size - 1) // size, add_block, sums)
