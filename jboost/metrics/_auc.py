"""Areas under ROC and precision-recall curves, for two classes, several classes, several labels and rankings."""

import math
from collections.abc import Callable
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array, lax

from jboost._base.extensible import require_labels
from jboost._base.settings import Count, Settings, setting
from jboost._data.arrays import by_output
from jboost._data.labels.query_lists import QueryLists, ratio
from jboost._jax.checks import Report
from jboost._jax.transforms import any_in_batch, with_64_bits
from jboost._kernels.backend import Backend
from jboost._kernels.curves import Ranked, StepCurve, areas, step_areas
from jboost._kernels.sort import descending_bits, sort_by_key, sort_segments
from jboost._numerics.exact import exact_mean, normalized, power_of_two, weighted_mean
from jboost._numerics.segments import Segments, changes, total_exponent
from jboost.metrics._base import BoundMetric, Metric
from jboost.metrics._ranking import mean_over_queries, unless_nan

FEWEST_ROWS = 3  # a shorter query does not count towards auc, as in XGBoost


class AreaUnderCurve(Metric):
    """The base class of the areas under a curve.

    Whether the task is binary, multiclass, multilabel or ranking follows from `qid` and the shapes. The result is NaN
    where there is no curve.
    """

    maximize = True
    _precision_recall: ClassVar[bool]
    _columns: int | None = setting(Count(1))  # the predictions' columns; with several, labels may be classes

    def _for_shape(self, preds: tuple[int, ...]) -> Self:
        return self.replace(_columns=math.prod(preds[1:]))

    def _for(self, objective: Settings) -> Self:
        return self.replace(_columns=getattr(objective, "num_class", None))

    def _check_labels(self, labels: Array, qid: Array | None, name: str) -> Report:
        valid, rule = (labels >= 0) & (labels <= 1), "in [0, 1]"
        if qid is not None and not self._precision_recall:
            valid, rule = jnp.isfinite(labels), "finite"
        elif qid is None and labels.ndim == 1 and (classes := self._columns or 1) > 1:
            valid = (labels >= 0) & (labels < classes) & (labels == jnp.floor(labels))
            rule = f"whole numbers from 0 to {classes - 1}"
        return require_labels(self.label, (valid, rule), labels, name)

    def _bind(self, labels: Array, weights: Array | None, qid: Array | None, backend: Backend) -> BoundMetric:
        labels, weights = lax.stop_gradient((labels, weights))
        if qid is None:
            column_areas = self._bind_columns(by_output(labels), weights, backend)
        else:
            self._check_one_label(labels.shape, " with qid")
            query_area = self._bind_queries(QueryLists.of(len(labels), qid, weights, backend), labels)

        def score(preds: Array) -> Array:
            preds = lax.stop_gradient(preds)
            if qid is None and labels.ndim == 1 and preds.ndim == 2:
                area = self._one_against_rest(preds, labels, weights, backend)
            else:
                self._check_shapes(preds.shape, labels.shape)
                area = exact_mean(column_areas(by_output(preds))) if qid is None else query_area(preds)
            return unless_nan(area, preds, weights)

        return score

    def _one_against_rest(self, preds: Array, labels: Array, weights: Array | None, backend: Backend) -> Array:
        """Average the areas of each class against all others. ROC areas are weighted by their classes' shares."""
        members = (labels[None] == jnp.arange(preds.shape[1], dtype=jnp.float32)[:, None]).astype(jnp.float32)
        by_class = self._bind_columns(members, weights, backend)(preds.T)
        if self._precision_recall:
            return exact_mean(by_class)
        shares = weighted_mean(members.T, weights)
        return exact_mean(by_class * shares) / exact_mean(shares)

    def _bind_columns(self, labels: Array, weights: Array | None, backend: Backend) -> Callable[[Array], Array]:
        """Return a function from scores to the area of each column. The scores and the labels are [columns, rows]."""
        classes = [labels, 1 - labels]
        if weights is not None:
            classes = [shares * normalized(weights)[None] for shares in classes]
        # Each class gets its own unit, so that neither is rounded away beside the other.
        exponents = [total_exponent(shares) for shares in classes]
        if weights is None:  # 1 - label has no bit below 2^-24, so any unit will do
            exponents[1] = jnp.full_like(exponents[0], labels.shape[1].bit_length())
        shifts = jnp.clip(59 - jnp.stack(exponents, axis=-1), -126, 127)
        pairs = jnp.stack(classes, axis=-1)

        def column_areas(scores: Array) -> Array:
            if weights is None:  # the labels travel with the keys, which spares a gather
                curves = Ranked(*sort_by_key(backend, descending_bits(scores), labels), None, shifts)
            else:
                keys, order = sort_by_key(backend, descending_bits(scores))
                moved = jnp.take_along_axis(pairs, order[..., None], axis=1, mode="promise_in_bounds")
                curves = Ranked(keys, moved[..., 0], moved[..., 1], shifts)
            return areas(backend, self._precision_recall, curves)

        return column_areas

    def _bind_queries(self, lists: QueryLists, labels: Array) -> BoundMetric:
        """Return a function from predictions to the mean of the queries' areas."""
        raise NotImplementedError


