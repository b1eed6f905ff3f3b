"""Chooses the columns that a fit may use, and the generated ones that are worth trying."""

import collections
import itertools
from collections.abc import Iterable, Mapping

import numpy as np

from jboost._auto.portfolio import Setting
from jboost._auto.task import AutoTask
from jboost._columns.arithmetic import Arithmetic
from jboost._columns.encoder import Column, sources_of
from jboost._columns.statistic import Statistic
from jboost._kernels.sparse import SparseRows
from jboost._train.statistics.means import pair_statistics, statistics_of

Gains = Mapping[Column, float]

MAX_SET_CATEGORIES = 32  # which fit one word of a node's bitset
TOP_NUMERIC, TOP_RECURRING, TOP_PAIRED = 8, 12, 10
MIN_LEVELS, MAX_PAIRED_LEVELS = 8, 128  # trees tell fewer apart by themselves, and more leave too few rows in a pair
MAX_SINGLES = 48
SPREAD_ROWS = 10_000
SPARE_CELLS = 2**27  # that generated columns may take, where that is more than half the table's own


def columns_for(setting: Setting, task: AutoTask, screened: Gains) -> tuple[Column, ...]:
    """List a setting's columns. `screened` holds what each generated column gained in a short fit."""
    own = own_columns(task, as_sets=setting.as_sets)
    ranked = sorted((column for column, gain in screened.items() if gain > 0), key=lambda column: -screened[column])
    arithmetic = [column for column in ranked if isinstance(column, Arithmetic)]
    statistics = [column for column in ranked if isinstance(column, Statistic)]
    pairs = [column for column in statistics if task.levels.keys().isdisjoint(column.sources)]
    levels = [column for column in statistics if column not in pairs]
    chosen = {*arithmetic[: setting.arithmetic], *pairs[: setting.pairs], *levels[: setting.levels]}
    best = [column for column in ranked if column in chosen]
    return (*own, *best[: max(SPARE_CELLS // len(task.labels), len(own) // 2)])


def own_columns(task: AutoTask, *, as_sets: bool = False) -> tuple[Column, ...]:
    """List the numeric columns and the statistics of the others. With `as_sets`, few categories stay as they are."""
    if isinstance(task.table, SparseRows):
        return tuple(range(task.schema.n_features))
    categorical, columns = task.schema.categorical, list[Column]()
    for column in (x for x in range(task.table.shape[1]) if x not in task.schema.texts):
        is_whole = column not in categorical or len(categorical[column]) <= (MAX_SET_CATEGORIES if as_sets else 2)
        columns += [column] if is_whole else statistics_of((column,), task.targets.shape[1])
    return task.constraints.allowed(columns)


def candidates(task: AutoTask, gains: Gains) -> tuple[Column, ...]:
    """Propose columns to generate from those that gained most: arithmetic, and statistics of levels and of pairs."""
    if isinstance(task.table, SparseRows):
        return ()
    totals, categorical = np.zeros(task.table.shape[1]), task.schema.categorical
    for column, gain in gains.items():
        totals[sources_of(column)[0]] += gain
    totals[list(task.constraints.directions)] = 0  # What is made of a monotone column need not be monotone.
    totals[flag_columns(task)] = 0
    ranked = [column for column in np.argsort(-totals, kind="stable").tolist() if totals[column] > 0]
    # A column with knots holds places, on which arithmetic means nothing.
    numeric = [column for column in ranked if column not in categorical and column not in task.schema.knots]
    recurring = [column for column in ranked if len(task.levels.get(column, ())) > MIN_LEVELS][:TOP_RECURRING]
    paired = [x for x in ranked if x in categorical or 0 < len(task.levels.get(x, ())) <= MAX_PAIRED_LEVELS]
    singles = [statistic for column in recurring for statistic in statistics_of((column,), task.targets.shape[1])]
    proposed: tuple[Column, ...] = (
        *_arithmetic(task.table[:: -(-len(task.table) // SPREAD_ROWS)], sorted(numeric[:TOP_NUMERIC])),
        *singles[:MAX_SINGLES],
        *pair_statistics(paired[:TOP_PAIRED], task.schema, task.levels, task.targets.shape[1]),
    )
    return task.constraints.allowed(proposed)


def flag_columns(task: AutoTask) -> list[int]:
    """List the columns that say whether a text has some word. Nothing is generated from them."""
    return [column for column, part in enumerate(task.schema.parts, task.schema.n_features) if part.name == "has"]


def summed(by_split: Iterable[Gains]) -> Gains:
    totals = collections.defaultdict[Column, float](float)
    for gains in by_split:
        for column, gain in gains.items():
            totals[column] += gain
    return totals


def _arithmetic(table: np.ndarray, numeric: list[int]) -> list[Arithmetic]:
    spreads = {column: _spread(table[:, column]) for column in numeric}
    columns = []
    for pair in itertools.combinations(numeric, 2):
        # Columns of about one size may share a unit. Others are brought to one size.
        exponent = np.log2(spreads[pair[0]] / spreads[pair[1]])
        scale = 1.0 if abs(exponent) < 2 else 2.0 ** float(np.clip(round(exponent), -100, 100))
        columns += [Arithmetic("+", pair, scale), Arithmetic("-", pair, scale)]
        columns += [Arithmetic("*", pair), Arithmetic("/", pair)]
    return columns


def _spread(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)].astype(np.float64)
    return float(abs(finite - np.median(finite)).mean() or 1) if len(finite) else 1.0
