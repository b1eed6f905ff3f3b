"""Objectives that predict medians, quantiles and expectiles."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._base.settings import Number, setting
from jboost._data.arrays import by_output
from jboost._jax.checks import Report, require
from jboost._kernels.backend import Backend
from jboost._links import LEAST_GAP, alphas_of
from jboost._numerics.exact import unfused, weighted_mean
from jboost.objectives._base import LeafQuantiles, Objective, OneLabelPerRow, Pair
from jboost.objectives._order_statistics import group_quantiles, quantiles, whole_weights


class Ascending(Number):
    """A setting that is one number, or a list of numbers in ascending order."""

    def clean(self, name: str, value: Any) -> Any:
        value = super().clean(name, value)
        if np.ndim(value) > 1 or np.size(value) == 0:
            raise ValueError(f"{name} must be a number or a list of numbers, but has shape {np.shape(value)}")
        if isinstance(value, np.ndarray) and (np.diff(value) < 0).any():
            raise ValueError(f"{name} must be in ascending order, but is {value}")
        return value

    def check(self, name: str, value: Any) -> Report:
        report, values = super().check(name, value), jnp.atleast_1d(value)
        message = f"{name} must be in ascending order, but falls to {{value}}"
        return report + require(values[1:] >= values[:-1], values[1:], message)


class RefitsLeaves(Objective):
    """A loss without curvature. The gradients choose the splits, and each leaf is a quantile of its residuals."""

    _intercept_by_sums = False
    _has_constant_hessian = True

    @property
    def _alphas(self) -> Array:
        return jnp.full(1, 0.5, jnp.float32)

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return quantiles(labels, weights, self._alphas)

    def _bind_leaf_quantiles(self, labels: Array, weights: Array | None, backend: Backend) -> LeafQuantiles:
        counts = whole_weights(weights, len(labels))

        def refit(margins: Array, leaves: Array, sampled: Array, n_nodes: int) -> Array:
            outputs, parallel, rows = leaves.shape
            residuals = jnp.repeat(by_output(labels) - margins, parallel, axis=0)
            counted = jnp.where(jnp.broadcast_to(sampled, leaves.shape).reshape(-1, rows), counts[None], 0)
            alphas = jnp.repeat(jnp.broadcast_to(self._alphas, (outputs,)), parallel)
            values = group_quantiles(backend, residuals, counted, leaves.reshape(-1, rows), alphas, n_nodes)
            return values.reshape(outputs, parallel, n_nodes)

        return refit


class OutputPerAlpha(OneLabelPerRow):
    """An objective with one output for each level in `quantile_alpha` or `expectile_alpha`."""

    @property
    def _alphas(self) -> Array:
        return jnp.atleast_1d(jnp.asarray(alphas_of(self._built_in_name, vars(self)), jnp.float32))

    @property
    def _outputs(self) -> int:
        return np.size(alphas_of(self._built_in_name, vars(self)))


class AbsoluteError(RefitsLeaves):
    """The absolute error, |margin - label|."""

    name = "reg:absoluteerror"
    default_metric = "mae"

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        return jnp.sign(margins - labels), jnp.ones_like(margins)


class QuantileError(OutputPerAlpha, RefitsLeaves):
    """The pinball loss. A row's predictions are its margins in ascending order, so quantiles never cross."""

    name = "reg:quantileerror"
    default_metric = "quantile"
    quantile_alpha: Any = setting(Ascending(0, 1, max_dims=1))

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        residuals = margins.reshape(len(labels), -1) - labels[:, None]
        grad = jnp.where(jnp.isnan(residuals), jnp.nan, (residuals >= 0).astype(jnp.float32)) - self._alphas[None]
        return grad.reshape(margins.shape), jnp.ones_like(margins)


class ExpectileError(OutputPerAlpha):
    """The asymmetric squared error. Each margin after the first sets a positive gap, so expectiles never cross."""

    name = "reg:expectileerror"
    default_metric = "expectile"
    expectile_alpha: Any = setting(Ascending(0, 1, max_dims=1))

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        residuals = [expectile - labels for expectile in self._columns(self.inverse_link(margins))]
        sides = [jnp.where(r >= 0, 1 - alpha, alpha) for r, alpha in zip(residuals, self._alphas)]
        # A margin moves its own expectile and all later ones.
        grad, hess = (
            self._joined(list(itertools.accumulate(terms[::-1]))[::-1])
            for terms in ([unfused(side * r) for side, r in zip(sides, residuals)], sides)
        )
        derivatives = self._joined([jnp.ones_like(labels), *map(jax.nn.sigmoid, self._columns(margins)[1:])])
        return derivatives * grad, derivatives * derivatives * hess

    def link(self, predictions: Array) -> Array:
        columns = self._columns(predictions)
        gaps = [jnp.maximum(high - low - LEAST_GAP, LEAST_GAP) for low, high in itertools.pairwise(columns)]
        return self._joined([columns[0], *(gap + jnp.log(-jnp.expm1(-gap)) for gap in gaps)])

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        mean = weighted_mean(labels, weights)
        residuals, alphas = (mean - labels)[:, None], self._alphas[None]
        sides = jnp.where(residuals >= 0, 1 - alphas, alphas)
        steps = weighted_mean(sides * residuals, weights) / jnp.maximum(weighted_mean(sides, weights), 1e-16)
        return self.link(jax.lax.cummax(mean - steps))

    def _columns(self, x: Array) -> list[Array]:
        """Split margins or predictions into one array for each expectile."""
        return list(jnp.unstack(x, axis=-1)) if self._outputs > 1 else [x]

    def _joined(self, columns: list[Array]) -> Array:
        """Undo `_columns`."""
        return jnp.stack(columns, axis=-1) if len(columns) > 1 else columns[0]
