"""Fits that would give a wrong model without a word give the right one, or an error that names the cause."""

import collections
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import EXACT, assert_predicts, assert_same_bits, make_table

import jboost

X, Y = make_table()
SMALL = dict(n_rounds=6, max_depth=2)
TRAIN, HELD_OUT = (X[:300], Y[:300]), (X[300:], -Y[300:])


def by_steps(params, X, y, **options):
    state = jboost.init(params, bins := jboost.bin_features(X), y, **options)
    for _ in range(params["n_rounds"]):
        state, _ = jboost.step(state, bins, y, **options)
    return state.model


def under_jit(params, X, y, **options):
    return jax.block_until_ready(jax.jit(lambda y: jboost.fit(params, X, y, **options))(y))


def test_a_model_fitted_with_a_base_margin_needs_one(tmp_path):
    model = jboost.fit(SMALL, X, Y, base_margin=np.full(len(Y), 3.0))
    jboost.save(model, tmp_path / "model.json")
    for stored in jboost.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model)), model.replace(best_round=2):
        for call in jboost.predict, jax.jit(jboost.predict), jboost.shap_values:
            with pytest.raises(ValueError, match="base_margin=0 to ask for none"):
                call(stored, X)
    with pytest.raises(ValueError, match="init_model was fitted with a base_margin"):
        jboost.fit(SMALL, X, Y, init_model=model)
    assert_predicts(model, X, jboost.predict(model, X, base_margin=np.full(len(Y), 3)) - 3, base_margin=0)
    assert jboost.predict(model, X, output="leaf").shape == (len(Y), 6)


def test_early_stopping_watches_one_set_under_every_transformation():
    def best_round(rate, sets):
        return jboost.fit(SMALL | dict(early_stopping_rounds=2, eta=rate), *TRAIN, eval_set=sets).best_round

    for sets in {"train": TRAIN, "test": HELD_OUT}, collections.OrderedDict(b=TRAIN, a=HELD_OUT):
        assert best_round(0.3, sets) == jax.jit(best_round)(0.3, sets) == 0
    with pytest.raises(ValueError, match=r"eval_set.*sort the keys"):
        jax.vmap(best_round, (0, None))(jnp.ones(2), {"b": TRAIN, "a": HELD_OUT})
    with pytest.raises(ValueError, match="would be 'valid' under jit"):
        best_round(0.3, {"valid": HELD_OUT, "train": TRAIN})
    for function in best_round, jax.jit(best_round):
        with pytest.raises(Exception, match="validation_1 holds the training rows"):
            int(function(0.3, [HELD_OUT, TRAIN]))
    assert best_round(0.3, [TRAIN]) == 5


@pytest.mark.parametrize("fit", [jboost.fit, under_jit, by_steps])
@pytest.mark.parametrize("metric", ["auc", "mape"])
def test_a_stopping_metric_must_be_a_number_in_some_round(fit, metric):
    params = SMALL | dict(objective="binary:logistic", eval_metric=metric, early_stopping_rounds=2)
    with pytest.raises(Exception, match=f"{metric} was NaN or infinite in every round"):
        fit(params, X, Y > 0, eval_set=(X[:9], np.zeros(9)))


def test_the_same_in_cross_validation():
    with pytest.raises(ValueError, match="auc was NaN or infinite in every round"):
        jboost.cross_validate(SMALL | dict(objective="binary:logistic", eval_metric="auc"), X, Y.max() == Y)


@pytest.mark.parametrize("fit", [jboost.fit, under_jit, by_steps, jboost.cross_validate])
def test_weights_too_small_for_any_split(fit):
    with pytest.raises(Exception, match=r"weights are so small, 0.01\d* on average"):
        fit(SMALL | dict(objective="binary:logistic"), X, Y > 0, sample_weight=np.full(400, 1 / 64))


