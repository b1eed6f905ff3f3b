import jax
import jax.numpy as jnp
import numpy as np
import pytest
from forests import random_model, random_rows, with_routes

from jboost import predict
from jboost._predict.soft import soft_predict

X, SCALE = random_rows(0), np.array([1, 2, 0.5, 1, 1], np.float32)
MODEL = random_model(0, trees=(3, 2, 2))
THRESHOLDS = MODEL.thresholds.at[0, 0, :, 0].set(jnp.array([jnp.inf, -jnp.inf]))
MODEL = MODEL.replace(thresholds=THRESHOLDS)


def by_recursion(X, thresholds, values, temperature):
    """The documented formula, in float64."""
    routes = jax.device_get(MODEL._forest.routes)

    def mean(tree, node):
        left, feature, _, missing_left, categorical, bits = (x[tree][node] for x in routes)
        if left < 0:
            return values[tree][node]
        x, threshold = X[:, feature], thresholds[tree][node]
        if categorical:
            right = np.isin(x, np.flatnonzero(np.unpackbits(bits.view(np.uint8), bitorder="little")))
        elif np.isinf(threshold):
            right = threshold < 0
        else:
            logit = (x - threshold) / (temperature * float(SCALE[feature])) + 2 * np.log1p(0.005 / temperature)
            right = (1 + np.tanh(logit / 2)) / 2
        right = np.where(np.isnan(x), ~missing_left, right).astype(float)
        return (1 - right) * mean(tree, left) + right * mean(tree, left + 1)

    sums = [sum(mean((r, output, p), 0) for r in range(3) for p in range(2)) for output in range(2)]
    return np.stack(sums, axis=1) + np.asarray(MODEL.intercept)


def soft(X, thresholds, values, temperature):
    model = MODEL.replace(thresholds=thresholds, leaf_values=values)
    return soft_predict(model, X, temperature=temperature, scale=SCALE)


@jax.jit
def gradients(*inputs):
    return jax.grad(lambda inputs: (soft(*inputs) ** 2).sum())(inputs)


def test_follows_its_formula():
    inputs = (X, np.asarray(THRESHOLDS), np.asarray(MODEL.leaf_values), 0.3)
    np.testing.assert_allclose(soft(*inputs), by_recursion(*inputs), atol=3e-6)


def test_gradients_match_finite_differences():
    inputs = [np.asarray(x, float) for x in (X, THRESHOLDS, MODEL.leaf_values, 0.3)]
    for i, gradient in enumerate(gradients(*map(jnp.float32, inputs))):
        step = 1e-6 * np.random.default_rng(i).normal(size=inputs[i].shape) * (np.arange(5) < 4 if i == 0 else 1)
        up, down = ((by_recursion(*inputs[:i], inputs[i] + s, *inputs[i + 1 :]) ** 2).sum() for s in (step, -step))
        np.testing.assert_allclose((np.asarray(gradient) * step).sum(), (up - down) / 2, rtol=1e-4)


@pytest.mark.parametrize("temperature", [0, 1e-12, 0.3, 1e6])
def test_gradients_are_finite_and_skip_what_is_not_a_number(temperature):
    found = gradients(jnp.asarray(X), THRESHOLDS, MODEL.leaf_values, jnp.float32(temperature))
    assert all(np.isfinite(gradient).all() for gradient in found)
    assert not found[0][~np.isfinite(X)].any() and not found[0][:, -1].any()
    assert not found[1][jnp.isinf(THRESHOLDS) | MODEL._forest.routes.categorical].any()


def test_tends_to_predict_for_rows_on_a_threshold_too():
    temperatures = jnp.array([1e-2, 1e-3, 1e-4, 1e-6, 0], jnp.float32)
    members = jax.vmap(lambda t: soft_predict(MODEL, X, temperature=t, n_rounds=2))(temperatures)
    errors = np.abs(members - predict(MODEL, X, n_rounds=2)[None]).max(axis=(1, 2))
    assert errors[0] > errors[1] > errors[2] > 2e-6 > errors[3:].max()


def test_a_deep_tree_in_blocks_of_rows_with_x64(monkeypatch):
    monkeypatch.setattr("jboost._predict.soft.CELLS_AT_ONCE", 1000)
    model, margin = random_model(1, trees=(1, 1, 1), splits=65, chain=True), np.arange(len(X)) / 10
    left, cover = np.asarray(model._forest.routes.left), np.asarray(model._forest.cover)
    model = with_routes(model, missing_left=np.take_along_axis(cover, left, -1) > cover / 2)
    rows = np.where(np.arange(len(X))[:, None] == 0, np.nan, X)  # the first goes all the way down
    with jax.enable_x64(True):
        found = soft_predict(model, rows, temperature=0, base_margin=margin)
    np.testing.assert_allclose(found, predict(model, rows, base_margin=margin), atol=1e-6, strict=True)


def test_the_derivative_keeps_nothing_per_row_and_node():
    rows = jax.ShapeDtypeStruct((10**6, 5), jnp.float32)
    memory = gradients.lower(rows, THRESHOLDS, MODEL.leaf_values, 0.1).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * 10**6 * MODEL.leaf_values.size / 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(temperature=-1), "temperature must be finite and not negative, but is -1"),
        (dict(temperature=[1, 2]), "temperature must be one number"),
        (dict(temperature=1, scale=np.nan), "scale must be finite and not negative, but is nan"),
        (dict(temperature=1, scale=[1, 2]), r"scale has shape \(2,\), but the model has 5 features"),
        (dict(temperature=1, output="leaf"), "Unknown output 'leaf'"),
    ],
)
def test_bad_options_are_errors_while_tracing(options, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda X: soft_predict(MODEL, X, **options), X)
