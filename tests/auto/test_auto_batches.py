"""On a GPU, `auto_fit` runs a setting's folds as one batch. Each gives what it does alone, and nothing leaks."""

import numpy as np
import pytest
from helpers import assert_same_bits

import jboost
from jboost._auto import batches, search
from jboost._auto.columns import own_columns
from jboost._auto.folds import make_folds
from jboost._auto.growing import grow
from jboost._auto.task import read_task
from jboost._auto.workers import Workers
from jboost._columns.arithmetic import Arithmetic
from jboost._data.options import TableOptions
from jboost._train.runner.log import MAX_ROUNDS

ROWS = 600
RNG = np.random.default_rng(0)
X = np.float32(RNG.integers(6, size=(ROWS, 3)))  # Every fold has all values, and so the same cuts.
Y = np.float32(X[:, 0] * X[:, 1] / 5 + np.sin(X[:, 2]) + RNG.normal(size=ROWS))


def folds_of(X, y, objective=None, weights=None, folds=3, base_margin=None, given=None, **options):
    task = read_task(X, y, objective, weights, None, TableOptions(**options), base_margin, given)
    return task, *make_folds(task, folds, np.zeros(2, np.uint32))[:2]


def params_of(task, **settings):
    common = dict(max_depth=3, learning_rate=0.3, n_rounds=900, early_stopping_rounds=5)
    return jboost.Params(objective=task.objective, **common | settings)


def together(task, params, splits, columns, whole):
    return batches.grow_together(task, params, splits, columns, whole, lambda: False)


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Gives the batches that were done."""
    done = []
    monkeypatch.setattr(Workers, "is_gpu", True)
    monkeypatch.setattr(search, "grow_together", lambda *x: done.append(own := batches.grow_together(*x)) or own)
    return done


@pytest.mark.parametrize(
    ("y", "options", "rate"),
    [
        (Y, {}, 0.02),
        (np.digitize(Y, [0, 2]), dict(weights=RNG.integers(3, size=ROWS)), 0.3),
        (
            Y,
            dict(
                base_margin=X[:, 1],
                given=jboost.Params(monotone_constraints=[-1], interaction_constraints=[[0, 2], [1]]),
            ),
            0.3,
        ),
    ],
    ids=["several chunks", "classes with weights", "offsets and constraints"],
)
def test_a_batch_gives_what_each_fold_gives_alone(y, options, rate):
    task, splits, whole = folds_of(X, y, **options)
    columns, params = [(0, 1, 2), (0, 2), (1, 2, Arithmetic("-", (0, 1)))], params_of(task, learning_rate=rate)
    columns = list(map(task.constraints.allowed, columns))
    found = together(task, params, splits, columns, whole)
    rounds = {grown.rounds for grown in found}
    assert len(rounds) > 1 and (max(rounds) > MAX_ROUNDS) == (rate < 0.1)
    for grown, split, own in zip(found, splits, columns, strict=True):
        alone = grow(task, params, split, own, lambda: False, 1)
        assert (grown.rounds, grown.nodes) == (alone.rounds, alone.nodes)
        np.testing.assert_allclose(grown.curve, alone.curve, rtol=1e-5)
        np.testing.assert_allclose(grown.margins, alone.margins, atol=1e-4)
        assert grown.gains == pytest.approx(alone.gains, abs=1e-5)


def test_no_fold_sees_the_labels_that_it_holds_out():
    table, folds = np.c_[X, np.random.default_rng(1).integers(40, size=ROWS)], np.arange(ROWS) % 3
    results = []
    for y in (Y, Y + np.float32(np.random.default_rng(2).normal(size=ROWS) * (folds == 0))):
        task, splits, whole = folds_of(table, y, folds=folds, categorical_features=[2, 3])
        params = params_of(task, n_rounds=3, colsample_bytree=0.8, colsample_bynode=0.7)
        results.append(together(task, params, splits, [own_columns(task)] * 3, whole))
    (first, *others), (same, *changed) = ([grown.margins for grown in found] for found in results)
    assert_same_bits(first, same)
    assert all((a != b).any() for a, b in zip(others, changed))


def test_auto_fit_is_as_good_in_batches(as_on_a_gpu, monkeypatch):
    table = np.c_[X, np.arange(ROWS)]
    batched, again = (jboost.auto_fit(table, Y, effort="fast", categorical_features=[2, 3]) for _ in range(2))
    assert len(as_on_a_gpu) == 4 and all(as_on_a_gpu)
    assert_same_bits(batched, again)
    monkeypatch.setattr(batches, "MAX_CELLS", 0)
    alone = jboost.auto_fit(table, Y, effort="fast", categorical_features=[2, 3])
    assert as_on_a_gpu[4:] == [None, None]
    assert batched.report.score == pytest.approx(alone.report.score, rel=0.02)
    assert batched.report.score == pytest.approx(np.sqrt(np.mean((batched.out_of_fold - Y) ** 2)), rel=1e-5)


def test_a_batch_that_fails_gives_no_result():
    task, splits, whole = folds_of(X, np.exp(Y), "count:poisson")
    params = params_of(task, learning_rate=1e30, max_delta_step=1e9)
    assert together(task, params, splits, [(0, 1, 2)] * 3, whole) is None
