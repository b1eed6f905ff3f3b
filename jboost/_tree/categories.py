"""Categorical features in the grower: their splits beside numeric ones, and levels that training never saw."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._data.shards import table_specs
from jboost._kernels.interface import TILE, BinMatrix, Candidates, Kernels, Penalties, SplitJobs
from jboost._kernels.level_splits import Best, LevelSearch, better, level_splits, packed
from jboost._kernels.sparse import SparseBins, owners
from jboost._sharding import WHOLE, Layout
from jboost._transforms import first_true
from jboost._tree.constraints import Constraints
from jboost._tree.rules import Rules


def set_words(bins: BinMatrix) -> int:
    return max((-(-levels // 32) for _, levels in bins.categorical), default=0)


def seen_levels(bins: BinMatrix, weights: Array | None, layout: Layout) -> Array | None:
    """bool[categorical features, 32 * words]: the levels that some row of positive weight has."""
    if not bins.categorical:
        return None
    in_specs = table_specs(bins, layout), layout.spec()
    count = layout.map(lambda *shard: layout.sum(_seen_in_shard(*shard).astype(jnp.int32)), in_specs, WHOLE)
    return count(bins, lax.stop_gradient(layout.weights(weights))) > 0


def _seen_in_shard(bins: BinMatrix, weights: Array | None) -> Array:
    features, width = np.array(bins.categorical, np.int32)[:, 0], 32 * set_words(bins)
    if isinstance(bins, SparseBins):
        return _seen_in_sparse(bins, weights, features, width)
    codes = bins.tiles[features // TILE, :, features % TILE].astype(jnp.int32)
    if weights is not None:
        codes = jnp.where(weights[None] > 0, codes, width)
    return jax.vmap(lambda codes: jnp.zeros(width, bool).at[codes].set(True, mode="drop"))(codes)


def _seen_in_sparse(bins: SparseBins, weights: Array | None, features: np.ndarray, width: int) -> Array:
    counted = jnp.ones(bins.shape[0], jnp.int32) if weights is None else (weights > 0).astype(jnp.int32)
    by_entry = jnp.pad(counted, (0, 1))[owners(bins.starts, len(bins.cells))]
    by_cell = jax.ops.segment_sum(by_entry, bins.cells, bins.n_cells)
    level = jnp.arange(width + 1, dtype=jnp.int32)[None]  # the last may be that of missing values
    cells = bins.offsets[features][:, None] + level
    stored = jnp.where(cells < bins.offsets[features + 1][:, None], by_cell[cells], 0)
    any_absent = stored.sum(axis=1, keepdims=True) < counted.sum()
    return ((stored > 0) | (any_absent & (level == bins.absent[features][:, None])))[:, :width]


def with_categorical_splits(
    kernels: Kernels,
    bins: BinMatrix,
    pool: Array,
    jobs: SplitJobs,
    penalties: Penalties,
    rules: Rules,
    constraints: Constraints,
    numeric: Candidates,
) -> Best:
    """The better of each node's numeric candidate and its categorical ones."""
    shape, words = jobs.slot.shape, set_words(bins)
    best = Best(numeric, jnp.zeros(shape, bool), jnp.zeros((*shape, words), jnp.uint32))
    limits = constraints.max_cat_to_onehot, constraints.max_cat_threshold
    for other in level_splits(kernels, LevelSearch(bins, pool, jobs, penalties, rules.max_weight, *limits, words)):
        best = jax.vmap(jax.vmap(better))(best, other)
    if rules.seen_levels is not None:
        known = jnp.array(bins.categorical, jnp.int32)
        best = jax.vmap(jax.vmap(_unseen_as_missing, (0, None, None)), (0, 0, None))(best, rules.seen_levels, known)
    return best


def _unseen_as_missing(best: Best, seen: Array, categorical: Array) -> Best:
    nth = first_true(categorical[:, 0] == best.candidate.feature)
    seen, levels = packed(seen[nth]), packed(lax.iota(jnp.int32, seen.shape[1]) < categorical[nth, 1])
    right = jnp.where(best.candidate.missing_left, best.categories & seen, best.categories | ~seen) & levels
    return best._replace(categories=jnp.where(best.categorical, right, 0))
