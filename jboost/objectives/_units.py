"""Estimates the scale of a custom loss's Hessians, by which the default penalties are multiplied.

Those defaults suit the squared and the logistic loss, whose scale, or unit, is about 1.
"""

import jax.numpy as jnp
from jax import Array, lax

from jboost._numerics.exact import exponent, power_of_two, weighted_mean

SMALL_UNIT, SMALL_FACTOR = 1 / 16, 1 / 32


def label_variance(labels: Array, weights: Array | None) -> Array:
    """Compute the weighted variance of each column of the labels."""
    columns, weights = lax.stop_gradient((labels.reshape(len(labels), -1), weights))
    columns = jnp.where(jnp.isfinite(columns), columns, 0)  # side data may hold open bounds
    return weighted_mean(jnp.square(columns - weighted_mean(columns, weights)[None]), weights)


def curvature_units(grad: Array, hess: Array, labels: Array, weights: Array | None, may_be_scaled: bool) -> Array:
    """Estimate each output's unit, a power of two up to 1, from the weighted derivatives before the first tree.

    The mean of a likelihood has Hessians, squared gradients and an inverse variance of the labels that are all about
    1 / deviation². A unit is small only if all three are: flat losses and rare classes have small Hessians too.

    A loss that has been scaled down has that factor as its unit. It is the Hessian if Newton's steps are as large as
    the labels' spread, as for squared error. For a likelihood it is the squared gradient over the Hessian.
    """
    grad, hess, labels, weights = lax.stop_gradient((grad, hess, labels, weights))
    if weights is not None:
        grad, hess = (x / jnp.where(weights > 0, weights, 1)[:, None] for x in (grad, hess))
    variance, outputs = label_variance(labels, weights), grad.shape[1]
    variance = variance if len(variance) == outputs else variance.max(keepdims=True)
    curvature = weighted_mean(hess, weights)
    unit = jnp.maximum(jnp.maximum(curvature, weighted_mean(grad * grad, weights)), 1 / variance)
    are_classes = ((labels >= 0) & (labels < outputs) & (labels == jnp.floor(labels))).all()
    step = weighted_mean(jnp.square(grad / curvature[None]), weights)
    factor = jnp.where((step <= 4 * variance) & ~are_classes, curvature, curvature * jnp.maximum(step, 1))
    of_scaled = jnp.where(may_be_scaled & (factor < SMALL_FACTOR) & (step > 0), power_of_two(exponent(factor)), 1)
    return jnp.minimum(jnp.where((unit < SMALL_UNIT) & ~are_classes, power_of_two(exponent(unit)), 1), of_scaled)
