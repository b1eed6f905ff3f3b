"""Rounds sizes up to a few capacities, so that one program serves a whole class of problems.

Native kernels are told the true sizes and skip the padding, so small problems can share generous classes. Large ones
take finer steps, to save memory. The reference works on all that it is given, so it gets little padding.
"""

from jboost._distributed.layout import MAX_ROWS
from jboost._kernels.runtime.device import Device, ceil_div
from jboost._kernels.tables import TILE, WIDEST_WITH_COLUMNS

SMALL_TABLE = 2**23  # cells, padding included
LARGE_TABLE = 2**26
MIN_ROWS = 256

BLOCK, BLOCK_RESULT = 2**22, 2**18  # cells
BLOCK_ROWS, MIN_BLOCK_ROWS = 2**16, 32

GENEROUS_DEPTH, GPU_DEPTHS = 8, (2, 4, 7)
SMALL_POOL_BYTES = 2**26  # of the histograms of all trees of a round
SMALL_FOREST = 2**18  # nodes
SMALL_BITSET = 8  # words, for 256 categories


def round_up(size: int, steps: int = 1, minimum: int = 1) -> int:
    """Round a size up to one of so many `steps` between two powers of two."""
    unit = max((1 << (size - 1).bit_length()) // (2 * steps), 1)
    return max(ceil_div(size, unit) * unit, minimum)


def table_capacity(shape: tuple[int, ...], device: Device) -> tuple[int, int]:
    """Return the capacity in rows and in features for a training table of this shape."""
    rows, features = shape
    width = round_up(features, minimum=TILE)
    if device.skips_padding and round_up(rows) * width <= SMALL_TABLE:
        fewest = max(device.budget.spare_cells // width, min(MIN_ROWS, SMALL_TABLE // width))
        return round_up(rows, minimum=fewest), width
    steps = 32 if rows * features > LARGE_TABLE else 8
    width = 4 * ceil_div(round_up(features, steps), 4) if device.skips_padding else features
    return min(round_up(rows, steps, 0 if features > MIN_ROWS else MIN_ROWS), MAX_ROWS), width


def margin_capacity(rows: int, outputs: int, device: Device, is_cheap: bool) -> int:
    """Return the capacity in rows for labels and margins. XLA works on their padding, so only cheap rows get much."""
    width = round_up(8 * outputs, minimum=TILE)
    spare = device.budget.spare_cells // (width if is_cheap or device.is_gpu else 2 * width)
    is_small = device.skips_padding and is_cheap and round_up(rows) * width <= SMALL_TABLE
    return round_up(rows, 1 if is_small else 8, max(spare, MIN_ROWS))


def block_capacity(shape: tuple[int, ...], width: int, device: Device) -> tuple[int, int]:
    """Return the rows and features of the blocks in which a table is predicted. A row's result has `width` numbers."""
    rows, features = shape
    if not device.skips_padding:
        return min(round_up(rows, minimum=64), max(SMALL_TABLE // round_up(max(features, width)), 1)), features
    features = round_up(features, 1 if features <= WIDEST_WITH_COLUMNS else 8, TILE)
    cells = BLOCK // 8 if device.is_gpu else BLOCK  # a GPU is sent the padding too
    block = max(min(cells // round_up(features), BLOCK_RESULT // round_up(width), BLOCK_ROWS), MIN_BLOCK_ROWS)
    return block * (32 if device.is_gpu and rows > 16 * block else 1), features


def entry_capacity(entries: int) -> int:
    """Return the capacity for a sparse table's entries, or for any other list whose padding is never visited."""
    return round_up(entries, 8 if entries > 2**20 else 1, 2**13)


def bitset_capacity(words: int, device: Device) -> int:
    return round_up(words, minimum=SMALL_BITSET) if words and device.skips_padding else words


def depth_capacity(depth: int, histogram_bytes: int, device: Device) -> int:
    """Return the depth that a round is compiled for. `histogram_bytes` is what one node of all its trees takes."""
    if not device.skips_padding:
        return depth
    # A GPU takes a step for each depth of the capacity, so there shallow trees have classes of their own.
    generous = next((x for x in GPU_DEPTHS if depth <= x), depth) if device.is_gpu else GENEROUS_DEPTH
    return max(depth, min((SMALL_POOL_BYTES // histogram_bytes).bit_length(), generous, GENEROUS_DEPTH))


def forest_capacity(rounds: int, trees: int, nodes: int, device: Device, padded_words: int | None) -> tuple[int, int]:
    """Return the capacity in rounds and in nodes for a model with so many `trees` in a round.

    If the trees are really to be padded to it, with bitsets of `padded_words`, it is less generous.
    """
    if not device.skips_padding:
        return round_up(rounds, 8), nodes
    generous = round_up(nodes + 1, minimum=2 ** (GENEROUS_DEPTH + 1))
    small = SMALL_FOREST * SMALL_BITSET // max(padded_words or 0, SMALL_BITSET)
    if round_up(rounds) * trees * generous <= (8 if padded_words is None else 2) * small:
        return round_up(rounds, minimum=small // round_up(trees * generous)), generous - 1
    return round_up(rounds, 8), round_up(nodes + 1, 8) - 1
