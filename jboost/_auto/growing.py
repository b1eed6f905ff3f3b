"""One setting's trees on one split."""

import dataclasses
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jboost._auto.splits import Split
from jboost._config.params import Params
from jboost._distributed.entry import entry_point
from jboost._jax.checks import enforce
from jboost._kernels.backend import limited_threads
from jboost._model.encoder import Column
from jboost._model.model import Model
from jboost._predict.predict import predict
from jboost._train.callbacks import Callbacks
from jboost._train.problem import read_problem
from jboost._train.progress import ProgressBar
from jboost._train.stretches import run_stretches


class Trees(NamedTuple):
    model: Model  # on the host, with the rounds up to the best and no spare nodes
    columns: tuple[Column, ...]  # those that it numbers


class Grown(NamedTuple):
    trees: Trees | None  # None once they are known not to be needed
    rounds: int
    nodes: int  # of its largest tree
    gains: dict[Column, float]  # as shares of all
    curve: np.ndarray  # the held-out rows' score by round
    margins: np.ndarray  # of the held-out rows
    seconds: float
    was_stopped: bool


@entry_point
def grow(
    params: Params,
    split: Split,
    columns: tuple[Column, ...],
    must_stop: Callable[[], bool],
    slack: float,
    max_rows: int | None = None,
) -> Grown:
    """Stops early on the split's held-out rows, if the parameters say so. Otherwise it does not look at them.

    It may run for `slack` seconds before it asks `must_stop`. Short stretches are slow, as each allocates anew.
    """
    started, task, is_watched, stops = time.perf_counter(), split.task, bool(params.early_stopping_rounds), [False]
    held = split.held_table(columns) if is_watched else None

    def callback(round: int, scores: object) -> bool:
        stops[0] = must_stop()
        return stops[0]

    problem = read_problem(
        params,
        **vars(task.as_set(split.training_table(columns, max_rows), split.rows(max_rows))),
        eval_set={"held": task.as_set(held, split.held)} if is_watched else None,
        key=split.key,  # type: ignore[arg-type]
        init_model=None,
        optimizer=None,
        mesh=None,
        backend="auto",
    )
    result = run_stretches(problem, "raise", None, ProgressBar(0, False), Callbacks(callback, None), slack)
    if result is None:
        raise TypeError("auto_fit makes choices on the host, so its objective cannot be traced")
    model, curve, margins = _trimmed(enforce(result[1], result[0])), np.zeros(0), np.zeros(0)
    rounds, forest = int(model.n_rounds), model._forest
    if is_watched:
        curve = result[0].history["held"][task.metric.label][:rounds].copy()  # type: ignore[assignment]
        with limited_threads(params.nthread):
            margins = np.asarray(predict(model, held, output="margin"))
    gains = gain_shares(columns, np.bincount(forest.routes.feature.ravel(), forest.gain.ravel(), len(columns)))
    seconds = time.perf_counter() - started
    return Grown(Trees(model, columns), rounds, model._sizes.nodes, gains, curve, margins, seconds, stops[0])


def gain_shares(columns: tuple[Column, ...], totals: np.ndarray) -> dict[Column, float]:
    return dict(zip(columns, (totals / (totals.sum() or 1)).tolist()))


def _trimmed(model: Model) -> Model:
    rounds = int(model.best_round) + 1
    nodes = max(int(model._forest.routes.left[:rounds].max()), -1) + 2
    forest, values = jax.tree.map(lambda x: x[:rounds, :, :, :nodes].copy(), (model._forest, model.leaf_values))
    return dataclasses.replace(model, leaf_values=values, _forest=forest, history={}, n_rounds=np.int32(rounds))  # type: ignore[arg-type]
