"""DART: each round leaves out some earlier trees, and then shares their weight with its own.

Rashmi and Gilad-Bachrach, "DART: Dropouts meet Multiple Additive Regression Trees", 2015.
"""

import functools
import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray, array_module, pad_axis, static, write_rounds
from jboost._config.params import Params
from jboost._data.binning.shards import over_shards
from jboost._data.binning.unbinning import cuts_for
from jboost._distributed.layout import Layout
from jboost._forest.ensemble import Ensemble
from jboost._forest.forest import Forest
from jboost._forest.sizes import Sizes
from jboost._jax.bounded import bounded_jit
from jboost._jax.host import fetch
from jboost._jax.transforms import any_in_batch, first_true, pytree
from jboost._kernels.backend import Backend
from jboost._kernels.tables import BinMatrix
from jboost._model.model import Model
from jboost._numerics.draws import Purpose, draw, uniform
from jboost._numerics.exact import exact_sum, sum_in_order, unfused
from jboost._predict.walk import sums_of
from jboost._programs.capacity import round_up
from jboost._programs.placement import Placement
from jboost._train.boosters.plain import Booster, ForEachTable, NewTrees, RoundInfo

AT_ONCE = 32  # dropped trees of an output, in one launch


class DartState(NamedTuple):
    """All trees so far, with the capacity for all rounds."""

    trees: Ensemble  # as they were grown, with values as thresholds
    on_bins: AnyArray | None  # their packed nodes with bins as thresholds, if the training rows are walked on bins
    weights: AnyArray  # float32[rounds, groups, parallel trees]
    best_weights: AnyArray  # as they were after the best round

    def with_rounds(self, rounds: Any, trees: Ensemble, on_bins: Array | None) -> "DartState":
        nodes = None if self.on_bins is None else write_rounds(self.on_bins, rounds, on_bins)
        return self._replace(trees=self.trees.with_rounds(rounds, trees), on_bins=nodes)


class Dropped(NamedTuple):
    """The trees that one round leaves out."""

    round: Array
    mask: Array  # bool, in the shape of the weights
    sums: list[Any]  # what they add to the margins of each table


