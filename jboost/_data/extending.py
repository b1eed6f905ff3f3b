"""Extends a model's schema by the new categories of a table on which its training goes on."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jboost._columns.categories import Categories
from jboost._columns.reading import Reading
from jboost._columns.schema import Schema
from jboost._data.knots import sample_columns, with_knots
from jboost._data.learning import declared_categories, distinct_values
from jboost._data.options import TableOptions
from jboost._data.precision import is_readable
from jboost._data.tables import Encoded, check_agreement
from jboost._tables.categories import check_category_count, code_factor, find_categories, in_order
from jboost._tables.frames import Factor
from jboost._tables.spelling import Category, index_of


def extended_schema(table: Any, schema: Schema, options: TableOptions) -> Schema:
    """Add an open table's new categories after the old ones, which keep their codes."""
    declared = declared_categories(options, schema).items()
    counted = {column: codes for column, codes in declared if codes and column in schema.categorical}
    schema = with_categories(schema, counted)
    check_agreement(options, schema, "the model was fitted")
    if isinstance(table, Encoded) or not is_readable(table):
        return schema
    schema.check_width(table, "X")
    samples = sample_columns(table, schema, options)
    for column in with_knots(schema, samples, options).knots.keys() - schema.knots.keys():
        raise ValueError(
            f"{schema.label(column)} has distinct values that become equal in float32, which is how init_model reads "
            "it. Fit a new model on this table, or subtract an offset in both fits."
        )
    extended = with_categories(schema, _values_by_column(table, schema))
    for column in counted:
        if outside := extended.categorical[column][len(counted[column]) :]:
            raise ValueError(
                f"{schema.label(column)} holds {outside[0]!r}, outside the codes that categorical_features gives it"
            )
    return extended


def with_categories(schema: Schema, values: Mapping[int, Iterable[Any]]) -> Schema:
    """Append those of the values to each column's categories that match none of them."""
    categorical = dict(schema.categorical)
    for column, given in values.items():
        label = schema.label(column)
        if schema.rules.source or schema.rules.frames_hold_codes:
            categorical[column] = _extended_as_imported(categorical[column], given, schema, label)
            continue
        found = find_categories(given, schema.missing, label)
        # New categories may differ in case alone, and then other spellings no longer match.
        while (index := index_of(categorical[column])) and (new := [x for x in found if index.find(x) is None]):
            categorical[column] += tuple(new)
            check_category_count(len(categorical[column]), label)
    return schema.with_steps(Categories(categorical))


def _extended_as_imported(known: tuple[Category, ...], given: Iterable[Any], schema: Schema, label: str) -> Any:
    """Extend a column's categories by the rules of XGBoost and LightGBM, so that every code keeps its meaning."""
    values = {x for x in given if isinstance(x, str) or (isinstance(x, int | float) and math.isfinite(x))}
    if schema.rules.holds_values(known) and not any(isinstance(x, str) for x in values):
        values = {int(x) for x in values if float(x) > -1 and x != schema.missing}
        if schema.rules.arrays_hold_codes:
            check_category_count(count := int(max(values, default=0)) + 1, label)
            values = set(range(count))
    known += in_order(values - set(known))
    check_category_count(len(known), label)
    return known


def _values_by_column(table: Any, schema: Schema) -> dict[int, list[Any]]:
    """List the distinct values in each categorical column that may become new categories."""
    # Where an array's codes stand for other values, a new code would stand for none.
    open_columns = [column for column, known in schema.categorical.items() if schema.rules.holds_values(known)]
    if not (reading := Reading.of(table, schema)).is_by_column or not schema.categorical:
        return distinct_values(table, open_columns, schema)
    if schema.rules.source:
        read: Any = schema.rules.read_columns(reading)
        factors = {column: read[column].values for column in schema.categorical if isinstance(read[column], Factor)}
        numeric = (column for column in open_columns if column not in factors)
        return {column: np.unique(read[column].astype(np.float64)).tolist() for column in numeric} | factors
    found = {}
    for column, categories in schema.categorical.items():
        factor = schema.step(Categories).factor(reading.sources[column], column, reading)
        code_factor(factor, categories, schema.missing, schema.label(column))  # refuses another kind of value
        found[column] = factor.values
    return found
