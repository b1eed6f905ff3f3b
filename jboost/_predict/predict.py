"""`predict`."""

import dataclasses
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._data.arrays import by_row, read_margins
from jboost._data.tables import read_like
from jboost._errors import check_choice
from jboost._kernels import Backend, BackendName, choose_backend
from jboost._meshes import ignoring_current_mesh
from jboost._model import Model, check_model
from jboost._predict.shards import in_shards_of
from jboost._predict.walk import find_leaves, safe_trees, sum_leaves
from jboost._settings import Count
from jboost._transforms import is_traced


@ignoring_current_mesh
def predict(
    model: Model,
    X: Any,
    *,
    output: Literal["value", "margin", "leaf"] = "value",
    base_margin: Any = None,
    n_rounds: int | Array | None = None,
    backend: BackendName = "auto",
) -> Array:
    """Predicts from a fitted model.

    Args:
        model: From `fit`.
        X: `[rows, features]`. If its rows are sharded, so are the predictions.
        output: "value" is the objective's prediction, such as a probability, and "margin" is the sum before the
            link. "leaf" is the node that each row reaches in each tree, ordered by round, output and parallel tree.
        base_margin: Takes the place of the intercept, in the shape of the margins.
        n_rounds: Use only the first rounds. By default, those up to `model.best_round`.
        backend: As for `fit`.

    Returns:
        `[rows]` for one output and `[rows, outputs]` for several, or int32 `[rows, trees]` of leaves.
    """
    check_choice("output", output, ("value", "margin", "leaf"))
    check_model(model)
    table = read_like(X, model._schema)
    margins = read_margins(base_margin, table.shape[0], model.n_outputs)
    rounds = rounds_to_use(model, n_rounds)
    chosen = dataclasses.replace(choose_backend(backend, table, model.leaf_values), elsewhere=True)
    if output == "leaf":
        # A traced count cannot set a shape. The trees beyond it give -1.
        rounds = model.best_round + 1 if rounds is None else rounds
        return in_shards_of(X, _leaves, None if is_traced(rounds) else int(rounds), chosen)(model, table, None, rounds)
    return in_shards_of(X, _predict, output, chosen)(model, table, margins, rounds)


def rounds_to_use(model: Model, n_rounds: int | Array | None) -> Any:
    """Checks an `n_rounds=` argument."""
    if n_rounds is None:
        return None
    if is_traced(n_rounds):
        if jnp.ndim(n_rounds) or not jnp.issubdtype(jnp.result_type(n_rounds), jnp.integer):
            raise TypeError(f"n_rounds must be one whole number, but is {n_rounds}")
        return jnp.asarray(n_rounds, jnp.int32)
    grown = len(model.leaf_values) if is_traced(model.n_rounds) else int(np.asarray(model.n_rounds))
    return np.int32(Count(0, grown).clean("n_rounds", n_rounds))


def with_start(sums: Array, intercept: Array, base_margin: Array | None) -> Array:
    """Margins [outputs, rows] from the trees' sums. The start is added last, so that it cannot swamp small leaves."""
    return sums + (intercept[:, None] if base_margin is None else base_margin)


@functools.partial(jax.jit, static_argnames=("output", "backend"))
def _predict(
    model: Model, table: Array, base_margin: Array | None, n_rounds: Array | None, output: str, backend: Backend
) -> Array:
    with jax.named_scope("predict"):
        rounds = model.best_round + 1 if n_rounds is None else n_rounds
        sums = sum_leaves(backend, table, model._forest.routes, model.leaf_values, rounds)
        if n_rounds is not None:  # a traced count that the model does not have
            sums *= jnp.where((n_rounds < 0) | (n_rounds > model.n_rounds), jnp.float32(jnp.nan), jnp.float32(1))
        margins = by_row(with_start(sums, model.intercept, base_margin))
        return margins if output == "margin" else model.objective.inverse_link(margins)


@functools.partial(jax.jit, static_argnames=("width", "backend"))
def _leaves(model: Model, table: Array, _: None, n_rounds: Array, width: int | None, backend: Backend) -> Array:
    routes = jax.tree.map(lambda x: x[:width], safe_trees(model)[0])
    leaves = find_leaves(backend, table, routes).astype(jnp.int32)
    used = jnp.arange(len(leaves), dtype=jnp.int32) < n_rounds
    return jnp.where(used[:, None, None, None], leaves, -1).reshape(np.prod(leaves.shape[:3]), table.shape[0]).T
