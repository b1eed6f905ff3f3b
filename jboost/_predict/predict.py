"""`predict`, which applies a model to a table."""

import dataclasses
import functools
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._base.settings import as_float32
from jboost._common.errors import check_choice
from jboost._common.threads import usable_cores
from jboost._data.arrays import by_row
from jboost._data.binning.placement import pad_rows, place_table
from jboost._data.tables import UnknownCategories
from jboost._distributed.entry import entry_point
from jboost._distributed.layout import Layout
from jboost._forest.ensemble import Ensemble, FlatIndex
from jboost._forest.nodes import PackedRoutes
from jboost._jax.bounded import bounded_jit
from jboost._jax.host import fetch, is_on_devices
from jboost._kernels.backend import Backend, BackendName
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import Table
from jboost._model.margins import add_intercept
from jboost._model.model import (
    Model,
)
from jboost._model.prepared import best_rounds, prepared_on_host, prepared_trees
from jboost._predict.blocks import by_host_blocks, by_padded_blocks, goes_by_host
from jboost._predict.encoded import through_encoder
from jboost._predict.paths import one_if_grown
from jboost._predict.query import Query
from jboost._predict.repeated_shapes import should_compile_for_shape
from jboost._predict.shards import in_shards_of
from jboost._predict.walk import leaves_of, sums_of
from jboost._programs.program import Program
from jboost.objectives import Objective

MAX_WALKS_ON_HOST = 2**20  # rows x trees


@entry_point
def predict(
    model: Model,
    X: Any,
    *,
    output: Literal["value", "margin", "leaf"] = "value",
    base_margin: Any = None,
    n_rounds: int | Array | None = None,
    unknown_categories: UnknownCategories = "missing",
    backend: BackendName = "auto",
) -> Array:
    """Predict from a fitted model.

    Args:
        model: From `fit`. Here and everywhere, a fitted estimator stands for its model.
        X: `[rows, features]`. If its rows are sharded, so are the predictions. Or one row as a dict by column, or a
            list of those. Or its bins, if the model's thresholds are among their cuts.
        output: "value" is the objective's prediction, such as a probability, and "margin" is the sum before the
            link. "leaf" is the node that each row reaches in each tree, ordered by round, output and parallel tree.
        base_margin: Takes the place of the intercept: one number, or the shape of the margins. It is needed if
            training had one.
        n_rounds: Use only the first rounds. By default, those up to `model.best_round`.
        unknown_categories: Whether a category that training did not have counts as "missing", or is an "error".
        backend: As for `fit`.

    Returns:
        `[rows]` for one output and `[rows, outputs]` for several, or int32 `[rows, trees]` of leaves.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jboost.predict(model, [[1.0], [6.0]]).tolist()
        [0.0, 4.0]
    """
    check_choice("output", output, ("value", "margin", "leaf"))
    query = Query.read(model, X, base_margin, n_rounds, backend, unknown_categories, needs_margins=output != "leaf")
    model, table, margins, rounds, placement = query
    if output == "value" and getattr(model.objective, "to_predictions", True) is None:
        output = "margin"
    if output != "leaf" and placement.is_eager and _is_for_host(query, backend):
        return _predict_on_host(query, output)
    if model._encoder is not None:
        return through_encoder(functools.partial(predict, output=output, n_rounds=rounds, backend=backend), query)
    if output == "value" and model.objective._is_users:  # a user's link must see no padding
        model = dataclasses.replace(model, objective=query.link())
        if placement.is_eager:
            with placement.on_device() as finish:
                return finish(
                    inverse_link(model.objective, _predict_eagerly(query, "margin"), backend=placement.backend)
                )
    if placement.is_eager and not should_compile_for_shape(query):
        with placement.on_device() as finish:
            return finish(_predict_eagerly(query, output))
    if output == "leaf":  # a traced count cannot set a shape, so the trees beyond it give -1
        rounds = model.best_round + 1 if rounds is None else rounds
        width = int(rounds) if isinstance(rounds, np.integer) or is_on_devices(rounds) else None
        return in_shards_of(X, _leaves_for_shape, width, placement.anywhere)(model, table, None, rounds)
    return in_shards_of(X, _predict_for_shape, output, placement.anywhere)(model, table, margins, rounds)


def _is_for_host(query: Query, backend: BackendName) -> bool:
    """Tell whether the host should walk the trees, as it does on a CPU, and for a few of its own rows beside a GPU."""
    model, chosen = query.model, query.placement.backend
    if not (backend == "auto" and chosen.device.is_gpu and isinstance(query.table, np.ndarray)):
        return chosen.tuned == ("cpu",)
    return are_few_rows(model, len(query.table)) and model._encoder is None  # A GPU rounds generated columns otherwise.


def are_few_rows(model: Model, rows: int) -> bool:
    """Tell whether the host walks so many rows through a model in about the time that it takes to call a GPU."""
    return rows * int(best_rounds(model)) * model.n_outputs * model._sizes.parallel <= MAX_WALKS_ON_HOST


