"""Starting from a fitted model."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._data.bins import Bins
from jboost._data.shards import over_shards
from jboost._errors import Report, require
from jboost._kernels import Backend
from jboost._kernels.interface import Routes
from jboost._model import Forest, Model
from jboost._predict.walk import find_leaves, safe_trees, sum_leaves
from jboost._sharding import Layout
from jboost._transforms import pad_axis


def with_earlier_rounds(empty: Model, earlier: Model) -> Model:
    """The earlier model, with the empty one's room for more."""
    (old_rounds, *old_trees, old_nodes), (new_rounds, *new_trees, new_nodes) = (
        m.leaf_values.shape for m in (earlier, empty)
    )
    if earlier.objective.name != empty.objective.name:
        raise ValueError(
            f"init_model has the objective {earlier.objective.name}, but params has {empty.objective.name}"
        )
    if old_trees != new_trees:
        raise ValueError(f"init_model has {old_trees} outputs and parallel trees, but this fit has {new_trees}")
    rounds, words = old_rounds + new_rounds, max(m._forest.routes.categories.shape[-1] for m in (earlier, empty))
    shape = (rounds, *new_trees, max(old_nodes, new_nodes))
    room, old = Forest.empty(shape, words), earlier._forest
    routes, gain, cover, values = jax.tree.map(
        lambda room, old: lax.dynamic_update_slice(room, old, (0,) * room.ndim),
        (room.routes, room.gain, room.cover, jnp.zeros(shape, jnp.float32)),
        (old.routes, old.gain, old.cover, earlier.leaf_values),
    )
    history = {
        name: empty.history.get(name, {}) | earlier.history.get(name, {}) for name in empty.history | earlier.history
    }
    history = jax.tree.map(lambda scores: pad_axis(scores, rounds, fill=jnp.nan), history)
    return dataclasses.replace(
        earlier, leaf_values=values, _forest=Forest(routes, gain, cover), history=history, objective=empty.objective
    )


def earlier_sums(model: Model, table: Any, layout: Layout, backend: Backend) -> Array:
    """What all of a model's rounds add to the margins of a table, as [outputs, rows]."""
    add_up = functools.partial(sum_leaves, backend)
    return over_shards(layout, add_up, table, model._forest.routes, model.leaf_values, model.n_rounds, axis=1)


def add_rounds(sums: Array, model: Model, first: Array | int, bins: Bins, backend: Backend) -> tuple[Array, Report]:
    """Adds a model's rounds, from the first that is given, to the sums of binned rows."""
    routes, values = safe_trees(model)
    rounds = jnp.arange(len(values), dtype=jnp.int32)[:, None, None, None]
    used, cut = (rounds >= first) & (rounds < model.n_rounds), _first_cut_from(bins, routes)
    exact = (bins._thresholds(routes.feature, cut) == routes.threshold) | (routes.left < 0) | routes.categorical | ~used
    message = "init_model has the threshold {value}, which is no cut of these bins. Pass X itself, not its bins."

    def add_round(sums: Array, round: tuple[Routes, Array]) -> tuple[Array, None]:
        leaves = over_shards(bins._layout, functools.partial(find_leaves, backend), bins._matrix, round[0], axis=2)
        return add_trees(sums, round[1], leaves), None

    sums, _ = lax.scan(add_round, sums, (routes._replace(threshold=cut), jnp.where(used, values, 0)))
    return sums, require(exact, routes.threshold, message)


def add_trees(sums: Array, values: Array, leaves: Array) -> Array:
    """Adds a round's [outputs, parallel] trees one after another, as `predict` does, so both give the same bits."""
    values = lax.optimization_barrier(values)  # or XLA works out a leaf's value again for each of its rows
    steps = jnp.take_along_axis(values, leaves.astype(jnp.int32), axis=-1, mode="promise_in_bounds")
    if steps.shape[1] == 1:
        return sums + steps[:, 0]
    return lax.scan(lambda sums, step: (sums + step, None), sums, steps.swapaxes(0, 1))[0]


def _first_cut_from(bins: Bins, routes: Routes) -> Array:
    """By bisection, the first cut of each node's feature that is not below its threshold."""

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) // 2
        below = (low < high) & (bins._thresholds(routes.feature, middle) < routes.threshold)
        return jnp.where(below, middle + 1, low), jnp.where(below, high, middle)

    return lax.fori_loop(0, 17, halve, (jnp.zeros_like(routes.feature), bins._matrix.n_bins[routes.feature]))[0]
