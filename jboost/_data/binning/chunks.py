"""A table that is read a piece at a time, and of which each process may have only a part."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import narwhals as nw
import numpy as np

from jboost._columns.categories import Categories
from jboost._columns.schema import Schema
from jboost._columns.times import Times
from jboost._common.arrays import array_module
from jboost._common.threads import map_ahead, usable_cores
from jboost._data.arrays import in_own_precision
from jboost._data.extending import extended_schema, with_categories
from jboost._data.knots import joined_samples, sample_columns, with_knots
from jboost._data.learning import declared_categories
from jboost._data.options import TableOptions
from jboost._data.precision import Samples
from jboost._data.tables import Encoded, learn_table, open_table, present_rows, read_like
from jboost._distributed.layout import Layout
from jboost._distributed.processes import Processes
from jboost._jax.host import SMALL_ARRAY
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import Table
from jboost._tables.categories import find_categories
from jboost._tables.sparse import take_rows
from jboost._tables.text import free_text_error, is_mostly_distinct

CELLS_AT_ONCE = 2**26
PROBES = 16  # the rows of a chunk that later passes compare
PIECES_AHEAD = 3  # that travel to a GPU while it bins one


class Piece(NamedTuple):
    """A run of rows from one chunk that all belong to one shard."""

    table: Table
    shard: int
    start: int  # within the shard
    own: slice  # among this process's rows


class Survey(NamedTuple):
    """What a first pass has learned about the columns of some chunks. Surveys add up."""

    schema: Schema
    is_sparse: bool
    numeric: frozenset[int]  # the columns that were seen to hold a plain number
    samples: Samples
    texts: frozenset[int] = frozenset()  # the categorical columns that were not declared so

    def __add__(self, other: "Survey") -> "Survey":  # type: ignore[override]
        ours, theirs = self.schema, other.schema
        if ours.n_features != theirs.n_features or ours.names != theirs.names or self.is_sparse != other.is_sparse:
            raise ValueError(f"All parts of X need the same columns, but one has {self} and another {other}")
        categories, numeric = dict(ours.categorical), self.numeric | other.numeric
        for column, more in theirs.categorical.items():
            if categories.get(column) != more:
                categories[column] = find_categories(categories.get(column, ()) + more, None, ours.label(column))
        times = {**theirs.times, **ours.times}  # a part may have only nulls
        categories = {column: own for column, own in categories.items() if own or column not in times}
        if mixed := numeric & categories.keys():
            raise ValueError(f"{ours.label(min(mixed))} is categorical in one part, but holds numbers in another")
        if ours.ordinal != theirs.ordinal:
            raise ValueError("An ordered categorical must have the same categories in all parts of X")
        if ours.knots != theirs.knots:
            raise ValueError("All parts of X must be encoded alike. Use encode(part, like=...).")
        schema = ours.with_steps(Categories(categories), Times(times))
        samples = joined_samples(self.samples, other.samples)
        return Survey(schema, self.is_sparse, numeric, samples, self.texts | other.texts)

    def __str__(self) -> str:
        return f"{self.schema.names or self.schema.n_features} ({'sparse' if self.is_sparse else 'dense'})"


def is_chunked(X: Any) -> bool:
    """Tell whether `X` yields tables, and is not one."""
    if isinstance(X, list | tuple):
        return len(X) > 0 and len(getattr(X[0], "shape", ())) == 2
    is_table = any(hasattr(X, name) for name in ("shape", "__array__", "__dlpack__", "columns", "_schema"))
    return not is_table and (callable(X) or isinstance(X, Iterable)) and not isinstance(X, str | bytes | dict)


class Chunks:
    """A table that comes in chunks. The constructor makes one pass, to count the rows and learn the schema."""

    def __init__(self, X: Any, options: TableOptions, like: Schema | None, devices: Layout, weights: Any) -> None:
        if isinstance(X, Iterator):
            raise TypeError(
                "X is read three times, but an iterator yields its chunks once. Pass a function that makes it."
            )
        self.source: Callable[[], Iterable[Any]] = (
            (lambda: [X]) if not is_chunked(X) else X if callable(X) else lambda: X
        )
        rows = 0
        surveys: list[Survey] = []
        n_weights = len(weights) if hasattr(weights, "__len__") and np.ndim(weights) else 0
        present = present_rows(weights, n_weights, options)
        # Only a function or an iterable can give other rows next time.
        self.probes: dict[int, int] | None = {} if is_chunked(X) and not isinstance(X, list | tuple) else None
        for block in self._blocks():
            end = rows + block.shape[0]
            survey = _survey(block, options, like, None if present is None or end > len(present) else present[rows:end])
            if self.probes is not None:
                probed = np.unique(np.linspace(0, block.shape[0] - 1, PROBES).astype(int))
                self.probes |= zip((rows + probed).tolist(), _row_hashes(block, probed))
            rows, surveys = end, [sum(surveys, survey)]
        surveys = list(itertools.chain(*Processes(devices.mesh).exchange(surveys)))
        if not surveys:
            raise ValueError("X must have at least one row, but has none")
        survey = sum(surveys[1:], surveys[0])
        self.schema = with_knots(survey.schema, survey.samples, options)
        if like is not None:
            self.schema = with_categories(like, survey.schema.categorical)
        self.is_sparse: bool = survey.is_sparse
        self.layout = devices.with_rows(rows, own=True)
        for column, categories in self.schema.categorical.items() if options._release >= 3 else ():
            if column in survey.texts and is_mostly_distinct(len(categories), self.layout.rows):
                raise free_text_error(self.schema.label(column), len(categories), self.layout.rows, categories[0])

    def pieces(self, gpu: Any = None) -> Iterator[Piece]:
        """Make another pass over the chunks, and yield their rows by shard, read by the schema.

        Arrays of a type that is narrower than float32 travel to a `gpu` as they are, and are converted there.
        """

        def sent(piece: Piece) -> Piece:
            rows: Any = piece.table
            is_narrow = isinstance(rows, np.ndarray) and rows.dtype.kind in "biuf" and rows.itemsize < 4
            if gpu is None or not is_narrow or rows.size <= SMALL_ARRAY:
                return piece
            return piece._replace(table=jax.block_until_ready(jax.device_put(rows, gpu)))

        # A function or an iterable may fill one buffer again and again, so nothing is read ahead of it.
        threads = min(PIECES_AHEAD, usable_cores()) if gpu is not None and self.probes is None else 1
        for piece in map_ahead(sent, self._unread_pieces(), threads):
            yield piece._replace(table=read_like(piece.table, self.schema))

    def _unread_pieces(self) -> Iterator[Piece]:
        runs, done = list(zip(self.layout.own_shards, self.layout.own_runs())), 0
        probed = np.fromiter(self.probes or (), int)
        for block in self._blocks():
            end = done + block.shape[0]
            rows = probed[slice(*np.searchsorted(probed, [done, end]))]
            if self.probes and _row_hashes(block, rows - done) != [self.probes[row] for row in rows.tolist()]:
                raise ValueError(
                    f"X must yield the same rows in the same order in every pass, but rows {done} to {end - 1} differ "
                    "from the first pass. Labels go by position, so do not shuffle the chunks."
                )
            for shard, run in runs:
                if (first := max(done, run.start)) < (last := min(end, run.stop)):
                    table = _rows(block, first - done, last - done)
                    yield Piece(table, shard, first - run.start, slice(first, last))
            done = end
        if done != self.layout.own_rows:
            raise ValueError(
                f"X must yield the same rows in every pass, but had {self.layout.own_rows} and then {done}"
            )

    def no_rows(self) -> SparseRows:
        """Make an empty sparse table with these columns, which tells what their absent entries stand for."""
        empty: Any = np.zeros(1, np.int32), np.zeros(0, np.int32), np.zeros(0), np.zeros(self.schema.n_features, "f")
        return read_like(SparseRows(*empty), self.schema)

    def _blocks(self) -> Iterator[Any]:
        for chunk in self.source():
            table = open_table(chunk, "X")
            rows, features = table.shape
            max_rows = max(rows if _is_sparse(table) else CELLS_AT_ONCE // max(features, 1), 1)
            for first in range(0, rows, max_rows):
                yield _rows(table, first, min(first + max_rows, rows))


def _is_sparse(table: Any) -> bool:
    return isinstance(table._values if isinstance(table, Encoded) else table, SparseRows)


def _rows(table: Any, first: int, end: int) -> Any:
    if (first, end) == (0, table.shape[0]):
        return table
    return take_rows(table, slice(first, end)) if isinstance(table, SparseRows) else table[first:end]


def _row_hashes(table: Any, rows: np.ndarray) -> list[int]:
    table = table._values if isinstance(table, Encoded) else table
    if isinstance(table, SparseRows):
        picked = take_rows(table, rows)
        entries = (np.split(x, picked.starts[1:])[:-1] for x in (picked.columns, picked.values))
        return [hash((columns.tobytes(), values.tobytes())) for columns, values in zip(*entries)]
    picked = table[rows.tolist()].rows() if isinstance(table, nw.DataFrame) else np.asarray(table[rows]).tolist()
    return [hash(repr(row)) for row in picked]


def _survey(block: Any, options: TableOptions, like: Schema | None, present: np.ndarray | None) -> Survey:
    if like is not None:
        return Survey(extended_schema(block, like, options), _is_sparse(block), frozenset(), {})
    if isinstance(block, np.ndarray | jax.Array) and block.dtype.kind in "fiub" and not options.categorical_features:
        schema = learn_table(block[:1], options)[1]  # it has no categories to find
        with in_own_precision(block):
            return Survey(schema, False, frozenset(), sample_columns(block, schema, options, present))
    values, schema, samples = learn_table(block, options, is_whole=False)
    samples = sample_columns(block, schema, options, present) if samples and present is not None else samples
    is_null = np.ones(1, bool) if _is_sparse(values) else array_module(values).isnan(values).all(axis=0)
    numeric = set(np.flatnonzero(~is_null).tolist()) - schema.categorical.keys()
    types = block.schema.dtypes() if isinstance(block, nw.DataFrame) else []
    texts = {i for i, dtype in enumerate(types) if dtype not in (nw.Categorical, nw.Enum)}
    texts -= declared_categories(options, schema).keys()
    return Survey(schema, _is_sparse(block), frozenset(numeric), samples, frozenset(texts))
