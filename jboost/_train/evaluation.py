"""Evaluation sets: scored in every round from cached margins, and watched for early stopping."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jboost import metrics
from jboost._data.arrays import by_row
from jboost._data.bins import Bins
from jboost._data.schema import Schema
from jboost._data.shards import shard_table
from jboost._data.tables import read_like
from jboost._errors import Report
from jboost._exact import exact_mean
from jboost._kernels import Backend
from jboost._model import Model
from jboost._params import Params
from jboost._predict.predict import with_start
from jboost._processes import Processes
from jboost._settings import value_of
from jboost._train.data import Targets, read_targets
from jboost._transforms import pytree, static
from jboost.objectives import Objective

Scores = dict[str, dict[str, Array]]  # by set and metric


@pytree
class EvalSet:
    """A set to score in every round, where a plain `(X, y)` is not enough. The fields are as for `fit`."""

    X: Any
    y: Any
    sample_weight: Any = None
    base_margin: Any = None
    qid: Any = None


@pytree
class Evaluation:
    """An evaluation set, read and checked."""

    table: Any  # or None for the training rows themselves, which differ only in their weights
    targets: Targets
    name: str = static()


def read_eval_sets(eval_set: Any, schema: Schema, objective: Objective, training: Targets) -> tuple[Evaluation, ...]:
    eval_set = () if eval_set is None else eval_set
    if isinstance(eval_set, EvalSet) or (
        isinstance(eval_set, tuple) and _is_pair(eval_set) and not _is_set(eval_set[0])
    ):
        eval_set = [eval_set]
    if not isinstance(eval_set, Mapping | list | tuple):
        raise TypeError(f"eval_set must be a list or a dict of (X, y) or EvalSet, but is a {type(eval_set).__name__}")
    named = eval_set if isinstance(eval_set, Mapping) else {f"validation_{i}": s for i, s in enumerate(eval_set)}
    Processes(training.layout.mesh).check_same(list(named), "evaluation sets")
    return tuple(_read(str(name), given, schema, objective, training) for name, given in named.items())


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _is_set(value: Any) -> bool:
    return isinstance(value, EvalSet | tuple)


def _read(name: str, given: Any, schema: Schema, objective: Objective, training: Targets) -> Evaluation:
    if not isinstance(given, EvalSet):
        if not _is_pair(given):
            raise TypeError(f"The evaluation set {name} must be (X, y) or an EvalSet, but is a {type(given).__name__}")
        given = EvalSet(*given)
    if isinstance(given.X, Bins):
        raise TypeError(f"The evaluation set {name} must hold feature values, not bins")
    table = read_like(given.X, schema, f"{name}'s X")
    layout = training.layout.with_rows(table.shape[0], own=training.layout.is_own(table))
    if not layout.rows:
        raise ValueError(f"The evaluation set {name} must have at least one row, but has none")
    targets = read_targets(objective, layout, given.y, given.sample_weight, given.base_margin, given.qid, f"{name}'s ")
    if targets.labels.shape[1:] != training.labels.shape[1:]:
        raise ValueError(
            f"{name}'s y has shape {targets.labels.shape}, but the training labels {training.labels.shape}"
        )
    for field in ("base_margin", "qid"):
        if getattr(training, field) is not None and getattr(targets, field) is None:
            raise ValueError(
                f"The training data has {field}, so {name} needs it too: jboost.EvalSet(X, y, {field}=...)"
            )
    return Evaluation(shard_table(table, layout, f"{name}'s X"), targets, name)


def metrics_of(params: Params, objective: Objective) -> list[metrics.Metric]:
    chosen = params.eval_metric or [objective.default_metric]
    found = [(metrics.get(metric) if isinstance(metric, str) else metric)._for(objective) for metric in chosen]
    labels = [metric.label for metric in found]
    if len(set(labels)) < len(labels):
        raise ValueError(f"eval_metric must hold metrics with different names, but holds {labels}")
    return found


def check_evaluations(params: Params, objective: Objective, sets: tuple[Evaluation, ...]) -> Report:
    if params.early_stopping_rounds and not sets:
        raise ValueError("early_stopping_rounds needs an eval_set to watch")
    report = Report()
    for evaluation in sets:
        targets, prefix = evaluation.targets, f"{evaluation.name}'s "
        report += targets.report(objective, prefix)
        for metric in metrics_of(params, objective):
            on_labels = metric._check_labels(targets.labels, targets.qid, f"{prefix}y")
            report += metric._report() + on_labels.by_number(targets.layout.number_at)
    return report


def make_scorer(
    params: Params, model: Model, sets: tuple[Evaluation, ...], backend: Backend
) -> Callable[[list[Array]], Scores]:
    """A function from what the trees add to each set's margins, to all scores."""
    objective = model.objective
    bound = [
        {m.label: s.targets.bind_metric(m, objective, backend) for m in metrics_of(params, objective)} for s in sets
    ]

    def score(all_sums: list[Array]) -> Scores:
        scores = {}
        for evaluation, functions, sums in zip(sets, bound, all_sums):
            margins = by_row(with_start(sums, model.intercept, evaluation.targets.base_margin))
            scores[evaluation.name] = {label: function(margins) for label, function in functions.items()}
        return scores

    return score


@pytree
class Watch:
    """Early stopping on the last metric of the last set."""

    best_score: Array  # NaN before the first
    rounds_left: Array  # int32: until patience runs out
    patience: Array  # int32, or 0 for no early stopping in this lane
    set_name: str = static()
    metric_label: str = static()
    maximize: bool = static()
    fold_axis: str | None = static(default=None)  # a `vmap` axis whose mean score counts
    best_sums: Array | None = None  # the state's sums in the best round, if they are wanted

    @classmethod
    def of(cls, params: Params, objective: Objective, sets: tuple[Evaluation, ...]) -> "Watch":
        metric, patience = metrics_of(params, objective)[-1], value_of(params.early_stopping_rounds or 0)
        return cls(
            jnp.float32(jnp.nan), jnp.maximum(patience, 1), patience, sets[-1].name, metric.label, metric.maximize
        )

    @classmethod
    def across_folds(
        cls, params: Params, objective: Objective, sets: tuple[Evaluation, ...], axis: str, sums: Array
    ) -> "Watch":
        """Finds the best round even without early stopping."""
        watch = cls.of(params, objective, sets)
        patience = jnp.where(watch.patience > 0, watch.patience, jnp.iinfo(jnp.int32).max)
        return dataclasses.replace(watch, patience=patience, rounds_left=patience, fold_axis=axis, best_sums=sums)

    def after(self, scores: Scores, sums: Array, live: Array) -> tuple["Watch", Array]:
        """The watch after a round, and whether that round is the best so far. NaN never is."""
        score = scores[self.set_name][self.metric_label]
        if self.fold_axis is not None:
            score = exact_mean(lax.all_gather(score, self.fold_axis))
        no_better = score <= self.best_score if self.maximize else score >= self.best_score
        best = live & ((~jnp.isnan(score) & ~no_better) | (self.patience == 0))
        watch = dataclasses.replace(
            self,
            best_score=jnp.where(best, score, self.best_score),
            rounds_left=jnp.where(best, jnp.maximum(self.patience, 1), self.rounds_left - live.astype(jnp.int32)),
            best_sums=None if self.best_sums is None else jnp.where(best, sums, self.best_sums),
        )
        return watch, best
