"""How each CUDA kernel is launched. The sources in `native/cuda` say what the axes of their grids mean."""

import itertools

from jboost._kernels.calls import Gpu, Launch
from jboost._kernels.interface import TILE

GRID_LIMIT = 65535  # of a grid's second and third axes
CHUNK = 2048  # rows that a block of rows.cu or partition.cu takes at a time
FEW_JOBS = 256  # as in shares.cuh
CACHED_CELLS = 2**23


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def over_tiles(gpu: Gpu, kernel: str, rows: int, features: int) -> list[Launch]:
    tiles = min(ceil_div(features, TILE), GRID_LIMIT)
    return [Launch(kernel, (min(ceil_div(rows, 1024), ceil_div(12 * gpu.processors, tiles)), tiles), 512)]


def over_rows(gpu: Gpu, kernel: str, rows: int, models: int) -> list[Launch]:
    return [Launch(kernel, (min(ceil_div(rows, CHUNK), ceil_div(8 * gpu.processors, models)), models), 256)]


def partition(gpu: Gpu, rows: int, models: int, batch: int, numeric_bytes: bool) -> list[Launch]:
    """A block to a chunk where it can, as blocks begin in order, and so keep to the phases."""
    blocks = min(rows // CHUNK + batch * partition_phases(rows), ceil_div(48 * gpu.processors, models))
    return [Launch("partition.partition_bytes" if numeric_bytes else "partition.partition", (blocks, models), 256)]


def partition_phases(rows: int) -> int:
    """Phases pay once a few columns outgrow the cache."""
    return 8 if rows > 2**22 else 1


def prepare_histograms(gpu: Gpu, n_cells: int, models: int, batch: int) -> Launch:
    cell_blocks = min(ceil_div(n_cells, 2048), ceil_div(32 * gpu.processors, models * batch))
    return Launch("histogram.prepare_histograms", (cell_blocks, batch, models), 256)


def histogram(gpu: Gpu, features: int, item_size: int) -> Launch:
    tiles = ceil_div(features, TILE)
    grid = (tiles, _shares(tiles, gpu.processors))
    # 64 KiB of counters, and a little besides.
    name, window = ("histogram", 256) if gpu.shared_bytes >= 2**16 + 4096 else ("histogram_compact", 128)
    return Launch(f"{name}.{name}_{item_size}", grid, 1024, shared_bytes=2 * window * TILE * 4)


def job_cost(rows: int, features: int) -> int:
    """What a block spends on a job besides its rows, in rows. Few rows add straight to the pool, at no cost."""
    return min(rows * ceil_div(features, TILE) // 4096, 3000)


def longest_whole(rows: int, features: int, cells: int) -> int:
    """The most rows of a job that one block sums and stores alone, of a step with so many rows and cells in all.

    That saves zeroing and atomics, but spreads the work less evenly, which pays once the cells outgrow the cache. The
    limit is about a tenth of what a block of a large GPU sums below the root.
    """
    return min(rows * ceil_div(features, TILE) // 4096, 8192) if cells > CACHED_CELLS else 0


def _shares(tiles: int, processors: int) -> int:
    """Blocks per tile: they fill the fewest waves that leave no more than a tenth of the processors idle."""
    # A block takes all of a processor's registers, and XLA's small kernels should not have to wait for one.
    wave = processors - processors // 64
    return next(room // tiles for room in itertools.count(wave, wave) if room % tiles <= room // 10)


def split_chunks(features: int, jobs: int) -> int:
    """Into how many blocks a node's features are divided: a feature to a warp, until there are blocks enough."""
    return min(ceil_div(features, 4), ceil_div(16384, jobs))


def best_splits(chunks: int, models: int, batch: int) -> list[Launch]:
    return [
        Launch("splits.scan_features", (chunks * batch, models), 128),
        Launch("splits.pick_best", (ceil_div(models * batch, 4),), 128),
    ]


def draw_columns(nodes: int, features: int) -> list[Launch]:
    return [Launch("selection.draw_columns", (nodes,), 32 if features <= 128 else 256)]


def best_first(gpu: Gpu, models: int, scratch_bytes: int) -> list[Launch]:
    if scratch_bytes <= gpu.shared_bytes:
        return [Launch("selection.best_first_in_shared", (models,), 1024, scratch_bytes)]
    return [Launch("selection.best_first", (models,), 1024)]


def find_leaves(rows: int, trees: int, one_tile_of_bytes: bool) -> list[Launch]:
    kernel = "walking.find_leaves_staged" if one_tile_of_bytes else "walking.find_leaves"
    return [Launch(kernel, (ceil_div(rows, 256), min(trees, GRID_LIMIT)), 256)]


def sum_leaves(gpu: Gpu, rows: int, features: int, outputs: int, trees: int, dense: bool) -> list[Launch]:
    outputs, fills_the_gpu = min(outputs, GRID_LIMIT), rows * outputs > 128 * gpu.processors
    for threads in (256, 128, 64):
        if dense and fills_the_gpu and (staged_bytes := threads * features * 4) <= 2**16:
            return [Launch("walking.sum_leaves_staged", (ceil_div(rows, threads), outputs), threads, staged_bytes)]
    warps = ceil_div(trees, ceil_div(trees, 32))
    return [Launch("walking.sum_leaves", (ceil_div(rows, 32), outputs), 32 * warps)]