def margins_on_host(model: Model, table: Any, base_margin: Any = None, n_rounds: Any = None) -> np.ndarray:
    """Compute the margins of a table that has been read, from the trees as a `Predictor` prepares them."""
    rounds = max(int(best_rounds(model) if n_rounds is None else n_rounds), 0)
    return by_row(prepared_on_host(model).margins(table, rounds, base_margin, usable_cores()))


def _predict_on_host(query: Query, output: str) -> Array:
    """Take the margins from the host, and apply the link in JAX."""
    model, backend = query.model, query.placement.backend
    margins = margins_on_host(model, *fetch((query.table, query.base_margin)), query.n_rounds)
    with query.placement.on_device() as finish:
        if output == "value" and model.objective._is_users:  # a user's link must see no padding
            return finish(inverse_link(query.link(), margins, backend=backend))
        objective = None if output == "margin" or model.objective._predicts_margins else as_float32(model.objective)
        if len(margins) == 1:
            return finish(_link_of_one_row(objective, margins))
        if objective is None:
            return finish(margins)
        return finish(by_padded_blocks(functools.partial(inverse_link, objective, backend=backend), margins))


@bounded_jit()
def _link_of_one_row(objective: Objective | None, margins: Any) -> Array:
    """Apply a link, if any. Calling this takes a fraction of the time of padding, trimming and `device_put`."""
    return jnp.asarray(margins) if objective is None else objective.inverse_link(margins)


def _predict_eagerly(query: Query, output: str) -> Any:
    model, table, margins, backend = query.model, query.table, query.base_margin, query.placement.backend
    forest, rounds = prepared_trees(model, backend), best_rounds(model) if query.n_rounds is None else query.n_rounds
    objective = as_float32(model.objective) if output == "value" else None

    def of_block(block: Table, margins: Any) -> Array:
        if output == "leaf":
            return _leaves(block, forest.routes, forest.flat, backend=backend)
        return _predict(block, forest, rounds, model.intercept, margins, objective, backend=backend)

    if isinstance(table, SparseRows):
        placed = place_table(table, Layout((table.shape[0],)), backend, padded=True)
        result = fetch(of_block(placed, pad_rows(margins, placed.shape[0], backend, axis=1)))[: table.shape[0]]
    elif goes_by_host(table):
        width = math.prod(forest.tree_shape[:3]) // 8 if output == "leaf" else model.n_outputs
        result = by_host_blocks(of_block, table, margins, width, backend)
    else:
        result = of_block(table, margins)
    if output != "leaf":
        return result
    leaves = result[:, : max(min(rounds, model._sizes.rounds), 0)].astype(np.int32)
    return leaves.reshape(len(leaves), math.prod(leaves.shape[1:]))


@Program
def _predict(
    table: Table,
    forest: Ensemble,
    rounds: Array,
    intercept: Array,
    base_margin: Array | None,
    objective: Objective | None,
    *,
    backend: Backend,
) -> Array:
    with jax.named_scope("predict"):
        margins = by_row(add_intercept(sums_of(backend, None, table, forest, rounds), intercept, base_margin))
        return margins if objective is None else objective.inverse_link(margins)


@Program
def _leaves(table: Table, routes: PackedRoutes, flat: FlatIndex | None, *, backend: Backend) -> Array:
    return jnp.moveaxis(leaves_of(backend, table, routes, flat=flat), -1, 0)


@bounded_jit(static_argnames=("output", "backend"))
def _predict_for_shape(
    model: Model, table: Array, base_margin: Array | None, n_rounds: Array | None, output: str, backend: Backend
) -> Array:
    rounds, intercept = model.best_round + 1 if n_rounds is None else n_rounds, model.intercept
    if n_rounds is not None:
        intercept, base_margin = jax.tree.map(lambda x: x * one_if_grown(model, n_rounds), (intercept, base_margin))
    objective = model.objective if output == "value" else None
    return _predict.function(table, model._forest.ensemble, rounds, intercept, base_margin, objective, backend=backend)


@bounded_jit(static_argnames=("width", "backend"))
def _leaves_for_shape(
    model: Model, table: Array, _: None, n_rounds: Array, width: int | None, backend: Backend
) -> Array:
    forest = model._forest.ensemble.packed(model.n_features)
    routes = forest.routes if forest.flat else jax.tree.map(lambda x: x[:width], forest.routes)
    leaves = _leaves.function(table, routes, forest.flat, backend=backend)[:, :width].astype(jnp.int32)
    is_used = lax.broadcasted_iota(jnp.int32, leaves.shape, 1) < n_rounds
    return jnp.where(is_used, leaves, -1).reshape(table.shape[0], math.prod(leaves.shape[1:]))


@Program
def inverse_link(objective: Objective, margins: Array, *, backend: Backend) -> Array:
    return objective.inverse_link(margins)
