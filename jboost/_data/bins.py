"""A table as small integers, ready for any number of fits."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._data.arrays import check_weights, read_weights
from jboost._data.cuts import find_cuts
from jboost._data.schema import Schema
from jboost._data.sparse_bins import bin_sparse
from jboost._data.sparse_input import rounded_up
from jboost._data.tables import Encoded, check_agreement, read_like, read_table
from jboost._errors import OnError, Report, check_choice, enforce
from jboost._kernels import Backend, BackendName, choose_backend
from jboost._kernels.interface import TILE, BinMatrix, DenseBins, Table, index_dtype
from jboost._kernels.sparse import SparseBins, SparseRows
from jboost._params import Params
from jboost._transforms import is_traced, pytree, static

# A partition reads one column. Up to this width, a second copy by column repays its memory.
WIDEST_WITH_COLUMNS = 128


@pytree
class Bins:
    """A binned table, from `bin_features`. `fit`, `init` and `step` take it in place of `X`."""

    _matrix: BinMatrix
    # Where each bin begins. Dense: float32[features, max_bin + 1], with infinite ends. Sparse: float32[cells].
    _edges: Array
    _schema: Schema = static()
    _max_bin: int = static()

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and features."""
        return self._matrix.shape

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


def bin_features(
    X: Any,
    max_bin: int = 256,
    sample_weight: Any = None,
    *,
    categorical_features: Any = None,
    missing: float = float("nan"),
    sparse_absent: str = "zero",
    backend: BackendName = "auto",
    on_error: OnError = "raise",
) -> Bins:
    """Bins a table once, for many fits.

    A column with few distinct values gives each its own bin. Any other is cut at weighted quantiles.

    Args:
        X: The table, `[rows, features]`.
        max_bin: The most bins of a column, from 2 to 65,536. Missing values, if the column has any, take one.
        sample_weight: `[rows]`. Rows of weight 0 place no cuts.
        categorical_features: As in `Params`. A categorical column has a bin for each level, whatever `max_bin` is.
        missing: A value that counts as missing, besides NaN.
        sparse_absent: What an entry that a sparse matrix does not store stands for: "zero" or "missing".
        backend: As for `fit`.
        on_error: As for `fit`.
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    params = Params(
        max_bin=max_bin, categorical_features=categorical_features, missing=missing, sparse_absent=sparse_absent
    )
    values, schema = read_table(X, params)
    weights = read_weights(sample_weight, values.shape[0])
    chosen = choose_backend(backend, values, weights)
    bins, report = make_bins(values, weights, schema, params.max_bin, chosen)
    return enforce(report, bins, on_error)


def make_bins(
    table: Table, weights: Array | None, schema: Schema, max_bin: int, backend: Backend
) -> tuple[Bins, Report]:
    bins, report = _make_bins(table, weights, schema, max_bin, backend)
    if isinstance(matrix := bins._matrix, SparseBins) and not is_traced(matrix.offsets):
        # Most columns have a few bins, so histograms need far less room than their shapes alone could promise.
        n_cells = min(rounded_up(int(np.asarray(matrix.offsets)[-1])), matrix.n_cells)
        bins = Bins(dataclasses.replace(matrix, n_cells=n_cells), bins._edges[:n_cells], schema, max_bin)
    return bins, report


@functools.partial(jax.jit, static_argnames=("schema", "max_bin", "backend"))
def _make_bins(
    table: Table, weights: Array | None, schema: Schema, max_bin: int, backend: Backend
) -> tuple[Bins, Report]:
    table, weights = lax.stop_gradient((table, weights))
    categorical = tuple((column, max(len(levels), 1)) for column, levels in schema.categorical)
    bin_table: Any = bin_sparse if isinstance(table, SparseRows) else _bin_dense
    matrix, edges = bin_table(table, weights, categorical, max_bin, backend)
    return Bins(matrix, edges, schema, max_bin), check_weights(weights)


def _bin_dense(
    values: Array, weights: Array | None, categorical: tuple[tuple[int, int], ...], max_bin: int, backend: Backend
) -> tuple[DenseBins, Array]:
    n_rows, n_features = values.shape
    n_cells = (n_features - len(categorical)) * min(max_bin, n_rows + 1) + sum(count + 1 for _, count in categorical)
    if max(n_features * max_bin, n_cells) >= 2**30:
        raise ValueError(f"features x max_bin must be below 2^30, but is {n_features} x {max_bin}")
    with jax.named_scope("cuts"):
        cuts, has_missing = find_cuts(values, weights, max_bin, backend)
    edges = jnp.pad(cuts, ((0, 0), (1, 1)), constant_values=((0, 0), (-jnp.inf, jnp.inf)))
    n_bins = 1 + (cuts < jnp.inf).sum(axis=1, dtype=jnp.int32)
    with jax.named_scope("bin"):
        tiles = backend.run(lambda kernels, *arrays: kernels.assign_bins(*arrays), values, edges[:, :-1], n_bins)
        if categorical:
            which, counts = np.array(categorical, np.int32).T
            codes = values[:, which].T
            known = (codes >= 0) & (codes < counts[:, None].astype(np.float32))
            dtype = index_dtype(max(max_bin, counts.max() + 1))
            bins = jnp.where(known, codes.astype(jnp.int32), counts[:, None]).astype(dtype)
            tiles = tiles.astype(dtype).at[which // TILE, :, which % TILE].set(bins)
            n_bins, has_missing = n_bins.at[which].set(counts), has_missing.at[which].set(~known.all(axis=1))
            starts = np.arange(1, max_bin)
            edges = edges.at[which, 1:-1].set(np.where(starts < counts[:, None], starts, np.inf).astype(np.float32))
        columns = tiles.swapaxes(1, 2).reshape(-1, n_rows)[:n_features] if n_features <= WIDEST_WITH_COLUMNS else None
    offsets = jnp.pad(jnp.cumsum(n_bins + has_missing.astype(jnp.int32), dtype=jnp.int32), (1, 0))
    return DenseBins(tiles, columns, n_bins, offsets, n_cells, categorical), edges


def read_or_take_bins(
    X: Any, params: Params, like: Schema | None = None
) -> tuple[Any, Callable[[Array | None, Backend], Bins]]:
    """The training table, for its shape and device, and a function of the weights and the back end that bins it.

    `like` is the schema of a model that training goes on from.
    """
    if not isinstance(X, Bins):
        if like is not None:
            check_agreement(params, like, "the model was fitted")
            X = Encoded(read_like(X, like), like)
        table, schema = read_table(X, params)
        return table, lambda weights, backend: make_bins(table, weights, schema, params.max_bin, backend)[0]
    check_bins(X)
    if params.max_bin not in (X.max_bin, Params.max_bin):
        raise ValueError(f"max_bin is {params.max_bin}, but X was binned with max_bin={X.max_bin}")
    check_agreement(params, X._schema, "X was binned")
    if like is not None and not X._schema.reads_as(like):
        raise ValueError("X was binned with other columns or levels than the model's. Bin encode(X, like=model).")
    return X, lambda *_: X


def check_bins(bins: Bins) -> None:
    if not isinstance(bins, Bins):
        raise TypeError(f"Expected the result of jboost.bin_features, but got a {type(bins).__name__}")
    if lanes := bins._matrix.n_bins.shape[:-1]:
        raise ValueError(f"These are bins of several tables, with shape {lanes}. Use jax.vmap.")
