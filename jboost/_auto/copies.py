"""Finds rows that are copies of one another, as oversampling or a careless join leaves them.

A copy in training would give a held-out row's label away. But rows that are equal by chance must not be kept together,
because new rows will equal training rows just as often.
"""

from typing import Any

import numpy as np

from jboost._kernels.sparse import SparseRows

MAX_CHANCE = 0.01  # of so many equal rows, above which they are no copies
MAX_MEAN_REPEATS = 20  # A table whose rows recur more often has few distinct ones, and new rows will be among them.
MAX_DISAGREEMENT = 0.2  # between the labels of copies, as a share of that between the labels of any two rows


def find_copies(table: Any, labels: np.ndarray, present: np.ndarray, log_factors: Any = 0.0) -> np.ndarray | None:
    """Give each row the number of the first row that it is a copy of, or else its own. Return None without copies.

    `log_factors` is added to each row's log probability, where more is known than its columns show.
    """
    hashes = row_hashes(table)[present]
    _, first, kind, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    if len(counts) == len(present) or len(present) > MAX_MEAN_REPEATS * len(counts):
        return None
    is_unlikely = counts > 1
    others = counts[is_unlikely] - 1
    log_expected = np.log(len(present)) + _log_probabilities(table, present, present[first[is_unlikely]])
    log_expected += np.broadcast_to(log_factors, len(labels))[present[first[is_unlikely]]]
    # This is Chernoff's bound on the probability that a Poisson count is so large.
    log_chance = others * (1 + log_expected - np.log(others)) - np.exp(log_expected)
    is_unlikely[is_unlikely] = (np.log(others) > log_expected) & (log_chance < np.log(MAX_CHANCE))
    originals = np.arange(len(labels), dtype=np.int32)
    originals[present] = np.where(is_unlikely[kind], present[first[kind]], present)
    copies = np.flatnonzero(originals != np.arange(len(labels)))
    return originals if len(copies) and _labels_agree(labels, present, copies, originals[copies]) else None


def _labels_agree(labels: np.ndarray, present: np.ndarray, copies: np.ndarray, originals: np.ndarray) -> bool:
    """Tell copies from rows that are equal because columns depend on each other. Only those keep their labels."""
    hashes = row_hashes(labels.reshape(len(labels), -1))
    shares = np.unique(hashes[present], return_counts=True)[1] / len(present)
    return bool(np.mean(hashes[copies] != hashes[originals]) <= MAX_DISAGREEMENT * (1 - shares @ shares))


def _log_probabilities(table: Any, present: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Estimate how likely a new row is to equal each of some rows, if the columns were independent."""
    if isinstance(table, SparseRows):  # Absent entries are left out, which can only raise the estimate.
        owners, hashes = _stored_entries(table)
        _, kind, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        return np.bincount(owners, np.log(counts[kind] / table.shape[0]), table.shape[0])[rows]
    totals = np.zeros(len(rows))
    for column in table.T:
        known, own = np.sort(column[present]), column[rows]
        totals += np.log((known.searchsorted(own, "right") - known.searchsorted(own)) / len(present))
    return totals


def row_hashes(table: Any) -> np.ndarray:
    sums = np.zeros(table.shape[0], np.uint64)
    if isinstance(table, SparseRows):
        np.add.at(sums, *_stored_entries(table))
    else:
        for number, column in enumerate(table.T):
            sums += _cell_hashes(np.uint64(number), column)
    return sums


def _stored_entries(table: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the hash of each entry of a sparse table."""
    stored, owners = slice(table.starts[0], table.starts[-1]), np.arange(table.shape[0]).repeat(np.diff(table.starts))
    return owners, _cell_hashes(table.columns[stored].astype(np.uint64), table.values[stored])


def _cell_hashes(columns: Any, values: np.ndarray) -> np.ndarray:
    """Scramble each value and its column into 64 bits, with the constants of SplitMix64."""
    bits = (values.astype(np.float32) + np.float32(0)).view(np.uint32) | (columns + np.uint64(1)) << np.uint64(32)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits ^ bits >> np.uint64(31)
