"""The splits of one of LightGBM's trees. What is at most a threshold goes left, and so do the categories in a set."""

import numpy as np

from jboost._columns.special_values import ZERO
from jboost._io.lightgbm.text import Block

# The bits of a split's decision_type. Those above them hold its rule for missing values.
CATEGORICAL, DEFAULT_LEFT = 1, 2
NAN_IS_ZERO, ZERO_IS_MISSING, NAN_IS_MISSING = range(3)


class Splits:
    """The splits of one LightGBM tree as arrays, with their category sets and the features of its linear leaves."""

    def __init__(self, block: Block, n_features: int) -> None:
        self.block, self.count = block, (count := block.integer("num_leaves", 1, 2**30) - 1)
        self.feature = block.integers("split_feature", count, 0, n_features - 1)
        threshold = block.floats("threshold", count)
        if np.isnan(threshold).any():
            raise ValueError(f"{block.entry.path} has a threshold of NaN")
        # LightGBM reads the smallest values as 0, so no threshold divides them.
        around_zero = np.where(threshold < 0, np.nextafter(-float(ZERO), -1), float(ZERO))
        self.threshold = np.where(abs(threshold) <= ZERO, around_zero, threshold)
        kind = block.integers("decision_type", count, 0, 11)
        self.is_categorical, self.rule = kind & CATEGORICAL > 0, kind >> 2
        self.missing_left = np.where(self.rule == NAN_IS_ZERO, threshold >= 0, kind & DEFAULT_LEFT > 0)
        self.sets = _read_sets(block, np.flatnonzero(self.is_categorical), threshold)
        self.is_linear = "is_linear" in block and bool(block.integer("is_linear", 0, 1))
        self.terms, self.linear_features = np.zeros(count + 1, int), np.zeros(0, int)
        if self.is_linear:
            self.terms = block.integers("num_features", count + 1, 0, n_features)
            self.linear_features = block.integers("leaf_features", self.terms.sum(), 0, n_features - 1)


def _read_sets(block: Block, nodes: np.ndarray, numbers: np.ndarray) -> dict[int, np.ndarray]:
    """Read the codes of each categorical split, which stores the number of its set in the place of a threshold."""
    if not len(nodes):
        return {}
    words = block.integers("cat_threshold", None, 0, 2**32 - 1).astype("<u4")
    starts, sets = block.integers("cat_boundaries", None, 0, len(words)), {}
    for node in nodes.tolist():
        if not 0 <= numbers[node] < len(starts) - 1:
            raise ValueError(f"split {node} of {block.entry.path} has no categories to split on")
        own = words[starts[int(numbers[node])] : starts[int(numbers[node]) + 1]]
        sets[node] = np.flatnonzero(np.unpackbits(own.view(np.uint8), bitorder="little"))
    return sets
