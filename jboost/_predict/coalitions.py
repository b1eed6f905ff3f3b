"""Shapley values from predictions alone, for models whose trees split columns that mix several of the user's.

A coalition is a set of features that take the explained row's values, while the others take a background row's. Few
features have all their coalitions tried. For more, random orders of the features are sampled, each with its reverse,
which makes the estimate exact for interactions of two (Mitchell et al., "Sampling permutations for Shapley value
estimation", 2022).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._columns.schema import Schema
from jboost._data.tables import Encoded
from jboost._jax.bounded import bounded_jit
from jboost._jax.transforms import in_batches
from jboost._kernels.backend import BackendName
from jboost._kernels.sparse import SparseRows
from jboost._model.margins import add_intercept
from jboost._model.model import Model
from jboost._predict.blocks import by_blocks
from jboost._predict.predict import predict
from jboost._tables.times import DAY

EXACT_FEATURES = 6  # whose coalitions are all tried against any background
EXACT_PREDICTIONS = 2**13  # for each row, up to which those of more features are too
TOLERANCE = 0.01  # of a standard error, over the typical change in margin that the row's strongest feature makes
MIN_ORDERS = 32  # from which a standard error is estimated
CELLS_AT_ONCE = 2**22


class Game(NamedTuple):
    """The margins of one row when only some of its features are known."""

    model: Model
    n_rounds: Array | None
    backend: BackendName
    players: np.ndarray  # the user's columns that the trees depend on
    background: Array
    row: Array

    def margins(self, coalition: Callable[[Array, Array], Array], count: int) -> Array:
        """Predict `count` coalitions against each background row, as [background rows, count, outputs].

        `coalition(background row, number)` gives bool[players].
        """
        model, schema = self.model, self.model._schema

        def of_block(cases: Array) -> Array:
            stand_in, number = jnp.divmod(cases, count)
            is_known = jnp.zeros((len(cases), model.n_features), bool)
            is_known = is_known.at[:, self.players].set(jax.vmap(coalition)(stand_in, number))
            table = Encoded(_blended(self.row, self.background[stand_in], is_known, schema), schema)
            sums = predict(model, table, output="margin", base_margin=0, n_rounds=self.n_rounds, backend=self.backend)
            return sums.reshape(len(cases), model.n_outputs)

        cases = jnp.arange(len(self.background) * count, dtype=jnp.int32)
        sums = in_batches(of_block, cases, max(CELLS_AT_ONCE // max(len(self.row), model._inner.n_features), 1))
        return sums.reshape(len(self.background), count, model.n_outputs)


class Tally(NamedTuple):
    """Running statistics of each feature's contributions, as [background rows, players, outputs]."""

    sweeps: Array  # how many orders each background row has had
    mean: Array
    squares: Array  # the sum of squared deviations from the mean


