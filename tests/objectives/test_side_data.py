"""Losses that need more than a label: side data, a key, or a curvature of their own."""

import functools
import pickle
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_predicts, assert_same_bits, make_table

import jboost
from jboost.objectives import from_gradients, from_loss

X, Y = make_table(rows=301)
DOSE = 1 + np.arange(301) % 3
SIDE = {"outcome": Y * DOSE, "dose": DOSE, "bounds": np.tile([-np.inf, 9], (301, 1))}
SMALL = jboost.Params(n_rounds=4, max_depth=3)
BINS = functools.cache(lambda: jboost.bin_features(X))


def per_dose(margin, row):
    assert row["dose"].dtype == jnp.int32 and row["bounds"].shape == (2,)
    return (margin * row["dose"].astype(float) - row["outcome"].clip(*row["bounds"] * 9)) ** 2 / 2


def per_dose_gradients(margins, y, weights):
    dose = y["dose"].astype(float)
    return dose * (margins * dose - y["outcome"]), dose**2


@pytest.mark.parametrize("objective", [from_loss(per_dose), from_gradients(per_dose_gradients, loss=per_dose)])
def test_a_dict_of_labels_is_seen_a_row_at_a_time(objective):
    model = jboost.fit(SMALL.replace(objective=objective), BINS(), SIDE, eval_set=(X, SIDE))
    expected = np.asarray(jboost.predict(jboost.fit(SMALL, BINS(), Y, sample_weight=DOSE**2), X))
    assert_predicts(pickle.loads(pickle.dumps(model)), X, expected)
    assert model.history["validation_0"]["loss"][-1] == pytest.approx(
        np.mean((DOSE * (expected - Y)) ** 2) / 2, rel=1e-4
    )


def test_folds_and_shards_follow_it():
    def largest_dose(preds, y, weights):
        return (y["dose"].astype(float) * weights).max()

    params = SMALL.replace(objective=from_loss(per_dose))
    folds = jboost.cross_validate(
        jboost.grid(params, eta=[0.3]).replace(eval_metric=largest_dose), BINS(), SIDE, DOSE - 1
    )
    assert folds.history["test"]["largest_dose"][0, :, 0].tolist() == [1, 2, 3]
    assert folds.best_round == 0
    first = jboost.cross_validate(SMALL.replace(n_rounds=1), BINS(), Y, DOSE - 1, sample_weight=DOSE**2)
    np.testing.assert_allclose(folds.predictions[0], first.predictions, atol=1e-4)
    with jax.default_device(jax.devices("cpu")[0]):
        mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")[:3]), ("rows",))
        assert_same_bits(jboost.fit(params, X, SIDE, mesh=mesh), jboost.fit(params, X, SIDE))


def test_a_dict_that_does_not_fit_is_refused():
    params = SMALL.replace(objective=from_loss(per_dose))
    with pytest.raises(TypeError, match="y is a dict, which needs from_loss"):
        jboost.fit(SMALL, X, SIDE)
    with pytest.raises(ValueError, match=r"y\['dose'\] has shape \(300,\)"):
        jboost.fit(params, X, SIDE | {"dose": DOSE[1:]})
    with pytest.raises(ValueError, match="must be a dict with the keys"):
        jboost.fit(params, X, SIDE, eval_set=(X, Y))


def test_an_unbound_key_is_new_for_each_row_and_round():
    def noisy(margin, label, key):
        return (margin - label - jax.random.normal(key)) ** 2 / 2

    key = jax.random.key(3)
    noise = jax.vmap(lambda row: jax.random.normal(jax.random.fold_in(key, row)))(np.arange(301, dtype=np.int32))
    np.testing.assert_allclose(from_loss(noisy).gradients(Y, Y, key=key)[0], -noise, atol=1e-6)
    assert np.ptp(from_loss(noisy, key=key).gradients(Y, Y, key=jax.random.key(4))[0]) < 1e-6
    model = jboost.fit(SMALL.replace(objective=from_loss(noisy), eta=1e-6), X, 0 * Y)
    assert len(np.unique(model.trees.gain[:, 0, 0, 0].round(3))) == 4


def test_a_curvature_of_ones_own():
    def poisson(margin, label, exposure):
        return exposure * jnp.exp(margin) - label * margin

    objective = from_loss(poisson, exposure=2.0).replace(curvature=lambda margin, label, exposure: exposure + label)
    grad, hess = objective.gradients(Y, DOSE)
    np.testing.assert_allclose((grad, hess), (2 * np.exp(Y) - DOSE, 2 + DOSE), rtol=1e-5, atol=1e-6)
    matrix = from_loss(optax.l2_loss).replace(curvature=lambda margin, label: jnp.array([[1.0, 9], [9, 1]]))
    y = np.c_[Y, -Y]
    assert_predicts(jboost.fit(SMALL.replace(objective=matrix), X, y), X, jboost.predict(jboost.fit(SMALL, X, y), X))


def test_a_callable_field():
    class Mine(jboost.objectives.Objective):
        residual: Callable[[jax.Array], jax.Array] = jnp.tanh

        def row_gradients(self, margins, labels):
            return self.residual(margins - labels), 1.0

    assert_predicts(
        jboost.fit(SMALL.replace(objective=Mine(residual=jnp.positive)), X, Y),
        X,
        jboost.predict(jboost.fit(SMALL, X, Y), X),
    )
