"""Ranking metrics, which score the order within each query and take the mean. Without `qid`, all rows are one query."""

import functools
import re
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jboost._base.settings import Count, Flag, setting
from jboost._common.old_modules import old_class
from jboost._data.labels.query_lists import QueryLists, grade_domain, ratio, relevance_domain
from jboost._kernels.backend import Backend
from jboost._kernels.sort import descending_bits
from jboost._numerics.exact import per_row, weighted_mean
from jboost._numerics.segments import Segments
from jboost.metrics._base import BoundMetric, Metric

# A function from scores by place, and the places in their order, to terms that add up to each query's score.
Shares = Callable[[Array, Array], Array]


class RankingMetric(Metric):
    """The base class of the ranking metrics. A subclass defines `_bind_shares`."""

    maximize = True
    _scores_irrelevant_as_one = True  # a query without a relevant row, unless the suffix "-" is given
    top_k: int | None = setting(Count(1))  # the suffix "@k"; None for the whole list
    zero_if_irrelevant: bool = setting(Flag(), default=False)  # the suffix "-": for queries with no relevant row

    @property
    def label(self) -> str:
        return self.name + (f"@{self.top_k}" if self.top_k else "") + "-" * self.zero_if_irrelevant

    @classmethod
    def _parse_suffix(cls, suffix: str) -> dict[str, Any]:
        if not (parts := re.fullmatch(r"(?:@([1-9][0-9]*))?(-)?", suffix)):
            raise ValueError(
                f"The metric {cls.name} takes '@k' with a whole k from 1, '-', or both, but has the suffix {suffix!r}"
            )
        return ({"top_k": int(parts[1])} if parts[1] else {}) | ({"zero_if_irrelevant": True} if parts[2] else {})

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return relevance_domain(labels)

    def _bind_shares(self, lists: QueryLists, labels: Array) -> Shares:
        raise NotImplementedError

    def _length(self, queries: Segments) -> Array:
        """Return, for each place, how many ranks of its query the metric looks at."""
        return queries.size if self.top_k is None else jnp.minimum(queries.size, self.top_k)

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        self._check_one_label(labels.shape)
        labels, weights = lax.stop_gradient((labels, weights))
        lists = QueryLists.of(len(labels), qid, weights, backend)
        queries, grades = lists.queries, lists.by_place(labels)
        shares, relevant = self._bind_shares(lists, grades), lists.count(grades > 0) > 0
        if_irrelevant = jnp.float32(self._scores_irrelevant_as_one and not self.zero_if_irrelevant)
        otherwise = jnp.where(queries.rank == 0, if_irrelevant, 0)
        # Where a query's rows differ in weight, it gets their mean.
        query_weights = lists.weights if weights is None else ratio(queries.total(lists.weights / 2), queries.size)

        def score(preds: Array) -> Array:
            self._check_shapes(preds.shape, labels.shape)
            scores = lists.by_place(lax.stop_gradient(preds))
            terms = jnp.where(relevant, shares(scores, lists.best_first(scores)), otherwise)
            return unless_nan(mean_over_queries(queries, terms, query_weights), preds, weights)

        return score


class NormalizedDcg(RankingMetric):
    """The normalised discounted cumulative gain. Tied scores get the mean over all their orders."""

    name = "ndcg"
    _adopts = ("ndcg_exp_gain",)
    ndcg_exp_gain: bool | None = setting(Flag())  # None for the objective's, or else True

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return grade_domain(labels, self.ndcg_exp_gain is not False)

    def _bind_shares(self, lists: QueryLists, labels: Array) -> Shares:
        gains = lists.ndcg_gains(labels, self.ndcg_exp_gain is not False, self.top_k)
        discounts = lists.discounts(self.top_k)

        def shares(scores: Array, order: Array) -> Array:
            ties = lists.queries.ties(descending_bits(scores[order]))
            return gains[order] * ratio(ties.total(discounts), ties.size)

        return shares


class AveragePrecision(RankingMetric):
    """The mean of the precision at each relevant row. Tied scores keep the order of their rows."""

    name = "map"

    def _bind_shares(self, lists: QueryLists, labels: Array) -> Shares:
        queries, length = lists.queries, self._length(lists.queries)
        max_hits = jnp.minimum(lists.count(labels > 0), length)

        def shares(scores: Array, order: Array) -> Array:
            hit = (labels[order] > 0) & (queries.rank < length)
            precision = ratio(queries.running_total(hit.astype(jnp.int32)), queries.rank + 1)
            return jnp.where(hit, ratio(precision, max_hits), 0)

        return shares


class PrecisionAtK(RankingMetric):
    """The share of relevant rows at the top. Tied scores keep the order of their rows."""

    name = "pre"
    _scores_irrelevant_as_one = False

    def _bind_shares(self, lists: QueryLists, labels: Array) -> Shares:
        length = self._length(lists.queries)
        return lambda scores, order: ratio((labels[order] > 0) & (lists.queries.rank < length), length)


def mean_over_queries(queries: Segments, shares: Array, weights: Array) -> Array:
    """Average the queries' scores, each of which is the sum of its places' shares. Give NaN if no query has weight."""
    mean = weighted_mean(shares, weights) / weighted_mean((queries.rank == 0).astype(jnp.float32), weights)
    return jnp.minimum(mean, 1)  # rounding may carry a perfect score past it


def unless_nan(score: Array, preds: Array, weights: Array | None) -> Array:
    """Return the score, or NaN if a row with weight has a NaN prediction, which a sort would hide."""
    bad = jnp.isnan(preds) if weights is None else jnp.isnan(preds) & per_row(weights != 0, preds)
    return jnp.where(bad.any(), jnp.nan, score)


__getattr__ = functools.partial(old_class, __name__)
