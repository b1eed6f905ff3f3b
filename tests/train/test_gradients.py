"""Derivatives through `fit` and `predict`, against float64 finite differences of boosting on the same trees."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from forests import random_model, random_rows
from helpers import make_table, member
from scipy.optimize import brentq
from scipy.special import softmax

import jboost

ROWS, ROUNDS = 120, 4
ALL_X, SCORE = make_table(rows=ROWS + 40, features=3, categories=8)
X = ALL_X[:ROWS]
RNG = np.random.default_rng(0)
WEIGHTS = RNG.uniform(0.5, 2, ROWS)
PROBE = RNG.normal(size=(len(ALL_X), 3)).astype(np.float32)  # the loss is this times the margins
RULES = dict(reg_lambda=1.5, reg_alpha=0.2, max_delta_step=0.6)


@pytest.fixture(scope="module")
def bins():
    return jboost.bin_features(X)


def replay(leaves, start, pair, rates, rules, momentum=0.0):
    """Margins [rows, outputs] of all rows from boosting on the first ones, with each row's leaves given."""
    margins, velocity = np.array(start, float), 0
    leaves = np.reshape(leaves, (len(margins), len(rates), margins.shape[1], -1))
    for round, rate in enumerate(rates):
        grad, hess = pair(margins[:ROWS])
        velocity = grad + momentum * velocity
        for output, tree in np.ndindex(leaves.shape[2:]):
            leaf = leaves[:, round, output, tree]
            G, H = (np.bincount(leaf[:ROWS], x[:, output], leaf.max() + 1) for x in (velocity, hess))
            shrunk = np.sign(G) * np.maximum(np.abs(G) - rules["reg_alpha"], 0)
            weight = -shrunk / np.where(H != 0, H + rules["reg_lambda"], 1)
            limit = rules.get("max_delta_step", np.inf)
            margins[:, output] += rate * np.clip(weight, -limit, limit)[leaf] / leaves.shape[3]
    return margins


def assert_gradients(value, gradients, exact, inputs):
    """Each input moves along a random direction. One-sided, since a weight or a penalty of 0 cannot fall."""
    inputs = {name: np.float32(x).astype(float) for name, x in inputs.items()}
    np.testing.assert_allclose(value, exact(inputs), rtol=1e-4)
    for name, x in inputs.items():
        step = 1e-6 * np.random.default_rng(1).uniform(0, 1, x.shape)
        at = [exact(inputs | {name: x + k * step}) for k in range(3)]
        expected, terms = (4 * at[1] - 3 * at[0] - at[2]) / 2, np.asarray(gradients[name], float) * step
        assert expected != 0, name
        np.testing.assert_allclose(terms.sum(), expected, atol=1e-4 * np.abs(terms).sum(), err_msg=name)


def value_and_gradients(fit):
    """Of a loss on all rows, with the leaves that they reach."""

    def loss(inputs, bins):
        model, base_margin = fit(inputs, bins), inputs.get("base_margin")
        margins = jboost.predict(model, ALL_X, output="margin", base_margin=base_margin).reshape(len(ALL_X), -1)
        return (margins * PROBE[:, : margins.shape[1]]).sum(), (model, jboost.predict(model, ALL_X, output="leaf"))

    return jax.value_and_grad(loss, has_aux=True)


def probed(margins):
    return (margins * PROBE[:, : margins.shape[1]]).sum()


def as_float32(inputs):
    return jax.tree.map(np.float32, inputs)


def test_tuned_kernels_under_vmap_of_grad_with_empty_nodes(bins):
    def fit(inputs, bins):
        numbers = {name: inputs[name] for name in (*RULES, "learning_rate", "tweedie_variance_power")}
        params = jboost.Params(objective="reg:tweedie", n_rounds=ROUNDS, max_depth=4, min_child_weight=4, **numbers)
        return jboost.fit(params, bins, inputs["y"], sample_weight=inputs["weights"], backend="tuned")

    def exact(inputs, leaves):
        y, w, p = inputs["y"][:, None], inputs["weights"][:, None], inputs["tweedie_variance_power"]

        def pair(margins):
            rising, falling = w * np.exp((2 - p) * margins), w * y * np.exp((1 - p) * margins)
            return rising - falling, (2 - p) * rising + (p - 1) * falling

        start = np.full((len(ALL_X), 1), np.log(np.average(y, weights=w)))
        return probed(replay(leaves, start, pair, [inputs["learning_rate"]] * ROUNDS, inputs))

    usual = RULES | dict(learning_rate=0.4, tweedie_variance_power=1.3, y=np.exp(SCORE[:ROWS] / 2), weights=WEIGHTS)
    bare = usual | dict(reg_lambda=0.0, reg_alpha=0.0, weights=WEIGHTS * (np.arange(ROWS) % 3 > 0))
    members = jax.tree.map(lambda *x: np.float32(x), usual, bare)
    (values, (models, leaves)), gradients = jax.jit(jax.vmap(value_and_gradients(fit), (0, None)))(members, bins)
    assert (models._forest.cover == 0).any(axis=-1).all()  # every tree has empty nodes
    for i, inputs in enumerate((usual, bare)):
        assert_gradients(
            values[i], member(gradients, i), lambda inputs, i=i: exact(inputs, np.asarray(leaves[i])), inputs
        )


