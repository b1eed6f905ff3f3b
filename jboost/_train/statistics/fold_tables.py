"""The tables that a fold's trees see, with statistics that come from the fold's training rows alone."""

import dataclasses
import itertools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from jboost._columns.encoder import Column, Encoder, encoded_schema, sources_of, stacked_columns
from jboost._columns.free_text import FreeText
from jboost._columns.schema import Schema
from jboost._columns.statistic import Levels, Lookup, Statistic, crosses_in, keys_of
from jboost._data.tables import Encoded
from jboost._kernels.sparse import SparseRows
from jboost._train.statistics.corpus import TrainingTexts
from jboost._train.statistics.means import MIN_ROWS, Statistics
from jboost._train.statistics.text_scores import TextScores, score_texts


class LabelledTable(NamedTuple):
    """A table and what target statistics need to know about its rows, all on the host."""

    table: Any  # as it has been read
    schema: Schema
    levels: Levels  # of the numeric columns whose values recur
    targets: np.ndarray  # [rows, targets]: the values whose means are the statistics
    weights: np.ndarray | None
    groups: np.ndarray | None  # int32
    min_rows: int = MIN_ROWS
    texts: TrainingTexts | None = None

    def varies_by_fold(self, column: Column) -> bool:
        """Tell whether labels enter a column, so that each fold must compute its own."""
        scores = self.texts.score_columns.values() if self.texts else ()
        return isinstance(column, Statistic) or any(x in own for x in sources_of(column) for own in scores)


class FoldTables:
    """One fold's training rows and held-out rows, which it turns into any columns that are asked for."""

    def __init__(self, data: LabelledTable, train: np.ndarray, held: np.ndarray, key: np.ndarray) -> None:
        self.data, self.train, self.held, self.key = data, train, held, key
        self._statistics: Statistics | None = None
        self._found: dict[tuple[int, ...], tuple[Lookup, np.ndarray]] = {}
        self._scores: dict[int, TextScores] = {}
        self._lock = threading.Lock()

    def training_table(self, columns: tuple[Column, ...], sample: Any = slice(None)) -> Encoded:
        """Compute the columns of the training rows, or of a sample of them. No row's label is in its own statistics."""
        return self._table(self.train[sample], columns, lambda sources: self._find(sources)[1][sample])

    def held_table(self, columns: tuple[Column, ...]) -> Encoded:
        """Compute the columns of the held-out rows, as a model would for new rows."""
        rows = self.held
        return self._table(rows, columns, lambda sources: self._find(sources)[0].at(self._keys(sources)[rows]))

    def encoder(self, columns: tuple[Column, ...]) -> Encoder:
        """Return what a model needs to compute these columns for new rows."""
        crosses, levels = crosses_in(columns), self.data.levels
        used = {source: levels[source] for sources in crosses for source in sources if source in levels}
        return Encoder(tuple(self._find(sources)[0] for sources in crosses), used, columns, nearest_levels=bool(used))

    def schema(self) -> Schema:
        """Return the schema that goes with `encoder`. It holds this fold's linear models of the texts."""
        vocabularies = {column: self._score(column).vocabulary for column in self.data.schema.texts}
        return self.data.schema.with_steps(FreeText(vocabularies)) if vocabularies else self.data.schema

    def forget(self, columns: tuple[Column, ...]) -> None:
        """Free the statistics of these columns."""
        with self._lock:
            for sources in crosses_in(columns):
                self._found.pop(sources, None)

    def _table(self, rows: np.ndarray, columns: tuple[Column, ...], find: Callable[..., np.ndarray]) -> Encoded:
        table, schema = self.data.table, self.data.schema
        if isinstance(table, SparseRows):
            return Encoded(table, schema)[rows]
        table = table if len(rows) == len(table) and not self.data.texts else table[rows]
        for column, places in self.data.texts.score_columns.items() if self.data.texts else ():
            table[:, places] = self._score(column).by_row[rows]
        if len(columns) != table.shape[1] or columns != tuple(range(len(columns))):
            table = stacked_columns(table, columns, {sources: find(sources) for sources in crosses_in(columns)})
        return Encoded(table, encoded_schema(columns, schema))

    def _find(self, sources: tuple[int, ...]) -> tuple[Lookup, np.ndarray]:
        with self._lock:
            if sources not in self._found:
                self._found[sources] = self._labelled_rows()(self._keys(sources)[self.train])
            return self._found[sources]

    def _score(self, column: int) -> TextScores:
        with self._lock:
            if column not in self._scores:
                texts = self.data.texts
                assert texts is not None
                given = texts.corpora[column], self.data.schema.texts[column], self.train, texts.is_counted
                self._scores[column] = score_texts(*given, self._labelled_rows())
            return self._scores[column]

    def _labelled_rows(self) -> Statistics:
        """Deal the training rows into inner folds, once. The caller holds the lock."""
        if self._statistics is None:
            data = self.data
            weights, groups = (x if x is None else x[self.train] for x in (data.weights, data.groups))
            self._statistics = Statistics(data.targets[self.train], weights, groups, self.key, data.min_rows)
        return self._statistics

    def _keys(self, sources: tuple[int, ...]) -> np.ndarray:
        return keys_of(self.data.table, self.data.schema, self.data.levels, sources, nearest=True)


class JointTable(NamedTuple):
    """One table for a batch of folds. They share its plain columns, and each has its own statistics after those.

    A fold may split only its own columns, so it never sees a statistic of the labels that it holds out.
    """

    folds: Sequence[FoldTables]
    columns: tuple[Column, ...]
    places: list[list[int]]  # for each fold, where its columns are

    @classmethod
    def of(cls, folds: Sequence[FoldTables], columns: Sequence[tuple[Column, ...]]) -> Self:
        owned = [[(x, i if folds[i].data.varies_by_fold(x) else -1) for x in own] for i, own in enumerate(columns)]
        distinct = sorted(dict.fromkeys(itertools.chain(*owned)), key=operator.itemgetter(1))
        place = {column: i for i, column in enumerate(distinct)}
        return cls(folds, tuple(column for column, _ in distinct), [[place[x] for x in own] for own in owned])

    @property
    def feature_masks(self) -> np.ndarray:
        return np.array([np.isin(np.arange(len(self.columns)), places) for places in self.places])

    def table(self, whole: FoldTables) -> Encoded:
        """Compute the table for the training rows of `whole`, among which all rows of the folds must be."""
        table = np.full((len(whole.train), len(self.columns)), np.nan, np.float32)
        if shared := tuple(column for column in self.columns if not whole.data.varies_by_fold(column)):
            table[:, : len(shared)] = whole.training_table(shared)._values
        for fold, places in zip(self.folds, self.places):
            if own := [place for place in places if place >= len(shared)]:
                columns = tuple(self.columns[place] for place in own)
                table[np.ix_(np.searchsorted(whole.train, fold.held), own)] = fold.held_table(columns)._values
                table[np.ix_(np.searchsorted(whole.train, fold.train), own)] = fold.training_table(columns)._values
        return Encoded(table, dataclasses.replace(encoded_schema(self.columns, whole.data.schema), names=None))
