"""Divides rows that are in order of a date into periods, so that no fold trains on the future."""

from typing import NamedTuple

import numpy as np

from jboost._auto.task import AutoTask

MIN_DATED_ROWS = 20  # Fewer may be in order by chance, and leave too few rows in a period.


class Periods(NamedTuple):
    """Each fold holds out one period from 1 on, and trains on all before it."""

    column: int  # of the dates
    numbers: np.ndarray  # each row's period, or -1 for a row without a date


def find_periods(task: AutoTask, present: np.ndarray, count: int, held_share: float) -> Periods | None:
    """Divide the latest rows into up to `count` periods, if a column of dates rises or falls with the rows."""
    is_original = True if task.originals is None else task.originals[present] == present
    for column in (column for column, time in task.schema.times.items() if time.holds_dates):
        dates = task.table[present, column]
        is_dated = ~np.isnan(dates)
        steps = np.diff(dates[is_dated & is_original])
        if is_dated.sum() < max(MIN_DATED_ROWS, len(present) / 2) or (steps > 0).any() == (steps < 0).any():
            continue
        groups = None if task.groups is None else task.groups[present][is_dated]
        if len(starts := _starts(dates[is_dated], groups, count, held_share)):
            return Periods(column, np.where(is_dated, starts.searchsorted(dates, "right"), -1))
    return None


def _starts(dates: np.ndarray, groups: np.ndarray | None, count: int, held_share: float) -> np.ndarray:
    """Choose the dates at which the held-out periods begin. They divide neither a date nor a group."""
    order = dates.argsort(kind="stable")
    dates, rows = dates[order], np.arange(len(dates))
    can_start = np.r_[False, dates[1:] > dates[:-1]]
    if groups is not None:
        names, group = np.unique(groups[order], return_inverse=True)
        np.maximum.at(last_rows := np.zeros(len(names), int), group, rows)
        can_start[1:] &= np.maximum.accumulate(last_rows[group])[:-1] < rows[1:]
    # A fold that trains on a small part of the rows would say little about the model.
    if not len(possible := np.flatnonzero(can_start & (rows >= len(rows) / 4))):
        return dates[:0]
    wanted = len(rows) * np.linspace(1 - held_share, 1, count, endpoint=False)
    return np.unique(dates[[possible[abs(possible - row).argmin()] for row in wanted]])
