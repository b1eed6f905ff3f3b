"""The approximate median significance of the Higgs boson machine learning challenge."""

from fractions import Fraction

import jax.numpy as jnp
from jax import Array, lax

from jboost._base.settings import Number, setting, within
from jboost._jax.transforms import with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.sort import descending_bits, sort_by_key
from jboost._numerics.exact import power_of_two
from jboost._numerics.segments import changes, total_exponent
from jboost.metrics._base import BoundMetric, Metric, fixed
from jboost.metrics._ranking import unless_nan

REGULARIZER = 10.0  # added to the background's weight


class ApproximateMedianSignificance(Metric):
    """A measure of how far the signal (labels above 0.5) stands out from the background among the top scores."""

    name = "ams"
    maximize = True
    _after_at = ("fraction",)
    fraction: float = setting(fixed(Number(0, 1)), default=0.0)  # the top share of the rows, or 0 for the best one
    label_domain = within()

    @property
    def label(self) -> str:
        return f"{self.name}@{self.fraction:.15g}"

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        self._check_one_label(labels.shape)
        sizes = jnp.ones(len(labels), jnp.float32) if weights is None else lax.stop_gradient(weights)
        signed = jnp.where(labels > 0.5, sizes, -sizes)
        shift = jnp.minimum(59 - total_exponent(sizes), 126)

        def score(preds: Array) -> Array:
            self._check_shapes(preds.shape, labels.shape)
            keys = descending_bits(jnp.where(sizes == 0, jnp.nan, preds))  # rows that do not count go last
            significance = self._significance(*sort_by_key(backend, keys, signed), shift)
            return unless_nan(significance, preds, weights)

        return score

    @with_64_bits
    def _significance(self, keys: Array, signed: Array, shift: Array) -> Array:
        """Compute the score from sorted keys and their rows' weights, which are negative for the background.

        The weights are summed as integers, in units of 2**-shift.
        """
        units = (signed * power_of_two(shift)).astype(jnp.int64)
        classes = jnp.maximum(jnp.stack([units, -units]), 0)
        if self.fraction:
            # As a ratio, 0.29 of 100 rows is 29; as a float it falls just short.
            top, bottom = Fraction(self.fraction).limit_denominator(10**9).as_integer_ratio()
            taken = lax.iota(jnp.int64, len(keys)) < (signed != 0).sum(dtype=jnp.int64) * top // bottom
            sums = jnp.where(taken[None], classes, 0).sum(axis=1, keepdims=True)
        else:
            # A threshold lies between two different scores.
            sums = jnp.where((changes(keys) & (signed != 0))[None], lax.cumsum(classes, axis=1) - classes, 0)
        signal, background = sums.astype(jnp.float64) * power_of_two(-shift).astype(jnp.float64)
        background += REGULARIZER
        squared = 2 * ((signal + background) * jnp.log1p(signal / background) - signal)
        return jnp.sqrt(squared.max(initial=0)).astype(jnp.float32)
