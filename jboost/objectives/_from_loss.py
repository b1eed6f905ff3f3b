"""`from_loss`, which derives an objective from one row's loss by automatic differentiation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._base.extensible import Closure, Function
from jboost._base.labels_first import parameters_of
from jboost._base.settings import Number, setting
from jboost._jax.traces import shapes_of
from jboost._kernels.backend import Backend
from jboost._numerics.exact import weighted_mean
from jboost.metrics._custom import MeanLoss
from jboost.objectives._base import BoundGradients, BoundHessian, Objective, Pair, weighted
from jboost.objectives._custom import Custom, wants_key
from jboost.objectives._row_loss import check_row_loss
from jboost.objectives._units import label_variance

MIN_HESSIAN = 1e-6
FLOOR_SHARE = 1e-3  # the default floor is at most this share of the mean Hessian at a margin of 0
LARGE_VARIANCE = 2.0**10  # if the labels vary more, the default floor under positive Hessians falls in proportion


class FromLoss(Custom):
    """The objective that `from_loss` returns."""

    name = "custom"
    _built_in_name = "from_loss"
    default_metric = MeanLoss()
    min_hessian: float | Array = setting(Number(0), default=MIN_HESSIAN)
    curvature: Closure | None = setting(Function())

    @property
    def _by_row(self) -> bool:  # type: ignore[override]
        return not wants_key(self.closure)

    def row_gradients(self, margins: Array, labels: Array) -> Pair:
        grad, hess = self._derivatives(margins, labels, None)
        return grad, jnp.maximum(hess, self.min_hessian)

    def _use(self, labels: Array, weights: Array | None, qid: Array | None) -> Any:
        margins = self._zero_margins(labels)
        return self._derivatives(margins, labels, None), self._use_links(margins)

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        floored = self._bind_floor(labels, weights)

        def gradients(margins: Array, key: Array | None) -> Pair:
            grad, hess = self._checked_pair(self._derivatives(margins, labels, key), margins)
            return weighted(grad, weights), weighted(floored(hess), weights)

        return gradients

    def _derivatives(self, margins: Array, labels: Array, key: Array | None) -> Pair:
        """Compute each row's gradient and the diagonal of its Hessian, without weights or a floor."""

        def one_row(margin: Array, label: Array, key: Array | None) -> Pair:
            gradient = jax.grad(lambda margin: self._loss(margin, label, key))
            if self.curvature is not None:
                found = self._curvature(self.curvature, margin, label)
                diagonal = jnp.diagonal(found) if found.ndim == 2 else found
                return gradient(margin), jnp.broadcast_to(diagonal, margin.shape)
            grad, times_hessian = jax.linearize(gradient, margin)
            if margin.ndim == 0:
                return grad, times_hessian(jnp.ones_like(margin))
            return grad, jnp.diagonal(jax.vmap(times_hessian)(jnp.eye(len(margin), dtype=jnp.float32)))

        return jax.vmap(one_row)(margins, self._as_taken(labels), self._row_keys(self.closure, len(labels), key))

    @property
    def _has_full_hessian(self) -> bool:
        return self._by_row

    def _bind_hessian(self, labels: Array, weights: Array | None) -> BoundHessian:
        floored = self._bind_floor(labels, weights)

        def column(margins: Array, output: Array) -> Array:
            direction = (jnp.arange(margins.shape[1], dtype=jnp.int32) == output).astype(jnp.float32)

            def one_row(margin: Array, label: Array) -> Array:
                if self.curvature is None:
                    return jax.jvp(jax.grad(lambda margin: self._loss(margin, label)), (margin,), (direction,))[1]
                found = self._curvature(self.curvature, margin, label)
                return found[output] if found.ndim == 2 else found * direction

            columns = jax.vmap(one_row)(margins, self._as_taken(labels))
            return weighted(jnp.where(direction[None] > 0, floored(columns), columns), weights)

        return column

    def _bind_floor(self, labels: Array, weights: Array | None) -> Callable[[Array], Array]:
        """Return a function that raises Hessians to `min_hessian`, or to a lower default that suits these labels."""
        # A likelihood's curvature falls with the square of the labels' unit, and is then no sign of a flat loss.
        lowered = self.min_hessian * jnp.minimum(LARGE_VARIANCE / label_variance(labels, weights).max(), 1)
        # Neither is the small curvature of a loss that has been scaled down.
        _, at_zero = lax.stop_gradient(self._derivatives(self._zero_margins(labels), labels, None))
        typical = weighted_mean(jnp.abs(at_zero), lax.stop_gradient(weights)).max()
        lowered = jnp.where(typical > 0, jnp.minimum(lowered, FLOOR_SHARE * typical), lowered)
        floor = jnp.where(self.min_hessian == MIN_HESSIAN, lowered, self.min_hessian)
        return lambda hess: jnp.maximum(hess, jnp.where(hess > 0, floor, self.min_hessian))

    def _curvature(self, closure: Closure, margin: Array, label: Array) -> Array:
        """Call the user's `curvature` for one row, with those of the loss's keyword arguments that it names."""
        names, (_, keywords) = parameters_of(closure.function), self.closure.parts
        closure = Closure.of(closure.function, **{name: x for name, x in keywords.items() if name in names})
        found = jnp.asarray(self._row_loss(closure, margin, label), jnp.float32)
        if found.shape not in ((), margin.shape, margin.shape * 2):
            raise ValueError(f"curvature must return a number, a diagonal or a matrix, not the shape {found.shape}")
        return found

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        if self._as_taken(labels).dtype == jnp.int32:
            # JAX clamps an index that is out of range, and so would train on another class without a word.
            outputs = self.n_outputs(labels.shape)
            last = outputs - 1 if outputs > 1 and labels.ndim == 1 else 2**24
            return (labels >= 0) & (labels <= last) & (labels == jnp.floor(labels)), f"whole numbers from 0 to {last}"
        return super().label_domain(labels)

    def _row_losses(self, margins: Array, labels: Array) -> Array:
        return jax.vmap(self._loss)(margins, self._as_taken(labels), self._row_keys(self.closure, len(labels), None))

    def _loss(self, margin: Array, label: Array, key: Array | None = None) -> Array:
        return jnp.sum(self._row_loss(self.closure, margin, label, key)).astype(jnp.float32)

    def _check_use(self, label_shape: tuple[int, ...]) -> None:
        shapes, margin = shapes_of(self), self._row_margin(label_shape)
        label = jax.eval_shape(FromLoss._as_taken, shapes, jax.ShapeDtypeStruct(label_shape, jnp.float32))
        row = jax.ShapeDtypeStruct(label_shape[1:], label.dtype)
        check_row_loss(jax.make_jaxpr(FromLoss._loss)(shapes, margin, row), label_shape[0])

    def _row_margin(self, label_shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
        """Describe the margin that the loss gets for one row: a scalar, or a vector for several outputs."""
        return jax.ShapeDtypeStruct((n,) if (n := self.n_outputs(label_shape)) > 1 else (), jnp.float32)

    def _as_taken(self, labels: Array) -> Array:
        """Convert the labels to int32 if the loss refuses floats, as one that indexes by class does."""
        margin = self._row_margin(labels.shape)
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


def from_loss(
    loss: Callable[..., Any],
    /,
    *,
    n_outputs: int | None = None,
    inverse_link: Callable[[Array], Array] | None = None,
    min_hessian: float | Array = MIN_HESSIAN,
    **parameters: Any,
) -> Objective:
    """Make an objective from one row's loss, by deriving its gradient, its Hessian's diagonal and its intercept.

    Args:
        loss: A JAX function of `(margin, label)`, such as one of `optax.losses`. The margin is a scalar, or a vector
            with several outputs. A result that is not a scalar is summed. The label is float32, or int32 if the loss
            refuses floats. Beside a vector margin it is then a class, and must be below `n_outputs`. If the first
            parameter is `y_true`, the label comes first. If `y` is a dict of arrays, the label is a dict of one
            row of each. An unbound parameter `key` gets a new key for each row and round.
        n_outputs: The number of margins for a row. By default, one for each column of the labels.
        inverse_link: A function from the margins of all rows to predictions. By default those are the margins.
        min_hessian: The floor under each row's second derivative. Give 1 for a loss that has no curvature.
        **parameters: Keyword arguments for `loss`. Their floats and arrays are traced, like those in a callable
            pytree, so they can be swept and differentiated.

    Returns:
        An objective for `Params`. Its `replace(curvature=f)` takes `f(margin, label)`, such as the Fisher information,
        in the place of the Hessian. `f` gets those of the `parameters` that it names.

    Examples:
        >>> quartic = jboost.objectives.from_loss(lambda margin, label: (margin - label) ** 4)
        >>> [x.tolist() for x in quartic.gradients([1.0], [0.0])]
        [[4.0], [12.0]]
    """
    closure = Closure.of(loss, **parameters)
    return FromLoss(closure=closure, outputs=n_outputs, to_predictions=inverse_link, min_hessian=min_hessian)
