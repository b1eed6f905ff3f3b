"""What an objective is."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jboost._base.extensible import Extensible, as_it_is_now
from jboost._base.pickling import public_in
from jboost._base.settings import as_float32
from jboost._data.arrays import as_floats, check_weights, without_absent
from jboost._data.labels.named_labels import Fields, packed
from jboost._data.labels.queries import read_queries
from jboost._distributed.entry import unguarded
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, enforce, require
from jboost._kernels.backend import Backend, choose_backend
from jboost._numerics.exact import per_row, weighted_mean

Pair = tuple[Array, Array]
BoundGradients = Callable[[Array, Array | None], Pair]
# The same, but it also takes the biases of positions, if there are any, and returns the next.
Gradients = Callable[[Array, Array | None, Array | None], tuple[Array, Array, Array | None]]
# From margins and an output to that column of each row's weighted Hessian.
BoundHessian = Callable[[Array, Array], Array]
# From margins [outputs, rows], each row's leaf and whether it was sampled [outputs, parallel trees, rows], and the
# number of nodes, to weights [outputs, parallel trees, nodes].
BoundRefit = Callable[[Array, Array, Array, int], Array]


@public_in("jboost.objectives")
class Objective(Extensible):
    """A loss, as boosting needs it. An objective is an immutable pytree whose leaves are its numeric parameters.

    With one output, margins and labels are `[rows]`; with K outputs, margins are `[rows, K]`.

    A subclass sets `name`, declares its parameters as annotated fields, and defines `row_gradients`. It may override
    `n_outputs`, `label_domain`, `link`, `inverse_link`, `intercept` and `default_metric`.

    Examples:
        >>> class Squared(jboost.objectives.Objective):
        ...     name = "my:squared"
        ...
        ...     def row_gradients(self, margins, labels):
        ...         return margins - labels, jnp.ones_like(margins)
        >>> [x.tolist() for x in Squared().gradients([1.0, 2.0], [0.0, 0.0])]
        [[1.0, 2.0], [1.0, 1.0]]
    """

    _built_in: ClassVar[dict[str, type]] = {}
    _by_row: ClassVar[bool] = True  # whether a row's gradients need no other row, and no key
    _has_constant_hessian: ClassVar[bool] = False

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
        """The first and second derivatives of the weighted loss.

        Args:
            preds: Margins, `[rows]` or `[rows, outputs]`.
            labels: `[rows]`, or `[rows, targets]`.
            weights: `[rows]`, not negative.
            qid: Each row's query, for ranking.
            key: For an objective that draws at random.

        Returns:
            The gradients and the Hessians, each in the shape of `preds`.
        """
        preds = as_floats(preds, "preds")
        if preds.ndim == 0 or (rows := len(preds)) == 0:
            raise ValueError(f"preds must be [rows] or [rows, outputs], and not empty, but has shape {preds.shape}")
        self = self._for_labels(labels)
        labels = packed(labels, self._label_fields, rows, "labels")
        outputs = self.n_outputs(labels.shape)
        if preds.shape not in ((rows, outputs), (rows,) if outputs == 1 else None):
            raise ValueError(f"preds has shape {preds.shape}, but {self.name} has {outputs} for each of {rows} rows")
        self._check_use(labels.shape)
        queries, row_weights = read_queries(qid, weights, rows)
        backend = choose_backend("auto", self, preds, labels, row_weights, queries)
        objective = as_float32(self)._as_now(labels, row_weights, queries)
        pair, report = _gradients(objective, preds, labels, row_weights, queries, key, backend)
        return enforce(report, pair)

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

    @property
    def _intercept_by_sums(self) -> bool:
        """Whether `intercept` is known to need only exact weighted sums, which shards can find together."""
        return not self._is_users

    @property
    def _label_fields(self) -> Fields | None:
        """Of labels that came as a dict."""
        return None

    def _for_labels(self, y: Any) -> Self:
        """The objective that takes these labels."""
        return self

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        """Does once whatever depends on the data alone, and returns a function of the margins and a key."""

        def gradients(margins: Array, key: Array | None) -> Pair:
            grad, hess = self._checked_pair(self.row_gradients(margins, labels), margins)
            row_weights = self._row_weights(labels, weights)
            return weighted(grad, row_weights), weighted(hess, row_weights)

        return gradients

    def _first_biases(self) -> Any:
        """What it learns of its rows' positions from round to round, if anything."""
        return None

    def _bind_with_biases(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> Gradients:
        bound = self._bind(labels, weights, qid, backend)
        return lambda margins, key, _: (*bound(margins, key), None)

    @property
    def _has_full_hessian(self) -> bool:
        return False

    def _bind_hessian(self, labels: Array, weights: Array | None) -> BoundHessian:
        raise NotImplementedError

    def _bind_refit(self, labels: Array, weights: Array | None, backend: Backend) -> BoundRefit | None:
        """What takes the place of Newton's step in the leaves, if anything does."""
        return None

    def _for_metrics(self, margins: Array) -> Array:
        """The predictions that metrics see."""
        return self.inverse_link(margins)

    def _row_weights(self, labels: Array, weights: Array | None) -> Array | None:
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

    def _newton_step(self, labels: Array, weights: Array | None) -> Array:
        """One unregularised step from margins of zero."""
        zeros = self._zero_margins(labels)
        grad, hess = self._checked_pair(self.row_gradients(zeros, labels), zeros)
        weights = self._row_weights(labels, weights)
        return -weighted_mean(grad, weights) / jnp.maximum(weighted_mean(hess, weights), 1e-16)

    def _checked_pair(self, pair: Any, margins: Array) -> Pair:
        """What a user's code returned, as float32. A Hessian may be one number for all rows."""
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
        """Raises, on the host, if a user's code would not do with these rows what it seems to."""

    def _check_outputs(self, outputs: int) -> None:
        """Raises if its settings call for another number of outputs than some trees have."""
        if (num_class := getattr(self, "num_class", outputs)) != outputs:
            raise ValueError(f"its objective has {num_class} classes, but its trees have {outputs} outputs")
        for name in ("quantile_alpha", "expectile_alpha"):
            if hasattr(self, name) and (count := np.size(getattr(self, name))) != outputs:
                raise ValueError(f"its objective has {count} of {name}, but its trees have {outputs} outputs")

    def _check_one_label(self, label_shape: tuple[int, ...]) -> None:
        if len(label_shape) == 0 or label_shape[1:] not in ((), (1,)):
            raise ValueError(f"{self.name} needs one label per row, but y has shape {label_shape}")

    def _check_queries(self, qid: Array | None, weights: Array | None, prefix: str = "") -> Report:
        return Report()

    def _check_labels(self, labels: Array, name: str = "y") -> Report:
        valid, rule = self.label_domain(labels)
        return require(
            valid, labels, f"{self.name} needs labels that are {rule}, but {name} has {{value}} in row {{index}}"
        )


@bounded_jit(static_argnames="backend")
def _gradients(
    objective: Objective,
    preds: Array,
    labels: Array,
    weights: Array | None,
    qid: Array | None,
    key: Array | None,
    backend: Backend,
) -> tuple[Pair, Report]:
    # A constant would be folded, and round differently.
    objective, preds, labels, weights = jax.lax.optimization_barrier((objective, preds, labels, weights))
    labels = without_absent(labels, weights)
    report = objective._report() + objective._check_labels(labels, "labels") + check_weights(weights, "weights")
    grad, hess = objective._bind(labels, weights, qid, backend)(_squeezed(preds), key)
    return (grad.reshape(preds.shape), hess.reshape(preds.shape)), report + objective._check_queries(qid, weights)


def weighted(terms: Array, weights: Array | None) -> Array:
    """Each row's terms times its weight. A weight of 0 gives 0, even for terms that are not finite."""
    if weights is None:
        return terms
    weights = per_row(weights, terms)
    return jnp.where((weights == 0) & ~jnp.isfinite(terms), 0, terms) * weights


def _squeezed(x: Array) -> Array:
    return x[:, 0] if x.shape[1:] == (1,) else x
