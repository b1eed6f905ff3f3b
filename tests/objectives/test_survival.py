"""Cox and AFT, against their likelihoods written out in float64."""

import itertools

import jax
import numpy as np
import pytest
from helpers import assert_same_bits
from numpy.testing import assert_allclose
from scipy import special, stats

from jboost import metrics, objectives
from jboost._kernels.backend import Backend
from jboost._survival import aft

COX = objectives.get("survival:cox")


@jax.jit
def cox_loss(margins, labels, weights=None):
    """As training computes it."""
    return metrics.get("cox-nloglik")._bind_margins(COX, labels, weights, None, Backend())(margins)


def breslow(margins, labels, weights):
    """The mean loss, and the gradient pair of the summed loss, from a table of who is at risk at each event."""
    margins, weights = margins.astype(np.float64), weights.astype(np.float64)
    events = (labels > 0) & (weights > 0)
    at_risk = (np.abs(labels)[None] >= labels[events, None]) & (weights > 0)
    logits = np.where(at_risk, margins + np.log(np.where(weights > 0, weights, 1)), -np.inf)
    shares = special.softmax(logits, axis=1)
    loss = np.average(special.logsumexp(logits, axis=1) - margins[events], weights=weights[events])
    return loss, weights[events] @ shares - weights * events, weights[events] @ (shares * (1 - shares))


def cox_rows(spread=1, rows=16):
    rng = np.random.default_rng(0)
    labels = (rng.integers(0, 7, rows) * rng.choice([1, 1, -1], rows)).astype(np.float32)
    margins = rng.normal(size=rows) - (spread - 1) * np.abs(labels)
    return margins.astype(np.float32), labels, rng.integers(0, 4, rows).astype(np.float32) * np.float32(1.7)


@pytest.mark.parametrize(("spread", "scale"), [(1, 1), (50, 1), (-50, 1), (1, 1e30), (1, 1e-30)])
def test_cox_has_breslows_sums_with_ties_weights_and_distant_margins(spread, scale):
    margins, labels, weights = cox_rows(spread)
    weights *= np.float32(scale)
    loss, grad, hess = breslow(margins, labels, weights)
    assert_allclose(COX.gradients(margins, labels, weights), [grad, hess], rtol=1e-5, atol=2e-6 * scale)
    assert_allclose(cox_loss(margins, labels, weights), loss, rtol=1e-6)


def test_cox_gradients_have_the_right_derivatives():
    margins, labels, weights = cox_rows(rows=6)
    by_tree_output = jax.jit(jax.jacrev(lambda margins: COX.gradients(margins, labels, weights)[0]))(margins)
    assert_allclose(np.diag(by_tree_output), breslow(margins, labels, weights)[2], atol=1e-6)
    assert_allclose(np.sum(by_tree_output, axis=1), 0, atol=1e-6)


def test_cox_with_large_margins():
    labels, zeros = np.float32([2, 2, 3]), np.zeros(3, np.float32)
    assert_allclose([cox_loss(zeros, labels), cox_loss(zeros + 100, labels)], 0.732408, rtol=1e-6)
    assert_same_bits(COX.gradients(zeros, labels), COX.gradients(zeros + 100, labels))


@pytest.mark.parametrize("labels", list(itertools.permutations([2, -2, 3])))
def test_cox_ignores_the_order_of_tied_rows(labels):
    grad, hess = COX.gradients(np.zeros(3), labels)
    assert_allclose(grad, np.where(np.array(labels) == 2, -2 / 3, 1 / 3), rtol=1e-6)
    assert_allclose(hess, 2 / 9, rtol=1e-6)


NOISES = {"normal": stats.norm, "logistic": stats.logistic, "extreme": stats.gumbel_l}
SCALE = 0.75


def aft_loss(noise, margins, lower, upper):
    with np.errstate(all="ignore"):
        low, high = ((np.log(time) - margins) / SCALE for time in (lower, upper))
        from_above = noise.logsf(low) + np.log(-np.expm1(noise.logsf(high) - noise.logsf(low)))
        from_below = noise.logcdf(high) + np.log(-np.expm1(noise.logcdf(low) - noise.logcdf(high)))
        between = np.where(low + high > 0, from_above, from_below)
        return -np.where(lower == upper, noise.logpdf(low) - np.log(SCALE * lower), between)


@pytest.mark.parametrize("name", NOISES)
def test_aft_keeps_its_digits_in_the_tails_and_for_narrow_intervals(name):
    bounds = [(2, 2), (0, 2), (2, np.inf), *((2, 2 + width) for width in (1e-3, 0.03, 0.2, 0.5, 1, 5, 100))]
    grid = np.linspace(-3 if name == "extreme" else -25, 25, 141, dtype=np.float32)
    margins, labels = np.tile(grid, len(bounds)), np.repeat(np.float32(bounds), len(grid), axis=0)
    found = jax.jit(aft.row_losses, static_argnums=2)(margins, labels, name, np.float32(SCALE))

    step = 0.01
    at = [aft_loss(NOISES[name], margins + np.float64(k * step), *labels.T.astype(np.float64)) for k in range(-2, 3)]
    assert_allclose(found.value, at[2], rtol=1e-5, atol=1e-6)
    assert_allclose(found.gradient, np.dot([1, -8, 0, 8, -1], at) / (12 * step), rtol=1e-5, atol=2e-6)
    assert_allclose(found.curvature, np.dot([-1, 16, -30, 16, -1], at) / (12 * step**2), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", NOISES)
def test_aft_is_finite_and_points_home_from_any_margin(name):
    objective = objectives.get("survival:aft", aft_loss_distribution=name)
    bounds = [(2, 2), (0, 2), (2, np.inf), (2, 2.000001), (1, 3), (1e-30, 1e30), (0, np.inf), (-np.inf, 2)]
    grid = np.float32([-1e30, -1e4, -100, 100, 1e4, 1e30])
    margins, labels = np.tile(grid, len(bounds)), np.repeat(np.float32(bounds), len(grid), axis=0)

    def total(objective, margins, labels):
        grad, hess = objective.row_gradients(margins, labels)
        return (grad + hess).sum(), (grad, hess)

    derivatives, (grad, hess) = jax.device_get(
        jax.jit(jax.grad(total, (0, 1, 2), has_aux=True))(objective, margins, labels)
    )
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((derivatives, grad, hess)))
    outside = np.where(margins > 0, labels[:, 1] < np.inf, labels[:, 0] > 0)
    assert (grad * np.sign(margins) > 0.99)[outside].all()
    assert_allclose(grad[~outside], 0, atol=1e-20)


@pytest.mark.parametrize("bounds", [(3, 2), (-1, 2), (0, 0), (np.inf, np.inf), (np.nan, 1), (1, np.nan)])
def test_aft_refuses_bounds_that_hold_no_time(bounds):
    with pytest.raises(ValueError, match="0 <= lower <= upper.* in row 1"):
        objectives.get("survival:aft").gradients(np.zeros(2), [(1, 2), bounds])
