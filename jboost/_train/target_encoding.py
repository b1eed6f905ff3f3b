"""`categorical_encoding="target"`: the arguments of a fit, with target statistics in the place of categories."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jboost._config.params import Params, as_params
from jboost._data.arrays import check_weights
from jboost._data.bins import Bins
from jboost._data.chunks import is_chunked
from jboost._data.frames import check_indexes
from jboost._data.named_labels import packed
from jboost._data.queries import read_queries
from jboost._data.schema import Schema
from jboost._data.sources import devices_for
from jboost._data.tables import Encoded, read_like, read_table
from jboost._distributed.layout import Layout
from jboost._distributed.processes import Processes
from jboost._jax.checks import enforce
from jboost._jax.host import fetch
from jboost._jax.transforms import array_module, is_traced
from jboost._kernels.sparse import SparseRows
from jboost._model.encoder import Column, Encoder, crosses_in, keys_of, sources_of, stacked_columns
from jboost._model.model import Model
from jboost._train.evaluation import check_watched, read_eval_sets, with_tables
from jboost._train.statistics import MIN_ROWS, Statistics, pair_statistics, statistic_targets, statistics_of
from jboost._train.targets import read_targets
from jboost._tree.constraints import Constraints

PAIRED_COLUMNS = 8
KEY = np.zeros(2, np.uint32)  # of the inner folds. The fit's own may be traced.
SETTING = 'categorical_encoding="target"'


class Encoding(NamedTuple):
    params: Params
    X: Any
    eval_set: Any
    finish: Callable[[Model], Model] = lambda model: model  # gives the fitted trees their encoder


def _wants_statistics(params: Any) -> bool:
    given = params if isinstance(params, Mapping) else vars(params) if isinstance(params, Params) else {}
    return given.get("categorical_encoding") == "target"


def encode_targets(
    params: Any, X: Any, y: Any, sample_weight: Any, qid: Any, eval_set: Any, init_model: Any, mesh: Any
) -> Encoding:
    """Leaves the arguments as they are unless the parameters ask for statistics."""
    if not _wants_statistics(params):
        return Encoding(params, X, eval_set)
    params = as_params(params)._for_labels(y)
    params._check_single()
    _check_supported(X, (y, sample_weight, qid), init_model, mesh)
    check_indexes(X=X, y=y, sample_weight=sample_weight, qid=qid)
    objective, native = params._objective(), params.replace(categorical_encoding=None)
    with jax.ensure_compile_time_eval():
        table, schema = read_table(X, params, sample_weight)
        if not (encoded := [column for column, categories in schema.categorical if len(categories) > 2]):
            return Encoding(native, X, eval_set)
        if isinstance(table, SparseRows):
            raise TypeError(f"{SETTING} needs a dense table or a data frame, but X is sparse")
        table, labels = fetch((table, packed(y, objective._label_fields, len(table))))
        groups, weights = fetch(read_queries(qid, sample_weight, len(table)))
        enforce(check_weights(weights), ())
    targets = statistic_targets(objective, np.asarray(labels))
    of_keys = Statistics(targets, weights, groups, KEY, MIN_ROWS if params._release >= 3 else 1)
    statistics = functools.cache(lambda sources: of_keys(keys_of(table, schema, {}, sources)))
    constraints = Constraints.of(params, schema, schema.n_features)
    columns = _columns(encoded, schema, statistics, targets.shape[1], constraints)
    encoder = Encoder(tuple(statistics(sources)[0] for sources in crosses_in(columns)), {}, columns)
    own = stacked_columns(table, columns, {sources: statistics(sources)[1] for sources in crosses_in(columns)})
    inner = encoder.schema(schema)
    sets = with_tables(eval_set, lambda X, name: Encoded(read_like(X, schema, name), schema))
    if params.early_stopping_rounds and sets:
        given = read_targets(objective, Layout((len(table),)), y, sample_weight, None, qid)
        if not is_traced(report := check_watched(read_eval_sets(sets, schema, objective, given), table, given)):
            enforce(report, ())
    return Encoding(
        _for_columns(native, columns, schema, constraints),
        Encoded(own, inner),
        with_tables(sets, lambda X, _: Encoded(encoder(X._values, schema), inner)),
        lambda model: dataclasses.replace(model, _schema=schema, _encoder=jax.device_put(encoder)),
    )


def _check_supported(X: Any, by_row: Any, init_model: Any, mesh: Any) -> None:
    if is_traced((X, by_row)):
        raise TypeError(
            f"{SETTING} builds its tables on the host, so X, y, sample_weight and qid cannot be traced. Close over "
            "them. The parameters and the key may be traced."
        )
    if isinstance(X, Bins) or is_chunked(X) or Processes(devices_for(X, mesh).mesh).several:
        raise TypeError(f"{SETTING} needs the whole table at once, so it takes no bins, chunks or other processes")
    if init_model is not None:
        raise ValueError(f"{SETTING} cannot go on from init_model, whose trees split on other columns")


def _columns(
    encoded: list[int], schema: Schema, statistics: Callable[..., Any], n_targets: int, constraints: Constraints
) -> tuple[Column, ...]:
    """Each column keeps its place, so that constraints by position hold. Pairs are of those whose means vary most."""
    own = {column: statistics_of((column,), n_targets) for column in encoded}
    ranked = sorted(encoded, key=lambda column: -np.nan_to_num(statistics((column,))[1][:, :-1]).var(axis=0).sum())
    pairs = pair_statistics(ranked[:PAIRED_COLUMNS], schema, {}, n_targets)
    if (members := constraints.members) is not None:
        pairs = [pair for pair in pairs if members[:, list(pair.sources)].all(axis=1).any()]
    in_place = (own[column][0] if column in own else column for column in range(schema.n_features))
    return (*in_place, *(statistic for column in encoded for statistic in own[column][1:]), *pairs)


def _for_columns(params: Params, columns: tuple[Column, ...], schema: Schema, constraints: Constraints) -> Params:
    """What the parameters say of a column holds for those that come from it."""
    (directions, members), weights = constraints, params._feature_weights(schema)
    sources = [list(sources_of(column)) for column in columns]
    groups = [
        [i for i, own in enumerate(sources) if group[own].all()] for group in (() if members is None else members)
    ]
    if weights is not None:
        weights = array_module(weights).minimum(*(weights[np.array([own[end] for own in sources])] for end in (0, -1)))
    return params.replace(
        missing=None,
        sparse_absent=None,
        categorical_features=None,
        monotone_constraints=None if directions is None else tuple(directions.tolist()),
        interaction_constraints=[group for group in groups if group] or None,
        feature_weights=weights,
    )
