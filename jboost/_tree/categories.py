"""Splits of categorical features: one level against the rest, or the levels in the order of their weights."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._data.shards import table_specs
from jboost._kernels.gain import split_score, weight_and_score
from jboost._kernels.interface import TILE, BinMatrix, Candidates, Kernels, Penalties, SplitJobs
from jboost._kernels.sorting import ordered_bits
from jboost._kernels.sparse import SparseBins, owners
from jboost._sharding import WHOLE, Layout
from jboost._transforms import first_true, pad_axis
from jboost._tree.constraints import Constraints
from jboost._tree.rules import Rules


class Best(NamedTuple):
    """Each node's best split of any kind."""

    candidate: Candidates
    categorical: Array
    categories: Array  # uint32[..., words]: a bit for each level that goes right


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
    """The better of each node's numeric candidate and its categorical ones. Of equals, the lower feature wins."""
    shape, words = jobs.slot.shape, set_words(bins)
    best = Best(numeric, jnp.zeros(shape, bool), jnp.zeros((*shape, words), jnp.uint32))

    # Features are searched together with others of about their size, so that padding costs at most eightfold.
    def family(item: tuple[int, int]) -> int:
        return -1 if item[1] < constraints.max_cat_to_onehot else ((max(item[1], 16) - 1).bit_length() - 2) // 3

    for size, members in itertools.groupby(sorted(bins.categorical, key=family), family):
        features, levels = np.array(list(members), np.int32).T
        level = np.arange(max(levels.max(), 2), dtype=np.int32)
        real = level[None] < levels[:, None]
        cells = jax.vmap(lambda pool, slots, at: pool[slots[:, None, None], at[None]], (0, 0, None))(
            pool, jnp.maximum(jobs.slot, 0), bins.offsets[features][:, None] + np.where(real, level[None], 0)
        )
        cells = jnp.where(real[None, None, :, :, None], cells, 0)
        order = None if size < 0 else _by_weight(kernels, cells, real, penalties, rules.max_weight)

        def search(cells: Array, order: Array | None, job: SplitJobs, penalties: Penalties) -> Best:
            return _search(cells, order, job, penalties, features, levels, constraints.max_cat_threshold, words)  # noqa: B023

        other = jax.vmap(jax.vmap(search, (0, 0, 0, None)))(cells, order, jobs, penalties)
        best = jax.vmap(jax.vmap(_better))(best, other)
    if rules.seen_levels is not None:
        known = jnp.array(bins.categorical, jnp.int32)
        best = jax.vmap(jax.vmap(_unseen_as_missing, (0, None, None)), (0, 0, None))(best, rules.seen_levels, known)
    return best


def _unseen_as_missing(best: Best, seen: Array, categorical: Array) -> Best:
    nth = first_true(categorical[:, 0] == best.candidate.feature)
    seen, levels = _packed(seen[nth]), _packed(lax.iota(jnp.int32, seen.shape[1]) < categorical[nth, 1])
    right = jnp.where(best.candidate.missing_left, best.categories & seen, best.categories | ~seen) & levels
    return best._replace(categories=jnp.where(best.categorical, right, 0))


def _packed(bits: Array) -> Array:
    shifted = bits.reshape(-1, 32).astype(jnp.uint32) << jnp.arange(32, dtype=jnp.uint32)[None]
    return shifted.sum(axis=1, dtype=jnp.uint32)


def _better(first: Best, second: Best) -> Best:
    a, b = first.candidate, second.candidate
    second_wins = (b.score > a.score) | ((b.score == a.score) & (b.feature < a.feature))
    return jax.tree.map(lambda x, y: jnp.where(second_wins, y, x), first, second)


def _by_weight(kernels: Kernels, cells: Array, real: np.ndarray, penalties: Penalties, max_weight: Array) -> Array:
    """The levels of [models, nodes, features, levels] cells, by ascending weight. An empty level weighs 0."""

    def weigh(cells: Array, penalties: Penalties, max_weight: Array) -> Array:
        weights, _ = weight_and_score(cells, penalties, jnp.stack([-max_weight, max_weight]))
        return jnp.where(real[None], jnp.where(cells[..., 1] > 0, weights, 0), jnp.nan)

    keys = ordered_bits(jax.vmap(weigh)(cells, penalties, max_weight)).reshape(-1, real.shape[1])
    return kernels.sort(keys, lax.broadcasted_iota(jnp.int32, keys.shape, 1))[1].reshape(cells.shape[:-1])


def _search(
    cells: Array,
    order: Array | None,
    job: SplitJobs,
    penalties: Penalties,
    features: np.ndarray,
    levels: np.ndarray,
    max_cat_threshold: int,
    words: int,
) -> Best:
    """One node's best split among [features, levels] cells: one-hot if there is no order. The first of equals wins."""
    width, n_levels = cells.shape[1], jnp.asarray(levels)
    missing = job.totals[None, None] - cells.sum(axis=1, keepdims=True)
    if order is None:  # each level goes right, with missing values left and then right
        right = jnp.stack([cells, cells + missing], axis=2).reshape(len(cells), -1, 2)
        tried = np.arange(2 * width)[None] // 2 < levels[:, None]
    else:  # the first few go right with missing values left; then the last few go left with missing values right
        few = np.arange(min(width, max(max_cat_threshold, 2)) - 1, dtype=np.int32)[None]
        ends = np.concatenate(
            [np.broadcast_to(few, (len(levels), few.size)), np.maximum(levels[:, None] - 1 - few, 0)], 1
        )
        picked = jax.vmap(lambda cells, order, at: cells[order[at]])(cells, order, ends)
        first, last = (jnp.cumsum(half, axis=1) for half in jnp.split(picked, 2, axis=1))
        right = jnp.concatenate([first, job.totals[None, None] - last], axis=1)
        tried = np.tile(few + 1 < np.minimum(levels, max_cat_threshold)[:, None], 2)
    scores = split_score(job.totals[None, None] - right, right, penalties, job.bounds, jnp.int32(0))
    scores = jnp.where(tried & job.allowed[features][:, None] & (job.slot >= 0), scores, -jnp.inf)
    which, turn = jnp.divmod(first_true((scores == scores.max()).ravel()), scores.shape[1])

    level = jnp.arange(width, dtype=jnp.int32)
    if order is None:
        missing_left, goes_right = turn % 2 == 0, level == turn // 2
    else:
        missing_left = turn < few.size
        count = jnp.where(missing_left, turn + 1, n_levels[which] - 1 - (turn - few.size))
        goes_right = jnp.zeros(width, bool).at[order[which]].set(level < count, unique_indices=True)
    left_sums = job.totals - right[which, turn]
    candidate = Candidates(scores.max(), jnp.asarray(features)[which], jnp.int32(0), missing_left, left_sums)
    return Best(candidate, jnp.asarray(True), _packed(pad_axis(goes_right, 32 * words)))
