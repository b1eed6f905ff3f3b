"""Exact weighted quantiles: NumPy's `averaged_inverted_cdf`, under which integer weights equal repeated rows."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from jboost._jax.transforms import with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.quantiles import bracket_quantiles
from jboost._numerics.exact import normalized, power_of_two
from jboost._numerics.segments import total_exponent

# A multiple of the denominators that people mean: every decimal of five places, thirds, sevenths and ninths.
COMMON_DENOMINATOR = 100_000 * 7 * 9


def whole_weights(weights: Array | None, rows: int) -> Array:
    """Scale weights to whole float32 numbers with a sum near 2^61. A positive weight stays positive."""
    if weights is None:
        return jnp.ones(rows, jnp.float32)
    weights = lax.stop_gradient(weights)
    scaled = normalized(weights)
    scaled = scaled * power_of_two(60 - total_exponent(scaled))
    return jnp.where(weights > 0, jnp.maximum(jnp.round(scaled), 1), 0)


def group_quantiles(
    backend: Backend, values: Array, weights: Array, groups: Array, alphas: Array, n_groups: int
) -> Array:
    """Compute the weighted quantile of each group of rows, in several lists of values at once.

    The arrays are [lists, rows], and each list has its own alpha. The result is [lists, n_groups], and 0 for an empty
    group.
    """
    ends = bracket_quantiles(backend, values, weights, groups, _as_fractions(lax.stop_gradient(alphas)), n_groups)
    ends = _with_gradients(checkpoint_name(ends, "grown"), values, weights, groups)
    low, high = ends[..., 0], ends[..., 1]
    return jnp.where(jnp.isnan(low), 0, 0.5 * low + 0.5 * high)


def quantiles(labels: Array, weights: Array | None, alphas: Array) -> Array:
    """Compute weighted quantiles of the labels: one for each of their columns, or one for each alpha."""
    columns = labels.reshape(len(labels), -1).T
    shape = (max(len(columns), len(alphas)), len(labels))
    values = jnp.broadcast_to(columns, shape)
    counts = jnp.broadcast_to(whole_weights(weights, len(labels)), shape)
    groups = jnp.zeros(shape, jnp.uint8)
    return group_quantiles(Backend(), values, counts, groups, jnp.broadcast_to(alphas, shape[:1]), 1)[:, 0]


@with_64_bits
def _as_fractions(alphas: Array) -> Array:
    """Find the fractions that float32 alphas stand for, so that a tenth of ten rows is exactly one row."""
    alphas = jnp.clip(alphas, 0, 1)
    precise = alphas.astype(jnp.float64)
    is_common = (jnp.round(precise * COMMON_DENOMINATOR) / COMMON_DENOMINATOR).astype(jnp.float32) == alphas
    denominator = jnp.where(is_common, jnp.int32(COMMON_DENOMINATOR), jnp.int32(2**30))
    return jnp.stack([jnp.round(precise * denominator.astype(jnp.float64)).astype(jnp.int32), denominator], axis=-1)


@jax.custom_jvp
def _with_gradients(ends: Array, values: Array, weights: Array, groups: Array) -> Array:
    """Give the values that bracket a quantile the derivative of the row that holds each, or the mean of tied rows."""
    return ends


@_with_gradients.defjvp
def _ends_tangent(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    def one_list(ends: Array, values: Array, weights: Array, groups: Array, tangent: Array) -> Array:
        groups = groups.astype(jnp.int32)
        shares = jnp.where(values[:, None] == ends[groups], weights[:, None], 0)
        shares /= jnp.maximum(jax.ops.segment_sum(shares, groups, len(ends)), 1)[groups]
        return jax.ops.segment_sum(shares * tangent[:, None], groups, len(ends))

    ends, values, weights, groups = lax.stop_gradient(primals)
    return _with_gradients(*primals), jax.vmap(one_list)(ends, values, weights, groups, tangents[1])
