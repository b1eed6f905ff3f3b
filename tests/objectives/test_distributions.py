"""Distributions, against SciPy's and autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_bits

import jboost
from jboost._links import LOWER_BOUNDS
from jboost.objectives import distribution

stats = pytest.importorskip("scipy.stats")

ORACLES = {
    "normal": (stats.norm, [[3, 2], [-1e5, 3e4]]),
    "lognormal": (lambda centre, spread: stats.lognorm(spread, scale=np.exp(centre)), [[0.5, 0.8], [9, 0.1]]),
    "student_t": (lambda location, scale, df: stats.t(df, location, scale), [[1, 2, 2.5], [0, 1, 7], [0, 0.1, 300]]),
    "gamma": (lambda mean, shape: stats.gamma(shape, scale=mean / shape), [[3, 0.7], [2, 6], [1e4, 400]]),
    "negative_binomial": (lambda mean, size: stats.nbinom(size, size / (size + mean)), [[0.3, 2], [4, 0.6], [300, 50]]),
}
CASES = [(name, parameters) for name, (_, cases) in ORACLES.items() for parameters in cases]
LEVELS = np.array([0.01, 0.3, 0.55, 0.9, 0.999])


def log_density(oracle, y):
    return oracle.logpmf(y) if hasattr(oracle, "pmf") else oracle.logpdf(y)


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_helpers_and_metrics(name, parameters):
    objective, oracle = distribution(name), ORACLES[name][0](*parameters)
    y, rows = oracle.ppf(LEVELS), np.tile(np.float32(parameters), (5, 1))
    np.testing.assert_allclose(objective.mean(rows), oracle.mean(), rtol=1e-5)
    np.testing.assert_allclose(objective.quantile(rows, LEVELS)[0], y, rtol=3e-4)
    np.testing.assert_allclose(objective.log_density(rows, y), log_density(oracle, y), rtol=1e-4, atol=1e-5)
    nll, crps = (jboost.metrics.get(metric, distribution=name)(rows, y) for metric in ("nll", "crps"))
    assert nll == pytest.approx(-log_density(oracle, y).mean(), rel=1e-4)
    if name == "negative_binomial":
        counts = np.arange(3000)[:, None]
        expected = np.square(oracle.cdf(counts) - (counts >= y)).sum(axis=0)
    else:  # twice the pinball loss over all levels
        levels = (np.arange(20_000)[:, None] + 0.5) / 20_000
        expected = 2 * ((y - oracle.ppf(levels)) * (levels - (y < oracle.ppf(levels)))).mean(axis=0)
    assert crps == pytest.approx(expected.mean(), rel=1e-3)


@pytest.mark.parametrize(("name", "parameters"), CASES)
def test_a_step_is_the_gradient_over_the_information(name, parameters):
    objective, oracle = distribution(name), ORACLES[name][0](*parameters)
    y = np.float32(oracle.ppf((np.arange(20_000) + 0.5) / 20_000))
    margins = np.tile(objective.link(np.float32(parameters)), (len(y), 1))

    def loss(margins):
        return -log_density(ORACLES[name][0](*predictions_in_float64(objective, margins)), np.float64(y))

    steps = np.eye(len(parameters)) * 1e-4
    exact = np.stack([(loss(margins[0] + step) - loss(margins[0] - step)) / 2e-4 for step in steps], axis=1)
    unit = np.ones(len(parameters))
    unit[0] = parameters[1] ** 2 if name in ("normal", "lognormal", "student_t") else 1
    grad, hess = map(np.asarray, objective.gradients(margins, y))
    np.testing.assert_allclose(grad / unit / exact.std(axis=0), exact / exact.std(axis=0), rtol=2e-3, atol=5e-3)
    closed = 1 if name == "negative_binomial" else len(parameters)
    np.testing.assert_allclose((hess.min(axis=0) / unit)[:closed], np.square(exact).mean(axis=0)[:closed], rtol=0.1)


def predictions_in_float64(objective, margins):
    least = LOWER_BOUNDS[objective.distribution].values()
    return [x if low is None else low + np.exp(x) for x, low in zip(np.float64(margins), least)]


@pytest.mark.parametrize("name", ORACLES)
def test_a_fit_recovers_the_parameters_and_is_saved(name, tmp_path):
    make, (first, second, *_) = ORACLES[name]
    first, second = {"normal": ([3, 2], [9, 0.5]), "lognormal": (first, [2, 0.3])}.get(name, (first, second))
    X, rng = np.repeat([[0.0], [1.0]], 4000, axis=0), np.random.default_rng(0)
    y = np.concatenate([rng.permutation(make(*p).ppf((np.arange(4000) + 0.5) / 4000)) for p in (first, second)])
    model = jboost.fit({"objective": distribution(name), "eval_metric": ["crps", "nll"]}, X, y, eval_set=(X, y))
    np.testing.assert_allclose(jboost.predict(model, X[[0, -1]]), [first, second], rtol=0.04, atol=1e-3)
    assert model.history["validation_0"]["nll"][-1] == pytest.approx(
        float(-model.objective.log_density(jboost.predict(model, X), y).mean()), rel=1e-5
    )
    jboost.save(model, tmp_path / "model.json")
    assert_same_bits(jboost.predict(jboost.load(tmp_path / "model.json"), X), jboost.predict(model, X))


@pytest.mark.parametrize("name", ["normal", "lognormal", "student_t", "gamma"])
def test_the_labels_unit_changes_nothing(name):
    rng = np.random.default_rng(0)
    X = rng.integers(4, size=(600, 2))
    y = rng.gamma(2 + X[:, 0], 1 + X[:, 1])
    params = jboost.Params(objective=distribution(name), n_rounds=20, max_depth=2)
    quantiles = [
        params.objective.quantile(jboost.predict(jboost.fit(params, X, y * unit), X), 0.8) / unit
        for unit in (1, 1e-9, 1e12)
    ]
    np.testing.assert_allclose(quantiles[1:], [quantiles[0]] * 2, rtol=1e-3)


def test_bad_input():
    with pytest.raises(ValueError, match="Did you mean 'lognormal'"):
        distribution("log-normal")
    with pytest.raises(ValueError, match=r"whole numbers from 0, but y has 0\.5 in row 1"):
        jboost.fit({"objective": distribution("negative_binomial")}, [[0], [1]], [1, 0.5])
    with pytest.raises(ValueError, match="nll needs a distribution"):
        jboost.fit({"eval_metric": "nll"}, [[0], [1]], [1, 0.5], eval_set=([[0]], [1]))
    assert jnp.isneginf(jax.jit(distribution("gamma").log_density)(jnp.ones(2), -1.0))
