"""Metrics for regression, which are means of each row's error."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jboost._base.settings import Number, setting, within
from jboost._numerics.exact import exponent, per_row, power_of_two, unfused
from jboost.metrics._base import Metric, mean_score


class RootMeanSquaredError(Metric):
    name = "rmse"

    def _errors(self, preds: Array, labels: Array) -> Array:
        return labels - preds

    def _mean(self, preds: Array, labels: Array, weights: Array | None) -> Array:
        errors = self._errors(preds, labels)
        counted = errors if weights is None else jnp.where(per_row(weights, errors) > 0, errors, 0)
        # In units of the largest error, squares neither overflow nor vanish.
        power = jnp.clip(exponent(jnp.abs(lax.stop_gradient(counted)).max()), -126, 126)
        mean = mean_score(jnp.square(errors * power_of_two(-power)), weights)
        return jnp.where(mean == 0, 0, jnp.sqrt(jnp.where(mean == 0, 1, mean))) * power_of_two(power)


class RootMeanSquaredLogError(RootMeanSquaredError):
    name = "rmsle"
    label_domain = within(-1, ends="(]")

    def _errors(self, preds: Array, labels: Array) -> Array:
        return unfused(jnp.log1p(labels)) - unfused(jnp.log1p(preds))


class MeanAbsoluteError(Metric):
    name = "mae"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return jnp.abs(labels - preds)


class MeanAbsolutePercentageError(Metric):
    name = "mape"

    def row_scores(self, preds: Array, labels: Array) -> Array:
        return jnp.abs((labels - preds) / labels)


class MeanPseudoHuberError(Metric):
    name = "mphe"
    _adopts = ("huber_slope",)
    huber_slope: float | Array | None = setting(Number(0, ends="(]"))

    def row_scores(self, preds: Array, labels: Array) -> Array:
        slope = jnp.asarray(1 if self.huber_slope is None else self.huber_slope, jnp.float32)
        errors = jnp.abs(labels - preds)
        z = jnp.minimum(errors * (1 / slope), 1e18)
        return errors * (slope * z / (jnp.sqrt(1 + unfused(z * z)) + 1))  # sqrt(1 + z^2) - 1 would cancel


class ScorePerAlpha(Metric):
    """A metric whose predictions have a column for each level in `quantile_alpha` or `expectile_alpha`."""

    _adopts: ClassVar[tuple[str]]

    @property
    def _alphas(self) -> Array:
        if (alphas := getattr(self, self._adopts[0])) is None:
            raise ValueError(f"The metric {self.name} needs {self._adopts[0]}, from its objective or from metrics.get")
        return jnp.atleast_1d(jnp.asarray(alphas, jnp.float32))

    def _shape_rule(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> tuple[bool, str]:
        if (count := len(self._alphas)) == 1:
            return super()._shape_rule(preds, labels)
        return len(labels) == 1 and preds == (*labels, count), f"one label and {count} predictions per row"

    def _errors(self, preds: Array, labels: Array) -> Array:
        return labels.reshape(len(labels), -1) - preds.reshape(len(preds), -1)


class Pinball(ScorePerAlpha):
    name = "quantile"
    _adopts = ("quantile_alpha",)
    quantile_alpha: Any = setting(Number(0, 1, max_dims=1))

    def row_scores(self, preds: Array, labels: Array) -> Array:
        errors, alphas = self._errors(preds, labels), self._alphas[None]
        return jnp.where(errors > 0, alphas, alphas - 1) * errors


class AsymmetricSquaredError(ScorePerAlpha):
    name = "expectile"
    _adopts = ("expectile_alpha",)
    expectile_alpha: Any = setting(Number(0, 1, max_dims=1))

    def row_scores(self, preds: Array, labels: Array) -> Array:
        errors, alphas = self._errors(preds, labels), self._alphas[None]
        return jnp.where(errors > 0, alphas, 1 - alphas) * errors * errors
