"""Reads the arguments that all functions which apply a model to a table have in common."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._base.settings import Count, as_float32
from jboost._common.arrays import AnyArray, array_module
from jboost._data.arrays import read_margins
from jboost._data.binning.bins import Bins
from jboost._data.binning.unbinning import cuts_for, unbinned
from jboost._data.precision import check_integer_range, may_be_wrapped
from jboost._data.tables import UnknownCategories, arrays_among, read_like
from jboost._jax.checks import Report, enforce
from jboost._jax.host import on_host_if_cheap
from jboost._jax.transforms import is_traced
from jboost._kernels.backend import BackendName
from jboost._model.model import (
    Model,
    check_base_margin,
    check_constant_leaves,
    check_no_encoder,
    read_model,
    trees_alone,
)
from jboost._programs.placement import Placement
from jboost._tables.frames import check_indexes
from jboost.objectives._base import Objective


class Query(NamedTuple):
    """A model, and the rows that it is to be applied to."""

    model: Model
    table: Any  # as it has been read
    base_margin: AnyArray | None  # [outputs, rows]
    n_rounds: AnyArray | None  # int32, or None for the rounds up to the best
    placement: Placement

    @classmethod
    def read(
        cls,
        model: Any,
        X: Any,
        base_margin: Any,
        n_rounds: Any,
        backend: BackendName,
        unknown_categories: UnknownCategories = "missing",
        needs_margins: bool = True,
    ) -> Self:
        model, margins = read_model(model), None
        table = table_for(model, X, unknown_categories)
        if needs_margins:
            check_base_margin(model, base_margin)
        if needs_margins and base_margin is not None:
            check_indexes(X=X, base_margin=base_margin)
            margins = read_margins(base_margin, table.shape[0], model.n_outputs)
        rounds, inputs = rounds_to_use(model, n_rounds), (arrays_among(X, base_margin), table, model._forest.values)
        return cls(model, table, margins, rounds, Placement.of_model(backend, inputs, (model, margins, rounds)))

    def link(self) -> Objective:
        """Return the model's objective, marked with what a user's link does now to margins of this shape."""
        shape = (self.table.shape[0], self.model.n_outputs)[: 1 + (self.model.n_outputs > 1)]
        return as_float32(self.model.objective)._link_as_now(jax.ShapeDtypeStruct(shape, np.float32))


def rounds_to_use(model: Model, n_rounds: int | Array | None) -> Any:
    """Check an `n_rounds=` argument."""
    if n_rounds is None:
        return None
    if is_traced(n_rounds):
        if jnp.ndim(n_rounds) or not jnp.issubdtype(jnp.result_type(n_rounds), jnp.integer):
            raise TypeError(f"n_rounds must be one whole number, but is {n_rounds}")
        return jnp.asarray(n_rounds, jnp.int32)
    grown = model._sizes.rounds if is_traced(model.n_rounds) else int(np.asarray(model.n_rounds))
    return np.int32(Count(0, grown).clean("n_rounds", n_rounds))


def table_for(model: Model, X: Any, unknown_categories: UnknownCategories = "missing") -> Any:
    """Read an `X=` argument."""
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
    holds_values[list(trees._schema.knots)] = False
    xp = array_module(routes)
    return check_integer_range(X, xp.where(xp.asarray(holds_values)[routes.feature], routes.threshold, 0), name)
