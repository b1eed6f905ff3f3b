"""LambdaMART: a logistic loss on pairs of rows from one query, each weighted by what a swap would do to a metric.

Burges, "From RankNet to LambdaRank to LambdaMART: An Overview", 2010.
"""

import math
from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._base.settings import Choice, Count, Flag, Number, setting
from jboost._data.labels.query_lists import QueryLists, grade_domain, ratio, relevance_domain
from jboost._jax.checks import Report, require
from jboost._jax.transforms import any_in_batch, with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.pairs import PairSums, Ranking, pair_sums, top_pair_sums
from jboost._numerics.draws import draw
from jboost._numerics.exact import weighted_mean
from jboost._numerics.segments import positions
from jboost.objectives._base import BoundGradients, Gradients, OneLabelPerRow
from jboost.objectives._position_bias import TRACKED_POSITIONS, next_biases, trust_in

# A function from the gains, in the order of the scores, to the `worths` of a `Ranking`.
Worths = Callable[[Array], tuple[Array, Array] | None]
# A function from a ranking, the places in its order and a key to the sums over each row's pairs.
SumPairs = Callable[[Ranking, Array, Array | None], PairSums]


class LambdaRank(OneLabelPerRow):
    """The base class of the ranking objectives, which differ only in how they weight a pair."""

    _task = "ranking"
    _by_row = False
    _metric: ClassVar[str] = "ndcg"
    lambdarank_pair_method: str = setting(Choice("topk", "mean"), default="topk")
    lambdarank_num_pair_per_sample: int | None = setting(Count(1))  # 32 for "topk", and 1 for "mean"
    lambdarank_normalization: bool = setting(Flag(), default=True)
    lambdarank_score_normalization: bool = setting(Flag(), default=True)
    lambdarank_unbiased: bool | None = setting(Flag())
    lambdarank_bias_norm: float | Array | None = setting(Number(0))  # 1 unless given
    ndcg_exp_gain: bool = setting(Flag(), default=True)  # the metric ndcg adopts it

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return jnp.zeros((), jnp.float32)

    @property
    def default_metric(self) -> str:
        return self._metric if self._top is None else f"{self._metric}@{self._top}"

    @property
    def _top(self) -> int | None:
        """The number of top ranks of which every pair must hold one, or None if the pairs are drawn at random."""
        return (self.lambdarank_num_pair_per_sample or 32) if self.lambdarank_pair_method == "topk" else None

    def _pair_weights(self, lists: QueryLists, labels: Array) -> tuple[Array, Worths]:
        """Return each place's gain, and a function that gives any factors by which ranks weight a pair."""
        return labels, lambda _: None

    def _first_biases(self) -> np.ndarray | None:
        """Return two biases of 1 for each tracked position: one for the better row of a pair, and one for the worse."""
        return np.ones((self._top or TRACKED_POSITIONS, 2), np.float32) if self.lambdarank_unbiased else None

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        bound = self._bind_with_biases(labels, weights, qid, backend)
        return lambda margins, key: bound(margins, key, None)[:2]

    def _bind_with_biases(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> Gradients:
        lists = QueryLists.of(len(labels), qid, weights, backend)
        gains, worths = self._pair_weights(lists, lists.by_place(labels))
        # A query's rows share its weight, so the weights need not follow the rows from rank to rank.
        importance = lists.weights * (1 / weighted_mean(lists.weights, ratio(lists.counted, lists.queries.size)))
        sum_pairs = self._bind_drawn_pairs(lists, labels) if self._top is None else self._bind_top_pairs(backend)

        def gradients(margins: Array, key: Array | None, biases: Array | None) -> tuple[Array, Array, Array | None]:
            scores = lists.by_place(margins)
            order = lists.best_first(scores)
            trust = None if biases is None else trust_in(biases, lists.queries.rank[order])
            ranking = Ranking(scores[order], gains[order], worths(gains[order]), lists.queries, trust)
            sums = sum_pairs(ranking, order, key)
            if biases is not None and sums.losses is not None:
                norm = 1.0 if self.lambdarank_bias_norm is None else self.lambdarank_bias_norm
                biases = next_biases(biases, sums.losses, lists.queries.rank[order], norm, backend)
            factor = jnp.where(jnp.isfinite(ranking.scores), importance, jnp.nan)  # integer sums would hide a NaN
            return _moved(sums.grad * factor, lists.rows[order]), _moved(sums.hess * factor, lists.rows[order]), biases

        return gradients

    def _bind_top_pairs(self, backend: Backend) -> SumPairs:
        def sum_pairs(ranking: Ranking, order: Array, key: Array | None) -> PairSums:
            sums = top_pair_sums(backend, self._top, self.lambdarank_score_normalization, ranking)
            # Below the floor, the damping has reached its limit.
            total = jnp.maximum(2 * sums.pull, 1e-10)
            return self._normalized(sums, jnp.where(sums.pull > 0, jnp.log1p(total) / (total * math.log(2)), 1))

        return sum_pairs

    def _normalized(self, sums: PairSums, factor: Array | float) -> PairSums:
        if not self.lambdarank_normalization:
            return sums
        return sums._replace(grad=sums.grad * factor, hess=sums.hess * factor)

    def _bind_drawn_pairs(self, lists: QueryLists, labels: Array) -> SumPairs:
        draws, queries = self.lambdarank_num_pair_per_sample or 1, lists.queries
        by_label = lists.best_first(labels := lists.by_place(labels))
        equals = queries.ties(labels[by_label])
        choices = (queries.size - equals.size).astype(jnp.uint32)

        def sum_pairs(ranking: Ranking, order: Array, key: Array | None) -> PairSums:
            seed = jax.random.bits(jax.random.key(0) if key is None else key, (), jnp.uint32)
            ranked_at = _moved(positions(order), order)[by_label]

            def partners(turn: Array) -> Array:
                bits = draw(draw(seed, turn), by_label)  # by place, not row: rows of weight 0 move no place
                chosen = queries.start + (bits % jnp.maximum(choices, 1)).astype(jnp.int32)
                chosen += jnp.where(chosen >= equals.start, equals.size, 0)
                return _moved(jnp.where(choices > 0, ranked_at[chosen], ranked_at), ranked_at)

            return self._normalized(pair_sums(ranking, partners, draws, self.lambdarank_score_normalization), 1 / draws)

        return sum_pairs

    def _check_queries(self, qid: Array | None, weights: Array | None, prefix: str = "") -> Report:
        """Check that the rows of each query have one weight, but for rows of weight 0."""
        if weights is None:
            return Report()
        rows = positions(weights)
        qid = jnp.zeros_like(rows) if qid is None else qid
        # XLA's sort is slow on a CPU, and most ids come sorted.
        unsorted = any_in_batch((qid[1:] < qid[:-1]).any())
        qid, rows = lax.cond(unsorted, lax.sort_key_val, lambda *pair: pair, qid, rows)
        counted = weights[rows] != 0
        previous = jnp.roll(lax.cummax(jnp.where(counted, positions(rows), 0)), 1).at[0].set(0)
        changed = counted & counted[previous] & (qid == qid[previous]) & (weights[rows] != weights[rows[previous]])
        message = (
            f"{self.name} weights whole queries, so {prefix}sample_weight must be the same within a query, or 0, "
            "but changes to {value} in row {index}"
        )
        return require(~_moved(changed, rows), weights, message)


class Pairwise(LambdaRank):
    """RankNet's loss, in which all pairs count alike."""

    name = "rank:pairwise"


class Ndcg(LambdaRank):
    """LambdaMART for NDCG: a pair counts by how much a swap would change its query's NDCG."""

    name = "rank:ndcg"

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return grade_domain(labels, self.ndcg_exp_gain)

    def _pair_weights(self, lists: QueryLists, labels: Array) -> tuple[Array, Worths]:
        discounts = lists.discounts()
        return lists.ndcg_gains(labels, self.ndcg_exp_gain, self._top), lambda _: (discounts, discounts)


class MeanAveragePrecision(LambdaRank):
    """LambdaMART for MAP: a pair counts by how much a swap would change its query's average precision."""

    name = "rank:map"
    _metric = "map"

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return relevance_domain(labels)

    def _pair_weights(self, lists: QueryLists, labels: Array) -> tuple[Array, Worths]:
        @with_64_bits
        def worths(gains: Array) -> tuple[Array, Array]:
            # A hit that moves changes its own precision, and by 1 / rank that of each hit it passes.
            hit, rank = gains > 0, (lists.queries.rank + 1).astype(jnp.float64)
            hits = lists.queries.running_total(hit.astype(jnp.int32)).astype(jnp.float64)
            passed = lists.queries.running_total(jnp.where(hit, 2.0**56 / rank, 0).astype(jnp.int64))
            falling = hits / rank - passed.astype(jnp.float64) * 2.0**-56
            return falling.astype(jnp.float32), (falling + 1 / rank).astype(jnp.float32)

        return ratio(labels > 0, lists.count(labels > 0)), worths


def _moved(values: Array, targets: Array) -> Array:
    """Send each value to its target in a permutation."""
    return jnp.zeros_like(values).at[targets].set(values, unique_indices=True, mode="promise_in_bounds")
