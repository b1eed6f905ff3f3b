"""Bad input gives the value and the rule, eagerly and under transformations."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import make_table

import jboost
from jboost._kernels import backend

X, SCORE = make_table(rows=50, features=3)
GOOD = dict(
    y=np.float32(SCORE > 0), weights=np.ones(50, np.float32), margins=np.zeros(50, np.float32), subsample=np.float32(1)
)
PARAMS = jboost.Params(objective="binary:logistic", n_rounds=3, max_depth=2)


def fit(inputs, on_error="raise"):
    params = PARAMS.replace(subsample=inputs["subsample"])
    return jboost.fit(
        params, X, inputs["y"], sample_weight=inputs["weights"], base_margin=inputs["margins"], on_error=on_error
    )


def spoiled(name, value, row=7):
    array = np.array(GOOD[name])
    array[row if array.ndim else ...] = value
    return GOOD | {name: array}


BAD_VALUES = [
    (spoiled("y", np.nan), "labels that are in [0, 1], but y has nan in row 7"),
    (spoiled("y", np.inf), "y has inf in row 7"),
    (spoiled("y", 2), "y has 2 in row 7"),
    (spoiled("weights", -1), "sample_weight must be finite and not negative, but is -1 in row 7"),
    (spoiled("weights", np.nan), "but is nan in row 7"),
    (spoiled("weights", 0, ...), "sample_weight must have a positive entry"),
    (spoiled("margins", np.inf), "base_margin must be finite, but is inf in row 7"),
    (spoiled("subsample", 0), "subsample must be in (0, 1], but is 0"),
]
jitted = jax.jit(fit)
batched = jax.jit(jax.vmap(fit))


def beside_good(inputs):
    return jax.tree.map(lambda *members: np.stack(members), GOOD, inputs)


@pytest.mark.parametrize(
    "run", [fit, jitted, lambda inputs: batched(beside_good(inputs))], ids=["eager", "jit", "vmap"]
)
@pytest.mark.parametrize(("inputs", "message"), BAD_VALUES)
def test_bad_values(run, inputs, message):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=re.escape(message)):
        jax.block_until_ready(run(inputs))


def test_on_error_nan_spoils_only_the_bad_member():
    models = jax.vmap(lambda inputs: fit(inputs, "nan"))(beside_good(spoiled("y", 2)))
    good, bad = jax.vmap(lambda model: jboost.predict(model, X, base_margin=0))(models)
    np.testing.assert_array_equal(good, jboost.predict(fit(GOOD), X, base_margin=0))
    assert np.isnan(bad).all()


def test_gradients_that_turn_nan_name_the_round():
    def objective(preds, labels, weights):
        return jnp.where(preds > 0.8, jnp.nan, preds - 1 - labels / 100), jnp.ones_like(preds)

    with pytest.raises(ValueError, match="NaN or infinite in round 3"):
        jboost.fit({"objective": objective, "base_score": 0, "eta": 0.5, "lambda": 0}, X, GOOD["y"])


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"max_dept": 3}, "Unknown parameter 'max_dept'. Did you mean 'max_depth'?"),
        ({"objective": "binary:logistics"}, "Did you mean 'binary:logistic'?"),
        ({"eval_metric": "rsme"}, "Unknown metric 'rsme'"),
        ({"max_depth": -2}, "max_depth must be a whole number from 0"),
        ({"max_depth": 2.5}, "but is 2.5"),
        ({"device": "graphics"}, "device must be"),
        ({"max_bin": 1}, "max_bin must be a whole number from 2 to 65536, but is 1"),
        ({"reg_lambda": float("nan")}, "reg_lambda must be finite and at least 0, but is nan"),
        ({"gamma": "much"}, "gamma must be a number, but is 'much'"),
        ({"eta": 0.1, "learning_rate": 0.2}, "eta=0.1 and learning_rate=0.2 set the same parameter"),
        ({"booster": "gblinear"}, "booster='gblinear' is not supported"),
        ({"tree_method": "exact"}, "tree_method='exact' is not supported"),
        ({"tree_method": "approx"}, "is not supported"),
        ({"process_type": "update"}, "is not supported"),
        ({"grow_policy": "leafwise"}, "Choose from: depthwise, lossguide"),
        ({"eta": np.linspace(0.1, 0.2, 100)}, "learning_rate must be one number in a single fit"),
        ({"eta": jboost.PerRound(np.ones(3))}, "one number for each of 100 rounds"),
        ({"objective": "multi:softprob"}, "needs num_class"),
        ({"objective": "binary:logistic", "base_score": 1.5}, "base_score must be a prediction"),
        ({"early_stopping_rounds": 3}, "needs an eval_set"),
        ({"monotone_constraints": (1, 2)}, "must hold -1, 0 or 1, but holds 2"),
        ({"monotone_constraints": (1, 0, 0, 1)}, "has 4 entries, but X has 3 features"),
        ({"interaction_constraints": [[0, 3]]}, "names column 3, but X has columns 0 to 2"),
        ({"feature_weights": [1, 2]}, "feature_weights has shape (2,), but X has 3 features"),
    ],
)
def test_bad_parameters(params, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        jboost.fit(params, X, GOOD["y"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": X[:0], "y": SCORE[:0]}, "at least one row"),
        ({"X": X[:, 0]}, "(50,)"),
        ({"y": SCORE[:49]}, "y has shape (49,), but there are 50 rows"),
        ({"y": np.zeros((50, 2, 2))}, "(50, 2, 2)"),
        ({"sample_weight": np.ones(3)}, "sample_weight has shape (3,)"),
        ({"base_margin": np.ones((50, 2))}, "base_margin has shape (50, 2), but must have shape (50,)"),
        ({"eval_set": [(X[:, :2], SCORE)]}, "validation_0's X has 2 features"),
        ({"eval_set": [(X, SCORE)], "base_margin": SCORE}, "so validation_0 needs it too"),
        ({"key": 3}, "key must be one key"),
        ({"backend": "gpu"}, "Unknown backend 'gpu'"),
        ({"optimizer": "adam"}, "must be an optax transformation"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        jboost.fit(PARAMS, **{"X": X, "y": GOOD["y"], **changes})


def test_a_traced_depth_points_to_grid():
    with pytest.raises(TypeError, match="Sweep it with jboost.grid"):
        jax.vmap(lambda depth: jboost.fit({"max_depth": depth}, X, SCORE))(jnp.arange(1, 3))


def test_a_pasted_xgboost_dict():
    pasted = {
        "eta": 0.1,
        "lambda": "2",
        "n_estimators": 7,
        "tree_method": "gpu_hist",
        "device": "cuda",
        "nthread": 4,
        "gamma": None,
    }
    assert jboost.Params.from_dict(pasted) == jboost.Params(
        learning_rate=0.1, reg_lambda=2, n_rounds=7, device="cuda", n_jobs=4
    )
    assert repr(jboost.Params(eta=0.1).replace(alpha=1)) == "Params(learning_rate=0.1, reg_alpha=1.0)"
    with pytest.warns(UserWarning, match="huber_slope has no effect"):
        jboost.Params(huber_slope=2)


def test_bad_arguments_of_predict():
    model = fit(GOOD)
    with pytest.raises(ValueError, match="X has 2 features, but the model was fitted on 3"):
        jboost.predict(model, X[:, :2])
    with pytest.raises(ValueError, match="n_rounds must be a whole number from 0 to 3, but is 4"):
        jboost.predict(model, X, n_rounds=4, base_margin=0)
    with pytest.raises(ValueError, match="stack of models"):
        jboost.predict(batched(beside_good(GOOD)), X)
    assert jboost.predict(model, X[:0], base_margin=0).shape == (0,)


def test_missing_kernels_warn_once_and_fall_back(monkeypatch):
    expected = jboost.bin_features(X)
    monkeypatch.setattr(backend, "_load", lambda platform: "No compiler.")
    backend._warn_once.cache_clear()
    with pytest.warns(UserWarning, match="reference kernels .* No compiler."):
        jboost.bin_features(X)
    np.testing.assert_array_equal(jboost.bin_features(X).cuts, expected.cuts)
    with pytest.raises(RuntimeError, match="no tuned kernels"):
        jboost.bin_features(X, backend="tuned")


def test_a_warning_names_the_line_that_called_jboost():
    with pytest.warns(UserWarning, match="No tree split|no effect") as caught:
        jboost.fit({"n_rounds": 1, "huber_slope": 2}, X, np.zeros(len(X)))
    assert [warning.filename for warning in caught] == [__file__] * 2
