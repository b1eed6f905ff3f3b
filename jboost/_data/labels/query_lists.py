"""The rows of each query side by side, without padding, and what follows from their labels alone."""

from typing import Self

import jax.numpy as jnp
from jax import Array, lax

from jboost._common.arrays import static
from jboost._jax.transforms import pytree
from jboost._kernels.backend import Backend
from jboost._kernels.sort import descending_bits, sort_by_key, sort_segments
from jboost._numerics.exact import normalized, power_of_two
from jboost._numerics.segments import Segments, changes

LARGEST_GRADE = 31


@pytree
class QueryLists:
    """The rows sorted by query. A row's position in that order is its place, and a query is a segment of places.

    Rows of weight 0 come last, each in a segment of its own, so they are in no pair and take up no rank.
    """

    rows: Array  # int32[places]
    queries: Segments
    counted: Array  # bool[places]: whether the weight is not 0
    weights: Array  # float32[places], at most 2
    backend: Backend = static()

    @classmethod
    def of(cls, n_rows: int, qid: Array | None, weights: Array | None, backend: Backend) -> Self:
        """Sort the rows by query. Without `qid`, all rows are one query."""
        if qid is None:
            qid, rows = jnp.zeros(n_rows, jnp.int32), lax.iota(jnp.int32, n_rows)
        else:
            _, rows = sort_by_key(backend, qid.view(jnp.uint32))
        if weights is None:
            counted, weights = jnp.ones(n_rows, bool), jnp.ones(n_rows, jnp.float32)
        else:
            dropped, rows = sort_by_key(backend, (weights[rows] == 0).astype(jnp.uint32), rows)
            counted, weights = dropped == 0, normalized(weights)[rows]
        return cls(rows, Segments.beginning_at(changes(qid[rows]) | ~counted), counted, weights, backend)

    def by_place(self, values: Array) -> Array:
        """Move each row's value to its place. Rows of weight 0 get 0, whatever they held."""
        return jnp.where(self.counted, values[self.rows], 0)

    def best_first(self, values: Array) -> Array:
        """Sort the places of each query by descending value, with ties in the order of the rows."""
        return sort_segments(self.backend, descending_bits(values), self.queries.start)

    def count(self, mask: Array) -> Array:
        """Count, for each place, the places of its query at which a mask is set."""
        return self.queries.running_total(mask.astype(jnp.int32))[self.queries.stop - 1]

    def discounts(self, top: int | None = None) -> Array:
        """Compute DCG's discount for each rank, which is 0 past the `top`."""
        rank = lax.optimization_barrier(self.queries.rank)  # a constant would be folded, and round differently
        discounts = 1 / jnp.log2((rank + 2).astype(jnp.float32))
        return discounts if top is None else jnp.where(rank < top, discounts, 0)

    def ndcg_gains(self, labels: Array, exponential: bool, top: int | None) -> Array:
        """Divide each place's gain by its query's ideal DCG. A query with no gain gets 0."""
        gains = power_of_two(labels.astype(jnp.int32)) - 1 if exponential else labels
        ideal = self.best_first(gains)
        gains = ratio(gains, gains[ideal[self.queries.start]])
        return ratio(gains, self.queries.total(gains[ideal] * self.discounts(top)))


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide in float32, giving 0 where the denominator is 0."""
    ok = denominator != 0
    return jnp.where(ok, numerator.astype(jnp.float32) / jnp.where(ok, denominator, 1).astype(jnp.float32), 0)


def grade_domain(labels: Array, exponential: bool) -> tuple[Array, str]:
    """Mark the labels that NDCG can take, and state the rule in words."""
    if not exponential:
        return jnp.isfinite(labels) & (labels >= 0), "finite and not negative"
    valid = (labels >= 0) & (labels <= LARGEST_GRADE) & (labels == jnp.floor(labels))
    return valid, f"whole numbers from 0 to {LARGEST_GRADE} (unless ndcg_exp_gain=False)"


def relevance_domain(labels: Array) -> tuple[Array, str]:
    return (labels == 0) | (labels == 1), "0 or 1"
