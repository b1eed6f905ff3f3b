"""DART: each round leaves out some earlier trees, and then shares their weight with its own.

Rashmi and Gilad-Bachrach, "DART: Dropouts meet Multiple Additive Regression Trees", 2015.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._config.plan import Config
from jboost._data.shards import over_shards
from jboost._data.unbinning import cuts_for
from jboost._distributed.layout import Layout
from jboost._jax.bounded import bounded_jit
from jboost._jax.transforms import AnyArray, any_in_batch, array_module, first_true, write_rounds
from jboost._kernels.backend import Backend
from jboost._kernels.ensembles import Ensemble, LinearLeaves
from jboost._kernels.tables import BinMatrix
from jboost._model.model import Forest, Model, Sizes, with_scalar_leaves
from jboost._numerics.draws import Purpose, draw, uniform
from jboost._numerics.exact import exact_sum
from jboost._predict.walk import sums_of

AT_ONCE = 32  # dropped trees of an output, in one launch


class Dropout(NamedTuple):
    """All trees so far, with the capacity for all rounds."""

    trees: Ensemble  # as they were grown, on values
    on_bins: AnyArray | None  # their packed nodes, if the training rows are walked on bins
    weights: AnyArray  # float32[rounds, groups, parallel trees]
    best_weights: AnyArray  # as they were after the best round

    @classmethod
    def empty(cls, sizes: Sizes, walks_bins: bool, xp: Any) -> Self:
        routes, ones = Forest.empty(sizes, xp).routes.packed(), xp.ones(sizes.tree_shape[:3], np.float32)
        linear = LinearLeaves.empty(sizes.shape, sizes.terms, xp) if sizes.terms else None
        return cls(
            Ensemble(routes, xp.zeros(sizes.shape, np.float32), linear),
            routes.nodes if walks_bins else None,
            ones,
            ones,
        )

    def choose(self, round: Array, seed: Array, config: Config) -> Array:
        """Which trees this round leaves out."""
        plan, (rate, skip), weights = config.plan.dropout, config.drop_rates, lax.stop_gradient(self.weights.ravel())  # type: ignore[misc]
        assert plan is not None
        trees, grown = lax.iota(jnp.int32, len(weights)), round * config.plan.trees
        skipping, dropping, racing = (draw(draw(seed, Purpose.DROPOUT), i) for i in range(3))
        weights = jnp.where(trees < grown, weights if plan.by_weight else jnp.float32(1), 0)
        chances = rate * (weights / exact_sum(weights) * grown.astype(jnp.float32) if plan.by_weight else weights)
        dropped = uniform(draw(dropping, trees)) < chances
        if plan.at_least_one:  # each tree takes an exponential time at the rate of its weight, and the first is dropped
            times = jnp.where(weights > 0, -jnp.log1p(-uniform(draw(racing, trees))) / weights, jnp.inf)
            dropped |= ~dropped.any() & (trees == first_true(times == times.min())) & (weights > 0)
        return (dropped & (uniform(skipping) >= skip)).reshape(self.weights.shape)

    def sums(self, dropped: Array, table: Any, layout: Layout, backend: Backend) -> Array:
        """What the dropped trees add to the margins of a table."""
        trees = self.trees
        if isinstance(table, BinMatrix):
            trees = trees._replace(routes=trees.routes._replace(nodes=self.on_bins))
        in_shard = functools.partial(_weighted_sums, backend, layout.size)
        return over_shards(layout, in_shard, table, trees, jnp.where(dropped, self.weights, 0), axis=1)

    def with_rounds(self, rounds: Any, trees: Ensemble, on_bins: Array | None) -> "Dropout":
        nodes = None if self.on_bins is None else write_rounds(self.on_bins, rounds, on_bins)
        return self._replace(trees=self.trees.with_rounds(rounds, trees), on_bins=nodes)

    def reweighted(self, round: Array, dropped: Array, keep: Array, weight: Array, is_best: Array) -> "Dropout":
        """The dropped trees `keep` a share of their weight, and the round's own get this `weight`."""
        weights = jnp.where(dropped, self.weights * keep, self.weights).at[round].set(weight, mode="drop")
        return self._replace(weights=weights, best_weights=jnp.where(is_best, weights, self.best_weights))

    def weighted(self, model: Model) -> Model:
        """The model of these trees with their weights. Up to its best round, it predicts as it did in that round."""
        xp = array_module(self, model.best_round)
        is_early = xp.arange(len(self.weights), dtype=np.int32)[:, None, None] <= model.best_round
        scaled = self.trees.scaled(xp.where(is_early, self.best_weights, self.weights)[..., None])
        values, linear = jax.tree.map(
            lambda x, like: x[tuple(map(slice, like.shape))], scaled[1:], (model.leaf_values, model._linear)
        )
        return dataclasses.replace(model, leaf_values=values, _linear=linear)


