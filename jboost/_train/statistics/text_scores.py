"""Scores free text by ridge regression of the labels on its terms, out of fold as the target statistics are."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jboost._columns.free_text import Vocabulary
from jboost._train.statistics.corpus import Corpus
from jboost._train.statistics.means import MIN_ROWS, Statistics

PENALTY = 1.5  # for rows of length 1 and a mean weight of 1
MAX_STEPS, TOLERANCE = 40, 0.01  # of the solver. The tolerance is a share of the first residual.


class TextScores(NamedTuple):
    """What one fold has learned from one column of text."""

    vocabulary: Vocabulary  # with the weights for new rows
    by_row: np.ndarray  # float32[rows of the whole table, targets]


def score_texts(
    corpus: Corpus, vocabulary: Vocabulary, train: np.ndarray, is_counted: np.ndarray, statistics: Statistics
) -> TextScores:
    """Learn from the `train` rows, whose targets, weights and inner folds `statistics` has.

    A training row's scores come from the other inner folds. All other rows get the mean of those models, as new rows
    do. Only rows that `is_counted` marks count towards the rows that a term needs to have a weight.
    """
    from scipy import sparse  # which is slow to import

    texts, shape = corpus.texts, (corpus.texts.n_texts, len(vocabulary.terms))
    matrix = sparse.csr_array((vocabulary.tf_idf(texts), texts.terms, texts.starts), shape)
    is_common = corpus.count_rows(train[is_counted[train]]) >= MIN_ROWS
    positions, own, total = corpus.positions[train], np.zeros(statistics.targets.shape), 0.0
    for fold in (folds := np.unique(statistics.fold)):
        is_held = statistics.fold == fold
        weights = ~is_held * (1.0 if statistics.weights is None else statistics.weights)
        if weights.any():
            fitted = _ridge(matrix, positions, statistics.targets, weights, is_common)
            own[is_held], total = matrix[positions[is_held]] @ fitted, total + fitted
    mean = np.broadcast_to(total / len(folds), vocabulary.weights.shape).astype(np.float32)
    by_row = (matrix @ mean).astype(np.float32)[corpus.positions]
    by_row[train] = own
    return TextScores(dataclasses.replace(vocabulary, weights=mean), by_row)


def _ridge(matrix: Any, positions: np.ndarray, targets: np.ndarray, weights: np.ndarray, is_used: np.ndarray) -> Any:
    """Fit the rows' targets, less their means, on some columns of `matrix[positions]`. Return [terms, targets]."""
    centred = targets - np.average(targets, axis=0, weights=weights)
    # Rows with one text enter as one row, with the sum of their weights.
    totals, *sums = (np.bincount(positions, weights * x, matrix.shape[0]) for x in (1, *centred.T))
    used = np.flatnonzero(totals)
    matrix, totals, mask = matrix[used], totals[used, None], is_used[:, None]

    def normal_matrix_times(vectors: np.ndarray) -> np.ndarray:
        return mask * (matrix.T @ (totals * (matrix @ vectors))) + PENALTY * vectors

    return _conjugate_gradients(normal_matrix_times, mask * (matrix.T @ np.stack(sums, axis=1)[used]))


def _conjugate_gradients(multiply: Any, wanted: np.ndarray) -> np.ndarray:
    """Solve `multiply(x) = wanted` for each column. SciPy's solver sums by BLAS, whose bits vary with the cores."""
    solution, residual, direction = np.zeros_like(wanted), wanted, wanted
    first = squares = np.square(residual).sum(axis=0)
    for _ in range(MAX_STEPS):
        if not (is_open := squares > TOLERANCE**2 * first).any():
            break
        product = multiply(direction)
        step = is_open * squares / np.where(is_open, (direction * product).sum(axis=0), 1)
        solution, residual = solution + step * direction, residual - step * product
        previous, squares = squares, np.square(residual).sum(axis=0)
        direction = residual + is_open * squares / np.where(is_open, previous, 1) * direction
    return solution
