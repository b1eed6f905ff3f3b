"""`Metric`, the base class of the scores of predictions."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jboost._base.extensible import Extensible, as_it_is_now, require_labels
from jboost._base.pickling import public_in
from jboost._base.settings import Number, Settings, Static
from jboost._common.errors import shape_text
from jboost._jax.checks import Report
from jboost._kernels.backend import Backend
from jboost._numerics.exact import weighted_mean
from jboost.metrics._call import RowInputs, call

BoundMetric = Callable[[Array], Array]


@public_in("jboost.metrics")
class Metric(Extensible):
    """The base class of scores. A metric is an immutable pytree whose leaves are its numeric parameters.

    A subclass sets `name`, declares its parameters as annotated fields, and defines `row_scores`. It may override
    `maximize`, `label` and `label_domain`.

    Examples:
        >>> class Cubed(jboost.metrics.Metric):
        ...     name = "cubed"
        ...
        ...     def row_scores(self, preds, labels):
        ...         return abs(preds - labels) ** 3
        >>> float(Cubed()([2.0, 0.0], [0.0, 0.0]))
        4.0
    """

    maximize: ClassVar[bool] = False  # whether larger is better
    _built_in: ClassVar[dict[str, type]] = {}
    _registry: ClassVar[dict[str, type["Metric"]]] = {}
    _adopts: ClassVar[tuple[str, ...]] = ()  # parameters that, if unset, come from the objective
    _after_at: ClassVar[tuple[str, ...]] = ()  # parameters that a suffix such as "@0.7" sets. `label` shows the first.

    def __call__(
        self, preds: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None, *, qid: ArrayLike | None = None
    ) -> Array:
        """Score predictions against labels.

        Args:
            preds: The predictions, not the margins, with shape `[rows]` or `[rows, outputs]`.
            labels: The labels, with shape `[rows]` or `[rows, targets]`.
            weights: A weight for each row, which must not be negative.
            qid: Each row's query, for ranking.

        Returns:
            A float32 scalar.
        """
        return call(self, RowInputs(preds, labels, weights, qid))

    def row_scores(self, preds: Array, labels: Array) -> Array:
        """Compute the terms, `[rows]` or `[rows, outputs]`, whose weighted mean is the metric."""
        raise NotImplementedError(f"{type(self).__name__} must define row_scores")

    def label_domain(self, labels: Array) -> tuple[Array, str] | None:
        """Return a mask of the valid labels and the rule in words, or None if any label is valid."""
        return None

    @property
    def label(self) -> str:
        """The metric's key in `model.history`, such as "ndcg@10"."""
        number = getattr(self, self._after_at[0]) if self._after_at else None
        return self.name if number is None else f"{self.name}@{number:g}"

    @property
    def _by_row(self) -> bool:
        """Whether the score follows from a weighted mean of terms that each need only one row."""
        return type(self)._bind is Metric._bind

    @classmethod
    def _parse_suffix(cls, suffix: str) -> dict[str, Any]:
        """Read the parameters from what follows a metric's name, such as "@0.7"."""
        if suffix and not cls._after_at:
            raise ValueError(f"The metric {cls.name} takes no suffix, but has {suffix!r}")
        try:
            return dict.fromkeys(cls._after_at, float(suffix.removeprefix("@"))) if suffix else {}
        except ValueError:
            raise ValueError(f"The metric {cls.name} takes a suffix of '@' and a number, but has {suffix!r}") from None

    def _for(self, objective: Settings) -> Self:
        """Fill in the unset parameters that the metric takes from the objective that is being trained."""
        unset = [name for name in self._adopts if getattr(self, name) is None]
        return self.replace(**{name: getattr(objective, name, None) for name in unset}) if unset else self

    def _for_shape(self, preds: tuple[int, ...]) -> Self:
        """Fill in what the predictions' shape tells a metric that is called by itself, without an objective."""
        return self

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        """Do once whatever depends on the data alone, and return a function of the predictions."""

        def score(preds: Array) -> Array:
            self._check_shapes(preds.shape, labels.shape)
            return self._mean(preds, labels, weights)

        return score

    def _mean(self, preds: Array, labels: Array, weights: Array | None) -> Array:
        """Compute the score of a metric that has nothing to prepare, once the shapes are checked."""
        scores = jnp.asarray(self.row_scores(preds, labels), jnp.float32)
        if scores.shape[:1] != labels.shape[:1] or scores.ndim > 2:
            raise ValueError(f"row_scores of {self.label} must be [rows] or [rows, outputs], not {scores.shape}")
        return mean_score(scores, weights)

    def _bind_margins(
        self, objective: Any, labels: Array, weights: Array | None, qid: Array | None, backend: Backend
    ) -> BoundMetric:
        """Bind the data as `_bind` does, but return a function of an objective's margins, for use during training."""
        score = self._for(objective)._bind(labels, weights, qid, backend)
        return lambda margins: score(objective._for_metrics(margins))

    def _as_now(self, objective: Any, sets: Sequence[tuple[Any, Any, Any]]) -> Self:
        """Mark the metric with what a user's code in it does now, on sets of labels, weights and queries like these."""

        def use(metric: Metric, objective: Any, sets: Any) -> Any:
            scores = [
                metric._bind_margins(objective, y, w, q, Backend())(objective._zero_margins(y)) for y, w, q in sets
            ]
            return scores, (metric.label_domain(sets[0][0]) or [None])[0]

        return as_it_is_now(self, use, objective, sets) if self._is_users else self

    @property
    def _knows_direction(self) -> bool:
        """Whether `maximize` was set on purpose, and not left at its default by a user's metric."""
        return not self._is_users or any("maximize" in vars(cls) for cls in type(self).__mro__ if cls is not Metric)

    def _shape_rule(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> tuple[bool, str]:
        """Return whether the metric takes predictions and labels of these shapes, and the rule in words."""
        return preds == labels, "predictions in the labels' shape"

    def _check_shapes(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> None:
        is_valid, rule = self._shape_rule(preds, labels)
        if not is_valid:
            shapes = f"the predictions have shape {shape_text(preds)} and the labels {shape_text(labels)}"
            raise ValueError(f"{self.label} needs {rule}, but {shapes}")

    def _check_labels(self, labels: Array, qid: Array | None, name: str) -> Report:
        """Check labels against the metric's own rule. The objective checks them against its rule separately."""
        domain = self.label_domain(labels)
        return Report() if domain is None else require_labels(self.label, domain, labels, name)


def mean_score(scores: Array, weights: Array | None) -> Array:
    """Take the weighted mean over rows, and then the plain mean over outputs."""
    means = weighted_mean(scores, weights)
    return weighted_mean(means, None) if means.ndim else means


def fixed(number: Number) -> Static:
    """Make the kind of a number that shows in a metric's label, and so must be static."""
    return Static(lambda name, value: float(number.clean(name, value)))
