"""`Objective`, the base class of the losses that boosting minimises."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jboost._base.extensible import Extensible, as_it_is_now, require_labels
from jboost._base.pickling import public_in
from jboost._base.settings import as_float32
from jboost._data.arrays import check_weights, without_absent
from jboost._data.labels.named_labels import packed
from jboost._data.labels.queries import read_queries
from jboost._distributed.entry import unguarded
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, enforce
from jboost._kernels.backend import Backend, choose_backend
from jboost._links import INVERSE_LINKS, find_inverse_link, identity
from jboost._numerics.exact import per_row, weighted_mean
from jboost.metrics._call import RowInputs, read_predictions

Pair = tuple[Array, Array]
TaskName = Literal["regression", "binary", "multiclass", "ranking", "survival", "distribution"]
# A function from margins and a key to weighted gradients and Hessians.
BoundGradients = Callable[[Array, Array | None], Pair]
# A `BoundGradients` that also takes a ranker's position biases, or None, and also returns the next ones.
Gradients = Callable[[Array, Array | None, Array | None], tuple[Array, Array, Array | None]]
# A function from margins and an output to that column of each row's weighted Hessian.
BoundHessian = Callable[[Array, Array], Array]
# A function from margins [outputs, rows], each row's leaf and whether it was sampled [outputs, parallel trees, rows],
# and the number of nodes, to the leaves' values [outputs, parallel trees, nodes].
LeafQuantiles = Callable[[Array, Array, Array, int], Array]

# A user's objective declares its task by starting its name as XGBoost's names do.
TASK_BY_PREFIX: dict[str, TaskName] = dict(
    binary="binary", multi="multiclass", rank="ranking", survival="survival", distribution="distribution"
)


@public_in("jboost.objectives")
class Objective(Extensible):
    """The base class of losses. An objective is an immutable pytree whose leaves are its numeric parameters.

    With one output, margins and labels are `[rows]`; with K outputs, margins are `[rows, K]`.

    A subclass sets `name`, declares its parameters as annotated fields, and defines `row_gradients`. It may override
    `n_outputs`, `label_domain`, `link`, `inverse_link`, `intercept` and `default_metric`. A name that starts with
    "binary:", "multi:", "rank:" or "survival:" tells `auto_fit` and the estimators which task the objective is for.

    Examples:
        >>> class Squared(jboost.objectives.Objective):
        ...     name = "my:squared"
        ...
        ...     def row_gradients(self, margins, labels):
        ...         return margins - labels, jnp.ones_like(margins)
        >>> [x.tolist() for x in Squared().gradients([1.0, 2.0], [0.0, 0.0])]
        [[1.0, 2.0], [1.0, 1.0]]
    """

    default_metric: ClassVar[Any] = "rmse"
    """The metric that scores evaluation sets unless `eval_metric` names others."""
    _built_in: ClassVar[dict[str, type]] = {}
    _registry: ClassVar[dict[str, type["Objective"]]] = {}
    _task: ClassVar[TaskName] = "regression"
    _by_row: ClassVar[bool] = True  # whether a row's gradients need no other row, and no key
    _has_constant_hessian: ClassVar[bool] = False
    _has_full_hessian: ClassVar[Any] = False  # whether `_bind_hessian` is defined
    _label_fields: ClassVar[Any] = None  # the names, shapes and types of the labels' arrays, if the labels are a dict

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "_built_in_name" not in vars(cls):
            cls._task = task_in_name(str(cls.name)) or cls._task

    @unguarded
    def gradients(
        self,
        preds: ArrayLike,
        labels: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        qid: ArrayLike | None = None,
        key: Array | None = None,
    ) -> Pair:
        """Compute the first and second derivatives of the weighted loss.

        Args:
            preds: The margins, with shape `[rows]` or `[rows, outputs]`.
            labels: The labels, with shape `[rows]` or `[rows, targets]`.
            weights: A weight for each row, which must not be negative.
            qid: Each row's query, for ranking.
            key: A random key, for an objective that draws at random.

        Returns:
            The gradients and the Hessians, each in the shape of `preds`.
        """
        rows = len(preds := read_predictions(preds))
        self = self._for_labels(labels)
        labels = packed(labels, self._label_fields, rows, "labels")
        outputs = self.n_outputs(labels.shape)
        if preds.shape not in ((rows, outputs), (rows,) if outputs == 1 else None):
            raise ValueError(f"preds has shape {preds.shape}, but {self.name} needs {rows} rows of {outputs} margins")
        self._check_use(labels.shape)
        queries, row_weights = read_queries(qid, weights, rows)
        backend = choose_backend("auto", self, preds, labels, row_weights, queries)
        objective = as_float32(self)._as_now(labels, row_weights, queries)
        pair, report = _gradients(objective, RowInputs(preds, labels, row_weights, queries), key, backend)
        return enforce(report, pair)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        """Compute the gradient and the Hessian of each row's unweighted loss."""
        raise NotImplementedError(f"{type(self).__name__} must define row_gradients")

    def n_outputs(self, label_shape: tuple[int, ...]) -> int:
        """Return how many margins a row has, or raise if the labels cannot have this shape."""
        if len(label_shape) not in (1, 2) or 0 in label_shape[1:]:
            raise ValueError(f"y must be [rows] or [rows, targets], but has shape {label_shape}")
        return label_shape[1] if len(label_shape) == 2 else 1

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        """Return a mask of the valid labels, and the rule in words for an error message."""
        return jnp.isfinite(labels), "finite"

    def link(self, predictions: Array) -> Array:
        """Convert predictions, such as `base_score`, to margins."""
        return predictions

    def inverse_link(self, margins: Array) -> Array:
        """Convert margins to predictions."""
        if self._built_in_name not in INVERSE_LINKS:
            return margins
        return find_inverse_link(self._built_in_name, vars(self))(jnp.asarray(margins))

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        """Compute the margin that boosting starts from: a scalar, or one per output.

        By default it is one unregularised Newton step from margins of zero.
        """
        zeros = self._zero_margins(labels)
        grad, hess = self._checked_pair(self.row_gradients(zeros, labels), zeros)
        weights = self._row_weights(labels, weights)
        return -weighted_mean(grad, weights) / jnp.maximum(weighted_mean(hess, weights), 1e-16)

    @property
    def _outputs(self) -> int | None:
        """The number of margins for a row, if the objective's parameters set it."""
        return getattr(self, "num_class", None)

    @property
    def _predicts_margins(self) -> bool:
        """Whether the predictions are the margins themselves."""
        is_overridden = type(self).inverse_link is not Objective.inverse_link
        return not is_overridden and INVERSE_LINKS.get(self._built_in_name, identity) is identity

    @property
    def _intercept_by_sums(self) -> bool:
        """Whether `intercept` is known to need only exact weighted sums, which shards can find together."""
        return not self._is_users

    def _for_labels(self, y: Any) -> Self:
        """Return this objective, made ready for labels like these, which may be a dict."""
        return self

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        """Do once whatever depends on the data alone, and return a function of the margins and a key."""

        def gradients(margins: Array, key: Array | None) -> Pair:
            grad, hess = self._checked_pair(self.row_gradients(margins, labels), margins)
            row_weights = self._row_weights(labels, weights)
            return weighted(grad, row_weights), weighted(hess, row_weights)

        return gradients

    def _first_biases(self) -> Any:
        """Return the position biases that an unbiased ranker starts from, or None for any other objective."""
        return None

    def _bind_with_biases(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> Gradients:
        """Bind the data as `_bind` does, for a function that also carries position biases from round to round."""
        bound = self._bind(labels, weights, qid, backend)
        return lambda margins, key, _: (*bound(margins, key), None)

    def _bind_hessian(self, labels: Array, weights: Array | None) -> BoundHessian:
        """Return a function that gives columns of the full Hessian, with the derivatives between different outputs."""
        raise NotImplementedError

    def _bind_leaf_quantiles(self, labels: Array, weights: Array | None, backend: Backend) -> LeafQuantiles | None:
        """Return a function that sets the leaves' values, or None if Newton's step does."""
        return None

    def _for_metrics(self, margins: Array) -> Array:
        """Convert margins to the predictions that metrics score."""
        return self.inverse_link(margins)

    def _row_weights(self, labels: Array, weights: Array | None) -> Array | None:
        """Return the weights that multiply the rows' gradients, with any factor of the objective's own."""
        return weights

    def _as_now(self, labels: Any, weights: Any, qid: Any) -> Self:
        """Mark the objective with what a user's code in it does now, on rows like these."""
        return as_it_is_now(self, type(self)._use, labels, weights, qid) if self._is_users else self

    def _link_as_now(self, margins: Any) -> Self:
        """Mark the objective with what a user's link does now, on margins like these."""
        has_own_link = self._is_users and getattr(self, "to_predictions", True) is not None
        return as_it_is_now(self, type(self).inverse_link, margins) if has_own_link else self

    def _use(self, labels: Array, weights: Array | None, qid: Array | None) -> Any:
        """Call every method that may hold a user's code, so that a trace shows what they all do."""
        margins = self._zero_margins(labels)
        pair, links = self._bind(labels, weights, qid, Backend())(margins, None), self._use_links(margins)
        return pair, links, self.intercept(labels, weights), self.label_domain(labels)[0]

    def _use_links(self, margins: Array) -> Any:
        return self.inverse_link(margins), self.link(jnp.atleast_1d(margins[0]))

    def _zero_margins(self, labels: Array) -> Array:
        return _squeezed(jnp.zeros((len(labels), self.n_outputs(labels.shape)), jnp.float32))

    def _checked_pair(self, pair: Any, margins: Array) -> Pair:
        """Check the gradients and Hessians that a user's code returned, and make them float32 in the margins' shape."""
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"The objective {self.name} must return (grad, hess), but returned {pair!r}")
        grad, hess = (jnp.asarray(x, jnp.float32) for x in pair)
        if grad.shape != margins.shape or hess.shape not in (margins.shape, ()):
            raise ValueError(
                f"The objective {self.name} must return grad and hess in the margins' shape {margins.shape}, but they "
                f"have the shapes {grad.shape} and {hess.shape}"
            )
        return grad, jnp.broadcast_to(hess, margins.shape)

    def _check_use(self, label_shape: tuple[int, ...]) -> None:
        """Raise if a user's code holds a mistake that JAX would let pass, for labels of this shape."""

    def _check_outputs(self, outputs: int) -> None:
        """Raise if the objective's parameters call for another number of outputs than a model's trees have."""
        if self._outputs not in (None, outputs):
            raise ValueError(f"its objective, {self.name}, has {self._outputs} outputs, but its trees have {outputs}")

    def _check_queries(self, qid: Array | None, weights: Array | None, prefix: str = "") -> Report:
        return Report()

    def _check_labels(self, labels: Array, name: str = "y") -> Report:
        return require_labels(self.name, self.label_domain(labels), labels, name)


