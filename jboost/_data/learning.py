"""Finds out what the columns of a training table hold, and so which column steps a model needs."""

from typing import Any

import jax
import narwhals as nw
import numpy as np

from jboost._base.columns import Mask, position_of
from jboost._columns.categories import Categories, OrderedCategories
from jboost._columns.free_text import NO_TERMS, FreeText
from jboost._columns.schema import Schema
from jboost._columns.times import Times
from jboost._columns.unused import Unused
from jboost._common.threads import map_table
from jboost._data.options import TableOptions
from jboost._data.precision import Samples, is_readable, sample_column
from jboost._data.reading import start_reading
from jboost._jax.host import fetch, on_host_if_cheap
from jboost._kernels.sparse import SparseRows
from jboost._tables import text
from jboost._tables.categories import check_category_count, code_factor, find_categories
from jboost._tables.frames import Factor, as_numbers, has_category_type, ordered_categories, read_column
from jboost._tables.names import xgboost_name
from jboost._tables.sparse import entries_by_column
from jboost._tables.spelling import as_category
from jboost._tables.times import find_time, read_seconds, time_column_of


def declared_categories(options: TableOptions, schema: Schema) -> dict[int, Any]:
    """Map the columns that `categorical_features` names to their codes, or to None unless it gives their number."""
    if isinstance(given := options.categorical_features, Mask):
        return dict.fromkeys(_masked_columns("categorical_features", given, schema))
    declared = {}
    for item in given or ():
        is_counted = isinstance(item, tuple) and not {str(item), xgboost_name(str(item))} & set(schema.names or ())
        named, count = item if is_counted else (str(item) if isinstance(item, tuple) else item, None)
        column = position_of("categorical_features", named, schema.n_features, schema.names)
        if count is not None and count < 1:
            raise ValueError(f"categorical_features must give at least 1 category, but gives {named!r} {count}")
        check_category_count(count or 0, schema.label(column), options._max_categories)
        declared[column] = None if count is None else tuple(range(count))
    return dict(sorted(declared.items()))


def _declared_texts(options: TableOptions, schema: Schema) -> list[int]:
    if isinstance(given := options._text_features, Mask):
        return _masked_columns("text_features", given, schema)
    named = (str(item) if isinstance(item, tuple) else item for item in given or ())
    return [position_of("text_features", column, schema.n_features, schema.names) for column in named]


def _masked_columns(parameter: str, mask: Mask, schema: Schema) -> list[int]:
    if len(mask.chosen) != schema.n_features:
        raise ValueError(f"{parameter} has {len(mask.chosen)} booleans, but X has {schema.n_features} features")
    return np.flatnonzero(mask.chosen).tolist()


def learn_array(table: Any, schema: Schema, declared: dict[int, Any]) -> tuple[Any, Schema]:
    """Read a training array or sparse table of numbers, whose only categorical columns are those `declared`."""
    unknown = [column for column, categories in declared.items() if categories is None]
    if unknown and not is_readable(table):
        raise ValueError(
            f"X is traced, so the categories of column {unknown[0]} cannot be found. Give their number, as in "
            f"categorical_features={{{unknown[0]}: 10}} for the codes 0 to 9, or use jboost.encode outside jit."
        )
    found = distinct_values(table, unknown, schema).items()
    categories = {column: find_categories(values, schema.missing, schema.label(column)) for column, values in found}
    schema = schema.with_steps(Categories(declared | categories))
    return start_reading(table, schema, unknown="undeclared" if any(declared.values()) else "missing").run(), schema


def distinct_values(table: Any, columns: list[int], schema: Schema) -> dict[int, list[Any]]:
    """List the distinct numbers in some columns of an array or a sparse table."""
    if not columns:
        return {}
    if not isinstance(table, SparseRows):
        with jax.ensure_compile_time_eval():
            block = np.asarray(on_host_if_cheap(table)[:, np.array(columns, np.int32)])
        return {column: np.unique(values).tolist() for column, values in zip(columns, block.T)}
    table, found = fetch(table), {}
    for column, entries in zip(columns, entries_by_column(table.columns[: table.starts[-1]], columns)):
        has_zeros = len(entries) < table.shape[0] and schema.numbers.sparse_absent == "zero"
        found[column] = np.unique(table.values[entries]).tolist() + [0] * has_zeros
    return found


