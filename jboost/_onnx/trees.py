"""A forest in ONNX, as the operator TreeEnsembleRegressor.

Its successor, TreeEnsemble, has no vector leaves, and ONNX Runtime copies a subtree for each category in its sets.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jboost._columns.arithmetic import flushed
from jboost._columns.schema import Schema
from jboost._common.arrays import FLOAT32
from jboost._forest.forest import Forest
from jboost._onnx.graph import check_graph_size
from jboost._onnx.tensor import Tensor, as_tensor

MAX_DEPTH = 5000  # ONNX Runtime loads a tree by recursion
NODE_BYTES, WEIGHT_BYTES = 32, 14  # about what each takes in the file
# ONNX Runtime compares whole subtrees to merge tests for small whole numbers, which can take exponential time.
CODE_SHIFT = np.float32(0.5)


def used_features(forest: Forest) -> list[int]:
    """List the columns that a compact forest's splits and linear leaves read."""
    terms = [] if forest.linear is None else forest.linear.feature[forest.linear.feature >= 0]
    return np.union1d(forest.routes.feature[forest.routes.left > 0], terms).astype(int).tolist()


class TreeGraph:
    """Adds up compact forests over some float32 columns of this schema, which are given by their positions."""

    def __init__(self, columns: Mapping[int, Tensor], schema: Schema) -> None:
        self._schema, self._features = schema, np.array(sorted(columns))
        self._table: Any = np.stack([columns[feature] for feature in sorted(columns)], axis=1)
        shifts = CODE_SHIFT * np.array([feature in schema.categorical for feature in sorted(columns)])
        self._split_table = flushed(np.minimum(self._table, FLOAT32.max)) + shifts

    def sums(self, forest: Forest) -> Any:
        """Add up all the trees, to float32[rows, outputs]."""
        assert forest.extents is not None
        if forest.linear is None:
            return self._constant_sums(forest)
        is_linear = np.zeros(forest.sizes.rounds, bool)
        by_node = forest.extents.by_node(np.arange(len(is_linear))[:, None, None])
        is_linear[by_node[(forest.linear.feature >= 0).any(axis=(0, 2))]] = True
        kinds = (self._constant_sums, np.flatnonzero(~is_linear)), (self._linear_sums, np.flatnonzero(is_linear))
        first, *others = (add_up(forest.compact(rounds)) for add_up, rounds in kinds if len(rounds))
        return sum(others, first)

    def _constant_sums(self, forest: Forest) -> Tensor:
        assert forest.extents is not None
        group = forest.extents.by_node(np.arange(forest.extents.nodes.shape[1])[:, None])
        return self._walk(forest, forest.values, group + np.arange(len(forest.values))[:, None], forest.sizes.outputs)

    def _linear_sums(self, forest: Forest) -> Tensor:
        """Let each tree give the number of a row's leaf, and then compute that leaf's terms."""
        extents, linear, (width, nodes) = forest.extents, forest.linear, forest.values.shape
        assert extents is not None and linear is not None
        trees = np.arange(extents.nodes.size)
        numbers = self._walk(
            forest, extents.node_numbers[None], np.repeat(trees, extents.nodes.ravel())[None], len(trees)
        )
        firsts = (np.arange(width)[:, None] * nodes + extents.starts[:-1]).ravel()
        leaves = numbers.astype(np.int64)[:, np.tile(trees, width)] + firsts

        def of_leaves(array: np.ndarray) -> Any:
            return as_tensor(array.ravel())[leaves]

        total, is_line = of_leaves(linear.constant), of_leaves((linear.feature >= 0).any(axis=-1))
        for term in range(linear.feature.shape[-1]):
            feature, slope, origin = (x[..., term] for x in (linear.feature, linear.slope, linear.origin))
            is_used, places = of_leaves(feature >= 0), of_leaves(np.searchsorted(self._features, feature))
            values = np.take_along_axis(self._table, places, axis=1)
            total = total + np.where(is_used, of_leaves(slope) * (flushed(values) - of_leaves(origin)), 0)
            is_line = is_line & (np.isfinite(values) | ~is_used)
        added: Any = np.where(is_line, total, of_leaves(forest.values))
        return added.with_row_shape(width, *extents.nodes.shape).sum(axis=(2, 4)).with_row_shape(forest.sizes.outputs)

    def _walk(self, forest: Forest, weights: np.ndarray, targets: np.ndarray, n_targets: int) -> Tensor:
        """Add the `weights` of each row's leaves to their `targets`. Both arrays have an axis of nodes last.

        A split by categories becomes a chain of tests, one for each category of its smaller side.
        """
        extents, routes = forest.extents, forest.routes
        assert extents is not None
        is_split, roots = routes.left > 0, extents.starts[:-1]
        left = np.repeat(roots, extents.nodes.ravel()) + routes.left
        chains = {own: self._chain(forest, own) for own in np.flatnonzero(is_split & routes.categorical).tolist()}
        tests, is_true_left = np.ones(len(left), np.int64), np.ones(len(left), bool)
        for own, (codes, is_left) in chains.items():
            tests[own], is_true_left[own] = len(codes), is_left
        tests *= self._reached(forest, left, tests)
        leaves = np.flatnonzero(~is_split & (tests > 0))
        check_graph_size(NODE_BYTES * int(tests.sum()) + WEIGHT_BYTES * len(weights) * len(leaves))

        first = np.cumsum(tests) - tests  # of each node's tests, counted over all trees
        tree = np.repeat(np.arange(len(roots)), extents.nodes.ravel())
        ids = first - first[roots][tree]
        node = np.repeat(np.arange(len(left)), tests)  # that each test belongs to
        nth = np.arange(len(node)) - first[node]
        if_true, if_false = (ids[np.where(is_split, left + side, 0)] for side in (~is_true_left, is_true_left))
        values = flushed(routes.threshold)[node]
        for own, (codes, _) in chains.items():
            values[first[own] :][: tests[own]] = codes[: tests[own]] + CODE_SHIFT
        return Tensor(
            "TreeEnsembleRegressor",
            [self._split_table],
            np.float32,
            (1, n_targets),
            n_targets=n_targets,
            nodes_treeids=tree[node],
            nodes_nodeids=ids[node] + nth,
            nodes_modes=np.array(["LEAF", "BRANCH_LT", "BRANCH_EQ"], object)[
                (is_split * (1 + routes.categorical))[node]
            ],
            nodes_featureids=np.searchsorted(self._features, routes.feature * is_split)[node],
            nodes_values=values,
            nodes_truenodeids=if_true[node],
            nodes_falsenodeids=np.where(nth + 1 < tests[node], ids[node] + nth + 1, if_false[node]),
            nodes_missing_value_tracks_true=(is_split & (routes.missing_left == is_true_left))[node].astype(int),
            target_treeids=np.repeat(tree[leaves], len(weights)),
            target_nodeids=np.repeat(ids[leaves], len(weights)),
            target_ids=targets[:, leaves].T.ravel(),
            target_weights=weights[:, leaves].T.ravel().astype(np.float32),
        )

    def _chain(self, forest: Forest, node: int) -> tuple[np.ndarray, bool]:
        """List the codes of a categorical split's smaller side, and tell whether that is the left one."""
        count = len(self._schema.categorical[int(forest.routes.feature[node])])
        words = forest.pool[slice(*forest.routes.categories[node].tolist() or [0])]
        goes_right = (
            np.unpackbits(np.append(words, np.uint32(0)).astype("<u4").view(np.uint8), count=count, bitorder="little")
            > 0
        )
        if 0 < goes_right.sum() <= count / 2:
            return np.flatnonzero(goes_right), False
        return np.append(np.flatnonzero(~goes_right), -1), True  # -1 is a new category in a model of XGBoost's

    def _reached(self, forest: Forest, left: np.ndarray, tests: np.ndarray) -> np.ndarray:
        """Mark the nodes that a root leads to. Raise if a row may need too many tests to get to its leaf."""
        assert forest.extents is not None
        is_reached, nodes = np.zeros(len(left), bool), forest.extents.starts[:-1]
        depths = np.zeros(len(nodes), np.int64)
        while len(nodes):
            is_reached[nodes], is_split = True, forest.routes.left[nodes] > 0
            nodes, depths = nodes[is_split], (depths + tests[nodes])[is_split]
            if depths.max(initial=0) > MAX_DEPTH:
                label = self._schema.label(int(forest.routes.feature[nodes[depths.argmax()]]))
                raise ValueError(
                    f"{label} has a split that takes more than {MAX_DEPTH:,} tests from its tree's root, counting one "
                    "for each category in a set"
                )
            nodes, depths = np.r_[left[nodes], left[nodes] + 1], np.tile(depths, 2)
        return is_reached
