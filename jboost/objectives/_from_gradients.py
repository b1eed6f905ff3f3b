"""`from_gradients`, which makes an objective from a function that returns all rows' gradients and Hessians."""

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
from jboost._base.settings import setting
from jboost._data.labels.named_labels import unpacked
from jboost._jax.dependence import depends_on
from jboost._kernels.backend import Backend
from jboost.metrics._custom import MeanLoss
from jboost.objectives._base import BoundGradients, Objective, Pair, weighted
from jboost.objectives._custom import Custom
from jboost.objectives._intercept import best_constant


class FromGradients(Custom):
    """The objective that `from_gradients` returns."""

    name = "custom"
    _built_in_name = "from_gradients"
    loss: Any = setting(Function())

    @property
    def default_metric(self) -> Any:
        return "rmse" if self.loss is None else MeanLoss()

    def _row_losses(self, margins: Array, labels: Array) -> Array:
        keys = self._row_keys(self.loss, len(labels), None)
        losses = jax.vmap(functools.partial(self._row_loss, self.loss))(margins, labels, keys)
        return losses.reshape(len(labels), -1).sum(axis=1).astype(jnp.float32)

    def _use(self, labels: Array, weights: Array | None, qid: Array | None) -> Any:
        margins = self._zero_margins(labels)
        pair = self._bind(labels, weights, qid, Backend())(margins, None)
        return pair, self._use_links(margins), None if self.loss is None else self._row_losses(margins, labels)

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        if "qid" in parameters_of(self.closure.function):
            return jnp.float32(0)
        return best_constant(self, labels, weights, has_derivative=not takes_labels_first(self.closure.function))

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundGradients:
        function, labels = self.closure.function, unpacked(labels, self.fields)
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
        function = functools.partial(function, qid=qid) if "qid" in parameters_of(function) else function

        def gradients(margins: Array, key: Array | None) -> Pair:
            def pair(weights: Array | None) -> Pair:
                returned = function(margins, labels, weights, **self._keywords(self.closure, key))
                return self._checked_pair(returned, margins)

            grad, hess = pair(weights)
            if weights is not None and not depends_on(lambda weights: pair(weights)[0], weights):
                grad = weighted(grad, weights)
            if weights is not None and not depends_on(lambda weights: pair(weights)[1], weights):
                hess = weighted(hess, weights)
            return grad, hess

        return gradients


def _gradients_on_host(margins: np.ndarray, closure: Closure, labels: np.ndarray, weights: Any, qid: Any) -> Any:
    """Call a user's function of `(y_true, y_pred)` with NumPy arrays, and weight its gradients and Hessians."""
    function, weights = closure.function, np.ones(len(margins), np.float32) if weights is None else weights
    keywords = {"qid": qid} if "qid" in parameters_of(function) else {}
    if (name := weight_parameter(function)) is not None:
        keywords[name], weights = weights.copy(), weights > 0  # a fold's held-out rows stay out, whatever it does
    pair = function(labels, margins, **keywords)
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"An objective must return (grad, hess), but returned {pair!r}")
    weights = weights.reshape(-1, *[1] * (margins.ndim - 1))
    return tuple(np.where(weights > 0, np.reshape(x, margins.shape if np.ndim(x) else ()), 0) * weights for x in pair)


def from_gradients(
    function: Callable[..., Pair],
    *,
    n_outputs: int | None = None,
    inverse_link: Callable[[Array], Array] | None = None,
    loss: Callable[..., Any] | None = None,
) -> Objective:
    """Make an objective from a JAX function of `(preds, labels, weights)` that returns weighted `(grad, hess)`.

    Args:
        function: The function, which gets the margins of all rows. Its `weights` may be None, and a result that does
            not depend on them is multiplied by them. A parameter `qid` gets the queries, and an unbound parameter
            `key` gets the round's key. The arrays in a callable pytree, such as a `jax.tree_util.Partial`, are traced.
            A function whose first parameter is `y_true` is instead called on the host, with NumPy arrays, as
            `(y_true, y_pred, sample_weight=...)`.
        n_outputs: The number of margins for a row. By default, one for each column of the labels.
        inverse_link: A function from margins to predictions. By default the predictions are the margins.
        loss: One row's loss, as for `from_loss`. Its mean is then the default metric, "loss".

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
    return FromGradients(closure=Closure.of(function), outputs=n_outputs, to_predictions=inverse_link, loss=loss)
