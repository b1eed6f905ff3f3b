"""The rows that a tree sees, and the columns that a node may split on."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._exact import exact_sum, normalized
from jboost._kernels.interface import NO_VALUE, Kernels
from jboost._kernels.sorting import ordered_bits
from jboost._random import Purpose, draw, uniform
from jboost._tree.rules import Rules


def sample_rows(grad: Array, hess: Array, rows: Array, seeds: Array, subsample: Array, method: str) -> Array:
    """A factor for each gradient pair, [models, rows]: 0 for the rows that each model's tree leaves out."""
    # XLA would otherwise derive the seed anew for each row, and keep a hash of every row number between rounds.
    seeds, zero = lax.optimization_barrier((draw(seeds, Purpose.ROWS), jnp.int32(0)))
    draws = uniform(draw(seeds[:, None], rows[None] + zero))
    if method == "uniform":
        return (draws < subsample).astype(jnp.float32)
    chances = jax.vmap(_chances_by_gradient, (0, 0, None))(*lax.stop_gradient((grad, hess, subsample)))
    return jnp.where(draws < chances, 1 / chances, 0)


def _chances_by_gradient(grad: Array, hess: Array, subsample: Array) -> Array:
    """Chances in proportion to sqrt(g^2 + 0.1 h^2), at most 1, that keep the given share of the rows that count."""
    size = normalized(jnp.hypot(grad, 0.1**0.5 * hess))
    counted = (size > 0).sum(dtype=jnp.int32)
    wanted = jnp.maximum(jnp.floor(counted.astype(jnp.float32) * subsample), 1)

    # Newton's method on the size from which a row is certain. It falls to the answer in a few steps.
    def lower(limits: tuple[Array, Array]) -> tuple[Array, Array]:
        certain = size >= limits[1]
        places_left = jnp.maximum(wanted - certain.sum(dtype=jnp.int32).astype(jnp.float32), 1)
        return limits[1], exact_sum(jnp.where(certain, 0, size)) / places_left

    start = jnp.float32(2.0**126), jnp.where(subsample < 1, jnp.float32(2.0**125), 0)
    limit, _ = lax.while_loop(lambda limits: (limits[1] < limits[0]) & (limits[1] > 0), lower, start)
    return jnp.where((subsample < 1) & (size < limit), size / limit, 1)


def sample_columns(
    kernels: Kernels, seeds: Array, rules: Rules, depth: Array, path: Array, live: Array, n_features: int
) -> Array:
    """bool[models, nodes, features]: a sample of the level's columns, which are a sample of the tree's."""
    by_tree, by_level = draw(seeds, Purpose.TREE_COLUMNS)[:, None], draw(seeds, Purpose.LEVEL_COLUMNS)[:, None]
    stages = jnp.stack([jnp.broadcast_to(by_tree, path.shape), draw(by_level, depth), path], axis=-1).reshape(-1, 3)
    counts = jnp.where(live[..., None], rules.column_counts[:, None], 0).reshape(-1, 3)
    if rules.feature_weights is None:
        drawn = kernels.draw_columns(stages, counts, n_features)
    else:
        drawn = _draw_weighted(kernels, stages, counts, jnp.repeat(rules.feature_weights, path.shape[1], axis=0))
    return drawn.reshape(*path.shape, n_features)


def tree_columns(kernels: Kernels, seeds: Array, rules: Rules, n_features: int) -> Array:
    """bool[models, features]: the first of those samples alone."""
    rules, zero = (
        rules._replace(column_counts=rules.column_counts[:, :1].repeat(3, axis=1)),
        jnp.zeros_like(seeds)[:, None],
    )
    return sample_columns(kernels, seeds, rules, zero, zero, zero == 0, n_features)[:, 0]


def _draw_weighted(kernels: Kernels, seeds: Array, counts: Array, weights: Array) -> Array:
    """Sampling without replacement is a race: each column takes an exponential time at the rate of its weight."""
    columns = lax.broadcasted_iota(jnp.int32, weights.shape, 1)
    log_rates = jnp.where(weights > 0, jnp.log(weights), -200)  # a weight of 0 comes last
    drawn = jnp.ones(weights.shape, bool)
    for seed, count in zip(seeds.T, counts.T):
        log_times = jnp.log(-jnp.log1p(-uniform(draw(seed[:, None], columns)))) - log_rates
        _, order = kernels.sort(jnp.where(drawn, ordered_bits(log_times), NO_VALUE), columns)
        drawn = jax.vmap(lambda drawn, order, early: drawn.at[order].set(early))(drawn, order, columns < count[:, None])
    return drawn
