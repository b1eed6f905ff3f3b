"""Cox's partial likelihood, with Breslow's rule for ties.

Running sums are kept as `sum * exp(top)`, where `top` is the largest exponent so far, so margins may lie any distance
apart. They are added up as a tree, whose shape is fixed and whose error grows only with the logarithm of the rows.
Rows with the same time enter it as one exact sum, so their order changes no bit.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._kernels.backend import Backend
from jboost._kernels.sort import sort_by_key
from jboost._numerics.exact import exponent, normalized, unfused, weighted_mean
from jboost._numerics.segments import Segments, changes

EMPTY = -1e30  # the `top` of a sum without terms


class RiskSets(NamedTuple):
    """The rows sorted by time, in both directions. Rows of weight 0 come last in both, so that they change no bit."""

    weights: Array
    events: Array  # bool[rows]: whether the row has weight and is not censored
    latest_first: Array
    earliest_first: Array
    ties: Segments  # the runs of equal times in `latest_first`
    deaths: Array  # by `earliest_first`: the normalised weight of a time's events, at its first place
    risk_place: Array  # for each of `earliest_first`, where its ties start in `latest_first`
    past_place: Array  # for each row, where its ties start in `earliest_first`

    @classmethod
    def of(cls, labels: Array, weights: Array | None, backend: Backend) -> Self:
        weights = jnp.ones_like(labels) if weights is None else weights
        events = (labels > 0) & (weights > 0)
        keys = jnp.where(weights[None] > 0, jnp.stack([-jnp.abs(labels), jnp.abs(labels)]), jnp.nan)
        times, orders = sort_by_key(backend, keys)
        latest_first, earliest_first = orders
        ties = jax.vmap(lambda times: Segments.beginning_at(changes(times)))(times)
        risk_place, past_place = (
            jnp.zeros_like(order).at[order].set(start, unique_indices=True) for order, start in zip(orders, ties.start)
        )
        latest_ties, earliest_ties = (Segments(*ends) for ends in zip(*ties))
        deaths = earliest_ties.total_at_start(jnp.where(events, normalized(weights), 0)[earliest_first])
        risk_place = risk_place[earliest_first]
        return cls(weights, events, latest_first, earliest_first, latest_ties, deaths, risk_place, past_place)

    def gradients(self, margins: Array) -> tuple[Array, Array]:
        """Compute the gradient of the summed loss, and the diagonal of its Hessian."""
        weights = normalized(self.weights)
        top, at_risk = self._at_risk(margins)
        hazard = unfused(self.deaths / at_risk)
        sums = _running_sums(jnp.where(self.deaths > 0, -top, EMPTY), hazard, hazard / at_risk)
        top, hazards, squares = (_take(x, self.past_place) for x in sums)
        risk = jnp.exp(jnp.where(weights > 0, margins + top, EMPTY))
        expected = unfused(risk * hazards)
        curvature = jnp.maximum(expected - unfused(weights * risk * squares * risk), 0)
        return self.weights * (expected - self.events.astype(jnp.float32)), self.weights * curvature

    def mean_loss(self, margins: Array) -> Array:
        """Compute the negative log partial likelihood, as a weighted mean over the events."""
        top, at_risk = self._at_risk(margins)
        losses = jnp.log(at_risk) + (top - margins[self.earliest_first])
        unit = jnp.clip(exponent(lax.stop_gradient(self.weights).max()), -127, 126).astype(jnp.float32)
        mean = weighted_mean(losses, jnp.where(self.events, self.weights, 0)[self.earliest_first])
        return mean + unfused(unit * jnp.log(jnp.float32(2)))

    def _at_risk(self, margins: Array) -> tuple[Array, Array]:
        """Sum weight * exp(margin) over the risk set of each row in `earliest_first`, and return the tops and sums."""
        weights = normalized(self.weights)[self.latest_first]
        margins = jnp.where(weights > 0, _take(margins, self.latest_first), EMPTY)
        top = self.ties.largest(margins)
        top, sums = _running_sums(top, self.ties.total_at_start(weights * jnp.exp(margins - top)))
        return _take(top, self.risk_place), _take(sums, self.risk_place)


def _take(x: Array, places: Array) -> Array:
    return x.at[places].get(mode="promise_in_bounds")


def _running_sums(top: Array, *terms: Array) -> tuple[Array, ...]:
    """Return the running tops, and in their units the running sums of `terms[0] exp(top)`, `terms[1] exp(2 top)`."""

    def add(first: tuple[Array, ...], second: tuple[Array, ...]) -> tuple[Array, ...]:
        first_leads, factor = first[0] >= second[0], jnp.exp(-jnp.abs(first[0] - second[0]))
        sums = (
            jnp.where(first_leads, a, b) + unfused(jnp.where(first_leads, b, a) * scale)
            for a, b, scale in zip(first[1:], second[1:], (factor, factor * factor))
        )
        return lax.optimization_barrier((jnp.maximum(first[0], second[0]), *sums))

    # Without the barriers, XLA fuses many steps of the scan, and works out the early ones again for every row.
    return lax.optimization_barrier(lax.associative_scan(add, (top, *terms)))
