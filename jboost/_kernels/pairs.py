"""LambdaMART's sums over pairs of rows: a reference for any choice of pairs, and kernels for those with a top row."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._jax.transforms import any_in_batch, fold_batch
from jboost._kernels.backend import Backend
from jboost._kernels.runtime.arguments import Out
from jboost._kernels.runtime.device import Device, Gpu, Launch, ceil_div
from jboost._numerics.exact import unfused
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


class PairSums(NamedTuple):
    grad: Array  # float32[places]
    hess: Array
    pull: Array  # the sum of |gradient| over all pairs of the place's query


def pair_sums(ranking: Ranking, partners: Callable[[Array], Array], turns: int, soften: bool) -> PairSums:
    """In each turn, every place pairs with `partners(turn)`, a place of its query: itself to sit the turn out.

    With `soften`, a stake is divided by the gap between the scores, unless the query's scores are all equal.
    """
    scores, gains, worths, queries = ranking
    own = positions(scores)
    softened = (scores[queries.start] != scores[queries.stop - 1]) & soften

    def summed(terms: Array, targets: Array) -> Array:
        return sum_into(terms * (1 / LARGEST_TERM), targets, queries.size) * LARGEST_TERM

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
        likelier = 1 / (1 + odds)
        pull = unfused(jnp.where(in_order, odds, 1) * likelier * stake)
        grad = jnp.where(gains > gains[other], -pull, pull)
        hess = unfused(2 * jnp.maximum(odds * likelier * likelier, 1e-16) * stake)
        return PairSums(
            sums.grad + (grad - summed(grad, other)),
            sums.hess + (hess + summed(hess, other)),
            sums.pull + summed(pull, queries.start),
        )

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def take_turn(sums: PairSums, turn: Array) -> tuple[PairSums, None]:
        other = partners(turn)
        return lax.cond(any_in_batch((other != own).any()), add_pairs, lambda sums, _: sums, sums, other), None

    zeros = jnp.zeros_like(scores)
    sums, _ = lax.scan(take_turn, PairSums(zeros, zeros, zeros), jnp.arange(turns, dtype=jnp.int32))
    return sums._replace(pull=sums.pull[queries.start])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def top_pair_sums(backend: Backend, top: int, soften: bool, ranking: Ranking) -> PairSums:
    """The sums over all pairs whose upper place is among the first `top` of its query."""
    batched = fold_batch(lambda _, rankings: backend.run(functools.partial(_on_device, top, soften), rankings))
    return jax.tree.map(lambda x: x[0], batched((), jax.tree.map(lambda x: x[None], ranking)))


@top_pair_sums.defjvp
def _top_pair_sums_tangent(
    backend: Backend, top: int, soften: bool, primals: tuple[Ranking], tangents: tuple[Ranking]
) -> tuple[PairSums, PairSums]:
    _, tangent = jax.jvp(functools.partial(_reference, top, soften), primals, tangents)
    return top_pair_sums(backend, top, soften, *primals), tangent


def _reference(top: int, soften: bool, ranking: Ranking) -> PairSums:
    start, rank = ranking.queries.start, ranking.queries.rank
    return pair_sums(ranking, lambda turn: start + jnp.minimum(turn, rank), min(top, len(rank)), soften)


def _on_device(top: int, soften: bool, device: Device, rankings: Ranking) -> PairSums:
    if not device.is_native:
        return jax.vmap(functools.partial(_reference, top, soften))(rankings)
    shape, (falling, rising) = rankings.scores.shape, rankings.worths or (None, None)

    def launches(gpu: Gpu) -> list[Launch]:
        places = rankings.scores.size
        return [
            Launch("pairs.pairs_below", (min(ceil_div(places, 8), 256 * gpu.processors),), 256),
            Launch("pairs.pairs_above", (ceil_div(places, 256),), 256),
        ]

    result = device.run(
        "top_pair_sums",
        launches,
        scores=rankings.scores,
        gains=rankings.gains,
        falling=falling,
        rising=rising,
        **rankings.queries._asdict(),
        **dict.fromkeys([*PairSums._fields, "pull_below"], Out(shape, jnp.float32)),
        batch=shape[0],
        places=shape[1],
        top=top,
        soften=soften,
    )
    return PairSums(*(result[name] for name in PairSums._fields))
