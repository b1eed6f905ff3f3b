"""A model with the capacity of its size class, for eager calls. Each is padded once, on the host."""

import collections
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jboost._data.schema import Schema
from jboost._jax.host import aligned_array, device_of, fetch
from jboost._kernels.backend import Backend
from jboost._kernels.ensembles import Ensemble
from jboost._kernels.routes import PackedRoutes, Routes, made_safe
from jboost._model.model import Forest, Model, Sizes
from jboost._programs.capacity import bitset_capacity, forest_capacity

T = TypeVar("T")

MAX_KEPT_BYTES = 2**28


def padded_forest(model: Model, backend: Backend) -> Ensemble:
    """Sanitized and packed. The padding is leaves of 0, or out of reach."""

    def make() -> Ensemble:
        (routes, values, linear, _, _), sizes = _rounds_in_use(model), _capacity(model, backend)
        nodes, categories = routes.packed()
        nodes = _padded(nodes, (*sizes.tree_shape, 4))
        nodes[len(values) :, ..., 0, 0] = -1
        routes = PackedRoutes(nodes, _padded(categories, (*sizes.tree_shape, sizes.bitset_words)))
        linear = jax.tree.map(lambda x: _padded(x, (*sizes.shape, *x.shape[4:])), linear)
        return jax.device_put(Ensemble(routes, _padded(values, sizes.shape), linear))

    return kept_with(model, ("forest", backend), make)


def padded_model(model: Model, backend: Backend, n_features: int) -> Model:
    """The trees alone, with plain leaves, as if the table had so many features. They are on the host."""
    (routes, values, _, gain, cover), sizes = _rounds_in_use(model), _capacity(model, backend)
    left, *others = (_padded(x, sizes.tree_shape) for x in (routes.left + 1, *routes[1:-1], gain, cover))
    categories = _padded(routes.categories, (*sizes.tree_shape, sizes.bitset_words))
    forest = Forest(Routes._make([left - 1, *others[:4], categories]), *others[4:])
    rest: dict[str, Any] = fetch(dict(intercept=model.intercept, best_round=model.best_round))
    rest |= dict(n_rounds=np.int32(len(values)), history={}, objective=None)
    return Model(_padded(values, sizes.shape), **rest, _forest=forest, _schema=Schema(n_features))


def _rounds_in_use(model: Model) -> tuple[Any, ...]:
    """Their routes, values, lines, gain and cover."""
    *arrays, grown, best = fetch(
        (*model._ensemble, model._forest.gain, model._forest.cover, model.n_rounds, model.best_round)
    )
    routes, values, *others = jax.tree.map(lambda x: x[: max(grown, best + 1, 0)], arrays)
    return *made_safe(routes, values, model.n_features), *others


def _capacity(model: Model, backend: Backend) -> Sizes:
    sizes, used = model._sizes, max(int(model.n_rounds), int(model.best_round) + 1, 1)
    rounds, nodes = forest_capacity(
        min(used, sizes.rounds), sizes.outputs * sizes.parallel, sizes.nodes, backend.device
    )
    return sizes._replace(rounds=rounds, nodes=nodes, bitset_words=bitset_capacity(sizes.bitset_words, backend.device))


def _padded(x: Any, shape: tuple[int, ...]) -> Any:
    result = aligned_array(math.prod(shape), x.dtype, np.zeros).reshape(shape)
    result[tuple(map(slice, x.shape))] = x
    return result


_kept: collections.OrderedDict[Any, tuple[Any, int]] = collections.OrderedDict()
_lock = threading.Lock()


def kept_with(model: Model, purpose: Any, make: Callable[[], T]) -> T:
    """What is made from a model's trees, for as long as it lives and is among those that were used last."""
    arrays = (model._forest, model.leaf_values, model._linear, model.intercept, model.n_rounds, model.best_round)
    if any(isinstance(x, np.ndarray) for x in jax.tree.leaves(arrays)):  # its owner may change it
        return make()
    key = id(model), purpose, device_of(())
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            return _kept[key][0]
    made = make()
    with _lock:
        _kept[key] = made, sum(x.nbytes for x in jax.tree.leaves(made))
        while len(_kept) > 1 and sum(size for _, size in list(_kept.values())) > MAX_KEPT_BYTES:
            _kept.popitem(last=False)
    weakref.finalize(model, _kept.pop, key, None)
    return made
