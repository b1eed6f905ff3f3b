"""Prepares a model's trees and generated columns once, so that each later call has only its rows to work on."""

from typing import Any

import numpy as np

from jboost._columns.encoder import Encoder
from jboost._columns.schema import Schema
from jboost._common.arrays import AnyArray
from jboost._common.library import KernelsMissing
from jboost._forest.forest import Forest
from jboost._serving.host_encoder import HostEncoder
from jboost._serving.native_forest import NativeForest
from jboost._serving.numpy_forest import NumpyForest

BLOCK_CELLS = 2**23  # bounds the copies of a table, and the time until Ctrl-C is answered


class PreparedModel:
    """Turns tables that have been read into margins. Its arguments hold NumPy's arrays, and it never changes."""

    def __init__(
        self, schema: Schema, encoder: Encoder | None, forest: Forest, rounds: int, intercept: AnyArray
    ) -> None:
        self.rounds = min(max(rounds, 0), forest.sizes.rounds)
        self._encode = None if encoder is None else HostEncoder(encoder, schema)
        width = schema.n_features if encoder is None else len(encoder.columns)
        self._block_rows, self._outputs = max(BLOCK_CELLS // max(width, schema.n_features), 64), len(intercept)
        trees = forest.compact(min(max(rounds, 1), forest.sizes.rounds)).ensemble.packed(width)
        self.nbytes = 2 * trees.routes.nodes.nbytes + trees.values.nbytes  # roughly
        try:
            self._forest: NativeForest | NumpyForest = NativeForest(trees, np.array(intercept), width)
        except KernelsMissing:
            self._forest = NumpyForest(trees, np.array(intercept), width)

    def margins(self, table: Any, rounds: int, base_margin: np.ndarray | None, max_threads: int) -> np.ndarray:
        """Add up at most `self.rounds` rounds for a dense or sparse table, to margins of [outputs, rows]."""
        rows, is_dense = table.shape[0], isinstance(table, np.ndarray)
        if self._encode is None and (rows <= self._block_rows or not is_dense):
            return self._forest.margins(table, rounds, base_margin, max_threads)
        margins = np.empty((self._outputs, rows), np.float32)
        for first in range(0, rows, self._block_rows):
            own = slice(first, min(first + self._block_rows, rows))
            block = table[own] if is_dense else table.dense(first, own.stop - first)
            block = block if self._encode is None else self._encode(block)
            base = None if base_margin is None else base_margin[:, own]
            margins[:, own] = self._forest.margins(block, rounds, base, max_threads)
        return margins
