"""Lets a fit go on from the trees of an earlier model."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._columns.categories import Categories
from jboost._columns.schema import Schema
from jboost._common.arrays import array_module, pad_axis
from jboost._config.plan import Plan
from jboost._data.binning.shards import over_shards
from jboost._data.binning.unbinning import cuts_for
from jboost._distributed.layout import Layout
from jboost._forest.nodes import PackedRoutes
from jboost._jax.checks import Report
from jboost._jax.host import is_on_devices, is_on_one_device
from jboost._kernels.backend import Backend
from jboost._kernels.tables import BinMatrix, Table
from jboost._model.margins import add_trees
from jboost._model.model import Model
from jboost._model.prepared import prepared_trees
from jboost._predict.walk import leaves_of, sums_of
from jboost._programs.placement import Placement
from jboost._programs.program import Program
from jboost._train.runner.state import Carry, Training
from jboost.objectives import Objective


def check_continuable(earlier: Model, objective: Objective, plan: Plan) -> None:
    if earlier.objective.name != objective.name:
        raise ValueError(
            f"init_model has the objective {earlier.objective.name}, but params has {objective.name}. To start from "
            'its margins with another objective, pass base_margin=predict(model, X, output="margin") instead.'
        )
    if (old := [earlier._sizes.outputs, earlier._sizes.parallel]) != (new := [plan.outputs, plan.parallel]):
        raise ValueError(f"init_model has {old} outputs and parallel trees, but this fit has {new}")


def earlier_sums(model: Model, table: Table, layout: Layout, placement: Placement) -> Array:
    """Sum all of a model's rounds for a table that has been placed, as [outputs, rows]."""
    trees, backend = model._forest.ensemble, placement.backend
    rounds: Any = model.n_rounds
    if placement.pads_rows and all(map(is_on_one_device, filter(is_on_devices, jax.tree.leaves(model)))):
        trees, rounds = prepared_trees(model, backend), np.int32(int(rounds))
    return _sum_in_shards(table, trees, rounds, layout=layout, backend=backend)


@Program
def _sum_in_shards(table: Table, *trees: Any, layout: Layout, backend: Backend) -> Array:
    return over_shards(layout, functools.partial(sums_of, backend, layout.size), table, *trees, axis=1)


@Program
def add_rounds(
    sums: Array, model: Model, first: Array, bins: BinMatrix, *, layout: Layout, backend: Backend
) -> tuple[Array, Report]:
    """Add a model's rounds, from the `first` on, to the sums of binned rows."""
    safe = model._forest.ensemble.sanitized(model.n_features)
    routes, values = safe.routes, safe.values
    rounds = jnp.arange(len(values), dtype=jnp.int32)[:, None, None, None]
    used = (rounds >= first) & (rounds < model.n_rounds)
    cut, report = cuts_for(bins, routes, used, "init_model")

    def add_round(sums: Array, round: tuple[PackedRoutes, Array]) -> tuple[Array, None]:
        leaves = over_shards(layout, functools.partial(leaves_of, backend, rows=layout.size), bins, round[0], axis=2)
        return add_trees(sums, round[1], leaves), None

    on_bins = routes._replace(threshold=cut).packed(bins.n_bins)
    sums, _ = lax.scan(add_round, sums, (on_bins, jnp.where(used, values, 0)))
    return layout.keep_sharded(sums, axis=1), layout.replicate(report)


def with_schema(model: Model, schema: Schema) -> Model:
    """Give a model a schema with more categories. The trees send those where they sent them while they were unknown."""
    old, new = (x.count_categories(x.n_features) for x in (model._schema, schema))
    if model._schema.categorical == schema.categorical:
        return model
    routes = model._forest.routes
    bitsets = pad_axis(routes.categories, max(schema.bitset_words, model._sizes.bitset_words), axis=-1)
    if not schema.rules.unseen_goes_left:
        old[[column for column, categories in model._schema.categorical.items() if not categories]] = 0
        columns, codes = np.flatnonzero(new), np.arange(32 * bitsets.shape[-1])[None]
        is_added = (codes >= old[columns, None]) & (codes < new[columns, None])
        added = np.packbits(is_added, axis=1, bitorder="little").view("<u4")
        xp = array_module(routes)
        by_node = xp.asarray(added)[xp.asarray(np.maximum(np.cumsum(new > 0, dtype=np.int32) - 1, 0))[routes.feature]]
        bitsets |= xp.where((routes.categorical & ~routes.missing_left)[..., None], by_node, np.uint32(0))
    forest = model._forest.replace(categories=bitsets)
    return dataclasses.replace(model, _forest=forest, _schema=model._schema.with_steps(schema.step(Categories)))


def with_earlier_trees(
    carry: Carry, model: Model, training: Training, table: Table | None, placement: Placement, first_round: Any = 0
) -> tuple[Carry, Report]:
    """Give a carry the sums of a model's trees. On bins, the rounds from `first_round` on are added to its own."""
    layout, backend = training.targets.layout, placement.backend
    if table is None:
        first = np.int32(first_round)
        sums, report = add_rounds(carry.sums, model, first, training.bins, layout=layout, backend=backend)
    else:
        sums, report = earlier_sums(model, table, layout, placement), Report()
    eval_sums = tuple(earlier_sums(model, s.table, s.targets.layout, placement) for s in training.sets)
    return carry._replace(sums=sums, eval_sums=eval_sums), report
