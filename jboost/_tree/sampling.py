"""Draws the rows that a tree sees, and the columns that a node may split on."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._config.plan import Plan
from jboost._jax.transforms import repeated
from jboost._kernels.grower.growing import Limits
from jboost._kernels.grower.split_table import Roots, eligible_columns
from jboost._kernels.runtime.device import Device
from jboost._kernels.sort import ordered_bits, sort_lists
from jboost._kernels.tables import NO_VALUE, BinMatrix
from jboost._numerics.draws import Purpose, draw, uniform
from jboost._numerics.exact import exact_sum, normalized, sum_in_order, unfused


def tree_seeds(key: Array, round: Array, plan: Plan) -> Array:
    """Derive the seed that each tree of a round draws from, as uint32[trees]."""
    by_group = draw(draw(draw(key[0], key[1]), round), jnp.arange(plan.groups, dtype=jnp.int32))
    return draw(by_group[:, None], jnp.arange(plan.parallel, dtype=jnp.int32)[None]).ravel()


def sample_rows(
    device: Device, grad: Array, hess: Array, rows: Array, seeds: Array, subsample: Array, method: str
) -> Array:
    """Sample rows, and return a factor [trees, rows] for the gradients, which is 0 where a tree leaves a row out."""
    # XLA would otherwise derive the seed anew for each row, and keep a hash of every row number between rounds.
    seeds, zero = lax.optimization_barrier((draw(seeds, Purpose.ROWS), jnp.int32(0)))
    draws = uniform(draw(seeds[:, None], rows[None] + zero))
    if method == "uniform":
        return (draws < subsample).astype(jnp.float32)
    of_tree = functools.partial(_probabilities_by_gradient, device.budget.steps_a_test)
    probabilities = jax.vmap(of_tree, (0, 0, None))(*lax.stop_gradient((grad, hess, subsample)))
    return jnp.where(draws < probabilities, 1 / probabilities, 0)


def _probabilities_by_gradient(steps_a_test: int, grad: Array, hess: Array, subsample: Array) -> Array:
    """Find probabilities in proportion to sqrt(g^2 + 0.1 h^2), at most 1, that keep the given share of the rows."""
    size = normalized(jnp.hypot(grad, 0.1**0.5 * hess))
    size = size[0] if len(size) == 1 else normalized(jnp.sqrt(sum_in_order(unfused(size * size))))
    counted = (size > 0).sum(dtype=jnp.int32)
    wanted = jnp.maximum(jnp.floor(counted.astype(jnp.float32) * subsample), 1)

    def is_falling(limits: tuple[Array, Array]) -> Array:
        return (limits[1] < limits[0]) & (limits[1] > 0)

    # Newton's method on the size from which a row is certain. It falls to the answer in a few steps.
    def lower(limits: tuple[Array, Array]) -> tuple[Array, Array]:
        certain = size >= limits[1]
        places_left = jnp.maximum(wanted - certain.sum(dtype=jnp.int32).astype(jnp.float32), 1)
        lowered = limits[1], exact_sum(jnp.where(certain, 0, size)) / places_left
        return jax.tree.map(functools.partial(jnp.where, is_falling(limits)), lowered, limits)

    start = jnp.float32(2.0**126), jnp.where(subsample < 1, jnp.float32(2.0**125), 0)
    some_steps = repeated(lower, steps_a_test)
    limit, _ = lax.while_loop(is_falling, some_steps, some_steps(start))
    return jnp.where((subsample < 1) & (size < limit), size / limit, 1)


def weighted_tree_columns(device: Device, weights: Array, bins: BinMatrix, roots: Roots) -> Array:
    """Draw the columns of each tree by their weights, as bool[trees, features]."""
    seeds, counts = draw(roots.seeds, Purpose.TREE_COLUMNS), Limits.unstack(roots.limits).tree_columns
    return draw_weighted(device, weights, eligible_columns(bins, roots)[:, None], seeds[:, None], counts[:, None])[:, 0]


def draw_weighted(device: Device, weights: Array, drawn: Array, seeds: Array, counts: Array) -> Array:
    """Keep `counts[trees, 1]` of the columns that are `drawn`, as bool[trees, nodes, features], by their weights.

    Sampling without replacement is a race: each column takes an exponential time at the rate of its weight.
    """
    columns = lax.broadcasted_iota(jnp.int32, drawn.shape, 2)
    log_rates = jnp.where(weights > 0, jnp.log(weights), -200)  # a weight of 0 comes last
    log_times = jnp.log(-jnp.log1p(-uniform(draw(seeds[..., None], columns)))) - log_rates[:, None]
    keys, early = jnp.where(drawn, ordered_bits(log_times), NO_VALUE), columns < counts[..., None]
    keys, columns, early = (x.reshape(-1, drawn.shape[2]) for x in (keys, columns, early))
    _, order = sort_lists(device, keys, columns)
    return jax.vmap(lambda order, early: early.at[order].set(early))(order, early).reshape(drawn.shape) & drawn


def sketched(grad: Array, hess: Array, seeds: Array, size: int) -> tuple[Array, Array]:
    """Project gradients [trees, outputs, rows] on a few random directions, which all get the mean Hessian.

    Sums of squares, and so gains, keep their expected values. Iosipoi and Vakhrushev, "SketchBoost", 2022.
    """
    outputs = grad.shape[1]
    by_output = draw(draw(seeds, Purpose.SKETCH)[None], jnp.arange(outputs, dtype=jnp.int32)[:, None])
    signs = jnp.where(draw(by_output[..., None], jnp.arange(size, dtype=jnp.int32)) >> 31 == 1, 1, -1)

    def add_output(total: Array, output: tuple[Array, Array]) -> tuple[Array, None]:
        return total + output[0][..., None] * output[1][:, None], None

    start = jnp.zeros((len(grad), size, grad.shape[2]), jnp.float32)
    projected = lax.scan(add_output, start, (signs.astype(jnp.float32), unfused(grad).swapaxes(0, 1)), unroll=16)[0]
    mean_hess = sum_in_order(unfused(hess).swapaxes(0, 1)) * (1 / outputs)
    return projected * size**-0.5, jnp.broadcast_to(mean_hess[:, None], projected.shape)
