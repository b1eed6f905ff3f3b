"""The inverse links give the same predictions on NumPy as on JAX, from an objective's saved record alone."""

import json

import jax
import numpy as np
import pytest
from scipy import special

from jboost import objectives
from jboost._io.saved_objective import only_predicting, write_objective
from jboost._links import IMPORTED_LINKS, INVERSE_LINKS, saved_inverse_link
from jboost.objectives._registry import _BY_NAME, task_of

BUILT_IN = [name for name, kind in _BY_NAME.items() if kind.__module__.startswith("jboost.")]
LEVELS = [0.5, [0.1, 0.5, 0.9], np.linspace(0.1, 0.9, 9)]
PARAMETERS = {
    "multi:softprob": [{"num_class": 2}, {"num_class": 5}],
    "multi:softmax": [{"num_class": 5}],
    "reg:quantileerror": [{"quantile_alpha": levels} for levels in LEVELS],
    "reg:expectileerror": [{"expectile_alpha": levels} for levels in LEVELS],
}
CASES = [objectives.get(name, **given) for name in BUILT_IN for given in PARAMETERS.get(name, [{}])]
CASES += map(only_predicting, [*IMPORTED_LINKS, "lightgbm:huber", "reg:normal", "reg:quantileerror"])


def margins_for(outputs):
    """Ordinary margins, then ties, and then a row for each extreme value."""
    margins = np.random.default_rng(0).normal(0, 4, (64, outputs)).astype(np.float32)
    margins[48:56] = margins[48:56].round() % 2
    margins[56:, -1] = [0, 70, -70, 1e30, -1e30, np.inf, -np.inf, np.nan]
    return margins[:, 0] if outputs == 1 else margins


def link_from_file(objective, outputs):
    return saved_inverse_link(json.loads(json.dumps(write_objective(objective, outputs), default=np.ndarray.tolist)))


def test_every_built_in_objective_has_a_link():
    assert sorted(INVERSE_LINKS) == sorted(BUILT_IN)


@pytest.mark.parametrize("objective", CASES, ids=lambda objective: objective.name)
def test_numpy_agrees_with_jax(objective):
    margins = margins_for(outputs := objective._outputs or 1)
    found = link_from_file(objective, outputs)(margins)
    assert type(found) is np.ndarray
    expected = jax.jit(objective.inverse_link)(margins)
    np.testing.assert_allclose(found, expected, rtol=2e-6, atol=1e-37, strict=True)  # XLA flushes subnormal numbers


@pytest.mark.parametrize(
    ("objective", "outputs", "expected"),
    [
        (objectives.get("binary:logistic"), 1, special.expit),
        (objectives.get("multi:softprob", num_class=5), 5, lambda m: special.softmax(m, axis=1)),
        (objectives.get("multi:softmax", num_class=5), 5, lambda m: m.argmax(axis=1)),
        (objectives.get("reg:quantileerror", quantile_alpha=LEVELS[1]), 3, np.sort),
        (only_predicting("reg:quantileerror"), 3, lambda m: m),  # as XGBoost before 3.4 predicts
        (only_predicting("lightgbm:sqrt"), 1, lambda m: np.sign(m) * m**2),
        (only_predicting("lightgbm:cross_entropy_lambda"), 1, lambda m: np.log1p(np.exp(m))),
    ],
)
def test_numpy_agrees_with_the_formulas(objective, outputs, expected):
    margins = margins_for(outputs)[:56]
    np.testing.assert_allclose(link_from_file(objective, outputs)(margins), expected(np.float64(margins)), rtol=2e-6)


def test_a_users_link_is_never_taken_for_a_built_in_one():
    class Borrower(objectives.Objective):
        name = "binary:logistic"

        def inverse_link(self, margins):
            return 2 * margins

    assert link_from_file(Borrower(), 1) is None
    assert link_from_file(objectives.from_loss(lambda m, y: m * y, inverse_link=abs), 1) is None
    assert link_from_file(objectives.from_loss(lambda m, y: m * y), 1)(np.float32(-3)) == -3


def test_the_task_of_every_objective():
    tasks = dict(reg="regression", count="regression", multi="multiclass", rank="ranking")
    for name in BUILT_IN:
        prefix = name.partition(":")[0]
        users = type("Mine", (objectives.Objective,), {"name": f"{prefix}:mine"})()
        assert task_of(name) == task_of(users) == task_of(only_predicting(users.name)) == tasks.get(prefix, prefix)
    assert task_of(type("binary", (objectives.Objective,), {})()) == task_of(np.subtract) == "regression"
