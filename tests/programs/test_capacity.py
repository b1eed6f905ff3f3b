"""Padding changes no bit and never shows. Under `jit` shapes are exact, so that is what eager calls are held to."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits, make_table

import jboost
from jboost._kernels.backend import choose_backend
from jboost._kernels.runtime.device import REFERENCE
from jboost._programs import capacity

SAMPLED = dict(n_rounds=3, subsample=0.8, colsample_bytree=0.9, colsample_bynode=0.7, min_child_weight=0.1)


def edge_rows():
    """The most that the smallest class holds."""
    return capacity.table_capacity((1, 1), choose_backend("tuned").device)[0]


def assert_as_under_jit(function):
    assert_same_bits(function(), jax.jit(function)())


@pytest.mark.parametrize(
    ("past_the_edge", "features", "categories", "params"),
    [
        (0, 32, 255, dict(max_depth=8, max_bin=256)),
        (1, 33, 257, dict(max_depth=9, max_bin=257)),
        (None, 2, 1, dict(max_depth=1, max_bin=2)),
        (0, 5, 33, dict(max_depth=0, max_leaves=64, grow_policy="lossguide", feature_weights=[1, 0, 2, 3, 4])),
        (1, 5, 32, dict(max_depth=7, max_leaves=65, grow_policy="lossguide", interaction_constraints=[[0, 1], [1, 2]])),
    ],
)
def test_both_edges_of_a_class(past_the_edge, features, categories, params):
    rows = 7 if past_the_edge is None else edge_rows() + past_the_edge
    X, y = make_table(rows=rows, features=features, categories=1000)
    X[:, 1] = np.arange(rows) % categories
    y += np.float32(np.sin(X[:, 1]))
    params = (
        SAMPLED
        | params
        | dict(objective="binary:logistic", categorical_features={1: categories}, eval_metric=["auc", "logloss"])
        | {"max_cat_to_onehot": 4}
    )

    def everything():
        model = jboost.fit(params, X, y > np.median(y), eval_set=[(X[::-1], y[::-1] > 0), (X[:3], [0, 1, 1])])
        return model, jboost.predict(model, X), jboost.shap_values(model, X[:5]), jboost.feature_importance(model)

    assert_as_under_jit(everything)


@pytest.mark.parametrize(
    "params",
    [
        dict(objective="multi:softprob", num_class=3, num_parallel_tree=2),
        dict(objective="reg:quantileerror", quantile_alpha=[0.3, 0.8], sampling_method="gradient_based"),
        dict(objective="rank:ndcg"),
        dict(objective="survival:cox"),
    ],
    ids=lambda params: params["objective"],
)
def test_objectives_that_look_across_rows_or_outputs(params):
    X, score = make_table(rows=301)
    y, qid = np.digitize(score, [-0.5, 0.5]) + (params["objective"] == "survival:cox"), np.arange(301) % 20
    assert_as_under_jit(
        lambda: jboost.fit(SAMPLED | params, X, y, qid=qid, eval_set=[jboost.EvalSet(X[:99], y[:99], qid=qid[:99])])
    )


def test_what_follows_a_sum_over_classes_rounds_alike_for_few_rows_and_many():
    rng = np.random.default_rng(0)
    margins, labels = np.float32(rng.normal(size=(9000, 3))), np.float32(rng.integers(3, size=9000))
    objective, metric = jboost.objectives.get("multi:softprob", num_class=3), jboost.metrics.get("mlogloss")

    @jax.jit
    def by_row(margins, labels):
        return objective.row_gradients(margins, labels), metric.row_scores(objective.inverse_link(margins), labels)

    many = jax.tree.map(lambda x: x[:301], by_row(margins, labels))
    assert_same_bits(by_row(margins[:301], labels[:301]), many)


def test_a_sparse_column_that_stores_every_row_has_no_missing_values():
    X, y = make_table(rows=700, categories=1000, missing=0)
    table = jboost.encode(
        pytest.importorskip("scipy.sparse").csr_array(np.where(X > [-9, 0, 0, 0, 0, 0], X + 9, 0)),
        sparse_absent="missing",
    )
    assert_as_under_jit(lambda: jboost.fit(SAMPLED | {"max_bin": 16}, table, y))


def test_cross_validate():
    X, y = make_table(rows=301)
    grid = jboost.grid(SAMPLED | dict(n_rounds=9, early_stopping_rounds=2), max_depth=[2, 4], learning_rate=[0.3, 1.5])
    assert_as_under_jit(lambda: jboost.cross_validate(grid, X, y, 3))


def test_a_fit_of_many_chunks(monkeypatch):
    monkeypatch.setattr("jboost._train.runner.run.CHUNK_SECONDS", 0)
    X, y = make_table()
    rates = jboost.PerRound(np.linspace(0.5, 0.01, 300))
    assert_as_under_jit(lambda: jboost.fit(dict(n_rounds=300, max_depth=2, learning_rate=rates), X, y, eval_set=(X, y)))


def test_a_users_functions_see_exactly_the_users_rows():
    (X, y), lengths = make_table(rows=123), set()

    def centred(preds, labels, weights):
        lengths.add((len(preds), len(labels), weights))
        return preds - labels - (preds - labels).mean(), jnp.ones_like(preds)

    def plain_mean(preds, labels, weights):
        lengths.add((len(preds), len(labels), weights))
        return ((preds - labels) ** 2).mean()

    objective = jboost.objectives.from_gradients(centred, inverse_link=lambda margins: margins - margins.mean())
    estimators = pytest.importorskip("jboost.sklearn")
    regressor = estimators.JBoostRegressor(n_estimators=5, objective=objective, eval_metric=plain_mean)
    regressor.fit(X, y, eval_set=[(X[:45], y[:45])])
    assert lengths == {(123, 123, None), (45, 45, None)}
    assert regressor.predict(X[:45]).mean() == pytest.approx(0, abs=1e-6)
    assert regressor.best_score == pytest.approx(((regressor.predict(X[:45]) - y[:45]) ** 2).mean(), rel=1e-5)


def test_a_large_array_on_a_device_is_never_copied(monkeypatch):
    X, y = make_table()
    expected = jboost.fit(SAMPLED, X, y, eval_set=(X, y))
    for name in ("SMALL_TABLE", "SMALL_ARRAY"):
        monkeypatch.setattr(f"jboost._data.binning.placement.{name}", 100)
    monkeypatch.setattr("jboost._data.binning.placement.pad_table", pytest.fail)
    assert_same_bits(jboost.fit(SAMPLED, jnp.asarray(X), jnp.asarray(y), eval_set=(jnp.asarray(X), y)), expected)


@pytest.mark.parametrize("is_native", [True, False])
def test_capacities_hold_their_sizes_and_large_ones_waste_little(is_native):
    device, rng = choose_backend("tuned").device if is_native else REFERENCE, np.random.default_rng(0)
    for rows, features in np.exp(rng.uniform(0, [18, 9], (2000, 2))).astype(int).tolist():
        its_rows, its_features = found = capacity.table_capacity((rows, features), device)
        assert its_rows >= rows and its_features >= features
        assert np.prod(found) <= max(1.27 * max(rows, 256) * (features + 3), capacity.SMALL_TABLE * is_native)
        assert rows * features < 2**27 or its_rows <= 1.032 * rows
    steps = functools.partial(capacity.round_up, steps=8)
    assert len(set(map(steps, range(2**12 + 1, 2**13 + 1)))) == 8
