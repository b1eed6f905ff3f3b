"""Lengthens data to one of a few sizes, so that tables of about the same length share a compiled program.

The extra rows are copies of the first, so they bring no new level, label or query, and they have weight 0.
"""

from typing import Any, NamedTuple

import numpy as np

from jboost._data.arrays import _as_numbers
from jboost._data.frames import as_frame

FIT_STEP, PREDICT_STEP = 1024, 256


class Padded(NamedTuple):
    """Named as the arguments of `fit`."""

    X: Any
    y: np.ndarray
    sample_weight: np.ndarray
    base_margin: np.ndarray | None
    qid: np.ndarray | None


def padded_rows(rows: int, least_step: int) -> np.ndarray:
    """The rows to take. There are at most eight sizes to an octave, and none lies in the next octave."""
    step = max(least_step, 2 ** max(rows.bit_length() - 4, 0))
    return np.pad(np.arange(rows, dtype=np.int32), (0, step - 1 - rows % step))


def pad(X: Any, y: Any, sample_weight: Any, base_margin: Any, qid: Any, prefix: str = "") -> Padded:
    """Works on the host where the data is there, as any operation in JAX would compile for each length."""
    rows = X.shape[0]
    picks, labels = padded_rows(rows, FIT_STEP), _numbers(y, rows, f"{prefix}y")
    if qid is not None:
        qid = _for_each_row(np.asarray(qid), rows, f"{prefix}qid")
        sample_weight = _weights_by_row(sample_weight, qid)
    weights = np.ones(rows) if sample_weight is None else _numbers(sample_weight, rows, f"{prefix}sample_weight")
    if weights.ndim != 1:
        raise ValueError(f"{prefix}sample_weight has shape {weights.shape}, but must have one weight for each row")
    weights = np.pad(weights, (0, len(picks) - rows))
    margins = take_margins(base_margin, rows, picks, f"{prefix}base_margin")
    return Padded(take_rows(X, picks), labels[picks], weights, margins, None if qid is None else qid[picks])


def take_rows(X: Any, picks: np.ndarray) -> Any:
    frame = as_frame(X, "X")
    return X[picks] if frame is None else frame[picks].to_native()


def take_margins(base_margin: Any, rows: int, picks: np.ndarray, name: str = "base_margin") -> np.ndarray | None:
    return None if base_margin is None else _numbers(base_margin, rows, name)[picks]


def _numbers(values: Any, rows: int, name: str) -> np.ndarray:
    return _for_each_row(np.asarray(_as_numbers(values, name)), rows, name)


def _weights_by_row(sample_weight: Any, qid: np.ndarray) -> Any:
    """Spreads a weight for each query, in ascending order of `qid`, over its rows."""
    if sample_weight is None or np.shape(sample_weight) == qid.shape:
        return sample_weight
    queries, numbers = np.unique(qid, return_inverse=True)
    if np.shape(sample_weight) != queries.shape:
        raise ValueError(
            f"sample_weight has shape {np.shape(sample_weight)}, but must have one weight for each of {len(queries)} "
            f"queries or for each of {len(qid)} rows"
        )
    return np.asarray(sample_weight)[numbers]


def _for_each_row(values: np.ndarray, rows: int, name: str) -> np.ndarray:
    if values.shape[:1] != (rows,):
        raise ValueError(f"{name} has shape {values.shape}, but there are {rows} rows")
    return values
