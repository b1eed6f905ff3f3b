"""The ways from `X` to bins: at once in one program, or a piece at a time."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, Mesh

from jboost._data.arrays import check_weights, read_weights
from jboost._data.bins import Bins, check_bins, make_bins
from jboost._data.chunk_bins import bin_chunks
from jboost._data.chunks import Chunks, is_chunked
from jboost._data.schema import Schema
from jboost._data.shards import shard_table
from jboost._data.tables import Encoded, check_agreement, read_like, read_table
from jboost._errors import OnError, Report, check_choice, enforce, explaining_memory
from jboost._kernels import Backend, BackendName, choose_backend
from jboost._kernels.interface import Table
from jboost._meshes import automatic, ignoring_current_mesh, is_global
from jboost._params import Params
from jboost._processes import Processes
from jboost._sharding import Layout
from jboost._transforms import is_compiling, is_traced

MOST_CELLS_AT_ONCE = 2**28  # of a table on the host


class Source(NamedTuple):
    """A training table whose size is known."""

    layout: Layout
    schema: Schema
    arrays: Any  # what of it is on a device already
    values: Table | None  # in shards, if they are all at hand
    to_bins: Callable[[Array | None, Backend], Bins]  # from the weights


@ignoring_current_mesh
def bin_features(
    X: Any,
    max_bin: int = 256,
    sample_weight: Any = None,
    *,
    categorical_features: Any = None,
    missing: float = float("nan"),
    sparse_absent: str = "zero",
    mesh: Mesh | None = None,
    backend: BackendName = "auto",
    on_error: OnError = "raise",
) -> Bins:
    """Bins a table once, for many fits.

    A column with few distinct values gives each its own bin. Any other is cut at weighted quantiles.

    Args:
        X: The table, `[rows, features]`. Or its chunks: a list of tables, an object that yields them whenever it is
            iterated over, or a function that returns an iterator. They are read three times, and never held at once.
        max_bin: The most bins of a column, from 2 to 65,536. Missing values, if the column has any, take one.
        sample_weight: `[rows]`. Rows of weight 0 place no cuts.
        categorical_features: As in `Params`. A categorical column has a bin for each level, whatever `max_bin` is.
        missing: A value that counts as missing, besides NaN.
        sparse_absent: What an entry that a sparse matrix does not store stands for: "zero" or "missing".
        mesh: As for `fit`. A fit on these bins runs on it.
        backend: As for `fit`.
        on_error: As for `fit`.
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    params = Params(
        max_bin=max_bin, categorical_features=categorical_features, missing=missing, sparse_absent=sparse_absent
    )
    if isinstance(X, Bins):
        raise TypeError("X must be a table of values, but is a Bins")
    devices = devices_for(X, mesh)
    with explaining_memory():
        with Processes(devices.mesh).failing_together():
            source = open_source(X, params, devices, others=sample_weight)
            layout, own = source.layout, source.layout.is_own(sample_weight)
            weights = read_weights(sample_weight, layout.own_rows if own else layout.rows)
            Processes(devices.mesh).check_same(weights is not None, "use of sample_weight")
        if weights is not None and layout.mesh is not None:
            weights = layout.place(weights) if own else layout.spread(weights)
        bins = source.to_bins(weights, choose_backend(backend, layout.mesh, source.arrays, weights))
        return bins if weights is None else enforce(_check_weights(weights, layout), bins, on_error)


@jax.jit(static_argnums=1)
def _check_weights(weights: Array, layout: Layout) -> Report:
    return layout.copy(check_weights(weights).by_number(layout.number_at))


def devices_for(X: Any, mesh: Mesh | None) -> Layout:
    if not isinstance(X, Bins):
        return Layout.on(mesh, X._values if isinstance(X, Encoded) else X)
    layout, rows = X._layout, jax.tree.leaves(X._matrix)[0]
    if isinstance(layout.mesh, AbstractMesh) and not is_traced(rows):  # binned under jit
        layout = dataclasses.replace(layout, mesh=automatic(rows.sharding.mesh))
    if mesh is not None and layout.mesh not in (automatic(mesh), automatic(mesh).abstract_mesh):
        raise ValueError("X was binned for other devices than this mesh. Pass the mesh to bin_features.")
    return layout


def open_source(X: Any, params: Params, devices: Layout, like: Schema | None = None, others: Any = None) -> Source:
    """`like` is the schema of a model that training goes on from, and `others` are what the cuts will depend on."""
    if isinstance(X, Bins):
        _check_binned_as(X, params, like)
        return Source(devices, X._schema, X, None, lambda *_: dataclasses.replace(X, _layout=devices))
    chunked = is_chunked(X)
    wants_pieces = chunked or devices.mesh is not None or _is_large(X)
    in_pieces = wants_pieces and not (is_compiling() or is_traced(others) or (not chunked and is_global(X)))
    if chunked and not in_pieces:
        raise TypeError("Chunks can be read only outside jit, with weights that are not traced. Use bin_features.")
    if chunked or (in_pieces and like is None):
        chunks = Chunks(X, params, like, devices)
        return Source(chunks.layout, chunks.schema, None, None, lambda w, b: bin_chunks(chunks, w, params.max_bin, b))
    if like is not None:
        check_agreement(params, like, "the model was fitted")
        X = Encoded(read_like(X, like), like)
        if in_pieces and devices.mesh is not None:
            source = open_source([X], params, devices, like)
            return source._replace(values=shard_table(X._values, source.layout))
    table, schema = read_table(X, params)
    if Processes(devices.mesh).several and not is_global(table):
        raise TypeError("Traced weights cannot place cuts across processes. Pass bin_features(X, mesh=mesh) as X.")
    layout = devices.with_rows(table.shape[0], own=False)
    values = shard_table(table, layout)
    return Source(layout, schema, values, values, lambda w, b: make_bins(values, w, schema, params.max_bin, b, layout))


def _is_large(X: Any) -> bool:
    on_host = isinstance(X, np.ndarray) or hasattr(X, "columns")
    return on_host and math.prod(getattr(X, "shape", ())) > MOST_CELLS_AT_ONCE


def _check_binned_as(bins: Bins, params: Params, like: Schema | None) -> None:
    check_bins(bins)
    if params.max_bin not in (bins.max_bin, Params.max_bin):
        raise ValueError(f"max_bin is {params.max_bin}, but X was binned with max_bin={bins.max_bin}")
    check_agreement(params, bins._schema, "X was binned")
    if like is not None and not bins._schema.reads_as(like):
        raise ValueError("X was binned with other columns or levels than the model's. Bin encode(X, like=model).")
