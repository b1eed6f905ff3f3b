"""The whole model of `auto_fit` obeys constraints, starts from a base margin, and is judged by the given metric."""

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error

import jboost

rng = np.random.default_rng(0)
GRADES = pd.CategoricalDtype(["poor", "fair", "good"], ordered=True)
X = pd.DataFrame(
    {
        "level": rng.integers(20, size=600).astype(float),
        "0": rng.normal(size=600),  # a name that is also another column's position
        "z": rng.normal(size=600),
        "town": rng.choice(list("abcdef"), 600),
        "grade": pd.Series(rng.choice(GRADES.categories, 600), dtype=GRADES),
        "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(100, size=600), unit="D"),
    }
)
OFFSETS = rng.normal(0, 5, 600)
# The labels break every constraint, and reward the generated columns that would do so.
Y = X["level"] * (0.3 + 0.2 * X["0"]) + 2 * (X["level"] % 2) + 3 * (X["0"] > X["z"]) + X["z"] * (X["town"] < "c")
Y += 2 * (X["grade"] == "fair") + 2 * (X["when"].dt.day_of_week > 4) + OFFSETS + rng.normal(0, 0.3, 600)
MONOTONE, GROUPS = {"level": 1, "grade": -1, "when": 1}, [["level", "0"], ["0", "z"], ["grade", "when"]]
VALUES = {
    "level": np.arange(-1, 21, 0.25),
    "grade": GRADES.categories,
    "when": pd.date_range("2024-02-01", periods=30, freq="12h"),
}


@pytest.fixture(scope="module")
def model():
    options = dict(monotone_constraints=MONOTONE, interaction_constraints=GROUPS, eval_metric=["rmse", "mae"])
    return jboost.auto_fit(X, Y, base_margin=OFFSETS, effort="fast", **options)


def margins(model, rows):
    return np.asarray(jboost.predict(model, rows, base_margin=0))


@pytest.mark.parametrize("name", MONOTONE)
def test_the_model_is_monotone_on_a_grid(model, name):
    rows = pd.concat([X[:40].assign(**{name: value}) for value in VALUES[name]])
    steps = MONOTONE[name] * np.diff(margins(model, rows).reshape(-1, 40), axis=0)
    assert steps.min() >= 0 and steps.max() > 0


def test_only_the_columns_of_a_group_interact(model):
    assert any(" z" in column for member in model.report.members if member.weight for column in member.columns)
    rows, others = X[:40], X[40:80].set_index(X.index[:40])
    for pair in itertools.combinations(X, 2):
        corners = [margins(model, rows.assign(**{x: others[x] for x in own})) for own in ((), pair[:1], pair[1:], pair)]
        interaction = abs(corners[0] - corners[1] - corners[2] + corners[3]).max()
        assert (interaction > 1e-3) == (list(pair) in GROUPS), pair


def test_the_metric_scores_margins_that_include_the_base_margin(model):
    assert model.report.metric == "mae" and all(list(curves) == ["mae"] for curves in model.history.values())
    assert model.report.score == pytest.approx(mean_absolute_error(Y, model.out_of_fold), rel=1e-5)
    assert mean_absolute_error(Y, margins(model, X) + OFFSETS) < model.report.score < 2
    with pytest.raises(ValueError, match="fitted with a base_margin"):
        jboost.predict(model, X)


def test_a_member_has_the_constraints_among_its_parameters(model, tmp_path):
    jboost.save(model, tmp_path / "model.json")
    params = jboost.load(tmp_path / "model.json").report.members[0].params
    assert dict(params.monotone_constraints) == MONOTONE and list(map(list, params.interaction_constraints)) == GROUPS
