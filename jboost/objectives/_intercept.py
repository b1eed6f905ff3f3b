"""Finds the intercept of a loss that jboost knows only by its gradients and Hessians."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._kernels.backend import Backend
from jboost._numerics.exact import exact_mean, unfused
from jboost.objectives._base import Objective, Pair

MAX_STEPS = 200
PRECISION = 2.0**-23


class RootSearch(NamedTuple):
    """The state of the search for the margin at which the mean gradient is zero."""

    margin: Array  # float32[outputs]: the last margin that had finite gradients
    grad: Array  # the mean gradient there
    step: Array  # the step to try next
    reach: Array  # the longest step allowed
    has_turned: Array  # whether the gradient has ever changed its sign
    tries: Array


def best_constant(objective: Objective, labels: Array, weights: Array | None, has_derivative: bool = True) -> Array:
    """Find the constant margin at which the mean gradient is zero, by Newton steps from zero.

    Each output's step is bounded by a reach, which grows while its gradient keeps its sign and halves when that turns.
    So the search also ends for a loss with little or no curvature, where Newton's method alone would diverge.
    """

    gradients = objective._bind(labels, weights, None, Backend())

    def at_constant(margin: Array) -> Pair:
        """Compute the weighted gradients and Hessians, [rows, outputs], with the same margins in every row."""
        margins = jnp.broadcast_to(margin, (len(labels), len(margin)))
        grad, hess = gradients(margins if len(margin) > 1 else margins[:, 0], None)
        return grad.reshape(margins.shape), hess.reshape(margins.shape)

    def advance(search: RootSearch) -> RootSearch:
        margin = search.margin + search.step
        row_grad, row_hess = lax.stop_gradient(at_constant(margin))
        grad, hess, noise = exact_mean(row_grad), exact_mean(row_hess), PRECISION * exact_mean(jnp.abs(row_grad))
        turned = jnp.sign(grad) * jnp.sign(search.grad) < 0
        growth = jnp.where(search.has_turned, jnp.float32(1.25), jnp.float32(4))
        held_back = jnp.abs(search.step) >= search.reach
        reach = jnp.where(turned, 0.5 * jnp.abs(search.step), search.reach * jnp.where(held_back, growth, 1))
        step = jnp.where(jnp.abs(grad) > noise, jnp.clip(-grad / jnp.maximum(hess, 1e-37), -reach, reach), 0)
        onward = RootSearch(margin, grad, step, reach, search.has_turned | turned, search.tries + 1)
        back = search._replace(step=unfused(0.25 * search.step), reach=0.25 * search.reach, tries=search.tries + 1)
        ok = jnp.isfinite(grad + hess).all()
        return jax.tree.map(lambda a, b: jnp.where(ok, a, b), onward, back)

    def goes_on(search: RootSearch) -> Array:
        moves = (jnp.abs(search.step) > PRECISION * jnp.abs(search.margin)).any()
        return (search.tries == 0) | (moves & (search.tries < MAX_STEPS))

    zeros = jnp.zeros(objective.n_outputs(labels.shape), jnp.float32)
    start = RootSearch(margin=zeros, grad=zeros, step=zeros, reach=zeros + 1, has_turned=zeros > 0, tries=jnp.int32(0))
    margin = lax.while_loop(goes_on, advance, start).margin
    if not has_derivative:
        return margin
    return lax.custom_root(lambda margin: at_constant(margin)[0].mean(axis=0), margin, lambda _, found: found, _solve)


def _solve(times_hessian: Callable[[Array], Array], tangent: Array) -> Array:
    """Solve for the change of the margin that keeps the mean gradient at zero, which is the intercept's derivative."""
    hessian = jax.vmap(times_hessian, out_axes=1)(jnp.eye(len(tangent), dtype=jnp.float32))
    # Outputs may differ in scale by more than the pseudo-inverse would keep.
    diagonal = lax.stop_gradient(jnp.abs(jnp.diagonal(hessian)))
    units = lax.rsqrt(jnp.where(diagonal > 0, diagonal, 1))
    units = units[:, None] * units[None]
    return (jnp.linalg.pinv(hessian * units, rtol=1e-5) * units * tangent[None]).sum(axis=1)
