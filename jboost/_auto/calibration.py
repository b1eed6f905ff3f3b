"""Shifts predicted quantiles so that they cover as many held-out labels as they should.

Trees fit a quantile to their own rows. New rows have larger errors, so unshifted intervals are too narrow for them.
"""

import dataclasses

import numpy as np

from jboost._auto.task import AutoTask
from jboost._model.model import Model
from jboost.objectives._quantile import QuantileError

PASSES = 5  # A row's quantiles are its sorted margins, so where margins cross, one shift moves several quantiles.


def quantile_shifts(task: AutoTask, rows: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Find what to add to each output, given the held-out margins of some rows. It is 0 for other objectives."""
    shifts = np.zeros(task.n_outputs, np.float32)
    if isinstance(task.objective, QuantileError):
        alphas = np.atleast_1d(task.objective.quantile_alpha).tolist()
        weights = None if task.weights is None else task.weights[rows].astype(np.float64)
        for _ in range(PASSES):
            residuals = task.labels[rows].reshape(-1, 1) - np.sort(margins.reshape(len(rows), -1) + shifts)
            shifts += [np.quantile(*pair, weights=weights, method="inverted_cdf") for pair in zip(residuals.T, alphas)]
    return shifts


def shifted(model: Model, shifts: np.ndarray) -> Model:
    """Add to the margins of a merged model through its first round, since a base margin replaces the intercept."""
    if not shifts.any():
        return model
    forest = model._forest
    assert forest.extents is not None
    nodes = forest.extents.nodes[0]  # [groups of outputs, parallel trees]
    added = np.zeros_like(forest.values)
    added[:, : nodes.sum()] = shifts.reshape(len(nodes), -1).T.repeat(nodes.sum(axis=1), axis=1) / nodes.shape[1]
    linear = forest.linear and forest.linear._replace(constant=forest.linear.constant + added)
    return dataclasses.replace(model, _forest=forest.replace(values=forest.values + added, linear=linear))
