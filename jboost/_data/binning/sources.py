"""The way from `X` to bins, in three stages: it is read, placed on its devices, and binned."""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import AbstractMesh, Mesh

from jboost._columns.schema import Schema
from jboost._common.errors import check_choice, explaining_memory
from jboost._data.arrays import check_weights, read_weights
from jboost._data.binning.bins import Bins, check_bins
from jboost._data.binning.chunk_bins import bin_chunks
from jboost._data.binning.chunks import Chunks, is_chunked
from jboost._data.binning.dense_bins import start_binning_dense
from jboost._data.binning.placement import place_table
from jboost._data.binning.sparse_bins import start_binning_sparse
from jboost._data.extending import extended_schema, with_categories
from jboost._data.options import TableOptions
from jboost._data.precision import check_traced_table
from jboost._data.tables import Encoded, arrays_among, check_agreement, open_table, read_like, read_table
from jboost._distributed.entry import entry_point
from jboost._distributed.layout import Layout
from jboost._distributed.meshes import automatic, is_global
from jboost._distributed.processes import Processes
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import OnError, Report, enforce
from jboost._jax.host import is_on_devices, on_device_of, on_host_if_cheap
from jboost._jax.transforms import is_eager
from jboost._kernels.backend import Backend, BackendName, choose_backend
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import Table
from jboost._programs.program import Job

MAX_CELLS_AT_ONCE = 2**28  # of a table on the host


class Source(NamedTuple):
    """A training table that has been read, so that its size and its columns are known."""

    layout: Layout
    schema: Schema
    table: Table | None  # if it is all at hand
    pieces: Chunks | Bins | None  # what is binned in its place, if anything

    @property
    def arrays(self) -> Any:
        """The arrays of the table, or of its bins, that may be on a device already."""
        return self.pieces if isinstance(self.pieces, Bins) else self.table

    def with_values(self, X: Any, user: str) -> "Source":
        """Return a source that holds the whole table, even if it is binned in pieces."""
        if self.table is None and (isinstance(X, Bins) or is_chunked(X)):
            raise TypeError(
                f"{user} needs the features' values, which bins and chunks do not keep. Give fit the table."
            )
        return self if self.table is not None else self._replace(table=read_like(X, self.schema))

    def place(self, backend: Backend, padded: bool) -> "Source":
        if self.table is None:
            return self
        return self._replace(table=place_table(self.table, self.layout, backend, padded=padded))

    def start_binning(self, weights: Array | None, max_bin: int, backend: Backend, padded: bool) -> Job:
        """Start the job that bins the table, which must have been placed. Its result is a `BinMatrix`."""
        if isinstance(self.pieces, Bins):
            return Job.done(self.pieces._matrix)
        if self.pieces is not None:
            return Job.done(bin_chunks(self.pieces, weights, max_bin, backend))
        start: Any = start_binning_sparse if isinstance(self.table, SparseRows) else start_binning_dense
        padded &= self.layout.mesh is None
        return start(self.table, weights, self.schema, max_bin, self.layout, backend, padded)


@entry_point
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
    """Bin a table once, for many fits.

    A column with few distinct values gives each its own bin. Any other is cut at weighted quantiles.

    Args:
        X: The table, `[rows, features]`. Or its chunks: a list of tables, an object that yields them whenever it is
            iterated over, or a function that returns an iterator. They are read three times, and never held at once.
        max_bin: The most bins of a column, from 2 to 65,536. Missing values, if the column has any, take one.
        sample_weight: `[rows]`. Rows of weight 0 place no cuts.
        categorical_features: As in `Params`. A categorical column has a bin for each category, whatever `max_bin` is.
        missing: A value that counts as missing, besides NaN.
        sparse_absent: What an entry that a sparse matrix does not store stands for: "zero" or "missing".
        mesh: As for `fit`. A fit on these bins runs on it.
        backend: As for `fit`.
        on_error: As for `fit`.

    Returns:
        Bins of `[rows, features]`, which `fit`, `init` and `step` take in place of `X`.

    Examples:
        >>> jboost.bin_features(np.arange(100.0).reshape(100, 1), max_bin=4).cuts.tolist()
        [[25.0, 50.0, 75.0]]
    """
    check_choice("on_error", on_error, ("raise", "nan"))
    options = TableOptions(
        max_bin=max_bin, categorical_features=categorical_features, missing=missing, sparse_absent=sparse_absent
    )
    if isinstance(X, Bins):
        raise TypeError("X must be a table of values, but is a Bins")
    devices = devices_for(X, mesh)
    with explaining_memory():
        with Processes(devices.mesh).failing_together():
            source = open_source(X, options, devices, others=sample_weight)
            layout, own = source.layout, source.layout.is_own(sample_weight)
            weights = read_weights(sample_weight, layout.own_rows if own else layout.rows)
            Processes(devices.mesh).check_same(weights is not None, "use of sample_weight")
        if weights is not None and layout.mesh is not None:
            weights = layout.place(weights) if own else layout.spread(weights)
        inputs = (layout.mesh, arrays_among(X, sample_weight), source.arrays, weights)
        chosen, padded = choose_backend(backend, *inputs), is_eager(inputs)
        with on_device_of(inputs) as finish:
            matrix = source.place(chosen, padded).start_binning(weights, options.max_bin, chosen, padded).result()
            bins = Bins(finish(matrix), source.schema, options.max_bin, layout)
        report = Report() if weights is None else _check_weights(on_host_if_cheap(weights), layout)
        return enforce(report + check_traced_table(X, options), bins, on_error)


