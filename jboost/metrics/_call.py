"""Calls a metric by itself, outside a fit.

A GPU scores millions of rows in the time of a few dozen Python calls, so arrays that are ready there take a short path.
"""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jax import Array, lax

from jboost._base.extensible import as_it_is_now
from jboost._base.settings import as_float32
from jboost._common.arrays import array_module
from jboost._data.arrays import as_floats, check_weights, read_labels, without_absent
from jboost._data.binning.placement import pad_rows
from jboost._data.labels.queries import read_queries
from jboost._distributed.entry import unguarded
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, enforce
from jboost._jax.host import is_eager_on_one_gpu, is_float32_on_a_gpu, is_on_devices, on_cpu, to_host_memory, wait_for
from jboost._kernels.backend import Backend, choose_backend
from jboost._programs.capacity import round_up
from jboost._programs.program import Program
from jboost._tables.frames import check_indexes

if TYPE_CHECKING:
    from jboost.metrics._base import Metric

MAX_PADDED_ROWS = 2**16


class RowInputs(NamedTuple):
    """The arrays that a metric, or the `gradients` of an objective, is called with."""

    preds: Any
    labels: Any
    weights: Any
    qid: Any


@unguarded
def call(metric: "Metric", inputs: RowInputs) -> Array:
    """Read and check the inputs, and score them."""
    if not (for_host := _are_ready_on_a_gpu(metric, *inputs)):
        check_indexes(**inputs._asdict())
        metric, inputs = as_float32(metric), _read(*inputs)
        if metric._is_users:
            metric = as_it_is_now(metric, lambda m, x: m._bind(x.labels, x.weights, x.qid, Backend())(x.preds), inputs)
    if for_host or is_eager_on_one_gpu((metric, inputs)):
        score = _score_for_host(metric, inputs)  # under a transformation it can be traced, even if no input is
        if is_on_devices(score) and not math.isnan(value := wait_for(score)):
            return on_cpu(value)
    backend = choose_backend("auto", metric, inputs)
    if array_module(inputs) is np and len(inputs.preds) <= MAX_PADDED_ROWS and not metric._is_users:
        inputs = _padded(*inputs, backend)
    score, report = _score(metric, inputs, backend=backend)
    return enforce(report, score)


def _are_ready_on_a_gpu(metric: "Metric", preds: Any, labels: Any, weights: Any, qid: Any) -> bool:
    """Return whether no input needs converting. The shapes are then checked only once, while `_score` is traced."""
    arrays = (preds, labels) if weights is None else (preds, labels, weights)
    is_plain = qid is None and not metric._structure.leaves and not metric._is_users
    return is_plain and all(map(is_float32_on_a_gpu, arrays))


def read_predictions(preds: Any) -> Array:
    """Read a user's predictions or margins, as float32 `[rows]` or `[rows, outputs]`."""
    if (preds := as_floats(preds, "preds")).ndim not in (1, 2) or not len(preds):
        raise ValueError(f"preds must be [rows] or [rows, outputs], and not empty, but has shape {preds.shape}")
    return preds


def _read(preds: Any, labels: Any, weights: Any, qid: Any) -> RowInputs:
    rows = len(preds := read_predictions(preds))
    preds, labels = read_labels(preds, rows, "preds"), read_labels(labels, rows, "labels")
    qid, weights = read_queries(qid, weights, rows)
    return RowInputs(preds, labels, weights, qid)


def _padded(preds: Any, labels: Any, weights: Any, qid: Any, backend: Backend) -> RowInputs:
    """Pad the inputs with rows of weight 0, so that folds and batches of about one length share a program."""
    n_rows, rows = len(preds), round_up(len(preds), minimum=2**10)
    preds, labels, qid = (pad_rows(x, rows, backend, repeat=True) for x in (preds, labels, qid))
    weights = pad_rows(np.ones(n_rows, np.float32) if weights is None else weights, rows, backend)
    return RowInputs(preds, labels, weights, qid)


@Program
def _score(metric: "Metric", inputs: RowInputs, *, backend: Backend) -> tuple[Array, Report]:
    preds, labels, weights, qid = _read(*inputs)
    metric = metric._for_shape(preds.shape)
    # Without the barrier, XLA would fold a constant, and round differently.
    metric, preds, labels, weights = lax.optimization_barrier((metric, preds, labels, weights))
    labels = without_absent(labels, weights)
    report = metric._report() + metric._check_labels(labels, qid, "labels") + check_weights(weights, "weights")
    return metric._bind(labels, weights, qid, backend)(preds), report


@bounded_jit()
def _score_for_host(metric: "Metric", inputs: RowInputs) -> Array:
    """Compute the score, or NaN if a check fails, so that one number is all that the host waits for."""
    score, report = _score(metric, inputs, backend=choose_backend("auto", inputs))
    return to_host_memory(enforce(report, score, "nan"))
