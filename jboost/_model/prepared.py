"""A model's trees with the capacity of their size class, for eager calls. They are prepared once, on the host."""

import collections
import math
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jboost._common.arrays import AnyArray, map_arrays
from jboost._forest.ensemble import Ensemble, FlatIndex
from jboost._forest.forest import Forest
from jboost._forest.sizes import Sizes
from jboost._jax.host import aligned_array, device_of, fetch
from jboost._kernels.backend import Backend
from jboost._model.model import Model
from jboost._programs.capacity import SMALL_BITSET, SMALL_FOREST, bitset_capacity, forest_capacity, round_up
from jboost._serving.prepared_model import PreparedModel

T = TypeVar("T")

MAX_KEPT_BYTES = 2**28


class TreeBlock(NamedTuple):
    """Some rounds of a model, as a padded forest. What is computed tree by tree adds up over a model's blocks."""

    forest: Forest
    n_rounds: AnyArray  # int32: how many of its first rounds count


def best_rounds(model: Model) -> np.int32:
    """Count the rounds up to a model's best, on the host."""
    return np.int32(min(int(model.best_round) + 1, model._sizes.rounds))


def tree_blocks(model: Model, n_rounds: AnyArray | None) -> tuple[TreeBlock, ...]:
    """Divide a model's first rounds, by default those up to its best, into blocks of trees of like size."""
    n_rounds = model.best_round + 1 if n_rounds is None else n_rounds
    if len(blocks := model._forest.blocks()) == 1:
        return (TreeBlock(blocks[0][1], n_rounds),)
    return tuple(TreeBlock(forest, (n_rounds > rounds).sum(dtype=np.int32)) for rounds, forest in blocks)


def prepared_blocks(
    model: Model, n_rounds: AnyArray | None, backend: Backend, with_sets: bool = True
) -> tuple[TreeBlock, ...]:
    """Return `tree_blocks` on the host, sanitized, with plain leaves and with the capacity of their size class."""
    forest, n_rounds = fetch((model._forest, best_rounds(model) if n_rounds is None else n_rounds))
    forest = forest.replace(linear=None) if with_sets else forest.without_sets().replace(linear=None)

    def prepared(forest: Forest, n_rounds: AnyArray) -> TreeBlock:
        capacity = _capacity(forest, used := min(max(int(n_rounds), 1), forest.sizes.rounds), backend, is_padded=True)
        forest = forest.cut_to(used, capacity.nodes, capacity.bitset_words)
        safe = forest.ensemble.sanitized(model.n_features)
        forest = forest.replace(**safe.routes._asdict(), values=safe.values)
        return TreeBlock(Forest.empty(capacity, np).with_rounds(slice(used), forest), n_rounds)

    return tuple(prepared(*block) for block in tree_blocks(model._with_forest(forest), n_rounds))


def prepared_trees(model: Model, backend: Backend) -> Ensemble:
    """Return a model's real nodes, sanitized and packed, on the device. The trees beyond them are leaves of 0."""

    def make() -> Ensemble:
        forest = fetch(model._forest)
        used = min(max(int(model.n_rounds), int(model.best_round) + 1, 1), forest.sizes.rounds)
        capacity = _capacity(forest, used, backend, is_padded=False)
        trees = forest.compact(used).ensemble.packed(model.n_features)
        assert trees.flat is not None
        real, pool = trees.flat.starts[-1], trees.flat.pool
        blank = np.arange(1, math.prod(capacity.tree_shape[:3]) - len(trees.flat.starts) + 2, dtype=np.int32)
        size = round_up(int(real) + len(blank), minimum=SMALL_FOREST)
        routes = map_arrays(lambda x: _padded(x, (size, x.shape[1])), trees.routes)
        routes.nodes[real : real + len(blank), 0] = -1
        leaves = map_arrays(lambda x: _padded(x, (len(x), size, *x.shape[2:])), (trees.values, trees.linear))
        fewest_words = SMALL_FOREST * SMALL_BITSET // 2 if capacity.bitset_words else 1
        pool = _padded(pool, (round_up(len(pool), minimum=fewest_words),))
        flat = FlatIndex(np.append(trees.flat.starts, real + blank), pool, capacity.tree_shape, capacity.bitset_words)
        return jax.device_put(Ensemble(routes, leaves[0], leaves[1], flat))

    return kept_with(model, ("trees", backend), make)


def prepared_on_host(model: Model) -> PreparedModel:
    """Return a model's trees and encoder in the form that walks tables on the host, as a `Predictor` holds them."""

    def make() -> PreparedModel:
        encoder, forest, intercept = fetch((model._encoder, model._forest, model.intercept))
        rounds = max(int(model.n_rounds), int(model.best_round) + 1)
        return PreparedModel(model._schema, encoder, forest, rounds, intercept)

    return kept_with(model, "host", make)


def is_prepared_on_host(model: Model) -> bool:
    """Return whether an earlier call has checked a model, and has left its `prepared_on_host` in the cache."""
    return _key(model, "host") in _kept


def _capacity(forest: Forest, used: int, backend: Backend, is_padded: bool) -> Sizes:
    """Find the size class of the first rounds of a forest on the host."""
    sizes = forest.sizes
    if backend.device.skips_padding:
        sizes = sizes._replace(nodes=min(sizes.nodes, round_up(forest.max_nodes_in_use(used) + 1) - 1))
    words = bitset_capacity(sizes.bitset_words, backend.device)
    trees = sizes.outputs * sizes.parallel
    rounds, nodes = forest_capacity(used, trees, sizes.nodes, backend.device, words if is_padded else None)
    return sizes._replace(rounds=rounds, nodes=nodes, bitset_words=words)


def _padded(x: Any, shape: tuple[int, ...]) -> Any:
    result = aligned_array(math.prod(shape), x.dtype, np.zeros).reshape(shape)
    result[tuple(map(slice, x.shape))] = x
    return result


_kept: collections.OrderedDict[Any, tuple[Any, int]] = collections.OrderedDict()
_lock = threading.Lock()


def _key(model: Model, purpose: Any) -> Any:
    return id(model), purpose, device_of(())


def kept_with(model: Model, purpose: Any, make: Callable[[], T]) -> T:
    """Cache what is made from a model's trees, for as long as the model lives and is among those used last."""
    arrays = (model._forest, model._encoder, model.intercept, model.n_rounds, model.best_round)
    key = _key(model, purpose)
    with _lock:
        if key in _kept:
            _kept.move_to_end(key)
            return _kept[key][0]
    made = make()
    if any(isinstance(x, np.ndarray) for x in jax.tree.leaves(arrays)):  # its owner may change it
        return made
    with _lock:
        _kept[key] = made, sum(x.nbytes for x in jax.tree.leaves(made))
        while len(_kept) > 1 and sum(size for _, size in list(_kept.values())) > MAX_KEPT_BYTES:
            _kept.popitem(last=False)
    weakref.finalize(model, _kept.pop, key, None)
    return made