def _check_weights(weights: Any, layout: Layout) -> Report:
    return check_weights(weights) if isinstance(weights, np.ndarray) else _check_weights_on_device(weights, layout)


@bounded_jit(static_argnums=1)
def _check_weights_on_device(weights: Array, layout: Layout) -> Report:
    return layout.replicate(check_weights(weights).by_number(layout.number_at))


def devices_for(X: Any, mesh: Mesh | None) -> Layout:
    if not isinstance(X, Bins):
        return Layout.on(mesh, X._values if isinstance(X, Encoded) else X)
    layout, rows = X._layout, jax.tree.leaves(X._matrix)[0]
    if isinstance(layout.mesh, AbstractMesh) and is_on_devices(rows):  # binned under jit
        layout = dataclasses.replace(layout, mesh=automatic(rows.sharding.mesh))
    if mesh is not None and layout.mesh not in (automatic(mesh), automatic(mesh).abstract_mesh):
        raise ValueError("X was binned for other devices than this mesh. Pass the mesh to bin_features.")
    return layout


def open_source(
    X: Any, options: TableOptions, devices: Layout, like: Schema | None = None, others: Any = None
) -> Source:
    """Read a training table, its chunks or its bins.

    `like` is the schema of a model that training goes on from, and `others` are the arrays that the cuts depend on.
    """
    if isinstance(X, Bins):
        _check_binned_as(X, options, like)
        return Source(devices, X._schema, None, X)
    chunked = is_chunked(X)
    wants_pieces = chunked or devices.mesh is not None or _is_large(X)
    in_pieces = wants_pieces and is_eager(others) and (chunked or not is_global(X))
    if chunked and not in_pieces:
        raise TypeError("Chunks can be read only outside jit, with weights that are not traced. Use bin_features.")
    if chunked or (in_pieces and like is None):
        chunks = Chunks(X, options, like, devices, others)
        return Source(chunks.layout, chunks.schema, None, chunks)
    if like is not None:
        like = _extended(X, like, options, devices)
        # New categories cannot be learned from values that are not known yet, or from bare codes.
        X = Encoded(read_like(X, like, "X", "missing" if isinstance(X, Encoded) else "error"), like)
        if in_pieces and devices.mesh is not None:
            return open_source([X], options, devices, like)._replace(table=X._values)
    table, schema = read_table(X, options, others)
    if Processes(devices.mesh).several and not is_global(table):
        raise TypeError("Traced weights cannot place cuts across processes. Pass bin_features(X, mesh=mesh) as X.")
    return Source(devices.with_rows(table.shape[0], own=False), schema, table, None)


def _extended(X: Any, like: Schema, options: TableOptions, devices: Layout) -> Schema:
    """Extend a model's schema by the new categories that any process finds in its part of a table."""
    own = extended_schema(open_table(X, "X"), like, options)
    for schema in Processes(devices.mesh).exchange(own):
        like = like if schema == like else with_categories(like, schema.categorical)
    return like


def _is_large(X: Any) -> bool:
    on_host = isinstance(X, np.ndarray) or hasattr(X, "columns")
    cells = math.prod(getattr(X, "shape", ())) if on_host else 0
    return isinstance(cells, int) and cells > MAX_CELLS_AT_ONCE  # A lazy frame does not know its length.


def _check_binned_as(bins: Bins, options: TableOptions, like: Schema | None) -> None:
    check_bins(bins)
    if options.max_bin not in (bins.max_bin, TableOptions.max_bin):
        raise ValueError(f"max_bin is {options.max_bin}, but X was binned with max_bin={bins.max_bin}")
    check_agreement(options, bins._schema, "X was binned")
    if like is not None and not bins._schema.reads_as(like):
        raise ValueError("X was binned with other columns or categories than the model's. Bin encode(X, like=model).")
