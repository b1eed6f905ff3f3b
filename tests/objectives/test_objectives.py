"""The built-in pointwise objectives, against XGBoost."""

import json
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import import_xgboost
from numpy.testing import assert_allclose

from jboost import objectives
from jboost._kernels.backend import Backend

pytestmark = pytest.mark.filterwarnings("ignore:.*is now deprecated in favor of")

ROWS = 12
rng = np.random.default_rng(0)
WEIGHTS = rng.uniform(0.5, 3, ROWS).astype(np.float32)
REAL = np.float32([1, 1, *rng.normal(1, 2, ROWS - 2)])
POSITIVE, COUNTS, BINARY = np.abs(REAL), np.floor(np.abs(REAL)), (REAL > 0).astype(np.float32)
CLASSES = np.float32([0, 1, 2, 2] * 3)
BOUNDS = np.stack([POSITIVE * np.float32([1, 0, 1, 1] * 3), POSITIVE * np.float32([1, 1, np.inf, 2] * 3)], axis=1)

AS_IN_XGBOOST = [
    ("reg:squarederror", {}, REAL),
    ("reg:squarederror", {}, np.stack([REAL, BINARY], axis=1)),
    ("reg:squaredlog1perror", {}, POSITIVE - 0.5),
    ("reg:logistic", {}, POSITIVE / 10),
    ("binary:logistic", {}, np.stack([BINARY, CLASSES / 2], axis=1)),
    ("binary:logitraw", {}, BINARY),
    ("binary:hinge", {}, BINARY),
    ("reg:gamma", {}, POSITIVE),
    ("reg:tweedie", {}, COUNTS),
    ("reg:tweedie", {"tweedie_variance_power": 1.3}, COUNTS),
    ("count:poisson", {}, np.stack([COUNTS, POSITIVE], axis=1)),
    ("count:poisson", {"max_delta_step": 0.2}, COUNTS),
    ("reg:expectileerror", {"expectile_alpha": 0.8}, REAL),
    ("reg:expectileerror", {"expectile_alpha": [0.1, 0.5, 0.9]}, REAL),
    ("multi:softprob", {"num_class": 3}, CLASSES),
    ("multi:softmax", {"num_class": 3}, CLASSES),
    *(
        ("survival:aft", {"aft_loss_distribution": name, "aft_loss_distribution_scale": 1.4}, BOUNDS)
        for name in ("normal", "logistic", "extreme")
    ),
]
OWN_INTERCEPT = [
    ("reg:squaredlogerror", {}, POSITIVE),
    ("binary:logistic", {"scale_pos_weight": 0.25}, BINARY),
    ("reg:pseudohubererror", {"huber_slope": 1.7}, REAL),
]
OWN_GRADIENTS = [
    ("reg:absoluteerror", {}, REAL),
    ("reg:quantileerror", {"quantile_alpha": [0.25, 0.5, 0.9]}, REAL),
    ("survival:cox", {}, np.round(REAL)),
]


def over(cases):
    ids = ["-".join([name, *map(str, given.values())]) for name, given, _ in cases]
    return pytest.mark.parametrize(("name", "given", "labels"), cases, ids=ids)


def margins_for(objective, labels, seed=1):
    margins = np.random.default_rng(seed).uniform(-0.9, 1.5, (len(labels), objective.n_outputs(labels.shape)))
    return (margins if margins.shape[1] > 1 else margins[:, 0]).astype(np.float32)


def xgboost_round(name, given, labels, weights, margins=None):
    """One round of trees that are only a root, and the rows that it saw."""
    xgboost = import_xgboost()
    targets = {"label": labels}
    if name == "survival:aft":
        targets = {"label_lower_bound": labels[:, 0], "label_upper_bound": labels[:, 1]}
    rows = xgboost.DMatrix(np.zeros((len(labels), 1)), weight=weights, base_margin=margins, nthread=1, **targets)
    params = {"objective": name, **given, "eta": 1, "lambda": 1000, "min_child_weight": 0, "nthread": 1}
    return xgboost.train(params, rows, 1), rows


