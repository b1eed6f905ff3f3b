"""Target statistics: the smoothed mean of the labels, and the number of rows, by category or by pair of categories."""

from typing import Any

import numpy as np

from jboost._columns.schema import Schema
from jboost._columns.statistic import COUNT, MAX_KEYS, Levels, Lookup, Statistic, count_keys
from jboost._train.folds import deal
from jboost.objectives import Objective

INNER_FOLDS = 5
PRIOR_ROWS = 10  # how many rows the mean of all counts for, in each category's
MIN_ROWS = 3  # a statistic of fewer rows would give their labels away
MAX_TARGETS = 16
MAX_PAIR_COLUMNS = 128


def statistic_targets(objective: Objective, labels: np.ndarray) -> np.ndarray:
    """Choose the values whose means are the statistics, as [rows, targets]. Many classes give the commonest."""
    columns = labels.reshape(len(labels), -1)
    if objective._task == "multiclass":
        classes, counts = np.unique(labels[np.isfinite(labels)], return_counts=True)
        return columns == np.sort(classes[np.argsort(-counts, kind="stable")[:MAX_TARGETS]])
    if objective._task == "survival":  # the time, or its lower bound. A sign marks a censored one.
        columns = np.log1p(abs(columns[:, :1]))
    return np.where(np.isfinite(columns), columns, 0)[:, :MAX_TARGETS]


def statistics_of(sources: tuple[int, ...], n_targets: int) -> list[Statistic]:
    return [Statistic(sources, target) for target in (*range(n_targets), COUNT)]


def pair_statistics(ranked: list[int], schema: Schema, levels: Levels, n_targets: int) -> list[Statistic]:
    """List the statistics of pairs of some columns. The most useful columns must come first."""
    pairs = [tuple(sorted((first, second))) for i, second in enumerate(ranked) for first in ranked[:i]]
    pairs = [pair for pair in pairs if count_keys(schema, levels, pair) <= MAX_KEYS]
    most = MAX_PAIR_COLUMNS // (n_targets + 1)
    return [column for pair in pairs[:most] for column in statistics_of(pair, n_targets)]


class Statistics:
    """Computes the target means and counts of a training set, out of fold for its own rows.

    A new row is in none of them, so a training row must not be in its own. Its means come from the other inner folds,
    prior included, and its count from the other rows. Leaving one row out of a mean would not do: within a category,
    the result would rank the labels. A row's group goes with it.
    """

    def __init__(
        self, targets: np.ndarray, weights: Any, groups: Any, key: np.ndarray, min_rows: int = MIN_ROWS
    ) -> None:
        self.targets, self.groups, self.min_rows = targets, groups, min_rows
        self.is_present = np.ones(len(targets), bool) if weights is None else weights > 0
        self.weights = None if weights is None else weights / weights[self.is_present].mean(dtype=np.float64)
        self.fold = np.asarray(deal(None, groups, key, len(targets), INNER_FOLDS))

    def __call__(self, row_keys: np.ndarray) -> tuple[Lookup, np.ndarray]:
        """Compute the lookup for new rows, and each training row's own statistics."""
        keys, place = np.unique(row_keys, return_inverse=True)
        cell, n_cells = place * INNER_FOLDS + self.fold, (len(keys) + 1) * INNER_FOLDS

        def sums(terms: np.ndarray | None) -> np.ndarray:
            """Sum by key over all inner folds but each one, and last over all, as [keys + 1, inner folds + 1]."""
            by_fold = np.bincount(cell, terms, n_cells).reshape(-1, INNER_FOLDS)
            others = [np.delete(by_fold, fold, axis=1).sum(axis=1) for fold in range(INNER_FOLDS)]
            return np.stack([*others, by_fold.sum(axis=1)], axis=1)

        values, own = (np.empty((rows, self.targets.shape[1] + 1), np.float32) for rows in (len(keys) + 1, len(place)))
        is_enough = sums(self.is_present) >= self.min_rows  # otherwise a category counts as new
        weights = sums(self.weights)
        for number, target in enumerate(self.targets.T):
            totals = sums(target if self.weights is None else target * self.weights)
            with np.errstate(invalid="ignore"):  # with no other rows, a mean is missing
                prior = totals.sum(axis=0) / weights.sum(axis=0)
            means = np.where(is_enough, (totals + PRIOR_ROWS * prior) / (weights + PRIOR_ROWS), prior)
            values[:, number], own[:, number] = means[:, -1], means[place, self.fold]
        values[:, COUNT] = np.bincount(place, self.is_present, len(keys) + 1)
        own[:, COUNT] = values[place, COUNT] - self._rows_in_own_group(place)
        own[own[:, COUNT] < self.min_rows, COUNT] = 0
        if not len(stored := np.flatnonzero(is_enough[:, -1])):  # a lookup needs a key, so one gets the values of none
            return Lookup(np.zeros(1, np.int32), values[[-1, -1]]), own
        return Lookup(keys[stored], values[np.append(stored, -1)]), own

    def _rows_in_own_group(self, place: np.ndarray) -> np.ndarray:
        if self.groups is None:
            return self.is_present
        cell = np.unique(place * 2**32 + self.groups.astype(np.uint32), return_inverse=True)[1]
        return np.bincount(cell, self.is_present)[cell]
