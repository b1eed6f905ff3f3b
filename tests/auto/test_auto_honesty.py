"""The score and the intervals of `auto_fit` hold for new rows, and a small change in a number moves little."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import log_loss, root_mean_squared_error

import jboost
from jboost._auto import folds
from jboost._auto.calibration import shifted
from jboost._auto.task import AutoOptions, read_task
from jboost._auto.thresholds import _midway

KEY = np.zeros(2, np.uint32)


def task_of(X, y, groups=None, weights=None):
    return read_task(X, y, None, weights, groups, AutoOptions())


def oversampled(rng, X):
    y = (rng.random(len(X)) < 0.1).astype(int)
    rows = np.r_[np.arange(len(X)), rng.choice(np.flatnonzero(y), len(X))]
    return X[rows], y[rows], rows


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_copies_stay_in_one_fold_and_classes_in_proportion(form):
    rng = np.random.default_rng(0)
    X, y, rows = oversampled(rng, np.where(rng.random((300, 8)) < 0.1, np.nan, rng.normal(size=(300, 8))))
    task = task_of(form(X), y)
    np.testing.assert_array_equal(task.originals, rows)
    splits = folds.make_folds(task, None, KEY).splits
    assert sorted(np.concatenate([split.held for split in splits])) == list(range(600))
    assert all(not set(rows[split.held]) & set(rows[split.train]) for split in splits)
    assert np.ptp([y[np.unique(rows[split.held])].sum() for split in splits]) <= 1


def test_an_oversampled_class_does_not_flatter_the_score():
    rng = np.random.default_rng(0)
    X, y, _ = oversampled(rng, np.c_[rng.normal(size=(300, 2)), rng.integers(60, size=300)])
    model = jboost.auto_fit(X, y, effort="fast", categorical_features=[2])
    new, labels = np.c_[rng.normal(size=(2000, 2)), rng.integers(60, size=2000)], rng.permutation(2000) % 2
    assert model.report.copies == 300
    assert model.report.score == pytest.approx(log_loss(labels, np.asarray(jboost.predict(model, new))), rel=0.25)


@pytest.mark.parametrize(
    ("kinds", "columns", "noise"), [(30, 1, 1), (200, 1, 0), (30, 5, 0), (400, 5, 1), (2000, 5, 1)]
)
def test_rows_that_are_equal_by_chance_are_no_copies(kinds, columns, noise):
    rng = np.random.default_rng(0)
    kind = rng.integers(kinds, size=1000)
    X = rng.normal(size=(kinds, columns))[kind]  # Each column tells the others.
    assert task_of(X, X[:, 0] + noise * rng.normal(size=1000) > 0).originals is None


def test_independent_columns_of_few_values_give_no_copies():
    X = np.random.default_rng(0).integers(4, size=(1000, 5))
    assert task_of(X, X.sum(axis=1) / 2).originals is None


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("groups", [None, np.arange(300) // 7])
def test_rows_in_order_of_a_date_train_only_on_the_past(step, groups):
    days = pd.Series(pd.date_range("2020-01-01", periods=100).repeat(3)[::step]).mask(np.arange(300) == 250)
    chosen = folds.make_folds(task_of(days.to_frame("day"), np.arange(300.0), groups), None, KEY)
    assert chosen.date_column == 0 and len(chosen.splits) == 5 and len(chosen.whole.train) == 300
    for split in chosen.splits:
        assert days[split.train].max() < days[split.held].min() and 250 not in (*split.train, *split.held)
        assert groups is None or not set(groups[split.train]) & set(groups[split.held])


def test_other_rows_and_given_folds_ignore_time():
    X, y = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=300)}), np.arange(300.0)
    assert folds.make_folds(task_of(X, y), 5, KEY).date_column is None
    for task in (
        task_of(X.sample(300, random_state=0), y),
        task_of(X.loc[[0] * 300], y),
        task_of(X, y, y.astype(int) % 9),
    ):
        assert folds.make_folds(task, None, KEY).date_column is None


def test_the_score_of_a_trend_is_near_that_of_later_rows():
    X = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=330), "x": np.random.default_rng(0).normal(size=330)})
    y = np.arange(330) / 5 + X["x"].to_numpy()
    model = jboost.auto_fit(X[:300], y[:300], effort="fast")
    assert model.report.ordered_by == "day" and "5 folds in order of 'day'" in str(model.report)
    later = root_mean_squared_error(y[300:], np.asarray(jboost.predict(model, X[300:])))
    assert model.report.score == pytest.approx(later, rel=0.4)


def test_quantiles_cover_new_rows_as_they_should_with_weights_and_a_base_margin():
    rng, alphas = np.random.default_rng(0), [0.05, 0.95]
    X, offsets, weights = rng.uniform(size=(6000, 8)), rng.normal(size=(6000, 1)), rng.integers(1, 3, 6000)
    y = offsets[:, 0] + 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 10 * X[:, 3] - 10 + weights * rng.normal(size=6000)
    objective, margins = jboost.objectives.get("reg:quantileerror", quantile_alpha=alphas), offsets.repeat(2, axis=1)
    by_row = dict(sample_weight=weights[:1000], base_margin=margins[:1000])
    model = jboost.auto_fit(X[:1000], y[:1000], objective=objective, effort="fast", **by_row)
    held_out = np.average(y[:1000, None] <= np.asarray(model.out_of_fold), axis=0, weights=weights[:1000])
    quantiles = np.asarray(jboost.predict(model, X[1000:], base_margin=margins[1000:]))
    new = np.average(y[1000:, None] <= quantiles, axis=0, weights=weights[1000:])
    assert held_out == pytest.approx(alphas, abs=0.005)
    assert new == pytest.approx(alphas, abs=0.02) and new[1] - new[0] == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    "params", [{}, {"num_parallel_tree": 2}, {"multi_strategy": "multi_output_tree"}, {"linear_tree": True}]
)
def test_a_shift_reaches_every_row_and_output(params):
    X, shifts = np.random.default_rng(0).normal(size=(50, 2)), np.float32([1, -2])
    model = jboost.fit({"n_rounds": 2, "max_depth": 2} | params, X, X)
    compact = dataclasses.replace(model, _forest=jax.device_get(model._forest).compact(2))
    moved = np.asarray(jboost.predict(shifted(compact, shifts), X)) - np.asarray(jboost.predict(model, X))
    np.testing.assert_allclose(moved, np.tile(shifts, (50, 1)), atol=1e-5)


def test_intervals_cover_new_rows_as_they_do_out_of_fold():
    rng, normal = np.random.default_rng(0), jboost.objectives.distribution("normal")
    X = rng.uniform(size=(6000, 8))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + rng.normal(size=6000)
    model = jboost.auto_fit(X[:1000], y[:1000], objective=normal, effort="fast")

    def coverage(parameters, labels):
        lower, upper = np.asarray(normal.quantile(parameters, [0.05, 0.95])).T
        return np.mean((lower <= labels) & (labels <= upper))

    new = coverage(jboost.predict(model, X[1000:]), y[1000:])
    assert new == pytest.approx(coverage(model.out_of_fold, y[:1000]), abs=0.03)
    assert model.report.members[0].params.objective == "distribution:normal"


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_number_is_predicted_as_the_nearest_of_training(form):
    rng = np.random.default_rng(0)
    lag, whole = rng.integers(15, size=(300, 1)).astype(float), np.arange(15.0)[:, None]
    model = jboost.auto_fit(form(lag), lag[:, 0] + rng.normal(size=300), effort="fast")
    expected = np.asarray(jboost.predict(model, whole))
    assert np.ptp(expected) > 10
    for change in -0.49, -0.01, 0.01, 0.49:
        np.testing.assert_array_equal(jboost.predict(model, whole + change), expected)


def test_a_midway_threshold_keeps_every_training_value_on_its_side():
    values = np.float32([-3e38, -1, 0, 1.2e-38, 1, np.nextafter(np.float32(1), 2), 2, 3e38, 3.4e38])
    thresholds = np.r_[values, np.float32([-np.inf, 1.7, np.inf])]
    moved = _midway(thresholds, values)
    np.testing.assert_array_equal(values[:, None] < moved, values[:, None] < thresholds)
    assert moved[2] == -0.5 and moved[-2] == pytest.approx(1.5)
