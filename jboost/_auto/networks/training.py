"""Trains a network for each fold with optax, as one `vmap`, on the gradients of any objective that works by row."""

import itertools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jboost._columns.networks import DenseLayer, NetworkInputs, forward, matmul
from jboost._common.arrays import AnyArray, as_single
from jboost._jax.transforms import in_batches
from jboost._kernels.backend import Backend
from jboost._numerics.draws import draw, uniform
from jboost._programs.program import Program
from jboost.objectives import Objective

EMBEDDING, HIDDEN = 4, (128, 128, 128)  # how many numbers stand for a column, and the widths of the layers
RATE, WEIGHT_DECAY, DROPOUT = 6e-3, 0.02, 0.1
GAIN_RATE = 4  # over that of the other parameters, so that useless columns fade before the network learns their noise
AVERAGED_STEPS = 100
ROWS_AT_ONCE = 2**11


class Standardization(NamedTuple):
    """What training needs to know about the inputs and the margins, so that all its own numbers are near 1."""

    input_means: AnyArray
    input_columns: AnyArray  # float32[inputs, columns]: 1 for the column of each input
    margin_means: AnyArray
    margin_spreads: AnyArray


class NetworkWeights(NamedTuple):
    """The parameters of a network that is being trained.

    A column's inputs enter by a few weighted sums, its embedding (Gorishniy et al., "On embeddings for numerical
    features in tabular deep learning", 2022).
    """

    embedding: AnyArray  # [inputs, EMBEDDING]
    gains: AnyArray  # [columns, EMBEDDING]
    layers: tuple[DenseLayer, ...]

    @classmethod
    def drawn(cls, rng: np.random.Generator, inputs: NetworkInputs, sample: np.ndarray, units: Standardization) -> Self:
        """Draw a network that begins by predicting 0. A numeric column's embedding begins as its standardised value."""
        ramps = np.maximum(inputs.highs - inputs.lows, 0).astype(np.float64)
        spreads = units.input_columns @ ((sample * ramps) @ units.input_columns).std(axis=0)
        embedding = rng.standard_normal((len(ramps), EMBEDDING)) * (inputs.lows == inputs.highs)[:, None]
        embedding[:, 0] += ramps / np.where(spreads > 0, spreads, 1)
        gains = np.ones((units.input_columns.shape[1], EMBEDDING))
        *hidden, last = itertools.pairwise((gains.size, *HIDDEN, len(units.margin_means)))
        weights = [*(rng.standard_normal(shape) / shape[0] ** 0.5 for shape in hidden), np.zeros(last)]
        return jax.tree.map(as_single, cls(embedding, gains, tuple(DenseLayer(x, 0 * x[0]) for x in weights)))

    def in_own_units(self, units: Standardization) -> tuple[DenseLayer, ...]:
        """Fold the embedding and the units into the layers. They then take inputs to margins less their means."""
        first, *middle, last = self.layers
        embedding = units.input_columns[:, :, None] * self.embedding[:, None] * self.gains[None]
        weights = matmul(embedding.reshape(len(embedding), -1), first.weights)
        first = DenseLayer(weights, first.biases - matmul(units.input_means, weights))
        last = DenseLayer(last.weights * units.margin_spreads[None], last.biases * units.margin_spreads)
        return first, *middle, last


class NetworkRows(NamedTuple):
    """Some training rows of one fold."""

    table: AnyArray
    labels: AnyArray
    weights: AnyArray | None
    base_margin: AnyArray | None


class NetworkState(NamedTuple):
    """All that changes while one network is trained."""

    weights: NetworkWeights
    average: NetworkWeights  # of the latest steps, which predicts better than any one of them
    optimizer: Any
    steps: AnyArray  # int32
    seed: AnyArray  # uint32

    @classmethod
    def first(cls, weights: NetworkWeights, seeds: np.ndarray) -> Self:
        """Make the states of a stack of networks on the host, which compiles nothing."""
        shapes = jax.eval_shape(jax.vmap(_optimizer().init), weights)
        optimizer = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        return cls(weights, weights, optimizer, np.zeros(len(seeds), np.int32), seeds)


def _optimizer() -> optax.GradientTransformation:
    def with_faster_gains(updates: NetworkWeights, _: Any) -> NetworkWeights:
        return updates._replace(gains=GAIN_RATE * updates.gains)

    return optax.chain(optax.adamw(RATE, b2=0.95, weight_decay=WEIGHT_DECAY), optax.stateless(with_faster_gains))


@Program
def train_networks(
    states: NetworkState,
    rows: NetworkRows,
    batches: Array,
    held: Array,
    inputs: NetworkInputs,
    units: Standardization,
    objective: Objective,
    *,
    backend: Backend,
) -> tuple[NetworkState, Array]:
    """Take a step for each batch of row numbers, and predict the `held` table's margins less their means.

    The first four arguments have a leading axis of folds.
    """

    def gradients(own: NetworkRows, outputs: Array) -> Array:
        start = units.margin_means[None] if own.base_margin is None else own.base_margin.reshape(outputs.shape)
        margins = (start + outputs)[:, 0] if outputs.shape[1] == 1 else start + outputs
        return objective._bind(own.labels, own.weights, None, backend)(margins, None)[0].reshape(outputs.shape)

    def of_fold(state: NetworkState, rows: NetworkRows, batches: Array, held: Array) -> tuple[NetworkState, Array]:
        some = jax.tree.map(lambda x: x[:ROWS_AT_ONCE], rows)
        at_start = gradients(some, jnp.zeros((len(some.table), len(units.margin_means)), jnp.float32))
        typical = (abs(at_start) * units.margin_spreads[None]).mean() * batches.shape[
            1
        ]  # The labels may have any scale.

        def step(state: NetworkState, batch: Array) -> tuple[NetworkState, None]:
            own, seed = jax.tree.map(lambda x: x[batch], rows), draw(state.seed, state.steps)

            def outputs_of(weights: NetworkWeights) -> Array:
                return forward(weights.in_own_units(units), inputs(own.table), lambda x, i: _dropped(x, draw(seed, i)))

            outputs, pull_back = jax.vjp(outputs_of, state.weights)
            return _updated(state, *pull_back(gradients(own, outputs) / typical)), None

        state, _ = lax.scan(step, state, batches)
        layers = state.average.in_own_units(units)
        return state, in_batches(lambda table: forward(layers, inputs(table)), held, ROWS_AT_ONCE)

    return jax.vmap(of_fold)(states, rows, batches, held)


def _dropped(activations: Array, seed: Array) -> Array:
    chances = uniform(draw(seed, lax.iota(jnp.int32, activations.size))).reshape(activations.shape)
    return jnp.where(chances < DROPOUT, 0, activations / (1 - DROPOUT))


def _updated(state: NetworkState, gradients: NetworkWeights) -> NetworkState:
    with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to the power of an integer.
        updates, optimizer = _optimizer().update(gradients, state.optimizer, state.weights)
    weights: Any = optax.apply_updates(state.weights, updates)
    share = jnp.maximum(4 / (state.steps.astype(jnp.float32) + 4), 1 / AVERAGED_STEPS)  # The first steps soon fade.
    average: Any = optax.incremental_update(weights, state.average, share)
    return NetworkState(weights, average, optimizer, state.steps + 1, state.seed)
