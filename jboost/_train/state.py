"""What changes from round to round, and how it begins."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._data.bins import Bins
from jboost._errors import OnError, Report, require
from jboost._kernels import Backend
from jboost._model import Forest, Model
from jboost._params import Params
from jboost._settings import PerRound, as_float32, capacity_of, value_of
from jboost._train.data import Targets
from jboost._transforms import pytree, static
from jboost._tree.rules import Capacity


@pytree
class State:
    """Boosting between two rounds, from `init` or `step`. It holds no data, and can be the carry of a `lax.scan`.

    Attributes:
        model: The trees so far.
    """

    model: Model
    _params: Params
    _sums: Array  # float32[outputs, rows]: what the trees add to each training margin
    _key: Array  # uint32[2]
    _last_round: Array  # int32: the number of rounds to reach
    _failed_round: Array  # int32: where gradients or leaves stopped being finite, or -1
    _has_base_margin: bool = static()
    _backend: Backend = static()
    _on_error: OnError = static()

    @property
    def _live(self) -> Array:
        return (self.model.n_rounds < self._last_round) & (self._failed_round < 0)

    def _report(self) -> Report:
        message = (
            "Gradients or leaf values became NaN or infinite in round {value}. Check the objective, or lower "
            "learning_rate, or set max_delta_step."
        )
        return require(self._failed_round < 0, self._failed_round, message)


def for_compilation(params: Params, key: Array | None) -> tuple[Params, Array]:
    """Takes out of the parameters whatever would make equal programs look different: the seed and a schedule."""
    values, rounds = params._values(), capacity_of(params.n_rounds)
    if callable(schedule := params.learning_rate):
        rates = jax.vmap(lambda round: jnp.asarray(schedule(round), jnp.float32))(jnp.arange(rounds, dtype=jnp.int32))
        values["learning_rate"] = PerRound(rates)
    if isinstance(rate := values["learning_rate"], PerRound) and jnp.shape(rate.values) != (rounds,):
        raise ValueError(
            f"learning_rate must give one number for each of {rounds} rounds, but has shape {jnp.shape(rate.values)}"
        )
    cleaned = object.__new__(Params)
    vars(cleaned).update(values, seed=0)
    return as_float32(cleaned), _key_words(params.seed, key)


def _key_words(seed: Any, key: Any) -> Any:
    if key is None:
        if isinstance(seed, int):
            return np.array([0, seed % 2**32], np.uint32)  # as jax.random.key(seed)
        if jnp.ndim(seed.value):
            raise ValueError("seed must be one number in a single fit, but has several. Fit them with jax.vmap.")
        return jnp.stack([jnp.uint32(0), seed.value.astype(jnp.uint32)])
    typed = isinstance(key, jax.Array) and jnp.issubdtype(key.dtype, jax.dtypes.prng_key)
    if not (key.shape == () if typed else np.shape(key) == (2,) and getattr(key, "dtype", None) == np.uint32):
        raise TypeError(f"key must be one key from jax.random.key, but is {key!r}")
    words = jax.random.key_data(key) if typed else key
    return words if words.shape == (2,) else jax.random.bits(key, (2,), jnp.uint32)


@functools.partial(jax.jit, static_argnames=("backend", "on_error"))
def first_state(
    params: Params, bins: Bins, targets: Targets, key: Array, backend: Backend, on_error: OnError
) -> tuple[State, Report]:
    report = params._report()
    params = jax.lax.optimization_barrier(params)  # a constant would be folded, and round differently
    objective, n_rows = params._objective(), bins.shape[0]
    outputs = objective.n_outputs(targets.labels.shape)
    report += objective._report() + targets.report(objective)
    intercept, intercept_report = _intercept(params, targets, outputs)
    shape = (capacity_of(params.n_rounds), outputs, params.num_parallel_tree, Capacity.of(params, n_rows).nodes)
    model = Model(
        leaf_values=jnp.zeros(shape, jnp.float32),
        intercept=intercept,
        n_rounds=jnp.int32(0),
        best_round=jnp.int32(-1),
        history={},
        objective=objective,
        _forest=Forest.empty(shape),
        _schema=bins._schema,
    )
    state = State(
        model=model,
        _params=params,
        _sums=jnp.zeros((outputs, n_rows), jnp.float32),
        _key=key,
        _last_round=value_of(params.n_rounds),
        _failed_round=jnp.int32(-1),
        _has_base_margin=targets.base_margin is not None,
        _backend=backend,
        _on_error=on_error,
    )
    return state, report + intercept_report


def _intercept(params: Params, targets: Targets, outputs: int) -> tuple[Array, Report]:
    objective, score = params._objective(), params.base_score
    if targets.base_margin is not None:
        return jnp.zeros(outputs, jnp.float32), Report()
    if score is None:
        return jnp.broadcast_to(objective.intercept(targets.labels, targets.weights), (outputs,)), Report()
    if jnp.shape(score) not in ((), (1,), (outputs,)):
        raise ValueError(
            f"base_score has shape {jnp.shape(score)}, but must be one number, or one for each of {outputs} outputs"
        )
    scores = jnp.broadcast_to(score, (outputs,))
    intercept = objective.link(scores)
    message = f"base_score must be a prediction that {objective.name} can make, but is {{value}}"
    return intercept, require(jnp.isfinite(intercept), scores, message)
