"""Divides the rows into the folds of `auto_fit`."""

from typing import Any, NamedTuple

import numpy as np

from jboost._auto.periods import find_periods
from jboost._auto.task import AutoTask
from jboost._numerics.draws import draw
from jboost._train.folds import check_groups_stay_whole, deal, read_folds
from jboost._train.statistics.fold_tables import FoldTables

FOLDS = 5
MAX_FOLDED_ROWS = 500_000  # above, one holdout is precise enough
HOLDOUT_ROWS = 100_000
LATEST_SHARE = 0.5  # of rows in order of time, which the folds hold out


class AutoFolds(NamedTuple):
    """The folds of one call of `auto_fit`. Rows of weight 0 are in none."""

    splits: list[FoldTables]
    whole: FoldTables  # which trains on all rows
    date_column: int | None  # by which each fold's held-out rows come after its training rows


def reseeded(fold: FoldTables, number: int) -> FoldTables:
    """Return the same rows with other draws, for the trees and for the inner folds of the statistics."""
    return FoldTables(fold.data, fold.train, fold.held, _folded_in(fold.key, number))


def _folded_in(key: np.ndarray, number: int) -> np.ndarray:
    return np.array([key[0], draw(key[1], np.int32(number))], np.uint32)


def make_folds(task: AutoTask, folds: Any, key: np.ndarray) -> AutoFolds:
    """Read a `folds` argument. Without one, rows in order of a date get folds that respect time."""
    present = task.present
    count, share = (1, HOLDOUT_ROWS / len(present)) if len(present) > MAX_FOLDED_ROWS else (FOLDS, LATEST_SHARE)
    if periods := find_periods(task, present, count, share) if folds is None else None:
        period = periods.numbers
        sides = [(present[(period >= 0) & (period < i)], present[period == i]) for i in range(1, period.max() + 1)]
    elif folds is None or isinstance(folds, int | np.integer):
        sides = _dealt(task, present, folds, key)
    else:
        sides = _given(task, folds, key)
    sides.append((present, present[:0]))
    *splits, whole = (FoldTables(task.data, train, held, _folded_in(key, i)) for i, (train, held) in enumerate(sides))
    return AutoFolds(splits, whole, periods.column if periods else None)


def _dealt(task: AutoTask, present: np.ndarray, count: Any, key: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    dealt = present if task.originals is None else np.unique(task.originals[present])  # Copies follow their original.
    labels, groups = task.labels[dealt], None if task.groups is None else task.groups[dealt]
    may_hold = np.ones(len(dealt), bool)
    if is_stratified := bool(task.classes) and groups is None and bool((labels == np.round(labels)).all()):
        _, place, counts = np.unique(labels, return_inverse=True, return_counts=True)
        may_hold = counts[place] > 1  # or some trees would never see its class
    units = int(may_hold.sum()) if groups is None else len(np.unique(groups))
    if units < 2:
        needed = "two groups" if groups is not None else "two rows of some class" if is_stratified else "two rows"
        raise ValueError(f"auto_fit needs at least {needed} to hold one out, but there is only 1 sample. Use fit.")
    candidates = np.flatnonzero(may_hold)
    is_holdout = count is None and len(present) > MAX_FOLDED_ROWS
    if count is None:
        count = min(len(present) // HOLDOUT_ROWS if is_holdout else FOLDS, units)
    if not 2 <= count <= units:
        raise ValueError(f"folds must be from 2 to {units}, which is how many can be held out, but is {count}")
    fold = np.full(len(dealt), -1)
    fold[candidates] = deal(labels[candidates] if is_stratified else None, groups, key, len(candidates), count)
    if task.originals is not None:
        fold = fold[dealt.searchsorted(task.originals[present])]
    return [(present[fold != number], present[fold == number]) for number in range(1 if is_holdout else count)]


def _given(task: AutoTask, folds: Any, key: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    sides, is_present = [], True if task.weights is None else task.weights > 0
    counts = read_folds(folds, task.labels, task.groups, False, key)  # type: ignore[arg-type]
    for number, (train, held) in enumerate(zip(*counts)):
        if (train * held).any():
            raise ValueError(f"Fold {number} both trains on and holds out row {(train * held).argmax()}")
        sides.append((np.flatnonzero(train * is_present), np.flatnonzero(held * is_present)))
        if not all(map(len, sides[-1])):
            raise ValueError(f"All rows on one side of fold {number} have a weight of 0")
    if task.groups is not None:
        check_groups_stay_whole(counts[0] * is_present, counts[1] * is_present, task.groups)
    return sides
