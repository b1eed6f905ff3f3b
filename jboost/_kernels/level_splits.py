"""Splits of categorical features: one level against the rest, or the levels in the order of their weights."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._kernels.calls import Launch, Out, Word
from jboost._kernels.gain import split_score, weight_and_score
from jboost._kernels.interface import BinMatrix, Candidates, Kernels, Penalties, SplitJobs
from jboost._kernels.sorting import ordered_bits
from jboost._kernels.tuned import Tuned, as_candidates
from jboost._transforms import first_true, pad_axis

MOST_LEVELS_ON_A_GPU = 1024  # as in level_splits.cu

Features = list[tuple[int, int]]  # ascending, each with its number of levels


class Best(NamedTuple):
    """Each node's best split of any kind."""

    candidate: Candidates
    categorical: Array
    categories: Array  # uint32[..., words]: a bit for each level that goes right


class LevelSearch(NamedTuple):
    """What to search, for [models, batch] nodes whose histograms are complete."""

    bins: BinMatrix
    pool: Array
    jobs: SplitJobs
    penalties: Penalties
    max_weight: Array  # float32[models]
    max_cat_to_onehot: int
    max_cat_threshold: int
    words: int  # of a set of levels


def level_splits(kernels: Kernels, search: LevelSearch) -> Iterator[Best]:
    """The best splits of groups of the categorical features, which together are all of them."""
    rest = sorted(search.bins.categorical)
    if isinstance(kernels, Tuned):
        limit = MOST_LEVELS_ON_A_GPU if kernels.device.is_gpu else np.inf
        if native := [(feature, levels) for feature, levels in rest if levels <= limit]:
            yield _native(kernels, search, native)
        rest = [(feature, levels) for feature, levels in rest if levels > limit]

    # Features are searched together with others of about their size, so that padding costs at most eightfold.
    def family(item: tuple[int, int]) -> int:
        return -1 if item[1] < search.max_cat_to_onehot else ((max(item[1], 16) - 1).bit_length() - 2) // 3

    for size, members in itertools.groupby(sorted(rest, key=family), family):
        yield _reference(kernels, search, list(members), one_hot=size < 0)


def better(first: Best, second: Best) -> Best:
    """Of one node's splits. Of equals, the lower feature wins."""
    a, b = first.candidate, second.candidate
    second_wins = (b.score > a.score) | ((b.score == a.score) & (b.feature < a.feature))
    return jax.tree.map(lambda x, y: jnp.where(second_wins, y, x), first, second)


def packed(bits: Array) -> Array:
    shifted = bits.reshape(-1, 32).astype(jnp.uint32) << jnp.arange(32, dtype=jnp.uint32)[None]
    return shifted.sum(axis=1, dtype=jnp.uint32)


def _native(kernels: Tuned, search: LevelSearch, features: Features) -> Best:
    bins, pool, jobs, penalties, max_weight, *limits, words = search
    (models, batch), count = jobs.slot.shape, len(features)
    arguments: list[Word] = [bins.offsets, jnp.array(features, jnp.int32), jobs.slot, jobs.totals, jobs.bounds]
    arguments += [jobs.allowed, jnp.stack(penalties, axis=-1), max_weight, pool, *pool.shape[1:3]]
    arguments += [Out((models, batch, count, 6), jnp.int64), Out((models, batch, 6), jnp.int64)]
    arguments += [Out((models, batch, words), jnp.uint32), models, batch, bins.shape[1], count, words, *limits]
    launches = [
        Launch("level_splits.scan_levels", (batch * count, models), 256),
        Launch("level_splits.pick_levels", (batch, models), 32),
    ]
    _, best, sets = kernels.device.run("level_splits", arguments, lambda _: launches)
    return Best(as_candidates(best), jnp.ones((models, batch), bool), sets)


def _reference(kernels: Kernels, search: LevelSearch, members: Features, one_hot: bool) -> Best:
    features, levels = np.array(members, np.int32).T
    level = np.arange(max(levels.max(), 2), dtype=np.int32)
    real = level[None] < levels[:, None]
    places = search.bins.offsets[features][:, None] + np.where(real, level[None], 0)
    cells = jax.vmap(lambda pool, slots: pool[slots[:, None, None], places[None]])(
        search.pool, jnp.maximum(search.jobs.slot, 0)
    )
    cells = jnp.where(real[None, None, :, :, None], cells, 0)
    order = None if one_hot else _by_weight(kernels, cells, real, search.penalties, search.max_weight)

    def of_node(cells: Array, order: Array | None, job: SplitJobs, penalties: Penalties) -> Best:
        return _search(cells, order, job, penalties, features, levels, search.max_cat_threshold, search.words)

    return jax.vmap(jax.vmap(of_node, (0, 0, 0, None)))(cells, order, search.jobs, search.penalties)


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
    return Best(candidate, jnp.asarray(True), packed(pad_axis(goes_right, 32 * words)))
