"""Many rounds as one compiled loop."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._jax.transforms import any_in_batch
from jboost._train.round import Round, remade_for_derivatives
from jboost._train.state import Carry, Outcome

T = TypeVar("T")


def scan_rounds(
    boost: Round, carry: Carry, rates: Array, keep: Callable[[Outcome], T], may_end_early: bool
) -> tuple[Carry, T]:
    """A round for each learning rate, in a loop of fixed length, which has a derivative. Stacks what it `keep`s."""

    def one_round(carry: Carry, rate: Array) -> tuple[Carry, T]:
        carry, outcome = boost(carry, rate)
        return carry, keep(outcome)

    def one_round_if_wanted(carry: Carry, rate: Array) -> tuple[Carry, T]:
        blank = keep(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), Outcome.shapes(boost.training)))
        return lax.cond(
            any_in_batch(carry.is_live(boost.config)), one_round, lambda carry, _: (carry, blank), carry, rate
        )

    step = remade_for_derivatives(one_round_if_wanted if may_end_early else one_round)
    return lax.scan(step, carry, lax.optimization_barrier(rates))


def while_rounds(
    boost: Round, carry: Carry, rates: Array, count: Array, log: T, write: Callable[[T, Array, Carry, Outcome], T]
) -> tuple[Carry, T]:
    """The same rounds with the same bits, but at most a traced `count`. `write(log, turn, ...)` records each."""

    def one_round(loop: tuple[Array, Carry, T]) -> tuple[Array, Carry, T]:
        turn, carry, log = loop
        carry, outcome = boost(carry, lax.dynamic_index_in_dim(rates, turn, keepdims=False))
        with jax.named_scope("update"):
            return turn + 1, carry, write(log, turn, carry, outcome)

    def is_wanted(loop: tuple[Array, Carry, T]) -> Array:
        return (loop[0] < count) & any_in_batch(loop[1].is_live(boost.config))

    return lax.while_loop(is_wanted, one_round, (jnp.int32(0), carry, log))[1:]