def learn_columns(
    table: Any, schema: Schema, declared: dict[int, Any], options: TableOptions, is_whole: bool
) -> tuple[np.ndarray, Schema, Samples]:
    """Read a training frame or NumPy array a column at a time, and find the kind of each column.

    On its way it rounds the columns, as the steps that it finds will do later, and takes the samples for knots.
    """
    samples: Samples = {}
    is_frame, monotone = isinstance(table, nw.DataFrame), options._monotone_columns(schema)
    values, categorical, ordinal, times = np.empty(table.shape[::-1], np.float32), {}, {}, {}
    sources = list(table.iter_columns() if is_frame else table.T)
    texts, unused = _declared_texts(options, schema), list[int]()
    if both := declared.keys() & texts:
        raise ValueError(f"{schema.label(min(both))} is named in both text_features and categorical_features")

    def learn(position: int) -> None:
        source, label, is_declared = sources[position], schema.label(position), position in declared
        if position in texts:
            return
        time = None if is_declared else find_time(source)
        column: Any = None if time else read_column(source, label, is_declared)
        if isinstance(column, Factor) and not is_declared and not has_category_type(source):
            if options._release >= 3:
                time = time_column_of(text.sample_times(column, label))
            if is_frame and not time and (kind := _kind_of_text(column, label, options, is_whole)) != "categories":
                (texts if kind == "sentences" else unused).append(position)
                return
        if time:
            times[position] = time._replace(zone="UTC") if options._release < 3 and time.has_offset else time
            column = read_seconds(source, time.kind, label)
        if isinstance(column, Factor) and (is_frame or is_declared):
            if position in monotone and (order := ordered_categories(source)) is not None:
                categories = tuple(x for x in (as_category(x, schema.missing) for x in order) if x is not None)
                ordinal[position] = categories
            else:
                categories = _categories_of(column, declared.get(position), schema, label, options)
                categorical[position] = categories
            values[position] = code_factor(column, categories, schema.missing, label)
        else:
            numbers = as_numbers(column, label, "If it is categorical, name it in categorical_features.")
            schema.numbers.store(numbers, values[position])
            samples.update(sample_column(position, numbers, options))

    map_table(learn, range(len(sources)), values.size)
    values[unused + texts] = np.nan
    if both := monotone.keys() & texts:
        raise ValueError(f"{schema.label(min(both))} holds free text, which has no order for a monotone constraint")
    steps = Categories(categorical), OrderedCategories(ordinal), Times(times), Unused(dict.fromkeys(unused))
    return values.T, schema.with_steps(*steps, FreeText(dict.fromkeys(texts, NO_TERMS))), dict(sorted(samples.items()))


def _kind_of_text(column: Factor, label: str, options: TableOptions, is_whole: bool) -> str:
    """Tell whether a column holds "categories", "sentences" or "identifiers". Raise if the fit cannot take them."""
    text.refuse_numbers(column, label)
    count, rows = len(column.values), len(column.positions)
    if options._takes_any_text and text.holds_sentences(column):
        return "sentences"
    if not (is_whole and options._release >= 3 and text.is_mostly_distinct(count, rows)):
        return "categories"
    if not options._takes_any_text:
        raise text.free_text_error(label, count, rows, column.values[0])
    return "identifiers"


def _categories_of(column: Factor, counted: Any, schema: Schema, label: str, options: TableOptions) -> Any:
    """Find a column's categories. `counted` has the codes that `categorical_features` gives it, if it does."""
    categories = find_categories(column.values, schema.missing, label, options._max_categories)
    if counted and (outside := set(categories) - set(counted)):
        raise ValueError(
            f"{label} holds {min(outside, key=str)!r}, but categorical_features gives it the codes 0 to "
            f"{len(counted) - 1}"
        )
    return counted or categories
