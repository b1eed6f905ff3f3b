"""The base class of the objectives that `from_loss` and `from_gradients` make from a user's function."""

import functools
from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jboost._base.extensible import Closure, Function
from jboost._base.labels_first import parameters_of, takes_labels_first
from jboost._base.settings import Count, Kind, setting
from jboost._common.old_modules import old_class
from jboost._data.labels.named_labels import Fields, fields_of, unpacked
from jboost.objectives._base import Objective
from jboost.objectives._intercept import best_constant


def wants_key(closure: Closure) -> bool:
    """Return whether a user's function has a parameter `key` that nothing has bound."""
    function, keywords = closure.parts
    return "key" in parameters_of(function) and "key" not in keywords | getattr(function, "keywords", {})


class Custom(Objective):
    """An objective that calls a user's function."""

    closure: Closure = setting(Function())
    outputs: int | None = setting(Count(1))
    to_predictions: Any = setting(Function())  # the inverse link
    fields: Fields | None = setting(Kind())  # set if the labels are a dict
    _by_row = False

    def n_outputs(self, label_shape: tuple[int, ...]) -> int:
        columns = super().n_outputs(label_shape)
        return self.outputs or (1 if self.fields else columns)

    def inverse_link(self, margins: Array) -> Array:
        return margins if self.to_predictions is None else self.to_predictions.function(margins)

    def label_domain(self, labels: Array) -> tuple[Array, str]:
        return (~jnp.isnan(labels), "numbers") if self.fields else super().label_domain(labels)

    @property
    def _predicts_margins(self) -> bool:
        return self.to_predictions is None

    @property
    def _label_fields(self) -> Fields | None:
        return self.fields

    def _for_labels(self, y: Any) -> Self:
        fields = fields_of(y) if isinstance(y, Mapping) else None
        return self if fields == self.fields else self._unchecked(self._values() | {"fields": fields})

    def _use_links(self, margins: Array) -> Any:
        return self.inverse_link(margins), self.inverse_link(margins[:1])  # a model may be given any number of rows

    def _keywords(self, closure: Closure, key: Array | None) -> dict[str, Array]:
        """Return `key` as a keyword, if the function wants one. Outside the rounds, that is always the same key."""
        return {"key": jax.random.key(0) if key is None else key} if wants_key(closure) else {}

    def _row_loss(self, closure: Closure, margin: Array, label: Array, key: Array | None = None) -> Array:
        function, given = closure.function, unpacked(label, self.fields, axes=0)
        pair = (given, margin) if takes_labels_first(function) else (margin, given)
        return function(*pair, **self._keywords(closure, key))

    def _row_keys(self, closure: Closure, rows: int, key: Array | None) -> Array | None:
        if not wants_key(closure):
            return None
        numbers = jnp.arange(rows, dtype=jnp.int32)
        return jax.vmap(jax.random.fold_in, (None, 0))(self._keywords(closure, key)["key"], numbers)

    def intercept(self, labels: Array, weights: Array | None = None) -> Array:
        return best_constant(self, labels, weights)


__getattr__ = functools.partial(old_class, __name__)