@over(AS_IN_XGBOOST + OWN_INTERCEPT)
def test_gradients_and_predictions_are_xgboosts(name, given, labels):
    objective = objectives.get(name, **given)
    margins = margins_for(objective, labels)
    grad, hess = jax.device_get(objective.gradients(margins, labels, WEIGHTS))
    for row in range(ROWS):
        booster, rows = xgboost_round(name, given, *(x[row : row + 1] for x in (labels, WEIGHTS, margins)))
        trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
        leaf, cover = (np.array([tree[key][0] for tree in trees]) for key in ("split_conditions", "sum_hessian"))
        if not name.startswith(("multi:", "count:")) and "tweedie_variance_power" not in given:  # jboost's own
            assert_allclose(np.ravel(hess[row]), cover, rtol=1e-5, atol=1e-30)
        assert_allclose(np.ravel(grad[row]), -leaf * (cover + 1000), rtol=1e-5, atol=3e-7)
    predicted = jax.jit(objective.inverse_link)(booster.predict(rows, output_margin=True))
    assert_allclose(predicted, booster.predict(rows), rtol=1e-6)


@over(AS_IN_XGBOOST)
def test_intercepts_and_default_metrics_are_xgboosts(name, given, labels):
    objective = objectives.get(name, **given)
    booster, rows = xgboost_round(name, given, labels, WEIGHTS)
    stored = json.loads(json.loads(booster.save_config())["learner"]["learner_model_param"]["base_score"])
    intercept, expected = jax.jit(lambda: (objective.intercept(labels, WEIGHTS), objective.link(jnp.array(stored))))()
    assert_allclose(np.ravel(intercept), expected, rtol=1e-5, atol=1e-6)
    assert booster.eval(rows).split("eval-")[1].split(":")[0].split("@")[0] == objective.default_metric


@pytest.mark.parametrize(
    ("name", "given", "labels", "factor"),
    [
        ("multi:softprob", {"num_class": 3}, CLASSES, 2),
        ("multi:softmax", {"num_class": 3}, CLASSES, 2),
        ("count:poisson", {}, COUNTS, np.exp(0.7)),
        ("count:poisson", {"max_delta_step": 0.2}, COUNTS, np.exp(0.2)),
        ("reg:tweedie", {"tweedie_variance_power": 1.3}, COUNTS, 1),
        ("reg:gamma", {"exact_hessian": True}, POSITIVE, 1),
        ("reg:pseudohubererror", {"exact_hessian": True, "huber_slope": 1.7}, REAL, 1),
    ],
)
def test_hessians_that_are_not_xgboosts_are_multiples_of_the_second_derivative(name, given, labels, factor):
    objective = objectives.get(name, **given)
    margins = margins_for(objective, labels)
    second = jax.jit(jax.jacfwd(lambda margins: objective.gradients(margins, labels, WEIGHTS)[0]))(margins)
    expected = factor * np.diag(second.reshape(margins.size, -1))
    assert_allclose(objective.gradients(margins, labels, WEIGHTS)[1].ravel(), expected, rtol=1e-5)


@pytest.mark.parametrize("name", ["reg:gamma", "reg:squarederror"])
def test_regression_obeys_scale_pos_weight(name):
    scaled, plain = objectives.get(name, scale_pos_weight=2), objectives.get(name)
    expected = plain.gradients(margins := margins_for(plain, POSITIVE), POSITIVE, WEIGHTS * (1 + (POSITIVE == 1)))
    assert_allclose(scaled.gradients(margins, POSITIVE, WEIGHTS), expected, rtol=1e-6)


@over([*OWN_INTERCEPT[:2], *((name, {"scale_pos_weight": 3}, POSITIVE) for name in ("reg:squarederror", "reg:gamma"))])
def test_other_intercepts_are_a_newton_step_from_zero(name, given, labels):
    objective = objectives.get(name, **given)
    grad, hess = jax.device_get(objective.gradients(np.zeros(ROWS), labels, WEIGHTS))
    assert_allclose(jax.jit(objective.intercept)(labels, WEIGHTS), -grad.sum() / hess.sum(), rtol=1e-5)


