"""Learns the vocabulary of a column of free text. No label enters it, so all folds share it."""

import collections
import itertools
from typing import NamedTuple, Self

import numpy as np

from jboost._columns.free_text import Vocabulary
from jboost._tables.frames import Factor
from jboost._tables.words import TermLists
from jboost._train.statistics.means import MIN_ROWS

MAX_TERMS = 2**17
MAX_FLAGS = 64


class Corpus(NamedTuple):
    """A training column of free text. Each distinct text is listed once."""

    terms: tuple[str, ...]
    texts: TermLists
    positions: np.ndarray  # [rows]: each row's text

    @classmethod
    def of(cls, column: Factor) -> Self:
        """Find all terms of a column, numbered alike in whatever order a library has listed its texts."""
        places = {text: place for place, text in enumerate(sorted(set(column.values)))}
        numbers = collections.defaultdict[str, int](itertools.count().__next__)
        texts = TermLists.of(places, numbers.__getitem__)
        return cls(tuple(numbers), texts, np.array([places[text] for text in column.values])[column.positions])

    def count_rows(self, rows: np.ndarray) -> np.ndarray:
        """Count, for each term, those of some rows that hold it."""
        by_text = np.bincount(self.positions[rows], minlength=self.texts.n_texts)
        return np.bincount(self.texts.terms, by_text[self.texts.owners], len(self.terms))

    def log_probabilities(self, rows: np.ndarray) -> np.ndarray:
        """Estimate how likely a new text is to have the words of each of these rows, if words were independent."""
        log_shares = np.log(np.maximum(self.count_rows(rows), 1) / len(rows)) * self._are_words()
        by_text = np.bincount(self.texts.owners, log_shares[self.texts.terms], self.texts.n_texts)
        return by_text[self.positions[rows]]

    def with_vocabulary(self, rows: np.ndarray, n_scores: int) -> tuple["Corpus", Vocabulary]:
        """Keep the commonest terms of some rows, and return also their vocabulary, whose weights are still missing."""
        counts = self.count_rows(rows)
        kept = np.argsort(-counts, kind="stable")[: min((counts >= MIN_ROWS).sum(), MAX_TERMS)]
        flagged = np.flatnonzero(self._are_words()[kept])[:MAX_FLAGS]
        kept = np.r_[kept[flagged], np.delete(kept, flagged)]
        terms, idf = tuple(self.terms[term] for term in kept), np.float32(1 + np.log(len(rows) / counts[kept]))
        weights = np.full((len(terms), n_scores), np.nan, np.float32)
        corpus = Corpus(terms, self.texts.only(kept, len(self.terms)), self.positions)
        return corpus, Vocabulary(terms, len(flagged), np.asarray(idf), weights)

    def _are_words(self) -> np.ndarray:
        return np.array([" " not in term for term in self.terms], bool)


class TrainingTexts(NamedTuple):
    """What a fold needs to score the texts of a training table."""

    corpora: dict[int, Corpus]  # by column, with the terms of its vocabulary
    score_columns: dict[int, range]  # by column: where its scores lie among the table's parts
    is_counted: np.ndarray  # bool[rows]: whether a row counts towards those that a term needs. A copy does not.
