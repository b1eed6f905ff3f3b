"""Chooses where each column of a dense table is cut into bins.

Cuts come from three summaries: a sample chosen by row number, a few of each column's distinct values, and whether it
has missing values. None depends on how the rows are divided among threads or devices. `sparse_binning.py` finds the
same cuts in a sparse table, so a change of rule belongs in both.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._common.arrays import pad_axis
from jboost._jax.transforms import in_batches
from jboost._kernels.binning import is_missing, over_tiles, real_values
from jboost._kernels.runtime.arguments import InPlace, Out
from jboost._kernels.runtime.device import Device, Launch
from jboost._kernels.sort import from_ordered_bits, ordered_bits
from jboost._kernels.tables import NO_VALUE, DenseTable, matrix_argument, true_size
from jboost._numerics.draws import mix, unmix
from jboost._numerics.segments import changes, positions

CELLS_AT_ONCE = 2**24  # the reference sorts this much of the sample at a time, which bounds its memory


class Columns(NamedTuple):
    """What is known of each column before it is cut."""

    n_categories: Array  # int32[features]: 0 for a numeric one
    has_missing: Array  # bool[features]
    max_bin: Array  # int32: missing values take one of these


def find_missing(device: Device, table: DenseTable, n_categories: Array) -> Array:
    """Tell whether each column has a missing value, as bool[features]."""
    rows, features = table.shape[0], len(n_categories)
    if not device.is_native:
        return is_missing(real_values(table, (rows, features)), n_categories[None]).any(axis=0)
    launch = over_tiles("cuts.find_missing", rows, features)
    return device.run("find_missing", [launch], table=matrix_argument(table), n_categories=n_categories)["has_missing"]


def sample_quantiles(
    device: Device, table: DenseTable, rows: Array, weights: Array, columns: Columns, n_edges: int
) -> tuple[Array, Array]:
    """Find each column's quantiles in the sample of int32[samples] `rows`, whose `weights` are whole numbers.

    Returns:
        uint32[features, n_edges]: the ordered bits of each numeric column's lowest value and weighted quantiles, and
        then `NO_VALUE`. And bool[features]: whether the sample leaves bins to spare, for values that it missed.
    """
    features, samples = len(columns.n_categories), len(rows)
    if not device.is_native:
        is_numeric = (columns.n_categories == 0) & (jnp.arange(features, dtype=jnp.int32) < true_size(table)[1])
        sample = real_values(table, (table.shape[0], features))[rows].T
        by_column = sample, is_numeric, columns.max_bin - columns.has_missing.astype(jnp.int32)
        of_columns = jax.vmap(functools.partial(_quantiles_of_column, weights, n_edges))
        return in_batches(lambda batch: of_columns(*batch), by_column, max(CELLS_AT_ONCE // samples, 1))
    blocks = _count_blocks(device, features, samples)
    launch = Launch("cuts.sample_quantiles", (blocks,), 1024)
    result = device.run(
        "sample_quantiles",
        [launch],
        columns,
        table=matrix_argument(table),
        rows=rows,
        weights=weights,
        n_edges=n_edges,
        scratch=Out(jnp.uint32),
        blocks=blocks,
    )
    return result["quantiles"], result["wanted"]


def distinct_values(device: Device, table: DenseTable, weights: Array | None, wanted: Array, limit: int) -> Array:
    """Hash each wanted column's values in the rows of positive weight, as uint32[features, 3 * limit].

    Among them are the `limit` lowest, and gaps hold `NO_VALUE`. That is all values of a column that has few, a uniform
    sample of them otherwise, and it merges exactly.
    """
    rows, features = table.shape[0], len(wanted)
    if not device.is_native:
        counted = jnp.arange(rows, dtype=jnp.int32) < true_size(table)[0]
        counted &= True if weights is None else pad_axis(weights, rows) > 0

        def one_column(column: Array, wanted: Array) -> Array:
            hashes = jnp.where(wanted & counted & ~jnp.isnan(column), ~mix(~column.view(jnp.uint32)), NO_VALUE)
            return jnp.unique(hashes, size=3 * limit, fill_value=NO_VALUE)

        return lax.map(lambda arguments: one_column(*arguments), (real_values(table, (rows, features)).T, wanted))
    launch = over_tiles("cuts.distinct_values", rows, features)
    empty = jnp.full((features, 3 * limit), NO_VALUE)
    return device.run(
        "distinct_values",
        [launch],
        table=matrix_argument(table),
        weights=weights,
        wanted=wanted,
        homes=2 * limit,
        hashes=InPlace(empty),
    )["hashes"]


def merge_cuts(
    device: Device, size: Array, quantiles: Array, hashes: Array, wanted: Array, columns: Columns
) -> tuple[Array, Array, Array]:
    """Cut at the quantiles, and then at the values with the `max_bin` lowest `hashes` in turn, while bins are left.

    Returns:
        The `edges`, `n_bins` and `offsets` of `DenseBins`.
    """
    (features, n_edges), n_hashes = quantiles.shape, hashes.shape[1]
    if not device.is_native:
        hashes = jnp.where(wanted[:, None], hashes, NO_VALUE)
        cuts = jax.vmap(functools.partial(_cuts_of_column, columns.max_bin))(quantiles, hashes, columns.has_missing)
        n_cuts = (cuts < jnp.inf).sum(axis=1, dtype=jnp.int32)
        n_bins = jnp.where(columns.n_categories > 0, columns.n_categories, 1 + n_cuts)
        n_bins = jnp.where(jnp.arange(features, dtype=jnp.int32) < size[1], n_bins, 0)
        codes = jnp.arange(1, n_edges, dtype=jnp.int32)[None]
        cuts = jnp.where(codes < columns.n_categories[:, None], codes.astype(jnp.float32), cuts)
        offsets = jnp.pad(jnp.cumsum(n_bins + columns.has_missing.astype(jnp.int32), dtype=jnp.int32), (1, 0))
        return jnp.pad(cuts, ((0, 0), (1, 0)), constant_values=-jnp.inf), n_bins, offsets
    blocks = _count_blocks(device, features, n_hashes + 2 * n_edges)
    launches = [Launch("cuts.merge_cuts", (blocks,), 256), Launch("cuts.add_up_offsets", (1,), 256)]
    result = device.run(
        "merge_cuts",
        launches,
        columns,
        size=size,
        quantiles=quantiles,
        hashes=hashes,
        wanted=wanted,
        scratch=Out(jnp.uint32),
        blocks=blocks,
    )
    return result["edges"], result["n_bins"], result["offsets"]


def _count_blocks(device: Device, features: int, scratch: int) -> int:
    """Count the blocks whose scratch space together stays in a GPU's cache. A CPU's threads bring their own."""
    return min(features, max(2**22 // scratch, 16)) if device.is_gpu else 0


def _quantiles_of_column(
    weights: Array, n_edges: int, column: Array, is_numeric: Array, budget: Array
) -> tuple[Array, Array]:
    keys, weights = lax.sort_key_val(jnp.where((weights > 0) & is_numeric, ordered_bits(column), NO_VALUE), weights)
    present = keys != NO_VALUE
    before = jnp.pad(jnp.cumsum(jnp.where(present, weights, 0), dtype=jnp.int32), (1, 0))
    step = jnp.arange(1, n_edges, dtype=jnp.int32)
    target = before[-1] // budget * step
    hit = keys[jnp.searchsorted(before[1:], target, side="right")]
    # Cut at the nearer end of the run of equal values, so that a frequent value gets a bin of its own.
    begin, end = jnp.searchsorted(keys, hit, side="left"), jnp.searchsorted(keys, hit, side="right")
    nearer = jnp.where(target - before[begin] <= before[end] - target, begin, end)
    quantiles = jnp.where((step < budget) & (nearer < len(keys)), keys[nearer], NO_VALUE)
    has_spare_bins = (present & changes(keys)).sum(dtype=jnp.int32) <= budget
    return jnp.concatenate([keys[:1], quantiles]), is_numeric & has_spare_bins


def _cuts_of_column(max_bin: Array, quantiles: Array, hashes: Array, has_missing: Array) -> Array:
    """Choose one column's cuts, as float32[n_edges - 1], filled up with infinity."""
    hashes = jnp.unique(hashes, size=len(quantiles), fill_value=NO_VALUE)
    hashes = jnp.where(positions(hashes) < max_bin, hashes, NO_VALUE)
    distinct = ordered_bits((~unmix(~hashes)).view(jnp.float32))
    keys = jnp.concatenate([quantiles[1:], distinct])
    keys, turn = lax.sort_key_val(keys, positions(keys), is_stable=True)
    useful = changes(keys) & (keys > jnp.minimum(quantiles[0], distinct.min())) & (keys != NO_VALUE)
    turn, keys = lax.sort_key_val(jnp.where(useful, turn, len(keys)), keys)
    taken = (turn < len(keys)) & (positions(keys) < max_bin - has_missing.astype(jnp.int32) - 1)
    keys = jnp.sort(jnp.where(taken, keys, NO_VALUE)[: len(quantiles) - 1])
    return jnp.where(keys == NO_VALUE, jnp.inf, from_ordered_bits(keys))