def test_small_weights_are_fine_with_small_penalties():
    scaled = jboost.fit(
        SMALL | dict(min_child_weight=2**-12, reg_lambda=2**-12), X, Y, sample_weight=np.full(400, 2**-12)
    )
    assert_same_bits(scaled.leaf_values, jboost.fit(SMALL, X, Y).leaf_values)


def test_huge_labels_are_blamed():
    with pytest.raises(ValueError, match=r"too large for float32\. Scale them down\.$"):
        jboost.fit(SMALL, X, np.float64(Y) * 5e37)


@pytest.mark.parametrize("light", [1e-3, 1e-6, 1e-9])
def test_light_rows_are_as_exact_as_others(light, tuned):
    rng = np.random.default_rng(0)
    y, is_light = np.float32(rng.normal(size=300)), np.arange(300) < 40
    weights = np.float32(rng.uniform(1, 2, 300) * np.where(is_light, light, 1))
    y += np.float32(is_light * 3e2)
    table = np.float32(is_light[:, None])
    model = jboost.fit(EXACT, table, y, sample_weight=weights, backend="tuned")
    expected = np.average(np.float64(y[:40]), weights=np.float64(weights[:40]))
    np.testing.assert_allclose(jboost.predict(model, table)[0], expected, rtol=1e-6)
    assert_same_bits(
        model.thresholds, jboost.fit(EXACT, table, y, sample_weight=weights, backend="reference").thresholds
    )


@pytest.mark.parametrize("dense", [True, False])
def test_step_refuses_other_rows(dense):
    container = np.asarray if dense else pytest.importorskip("scipy.sparse").csr_array
    other = X.copy()
    other[[5, 6], 0] = X[[6, 5], 0]
    bins, sets = jboost.bin_features(container(X)), [(container(X), Y)]
    state = jboost.init(SMALL, bins, Y, eval_set=sets)
    assert jboost.step(state, jboost.bin_features(container(X.copy())), -Y, eval_set=sets)[1].round == 0
    with pytest.raises(ValueError, match="other rows in bins"):
        jboost.step(state, jboost.bin_features(container(other)), Y, eval_set=sets)
    with pytest.raises(ValueError, match="other rows in validation_0"):
        jboost.step(state, bins, Y, eval_set=[(container(other), Y)])


def on_host(power):
    return lambda y_true, y_pred: (np.sign(y_pred - y_true) * np.abs(y_pred - y_true) ** power, np.ones_like(y_true))


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("optimizer", lambda x: ({}, optax.sgd(x))),
        ("optimizer", lambda x: ({}, optax.clip(1e6 * x))),  # which these gradients never reach
        ("learning_rate", lambda x: ({"learning_rate": lambda round: jnp.where(round < 5, 0.3, x)}, None)),
        ("objective", lambda x: ({"objective": jboost.objectives.from_loss(lambda m, y: x * (m - y) ** 2)}, None)),
        ("objective", lambda x: ({"objective": on_host(x)}, None)),
        ("eval_metric", lambda x: ({"eval_metric": lambda preds, labels, weights: x * preds.max()}, None)),
    ],
)
def test_a_checkpoint_knows_a_function_by_what_it_does(name, make, tmp_path):
    def fit(x):
        params, optimizer = make(x)
        return jboost.fit(SMALL | params, *TRAIN, eval_set=HELD_OUT, optimizer=optimizer, checkpoint=tmp_path / "file")

    assert_same_bits(fit(0.5).leaf_values, fit(0.5).leaf_values)
    with pytest.raises(ValueError, match=rf"other parameters or data \({name}\)"):
        fit(0.6)


def test_a_draft_that_a_kill_left_is_removed(tmp_path, monkeypatch):
    with monkeypatch.context() as killed:
        killed.setattr("pathlib.Path.replace", lambda *_: None)
        killed.setattr("pathlib.Path.unlink", lambda *_: None)
        for name in "ours", "theirs":
            jboost.fit(SMALL, X, Y, checkpoint=tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 4
    jboost.fit(SMALL, X, Y, checkpoint=tmp_path / "ours")
    assert len(list(tmp_path.glob(".*.tmp"))) == 2