@bounded_jit(static_argnames="backend")
def values_by_coalitions(
    model: Model, n_rounds: Array | None, table: Any, base_margin: Array | None, background: Any, backend: BackendName
) -> Array:
    """Compute the result of `shap_values` against a background, for a model with an encoder."""
    model, table, base_margin, background = lax.stop_gradient((model, table, base_margin, background))
    assert model._encoder is not None
    background = background.dense(0, background.shape[0]) if isinstance(background, SparseRows) else background
    players = np.array(sorted(set().union(*model._encoder.origins(model._schema))), np.int32)
    is_cheap = len(players) <= EXACT_FEATURES or 2 ** len(players) * len(background) <= EXACT_PREDICTIONS

    def of_row(row: Array) -> Array:
        game = Game(model, n_rounds, backend, players, background, row)
        values, bias = _enumerated(game) if is_cheap else _sampled(game)
        by_feature = jnp.zeros((model.n_features + 1, model.n_outputs), jnp.float32)
        return by_feature.at[players].set(values).at[-1].set(bias).T

    values = by_blocks(lambda block: lax.map(of_row, block), table, CELLS_AT_ONCE // table.shape[1])
    values = values.at[..., -1].set(add_intercept(values[..., -1].T, model.intercept, base_margin).T)
    return values[:, 0] if model.n_outputs == 1 else values


def _enumerated(game: Game) -> tuple[Array, Array]:
    """Return the exact values as [players, outputs], and the background's mean."""
    count = len(game.players)
    members = np.arange(2**count)[:, None] >> np.arange(count) & 1
    margins = game.margins(lambda _, number: jnp.asarray(members > 0)[number], len(members))
    by_others = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    weights = (2 * members - 1) * by_others[members.sum(axis=1, keepdims=True) - members]
    gains = (margins - margins[:, :1]).mean(axis=0)
    return jnp.matmul(np.float32(weights.T), gains, precision="highest"), margins[:, 0].mean(axis=0)


def _sampled(game: Game) -> tuple[Array, Array]:
    """Estimate what `_enumerated` returns. Each sweep gives every background row an order, so the values add up."""
    count, rows = len(game.players), len(game.background)

    def sweep(tally: Tally) -> Tally:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(0), tally.sweeps), rows)
        ranks = jax.vmap(jax.random.permutation, (0, None))(keys, jnp.arange(count, dtype=jnp.int32))

        def coalition(stand_in: Array, number: Array) -> Array:
            """The features join in their order, and then leave in that order, which is to join in the reverse."""
            return (ranks[stand_in] < number) & (ranks[stand_in] >= number - count)

        margins = game.margins(coalition, 2 * count)
        steps = jnp.roll(margins, -1, axis=1) - margins
        found = jnp.take_along_axis(steps[:, :count] - steps[:, count:], ranks[..., None], axis=1) / 2
        mean = tally.mean + (found - tally.mean) / (tally.sweeps + 1).astype(jnp.float32)
        return Tally(tally.sweeps + 1, mean, tally.squares + (found - tally.mean) * (found - mean))

    def is_too_rough(tally: Tally) -> Array:
        """No variance exceeds the mean square, so this ends after about 1 / TOLERANCE² orders at the latest."""
        sweeps = tally.sweeps.astype(jnp.float32)
        variance = tally.squares.mean(axis=0) / (sweeps - 1)
        mean_square = (jnp.square(tally.mean).mean(axis=0) + variance).max(axis=0, keepdims=True)
        is_rough = (variance / (sweeps * rows) > TOLERANCE**2 * mean_square).any()
        return (tally.sweeps < max(math.ceil(MIN_ORDERS / rows), 2)) | is_rough

    zeros = jnp.zeros((rows, count, game.model.n_outputs), jnp.float32)
    tally = lax.while_loop(is_too_rough, sweep, Tally(jnp.int32(0), zeros, zeros))
    return tally.mean.mean(axis=0), game.margins(lambda *_: jnp.zeros(count, bool), 1)[:, 0].mean(axis=0)


def _blended(row: Array, stand_ins: Array, is_known: Array, schema: Schema) -> Array:
    """Take the known features from a row, and the others from background rows. A column's parts go with it."""
    owners = np.array([*range(schema.n_features), *(part.sources[0] for part in schema.parts)], np.int32)
    table = jnp.where(is_known[:, owners], row[None], stand_ins)
    for column, part in enumerate(schema.time_parts, schema.n_features):
        if len(part.sources) == 2:  # Neither row has the days between a date of one and a date of the other.
            first, second = part.sources
            is_blend = is_known[:, first] != is_known[:, second]
            table = table.at[:, column].set(jnp.where(is_blend, _days(table, first, second, schema), table[:, column]))
    return table


def _days(table: Array, first: int, second: int, schema: Schema) -> Array:
    """Compute the days between two dates of a table that has been read, from an origin near them both."""
    origin = np.float32(schema.own_values(first, [0.0])[0])

    def seconds(column: int) -> Array:
        if (knots := schema.knots.get(column)) is None:
            return table[:, column] - origin
        places, values = np.array(knots.places, np.float32), np.array(knots.values, np.float64) - float(origin)
        return jnp.interp(table[:, column], places, values.astype(np.float32), "extrapolate", "extrapolate")

    return (seconds(first) - seconds(second)) / DAY