def test_logitraw_starts_at_the_logit_of_the_mean():
    assert_allclose(jax.jit(objectives.get("binary:logitraw").intercept)(np.float32([0, 1, 1, 1])), np.log(3), 1e-6)


@pytest.mark.parametrize("name", ["reg:pseudohubererror", "reg:absoluteerror"])
def test_robust_losses_start_at_each_columns_median(name):
    labels = np.random.default_rng(0).lognormal([0, 5], size=(20_000, 2)).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(objectives.get(name).intercept)(labels), np.median(labels, axis=0))


def test_quantiles_start_where_repeated_rows_would():
    intercept = jax.jit(objectives.get("reg:quantileerror", quantile_alpha=[0.25, 0.5, 0.9]).intercept)(REAL, COUNTS)
    expected = np.quantile(np.repeat(REAL, COUNTS.astype(int)), [0.25, 0.5, 0.9], method="averaged_inverted_cdf")
    assert_allclose(intercept, expected, 1e-7)


def test_sign_gradients_are_the_slopes_of_their_losses():
    margins, labels, weights = np.float32([0, 1, 2]), np.ones(3, np.float32), np.float32([2, 3, 4])
    assert_allclose(objectives.get("reg:absoluteerror").gradients(margins, labels, weights), [[-2, 0, 4], weights])
    quantile = objectives.get("reg:quantileerror", quantile_alpha=0.25)
    assert_allclose(quantile.gradients(margins, labels, weights), [[-0.5, 2.25, 3], weights])


@pytest.mark.parametrize("count", [2, 5, 9])
def test_predicted_quantiles_are_sorted(count):
    objective = objectives.get("reg:quantileerror", quantile_alpha=np.linspace(0.1, 0.9, count))
    margins = np.random.default_rng(0).normal(size=(500, count)).astype(np.float32)
    np.testing.assert_array_equal(jax.jit(objective.inverse_link)(margins), np.sort(margins, axis=1))


@pytest.mark.parametrize("name", ["count:poisson", "reg:tweedie"])
def test_labels_of_zero_predict_zero(name):
    objective, zeros = objectives.get(name), np.zeros(ROWS, np.float32)
    intercept = np.asarray(jax.jit(objective.intercept)(zeros))
    assert np.isfinite(intercept) and np.exp(intercept) == 0
    assert_allclose(objective.gradients(zeros + 3 * intercept, zeros, WEIGHTS), 0, atol=1e-30)


def test_pseudo_huber_is_finite_for_huge_residuals():
    objective = objectives.get("reg:pseudohubererror", huber_slope=2, exact_hessian=True)
    assert_allclose(
        objective.gradients(np.zeros(ROWS), np.full(ROWS, 1e30), WEIGHTS), [-2 * WEIGHTS, 0 * WEIGHTS], 1e-6
    )
    hess = objective.replace(exact_hessian=None).gradients(np.zeros(ROWS), np.full(ROWS, 1e30), WEIGHTS)[1]
    assert ((hess > 0) & (hess < 1e-17)).all()


ONE_OF_EACH = list({name: (name, *rest) for name, *rest in AS_IN_XGBOOST + OWN_INTERCEPT + OWN_GRADIENTS}.values())


@over([case for case in ONE_OF_EACH if not case[0].startswith("survival")])  # those have tests of their own
def test_derivatives_are_finite_beside_an_extreme_row_of_weight_zero(name, given, labels):
    objective, weights = objectives.get(name, **given), WEIGHTS * (np.arange(ROWS) != 5)
    margins = margins_for(objective, labels)
    margins[5] = 70

    def total(objective, margins, labels):
        grad, hess = objective._bind(labels, weights, None, Backend())(margins, None)
        return (grad**2 + hess).sum()

    derivatives = jax.device_get(jax.jit(jax.grad(total, (0, 1, 2)))(objective, margins, labels))
    assert all(np.isfinite(derivative).all() for derivative in jax.tree.leaves(derivatives))
    assert not derivatives[1][5].any()