class RocArea(AreaUnderCurve):
    """The area under the ROC curve: the share of pairs with different labels that are in order. A tie counts half."""

    name = "auc"
    _precision_recall = False

    def _bind_queries(self, lists: QueryLists, labels: Array) -> BoundMetric:
        queries, labels = lists.queries, lists.by_place(labels)
        by_label = lists.best_first(labels)
        equals = queries.ties(labels[by_label])
        grades = queries.running_total(changes(equals.start).astype(jnp.int32)) - 1
        valid = (equals.size < queries.size) & (queries.size >= FEWEST_ROWS)
        size = queries.size.astype(jnp.float32)
        pairs = queries.total((queries.size - equals.size).astype(jnp.float32) / size) * size / 2

        def area(preds: Array) -> Array:
            keys = descending_bits(lists.by_place(preds))[by_label]

            # Each pair is counted at the highest bit where its grades differ: one sort for each bit, not each grade.
            def count_bit(carry: tuple[Array, Array]) -> tuple[Array, Array]:
                grades, wins = carry
                return grades >> 1, wins + _wins(lists.backend, keys, grades & 1, queries.ties(grades >> 1))

            start = grades, jnp.zeros_like(size)
            _, wins = lax.while_loop(lambda carry: any_in_batch(carry[0].any()), count_bit, start)
            return mean_over_queries(queries, ratio(wins, pairs), valid.astype(jnp.float32))

        return area


class PrecisionRecallArea(AreaUnderCurve):
    """The area under the interpolated precision-recall curve. It is not average precision."""

    name = "aucpr"
    _precision_recall = True

    def _bind_queries(self, lists: QueryLists, labels: Array) -> BoundMetric:
        labels, scale = lists.by_place(labels), power_of_two(30 + lax.clz(lists.queries.size))
        positives, negatives = labels * scale, (1 - labels) * scale
        valid = (lists.count(positives >= 1) > 0) & (lists.count(negatives >= 1) > 0)

        @with_64_bits
        def shares(curve: StepCurve) -> Array:
            return step_areas(True, curve, lists.queries).astype(jnp.float32)

        def area(preds: Array) -> Array:
            order = lists.best_first(scores := lists.by_place(preds))
            curve = StepCurve(descending_bits(scores[order]), positives[order], negatives[order], jnp.int32(0))
            return mean_over_queries(lists.queries, shares(curve), valid.astype(jnp.float32))

        return area


def _wins(backend: Backend, keys: Array, worse: Array, groups: Segments) -> Array:
    """Count the `worse` rows of its group that each other row outscores, in order of score. Ties count half."""
    order = sort_segments(backend, keys, groups.start)
    worse, ties = worse[order], groups.ties(keys[order])
    through = groups.running_total(worse)
    tied = through[ties.stop - 1] - (through - worse)[ties.start]
    below = through[groups.stop - 1] - through[ties.stop - 1]
    return jnp.where(worse == 0, below.astype(jnp.float32) + tied.astype(jnp.float32) / 2, 0)
