"""Records what a user's functions do, so that a checkpoint can tell when one has changed but kept its name."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._data.arrays import by_row
from jboost._jax.host import fetch
from jboost._kernels.backend import Backend
from jboost._programs.keys import SOURCES_DIGEST
from jboost._train.checkpoints.fingerprint import fingerprint
from jboost._train.runner.state import Training
from jboost._train.targets import Targets

KEPT_ROWS = 256


def record_behaviour(training: Training, optimizer: Any, rates: Any) -> dict[str, Any]:
    """Record each user function's results for some made-up margins, and a digest of the program that it traces to.

    The digest misses no change in JAX code, but can be compared only under the same versions.
    """
    record: dict[str, Any] = {"results/learning_rate": np.asarray(rates)}
    for name, function, targets in _functions(training, optimizer):
        rows = _gathered(targets, training.intercept)
        program = jax.make_jaxpr(function)(*rows)
        constants = [np.asarray(x) for x in program.consts if x.dtype.kind in "biuf"]
        record[f"program/{name}"] = fingerprint(str(program), constants)
        results = jax.tree.leaves(fetch(jax.jit(function)(*rows)))
        record[f"results/{name}"] = np.concatenate([np.ravel(np.atleast_1d(x)[:KEPT_ROWS]) for x in results])
    return record | {"versions": np.array(f"{jax.__version__} {SOURCES_DIGEST}")}


def changed_functions(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    def is_same(key: str) -> bool:
        if key.startswith("program/"):
            return str(old.get("versions")) != str(new["versions"]) or str(old.get(key)) == str(new[key])
        if key not in old or old[key].shape != new[key].shape:
            return False
        typical = np.median(np.abs(np.nan_to_num(new[key])))
        return np.allclose(old[key], new[key], rtol=1e-4, atol=1e-5 * typical, equal_nan=True)

    return sorted({key.partition("/")[2] for key in new if "/" in key and not is_same(key)})


def _functions(training: Training, optimizer: Any) -> Iterator[tuple[str, Callable[..., Any], Targets]]:
    objective, metrics = training.config.objective, training.config.metrics

    def gradients(margins: Array, labels: Array, weights: Array | None, qid: Array | None) -> Any:
        return objective._bind(labels, weights, qid, Backend())(margins, None), objective.inverse_link(margins)

    def scores(margins: Array, labels: Array, weights: Array | None, qid: Array | None) -> Any:
        return [metric._bind_margins(objective, labels, weights, qid, Backend())(margins) for metric in own_metrics]

    def updates(margins: Array, *_: Any) -> Any:
        first, state = optimizer.update(margins, optimizer.init(margins), margins)
        return first, optimizer.update(30 * jnp.cos(margins), state, margins)[0]

    own_metrics = [metric for metric in metrics if metric._is_users]
    if objective._is_users:
        yield "objective", gradients, training.targets
    if own_metrics:
        yield "eval_metric", scores, training.sets[-1].targets
    if optimizer is not None:
        yield "optimizer", updates, training.targets


def _gathered(targets: Targets, intercept: Array) -> tuple[Any, ...]:
    """Make up margins around the intercept, and bring the real rows' labels, weights and queries to the host."""
    count = targets.layout.rows if targets.n_rows is None else int(targets.n_rows)
    arrays = (targets.labels, targets.weights, targets.qid)
    if targets.layout.mesh is not None:
        arrays = jax.jit(targets.layout.gather)(arrays)
    first = fetch(intercept)[:, None]
    waves = (np.arange(len(first) * count) * 37 % 101 / 25 - 2).astype(np.float32).reshape(len(first), count)
    return by_row(first + waves), *jax.tree.map(lambda x: x[:count], fetch(arrays))
