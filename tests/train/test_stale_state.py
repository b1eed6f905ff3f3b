"""A call uses its inputs and a user's functions as they are at that moment, and keeps nothing of an earlier one."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_same_bits, compilations, make_table
from scipy import sparse

import jboost
from jboost._jax.host import aligned_array
from jboost.objectives import from_gradients, from_loss
from jboost.sklearn import JBoostAutoRegressor, JBoostRegressor

X, Y = make_table(missing=0)
SMALL = dict(n_rounds=3, max_depth=2)


@pytest.mark.parametrize("function", [jboost.predict, functools.partial(jboost.soft_predict, temperature=0.1)])
def test_an_input_is_not_read_after_the_call(function):
    model, batches = jboost.fit({"n_rounds": 30}, X, Y), np.stack([np.tile(X, (3, 1)), np.tile(X[::-1], (3, 1))])
    expected = [np.array(function(model, batch)) for batch in batches]
    buffer, results = aligned_array(batches[0].size, np.float32).reshape(batches[0].shape), []
    for call in range(100):
        buffer[:] = batches[call % 2]
        results.append(function(model, buffer))
    assert all(np.array_equal(result, expected[call % 2]) for call, result in enumerate(results))


def test_a_model_does_not_share_the_arrays_that_it_was_given():
    model = jboost.fit(SMALL, X, Y)
    values = aligned_array(model.leaf_values.size, np.float32, np.zeros).reshape(model.leaf_values.shape)
    changed = model.replace(leaf_values=values)
    values += 1
    assert not changed.leaf_values.any()


@dataclasses.dataclass
class Shifted:
    """A loss whose minimum is `shift` above the labels, in each form that an objective may have."""

    shift: float = 0.0

    def __post_init__(self):
        self.array = np.zeros(1, np.float32)
        outer = self

        class Own(jboost.objectives.Objective):
            def row_gradients(self, margins, labels):
                return outer(margins, labels, None)

        self.objectives = {
            "callable": self,
            "closure": from_loss(lambda margin, label: (margin - label - self.shift) ** 2 / 2),
            "array": from_loss(lambda margin, label: (margin - label - self.array) ** 2 / 2),
            "subclass": Own(),
            "link": from_loss(optax.l2_loss, inverse_link=lambda margins: margins + self.shift),
            "host": from_gradients(lambda y_true, y_pred: (y_pred - y_true - self.shift, 1.0)),
        }

    def __call__(self, preds, labels, weights):
        return preds - labels - self.shift, jnp.ones_like(preds)

    def move(self, shift):
        self.shift = self.array[0] = shift


@pytest.mark.parametrize("form", Shifted().objectives)
def test_a_fit_uses_an_objective_as_it_is_now(form):
    loss = Shifted()
    params = jboost.Params(objective=loss.objectives[form], **SMALL)
    for shift in 0.0, 50.0:
        loss.move(shift)
        assert float(jboost.predict(jboost.fit(params, X, Y), X).mean()) == pytest.approx(Y.mean() + shift, abs=0.05)
    with compilations() as compiled:
        jboost.predict(jboost.fit(params, X, Y), X)
    assert not compiled


def test_every_other_caller_uses_an_objective_as_it_is_now():
    loss, bins = Shifted(), jboost.bin_features(X)
    params = jboost.Params(objective=loss.objectives["closure"], n_rounds=1, max_depth=1, eta=1, reg_lambda=0)
    model, state = jboost.fit(params, X, Y), jboost.init(params, bins, Y)
    for shift in 0.0, 50.0:
        loss.move(shift)
        predictions = [
            jboost.cross_validate(params, X, Y, 2).predictions,
            jboost.predict(jboost.refit(model, X, Y, params=params), X),
            jboost.step(state, bins, Y)[0].margins,
            jax.vmap(lambda key: jboost.predict(jboost.fit(params, X, Y, key=key), X))(jax.random.key(0)[None]),
            -params.objective.gradients(0 * Y, Y)[0],
        ]
        np.testing.assert_allclose([x.mean() for x in predictions], Y.mean() + shift, atol=0.05)


def test_a_fit_uses_a_metric_and_an_optimizer_as_they_are_now():
    settings = {}
    metric = jboost.metrics.from_function(lambda preds, labels, weights: settings["factor"] + 0 * preds.sum(), name="m")
    optimizer = optax.scale_by_schedule(lambda count: settings["factor"])
    for settings["factor"] in 1.0, 0.5:
        params = dict(n_rounds=1, eta=0.3, eval_metric=metric)
        model = jboost.fit(params, X, Y, eval_set=(X, Y), optimizer=optimizer)
        assert model.history["validation_0"]["m"][0] == metric(Y, Y) == settings["factor"]
        expected = jboost.fit(params | {"eta": 0.3 * settings["factor"]}, X, Y)
        np.testing.assert_allclose(model.leaf_values, expected.leaf_values, atol=1e-5)


def test_a_model_keeps_what_its_link_closed_over_in_a_sweep():
    def fit(scale):
        return jboost.fit(SMALL | {"objective": from_loss(optax.l2_loss, inverse_link=lambda x: x * scale)}, X, Y)

    found = jax.vmap(jboost.predict, (0, None))(jax.vmap(fit)(jnp.array([1.0, 3.0])), X[:7])
    np.testing.assert_allclose(found[1], 3 * found[0], rtol=1e-6)


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize("changed", ["X", "eval_set"])
def test_a_checkpoint_refuses_a_changed_column_that_no_tree_split(container, changed, tmp_path):
    def fit(**tables):
        X, valid = (container(tables.get(name, original)) for name in ("X", "eval_set"))
        return jboost.fit(SMALL | {"max_depth": 1}, X, y, eval_set=(valid, y), checkpoint=tmp_path / "progress")

    original, y = X[:, :2], X[:, 0]
    assert not jboost.feature_importance(fit(), "weight")[1]
    with pytest.raises(ValueError, match="on other feature values"):
        fit(**{changed: np.c_[X[:, 0], np.roll(X[:, 1], 1)]})


def test_refit_keeps_no_report_and_refuses_dart():
    refitted = jboost.refit(jboost.auto_fit(X[:60, :1] > 0, Y[:60], effort="fast", folds=2), X[:, :1], -Y, params={})
    assert refitted.report is None and refitted.out_of_fold is None
    with pytest.raises(ValueError, match="cannot follow DART"):
        jboost.refit(refitted, X[:, :1], Y, params={"rate_drop": 0.5})


@pytest.mark.parametrize("estimator", [JBoostRegressor(n_estimators=3), JBoostAutoRegressor(effort="fast", folds=2)])
def test_a_failed_fit_leaves_an_estimator_as_it_was(estimator):
    before = estimator.fit(X[:60], Y[:60]).predict(X)
    with pytest.raises(ValueError, match="finite"):
        estimator.fit(X[:, :2], np.r_[np.nan, Y[1:]])
    assert_same_bits(estimator.predict(X), before)


def test_equal_hyperparameters_give_equal_models():
    params, y = jboost.Params(objective=from_loss(lambda margin, label: (margin - label) ** 2 / 2e4), **SMALL), 100 * Y
    given = params.replace(reg_lambda=1)
    assert params != given == params.replace(reg_lambda=1.0) and given.replace(reg_lambda=None) == params
    for value in None, 1, 1.0:
        estimator = JBoostRegressor(objective=params.objective, reg_lambda=value, **SMALL).fit(X, y)
        assert_same_bits(estimator.model_, jboost.fit(params.replace(reg_lambda=value), X, y))
