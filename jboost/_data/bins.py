"""A table as small integers, ready for any number of fits."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jboost._data.arrays import check_weights, read_weights
from jboost._data.cuts import find_cuts
from jboost._data.schema import Schema
from jboost._data.tables import read_table
from jboost._errors import OnError, Report, check_choice, enforce
from jboost._kernels import Backend, BackendName, choose_backend
from jboost._kernels.interface import BinMatrix
from jboost._params import Params
from jboost._transforms import pytree, static

# A partition reads one column. Up to this width, a second copy by column repays its memory.
WIDEST_WITH_COLUMNS = 128


@pytree
class Bins:
    """A binned table, from `bin_features`. `fit`, `init` and `step` take it in place of `X`."""

    _matrix: BinMatrix
    _edges: Array  # float32[features, max_bin + 1]: bin b holds [edges[b], edges[b + 1]); both ends are infinite
    _schema: Schema = static()

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and features."""
        return self._matrix.shape

    @property
    def max_bin(self) -> int:
        return self._edges.shape[-1] - 1

    @property
    def cuts(self) -> Array:
        """float32[features, max_bin - 1], ascending and filled up with infinity. A bin begins at each cut."""
        return self._edges[..., 1:-1]

    def _thresholds(self, feature: Array, cut: Array) -> Array:
        """The values at which these bins begin."""
        return self._edges[feature, cut]

    def __repr__(self) -> str:
        return f"Bins({self._schema.n_features} features)"


def bin_features(
    X: Any,
    max_bin: int = 256,
    sample_weight: Any = None,
    *,
    missing: float = float("nan"),
    backend: BackendName = "auto",
    on_error: OnError = "raise",
) -> Bins:
    """Bins a table once, for many fits.

    A column with few distinct values gives each its own bin. Any other is cut at weighted quantiles.

    Args:
        X: The table, `[rows, features]`.
        max_bin: The most bins of a column, from 2 to 65,536. Missing values, if the column has any, take one.
        sample_weight: `[rows]`. Rows of weight 0 place no cuts.
        missing: A value that counts as missing, besides NaN.
        backend: As for `fit`.
        on_error: As for `fit`.
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    params = Params(max_bin=max_bin, missing=missing)
    values, schema = read_table(X, params)
    weights = read_weights(sample_weight, values.shape[0])
    chosen = choose_backend(backend, values, weights)
    bins, report = make_bins(values, weights, schema, params.max_bin, chosen)
    return enforce(report, bins, on_error)


@functools.partial(jax.jit, static_argnames=("schema", "max_bin", "backend"))
def make_bins(
    values: Array, weights: Array | None, schema: Schema, max_bin: int, backend: Backend
) -> tuple[Bins, Report]:
    values, weights = lax.stop_gradient((values, weights))
    n_rows, n_features = values.shape
    if n_features * max_bin >= 2**30:
        raise ValueError(f"features x max_bin must be below 2^30, but is {n_features} x {max_bin}")
    with jax.named_scope("cuts"):
        cuts, has_missing = find_cuts(values, weights, max_bin, backend)
    edges = jnp.pad(cuts, ((0, 0), (1, 1)), constant_values=((0, 0), (-jnp.inf, jnp.inf)))
    n_bins = 1 + (cuts < jnp.inf).sum(axis=1, dtype=jnp.int32)
    offsets = jnp.pad(jnp.cumsum(n_bins + has_missing.astype(jnp.int32), dtype=jnp.int32), (1, 0))
    with jax.named_scope("bin"):
        tiles = backend.run(lambda kernels, *arrays: kernels.assign_bins(*arrays), values, edges[:, :-1], n_bins)
        columns = tiles.swapaxes(1, 2).reshape(-1, n_rows)[:n_features] if n_features <= WIDEST_WITH_COLUMNS else None
    matrix = BinMatrix(tiles, columns, n_bins, offsets, n_cells=n_features * min(max_bin, n_rows + 1))
    return Bins(matrix, edges, schema), check_weights(weights)


def read_or_take_bins(X: Any, params: Params) -> tuple[Any, Callable[[Array | None, Backend], Bins]]:
    """The training table, for its shape and device, and a function of the weights and the back end that bins it."""
    if not isinstance(X, Bins):
        table, schema = read_table(X, params)
        return table, lambda weights, backend: make_bins(table, weights, schema, params.max_bin, backend)[0]
    check_bins(X)
    if params.max_bin not in (X.max_bin, Params.max_bin):
        raise ValueError(f"max_bin is {params.max_bin}, but X was binned with max_bin={X.max_bin}")
    if params.missing not in (None, X._schema.missing):
        raise ValueError(f"missing is {params.missing}, but X was binned without it. Pass it to bin_features.")
    return X, lambda *_: X


def check_bins(bins: Bins) -> None:
    if not isinstance(bins, Bins):
        raise TypeError(f"Expected the result of jboost.bin_features, but got a {type(bins).__name__}")
    if bins._edges.ndim != 2:
        raise ValueError(f"These are bins of several tables, with shape {bins._edges.shape[:-2]}. Use jax.vmap.")