@pytest.mark.parametrize(
    ("name", "given", "bad", "rule"),
    [
        ("reg:squarederror", {}, np.inf, "finite"),
        ("reg:absoluteerror", {}, np.nan, "finite"),
        ("reg:squaredlogerror", {}, -1, "greater than -1"),
        ("reg:squaredlog1perror", {}, -1, "greater than -1"),
        ("reg:logistic", {}, 1.5, r"in \[0, 1\]"),
        ("binary:hinge", {}, 0.5, "0 or 1"),
        ("reg:gamma", {}, 0, "greater than 0"),
        ("reg:tweedie", {}, -1, "at least 0"),
        ("multi:softmax", {"num_class": 3}, 3, "from 0 to"),
        ("multi:softmax", {"num_class": 3}, 0.5, "whole"),
    ],
)
def test_a_bad_label_is_named(name, given, bad, rule):
    objective, labels = objectives.get(name, **given), np.where(np.arange(ROWS) == 7, bad, 1).astype(np.float32)
    with pytest.raises(ValueError, match=f"{name} needs labels that are .*{rule}.* has {bad} in row 7"):
        objective.gradients(margins_for(objective, labels), labels, WEIGHTS)


def test_bad_values_raise_under_jit_and_vmap():
    gradients = jax.jit(jax.vmap(objectives.get("count:poisson").gradients))
    good = np.ones((2, ROWS), np.float32)
    bad = good * np.float32([[1], [-1]])
    with pytest.raises(Exception, match="labels that are finite and at least 0"):
        jax.block_until_ready(gradients(good, bad, good))
    with pytest.raises(Exception, match="weights must be finite and not negative"):
        jax.block_until_ready(gradients(good, good, bad))


def test_traced_alphas_must_ascend():
    def gradients(alphas):
        return objectives.get("reg:quantileerror", quantile_alpha=alphas).gradients(np.zeros((ROWS, 2)), REAL)

    with pytest.raises(Exception, match="ascending order, but falls to 0.25"):
        jax.block_until_ready(jax.jit(gradients)(np.float32([0.5, 0.25])))


@pytest.mark.parametrize(
    ("name", "given", "shape", "message"),
    [
        ("reg:tweedie", {"tweedie_variance_power": 2}, (3,), r"in \[1, 2\), but is 2"),
        ("reg:pseudohubererror", {"huber_slope": 0}, (3,), "greater than 0"),
        ("reg:quantileerror", {}, (3,), "needs quantile_alpha"),
        ("reg:quantileerror", {"quantile_alpha": 1.5}, (3,), r"in \[0, 1\]"),
        ("reg:quantileerror", {"quantile_alpha": []}, (3,), "a list of numbers"),
        ("reg:quantileerror", {"quantile_alpha": 0.5}, (3, 2), "one label per row"),
        ("reg:expectileerror", {"expectile_alpha": [0.9, 0.1]}, (3,), "ascending"),
        ("multi:softmax", {}, (3,), "needs num_class"),
        ("survival:cox", {}, (3, 2), "one label per row"),
        ("survival:aft", {}, (3,), r"\[rows, 2\]"),
        ("survival:aft", {"aft_loss_distribution": "normel"}, (3, 2), "Did you mean 'normal'"),
        ("survival:aft", {"aft_loss_distribution_scale": 0}, (3, 2), "greater than 0"),
        ("reg:gamma", {"huber_slope": 1}, (3,), "Unknown parameter 'huber_slope'"),
        ("count:poison", {}, (3,), "Did you mean 'count:poisson'.*survival:aft"),
    ],
)
def test_bad_settings_and_shapes(name, given, shape, message):
    with pytest.raises(ValueError, match=message):
        objectives.get(name, **given).n_outputs(shape)


def test_reg_linear_warns_once():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        objective = objectives.get("reg:linear")
    assert [str(warning.message) for warning in caught] == ["The objective reg:linear is now called reg:squarederror"]
    assert objective == objectives.get("reg:squarederror")


@over(ONE_OF_EACH)
def test_a_name_and_its_values_rebuild_an_objective(name, given, labels):
    objective = objectives.get(name, **given)
    values = json.loads(json.dumps(objective._values(), default=np.ndarray.tolist))
    assert objectives.get(objective.name, **values) == objective
