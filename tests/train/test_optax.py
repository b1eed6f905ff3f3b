"""Schedules and `optimizer=`. test_gradients.py checks a whole fit with both against a replay in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jboost
from jboost._config.plan import learning_rates
from jboost._train.runner.optimizer import RowOptimizer, read_optimizer

GRADS = np.random.default_rng(0).normal(size=(3, 50)).astype(np.float32)


@pytest.fixture(autouse=True)
def _as_optax_needs():
    with jax.numpy_dtype_promotion("standard"):
        yield


def test_schedules_become_tables():
    schedules = [optax.linear_schedule(0.4, 0.1, 3), lambda round: 0.5**round, lambda round: 0.2]
    found = [learning_rates(jboost.Params(n_rounds=4, eta=schedule), 0) for schedule in schedules]
    np.testing.assert_allclose(found, [[0.4, 0.3, 0.2, 0.1], [1, 0.5, 0.25, 0.125], [0.2] * 4], rtol=1e-6)
    np.testing.assert_allclose(learning_rates(jboost.Params(n_rounds=2, eta=schedules[1]), 2), [0.25, 0.125], rtol=1e-6)


@pytest.mark.parametrize(
    ("transformation", "expected"),
    [
        (optax.clip(0.5), np.clip(GRADS, -0.5, 0.5)),
        (optax.trace(1.0), np.cumsum(GRADS, axis=0)),
        (optax.sgd(1.0, momentum=1.0), np.cumsum(GRADS, axis=0)),
        (optax.sgd(optax.linear_schedule(0.0, 2.0, 2)), GRADS * np.arange(3)[:, None]),
        (optax.adam(0.1, b1=0, b2=0), 0.1 * np.sign(GRADS)),
    ],
    ids=["clip", "momentum", "sgd", "warm-up", "adam"],
)
def test_trees_descend_whether_a_transformation_gives_gradients_or_steps(transformation, expected):
    margins = jnp.zeros(50)
    first = RowOptimizer(transformation.init(margins), jnp.float32(0), read_optimizer(transformation, 50, 1))
    _, found = jax.lax.scan(lambda optimizer, grad: optimizer.apply(grad, margins)[::-1], first, GRADS)
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
