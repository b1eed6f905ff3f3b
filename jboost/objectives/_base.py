"""What an objective is."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jboost._data.queries import read_queries
from jboost._errors import Report, require
from jboost._exact import per_row, weighted_mean
from jboost._kernels import Backend, choose_backend
from jboost._settings import Settings

Pair = tuple[Array, Array]
BoundGradients = Callable[[Array, Array | None], Pair]
# From margins [outputs, rows], each row's leaf and whether it was sampled [outputs, parallel trees, rows], and the
# number of nodes, to weights [outputs, parallel trees, nodes].
BoundRefit = Callable[[Array, Array, Array, int], Array]


class Objective(Settings):
    """A loss, as boosting needs it. An objective is an immutable pytree whose leaves are its numeric parameters.

    With one output, margins and labels are `[rows]`; with K outputs, margins are `[rows, K]`.
    """

    name: ClassVar[str]

    def gradients(
        self,
        preds: ArrayLike,
        labels: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        qid: ArrayLike | None = None,
        key: Array | None = None,
    ) -> Pair:
        """The first and second derivatives of the weighted loss, each in the shape of the margins `preds`."""
        preds, labels = jnp.asarray(preds, jnp.float32), jnp.asarray(labels, jnp.float32)
        outputs = self.n_outputs(labels.shape)
        if preds.shape not in ((len(labels), outputs), (len(labels),) if outputs == 1 else None):
            raise ValueError(
                f"preds has shape {preds.shape}, but {self.name} has {outputs} for each of {len(labels)} rows"
            )
        queries, row_weights = read_queries(qid, weights, len(labels))
        bound = self._bind(_squeezed(labels), row_weights, queries, choose_backend("auto", preds, labels))
        grad, hess = bound(_squeezed(preds), key)
        return grad.reshape(preds.shape), hess.reshape(preds.shape)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        """The derivatives of each row's unweighted loss."""
        raise NotImplementedError(f"{type(self).__name__} must define row_gradients")

    def n_outputs(self, label_shape: tuple[int, ...]) -> int:
        """How many margins a row has. Raises if labels cannot have this shape."""
        if len(label_shape) not in (1, 2) or 0 in label_shape[1:]:
            raise ValueError(f"y must be [rows] or [rows, targets], but has shape {label_shape}")
        return label_shape[1] if len(label_shape) == 2 else 1

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        """Which labels are valid, and the rule in words."""
        return jnp.isfinite(labels), "finite"

    def link(self, predictions: Array) -> Array:
        """From predictions to margins, as for `base_score`."""
        return predictions

    def inverse_link(self, margins: Array) -> Array:
        """From margins to predictions."""
        return margins

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        """The margin that boosting starts from: a scalar, or one per output."""
        return self._newton_step(labels, weights)

    @property
    def default_metric(self) -> Any:
        return "rmse"

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        """Does once whatever depends on the data alone, and returns a function of the margins and a key."""
        weights = self._row_weights(labels, weights)

        def gradients(margins: Array, key: Array | None) -> Pair:
            grad, hess = self.row_gradients(margins, labels)
            if weights is None:
                return grad, hess
            return grad * per_row(weights, grad), hess * per_row(weights, hess)

        return gradients

    def _bind_refit(self, labels: Array, weights: Array | None, backend: Backend) -> BoundRefit | None:
        """What takes the place of Newton's step in the leaves, if anything does."""
        return None

    def _for_metrics(self, margins: Array) -> Array:
        """The predictions that metrics see."""
        return self.inverse_link(margins)

    def _row_weights(self, labels: Array, weights: Array | None) -> Array | None:
        return weights

    def _newton_step(self, labels: Array, weights: Array | None) -> Array:
        """One unregularised step from margins of zero."""
        outputs = self.n_outputs(labels.shape)
        grad, hess = self.row_gradients(_squeezed(jnp.zeros((len(labels), outputs), jnp.float32)), labels)
        weights = self._row_weights(labels, weights)
        return -weighted_mean(grad, weights) / jnp.maximum(weighted_mean(hess, weights), 1e-16)

    def _check_queries(self, qid: Array | None, weights: Array | None, prefix: str = "") -> Report:
        return Report()

    def _check_labels(self, labels: Array, name: str = "y") -> Report:
        valid, rule = self.label_domain(labels)
        return require(
            valid, labels, f"{self.name} needs labels that are {rule}, but {name} has {{value}} in row {{index}}"
        )


def _squeezed(x: Array) -> Array:
    return x[:, 0] if x.shape[1:] == (1,) else x
