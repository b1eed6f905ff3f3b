"""An optax transformation of the per-row gradients."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array, lax

from jboost._base.extensible import Closure, as_it_is_now
from jboost._jax.transforms import pytree

if TYPE_CHECKING:
    import optax


@pytree
class RowOptimizer:
    """Treats the margins as parameters. The trees then follow the transformed gradient.

    `optax.trace` and `optax.clip` return a gradient, but `optax.sgd` and `optax.adam` return a step against it. Both
    kinds descend here: the first update that is not zero tells which this is.
    """

    state: Any
    sign: Array  # 1 for a gradient, -1 for a step, 0 while unknown
    update: Closure

    @classmethod
    def of(cls, transformation: "optax.GradientTransformation", margins: Array) -> "RowOptimizer":
        return cls(transformation.init(margins), jnp.float32(0), Closure.of(transformation.update)).as_now(margins)

    def as_now(self, margins: Any) -> "RowOptimizer":
        """Mark the update with what it does now, so that no program of an earlier call runs."""
        update = as_it_is_now(self.update, lambda update, *x: update.function(*x), margins, self.state, margins)
        return RowOptimizer(self.state, self.sign, update)

    def apply(self, grad: Array, margins: Array) -> tuple[Array, "RowOptimizer"]:
        updates, state = self.update.function(grad, self.state, margins)
        updates = jnp.asarray(updates, jnp.float32)
        agreement = lax.stop_gradient(jnp.sign(updates) * jnp.sign(grad)).astype(jnp.int32).sum(dtype=jnp.int32)
        sign = jnp.where(self.sign == 0, jnp.sign(agreement).astype(jnp.float32), self.sign)
        return updates * sign, RowOptimizer(state, sign, self.update)


def check_optimizer(optimizer: Any) -> None:
    if optimizer is not None and not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise TypeError(f"optimizer must be an optax transformation, but is {optimizer!r}")
