"""The arguments of `fit`, read into what the compiled code takes."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._data.bins import Bins, read_or_take_bins
from jboost._kernels import Backend, BackendName, choose_backend
from jboost._model import Model, check_model
from jboost._params import OBJECTIVE_SETTINGS, Params, as_params
from jboost._settings import PerRound, as_float32, capacity_of
from jboost._train.data import Targets, read_targets
from jboost._train.evaluation import Evaluation, read_eval_sets
from jboost._transforms import pytree, static


@pytree
class Data:
    """What every round reads and none changes."""

    bins: Bins
    targets: Targets
    sets: tuple[Evaluation, ...]


@pytree
class Problem:
    params: Params
    data: Data
    key: Array  # uint32[2]
    init_model: Model | None
    table: Any  # the training table, where init_model must be applied to it
    backend: Backend = static()


def read_problem(
    params: Params | Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    sample_weight: Any,
    base_margin: Any,
    qid: Any,
    eval_set: Any,
    key: Array | None,
    init_model: Model | None,
    backend: BackendName,
) -> Problem:
    """Checks shapes and types, and bins `X` unless it is binned."""
    params = as_params(params)
    params._check_single()
    if init_model is not None:
        check_model(init_model)
    table, to_bins = read_or_take_bins(X, params, like=None if init_model is None else init_model._schema)
    objective = params._objective()
    targets = read_targets(objective, table.shape[0], y, sample_weight, base_margin, qid)
    params, key = for_compilation(params, key, 0 if init_model is None else init_model.n_rounds)
    chosen = choose_backend(backend, table, targets, params, key, init_model)
    bins = to_bins(targets.weights, chosen)
    data = Data(bins, targets, read_eval_sets(eval_set, bins._schema, objective, targets))
    return Problem(
        params, data, key, init_model, None if init_model is None or isinstance(table, Bins) else table, chosen
    )


def for_compilation(params: Params, key: Array | None, first_round: Array | int = 0) -> tuple[Params, Array]:
    """Takes out of the parameters whatever would make equal programs look different, such as the seed."""
    values, rounds = params._values(), capacity_of(params.n_rounds)
    if callable(schedule := params.learning_rate):
        rate_in = jax.vmap(lambda round: jnp.asarray(schedule(round), jnp.float32))
        values["learning_rate"] = PerRound(rate_in(first_round + jnp.arange(rounds, dtype=jnp.int32)))
    if isinstance(rate := values["learning_rate"], PerRound) and (shape := jnp.shape(rate.values)) != (rounds,):
        raise ValueError(f"learning_rate must give one number for each of {rounds} rounds, but has shape {shape}")
    objective = params._objective()
    values |= dict.fromkeys(OBJECTIVE_SETTINGS) | {"objective": objective, "seed": 0}
    if "max_delta_step" in objective._fields():
        values["max_delta_step"] = None
    elif params.max_delta_step is None:
        values["max_delta_step"] = 0.0
    return as_float32(Params._unchecked(values)), _key_words(params.seed, key)


def _key_words(seed: Any, key: Any) -> Any:
    if key is None:
        if isinstance(seed, int):
            return np.array([0, seed % 2**32], np.uint32)  # as jax.random.key(seed)
        return jnp.stack([jnp.uint32(0), seed.value.astype(jnp.uint32)])
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not (key.shape == () if typed else np.shape(key) == (2,) and getattr(key, "dtype", None) == np.uint32):
        raise TypeError(f"key must be one key from jax.random.key, but is {key!r}")
    words = jax.random.key_data(key) if typed else key
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)
