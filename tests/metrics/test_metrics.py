"""The pointwise and survival metrics, against XGBoost, scikit-learn and SciPy."""

import jax
import numpy as np
import pytest
from helpers import assert_same_bits, import_xgboost
from scipy import special, stats
from sklearn import metrics as reference

from jboost.metrics import _call, from_function, get

ROWS = 60
rng = np.random.default_rng(0)
WEIGHTS = rng.uniform(0.2, 3, ROWS).astype(np.float32)
POSITIVE, GUESS = np.float32(rng.lognormal(size=(2, ROWS)))
COUNTS = np.float32(rng.poisson(8 * POSITIVE))
BINARY, SOFT = np.float32(rng.random(ROWS) < 0.4), np.float32(rng.random(ROWS))
CHANCE = np.float32(rng.integers(1, 8, ROWS) / 8)  # some lie on a threshold
CLASSES = np.float32(rng.integers(0, 3, ROWS))
LOGITS = np.float32(rng.integers(-2, 3, (ROWS, 3)))  # some tie for the largest
WIDE, ALPHAS = np.sort(np.float32(rng.normal(size=(ROWS, 3)))), [0.1, 0.5, 0.8]
BOUNDS = POSITIVE[:, None] * np.float32([[1, 1], [0, 1], [1, np.inf], [1, 3]] * (ROWS // 4))

# The name, its parameters, margins and labels.
CASES = [
    *((name, {}, GUESS, POSITIVE) for name in ("rmse", "rmsle", "mae", "mape", "gamma-deviance", "gamma-nloglik")),
    ("rmse", {}, WIDE, LOGITS),
    ("mphe", {"huber_slope": 0.7}, GUESS, POSITIVE),
    ("logloss", {}, CHANCE, SOFT),
    ("error", {}, CHANCE, BINARY),
    ("error@0.75", {}, CHANCE, SOFT),
    ("poisson-nloglik", {}, 8 * GUESS, COUNTS),
    ("tweedie-nloglik@1.3", {}, 8 * GUESS, COUNTS),
    ("mlogloss", {}, LOGITS, CLASSES),
    ("merror", {}, LOGITS, CLASSES),
    ("quantile", {"quantile_alpha": ALPHAS}, WIDE, POSITIVE),
    ("expectile", {"expectile_alpha": 0.8}, GUESS, POSITIVE),
    ("interval-regression-accuracy", {}, np.log(GUESS), BOUNDS),
    ("aft-nloglik", {"aft_loss_distribution": "logistic", "aft_loss_distribution_scale": 1.3}, np.log(GUESS), BOUNDS),
]
every_case = pytest.mark.parametrize(("name", "given", "margins", "labels"), CASES, ids=[case[0] for case in CASES])


def predictions(margins, labels):
    if labels is BOUNDS:
        return np.exp(margins)
    return special.softmax(margins, axis=1) if labels is CLASSES else margins


@every_case
def test_weighted_and_tied_as_in_xgboost(name, given, margins, labels):
    xgboost, targets, params = import_xgboost(), {"label": labels}, given | {"eval_metric": name, "eta": 0}
    if labels is BOUNDS:
        targets = {"label_lower_bound": labels[:, 0], "label_upper_bound": labels[:, 1]}
        params["objective"] = "survival:aft"
    elif labels is CLASSES:
        params |= {"objective": "multi:softprob", "num_class": 3}
    elif name in ("quantile", "expectile"):
        params["objective"] = f"reg:{name}error"
    rows = xgboost.DMatrix(np.zeros((ROWS, 1)), weight=WEIGHTS, base_margin=margins, nthread=1, **targets)
    history = {}
    xgboost.train(params | {"nthread": 1}, rows, 1, evals=[(rows, "rows")], evals_result=history, verbose_eval=False)
    metric = get(name, **given)
    found = metric(predictions(margins, labels), labels, WEIGHTS)
    assert {metric.label: [pytest.approx(float(found), rel=1e-6)]} == history["rows"]
    assert found.dtype == np.float32 and metric.maximize == (name == "interval-regression-accuracy")


@every_case
def test_a_nan_prediction_shows_unless_its_row_has_no_weight(name, given, margins, labels):
    metric, preds, others = get(name, **given), predictions(margins, labels), np.arange(ROWS) != 3
    spoiled = np.where(others, preds.T, np.nan).T
    assert np.isnan(metric(spoiled, labels, WEIGHTS))
    assert_same_bits(metric(spoiled, labels, WEIGHTS * others), metric(preds, labels, WEIGHTS * others))


@pytest.mark.parametrize(
    ("name", "oracle", "preds", "labels"),
    [
        ("rmse", reference.root_mean_squared_error, GUESS, POSITIVE),
        ("mape", reference.mean_absolute_percentage_error, GUESS, POSITIVE),
        ("logloss", reference.log_loss, CHANCE, BINARY),
        ("mlogloss", reference.log_loss, predictions(LOGITS, CLASSES), CLASSES),
        ("gamma-deviance", reference.mean_gamma_deviance, GUESS, POSITIVE),
    ],
)
def test_as_in_scikit_learn(name, oracle, preds, labels):
    assert get(name)(preds, labels, WEIGHTS) == pytest.approx(oracle(labels, preds, sample_weight=WEIGHTS), rel=1e-5)


def test_cox_matches_xgboost_where_no_times_tie():
    xgboost, times = import_xgboost(), np.where(BINARY, -POSITIVE, POSITIVE)
    rows = xgboost.DMatrix(np.zeros((ROWS, 1)), times, base_margin=GUESS, nthread=1)
    expected = float(xgboost.train({"objective": "survival:cox", "nthread": 1}, rows, 0).eval(rows).split(":")[-1])
    assert get("cox-nloglik")(np.exp(GUESS), times) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_any_scale_of_errors_and_weights(scale):
    for name in ("rmse", "mae"):
        expected = float(get(name)(GUESS, POSITIVE, WEIGHTS)) * scale
        assert float(get(name)(GUESS * scale, POSITIVE * scale, WEIGHTS * scale)) == pytest.approx(expected, 1e-6, 0)


def test_terms_that_nearly_cancel_keep_their_digits():
    counts = np.round(POSITIVE * 1e6)
    close = counts * np.float32(1.001)
    expected = np.average(-stats.poisson.logpmf(np.float64(counts), np.float64(close)), weights=WEIGHTS)
    assert get("poisson-nloglik")(close, counts, WEIGHTS) == pytest.approx(expected, rel=1e-5)
    expected = reference.mean_gamma_deviance(np.float64(counts), np.float64(close), sample_weight=WEIGHTS)
    assert float(get("gamma-deviance")(close, counts, WEIGHTS)) == pytest.approx(expected, 1e-5, 0)


def test_a_parameter_in_members_and_its_derivative():
    def score(alpha):
        return get("quantile", quantile_alpha=alpha)(GUESS, POSITIVE, WEIGHTS)

    scores, derivatives = jax.jit(jax.vmap(jax.value_and_grad(score)))(np.float32(ALPHAS))
    expected = [reference.mean_pinball_loss(POSITIVE, GUESS, sample_weight=WEIGHTS, alpha=alpha) for alpha in ALPHAS]
    np.testing.assert_allclose(scores, expected, rtol=1e-6)
    np.testing.assert_allclose(derivatives, np.average(POSITIVE - GUESS, weights=WEIGHTS), rtol=1e-5)


def test_a_score_that_comes_to_the_host_with_its_checks(monkeypatch):
    if jax.default_backend() == "cpu":
        monkeypatch.setattr(_call, "is_float32_on_a_gpu", lambda x: isinstance(x, jax.Array))
    last = jax.devices()[-1]
    preds, labels = jax.device_put((GUESS, POSITIVE), last)
    score, expected = get("mae")(preds, labels), reference.mean_absolute_error(POSITIVE, GUESS)
    assert score.dtype == np.float32 and float(score) == pytest.approx(expected, 1e-6)
    assert (score * preds).devices() == {last}
    with pytest.raises(ValueError, match="labels has -1 in row 0"):
        get("logloss")(preds, -(labels**0))
    with pytest.raises(ValueError, match=r"labels has shape \(59,\), but there are 60 rows"):
        get("mae")(preds, labels[1:])
    assert np.isnan(get("mae")(preds * np.nan, labels))

    def scaled(scale):
        return from_function(lambda preds, labels, _: scale * abs(preds - labels).mean())(preds, labels)

    assert float(jax.grad(scaled)(2.0)) == pytest.approx(expected, 1e-6)
    assert_same_bits(jax.jit(lambda: get("mae")(preds, labels))(), score)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("logloss", (CHANCE, 2 * SOFT**0, WEIGHTS), r"labels that are in \[0, 1\], but labels has 2 in row 0"),
        ("rmsle", (GUESS, -(SOFT**0), WEIGHTS), "greater than -1"),
        ("rmse", (GUESS, POSITIVE, -WEIGHTS), "weights must be finite and not negative"),
        ("rmse", (GUESS, POSITIVE[1:]), r"labels has shape \(59,\), but there are 60 rows"),
        ("mae", (WIDE, POSITIVE), r"have shape \[rows, 3\] and the labels \[rows\]"),
        ("mae", (GUESS[:0], POSITIVE[:0]), "not empty"),
        ("mlogloss", (CHANCE, BINARY), r"probabilities \[rows, classes\]"),
        ("aft-nloglik", (GUESS, POSITIVE), r"\[rows, 2\]"),
        ("quantile", (GUESS, POSITIVE), "needs quantile_alpha"),
        ("rmse@2", (), "takes no suffix"),
        ("error@half", (), "'@' and a number"),
        ("tweedie-nloglik@2", (), r"in \[1, 2\)"),
        ("loglos", (), "Did you mean 'logloss'.*aucpr"),
    ],
)
def test_bad_input(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        get(name)(*arguments)
