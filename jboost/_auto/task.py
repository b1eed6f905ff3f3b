"""The arguments of `auto_fit`, read and checked."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from jboost._auto.constraints import ColumnConstraints
from jboost._auto.copies import find_copies
from jboost._auto.texts import find_copies_with_texts, read_corpora, with_parts_of_texts
from jboost._base.columns import ColumnList, parse_monotone
from jboost._base.settings import Static, as_float32, setting
from jboost._columns.arithmetic import flushed
from jboost._columns.reading import Reading
from jboost._columns.schema import Schema
from jboost._columns.statistic import Levels
from jboost._columns.time_parts import TimeParts
from jboost._config.params import Params
from jboost._config.plan import metrics_of
from jboost._data.arrays import as_array, by_row, check_margins, check_weights, read_margins, without_absent
from jboost._data.binning.chunks import is_chunked
from jboost._data.labels.named_labels import packed, unpacked
from jboost._data.labels.queries import read_queries
from jboost._data.options import TableOptions
from jboost._data.tables import Encoded, open_table, read_table
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, enforce
from jboost._jax.host import fetch
from jboost._kernels.sparse import SparseRows
from jboost._tables.frames import Factor, as_frame, check_indexes, read_column
from jboost._tables.sparse import is_sparse
from jboost._tables.spelling import Category, as_category
from jboost._train.evaluation import EvalSet
from jboost._train.statistics.corpus import Corpus, TrainingTexts
from jboost._train.statistics.fold_tables import LabelledTable
from jboost._train.statistics.means import MIN_ROWS, statistic_targets
from jboost.metrics import Metric
from jboost.objectives import Objective
from jboost.objectives._quantile import OutputPerAlpha
from jboost.objectives._registry import current_name, objective_for_classes, task_of

MAX_INFERRED_CLASSES = 20  # Integer labels with more distinct values are taken for regression.
MIN_CLASS_ROWS = 5  # Integer labels that are rarer may be counts.
MAX_WEIGHT = 2.0**30  # over the typical one
MAX_CLASSES = 1000
LEVEL_CELLS, MAX_LEVELS, ROWS_A_LEVEL = 2**23, 4096, 3


class AutoOptions(TableOptions):
    """How `auto_fit` reads a table."""

    monotone_constraints: Any = setting(Static(parse_monotone))  # which keep an ordered categorical in order
    text_features: Any = setting(ColumnList())

    _takes_any_text = True

    @property
    def _text_features(self) -> Any:
        return self.text_features

    def _monotone_columns(self, schema: Schema) -> dict[int, int]:
        return Params(monotone_constraints=self.monotone_constraints)._monotone_columns(schema)


class AutoTask(NamedTuple):
    """The table, the labels and the goal of one call of `auto_fit`. Everything is on the host."""

    table: Any  # as it has been read, with the parts of its dates and texts. The texts' scores are missing.
    schema: Schema
    levels: Levels  # of the numeric columns whose values recur
    labels: np.ndarray
    targets: np.ndarray  # whose means are the statistics
    weights: np.ndarray | None  # typically 1, which the portfolio's penalties assume
    base_margin: np.ndarray | None  # [rows] or [rows, outputs]
    groups: np.ndarray | None  # int32
    originals: np.ndarray | None  # int32: the first row of which each is a copy, if there are copies and no groups
    objective: Objective
    metric: Metric
    classes: tuple[Category, ...] | None
    constraints: ColumnConstraints
    texts: TrainingTexts | None

    @property
    def present(self) -> np.ndarray:
        """The rows whose weight is not 0."""
        return np.arange(len(self.labels)) if self.weights is None else np.flatnonzero(self.weights)

    @property
    def units(self) -> np.ndarray | None:
        """A number for each row, which the rows that must stay in one fold share."""
        return self.originals if self.groups is None else self.groups

    @property
    def data(self) -> LabelledTable:
        return LabelledTable(
            self.table, self.schema, self.levels, self.targets, self.weights, self.units, texts=self.texts
        )

    @property
    def queries(self) -> np.ndarray | None:
        return self.groups if self.objective._task == "ranking" else None

    @property
    def predicts_spread(self) -> bool:
        """Whether the predictions say how far labels scatter, as distributions, quantiles and expectiles do."""
        return self.objective._task == "distribution" or isinstance(self.objective, OutputPerAlpha)

    @property
    def n_outputs(self) -> int:
        return self.objective.n_outputs(self.labels.shape)

    def as_set(self, table: Encoded | None, rows: np.ndarray) -> EvalSet:
        weights, margins, queries = (
            x if x is None else x[rows] for x in (self.weights, self.base_margin, self.queries)
        )
        if weights is not None and weights.mean() <= 0.5:  # The heavy rows are elsewhere, and no tree could split.
            weights = _around_one(weights)
        return EvalSet(table, unpacked(self.labels[rows], self.objective._label_fields), weights, margins, queries)


def read_task(
    X: Any,
    y: Any,
    objective: Any,
    sample_weight: Any,
    groups: Any,
    options: TableOptions,
    base_margin: Any = None,
    given: Params | None = None,
) -> AutoTask:
    """Read the arguments of `auto_fit`. The `given` parameters hold its metric and its constraints."""
    check_indexes(X=X, y=y, sample_weight=sample_weight, base_margin=base_margin, groups=groups)
    table, schema, corpora = _read_table(X, options, sample_weight)
    rows = table.shape[0]
    if groups is not None and np.shape(groups) != (rows,):
        raise ValueError(f"groups has shape {np.shape(groups)}, but must name a group for each of {rows} rows")
    groups, weights = fetch(read_queries(groups, sample_weight, rows))
    enforce(check_weights(weights), ())
    weights = None if weights is None else _around_one(weights)
    is_present = np.ones(rows, bool) if weights is None else weights > 0
    y, objective, classes = _read_labels(y, objective, is_present)
    num_class = len(classes) if classes and task_of(objective) == "multiclass" else None
    params = (given or Params()).replace(objective=objective, num_class=num_class)._for_labels(y)
    objective = params._objective()
    labels = np.asarray(packed(y, objective._label_fields, rows))
    enforce(_check_labels(as_float32(objective)._as_now(labels, weights, None), labels, weights), ())
    margins = fetch(read_margins(base_margin, rows, objective.n_outputs(labels.shape)))
    enforce(check_margins(margins), ())
    levels, targets, texts = _find_levels(table, schema), statistic_targets(objective, labels), None
    if corpora:
        originals, counted = find_copies_with_texts(table, corpora, labels, np.flatnonzero(is_present))
        table, schema, texts = with_parts_of_texts(table, schema, corpora, counted, targets.shape[1])
    else:
        originals = find_copies(table, labels, np.flatnonzero(is_present)) if groups is None else None
    return AutoTask(
        table=table,
        schema=schema,
        levels=levels,
        labels=labels,
        targets=targets,
        weights=weights,
        base_margin=None if margins is None else np.array(by_row(margins)),
        groups=groups,
        originals=originals if groups is None else None,
        objective=objective,
        metric=metrics_of(params, objective)[-1],
        classes=classes,
        constraints=ColumnConstraints.of(params, schema),
        texts=texts,
    )


def _around_one(weights: np.ndarray) -> np.ndarray:
    """Scale weights to a mean of 1, in which the heaviest hundredth count only as much as the next heaviest row."""
    positive = weights[weights > 0].astype(np.float64)
    typical = np.minimum(positive, np.quantile(positive, 0.99, method="lower")).mean()
    return (weights / max(typical, positive.max() / MAX_WEIGHT)).astype(np.float32)


@bounded_jit()
def _check_labels(objective: Objective, labels: Any, weights: Any) -> Report:
    """Before any fold does, which would name a row by its place in that fold."""
    return objective._check_labels(without_absent(labels, weights))


def _read_table(X: Any, options: TableOptions, sample_weight: Any) -> tuple[Any, Schema, dict[int, Corpus]]:
    if is_chunked(X):
        raise TypeError("auto_fit needs the whole table at once. Join the chunks, or pass them to fit.")
    given = open_table(X, "X")
    options = options if is_sparse(X) else options.replace(categorical_encoding="target")
    table, schema = read_table(given, options, sample_weight)
    table, corpora = fetch(table), read_corpora(given, schema)
    if isinstance(given, Encoded) or not (step := TimeParts.of(schema.times)).parts:
        return table, schema, corpora
    schema = schema.with_steps(step)
    return Reading.of(given, schema, values=table).run([step]), schema, corpora


def _find_levels(table: Any, schema: Schema) -> Levels:
    """Find, in a sample, the values that recur in numeric columns. They may stand for something, as a price does."""
    if isinstance(table, SparseRows):
        return {}
    sample, categorical = table[:: -(-table.size // LEVEL_CELLS)], schema.categorical
    numeric = ((i, flushed(sample[:, i])) for i in range(table.shape[1]) if i not in categorical)
    levels = {}
    for column, values in numeric:
        distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        recurring = distinct[counts >= MIN_ROWS]  # A rarer value has no statistic, and so takes its neighbour's.
        if len(recurring) >= 2 and len(distinct) <= min(MAX_LEVELS, len(sample) / ROWS_A_LEVEL):
            levels[column] = recurring
    return levels


def _read_labels(y: Any, objective: Any, is_present: np.ndarray) -> tuple[Any, Any, tuple[Category, ...] | None]:
    """Numbers the classes, if the task has any, and infers an objective that is None."""
    objective = current_name(objective) if isinstance(objective, str) else objective
    name = str(getattr(objective, "name", objective))
    column = _one_column(y)
    if column is None or not (objective is None or task_of(objective) in ("binary", "multiclass")):
        return y, objective or "reg:squarederror", None
    if isinstance(column, np.ndarray):
        if (numbered := _as_numbered(column, objective, name, is_present)) is not None:
            return y, *numbered
        column = read_column(column, "y", categorical=True)
    assert isinstance(column, Factor)
    return _number_classes(column, objective, name, is_present)


def _one_column(y: Any) -> np.ndarray | Factor | None:
    if y is None or isinstance(y, Mapping):
        return None
    source: Any = as_frame(y, "y")
    source = np.asarray(as_array(y, "y")) if source is None else source
    if source.shape[1:] == (1,):
        source = next(source.iter_columns()) if isinstance(source, nw.DataFrame) else source[:, 0]
    if len(source.shape) != 1:
        return None
    if isinstance(source, np.ndarray) and source.dtype == object:  # objects would be read as floats
        kinds = set(map(type, source))
        source = np.array(source.tolist()) if kinds in ({int}, {bool}) else source
    return read_column(source, "y")


def _as_numbered(labels: np.ndarray, objective: Any, name: str, is_present: np.ndarray) -> tuple[Any, Any] | None:
    """The objective and the classes, if numeric labels stay as they are."""
    distinct, counts = np.unique(labels[is_present] if len(labels) == len(is_present) else labels, return_counts=True)
    is_boolean = labels.dtype == bool
    if objective is None:
        is_whole = labels.dtype.kind in "iu" or is_boolean
        if is_whole:
            _check_not_ambiguous(distinct, counts)
        are_few = 2 <= len(distinct) <= MAX_INFERRED_CLASSES
        are_classes = (is_whole and are_few) or distinct.tolist() == [0, 1]
        return None if are_classes else ("reg:squarederror", None)
    if task_of(objective) == "binary":
        is_other_pair = len(distinct) == 2 and not np.isnan(distinct).any() and (distinct[0] < 0 or distinct[1] > 1)
        return None if is_other_pair else (objective, (False, True) if is_boolean else (0, 1))
    if count := getattr(objective, "num_class", None):
        return objective, tuple(range(count))
    if (distinct[0] == 0 or name == "multi:softmax") and 1 <= distinct[-1] < MAX_CLASSES:
        return objective, tuple(range(int(distinct[-1]) + 1))
    return None


def _check_not_ambiguous(distinct: np.ndarray, counts: np.ndarray) -> None:
    """Raise for integer labels that could as well be classes as counts."""
    are_common, (lowest, highest) = counts.min() >= MIN_CLASS_ROWS, map(int, distinct[[0, -1]])
    if 3 <= len(distinct) <= MAX_INFERRED_CLASSES and not are_common:
        found = f"only {len(distinct)} different integers, as classes do, but some in under five rows, as counts do"
    elif len(distinct) > MAX_INFERRED_CLASSES and are_common and lowest in (0, 1) and highest - lowest < len(distinct):
        found = f"every integer from {lowest} to {highest} in five rows or more, as both classes and counts may"
    else:
        return
    raise ValueError(
        f'y holds {found}. Pass objective="multi:softprob" for classification, or objective="reg:squarederror" for '
        "regression."
    )


def _number_classes(column: Factor, objective: Any, name: str, is_present: np.ndarray) -> tuple[Any, Any, Any]:
    if len(column.positions) != len(is_present):
        raise ValueError(f"y has shape {column.positions.shape}, but there are {len(is_present)} rows")
    values = [*map(as_category, column.values), None]
    used = {values[position] for position in np.unique(column.positions[is_present])}
    if None in used:
        row = (np.array([value is None for value in values])[column.positions] & is_present).argmax()
        raise ValueError(f"y must have a class for each row, but has none in row {row}")
    if len({isinstance(value, str) for value in used}) > 1:
        raise ValueError("y must hold strings or numbers, but mixes them")
    classes: tuple[Any, ...] = tuple(sorted(used))
    default = objective_for_classes(classes)
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {len(classes)} classes, but the most is {MAX_CLASSES}. For regression, pass "
            'objective="reg:squarederror".'
        )
    if task_of(objective) == "binary" and len(classes) > 2:
        raise ValueError(f"{name} needs two classes, but y has {len(classes)}. Use multi:softprob.")
    if name in ("multi:softmax", "binary:hinge") and classes != tuple(range(len(classes))):
        raise ValueError(
            f"{name} predicts a class's number, but the classes in y are not numbered from 0. Use multi:softprob or "
            "binary:logistic, and read the labels from model.report.classes."
        )
    numbers = {label: number for number, label in enumerate(classes)}
    labels = np.array([numbers.get(value, np.nan) for value in values], np.float32)[column.positions]
    return labels, objective or default, classes
