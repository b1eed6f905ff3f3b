"""Walks a compact forest in NumPy, where jboost was installed without its compiled library."""

from typing import Any

import numpy as np

from jboost._columns.arithmetic import flushed
from jboost._common.arrays import FLOAT32
from jboost._forest.ensemble import Ensemble

BLOCK_CELLS = 2**18  # of the widest array that a block of rows needs


class NumpyForest:
    """Does what `NativeForest` does, in one thread. All trees descend together, a level at a time."""

    def __init__(self, trees: Ensemble, intercept: np.ndarray, n_features: int) -> None:
        assert trees.flat is not None
        self._trees, self._flat, self._intercept = trees, trees.flat, intercept
        routes = trees.routes.unpacked()
        self._routes = routes._replace(threshold=flushed(routes.threshold))

    def margins(self, table: Any, rounds: int, base_margin: np.ndarray | None, max_threads: int) -> np.ndarray:
        """Add up the first rounds for a dense or sparse table of float32, to margins of [outputs, rows]."""
        (rows, features), outputs, (_, groups, parallel, _) = table.shape, len(self._intercept), self._flat.tree_shape
        roots = self._flat.starts[: rounds * groups * parallel, None]
        sums = np.zeros((outputs, rows), np.float32)
        step = max(BLOCK_CELLS // max(rounds * outputs * parallel, features), 1)
        with np.errstate(all="ignore"):
            for first in range(0, rows if rounds else 0, step):
                block = slice(first, min(first + step, rows))
                own = table[block] if isinstance(table, np.ndarray) else table.dense(first, block.stop - first)
                values = self._values(own, self._leaves(own, roots)).reshape(-1, rounds, groups, parallel, len(own))
                in_order = values.swapaxes(1, 2).reshape(outputs, rounds * parallel, len(own))
                sums[:, block] += in_order.cumsum(axis=1)[:, -1]  # `sum` would add in pairs, and round otherwise
            return flushed(sums + flushed(self._intercept[:, None] if base_margin is None else base_margin))

    def _leaves(self, table: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """Find the node that each row reaches in each tree, as [trees, rows]."""
        routes, table = self._routes, flushed(np.minimum(table, FLOAT32.max))
        nodes = np.repeat(roots, len(table), axis=1)
        tree, row = np.nonzero(routes.left[nodes] >= 0)
        while len(row):
            at = nodes[tree, row]
            at = roots[tree, 0] + routes.left[at] + self._goes_right(table[row, routes.feature[at]], at)
            nodes[tree, row], goes_on = at, routes.left[at] >= 0
            tree, row = tree[goes_on], row[goes_on]
        return nodes

    def _goes_right(self, values: np.ndarray, at: np.ndarray) -> np.ndarray:
        routes, pool, words = self._routes, self._flat.pool, self._flat.bitset_words
        right = values >= routes.threshold[at]
        if words:
            is_code = (values >= 0) & (values < 32 * words)
            word, bit = np.divmod(np.where(is_code, values, 0).astype(np.int64), 32)
            first, end = routes.categories[at].T
            is_held = is_code & (first + word < np.minimum(end, len(pool)))
            is_held &= pool.take(first + word, mode="clip") >> bit & 1 > 0
            right = np.where(routes.categorical[at], is_held, right)
        return np.where(np.isnan(values), ~routes.missing_left[at], right)

    def _values(self, table: np.ndarray, leaves: np.ndarray) -> np.ndarray:
        """Find what the leaves add, as [outputs of a group, trees, rows]."""
        plain = flushed(self._trees.values[:, leaves])
        if (linear := self._trees.linear) is None:
            return plain
        total, has_terms, is_finite = linear.constant[:, leaves], False, True
        for term in range(linear.feature.shape[-1]):
            feature, slope, origin = (x[:, leaves, term] for x in (linear.feature, linear.slope, linear.origin))
            is_used = (feature >= 0) & (feature < table.shape[1])
            values = table[np.arange(len(table)), np.where(is_used, feature, 0)]
            total = total + np.where(is_used, flushed(slope * flushed(flushed(values) - origin)), 0)
            has_terms, is_finite = has_terms | is_used, is_finite & (np.isfinite(values) | ~is_used)
        return np.where(has_terms & is_finite, flushed(total), plain)
