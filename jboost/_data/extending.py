"""A model's schema, extended for a table that its training goes on with."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import narwhals as nw
import numpy as np

from jboost._data.by_column import aligned_columns, read_factor
from jboost._data.categories import check_category_count, code_factor, find_categories
from jboost._data.frames import Factor
from jboost._data.imported import are_codes, source_columns, with_new_categories
from jboost._data.knots import sample_columns, with_knots
from jboost._data.options import TableOptions
from jboost._data.schema import Schema
from jboost._data.spelling import index_of
from jboost._data.tables import Encoded, check_agreement, declared_categories, is_read_by_column
from jboost._jax.transforms import is_traced
from jboost._kernels.sparse import SparseRows


def extended_schema(table: Any, schema: Schema, options: TableOptions) -> Schema:
    """With an open table's new categories after the old ones, which keep their codes."""
    known = dict(schema.categorical)
    counted = {c: codes for c, codes in declared_categories(options, schema).items() if codes and c in known}
    schema = with_categories(schema, counted)
    check_agreement(options, schema, "the model was fitted")
    has_other_width = not isinstance(table, nw.DataFrame) and table.shape[1] != schema.n_features
    if isinstance(table, Encoded) or is_traced(table) or has_other_width:
        return schema
    samples = sample_columns(table, schema, options)
    for column in dict(with_knots(schema, samples, options).knots).keys() - dict(schema.knots):
        raise ValueError(
            f"{schema.label(column)} has distinct values that become equal in float32, which is how init_model reads "
            "it. Fit a new model on this table, or subtract an offset in both fits."
        )
    extended = with_categories(schema, _values_by_column(table, schema))
    for column in counted:
        if outside := dict(extended.categorical)[column][len(counted[column]) :]:
            raise ValueError(
                f"{schema.label(column)} holds {outside[0]!r}, outside the codes that categorical_features gives it"
            )
    return extended


def with_categories(schema: Schema, values: Mapping[int, Iterable[Any]]) -> Schema:
    categorical = dict(schema.categorical)
    for column, given in values.items():
        label = schema.label(column)
        if schema.source or schema.frames_hold_codes:
            categorical[column] = with_new_categories(categorical[column], given, schema, label)
            continue
        found = find_categories(given, schema.missing, label)
        # New categories may differ in case alone, and then other spellings no longer match.
        while (index := index_of(categorical[column])) and (new := [x for x in found if index.find(x) is None]):
            categorical[column] += tuple(new)
            check_category_count(len(categorical[column]), label)
    return dataclasses.replace(schema, categorical=tuple(categorical.items()))


def _values_by_column(table: Any, schema: Schema) -> dict[int, list[Any]]:
    if not schema.categorical:
        return {}
    if isinstance(table, nw.DataFrame) or is_read_by_column(table, schema):
        if schema.source:
            read = source_columns(table, schema, "X")
            return {
                column: own.values if isinstance(own, Factor) else np.unique(own.astype(np.float64)).tolist()
                for column, categories in schema.categorical
                if isinstance(own := read[column], Factor) or are_codes(categories, schema)
            }
        sources = aligned_columns(table, schema, "X") if isinstance(table, nw.DataFrame) else table.T
        found = {}
        for column, categories in schema.categorical:
            factor = read_factor(sources[column], schema, label := schema.label(column))
            code_factor(factor, categories, schema.missing, label)  # refuses another kind of value
            found[column] = factor.values
        return found
    # Where an array's codes stand for other values, a new code would stand for none.
    open_columns = [column for column, categories in schema.categorical if are_codes(categories, schema)]
    if not isinstance(table, SparseRows):
        with jax.ensure_compile_time_eval():
            return {column: np.unique(np.asarray(table[:, column])).tolist() for column in open_columns}
    columns, values = (np.asarray(x)[: np.asarray(table.starts)[-1]] for x in (table.columns, table.values))
    stored = {column: values[columns == column] for column in open_columns}
    return {
        column: np.unique(own).tolist() + [0] * (len(own) < table.shape[0] and schema.sparse_absent == "zero")
        for column, own in stored.items()
    }
