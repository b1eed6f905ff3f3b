"""Decides which rows each fold of a cross-validation trains on, and which it holds out."""

import numbers
from typing import Any

import numpy as np
from jax import Array

from jboost._common.arrays import AnyArray, array_module, with_items
from jboost._jax.checks import require_concrete
from jboost._jax.host import as_numpy_if_known
from jboost._numerics.draws import Purpose, draw


def read_folds(folds: Any, labels: Array, groups: Array | None, stratified: bool, key: Array) -> tuple[Array, Array]:
    """Count how often each fold trains on and holds out each row, as two arrays of float32[folds, rows]."""
    rows, (labels, groups) = len(labels), as_numpy_if_known((labels, groups))
    if isinstance(folds, numbers.Integral):
        max_folds = len(np.unique(groups)) if isinstance(groups, np.ndarray) else rows
        if not 2 <= (count := int(folds)) <= max_folds:
            units = "rows" if groups is None else "groups"
            raise ValueError(f"folds must be from 2 to the number of {units}, {max_folds}, but is {folds}")
        if stratified and (groups is not None or labels.ndim > 1):
            raise ValueError("Stratified folds need one label per row, and no groups. Pass the folds yourself instead.")
        return _from_numbers(deal(labels if stratified else None, groups, key, rows, count), count)
    if isinstance(folds, str | numbers.Number | None):
        raise TypeError(
            f"folds must be a whole number, each row's fold, a list of folds or a splitter, but is {folds!r}"
        )
    if stratified:
        raise ValueError("stratified applies only when folds is a number")
    if hasattr(folds, "split"):  # one of scikit-learn's splitters
        require_concrete(groups, "A splitter cannot read traced groups. Close over them, or give folds as a number.")
        named = {} if groups is None else {"groups": np.asarray(groups)}
        folds = folds.split(np.zeros((rows, 0)), labels if isinstance(labels, np.ndarray) else None, **named)
    folds = folds if hasattr(folds, "dtype") else list(folds)
    require_concrete(folds, "Given folds set the size of arrays, so they cannot be traced. Close over them.")
    folds = np.asarray(folds) if hasattr(folds, "dtype") else folds
    if len(folds) and not isinstance(folds[0], tuple | list) and np.ndim(folds[0]) == 0:
        numbers_given = np.asarray(folds)
        if numbers_given.shape != (rows,) or numbers_given.dtype.kind not in "iu":
            found = f"{numbers_given.dtype}{list(numbers_given.shape)}"
            raise ValueError(f"folds must give each of {rows} rows a whole number, but is {found}")
        names = np.unique(numbers_given[numbers_given >= 0])
        folds = [(numbers_given != name, numbers_given == name) for name in names]
    if not len(folds):
        raise ValueError("folds must hold at least one fold, but is empty")
    counts = np.array([_count_sides(sides, rows, fold) for fold, sides in enumerate(folds)])
    return counts[:, 0], counts[:, 1]  # type: ignore[return-value]


def check_groups_stay_whole(train: Any, test: Any, groups: Any) -> None:
    """Raise if any fold both trains on and holds out rows of one group."""
    groups = np.asarray(groups)
    for fold, (own, held) in enumerate(zip(np.asarray(train) > 0, np.asarray(test) > 0)):
        if (is_divided := held & np.isin(groups, groups[own])).any():
            raise ValueError(
                f"Fold {fold} holds out row {is_divided.argmax()} and trains on other rows of its group, but groups "
                "must stay whole. Give folds as a number, or use a splitter such as GroupKFold."
            )


def _count_sides(sides: Any, rows: int, fold: int) -> list[np.ndarray]:
    if len(sides) != 2:
        raise ValueError(f"Fold {fold} must be a pair (train, test), but has {len(sides)} items")
    return [_count(side, rows, fold) for side in sides]


def _count(chosen: Any, rows: int, fold: int) -> np.ndarray:
    chosen = np.asarray(chosen)
    chosen = np.flatnonzero(chosen) if chosen.dtype == bool and chosen.shape == (rows,) else chosen
    if chosen.ndim != 1 or not chosen.size or chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= rows:
        raise ValueError(
            f"Each side of fold {fold} must be some row numbers from 0 to {rows - 1}, or a mask, but one is {chosen}"
        )
    return np.bincount(chosen, minlength=rows).astype(np.float32)


def _from_numbers(numbers: Array, count: int) -> tuple[Array, Array]:
    test = (numbers[None] == np.arange(count, dtype=np.int32)[:, None]).astype(np.float32)
    return 1 - test, test


def deal(labels: AnyArray, groups: AnyArray, key: AnyArray, rows: int, count: int) -> Array:
    """Give each row a fold. The rows or groups are shuffled, sorted by any labels, and dealt out like cards."""
    labels, groups = as_numpy_if_known((labels, groups))
    xp = array_module(labels, groups, key)
    units = xp.arange(rows, dtype=np.int32) if groups is None else groups
    draws = draw(draw(draw(key[1], key[0]), Purpose.FOLDS), units)
    order = xp.argsort(draws, stable=True)
    turn = xp.pad(xp.cumsum(draws[order][1:] != draws[order][:-1], dtype=np.int32), (1, 0))
    if labels is not None:
        order = order[xp.argsort(xp.asarray(labels)[order], stable=True)]
    return with_items(xp.zeros(rows, np.int32), order, turn % count)
