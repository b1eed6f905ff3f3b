"""Fits one set of hyperparameters on all folds as one batch, since one small fit leaves most of a GPU idle."""

import time
from collections.abc import Callable, Sequence

import jax
import numpy as np

from jboost._auto.growing import FoldFit, gain_shares
from jboost._auto.task import AutoTask
from jboost._columns.encoder import Column
from jboost._config.params import Params
from jboost._data.arrays import by_output, by_row
from jboost._distributed.entry import entry_point
from jboost._jax.host import fetch
from jboost._kernels.sparse import SparseRows
from jboost._model.margins import add_intercept
from jboost._programs.capacity import round_up
from jboost._train.problem import read_problem
from jboost._train.runner.members import Fold, Members
from jboost._train.runner.recorders import KeepSummaries, RoundSummary
from jboost._train.runner.run import run_rounds
from jboost._train.runner.start import start
from jboost._train.statistics.fold_tables import FoldTables, JointTable

MAX_CELLS = 2**26  # of the joint table. A fit that is near to it fills a GPU alone.
MAX_FOLDS = 16


def can_batch(task: AutoTask, n_folds: int) -> bool:
    """Whether a weight of 0 is all that it takes to leave a row out, and the folds are few enough."""
    is_by_row = all(x._by_row and not x._is_users for x in (task.objective, task.metric))
    return is_by_row and 1 < n_folds <= MAX_FOLDS and not isinstance(task.table, SparseRows)


@entry_point
def grow_together(
    task: AutoTask,
    params: Params,
    folds: Sequence[FoldTables],
    columns: Sequence[tuple[Column, ...]],
    whole: FoldTables,
    must_stop: Callable[[], bool],
) -> list[FoldFit] | None:
    """Do what `grow` does on each fold, but keep no trees. Return None if the table is too large, or a fit fails.

    The cuts of the joint table have seen the held-out rows' features, but none of their labels.
    """
    started, joint = time.perf_counter(), JointTable.of(folds, columns)
    if len(whole.train) * len(joint.columns) > MAX_CELLS:
        return None
    params = params.replace(**task.constraints.for_trees(joint.columns))
    problem = read_problem(params, task.as_set(joint.table(whole), whole.train), fold_sets={"held": "held"})
    train = np.array([np.isin(whole.train, fold.train) for fold in folds], np.float32)
    held = np.array([np.isin(whole.train, fold.held) for fold in folds], np.float32)
    members = Members(Fold(train, held, joint.feature_masks, np.array([fold.key for fold in folds])))
    recorder, summaries = KeepSummaries(round_up(len(joint.columns))), []
    run, carry, _ = start(problem, recorder, members)
    for chunk in run_rounds(run, carry, recorder):
        if must_stop():
            return None
        carry = chunk.carry
        summaries.append(chunk.records.summary)
    best, failed_rounds, intercepts = fetch((carry.best, carry.failed_round, run.training.intercept))
    if (failed_rounds >= 0).any() or (best.round < 0).any():
        return None
    by_round, seconds = jax.tree.map(lambda *x: np.concatenate(x), *summaries), time.perf_counter() - started

    def fit_of(fold: int) -> FoldFit:
        own: RoundSummary = jax.tree.map(lambda x: x[: best.round[fold] + 1, fold], by_round)
        gains = own.gains.sum(axis=0, dtype=np.float64)[joint.places[fold]]
        offsets = None if task.base_margin is None else by_output(task.base_margin[folds[fold].held])
        margins = add_intercept(best.sums[fold][:, np.flatnonzero(held[fold])], intercepts[fold], offsets)
        return FoldFit(
            trees=None,
            rounds=len(own.nodes),
            nodes=int(own.nodes.max()),
            gains=gain_shares(columns[fold], gains),
            curve=own.scores[:, -1, -1],
            margins=by_row(margins),
            seconds=seconds / len(folds),
            was_stopped=False,
        )

    return [fit_of(fold) for fold in range(len(folds))]
