"""Applies an optax transformation to the rows' gradients."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._base.extensible import Closure, as_it_is_now
from jboost._common.arrays import AnyArray
from jboost._jax.transforms import pytree


@pytree
class RowOptimizer:
    """An optax transformation that treats the margins as its parameters. The trees follow its updates.

    `optax.trace` and `optax.clip` return a gradient, but `optax.sgd` and `optax.adam` return a step against it. Both
    kinds descend here: the first update that is not zero tells which this is.
    """

    state: Any
    sign: AnyArray  # 1 for a gradient, -1 for a step, 0 while unknown
    update: Closure

    def apply(self, grad: Array, margins: Array) -> tuple[Array, "RowOptimizer"]:
        updates, state = self.update.function(grad, self.state, margins)
        updates = jnp.asarray(updates, jnp.float32)
        agreement = lax.stop_gradient(jnp.sign(updates) * jnp.sign(grad)).astype(jnp.int32).sum(dtype=jnp.int32)
        sign = jnp.where(self.sign == 0, jnp.sign(agreement).astype(jnp.float32), self.sign)
        return updates * sign, RowOptimizer(state, sign, self.update)


def read_optimizer(transformation: Any, rows: int, outputs: int) -> Closure | None:
    """Check a user's optax transformation, and return its `update`, marked with what it does now."""
    if transformation is None:
        return None
    if not (hasattr(transformation, "init") and hasattr(transformation, "update")):
        raise TypeError(f"optimizer must be an optax transformation, but is {transformation!r}")
    margins = jax.ShapeDtypeStruct((rows, outputs) if outputs > 1 else (rows,), np.float32)
    arguments = margins, jax.eval_shape(transformation.init, margins), margins
    return as_it_is_now(Closure.of(transformation.update), lambda update, *x: update.function(*x), *arguments)
