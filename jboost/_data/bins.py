"""A table as small integers, ready for any number of fits."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._data.dense_bins import Categorical, bin_dense
from jboost._data.schema import Schema
from jboost._data.sparse_bins import bin_sparse
from jboost._data.sparse_input import rounded_up
from jboost._kernels import Backend
from jboost._kernels.interface import BinMatrix, DenseBins, Table
from jboost._kernels.sparse import SparseBins, SparseRows
from jboost._sharding import Layout
from jboost._transforms import is_compiling, is_traced, pytree, static


@pytree
class Bins:
    """A binned table, from `bin_features`. `fit`, `init` and `step` take it in place of `X`."""

    _matrix: BinMatrix
    # Where each bin begins. Dense: float32[features, max_bin + 1], with infinite ends. Sparse: float32[cells].
    _edges: Array
    _schema: Schema = static()
    _max_bin: int = static()
    _layout: Layout = static()

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and features."""
        return self._layout.rows, self._schema.n_features

    @property
    def max_bin(self) -> int:
        return self._max_bin

    @property
    def cuts(self) -> Array:
        """float32[features, max_bin - 1], ascending and filled up with infinity. A bin begins at each cut."""
        if isinstance(self._matrix, DenseBins):
            return self._edges[..., 1:-1]
        check_bins(self)
        return self._thresholds(*(jnp.indices((self.shape[1], self.max_bin), jnp.int32)[:, :, 1:]))

    def _thresholds(self, feature: Array, cut: Array) -> Array:
        """The values at which these bins begin."""
        if isinstance(matrix := self._matrix, DenseBins):
            return self._edges[feature, cut]
        return jnp.where(cut < matrix.n_bins[feature], self._edges[matrix.offsets[feature] + cut], jnp.inf)

    def __repr__(self) -> str:
        return f"Bins({self._schema.n_features} features)"


def make_bins(
    table: Table, weights: Array | None, schema: Schema, max_bin: int, backend: Backend, layout: Layout
) -> Bins:
    by_itself = backend.tuned == ("cuda",) and not (is_traced((table, weights)) or is_compiling())
    bins = (_bin_without_autotuning if by_itself else _bin)(table, weights, schema, max_bin, backend, layout)
    if isinstance(matrix := bins._matrix, SparseBins) and not is_traced(matrix.offsets):
        # Most columns have a few bins, so histograms need far less room than their shapes alone could promise.
        n_cells = min(rounded_up(int(np.asarray(matrix.offsets)[-1])), matrix.n_cells)
        bins = Bins(dataclasses.replace(matrix, n_cells=n_cells), bins._edges[:n_cells], schema, max_bin, layout)
    return bins


def _make_bins(
    table: Any, weights: Array | None, schema: Schema, max_bin: int, backend: Backend, layout: Layout
) -> Bins:
    table, weights = lax.stop_gradient((table, weights))
    arguments = (table, weights, categorical_bins(schema), max_bin, backend)
    matrix, edges = bin_sparse(*arguments) if isinstance(table, SparseRows) else bin_dense(*arguments, layout)
    return Bins(matrix, edges, schema, max_bin, layout)


_bin = jax.jit(_make_bins, static_argnums=(2, 3, 4, 5))
# To time its kernels, XLA's autotuner would hold a second table of floats, which is more than all the rest of a fit.
_bin_without_autotuning = jax.jit(
    _make_bins, static_argnums=(2, 3, 4, 5), compiler_options={"xla_gpu_autotune_level": 0}
)


def categorical_bins(schema: Schema) -> Categorical:
    return tuple((column, max(len(levels), 1)) for column, levels in schema.categorical)


def check_bins(bins: Bins) -> None:
    if not isinstance(bins, Bins):
        raise TypeError(f"Expected the result of jboost.bin_features, but got a {type(bins).__name__}")
    if lanes := bins._matrix.n_bins.shape[:-1]:
        raise ValueError(f"These are bins of several tables, with shape {lanes}. Use jax.vmap.")
