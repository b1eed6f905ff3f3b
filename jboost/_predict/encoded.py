"""Takes a table through a model's encoder, and what is found by encoded column back to the user's columns."""

import collections
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jboost._columns.encoder import Encoder
from jboost._columns.schema import Schema
from jboost._common.arrays import AnyArray, array_module, with_items
from jboost._data.arrays import by_row
from jboost._data.tables import Encoded
from jboost._jax.bounded import bounded_jit
from jboost._jax.host import fetch
from jboost._model.model import Model
from jboost._predict.blocks import goes_by_host, host_rows
from jboost._predict.query import Query

BLOCK_CELLS = 2**23


def through_encoder(
    function: Callable[..., Array],
    query: Query,
    finish: Callable[[AnyArray], AnyArray] = lambda result: result,
    width: int = 1,
) -> Array:
    """Calls `function(trees, X, base_margin=)`, whose result has rows first, each of about `width` numbers.

    An eager call goes by blocks, since the encoded table may be many times as wide as the user's.
    """
    model, table, margins, _, placement = query
    trees, base_margin = model._inner, None if margins is None else by_row(margins)
    if not (placement.is_eager and goes_by_host(table)):
        return finish(function(trees, encoded(query, table), base_margin=base_margin))
    table, base_margin = fetch((table, base_margin))
    step, results = max(BLOCK_CELLS // max(trees.n_features, width), 1), []
    with placement.on_device() as to_device:
        for first in range(0, max(table.shape[0], 1), step):
            rows = slice(first, first + step)
            own = None if base_margin is None else base_margin[rows]
            results.append(finish(fetch(function(trees, encoded(query, host_rows(table, rows)), base_margin=own))))
        return to_device(np.concatenate(results))


def encoded(query: Query, table: Any) -> Encoded:
    """Compute the trees' columns from a table that has been read."""
    model = query.model
    assert model._encoder is not None
    if isinstance(table, np.ndarray) and query.placement.is_eager:
        return Encoded(fetch(model._encoder)(table, model._schema), model._inner._schema)
    return Encoded(_encode(model._encoder, table, model._schema), model._inner._schema)


@bounded_jit(static_argnames="schema")
def _encode(encoder: Encoder, table: Any, schema: Schema) -> Array:
    return encoder(jax.lax.stop_gradient(table), schema)


def mixes_sources(model: Model) -> bool:
    """Tell whether the trees split any column that comes from several of the user's."""
    return model._encoder is not None and any(len(own) > 1 for own in model._encoder.origins(model._schema))


def players_of(model: Model) -> np.ndarray:
    """Name the user's column for each of the trees' columns, in a model that does not mix sources."""
    if model._encoder is None:
        return np.arange(model.n_features, dtype=np.int32)
    return np.array([source for (source,) in model._encoder.origins(model._schema)], np.int32)


def by_feature(model: Model, values: AnyArray, axes: int = 1) -> AnyArray:
    """Divide what the last axes hold for each encoded column equally among its sources. A last bias entry stays."""
    assert model._encoder is not None
    origins, xp = model._encoder.origins(model._schema), array_module(values)
    has_bias = values.shape[-1] > len(origins)
    origins += [{model.n_features}] * has_bias
    columns_of: list[list[int]] = [[] for _ in range(model.n_features + has_bias)]
    for column, features in enumerate(origins):
        for feature in features:
            columns_of[feature].append(column)
    # Features with equally many columns are summed together. A scatter's order of additions would vary on a GPU.
    features_by_count = collections.defaultdict(list)
    for feature, columns in enumerate(columns_of):
        features_by_count[len(columns)].append(feature)
    shares = np.array([1 / len(features) for features in origins], np.float32, ndmin=values.ndim)
    for _ in range(axes):
        parts, values = values * shares, xp.zeros((*values.shape[:-1], len(columns_of)), np.float32)
        for same in features_by_count.values():
            sums = parts[..., np.array([columns_of[feature] for feature in same], np.int32)].sum(axis=-1)
            values = with_items(values, np.s_[..., np.array(same, np.int32)], sums)
        values = values.swapaxes(-1, -axes)
    return values
