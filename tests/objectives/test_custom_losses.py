"""`from_loss` and `from_gradients` against closed forms and SciPy's minimiser. Fits are in test_gradients.py."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import expit, huber, softmax

from jboost.objectives import from_gradients, from_loss

RNG = np.random.default_rng(0)
ROWS = 41
MARGINS, LABELS = RNG.normal(0, 2, (2, ROWS, 3)).astype(np.float32)
WEIGHTS, CLASSES = np.float32(RNG.integers(0, 4, ROWS)), np.float32(RNG.integers(0, 3, ROWS))
M, Y = MARGINS[:, 0], LABELS[:, 0]


def gaussian(margin, label):
    return margin[1] + (label - margin[0]) ** 2 / (2 * jnp.exp(2 * margin[1]))


def cases():
    p, q, z = expit(M), softmax(MARGINS, axis=1), (Y - M) / np.exp(MARGINS[:, 1])
    yield from_loss(optax.sigmoid_binary_cross_entropy), M, np.float32(Y > 0), p - (Y > 0), p * (1 - p)
    robust = from_loss(optax.huber_loss, delta=1.5, min_hessian=0.1)
    yield robust, M, Y, np.clip(M - Y, -1.5, 1.5), np.where(np.abs(M - Y) < 1.5, 1, 0.1)
    yield from_loss(optax.l2_loss), MARGINS, LABELS, MARGINS - LABELS, np.ones_like(MARGINS)
    classes = from_loss(optax.softmax_cross_entropy_with_integer_labels, n_outputs=3)
    yield classes, MARGINS, CLASSES, q - np.eye(3)[CLASSES.astype(int)], q * (1 - q)
    grad = np.stack([-z / np.exp(MARGINS[:, 1]), 1 - z**2], axis=1)
    yield from_loss(gaussian, n_outputs=2), MARGINS[:, :2], Y, grad, np.stack([np.exp(-2 * MARGINS[:, 1]), 2 * z**2], 1)


@pytest.fixture(autouse=True)
def _as_optax_needs():
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@pytest.mark.parametrize("case", list(cases()), ids=["logistic", "huber", "targets", "classes", "gaussian"])
def test_gradients_and_the_hessians_diagonal(case):
    objective, margins, labels, *expected = case
    for found, pair in zip(objective.gradients(margins, labels, WEIGHTS), expected):
        np.testing.assert_allclose(found, (pair.T * WEIGHTS).T, rtol=1e-4, atol=2e-6)


intercept = jax.jit(lambda objective, *data: objective.intercept(*data))


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (3e4, 100), (-2e-3, 1e-4)])
def test_intercepts_at_any_scale(offset, scale):
    y = np.float32(offset + scale * Y)
    mean = np.average(y.astype(float), weights=WEIGHTS)
    spread = np.average((y - mean) ** 2, weights=WEIGHTS) ** 0.5
    found = intercept(from_loss(gaussian, n_outputs=2), y, WEIGHTS)
    np.testing.assert_allclose(found, [mean, np.log(spread)], rtol=1e-5)

    # Far from the labels this loss has no curvature, so Newton's method alone would not find it.
    best = minimize_scalar(lambda m: WEIGHTS @ huber(0.5, m - (y - offset) / scale), (-9, 9), tol=1e-12).x
    found = intercept(from_loss(optax.huber_loss, delta=0.5 * scale), y, WEIGHTS)
    np.testing.assert_allclose(found, offset + scale * best, rtol=1e-5)


def test_the_intercept_of_a_loss_without_curvature_or_with_a_flat_direction():
    absolute = from_loss(lambda margin, label: jnp.abs(margin - label), min_hessian=1)
    np.testing.assert_allclose(jax.jit(absolute.intercept)(Y), np.median(Y), rtol=1e-5)

    def log_odds(weights):
        margins = from_loss(optax.softmax_cross_entropy_with_integer_labels, n_outputs=3).intercept(CLASSES, weights)
        return margins[1] - margins[0]

    value, derivatives = jax.jit(jax.value_and_grad(log_odds))(WEIGHTS)
    totals = np.bincount(CLASSES.astype(int), WEIGHTS)
    np.testing.assert_allclose(value, np.log(totals[1] / totals[0]), atol=1e-6)
    np.testing.assert_allclose(derivatives, (CLASSES == 1) / totals[1] - (CLASSES == 0) / totals[0], atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda preds, labels, weights: (weights * (preds - labels), weights),
        lambda preds, labels, weights: (weights * (preds - labels), 1),
        jax.jit(lambda preds, labels, weights: (preds - labels, jnp.ones_like(preds))),
    ],
    ids=["weighted", "half weighted", "unweighted"],
)
def test_a_hand_written_pair_is_weighted_exactly_once(function):
    grad, hess = from_gradients(function).gradients(M, Y, WEIGHTS)
    np.testing.assert_array_equal([grad, hess], [WEIGHTS * (M - Y), WEIGHTS])


def test_parameters_are_leaves_that_can_be_swept():
    def grad(delta):
        return from_loss(optax.huber_loss, delta=delta).gradients(M, Y)[0]

    np.testing.assert_allclose(jax.vmap(grad)(jnp.array([0.5, 2])), [np.clip(M - Y, -d, d) for d in (0.5, 2)])
    assert len({jax.tree.structure(from_loss(optax.huber_loss, delta=delta)) for delta in (1.0, np.float32(2))}) == 1


@pytest.mark.parametrize(
    ("make", "labels", "message"),
    [
        (lambda: from_loss("mse"), Y, "A function is needed"),
        (lambda: from_loss(gaussian), Y, "n_outputs sets the length of the margin"),
        (lambda: from_loss(optax.l2_loss, min_hessian=-1), Y, "min_hessian must be finite and at least 0"),
        (
            lambda: from_gradients(lambda margin, label: margin),
            Y,
            "For one row's loss, use jboost.objectives.from_loss",
        ),
        (lambda: from_gradients(lambda preds, labels, weights: preds), Y, "must return (grad, hess)"),
        (lambda: from_gradients(lambda preds, labels, weights: (preds[:3], 1)), Y, "in the margins' shape (41,)"),
    ],
)
def test_bad_functions(make, labels, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=re.escape(message)):
        make().gradients(M, labels)


@pytest.mark.parametrize("label", [0.5, -1, 3])
def test_a_label_that_indexes_the_margin_must_be_one_of_its_classes(label):
    objective = from_loss(lambda margin, label: jax.nn.logsumexp(margin) - margin[label], n_outputs=3)
    with pytest.raises(ValueError, match=f"whole numbers from 0 to 2, but labels has {label} in row 4"):
        objective.gradients(MARGINS, np.where(np.arange(ROWS) == 4, label, CLASSES))
