"""Where each column is cut into bins.

Cuts come from three summaries: a sample chosen by row number, a few of each column's distinct values, and whether it
has missing values. None depends on how the rows are divided among threads or devices.
`_kernels/sparse_binning.py` finds the same cuts in a sparse table, so a change of rule belongs in both.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._kernels import Backend
from jboost._kernels.interface import NO_VALUE, canonical
from jboost._kernels.sorting import from_ordered_bits, ordered_bits, sort_by_key
from jboost._random import draw, unmix
from jboost._transforms import in_batches

CELLS_AT_ONCE = 2**24  # of the sample, to bound the sort's memory on wide tables


def sample_rows(n_rows: int, max_bin: int) -> Array:
    """One row from each of some equal runs, at a scattered place so that periodic data cannot hide a pattern."""
    size = min(n_rows, max(2**15, 32 * max_bin))
    starts = np.arange(size + 1) * n_rows // size
    scatter = draw(jnp.uint32(0), jnp.arange(size, dtype=jnp.int32)) % np.diff(starts).astype(np.uint32)
    return scatter.astype(jnp.int32) + starts[:-1].astype(np.int32)


def whole_weights(sampled: Array) -> Array:
    """The sampled rows' weights as int32, which add up the same in any order."""
    unit = 2 ** (30 - len(sampled).bit_length())
    return jnp.clip((sampled / sampled.max() * unit).astype(jnp.int32), 1, unit) * (sampled > 0).astype(jnp.int32)


def distinct_hashes(values: Array, counted: Array, wanted: Array, limit: int, backend: Backend) -> Array:
    """uint32[features, limit]: the lowest hashes of each wanted column's values in the rows that count."""
    return backend.run(lambda kernels, *arrays: kernels.distinct_values(*arrays, limit), values, counted, wanted)


def lowest_hashes(hashes: Array, limit: int, backend: Backend) -> Array:
    """Merges the hashes of several parts of a table, which lie side by side."""
    if hashes.shape[1] == limit:
        return hashes
    hashes, _ = sort_by_key(backend, hashes)
    return sort_by_key(backend, jnp.where(jax.vmap(_is_first)(hashes), hashes, NO_VALUE))[0][:, :limit]


def find_cuts(
    sample: Array, whole: Array, has_missing: Array, hashes_of: Callable[[Array], Array], max_bin: int, backend: Backend
) -> Array:
    """Each column's cuts, float32[features, max_bin - 1], filled up with infinity."""
    budget = max_bin - has_missing.astype(jnp.int32)
    quantiles, lowest, n_distinct = sample_quantiles(sample, whole, budget, max_bin, backend)
    # Where the sample leaves bins to spare, the values that it missed get them.
    wanted = n_distinct <= budget
    return merge_cuts(quantiles, lowest, jnp.where(wanted[:, None], hashes_of(wanted), NO_VALUE), budget, backend)


def sample_quantiles(
    sample: Array, whole: Array, budget: Array, max_bin: int, backend: Backend
) -> tuple[Array, Array, Array]:
    """Each column's weighted quantiles and lowest value, as ordered bits, and its number of distinct values."""
    size = len(sample)
    # On a GPU, each turn of a loop is a launch.
    search = functools.partial(jnp.searchsorted, method="scan_unrolled" if "cuda" in backend.tuned else "scan")

    def one_column(column: Array, budget: Array) -> tuple[Array, Array, Array]:
        keys = jnp.where(whole > 0, ordered_bits(canonical(column)), NO_VALUE)
        keys, sorted_weights = sort_by_key(backend, keys, whole)
        present = keys != NO_VALUE
        before = jnp.pad(jnp.cumsum(jnp.where(present, sorted_weights, 0), dtype=jnp.int32), (1, 0))
        step = jnp.arange(1, max_bin, dtype=jnp.int32)
        target = before[-1] // budget * step
        hit = keys[search(before[1:], target, side="right")]
        # Cut at the nearer end of the run of equal values, so that a frequent value gets a bin of its own.
        begin, end = search(keys, hit, side="left"), search(keys, hit, side="right")
        nearer = jnp.where(target - before[begin] <= before[end] - target, begin, end)
        quantiles = jnp.where((step < budget) & (nearer < size), keys[nearer], NO_VALUE)
        return quantiles, keys[0], (present & _is_first(keys)).sum(dtype=jnp.int32)

    return in_batches(lambda batch: jax.vmap(one_column)(*batch), (sample.T, budget), max(CELLS_AT_ONCE // size, 1))


def merge_cuts(quantiles: Array, lowest: Array, hashes: Array, budget: Array, backend: Backend) -> Array:
    """Takes the quantiles, and then the distinct values in the order of their hashes, while bins are left."""

    def one_column(quantiles: Array, lowest: Array, hashes: Array, budget: Array) -> Array:
        distinct = ordered_bits(lax.bitcast_convert_type(~unmix(~hashes), jnp.float32))
        keys, turn = sort_by_key(backend, jnp.concatenate([quantiles, distinct]))
        useful = _is_first(keys) & (keys > jnp.minimum(lowest, distinct.min())) & (keys != NO_VALUE)
        turn, keys = sort_by_key(backend, jnp.where(useful, turn.astype(jnp.uint32), NO_VALUE), keys)
        taken = (turn != NO_VALUE) & (jnp.arange(len(keys), dtype=jnp.int32) < budget - 1)
        keys, _ = sort_by_key(backend, jnp.where(taken, keys, NO_VALUE)[: len(quantiles)])
        return jnp.where(keys == NO_VALUE, jnp.inf, from_ordered_bits(keys))

    return jax.vmap(one_column)(quantiles, lowest, hashes, budget)


def _is_first(sorted_keys: Array) -> Array:
    return jnp.pad(sorted_keys[1:] != sorted_keys[:-1], (1, 0), constant_values=True)
