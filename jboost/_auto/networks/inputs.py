"""Chooses what the networks of `auto_fit` read: which columns, and which ramps and flags of each."""

import itertools

import numpy as np

from jboost._auto.columns import Gains, own_columns
from jboost._auto.task import AutoTask
from jboost._columns.encoder import Column, sources_of
from jboost._columns.networks import NetworkInputs
from jboost._columns.statistic import COUNT, Statistic
from jboost._train.statistics.fold_tables import FoldTables

MAX_SOURCES = 96
MAX_FLAGS, MIN_FLAG_ROWS = 32, 10  # for the commonest categories of a column. Rarer ones count by their statistics.
QUANTILES = 0.001, *np.linspace(0, 1, 13)[1:-1], 0.999  # at which a numeric column's ramps end
LARGEST, NARROWEST = 2.0**120, 2.0**-100  # so that a ramp's width is a normal float32


def network_columns(task: AutoTask, gains: Gains) -> tuple[Column, ...]:
    """List the columns of the sources that gained most: each as it is, and the statistics of those with many values."""
    totals, categorical = np.zeros(task.table.shape[1]), task.schema.categorical
    for column, gain in gains.items():
        totals[sources_of(column)[0]] += gain
    sources = sorted(np.argsort(-totals, kind="stable")[: min(MAX_SOURCES, np.count_nonzero(totals))].tolist())
    with_many = {source for source in sources if len(categorical.get(source, ())) > MAX_FLAGS}
    statistics = (x for x in own_columns(task) if isinstance(x, Statistic) and x.sources[0] in with_many)
    return (*sources, *statistics)


def fold_table(fold: FoldTables, columns: tuple[Column, ...], sample: np.ndarray | None, all_rows: int) -> np.ndarray:
    """Compute the columns of a sample of a fold's training rows, or without one of its held-out rows.

    Counts are scaled up to what they will be in the model, whose statistics come from `all_rows`.
    """
    table = fold.held_table(columns) if sample is None else fold.training_table(columns, sample)
    is_count = [isinstance(column, Statistic) and column.target == COUNT for column in columns]
    return table._values * np.where(is_count, np.float32(all_rows / len(fold.train)), np.float32(1))


def choose_inputs(task: AutoTask, columns: tuple[Column, ...], table: np.ndarray) -> NetworkInputs | None:
    """Give each numeric column of a table its ramps, and each common category and missing value a flag."""
    inputs = list[tuple[int, float, float, float]]()
    for place, (column, values) in enumerate(zip(columns, table.T)):
        known = values[~np.isnan(values)].astype(np.float64).clip(-LARGEST, LARGEST)
        if MIN_FLAG_ROWS <= len(known) <= len(values) - MIN_FLAG_ROWS:
            inputs.append((place, 1, 0, 1))  # No value equals both ends.
        if column in task.schema.categorical:
            inputs += [(place, code, code, 0) for code in _commonest(known)]
        elif len(known) >= MIN_FLAG_ROWS:
            inputs += [(place, *ramp) for ramp in _ramps(known)]
    if not inputs:
        return None
    places, *others = zip(*inputs)
    return NetworkInputs(np.array(places, np.int32), *(np.array(x, np.float32) for x in others))


def _commonest(codes: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(codes, return_counts=True)
    return distinct[np.argsort(-counts, kind="stable")[: min(MAX_FLAGS, (counts >= MIN_FLAG_ROWS).sum())]]


def _ramps(values: np.ndarray) -> list[tuple[float, float, float]]:
    """List the ends of a column's ramps, each with its height at the median, which stands in for a missing value."""
    ends, median = np.quantile(values, QUANTILES).astype(np.float32).tolist(), np.median(values)
    pieces = [(low, high) for low, high in itertools.pairwise(ends) if high - low > NARROWEST]
    return [(low, high, float(np.clip((median - low) / (high - low), 0, 1))) for low, high in pieces]
