"""The arguments of `fit`, read into what the compiled code takes."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jboost._data.bins import Bins
from jboost._data.sources import devices_for, open_source
from jboost._kernels import Backend, BackendName, choose_backend
from jboost._meshes import uncommitted
from jboost._model import Model, check_model
from jboost._params import OBJECTIVE_SETTINGS, Params, as_params
from jboost._processes import Processes
from jboost._settings import PerRound, as_float32, capacity_of
from jboost._train.data import Targets, read_targets
from jboost._train.evaluation import Evaluation, read_eval_sets
from jboost._transforms import is_traced, pytree, static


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
    mesh: Mesh | None,
    backend: BackendName,
) -> Problem:
    """Checks shapes and types, and bins `X` unless it is binned."""
    devices = devices_for(X, mesh)
    with (processes := Processes(devices.mesh)).failing_together():
        params = as_params(params)
        params._check_single()
        if init_model is not None:
            check_model(init_model)
        if devices.mesh is not None:
            key, init_model = uncommitted((key, init_model))
        like, objective = None if init_model is None else init_model._schema, params._objective()
        source = open_source(X, params, devices, like, sample_weight)
        targets = read_targets(objective, source.layout, y, sample_weight, base_margin, qid)
        sets = read_eval_sets(eval_set, source.schema, objective, targets)
        params, key = for_compilation(params, key, 0 if init_model is None else init_model.n_rounds)
        chosen = choose_backend(backend, devices.mesh, source.arrays, targets, params, key, init_model)
        if processes.several:
            processes.check_same(digest((params, key, init_model)), "params, key and init_model")
    data = Data(source.to_bins(targets.weights, chosen), targets, sets)
    return Problem(params, data, key, init_model, None if init_model is None else source.values, chosen)


def digest(tree: Any) -> str:
    """A short text that is the same for equal settings in any process. Of a tracer only the place counts."""
    leaves, structure = jax.tree.flatten(tree)
    hashed = hashlib.sha256(re.sub(r" at 0x\w+", "", str(structure)).encode())
    for leaf in leaves:
        hashed.update(b"" if is_traced(leaf) else np.asarray(leaf).tobytes())
    return hashed.hexdigest()[:16]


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
