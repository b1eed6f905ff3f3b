"""Merges the fits of `auto_fit` into one ordinary model, on the host."""

from collections.abc import Sequence

import numpy as np

from jboost._auto.growing import Trees
from jboost._auto.task import AutoTask
from jboost._auto.thresholds import midway_thresholds
from jboost._columns.arithmetic import with_safe_thresholds
from jboost._columns.encoder import Column, encoded_schema
from jboost._columns.networks import NetworkOutput
from jboost._forest.forest import Forest
from jboost._model.model import Model
from jboost._train.statistics.fold_tables import FoldTables


def merged(task: AutoTask, parts: Sequence[tuple[Trees, float]], split: FoldTables) -> Model:
    """Merge fitted models into one whose margin is their weighted sum, with the statistics of one fold.

    The parts take turns, so that the first half of its rounds is the first half of each of them.
    """
    schema = task.schema
    used = (trees.columns[i] for trees, _ in parts for i in _features_in(trees))
    columns: tuple[Column, ...] = tuple(dict.fromkeys(x for x in used if not isinstance(x, NetworkOutput)))
    is_plain = not schema.parts and schema.bitset_words <= 1 and all(isinstance(x, int) for x in columns)
    if is_plain and not any(trees.networks for trees, _ in parts):
        columns, encoder = tuple(range(schema.n_features)), None
    else:
        encoder = split.encoder(columns or parts[0][0].columns[:1])
        for trees, _ in parts:
            encoder = encoder.with_networks(trees.networks and trees.networks.renumbered(_places(trees, columns)))
        columns = encoder.columns

    forests = [_weighted(trees, np.float32(weight), columns) for trees, weight in parts]
    turns = np.concatenate([np.arange(0.5, x.sizes.rounds) / x.sizes.rounds for x in forests]).argsort(kind="stable")
    forest = Forest.joined(forests, encoded_schema(columns, schema).bitset_words).compact(turns)
    thresholds = midway_thresholds(forest.routes, columns, task.table, task.present)
    forest = forest.replace(threshold=with_safe_thresholds(thresholds, forest.routes.feature, columns))
    intercepts = [trees.model.intercept for trees, _ in parts]
    return Model(
        intercept=np.average(intercepts, axis=0, weights=[weight for _, weight in parts]).astype(np.float32),  # type: ignore[arg-type]
        n_rounds=np.int32(len(turns)),  # type: ignore[arg-type]
        best_round=np.int32(len(turns) - 1),  # type: ignore[arg-type]
        history={},
        objective=parts[0][0].model.objective,
        _forest=forest,
        _schema=split.schema(),
        _needs_base_margin=task.base_margin is not None,
        _encoder=encoder,
    )


def _features_in(trees: Trees) -> list[int]:
    """List the columns that a fit's trees split, or that its networks read."""
    routes = trees.model._forest.routes
    return np.unique(trees.networks.inputs.places if trees.networks else routes.feature[routes.left >= 0]).tolist()


def _places(trees: Trees, columns: tuple[Column, ...]) -> np.ndarray:
    """Find each of a fit's columns among those of the merged model. One that is not used gets 0."""
    places = {column: place for place, column in enumerate(columns)}
    return np.array([places.get(column, 0) for column in trees.columns], np.int32)


def _weighted(trees: Trees, weight: np.float32, columns: tuple[Column, ...]) -> Forest:
    """Multiply a fit's trees by its weight, and number their features by the merged model's columns."""
    forest, routes, places = trees.model._forest, trees.model._forest.routes, _places(trees, columns)
    linear = forest.linear and forest.linear._replace(feature=places[forest.linear.feature])  # Networks use each term.
    feature = np.where(routes.left >= 0, places[routes.feature], 0)
    forest = forest.replace(feature=feature, gain=forest.gain * weight, linear=linear)
    return forest.scaled(np.full(forest.sizes.rounds, weight))
