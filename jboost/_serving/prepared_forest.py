"""Prepares a model's trees once, so that each later call on the host has only to walk them."""

import os
from typing import TypeAlias

import numpy as np

from jboost._common.library import KernelsMissing
from jboost._forest.forest import Forest
from jboost._serving.native_forest import NativeForest
from jboost._serving.numpy_forest import NumpyForest

PreparedForest: TypeAlias = NativeForest | NumpyForest


def prepare_forest(forest: Forest, rounds: int, intercept: np.ndarray, n_features: int) -> PreparedForest:
    """Prepare the first rounds of a forest of NumPy's arrays, for tables with so many features."""
    trees = forest.compact(min(max(rounds, 1), forest.sizes.rounds)).ensemble.packed(n_features)
    try:
        return NativeForest(trees, np.array(intercept), n_features)
    except KernelsMissing:
        return NumpyForest(trees, np.array(intercept), n_features)


def count_cores() -> int:
    """Count the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
