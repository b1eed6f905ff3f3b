"""A user's function as an objective."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._base.extensible import Closure, Function
from jboost._base.labels_first import call_on_host, parameters_of, takes_labels_first, weight_parameter
from jboost._base.settings import Count, Kind, Number, setting
from jboost._jax.dependence import depends_on
from jboost._kernels.backend import Backend
from jboost.metrics._custom import MeanLoss
from jboost.objectives._base import BoundGradients, Objective, Pair, weighted
from jboost.objectives._intercept import best_constant
from jboost.objectives._row_loss import check_row_loss
from jboost.objectives._units import label_variance

MIN_HESSIAN = 1e-6
LARGE_VARIANCE = 2.0**10  # of labels, from which the default floor under positive Hessians falls in proportion


class Custom(Objective):
    _intercept_by_sums = False
    closure: Closure = setting(Function())
    outputs: int | None = setting(Count(1))
    to_predictions: Any = setting(Kind())

    def n_outputs(self, label_shape: tuple[int, ...]) -> int:
        columns = super().n_outputs(label_shape)
        return self.outputs or columns

    def inverse_link(self, margins: Array) -> Array:
        return margins if self.to_predictions is None else self.to_predictions(margins)

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return best_constant(self, labels, weights)


class FromGradients(Custom):
    name = "custom"
    _pickled_as = "from_gradients"
    _by_row = False

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        if self._takes_queries:
            return jnp.float32(0)
        return best_constant(self, labels, weights, has_derivative=not takes_labels_first(self.closure.function))

    @property
    def _takes_queries(self) -> bool:
        return "qid" in parameters_of(self.closure.function)

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        function = self.closure.function
        if takes_labels_first(function):
            return lambda margins, key: call_on_host(
                _gradients_on_host, (margins, margins), margins, self.closure, labels, weights, qid
            )
        try:
            inspect.signature(function).bind_partial(labels, labels, weights)
        except TypeError:
            raise TypeError(
                "An objective function must take (preds, labels, weights) and return (grad, hess). For one row's loss, "
                "use jboost.objectives.from_loss."
            ) from None
        function = functools.partial(function, qid=qid) if self._takes_queries else function

        def gradients(margins: Array, key: Array | None) -> Pair:
            def pair(weights: Array | None) -> Pair:
                return self._checked_pair(function(margins, labels, weights), margins)

            grad, hess = pair(weights)
            if weights is not None and not depends_on(lambda weights: pair(weights)[0], weights):
                grad = weighted(grad, weights)
            if weights is not None and not depends_on(lambda weights: pair(weights)[1], weights):
                hess = weighted(hess, weights)
            return grad, hess

        return gradients


def _gradients_on_host(margins: np.ndarray, closure: Closure, labels: np.ndarray, weights: Any, qid: Any) -> Any:
    function, weights = closure.function, np.ones(len(labels), np.float32) if weights is None else weights
    keywords = {"qid": qid} if "qid" in parameters_of(function) else {}
    if (name := weight_parameter(function)) is not None:
        keywords[name], weights = weights.copy(), weights > 0  # a fold's held-out rows stay out, whatever it does
    pair = function(labels, margins, **keywords)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"An objective must return (grad, hess), but returned {pair!r}")
    weights = weights.reshape(-1, *[1] * (margins.ndim - 1))
    return tuple(np.where(weights > 0, np.reshape(x, margins.shape if np.ndim(x) else ()), 0) * weights for x in pair)


class FromLoss(Custom):
    name = "custom"
    _pickled_as = "from_loss"
    default_metric = MeanLoss()
    min_hessian: float | Array = setting(Number(0), default=MIN_HESSIAN)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        grad, hess = self._derivatives(margins, labels)
        return grad, jnp.maximum(hess, self.min_hessian)

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        # A likelihood's curvature falls with the square of the labels' unit, and is then no sign of a flat loss.
        lowered = self.min_hessian * jnp.minimum(LARGE_VARIANCE / label_variance(labels, weights).max(), 1)
        floor = jnp.where(self.min_hessian == MIN_HESSIAN, lowered, self.min_hessian)

        def gradients(margins: Array, key: Array | None) -> Pair:
            grad, hess = self._checked_pair(self._derivatives(margins, labels), margins)
            hess = jnp.maximum(hess, jnp.where(hess > 0, floor, self.min_hessian))
            return weighted(grad, weights), weighted(hess, weights)

        return gradients

    def _derivatives(self, margins: Array, labels: Array) -> Pair:
        def one_row(margin: Array, label: Array) -> Pair:
            grad, times_hessian = jax.linearize(jax.grad(lambda margin: self._loss(margin, label)), margin)
            if margin.ndim == 0:
                return grad, times_hessian(jnp.ones_like(margin))
            return grad, jnp.diagonal(jax.vmap(times_hessian)(jnp.eye(len(margin), dtype=jnp.float32)))

        return jax.vmap(one_row)(margins, self._as_taken(labels))

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        if self._as_taken(labels).dtype == jnp.int32:
            # JAX clamps an index that is out of range, and so would train on another class without a word.
            outputs = self.n_outputs(labels.shape)
            last = outputs - 1 if outputs > 1 and labels.ndim == 1 else 2**24
            return (labels >= 0) & (labels <= last) & (labels == jnp.floor(labels)), f"whole numbers from 0 to {last}"
        return super().label_domain(labels)

    def _row_losses(self, margins: Array, labels: Array) -> Array:
        return jax.vmap(self._loss)(margins, self._as_taken(labels))

    def _loss(self, margin: Array, label: Array) -> Array:
        function = self.closure.function
        loss = function(label, margin) if takes_labels_first(function) else function(margin, label)
        return jnp.sum(loss).astype(jnp.float32)

    def _check_use(self, label_shape: tuple[int, ...]) -> None:
        outputs = self.n_outputs(label_shape)
        shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(np.shape(x), jnp.result_type(x)), self)
        label = jax.eval_shape(FromLoss._as_taken, shapes, jax.ShapeDtypeStruct(label_shape, jnp.float32))
        margin = jax.ShapeDtypeStruct((outputs,) if outputs > 1 else (), jnp.float32)
        row = jax.ShapeDtypeStruct(label_shape[1:], label.dtype)
        check_row_loss(jax.make_jaxpr(FromLoss._loss)(shapes, margin, row), label_shape[0])

    def _as_taken(self, labels: Array) -> Array:
        """The labels as int32 if the loss refuses floats, as one that indexes by class does."""
        outputs = self.n_outputs(labels.shape)
        margin = jax.ShapeDtypeStruct((outputs,) if outputs > 1 else (), jnp.float32)
        try:
            jax.eval_shape(FromLoss._loss, self, margin, jax.ShapeDtypeStruct(labels.shape[1:], jnp.float32))
        except (TypeError, ValueError, IndexError, AssertionError) as refusal:
            try:
                jax.eval_shape(FromLoss._loss, self, margin, jax.ShapeDtypeStruct(labels.shape[1:], jnp.int32))
            except Exception:
                refusal.add_note(
                    f"from_loss passed a margin of shape {margin.shape} and a label of shape {labels.shape[1:]}. "
                    "Its argument n_outputs sets the length of the margin."
                )
                raise refusal from None
            return labels.astype(jnp.int32)
        return labels


def from_gradients(
    function: Callable[..., Pair],
    *,
    n_outputs: int | None = None,
    inverse_link: Callable[[Array], Array] | None = None,
) -> Objective:
    """An objective from a JAX function of all rows, `(preds, labels, weights)`, that returns weighted `(grad, hess)`.

    Args:
        function: It gets margins, and `weights` may be None. A result that does not depend on the weights is
            multiplied by them. If it has a parameter `qid`, it gets the queries too. The arrays in a callable pytree,
            such as a `jax.tree_util.Partial`, are traced. A function whose first parameter is `y_true` is instead
            called on the host, with NumPy's arrays, as `(y_true, y_pred, sample_weight=...)`.
        n_outputs: Margins per row. By default, one for each column of the labels.
        inverse_link: From margins to predictions. By default they are the same.

    Returns:
        An objective for `Params`.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> def squared(preds, labels, weights):
        ...     return preds - labels, jnp.ones_like(preds)
        >>> model = jboost.fit(stump.replace(objective=jboost.objectives.from_gradients(squared)), X, y)
        >>> jboost.predict(model, [[6.0]]).tolist()
        [4.0]
    """
    return FromGradients(closure=Closure.of(function), outputs=n_outputs, to_predictions=inverse_link)


def from_loss(
    loss: Callable[..., Any],
    /,
    *,
    n_outputs: int | None = None,
    inverse_link: Callable[[Array], Array] | None = None,
    min_hessian: float | Array = MIN_HESSIAN,
    **parameters: Any,
) -> Objective:
    """An objective from one row's loss. Its gradient, the diagonal of its Hessian and its intercept are derived.

    Args:
        loss: A JAX function of `(margin, label)`, such as one of `optax.losses`. The margin is a scalar, or a vector
            with several outputs. A result that is not a scalar is summed. The label is float32, or int32 if the loss
            refuses floats. Beside a vector margin it is then a class, and must be below `n_outputs`. If the first
            parameter is `y_true`, the label comes first.
        n_outputs: Margins per row. By default, one for each column of the labels.
        inverse_link: From the margins of all rows to predictions. By default they are the same.
        min_hessian: The floor under each row's second derivative. Give 1 for a loss that has no curvature.
        **parameters: Keyword arguments for `loss`. Their floats and arrays are traced, like those in a callable
            pytree, so they can be swept and differentiated.

    Returns:
        An objective for `Params`.

    Examples:
        >>> quartic = jboost.objectives.from_loss(lambda margin, label: (margin - label) ** 4)
        >>> [x.tolist() for x in quartic.gradients([1.0], [0.0])]
        [[4.0], [12.0]]
    """
    closure = Closure.of(loss, **parameters)
    return FromLoss(closure=closure, outputs=n_outputs, to_predictions=inverse_link, min_hessian=min_hessian)