@bounded_jit()
def with_trees_of(dropout: Dropout, model: Model, bins: BinMatrix) -> Dropout:
    """Begins with a model's trees, which keep the weights that their places have."""
    model = with_scalar_leaves(model) if dropout.weights.shape[1] > 1 else model
    rounds, on_bins = slice(min(model._sizes.rounds, len(dropout.weights))), None
    trees = jax.tree.map(lambda x: x[rounds], model._ensemble.packed(model.n_features))
    if dropout.on_bins is not None:
        routes = trees.routes.unpacked()
        on_bins = routes._replace(threshold=cuts_for(bins, routes, np.True_, "init_model")[0]).packed(bins.n_bins).nodes
    return dropout.with_rounds(rounds, trees, on_bins)


def shares_after(dropped: Array, learning_rate: Array, config: Config) -> tuple[Array, Array]:
    """What the dropped trees keep of their weight, and the weight of the new ones."""
    assert config.plan.dropout is not None
    count = dropped.sum(dtype=jnp.int32).astype(jnp.float32)
    others = 1 if config.plan.dropout.as_forest else jnp.maximum(count, 1)
    new = jnp.where(count > 0, 1 / (others + learning_rate), 1)
    return others * new, new


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _weighted_sums(backend: Backend, rows: int, table: Any, trees: Ensemble, weights: Array) -> Array:
    """Walks only the trees whose weight is not 0."""
    rounds, groups, parallel = weights.shape
    ranks = jnp.cumsum((weights != 0).swapaxes(0, 1).reshape(groups, -1), axis=1, dtype=jnp.int32)

    def add_some(state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, sums = state
        wanted = done + jnp.arange(AT_ONCE, dtype=jnp.int32)
        places = (ranks[None] <= wanted[:, None, None]).sum(axis=2, dtype=jnp.int32)
        round, nth = jnp.divmod(jnp.minimum(places, rounds * parallel - 1), parallel)

        def picked(x: Array) -> Array:
            return x[round, jnp.arange(x.shape[1], dtype=jnp.int32)[None], nth][:, :, None]

        factors = jnp.where(places[..., None] < rounds * parallel, picked(weights), 0)
        some = jax.tree.map(picked, trees).scaled(factors[..., None])
        return done + AT_ONCE, sums + sums_of(backend, rows, table, some, ranks.max() - done)

    start = jnp.int32(0), jnp.zeros((trees.values.shape[1], rows), jnp.float32)
    return lax.while_loop(lambda state: any_in_batch(state[0] < ranks.max()), add_some, start)[1]


@_weighted_sums.defjvp
def _weighted_tangent(backend: Backend, rows: int, primals: Any, tangents: Any) -> tuple[Array, Array]:
    def of_all(table: Any, trees: Ensemble, weights: Array) -> Array:
        return sums_of(backend, rows, table, trees.scaled(weights[..., None]), jnp.int32(len(weights)))

    return _weighted_sums(backend, rows, *primals), jax.jvp(of_all, primals, tangents)[1]
