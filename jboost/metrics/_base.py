"""What a metric is."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jboost._data.arrays import read_labels
from jboost._data.queries import read_queries
from jboost._errors import Report
from jboost._exact import weighted_mean
from jboost._kernels import Backend, choose_backend
from jboost._settings import Settings

BoundMetric = Callable[[Array], Array]


class Metric(Settings):
    """A score of predictions. A metric is an immutable pytree whose leaves are its numeric parameters."""

    name: ClassVar[str]
    maximize: ClassVar[bool] = False  # whether larger is better

    def __call__(
        self, preds: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None, *, qid: ArrayLike | None = None
    ) -> Array:
        """The score of predictions, not margins, as a float32 scalar."""
        if jnp.ndim(preds) not in (1, 2) or not (rows := jnp.shape(preds)[0]):
            raise ValueError(
                f"preds must be [rows] or [rows, outputs], and not empty, but has shape {jnp.shape(preds)}"
            )
        preds, labels = read_labels(preds, rows, "preds"), read_labels(labels, rows, "labels")
        queries, row_weights = read_queries(qid, weights, rows)
        return self._bind(labels, row_weights, queries, choose_backend("auto", preds, labels, row_weights))(preds)

    def row_scores(self, preds: Array, labels: Array) -> Array:
        """The terms, `[rows]` or `[rows, outputs]`, whose weighted mean is the metric."""
        raise NotImplementedError(f"{type(self).__name__} must define row_scores")

    @property
    def label(self) -> str:
        """The metric's key in `model.history`, such as "ndcg@10"."""
        return self.name

    @classmethod
    def _parse_suffix(cls, suffix: str) -> dict[str, Any]:
        """The parameters that follow the name, such as "@10-"."""
        if suffix:
            raise ValueError(f"The metric {cls.name} takes no suffix, but has {suffix!r}")
        return {}

    def _for(self, objective: Settings) -> Self:
        """The metric with whatever it takes over from the objective that is being trained."""
        return self

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        """Does once whatever depends on the data alone, and returns a function of the predictions."""

        def score(preds: Array) -> Array:
            self._check_shapes(preds.shape, labels.shape)
            means = weighted_mean(self.row_scores(preds, labels), weights)
            return self._finish(weighted_mean(means, None) if means.ndim else means)

        return score

    def _check_shapes(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> None:
        if preds != labels:
            raise ValueError(
                f"{self.label} needs predictions in the labels' shape {labels}, but they have shape {preds}"
            )

    def _check_labels(self, labels: Array, qid: Array | None, name: str) -> Report:
        """Rules for an evaluation set's labels, beyond those of the objective."""
        return Report()

    def _finish(self, mean: Array) -> Array:
        return mean
