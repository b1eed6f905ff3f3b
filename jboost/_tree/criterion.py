"""A user's own criterion for splits. The rows stay with the kernels, and only the search over cells runs in JAX."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend import core

from jboost._common.arrays import static
from jboost._jax.transforms import pytree
from jboost._numerics.exact import times_power_of_two


@pytree
class Criterion:
    """A user's score for two vectors of sums, as a traced program. The arrays that it closed over are pytree leaves."""

    constants: list[Array]
    jaxpr: core.Jaxpr = static()

    @classmethod
    def of(cls, score: Callable[[Array, Array], Any], channels: int) -> Self:
        sums = jax.ShapeDtypeStruct((2 + channels,), jnp.float32)
        traced = jax.make_jaxpr(score)(sums, sums)
        if [result.shape for result in traced.out_avals] != [()]:
            raise ValueError(f"score must return one number for a split, but returns {traced.out_avals}")
        return cls(list(map(jnp.asarray, traced.consts)), traced.jaxpr)

    def __call__(self, left: Array, right: Array) -> Array:
        width = self.jaxpr.invars[0].aval.shape[0]  # type: ignore[attr-defined]
        function = core.jaxpr_as_fun(core.ClosedJaxpr(self.jaxpr, self.constants))
        return function(left[:width], right[:width])[0].astype(jnp.float32)


def score_by(criterion: Criterion, powers: Array, left: Array, right: Array) -> Array:
    """Score one tree's candidates by a user's criterion, from sums in fixed point, [candidates, channels, 2].

    A user's own channel has its sum in the place of a gradient.
    """

    def as_vectors(sums: Array) -> Array:
        sums = times_power_of_two(sums, -powers[None])
        return jnp.concatenate([sums[:, 0], sums[:, 1:, 0]], axis=1)

    return jax.vmap(criterion)(as_vectors(left), as_vectors(right))
