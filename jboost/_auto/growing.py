"""Fits one set of hyperparameters on one fold."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jboost._auto.task import AutoTask
from jboost._columns.encoder import Column
from jboost._columns.networks import Networks
from jboost._common.arrays import AnyArray
from jboost._common.threads import limited_threads
from jboost._config.params import Params
from jboost._data.tables import Encoded
from jboost._distributed.entry import entry_point
from jboost._jax.checks import enforce
from jboost._model.model import Model
from jboost._predict.predict import predict
from jboost._train.callbacks import Callbacks
from jboost._train.folds import deal
from jboost._train.growing import Observers, grow_model
from jboost._train.problem import read_problem
from jboost._train.statistics.fold_tables import FoldTables


class Trees(NamedTuple):
    """The trees of one fit, and the columns that their features stand for."""

    model: Model  # on the host, and compact, with the rounds up to the best
    columns: tuple[Column, ...]  # those that it numbers
    networks: Networks | None = None  # whose outputs are the last of those


class FoldFit(NamedTuple):
    """The result of fitting one setting on one fold."""

    trees: Trees | None  # None once they are known not to be needed
    rounds: int
    nodes: int  # of its largest tree
    gains: dict[Column, float]  # as shares of all
    curve: np.ndarray  # the held-out rows' score by round
    margins: AnyArray  # of the held-out rows
    seconds: float
    was_stopped: bool


@entry_point
def grow(
    task: AutoTask,
    params: Params,
    split: FoldTables,
    columns: tuple[Column, ...],
    must_stop: Callable[[], bool],
    slack: float,
    max_rows: int | None = None,
) -> FoldFit:
    """Fit on a fold's training rows. Its held-out rows are looked at only if the parameters ask for early stopping.

    It may run for `slack` seconds before it asks `must_stop`. Short chunks are slow, as each allocates anew.
    """
    started, is_watched, stops = time.perf_counter(), bool(params.early_stopping_rounds), [False]
    held = _unnamed(split.held_table(columns)) if is_watched else None

    def callback(round: int, scores: object) -> bool:
        stops[0] = must_stop()
        return stops[0]

    sample = _sample(task, split, max_rows)
    rows = task.as_set(_unnamed(split.training_table(columns, sample)), split.train[sample])
    eval_set = {"held": task.as_set(held, split.held)} if is_watched else None
    params = params.replace(**task.constraints.for_trees(columns))
    problem = read_problem(params, rows, eval_set=eval_set, key=split.key)
    if not problem.placement.is_eager:
        raise TypeError("auto_fit makes choices on the host, so its objective cannot be traced")
    whole, report = grow_model(problem, "raise", Observers(Callbacks(callback, None), callback_seconds=slack))
    model, curve, margins = _trimmed(enforce(report, whole)), np.zeros(0), np.zeros(0)
    rounds, forest = int(model.n_rounds), model._forest
    if is_watched:
        curve = whole.history["held"][task.metric.label][:rounds].copy()  # type: ignore[assignment]
        with limited_threads(params.nthread):
            offsets = None if task.base_margin is None else task.base_margin[split.held]
            margins = np.asarray(predict(model, held, output="margin", base_margin=offsets))
    gains = gain_shares(columns, np.bincount(forest.routes.feature.ravel(), forest.gain.ravel(), len(columns)))
    seconds = time.perf_counter() - started
    return FoldFit(Trees(model, columns), rounds, model._sizes.nodes, gains, curve, margins, seconds, stops[0])


def _unnamed(table: Encoded) -> Encoded:
    """Drop a table's column names, since a constraint's position could be taken for a name such as "2"."""
    return Encoded(table._values, dataclasses.replace(table._schema, names=None))


def _sample(task: AutoTask, fold: FoldTables, size: int | None) -> Any:
    """Pick about `size` of a fold's training rows, with each query whole."""
    if size is None or size >= len(fold.train):
        return slice(None)
    queries = None if task.queries is None else task.queries[fold.train]
    return np.flatnonzero(deal(None, queries, fold.key, len(fold.train), -(-len(fold.train) // size)) == 0)


def gain_shares(columns: tuple[Column, ...], totals: np.ndarray) -> dict[Column, float]:
    return dict(zip(columns, (totals / (totals.sum() or 1)).tolist()))


def _trimmed(model: Model) -> Model:
    rounds = int(model.best_round) + 1
    return dataclasses.replace(model, _forest=model._forest.compact(rounds), history={}, n_rounds=np.int32(rounds))  # type: ignore[arg-type]
