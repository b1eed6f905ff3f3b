"""LambdaMART's sums over pairs of rows: a reference for any choice of pairs, and kernels for those with a top row."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._jax.transforms import any_in_batch
from jboost._kernels.backend import Backend
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import Device, Launch, ceil_div
from jboost._numerics.exact import exponent, power_of_two, unfused
from jboost._numerics.segments import Segments, positions, sum_into

SOFTENING = 0.01
LARGEST_TERM = 128.0  # a power of two above 1 / SOFTENING


class Ranking(NamedTuple):
    """Queries with their places in descending order of score. Two places of a query pair up if their gains differ.

    A pair's stake is the difference of the gains times the difference of the places' worths, and at most 1. The falling
    worths apply if a swap would move the larger gain down, and otherwise the rising ones. Without worths it is 1.
    """

    scores: Array  # float32[places]
    gains: Array  # float32[places]
    worths: tuple[Array, Array] | None  # float32[places]: falling, and rising
    queries: Segments
    # float32[places, 2]: 1 over the bias of its position, as a pair's better and worse row, or 0 where that is not
    # tracked. A pair of two tracked places is multiplied by both.
    trust: Array | None = None


class PairSums(NamedTuple):
    """The gradients and Hessians that each place gets from its pairs."""

    grad: Array  # float32[places]
    hess: Array
    pull: Array  # the sum of |gradient| over all pairs of the place's query
    # float32[places, 2]: the losses of its tracked pairs as the better and as the worse row, times the other's trust
    losses: Array | None


def pair_sums(ranking: Ranking, partners: Callable[[Array], Array], turns: int, soften: bool) -> PairSums:
    """Sum over pairs, where in each turn every place pairs with `partners(turn)`, or with itself to sit it out.

    With `soften`, a stake is divided by the gap between the scores, unless the query's scores are all equal.
    """
    scores, gains, worths, queries, trust = ranking
    own = positions(scores)
    softened = (scores[queries.start] != scores[queries.stop - 1]) & soften

    def summed(terms: Array, targets: Array) -> Array:
        largest = LARGEST_TERM if trust is None else power_of_two(exponent(lax.stop_gradient(jnp.abs(terms).max())) + 1)
        return sum_into(terms * (1 / largest), targets, queries.size) * largest

    def add_pairs(sums: PairSums, other: Array) -> PairSums:
        upper, lower = jnp.minimum(own, other), jnp.maximum(own, other)
        gap, in_order = scores[upper] - scores[lower], gains[upper] > gains[lower]
        if worths is None:
            stake = (gains[upper] != gains[lower]).astype(jnp.float32)
        else:
            falling, rising = worths
            change = jnp.where(in_order, falling[upper] - falling[lower], rising[upper] - rising[lower])
            stake = jnp.abs((gains[upper] - gains[lower]) * change)
        stake = jnp.where(softened, stake / (gap + SOFTENING), stake)
        odds = jnp.exp(-gap)
        likelier, losses = 1 / (1 + odds), None
        if trust is not None and sums.losses is not None:
            role = (gains < gains[other]).astype(jnp.int32)
            mine, theirs = trust[own, role], trust[other, 1 - role]
            is_tracked = (mine > 0) & (theirs > 0)
            loss = jnp.where(is_tracked, (jnp.log1p(odds) + jnp.where(in_order, gap, 0)) * stake, 0)
            by_role = [
                jnp.where(role == i, unfused(loss * theirs), 0) + summed(jnp.where(role != i, loss * mine, 0), other)
                for i in (0, 1)
            ]
            stake = jnp.where(is_tracked, stake * (mine * theirs), stake)
            losses = sums.losses + jnp.stack(by_role, axis=1)
        pull = unfused(jnp.where(in_order, odds, 1) * likelier * stake)
        grad = jnp.where(gains > gains[other], -pull, pull)
        hess = unfused(2 * jnp.maximum(odds * likelier * likelier, 1e-16) * stake)
        return PairSums(
            sums.grad + (grad - summed(grad, other)),
            sums.hess + (hess + summed(hess, other)),
            sums.pull + summed(pull, queries.start),
            losses,
        )

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def take_turn(sums: PairSums, turn: Array) -> tuple[PairSums, None]:
        other = partners(turn)
        return lax.cond(any_in_batch((other != own).any()), add_pairs, lambda sums, _: sums, sums, other), None

    zeros = jnp.zeros_like(scores)
    start = PairSums(zeros, zeros, zeros, None if trust is None else jnp.zeros_like(trust))
    sums, _ = lax.scan(take_turn, start, jnp.arange(turns, dtype=jnp.int32))
    return sums._replace(pull=sums.pull[queries.start])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def top_pair_sums(backend: Backend, top: int, soften: bool, ranking: Ranking) -> PairSums:
    """Sum over all pairs whose upper place is among the first `top` of its query."""
    sums = backend.run_batched(_on_device, jax.tree.map(lambda x: x[None], ranking), top=top, soften=soften)
    return jax.tree.map(lambda x: x[0], sums)


@top_pair_sums.defjvp
def _top_pair_sums_tangent(
    backend: Backend, top: int, soften: bool, primals: tuple[Ranking], tangents: tuple[Ranking]
) -> tuple[PairSums, PairSums]:
    _, tangent = jax.jvp(functools.partial(_reference, top, soften), primals, tangents)
    return top_pair_sums(backend, top, soften, *primals), tangent


def _reference(top: int, soften: bool, ranking: Ranking) -> PairSums:
    start, rank = ranking.queries.start, ranking.queries.rank
    return pair_sums(ranking, lambda turn: start + jnp.minimum(turn, rank), min(top, len(rank)), soften)


def _on_device(device: Device, rankings: Ranking, top: int, soften: bool) -> PairSums:
    if not device.is_native:
        return jax.vmap(functools.partial(_reference, top, soften))(rankings)
    places, kind = rankings.scores.size, "pairs" if rankings.trust is None else "debiased_pairs"
    below = Launch(f"pairs.{kind}_below", (ceil_div(places, 8),), 256, blocks_per_processor=256)
    above = Launch(f"pairs.{kind}_above", (ceil_div(places, 256),), 256)
    falling, rising = rankings.worths or (None, None)
    result = device.run(
        "top_pair_sums",
        [below, above],
        rankings,
        rankings.queries,
        falling=falling,
        rising=rising,
        losses=None if rankings.trust is None else Out(),
        top=top,
        soften=soften,
    )
    return PairSums._make(map(result.get, PairSums._fields))
