"""`categorical_encoding="target"`: the arguments of a fit, with target statistics in the place of categories."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jboost._base.combinations import STATISTICS, refuse_conflicts
from jboost._columns.encoder import Column, encoded_schema, sources_of
from jboost._columns.schema import Schema
from jboost._common.arrays import array_module
from jboost._config.params import Params, as_params
from jboost._data.arrays import check_weights
from jboost._data.binning.bins import Bins
from jboost._data.binning.chunks import is_chunked
from jboost._data.binning.sources import devices_for
from jboost._data.labels.named_labels import packed
from jboost._data.labels.queries import read_queries
from jboost._data.tables import Encoded, read_like, read_table
from jboost._distributed.layout import Layout
from jboost._distributed.processes import Processes
from jboost._jax.checks import enforce, require_concrete
from jboost._jax.host import fetch
from jboost._kernels.sparse import SparseRows
from jboost._model.model import Model
from jboost._tables.frames import check_indexes
from jboost._train.evaluation import check_watched, read_eval_sets, with_tables
from jboost._train.runner.members import Fold
from jboost._train.statistics.fold_tables import FoldTables, JointTable, LabelledTable
from jboost._train.statistics.means import MIN_ROWS, pair_statistics, statistic_targets, statistics_of
from jboost._train.targets import read_targets
from jboost._tree.constraints import Constraints

PAIRED_COLUMNS = 8
KEY = np.zeros(2, np.uint32)  # for the inner folds, since the fit's own key may be traced


class Encoding(NamedTuple):
    """The arguments of a fit, for trees that see target statistics in the place of categories."""

    params: Params
    X: Any
    eval_set: Any = None
    finish: Callable[[Model], Model] = lambda model: model  # gives the fitted trees their encoder
    feature_masks: np.ndarray | None = None  # for a batch of folds


def wants_statistics(params: Any) -> bool:
    given = params if isinstance(params, Mapping) else vars(params) if isinstance(params, Params) else {}
    return given.get("categorical_encoding") == "target"


def read_labelled(params: Params, X: Any, y: Any, sample_weight: Any, qid: Any, mesh: Any) -> tuple[LabelledTable, Any]:
    """Read a table and its labels onto the host, and return also those labels."""
    require_concrete(
        (X, y, sample_weight, qid),
        f"{STATISTICS} builds its tables on the host, so X, y, sample_weight and qid cannot be traced. Close over "
        "them. The parameters and the key may be traced.",
    )
    if isinstance(X, Bins) or is_chunked(X) or Processes(devices_for(X, mesh).mesh).several:
        refuse_conflicts(STATISTICS, "a table in parts")
    check_indexes(X=X, y=y, sample_weight=sample_weight, qid=qid)
    objective = params._objective()
    with jax.ensure_compile_time_eval():
        table, schema = read_table(X, params, sample_weight)
        if isinstance(table, SparseRows) and _encoded_columns(schema):
            refuse_conflicts(STATISTICS, "a sparse table")
        table, labels = fetch((table, packed(y, objective._label_fields, table.shape[0])))
        groups, weights = fetch(read_queries(qid, sample_weight, table.shape[0]))
        enforce(check_weights(weights), ())
    targets = statistic_targets(objective, np.asarray(labels))
    return LabelledTable(table, schema, {}, targets, weights, groups, MIN_ROWS if params._release >= 3 else 1), labels


def encode_for_fit(
    params: Any, X: Any, y: Any, sample_weight: Any, qid: Any, eval_set: Any, init_model: Any, mesh: Any
) -> Encoding:
    """Replace categories by statistics in the arguments of `fit`, if the parameters ask for that."""
    if not wants_statistics(params):
        return Encoding(params, X, eval_set)
    params = as_params(params)._for_labels(y)
    params._check_single()
    if init_model is not None:
        refuse_conflicts(STATISTICS, "init_model")
    data = read_labelled(params, X, y, sample_weight, qid, mesh)[0]
    if not _encoded_columns(schema := data.schema):
        return Encoding(params.replace(categorical_encoding=None), X, eval_set)
    whole = _all_rows(data)
    encoder = whole.encoder(columns := _choose_columns(params, whole))
    sets = with_tables(eval_set, lambda X, name: Encoded(read_like(X, schema, name), schema))
    inner = encoded_schema(columns, schema)
    if params.early_stopping_rounds and sets:  # once encoded, the training rows could not be recognized in a set
        objective = params._objective()
        given = read_targets(objective, Layout((len(data.table),)), y, sample_weight, None, qid)
        enforce(check_watched(read_eval_sets(sets, schema, objective, given), data.table, given), ())
    return Encoding(
        _for_columns(params, columns, schema),
        whole.training_table(columns),
        with_tables(sets, lambda X, _: Encoded(encoder(X._values, schema), inner)),
        lambda model: dataclasses.replace(model, _schema=schema, _encoder=jax.device_put(encoder)),
    )


def encode_for_folds(params: Params, X: Any, data: LabelledTable, folds: Fold) -> Encoding:
    """Give each fold of a cross-validation the statistics of its own training rows. `params` may be a grid."""
    if not _encoded_columns(data.schema):
        return Encoding(params.replace(categorical_encoding=None), X)
    require_concrete(folds, f"{STATISTICS} builds each fold's tables on the host, so the key or seed cannot be traced")
    tables = []
    for train, held in zip(np.asarray(folds.train), np.asarray(folds.held)):
        weights = train if data.weights is None else train * data.weights
        tables.append(FoldTables(data._replace(weights=weights), np.flatnonzero(train), np.flatnonzero(held), KEY))
    joint = JointTable.of(tables, [_choose_columns(params, fold) for fold in tables])
    params = _for_columns(params, joint.columns, data.schema)
    return Encoding(params, joint.table(_all_rows(data)), feature_masks=joint.feature_masks)


def _all_rows(data: LabelledTable) -> FoldTables:
    return FoldTables(data, np.arange(len(data.table)), np.arange(0), KEY)


def _encoded_columns(schema: Schema) -> list[int]:
    return [column for column, categories in schema.categorical.items() if len(categories) > 2]


def _choose_columns(params: Params, fold: FoldTables) -> tuple[Column, ...]:
    """List the columns for the trees. Each of the table's keeps its place, and counts and pairs follow.

    Pairs are made of the columns whose means vary most.
    """
    schema, n_targets = fold.data.schema, fold.data.targets.shape[1]
    own = {column: statistics_of((column,), n_targets) for column in _encoded_columns(schema)}

    def spread(column: int) -> float:
        return np.nan_to_num(fold.training_table(tuple(own[column][:n_targets]))._values).var(axis=0).sum()

    pairs = pair_statistics(sorted(own, key=spread, reverse=True)[:PAIRED_COLUMNS], schema, {}, n_targets)
    if (members := Constraints.of(params, schema, schema.n_features).members) is not None:
        pairs = [pair for pair in pairs if members[:, list(pair.sources)].all(axis=1).any()]
    in_place = (own[column][0] if column in own else column for column in range(schema.n_features))
    return (*in_place, *(statistic for statistics in own.values() for statistic in statistics[1:]), *pairs)


def _for_columns(params: Params, columns: tuple[Column, ...], schema: Schema) -> Params:
    """Rewrite the parameters for the trees' columns. What they say of a column holds for those that come from it."""
    (directions, members), weights = Constraints.of(params, schema, schema.n_features), params._feature_weights(schema)
    sources = [list(sources_of(column)) for column in columns]
    allowed = [] if members is None else list(members)
    groups = [[i for i, own in enumerate(sources) if group[own].all()] for group in allowed]
    if weights is not None:
        first, last = (weights[..., np.array([own[end] for own in sources])] for end in (0, -1))
        weights = array_module(weights).minimum(first, last)
    return params.replace(
        categorical_encoding=None,
        missing=None,
        sparse_absent=None,
        categorical_features=None,
        monotone_constraints=None if directions is None else tuple(int(directions[own[0]]) for own in sources),
        interaction_constraints=[group for group in groups if group] or None,
        feature_weights=weights,
    )
