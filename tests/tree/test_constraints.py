"""Constraints hold on whole trees, and sampling by gradient and by feature weight reaches the fit."""

import jax
import numpy as np
import pytest
from helpers import assert_same_bits

import jboost
from jboost.objectives._registry import _BY_NAME

ROWS = 600
X = np.random.default_rng(0).uniform(-2, 2, (ROWS, 5)).astype(np.float32)
NOISE = np.random.default_rng(1).normal(0, 0.3, ROWS)
# It rises with column 0 and falls with column 1 on the whole, but not everywhere.
Y = np.float32(X[:, 0] + np.sin(4 * X[:, 0]) - X[:, 1] * (1 + X[:, 2]) + X[:, 3] * X[:, 4] + X[:, 4] + NOISE)
MONOTONE = jboost.Params(n_rounds=12, max_depth=4, monotone_constraints=(1, -1), min_child_weight=0.1)
GROUPS = [{0, 1, 2}, {2, 3}]
SAMPLED = MONOTONE.replace(
    n_rounds=60,
    interaction_constraints=[sorted(group) for group in GROUPS],
    sampling_method="gradient_based",
    feature_weights=np.ones(5),
)
SETTINGS = {
    "reg:quantileerror": {"quantile_alpha": [0.2, 0.8]},
    "reg:expectileerror": {"expectile_alpha": [0.2, 0.8]},
    "multi:softprob": {"num_class": 2},
    "multi:softmax": {"num_class": 2},
}


def assert_monotone(model):
    for feature, sign in ((0, 1), (1, -1)):
        sweep = np.repeat(X[:40, None], 200, axis=1)
        sweep[..., feature] = np.linspace(-2, 2, 200)
        margins = np.asarray(jboost.predict(model, sweep.reshape(-1, 5), output="margin")).reshape(40, 200, -1)
        steps = sign * np.diff(margins, axis=1)
        assert steps.min() >= 0 and steps.max() > 0


def paths(model):
    """The features on the way to each split, and its own."""
    for left, feature in zip(*(np.asarray(x).reshape(-1, x.shape[-1]) for x in model._forest.routes[:2])):
        above = {0: set()}
        for node in np.flatnonzero(left >= 0):
            above[left[node]] = above[left[node] + 1] = above[node] | {int(feature[node])}
            yield above[left[node]]


@pytest.mark.parametrize(
    "objective",
    [name for name, kind in _BY_NAME.items() if kind.__module__.startswith("jboost.")],
)
def test_monotone_constraints_hold_for_each_objective(objective):
    is_class = objective.startswith(("binary", "multi", "rank", "reg:logistic"))
    y = np.float32(Y > 0) if is_class else np.exp(Y / 4)
    y = {"survival:aft": np.stack([y, 2 * y], axis=1), "survival:cox": 1 / (y + 1e-3)}.get(objective, y)
    y = np.round(9 * y) if objective.endswith("binomial") else y
    params = MONOTONE.replace(objective=objective, **SETTINGS.get(objective, {}))
    assert_monotone(jboost.fit(params, X, y, qid=np.arange(ROWS) // 20 if "rank" in objective else None))


def test_paths_stay_within_their_groups():
    model = jboost.fit(SAMPLED, X, Y)
    found = list(paths(model))
    assert all(path == {4} or any(path <= group for group in GROUPS) for path in found)
    assert all(group in found for group in [*GROUPS, {4}])
    assert_monotone(model)


def test_sampling_by_gradient_keeps_the_total_weight_and_the_constraints():
    whole, sampled = jboost.fit(SAMPLED, X, Y), jboost.fit(SAMPLED.replace(subsample=0.3), X, Y)
    covers = np.asarray(sampled._forest.cover)[..., 0]
    assert covers.mean() == pytest.approx(ROWS, rel=0.05) and covers.std() > 10  # uniform sampling leaves 180
    errors = jax.tree.map(lambda y: np.mean((y - Y) ** 2), [jboost.predict(model, X) for model in (whole, sampled)])
    assert errors[0] < errors[1] < 1.3 * errors[0]
    assert_monotone(sampled)


def test_feature_weights_set_how_often_a_tree_draws_a_column():
    model = jboost.fit(SAMPLED.replace(feature_weights=[0, 0, 1, 0, 4], colsample_bytree=0.2), X, Y)
    roots = np.asarray(model._forest.routes.feature)[..., 0].ravel()
    assert set().union(*paths(model)) == {2, 4}
    assert 39 <= (roots == 4).sum() <= 57  # binomial: 48, and three deviations of 3.1
    assert_same_bits(jboost.fit(SAMPLED.replace(feature_weights=[0, 0, 1, 0, 4]), X, Y), jboost.fit(SAMPLED, X, Y))


def test_categories_have_no_order_to_constrain():
    with pytest.raises(ValueError, match="Column 1 of X has a monotone constraint, but was read as unordered"):
        jboost.fit(MONOTONE.replace(categorical_features=[1]), X.round(), Y)
