"""The rows that a tree sees, and the columns that a node may split on."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._config.plan import Plan
from jboost._kernels.grower.growing import Limits, Nodes
from jboost._kernels.grower.split_table import depth_seeds
from jboost._kernels.runtime.device import Device
from jboost._kernels.sort import ordered_bits, sort_lists
from jboost._kernels.tables import NO_VALUE, BinMatrix
from jboost._numerics.draws import Purpose, draw, uniform
from jboost._numerics.exact import exact_sum, normalized, sum_in_order, unfused
from jboost._numerics.segments import positions


def tree_seeds(key: Array, round: Array, plan: Plan) -> Array:
    """uint32[trees]: what each tree of a round draws from."""
    by_group = draw(draw(draw(key[0], key[1]), round), jnp.arange(plan.groups, dtype=jnp.int32))
    return draw(by_group[:, None], jnp.arange(plan.parallel, dtype=jnp.int32)[None]).ravel()


def sample_rows(grad: Array, hess: Array, rows: Array, seeds: Array, subsample: Array, method: str) -> Array:
    """A factor for the gradients [trees, outputs, rows], as [trees, rows]: 0 for the rows that each tree leaves out."""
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
    size = size[0] if len(size) == 1 else normalized(jnp.sqrt(sum_in_order(unfused(size * size))))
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


def weighted_tree_columns(
    device: Device, bins: BinMatrix, feature_mask: Array | None, seeds: Array, limits: Limits, weights: Array
) -> Array:
    """Draw the columns of each tree from its `feature_mask`, as bool[trees, features]."""
    columns = jnp.broadcast_to(positions(bins.n_bins) < bins.size[1], (len(seeds), bins.shape[1]))
    columns, seeds = columns if feature_mask is None else columns & feature_mask, draw(seeds, Purpose.TREE_COLUMNS)
    return _draw_weighted(device, columns[:, None], seeds[:, None], limits.tree_columns, weights)[:, 0]


def weighted_node_columns(
    device: Device, nodes: Nodes, in_tree: Array, seeds: Array, limits: Limits, weights: Array
) -> Array:
    """bool[trees, nodes, features]."""
    allowed = jnp.broadcast_to(in_tree[:, None], nodes.allowed.shape)
    allowed = _draw_weighted(device, allowed, depth_seeds(seeds, nodes.depth), limits.depth_columns, weights)
    return _draw_weighted(device, allowed, nodes.path, limits.node_columns, weights)


def _draw_weighted(device: Device, drawn: Array, seeds: Array, counts: Array, weights: Array) -> Array:
    """Keeps `counts` of the columns that are `drawn`, as bool[trees, nodes, features]. The rest is by tree or by node.

    Sampling without replacement is a race: each column takes an exponential time at the rate of its weight.
    """
    columns = lax.broadcasted_iota(jnp.int32, drawn.shape, 2)
    log_rates = jnp.where(weights > 0, jnp.log(weights), -200)  # a weight of 0 comes last
    log_times = jnp.log(-jnp.log1p(-uniform(draw(seeds[..., None], columns)))) - log_rates[:, None]
    keys, early = jnp.where(drawn, ordered_bits(log_times), NO_VALUE), columns < counts[:, None, None]
    keys, columns, early = (x.reshape(-1, drawn.shape[2]) for x in (keys, columns, early))
    _, order = sort_lists(device, keys, columns)
    return jax.vmap(lambda order, early: early.at[order].set(early))(order, early).reshape(drawn.shape) & drawn


def sketched(grad: Array, hess: Array, seeds: Array, size: int) -> tuple[Array, Array]:
    """Projects gradients [trees, outputs, rows] on a few random directions, which all get the mean Hessian.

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
