"""The unit of a loss's curvature. The default penalties suit squared and logistic losses, whose unit is about 1."""

import jax.numpy as jnp
from jax import Array, lax

from jboost._numerics.exact import exponent, power_of_two, weighted_mean

SMALL_UNIT = 1 / 16


def label_variance(labels: Array, weights: Array | None) -> Array:
    """float32[columns]."""
    columns, weights = lax.stop_gradient((labels.reshape(len(labels), -1), weights))
    columns = jnp.where(jnp.isfinite(columns), columns, 0)  # side data may hold open bounds
    return weighted_mean(jnp.square(columns - weighted_mean(columns, weights)[None]), weights)


def curvature_units(grad: Array, hess: Array, labels: Array, weights: Array | None) -> Array:
    """For each output a power of two, at most 1, from the weighted pairs [rows, outputs] before the first tree.

    The mean of a likelihood has Hessians, squared gradients and an inverse variance of the labels that are all about
    1 / deviation². A unit is small only if all three are: flat losses and rare classes have small Hessians too.
    """
    grad, hess, labels, weights = lax.stop_gradient((grad, hess, labels, weights))
    if weights is not None:
        grad, hess = (x / jnp.where(weights > 0, weights, 1)[:, None] for x in (grad, hess))
    variance, outputs = label_variance(labels, weights), grad.shape[1]
    variance = variance if len(variance) == outputs else variance.max(keepdims=True)
    unit = jnp.maximum(jnp.maximum(weighted_mean(hess, weights), weighted_mean(grad * grad, weights)), 1 / variance)
    are_classes = ((labels >= 0) & (labels < outputs) & (labels == jnp.floor(labels))).all()
    return jnp.where((unit < SMALL_UNIT) & ~are_classes, power_of_two(exponent(unit)), 1)
