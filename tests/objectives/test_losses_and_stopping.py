"""A custom loss learns or is refused, early stopping goes the right way, and a user's exception stays theirs."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from helpers import make_table
from sklearn.metrics import r2_score

import jboost
from jboost.objectives import from_loss
from jboost.sklearn import JBoostRegressor

X, Y = make_table()
SMALL = dict(n_rounds=10, max_depth=3)
STOPPING = SMALL | dict(early_stopping_rounds=3)
HELD_OUT = make_table(seed=1)
LOSSES = {
    "squared": (optax.l2_loss, Y),
    "squared, of small labels": (optax.l2_loss, Y / 1000),
    "squared, of large labels": (optax.l2_loss, Y * 1e4),
    "logistic": (optax.sigmoid_binary_cross_entropy, np.float32(Y > 0.5)),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_that_is_scaled_down_learns_as_it_does_unscaled(name):
    loss, y = LOSSES[name]

    def mean_loss(factor):
        objective = from_loss(lambda margin, label, factor: factor * loss(margin, label), factor=factor)
        return float(loss(jboost.predict(jboost.fit(SMALL | {"objective": objective}, X, y), X), y).mean())

    factors = [2**-13, 2**-20, 2**-26, 2**-30, 2**-40]
    assert [mean_loss(1.01 * factor) for factor in factors] == pytest.approx([mean_loss(1.01)] * 5, rel=0.02)


@pytest.mark.parametrize(
    "objective",
    [from_loss(lambda margin, label: abs(margin - label)), lambda preds, labels, _: (jnp.sign(preds - labels), 0.0)],
)
def test_a_loss_without_curvature_is_refused(objective):
    with pytest.raises(ValueError, match="no curvature.*min_hessian=1"):
        jboost.fit(SMALL | {"objective": objective, "min_child_weight": 0}, X, Y)


def test_hessians_too_small_for_a_given_min_child_weight_are_refused():
    objective = from_loss(lambda margin, label: 1e-4 * (margin - label) ** 2)
    with pytest.raises(ValueError, match="Hessians are so small"):
        jboost.fit(SMALL | {"objective": objective, "min_child_weight": 1}, X, Y)


def test_a_score_of_scikit_learn_is_maximised():
    model = jboost.fit(STOPPING | {"eval_metric": r2_score}, X, Y, eval_set=HELD_OUT)
    assert model.best_round == np.nanargmax(model.history["validation_0"]["r2_score"]) > 0


@pytest.mark.parametrize(
    "score", [lambda y_true, y_pred: r2_score(y_true, y_pred), lambda preds, labels, _: -abs(preds - labels).mean()]
)
def test_a_metric_that_rises_is_not_minimised_unasked(score):
    with pytest.raises(ValueError, match="rises as predictions improve.*maximize=True"):
        jboost.fit(STOPPING | {"eval_metric": score}, X, Y, eval_set=HELD_OUT)
    asked = jboost.metrics.from_function(score, maximize=False)
    assert jboost.fit(STOPPING | {"eval_metric": asked}, X, Y, eval_set=HELD_OUT).best_round == 0


@pytest.mark.parametrize("encoding", ["native", "target"])
def test_a_copy_of_the_training_rows_is_not_watched(encoding):
    frame, held_out = (pd.DataFrame(table).astype({0: "category"}) for table in (X, HELD_OUT[0]))
    params = STOPPING | {"categorical_encoding": encoding}
    with pytest.raises(ValueError, match="validation_1 holds the training rows"):
        jboost.fit(params, frame, Y, eval_set=[(held_out, HELD_OUT[1]), (frame.copy(), Y.tolist())])
    train = np.arange(len(Y)) % 2
    sets = [jboost.EvalSet(frame, Y, weights) for weights in (train, 1 - train)]
    assert jboost.fit(params, frame, Y, sample_weight=train, eval_set=sets).best_round > 0


def test_scores_begin_with_the_first_round_that_has_any():
    earlier = JBoostRegressor(n_estimators=2).fit(X, Y)
    longer = JBoostRegressor(n_estimators=3).fit(X, Y, xgb_model=earlier.get_booster(), eval_set=[HELD_OUT])
    scores = longer.evals_result()["validation_0"]["rmse"]
    assert len(scores) == 3 and longer.best_score == scores[-1]
    assert scores[-1] == pytest.approx(np.sqrt(np.mean((longer.predict(HELD_OUT[0]) - HELD_OUT[1]) ** 2)))


@pytest.mark.parametrize(
    "call",
    [
        lambda f: jboost.fit(SMALL | {"objective": f}, X, Y),
        lambda f: jboost.fit(SMALL | {"eval_metric": f}, X, Y, eval_set=HELD_OUT),
        lambda f: jboost.cross_validate(SMALL | {"objective": f}, X, Y, 2),
        lambda f: jboost.metrics.from_function(f)(Y, Y),
        lambda f: jboost.objectives.from_gradients(f).gradients(Y, Y),
    ],
)
def test_an_exception_in_a_users_function_reaches_the_caller(call):
    error = KeyError("mine")

    def fail(y_true, y_pred):
        raise error

    with pytest.raises(KeyError) as caught:
        call(fail)
    assert caught.value is error


def test_no_error_suggests_a_private_name():
    for name in "release", "has_relative_penalties":
        with pytest.raises(ValueError, match="Unknown parameter") as error:
            jboost.Params(**{name: 1})
        assert "'_" not in str(error.value)


@pytest.mark.parametrize("part", ["best_round", "n_rounds", "thresholds"])
def test_a_failed_check_reaches_any_part_of_the_model(part):
    with pytest.raises(Exception, match="finite"):
        np.asarray(jax.jit(lambda y: getattr(jboost.fit({"n_rounds": 1}, X, y), part))(np.r_[np.nan, Y[1:]]))
