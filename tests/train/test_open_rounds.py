"""Margins, bins, reserved rounds and absent labels: what a loop of one's own needs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_predicts, assert_same_bits, make_table

import jboost

X, Y = make_table(rows=301, categories=1000)
PARAMS = jboost.Params(n_rounds=3, max_depth=3, subsample=0.8)


@pytest.mark.parametrize("devices", [None, 3])
def test_a_state_has_the_margins_of_its_model(devices):
    mesh = devices and jax.sharding.Mesh(np.array(jax.devices("cpu")[:devices]), ("rows",))
    bins, y = jboost.bin_features(X, mesh=mesh), np.c_[Y, -Y]
    state, _ = jboost.step(jboost.init(PARAMS, bins, y), bins, y)
    for table in X, bins:
        assert_same_bits(state.margins, jboost.predict(state.model, table, output="margin"))


def test_bins_stand_for_their_table_or_are_refused():
    bins, others = jboost.bin_features(X), jboost.bin_features(X[::2])
    model = jboost.fit(PARAMS, bins, Y, eval_set={"bins": (bins, Y), "table": (X, Y)})
    assert_same_bits(model.history["bins"], model.history["table"])
    for call in jax.jit(jboost.predict), jboost.shap_values:
        assert_same_bits(call(model, bins), call(model, X))
    sets = [(others, Y[::2])]
    for call in (
        lambda: jboost.predict(model, others),
        lambda: jboost.fit(PARAMS, bins, Y, eval_set=sets),
        lambda: jboost.step(jboost.init(PARAMS, bins, Y, eval_set=sets), bins, Y, eval_set=sets),
    ):
        with pytest.raises(ValueError, match="no cut of these bins"):
            call()


def test_a_model_with_reserved_rounds_is_the_carry_of_a_scan(tmp_path):
    first = jboost.fit(PARAMS, X, Y, capacity=12, eval_set=(X, Y))
    jboost.save(first, tmp_path / "model.json")

    def more(model, _=None):
        return jboost.fit(PARAMS, X, Y, init_model=model, eval_set=(X, Y)), None

    whole = jboost.fit(PARAMS.replace(n_rounds=12), X, Y, capacity=12, eval_set=(X, Y))
    assert_same_bits(jax.lax.scan(more, first, length=3)[0], whole)
    assert_same_bits(more(more(more(jboost.load(tmp_path / "model.json"))[0])[0])[0], whole)
    with pytest.raises(ValueError, match="15 rounds, but its capacity is 12"):
        more(whole)


def test_a_model_of_zeros_predicts_zero_and_can_go_on():
    zero = jax.tree.map(jnp.zeros_like, jboost.fit(PARAMS, X, Y, capacity=3))
    for table in X, X[:1]:
        for predict in jboost.predict, jax.jit(jboost.predict), jboost.shap_values:
            assert not np.any(predict(zero, table))
    expected = jboost.predict(jboost.fit(PARAMS.replace(base_score=0), X, Y), X)
    assert_predicts(jboost.fit(PARAMS, X, Y, init_model=zero), X, expected)


@pytest.mark.parametrize("objective", ["reg:gamma", "reg:absoluteerror", "survival:cox"])
def test_a_nan_label_at_weight_0_is_absent(objective):
    weights, params = np.float32(np.arange(301) % 4), PARAMS.replace(objective=objective)
    y, holes = np.exp(Y), np.where(weights > 0, np.exp(Y), np.nan)
    models = [
        jboost.fit(params, X, x, sample_weight=weights, eval_set=jboost.EvalSet(X, x, weights)) for x in (y, holes)
    ]
    assert_same_bits(*models)
    with pytest.raises(ValueError, match="y has nan in row 0"):
        jboost.fit(params, X, holes, sample_weight=weights + 1)


def test_rates_and_penalties_by_output():
    y, params = np.c_[Y, Y**2], PARAMS.replace(subsample=1)

    def fit(rates):
        return jboost.fit(params.replace(eta=jboost.PerOutput(rates), reg_lambda=jboost.PerOutput([0, 30])), X, y)

    alone = [jboost.fit(params.replace(eta=eta, reg_lambda=l2), X, x) for eta, l2, x in zip([0.5, 0.1], [0, 30], y.T)]
    assert_same_bits(fit([0.5, 0.1]).leaf_values, jnp.concatenate([model.leaf_values for model in alone], axis=1))
    slopes = jax.grad(lambda rates: jboost.predict(fit(rates), X)[0, 1])(jnp.array([0.5, 0.1]))
    assert slopes[0] == 0 != slopes[1]
    with pytest.raises(ValueError, match="one number for each of 2 outputs"):
        fit([1, 2, 3])
