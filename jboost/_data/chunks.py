"""A table that is read a piece at a time, and of which each process may have only a part."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from jboost._data.categories import find_categories
from jboost._data.extending import extended_schema, with_categories
from jboost._data.knots import joined_samples, with_knots
from jboost._data.options import TableOptions
from jboost._data.precision import Samples, sample_of, sample_rows
from jboost._data.schema import Schema
from jboost._data.sparse_input import take_rows
from jboost._data.tables import Encoded, learn_table, open_table, read_like
from jboost._distributed.layout import Layout
from jboost._distributed.processes import Processes
from jboost._jax.transforms import array_module
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import Table

CELLS_AT_ONCE = 2**26


class Piece(NamedTuple):
    """Some rows of one shard."""

    table: Table
    shard: int
    start: int  # within the shard
    own: slice  # among this process's rows


class Survey(NamedTuple):
    """What some chunks have in common."""

    schema: Schema
    is_sparse: bool
    numeric: frozenset[int]  # the columns that were seen to hold a plain number
    samples: Samples

    def __add__(self, other: "Survey") -> "Survey":  # type: ignore[override]
        ours, theirs = self.schema, other.schema
        if ours.n_features != theirs.n_features or ours.names != theirs.names or self.is_sparse != other.is_sparse:
            raise ValueError(f"All parts of X need the same columns, but one has {self} and another {other}")
        categories, numeric = dict(ours.categorical), self.numeric | other.numeric
        for column, more in theirs.categorical:
            if categories.get(column) != more:
                categories[column] = find_categories(categories.get(column, ()) + more, None, ours.label(column))
        if mixed := numeric & categories.keys():
            raise ValueError(f"{ours.label(min(mixed))} is categorical in one part, but holds numbers in another")
        if ours.knots != theirs.knots:
            raise ValueError("All parts of X must be encoded alike. Use encode(part, like=...).")
        times = {time.column: time for time in theirs.times + ours.times}  # a part may have only nulls
        schema = dataclasses.replace(
            ours, categorical=tuple(sorted(categories.items())), times=tuple(sorted(times.values()))
        )
        return Survey(schema, self.is_sparse, numeric, joined_samples(self.samples, other.samples))

    def __str__(self) -> str:
        return f"{self.schema.names or self.schema.n_features} ({'sparse' if self.is_sparse else 'dense'})"


def is_chunked(X: Any) -> bool:
    """Whether `X` yields tables, and is not one."""
    if isinstance(X, list | tuple):
        return len(X) > 0 and len(getattr(X[0], "shape", ())) == 2
    is_table = any(hasattr(X, name) for name in ("shape", "__array__", "__dlpack__", "columns", "_schema"))
    return not is_table and (callable(X) or isinstance(X, Iterable)) and not isinstance(X, str | bytes | dict)


class Chunks:
    """Making it takes one pass, which counts the rows and finds the categories."""

    def __init__(self, X: Any, options: TableOptions, like: Schema | None, devices: Layout) -> None:
        if isinstance(X, Iterator):
            raise TypeError(
                "X is read three times, but an iterator yields its chunks once. Pass a function that makes it."
            )
        self.source: Callable[[], Iterable[Any]] = (
            (lambda: [X]) if not is_chunked(X) else X if callable(X) else lambda: X
        )
        rows = 0
        surveys: list[Survey] = []
        for block in self._blocks():
            rows, survey = rows + block.shape[0], _survey(block, options, like)
            surveys = [sum(surveys, survey)]
        surveys = list(itertools.chain(*Processes(devices.mesh).exchange(surveys)))
        if not surveys:
            raise ValueError("X must have at least one row, but has none")
        survey = sum(surveys[1:], surveys[0])
        self.schema = with_knots(survey.schema, survey.samples, options.max_bin)
        if like is not None:
            self.schema = with_categories(like, dict(survey.schema.categorical))
        self.is_sparse: bool = survey.is_sparse
        self.layout = devices.with_rows(rows, own=True)

    def pieces(self) -> Iterator[Piece]:
        """Another pass."""
        runs, done = list(zip(self.layout.own_shards, self.layout.own_runs())), 0
        for block in self._blocks():
            end = done + block.shape[0]
            for shard, run in runs:
                if (first := max(done, run.start)) < (last := min(end, run.stop)):
                    table = read_like(_rows(block, first - done, last - done), self.schema)
                    yield Piece(table, shard, first - run.start, slice(first, last))
            done = end
        if done != self.layout.own_rows:
            raise ValueError(
                f"X must yield the same rows in every pass, but had {self.layout.own_rows} and then {done}"
            )

    def no_rows(self) -> SparseRows:
        """A sparse table with these columns, which tells what their absent entries stand for."""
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


def _survey(block: Any, options: TableOptions, like: Schema | None) -> Survey:
    if like is not None:
        return Survey(extended_schema(block, like, options), _is_sparse(block), frozenset(), {})
    if isinstance(block, np.ndarray | jax.Array) and block.dtype.kind in "fiub" and not options.categorical_features:
        _, schema, samples = learn_table(sample_of(block, sample_rows(options.max_bin)), options)
        numeric = set()  # it has no categories to find
    else:
        values, schema, samples = learn_table(block, options)
        is_null = np.ones(1, bool) if _is_sparse(values) else array_module(values).isnan(values).all(axis=0)
        numeric = set(np.flatnonzero(~is_null).tolist()) - dict(schema.categorical).keys()
    return Survey(schema, _is_sparse(block), frozenset(numeric), samples)
