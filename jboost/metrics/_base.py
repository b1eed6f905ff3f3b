"""What a metric is."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jboost._base.extensible import Extensible, as_it_is_now
from jboost._base.pickling import public_in
from jboost._base.settings import Number, Settings, Static
from jboost._common.errors import shape_text
from jboost._jax.checks import Report, require
from jboost._kernels.backend import Backend
from jboost._numerics.exact import weighted_mean
from jboost.metrics._call import call

BoundMetric = Callable[[Array], Array]


@public_in("jboost.metrics")
class Metric(Extensible):
    """A score of predictions. A metric is an immutable pytree whose leaves are its numeric parameters.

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
    _adopts: ClassVar[tuple[str, ...]] = ()  # parameters that, if unset, come from the objective

    def __call__(
        self, preds: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None, *, qid: ArrayLike | None = None
    ) -> Array:
        """Scores predictions.

        Args:
            preds: Predictions, not margins: `[rows]` or `[rows, outputs]`.
            labels: `[rows]`, or `[rows, targets]`.
            weights: `[rows]`, not negative.
            qid: Each row's query, for ranking.

        Returns:
            A float32 scalar.
        """
        return call(self, (preds, labels, weights, qid))

    def row_scores(self, preds: Array, labels: Array) -> Array:
        """The terms, `[rows]` or `[rows, outputs]`, whose weighted mean is the metric."""
        raise NotImplementedError(f"{type(self).__name__} must define row_scores")

    def label_domain(self, labels: Array) -> tuple[Array, str] | None:
        """Which labels are valid, and the rule in words, if there is one."""
        return None

    @property
    def label(self) -> str:
        """The metric's key in `model.history`, such as "ndcg@10"."""
        return self.name

    @property
    def _by_row(self) -> bool:
        """Whether it follows from a weighted mean of terms that each need one row."""
        return type(self)._bind is Metric._bind

    @classmethod
    def _parse_suffix(cls, suffix: str) -> dict[str, Any]:
        """The parameters that follow the name, such as "@10-"."""
        if suffix:
            raise ValueError(f"The metric {cls.name} takes no suffix, but has {suffix!r}")
        return {}

    def _for(self, objective: Settings) -> Self:
        """The metric with whatever it takes over from the objective that is being trained."""
        unset = [name for name in self._adopts if getattr(self, name) is None]
        return self.replace(**{name: getattr(objective, name, None) for name in unset}) if unset else self

    def _for_shape(self, preds: tuple[int, ...]) -> Self:
        """The same where it is called by itself, and has only the predictions to go by."""
        return self

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        """Does once whatever depends on the data alone, and returns a function of the predictions."""

        def score(preds: Array) -> Array:
            self._check_shapes(preds.shape, labels.shape)
            scores = jnp.asarray(self.row_scores(preds, labels), jnp.float32)
            if scores.shape[:1] != labels.shape[:1] or scores.ndim > 2:
                raise ValueError(f"row_scores of {self.label} must be [rows] or [rows, outputs], not {scores.shape}")
            return mean_score(scores, weights)

        return score

    def _bind_margins(
        self, objective: Any, labels: Array, weights: Array | None, qid: Array | None, backend: Backend
    ) -> BoundMetric:
        """The same during training, as a function of an objective's margins."""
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
        """Whether someone has said if larger is better."""
        return not self._is_users or any("maximize" in vars(cls) for cls in type(self).__mro__ if cls is not Metric)

    def _check_shapes(self, preds: tuple[int, ...], labels: tuple[int, ...]) -> None:
        if preds != labels:
            raise ValueError(
                f"{self.label} needs predictions in the labels' shape {shape_text(labels)}, but they have shape "
                f"{shape_text(preds)}"
            )

    def _check_labels(self, labels: Array, qid: Array | None, name: str) -> Report:
        """Rules for an evaluation set's labels, beyond those of the objective."""
        if (domain := self.label_domain(labels)) is None:
            return Report()
        valid, rule = domain
        message = f"{self.label} needs labels that are {rule}, but {name} has {{value}} in row {{index}}"
        return require(valid, labels, message)


def mean_score(scores: Array, weights: Array | None) -> Array:
    """The weighted mean over rows, and then the plain mean over outputs."""
    means = weighted_mean(scores, weights)
    return weighted_mean(means, None) if means.ndim else means


def fixed(number: Number) -> Static:
    """A number that shows in a metric's label, and so cannot be traced."""
    return Static(lambda name, value: float(number.clean(name, value)))


def number_after_at(name: str, suffix: str) -> float:
    try:
        return float(suffix.removeprefix("@"))
    except ValueError:
        raise ValueError(f"The metric {name} takes a suffix of '@' and a number, but has {suffix!r}") from None