def test_reference_kernels_with_classes_base_margin_and_a_rate_per_round(bins):
    classes = np.digitize(SCORE, [-0.5, 0.5])

    def fit(inputs, bins):
        params = jboost.Params(objective="multi:softprob", num_class=3, n_rounds=ROUNDS, max_depth=2).replace(
            learning_rate=jboost.PerRound(inputs["rates"]), num_parallel_tree=2, early_stopping_rounds=ROUNDS
        )
        params, margins = params.replace(**{name: inputs[name] for name in RULES}), inputs["base_margin"]
        watched = jboost.EvalSet(X, classes[:ROWS], base_margin=margins[:ROWS])
        options = dict(sample_weight=inputs["weights"], base_margin=margins[:ROWS], eval_set=[watched])
        return jboost.fit(params, bins, classes[:ROWS], backend="reference", **options)

    def exact(inputs):
        def pair(margins):
            p, w = softmax(margins, axis=1), inputs["weights"][:, None]
            return w * (p - np.eye(3)[classes[:ROWS]]), w * 2 * p * (1 - p)

        return probed(replay(np.asarray(leaves), inputs["base_margin"], pair, inputs["rates"], inputs))

    margins = np.random.default_rng(2).normal(0, 0.3, PROBE.shape)
    inputs = RULES | dict(rates=np.linspace(0.5, 0.2, ROUNDS), weights=WEIGHTS, base_margin=margins)
    (value, (_, leaves)), gradients = jax.jit(value_and_gradients(fit))(as_float32(inputs), bins)
    assert_gradients(value, gradients, exact, inputs)


def test_a_custom_loss_a_schedule_and_an_optimizer_that_close_over_what_varies(bins):
    def fit(inputs, bins):
        def loss(margin, label, tilt):
            return jnp.cosh((margin - label) / inputs["width"]) + tilt * margin

        params = jboost.Params(n_rounds=ROUNDS, max_depth=2, reg_alpha=0.1, gamma=inputs["gamma"]).replace(
            objective=jboost.objectives.from_loss(loss, tilt=inputs["tilt"]),
            learning_rate=lambda round: inputs["rate"] * optax.linear_schedule(1.0, 0.2, 4)(round),
        )
        return jboost.fit(params, bins, inputs["y"], optimizer=optax.sgd(1.0, momentum=inputs["momentum"]))

    def exact(inputs):
        def pair(margins):
            z = (margins - inputs["y"][:, None]) / inputs["width"]
            return np.sinh(z) / inputs["width"] + inputs["tilt"], np.cosh(z) / inputs["width"] ** 2

        start = np.full((len(ALL_X), 1), brentq(lambda m: pair(m)[0].sum(), -5, 5, xtol=1e-15))
        rates, rules = inputs["rate"] * np.array([1, 0.8, 0.6, 0.4]), dict(reg_alpha=0.1, reg_lambda=1)
        return probed(replay(np.asarray(leaves), start, pair, rates, rules, inputs["momentum"]))

    inputs = dict(width=2.0, tilt=0.05, rate=0.5, momentum=0.6, y=SCORE[:ROWS])
    with jax.numpy_dtype_promotion("standard"):  # optax's schedules divide whole numbers
        (value, (_, leaves)), gradients = jax.jit(value_and_gradients(fit))(as_float32(inputs | {"gamma": 0.01}), bins)
    assert_gradients(value, gradients, exact, inputs)
    assert gradients["gamma"] == 0


def test_a_derivative_keeps_five_bytes_per_row_and_round_and_a_plain_fit_none():
    rows = 100_000
    table, column = jax.ShapeDtypeStruct((rows, 3), jnp.float32), jax.ShapeDtypeStruct((rows,), jnp.float32)
    binned = jax.eval_shape(jboost.bin_features, table)

    def leaf_values(rate, weights, y, bins):
        params = jboost.Params(objective="binary:logistic", n_rounds=500, learning_rate=rate, subsample=0.8)
        return jboost.fit(params, bins, y, sample_weight=weights).leaf_values

    def backward_pass(rate, weights, y, bins):
        return jax.vjp(lambda *inputs: leaf_values(*inputs, bins), rate, weights, y)[1]

    kept = jax.tree.leaves(jax.eval_shape(backward_pass, 0.1, column, column, binned))
    assert 5 <= sum(x.size * x.dtype.itemsize for x in kept) / (rows * 500) < 5.25
    plain = str(jax.make_jaxpr(leaf_values)(0.1, column, column, binned))
    assert f"[500,1,{rows}]" not in plain and f"[500,1,1,{rows}]" not in plain and f"[1,{rows}]" in plain


def test_adam_tunes_leaf_values_to_the_least_squares_fit():
    model, rows = random_model(0, trees=(3, 1, 1), splits=3), random_rows(0, rows=80)
    y, start = RNG.normal(size=(2, 80)).astype(np.float32)
    leaves = np.asarray(jboost.predict(model, rows, output="leaf"))
    design = np.concatenate([np.eye(7)[column] for column in leaves.T], axis=1)

    def loss(values, start):
        return optax.l2_loss(jboost.predict(model.replace(leaf_values=values), rows, base_margin=start), y).sum()

    def update(carry, _):
        value, gradients = jax.value_and_grad(loss, (0, 1))(carry[0], start)
        step, state = adam.update(gradients[0], carry[1])
        return (carry[0] + step, state), (value, gradients)

    adam = optax.adam(0.05)
    with jax.numpy_dtype_promotion("standard"):
        _, (values, gradients) = jax.lax.scan(update, (model.leaf_values, adam.init(model.leaf_values)), length=500)
    residuals = design @ np.ravel(model.leaf_values) + start - y
    np.testing.assert_allclose(gradients[0][0].ravel(), design.T @ residuals, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(gradients[1][0], residuals, atol=1e-5)
    best = design @ np.linalg.lstsq(design, y - start)[0] + start - y
    np.testing.assert_allclose(values[-1], (best**2).sum() / 2, rtol=1e-4)
