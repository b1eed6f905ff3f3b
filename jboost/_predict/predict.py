"""`predict`."""

import dataclasses
import functools
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._base.errors import check_choice
from jboost._base.settings import Count, as_float32
from jboost._common.arrays import array_module
from jboost._data.arrays import by_row, read_margins
from jboost._data.bins import Bins
from jboost._data.frames import check_indexes
from jboost._data.placement import pad_rows, place_table
from jboost._data.precision import check_integer_range, may_be_wrapped
from jboost._data.tables import UnknownCategories, arrays_among, read_like
from jboost._data.unbinning import cuts_for, unbinned
from jboost._distributed.entry import entry_point
from jboost._distributed.layout import Layout
from jboost._forest.ensemble import Ensemble, FlatIndex
from jboost._forest.nodes import PackedRoutes
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, enforce
from jboost._jax.host import fetch, is_eager_on_one_device, on_device_of, on_host_if_cheap
from jboost._jax.transforms import is_traced
from jboost._kernels.backend import Backend, BackendName, choose_backend
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import Table
from jboost._model.margins import add_intercept
from jboost._model.model import (
    Model,
    check_base_margin,
    check_constant_leaves,
    check_no_encoder,
    read_model,
    trees_alone,
)
from jboost._model.prepared import best_rounds, prepared_trees
from jboost._predict.blocks import by_host_blocks, goes_by_host
from jboost._predict.encoded import through_encoder
from jboost._predict.paths import one_if_grown
from jboost._predict.serving import should_compile_for_shape
from jboost._predict.shards import in_shards_of
from jboost._predict.walk import leaves_of, sums_of
from jboost._programs.program import Program
from jboost.objectives import Objective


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
    """Predicts from a fitted model.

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
    model = read_model(model)
    table = table_for(model, X, unknown_categories)
    margins = None if output == "leaf" else margins_for(model, X, base_margin, table.shape[0])
    rounds = rounds_to_use(model, n_rounds)
    inputs = (arrays_among(X, base_margin), table, model._forest.values)
    if model._encoder is not None:
        of_trees = functools.partial(predict, output=output, n_rounds=rounds, backend=backend)
        return through_encoder(of_trees, model, table, margins, (inputs, margins, rounds))
    chosen = choose_backend(backend, inputs)
    if output == "value" and getattr(model.objective, "to_predictions", True) is None:
        output = "margin"
    if output == "value" and model.objective._is_users:
        like = jax.ShapeDtypeStruct((table.shape[0], model.n_outputs)[: 1 + (model.n_outputs > 1)], np.float32)
        objective = as_float32(model.objective)._link_as_now(like)
        if is_eager_on_one_device(model, objective, table, margins, rounds):  # a user's link must see no padding
            with on_device_of(inputs) as finish:
                sums = _predict_eagerly(model, table, margins, rounds, "margin", chosen)
                return finish(inverse_link(objective, sums, backend=chosen))
        model = dataclasses.replace(model, objective=objective)
    if not should_compile_for_shape(model, table) and is_eager_on_one_device(model, table, margins, rounds):
        with on_device_of(inputs) as finish:
            return finish(_predict_eagerly(model, table, margins, rounds, output, chosen))
    chosen = dataclasses.replace(chosen, elsewhere=True)
    if output == "leaf":
        # A traced count cannot set a shape. The trees beyond it give -1.
        rounds = model.best_round + 1 if rounds is None else rounds
        return in_shards_of(X, _leaves_for_shape, None if is_traced(rounds) else int(rounds), chosen)(
            model, table, None, rounds
        )
    return in_shards_of(X, _predict_for_shape, output, chosen)(model, table, margins, rounds)


def _predict_eagerly(model: Model, table: Table, margins: Any, rounds: Any, output: str, backend: Backend) -> Any:
    forest = prepared_trees(model, backend)
    rounds = best_rounds(model) if rounds is None else rounds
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


def table_for(model: Model, X: Any, unknown_categories: UnknownCategories = "missing") -> Any:
    """Reads an `X=` argument."""
    if not isinstance(X, Bins):
        return checked_for_wrapping(model, X, read_like(X, model._schema, "X", unknown_categories))
    check_constant_leaves(model, "a prediction from bins")
    check_no_encoder(model, "a prediction from bins")
    table = unbinned(X, model._schema)
    return enforce(cuts_for(X._matrix, model._forest.routes, np.True_, "The model")[1], table)


def checked_for_wrapping(model: Model, X: Any, table: Any) -> Any:
    """Return the `table` that was read from `X`, unless the model's thresholds show that JAX has wrapped `X`."""
    return enforce(check_wrapping(model, X, "X"), table) if may_be_wrapped(X) else table


def check_wrapping(model: Model, X: Any, name: str) -> Report:
    trees = trees_alone(model)
    routes = jax.tree.map(on_host_if_cheap, trees._forest.routes)
    columns = range(model.n_features) if model._encoder is None else model._encoder.columns
    holds_values = np.array([isinstance(column, int) for column in columns])
    holds_values[[column for column, _ in trees._schema.knots]] = False
    xp = array_module(routes)
    return check_integer_range(X, xp.where(xp.asarray(holds_values)[routes.feature], routes.threshold, 0), name)


def margins_for(model: Model, X: Any, base_margin: Any, rows: int) -> Array | None:
    """Checks a `base_margin=` argument."""
    check_base_margin(model, base_margin)
    if base_margin is not None:
        check_indexes(X=X, base_margin=base_margin)
    return read_margins(base_margin, rows, model.n_outputs)


def rounds_to_use(model: Model, n_rounds: int | Array | None) -> Any:
    """Checks an `n_rounds=` argument."""
    if n_rounds is None:
        return None
    if is_traced(n_rounds):
        if jnp.ndim(n_rounds) or not jnp.issubdtype(jnp.result_type(n_rounds), jnp.integer):
            raise TypeError(f"n_rounds must be one whole number, but is {n_rounds}")
        return jnp.asarray(n_rounds, jnp.int32)
    grown = model._sizes.rounds if is_traced(model.n_rounds) else int(np.asarray(model.n_rounds))
    return np.int32(Count(0, grown).clean("n_rounds", n_rounds))