class OneLabelPerRow(Objective):
    """An objective that takes a single target. It has one output, unless its parameters call for more."""

    def n_outputs(self, label_shape: tuple[int, ...]) -> int:
        self._check_one_label(label_shape)
        return self._outputs or 1


def task_in_name(name: str) -> TaskName | None:
    """Return the task that the name of a user's objective declares, if any."""
    return TASK_BY_PREFIX.get(name.partition(":")[0]) if ":" in name else None


@bounded_jit(static_argnames="backend")
def _gradients(objective: Objective, inputs: RowInputs, key: Array | None, backend: Backend) -> tuple[Pair, Report]:
    # Without the barrier, XLA would fold a constant, and round differently.
    objective, (preds, labels, weights, qid) = jax.lax.optimization_barrier((objective, inputs))
    labels = without_absent(labels, weights)
    report = objective._report() + objective._check_labels(labels, "labels") + check_weights(weights, "weights")
    grad, hess = objective._bind(labels, weights, qid, backend)(_squeezed(preds), key)
    return (grad.reshape(preds.shape), hess.reshape(preds.shape)), report + objective._check_queries(qid, weights)


def weighted(terms: Array, weights: Array | None) -> Array:
    """Multiply each row's terms by its weight. A weight of 0 gives 0, even for terms that are not finite."""
    if weights is None:
        return terms
    weights = per_row(weights, terms)
    return jnp.where((weights == 0) & ~jnp.isfinite(terms), 0, terms) * weights


def _squeezed(x: Array) -> Array:
    return x[:, 0] if x.shape[1:] == (1,) else x
