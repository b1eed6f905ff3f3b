"""Objectives for multiclass classification."""

import jax.numpy as jnp
from jax import Array

from jboost._base.settings import Count, setting
from jboost._links import softmax, sum_in_pairs
from jboost._numerics.exact import unfused, weighted_mean
from jboost.objectives._base import BoundHessian, OneLabelPerRow, Pair, weighted


class Softprob(OneLabelPerRow):
    """The cross-entropy of the margins' softmax. Labels are class numbers, and predictions are probabilities."""

    name = "multi:softprob"
    default_metric = "mlogloss"
    _task = "multiclass"
    num_class: int = setting(Count(2, 2**24))

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        probability = softmax(margins)
        # Twice the diagonal bounds the full Hessian, so the classes can all step at once.
        return probability - self._one_hot(labels), jnp.maximum(2 * probability * (1 - probability), 1e-16)

    @property
    def _has_full_hessian(self) -> bool:
        return type(self).row_gradients is Softprob.row_gradients

    def _bind_hessian(self, labels: Array, weights: Array | None) -> BoundHessian:
        return lambda margins, output: weighted(self._hessian_column(margins, output), weights)

    def _hessian_column(self, margins: Array, output: Array) -> Array:
        """Compute one column of each row's Hessian, with shape [rows, classes]."""
        probability = softmax(margins)
        is_own = jnp.arange(self.num_class, dtype=jnp.int32)[None] == output
        others = jnp.where(is_own, 0, probability)
        column = probability[:, output, None] * jnp.where(is_own, sum_in_pairs(others), -others)
        # The loss is flat where all margins move alike. No step goes that way, so a curvature there changes none.
        return unfused(column) + unfused(sum_in_pairs(unfused(probability * (1 - probability))) * self.num_class**-2)

    @property
    def _outputs(self) -> int:
        if self.num_class is None:
            raise ValueError(f"{self.name} needs num_class, the number of classes")
        return self.num_class

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        valid = (labels >= 0) & (labels < self.num_class) & (labels == jnp.floor(labels))
        return valid, f"whole numbers from 0 to num_class - 1 = {self.num_class - 1}"

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        log_shares = jnp.log(weighted_mean(self._one_hot(labels), weights) + 1e-6)
        return log_shares - weighted_mean(log_shares, None)

    def _one_hot(self, labels: Array) -> Array:
        return (labels[:, None] == jnp.arange(self.num_class, dtype=jnp.float32)[None]).astype(jnp.float32)


class Softmax(Softprob):
    """The softmax loss, with the likeliest class as the prediction. Metrics still see probabilities."""

    name = "multi:softmax"

    def _for_metrics(self, margins: Array) -> Array:
        return softmax(margins)
