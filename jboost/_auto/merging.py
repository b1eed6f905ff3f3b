"""Makes one ordinary model of many, on the host."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jboost._auto.growing import Trees
from jboost._auto.task import AutoTask
from jboost._model.encoder import Column, encoded_schema, with_safe_thresholds
from jboost._model.model import Forest, Model, Sizes
from jboost._train.statistics.fold_tables import FoldTables


def merged(task: AutoTask, parts: Sequence[tuple[Trees, float]], split: FoldTables) -> Model:
    """Merge fitted models into one whose margin is their weighted sum, with the statistics of one fold.

    The parts take turns, so that the first half of its rounds is the first half of each of them.
    """
    schema = task.schema
    columns = tuple(dict.fromkeys(trees.columns[i] for trees, _ in parts for i in _features_in(trees.model)))
    is_plain = not schema.time_parts and schema.bitset_words <= 1 and all(isinstance(x, int) for x in columns)
    columns = tuple(range(schema.n_features)) if is_plain else columns or parts[0][0].columns[:1]
    places = {column: place for place, column in enumerate(columns)}

    lengths = [len(trees.model.leaf_values) for trees, _ in parts]
    turns = np.concatenate([np.arange(0.5, length) / length for length in lengths]).argsort(kind="stable").argsort()
    nodes = max(trees.model._sizes.nodes for trees, _ in parts)
    sizes = Sizes(len(turns), task.n_outputs, 1, nodes, encoded_schema(columns, schema).bitset_words)
    forest, values = Forest.empty(sizes, np), np.zeros(sizes.shape, np.float32)
    for (trees, weight), rounds in zip(parts, np.split(turns, np.cumsum(lengths))):
        own = _weighted(trees, np.float32(weight), places, sizes.bitset_words)
        for target, source in zip(jax.tree.leaves((forest.routes, forest.gain, forest.cover, values)), own):
            target[(rounds, *map(slice, source.shape[1:]))] = source
    intercepts = [trees.model.intercept for trees, _ in parts]
    return Model(
        leaf_values=values,  # type: ignore[arg-type]
        intercept=np.average(intercepts, axis=0, weights=[weight for _, weight in parts]).astype(np.float32),  # type: ignore[arg-type]
        n_rounds=np.int32(len(turns)),  # type: ignore[arg-type]
        best_round=np.int32(len(turns) - 1),  # type: ignore[arg-type]
        history={},
        objective=parts[0][0].model.objective,
        _forest=forest,
        _schema=schema,
        _encoder=None if is_plain else split.encoder(columns),
    )


def _features_in(model: Model) -> list[int]:
    routes = model._forest.routes
    return np.flatnonzero(np.bincount(routes.feature[routes.left >= 0])).tolist()


def _weighted(trees: Trees, weight: np.float32, places: dict[Column, int], bitset_words: int) -> list[Any]:
    forest, routes = trees.model._forest, trees.model._forest.routes
    renumbered = np.array([places.get(column, 0) for column in trees.columns], np.int32)
    routes = routes._replace(
        feature=np.where(routes.left >= 0, renumbered[routes.feature], 0),  # type: ignore[arg-type]
        threshold=with_safe_thresholds(routes.threshold, routes.feature, trees.columns),
        categories=routes.categories[..., :bitset_words],
    )
    return [*routes, forest.gain * weight, forest.cover, trees.model.leaf_values * weight]
