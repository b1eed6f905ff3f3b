"""Scores margins on the held-out rows, and weighs members by greedy selection (Caruana et al., 2004)."""

from collections.abc import Callable, Sequence

import numpy as np
from jax import Array

from jboost._auto.task import AutoTask
from jboost._base.settings import as_float32
from jboost._common.arrays import pad_axis
from jboost._distributed.layout import Layout
from jboost._kernels.backend import Backend, choose_backend
from jboost._programs.capacity import round_up
from jboost._programs.program import Program
from jboost._train.statistics.fold_tables import FoldTables
from jboost._train.targets import Targets, read_targets
from jboost.metrics import Metric
from jboost.objectives import Objective

PICKS = 20


class EnsembleSelection:
    """Scores and weighs the candidates by their margins for the held-out rows."""

    def __init__(self, task: AutoTask, splits: Sequence[FoldTables]) -> None:
        self.splits, self.task = splits, task
        self.rows, self.counts = np.unique(np.concatenate([split.held for split in splits]), return_counts=True)
        self.backend, self.functions = choose_backend("auto"), as_float32((task.metric, task.objective))
        held = task.as_set(None, self.rows)
        layout = Layout((len(self.rows),))
        self.targets = read_targets(task.objective, layout, held.y, held.sample_weight, None, held.qid)
        objective = self.functions[1]._as_now(*self.targets.shapes())
        self.functions = self.functions[0]._as_now(objective, [self.targets.shapes()]), objective
        if not (task.objective._is_users or task.metric._is_users):  # a user's function must see no padding
            self.targets = self.targets.padded(round_up(len(self.rows), minimum=2**12), self.backend)

    def pooled(self, by_split: Sequence[np.ndarray]) -> np.ndarray:
        """Join the folds' held-out margins in the order of `rows`. A row in several folds gets their mean."""
        sums = np.zeros((len(self.rows), *by_split[0].shape[1:]), np.float32)
        for split, margins in zip(self.splits, by_split):
            sums[np.searchsorted(self.rows, split.held)] += margins
        return (sums.T / self.counts.astype(np.float32)).T

    def score(self, margins: np.ndarray) -> float:
        padded = pad_axis(margins, len(self.targets.labels))
        return float(_score(padded, self.targets, *self.functions, backend=self.backend))

    def weights(self, margins: Sequence[np.ndarray], may_join: Callable[[set[int]], bool]) -> np.ndarray:
        """Weigh the members by picking, again and again, the one that helps the mean most. The best mean is kept."""
        sign = -1 if self.task.metric.maximize else 1
        picks, total, steps = np.zeros(len(margins)), np.zeros_like(margins[0]), []
        for count in range(1, PICKS + 1 if len(margins) > 1 else 2):
            losses = np.nan_to_num([sign * self.score((total + own) / count) for own in margins], nan=np.inf)
            picked = set(np.flatnonzero(picks).tolist())
            ranked = losses.argsort(kind="stable").tolist()
            picks[best := next(i for i in ranked if picked <= {i} or may_join(picked | {i}))] += 1
            total += margins[best]
            steps.append((losses[best], picks / count))
        return min(steps, key=lambda step: step[0])[1]


@Program
def _score(margins: Array, targets: Targets, metric: Metric, objective: Objective, *, backend: Backend) -> Array:
    return targets.bind_metric(metric, objective, backend)(margins)
