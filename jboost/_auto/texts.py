"""Prepares the columns of free text for `auto_fit`: it finds their vocabularies, and appends their parts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jboost._auto.copies import MAX_MEAN_REPEATS, find_copies, row_hashes
from jboost._columns.free_text import LENGTHS, FreeText
from jboost._columns.reading import Reading
from jboost._columns.schema import Schema
from jboost._tables.words import read_texts
from jboost._train.statistics.corpus import Corpus, TrainingTexts


def read_corpora(given: Any, schema: Schema) -> dict[int, Corpus]:
    """Find the terms in each column of free text of an open table."""
    reading = Reading(given, schema)
    return {column: Corpus.of(read_texts(reading.sources[column], schema.label(column))) for column in schema.texts}


def find_copies_with_texts(
    table: np.ndarray, corpora: Mapping[int, Corpus], labels: np.ndarray, present: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return what `find_copies` does, and the rows that count towards those which a word needs to be stored."""
    table, log_factors = table.copy(), np.zeros(len(labels))
    for column, corpus in corpora.items():
        table[:, column], own = corpus.positions, corpus.positions[present]
        # A sentence hardly recurs by chance, so the probability of its words takes the place of its share of the rows.
        log_shares = np.log(np.bincount(own)[own] / len(present))
        log_factors[present] += np.minimum(corpus.log_probabilities(present) - log_shares, 0)
    originals = find_copies(table, labels, present, log_factors)
    # Equal rows count once, since they may be one person's. Only very many that are no copies all count.
    hashes = row_hashes(np.column_stack([table, labels]))[present]
    _, first, kind, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    is_original = True if originals is None else originals[present] == present
    return originals, np.union1d(present[first], present[(counts[kind] > MAX_MEAN_REPEATS) & is_original])


def with_parts_of_texts(
    table: np.ndarray, schema: Schema, corpora: Mapping[int, Corpus], counted: np.ndarray, n_scores: int
) -> tuple[np.ndarray, Schema, TrainingTexts]:
    """Learn the vocabularies from the `counted` rows, and append the texts' parts. Each fold fills in the scores."""
    kept, vocabularies, blocks, score_columns = {}, {}, [table], {}
    for column, corpus in corpora.items():
        kept[column], vocabularies[column] = corpus.with_vocabulary(counted, n_scores)
        first = sum(block.shape[1] for block in blocks) + len(LENGTHS)
        score_columns[column] = range(first, first + n_scores)
        blocks.append(vocabularies[column].compute(kept[column].texts)[corpus.positions])
    table = np.hstack(blocks)
    table[:, np.concatenate(list(score_columns.values()))] = np.nan
    texts = TrainingTexts(kept, score_columns, np.isin(np.arange(len(table)), counted))
    return table, schema.with_steps(FreeText(vocabularies)), texts