@pytree
class Dart(Booster):
    """The booster that drops trees. Its state holds every tree so far, and a weight for each."""

    rate: AnyArray  # the probability of dropping a tree
    skip: AnyArray  # the probability of dropping none in a round
    at_least_one: bool = static()
    by_weight: bool = static()  # whether heavier trees are likelier to be dropped
    as_forest: bool = static()  # whether a new tree weighs as much as all dropped ones, and not as one of them

    changes_earlier_trees = True

    @classmethod
    def of(cls, params: Params) -> Self:
        return cls(
            rate=np.float32(0) if params.rate_drop is None else params.rate_drop,
            skip=params.skip_drop,
            at_least_one=params.one_drop,
            by_weight=params.sample_type == "weighted",
            as_forest=params.normalize_type == "forest",
        )

    def init(self, sizes: Sizes, walks_bins: bool, placement: Placement) -> DartState:
        sizes = sizes._replace(rounds=round_up(sizes.rounds, minimum=64) if placement.is_eager else sizes.rounds)
        xp = placement.xp
        trees, ones = Forest.empty(sizes, xp).ensemble, xp.ones(sizes.tree_shape[:3], np.float32)
        trees = trees._replace(routes=trees.routes.packed())
        return DartState(trees, trees.routes.nodes if walks_bins else None, ones, ones)

    @jax.named_scope("dropout")
    def margins(
        self, state: DartState, round: RoundInfo, sums: list[Any], for_each_table: ForEachTable
    ) -> tuple[Array, Any]:
        mask = self._choose(state.weights, round) & round.is_live

        def of_dropped(table: Any, layout: Layout, backend: Backend) -> Array:
            trees = state.trees
            if isinstance(table, BinMatrix):
                trees = trees._replace(routes=trees.routes._replace(nodes=state.on_bins))
            in_shard = functools.partial(_weighted_sums, backend, layout.size)
            return over_shards(layout, in_shard, table, trees, jnp.where(mask, state.weights, 0), axis=1)

        dropped = Dropped(round.number, mask, for_each_table(of_dropped))
        return sums[0] - dropped.sums[0], dropped

    def update(
        self, state: DartState, memo: Dropped, sums: list[Any], new: NewTrees
    ) -> tuple[Any, list[Any], Ensemble]:
        count = memo.mask.sum(dtype=jnp.int32).astype(jnp.float32)
        others = 1 if self.as_forest else jnp.maximum(count, 1)
        weight = jnp.where(count > 0, 1 / (others + sum_in_order(new.rates.ravel()) / new.rates.size), 1)
        kept = others * weight  # the share of their weight that the dropped trees keep
        sums = jax.tree.map(lambda whole, part: whole - unfused((1 - kept) * part), sums, memo.sums)
        state = state.with_rounds(*jax.tree.map(lambda x: x[None], (memo.round, new.trees, new.on_bins)))
        weights = jnp.where(memo.mask, state.weights * kept, state.weights).at[memo.round].set(weight, mode="drop")
        return state._replace(weights=weights), sums, new.trees.scaled(weight.reshape(1, 1, 1))

    def note_best(self, state: DartState, is_best: Array) -> DartState:
        return state._replace(best_weights=jnp.where(is_best, state.weights, state.best_weights))

    def finalize(self, state: DartState, model: Model) -> Model:
        """Multiply the weights into the leaves. Up to its best round, the model predicts as it did in that round."""
        xp = array_module(state, model.best_round)
        is_early = xp.arange(len(state.weights), dtype=np.int32)[:, None, None] <= model.best_round
        scaled = state.trees.scaled(xp.where(is_early, state.best_weights, state.weights)[..., None])
        leaves, like = (scaled.values, scaled.linear), (model._forest.values, model._forest.linear)
        values, linear = jax.tree.map(lambda x, like: x[tuple(map(slice, like.shape))], leaves, like)
        return model._with_forest(model._forest.replace(values=values, linear=linear))

    def stored(self, state: DartState, model: Model) -> dict[str, AnyArray]:
        return {"tree_weights": np.stack(fetch((state.weights, state.best_weights)))[:, : model._sizes.rounds]}

    def with_trees(
        self, state: DartState, model: Model, bins: BinMatrix, stored: dict[str, AnyArray] | None = None
    ) -> Any:
        if state.weights.shape[1] < model._forest.gain.shape[1] and stored is None:
            raise ValueError(
                "init_model has a tree for each output, which DART cannot drop as trees with vector leaves"
            )
        if stored is not None:
            weights, best_weights = pad_axis(stored["tree_weights"], len(state.weights), axis=1, fill=1)
            state = state._replace(weights=weights, best_weights=best_weights)
        return _with_trees(state, model, bins)

    def _choose(self, weights: Array, round: RoundInfo) -> Array:
        """Draw the trees that a round leaves out."""
        shape, weights = weights.shape, lax.stop_gradient(weights.ravel())
        trees, grown = lax.iota(jnp.int32, len(weights)), round.number * math.prod(shape[1:])
        skipping, dropping, racing = (draw(draw(round.seed, Purpose.DROPOUT), i) for i in range(3))
        weights = jnp.where(trees < grown, weights if self.by_weight else jnp.float32(1), 0)
        shares = weights / exact_sum(weights) * grown.astype(jnp.float32) if self.by_weight else weights
        dropped = uniform(draw(dropping, trees)) < self.rate * shares
        if self.at_least_one:  # each tree takes an exponential time at the rate of its weight, and the first is dropped
            times = jnp.where(weights > 0, -jnp.log1p(-uniform(draw(racing, trees))) / weights, jnp.inf)
            dropped |= ~dropped.any() & (trees == first_true(times == times.min())) & (weights > 0)
        return (dropped & (uniform(skipping) >= self.skip)).reshape(shape)


@bounded_jit()
def _with_trees(state: DartState, model: Model, bins: BinMatrix) -> DartState:
    forest = model._forest.for_each_output() if state.weights.shape[1] > 1 else model._forest
    rounds, on_bins = slice(min(model._sizes.rounds, len(state.weights))), None
    trees = jax.tree.map(lambda x: x[rounds], forest.ensemble.packed(model.n_features))
    if state.on_bins is not None:
        routes = trees.routes.unpacked()
        on_bins = routes._replace(threshold=cuts_for(bins, routes, np.True_, "init_model")[0]).packed(bins.n_bins).nodes
    return state.with_rounds(rounds, trees, on_bins)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _weighted_sums(backend: Backend, rows: int, table: Any, trees: Ensemble, weights: Array) -> Array:
    """Add up some trees times their weights, and walk only those whose weight is not 0."""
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
