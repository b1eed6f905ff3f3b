"""Turns a user's table into an array of float32, and remembers how."""

import dataclasses
from typing import Any, Literal

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
from jax import Array

from jboost._base.columns import Mask, position_of, xgboost_name
from jboost._base.pickling import Versioned, public_in, restored_arrays
from jboost._common.arrays import array_module, static
from jboost._common.errors import check_choice
from jboost._data.arrays import as_array, as_floats, in_own_precision, to_float32
from jboost._data.by_column import aligned_columns, as_plain_array, code_columns, learn_columns, names_of, read_numbers
from jboost._data.categories import (
    check_category_count,
    code_array,
    code_entries,
    find_categories,
    refuse_new_codes,
)
from jboost._data.frames import as_frame
from jboost._data.imported import keep_sides, source_array, without_zeros
from jboost._data.knots import apply_knots, columns_of, sample_columns, with_knots
from jboost._data.options import TableOptions
from jboost._data.precision import Samples
from jboost._data.records import as_rows, is_records
from jboost._data.schema import Category, Schema
from jboost._data.sparse_input import as_float32_rows, is_sparse, open_sparse, take_rows
from jboost._data.times import time_parts
from jboost._distributed.entry import unguarded
from jboost._distributed.layout import MAX_ROWS
from jboost._jax.checks import enforce, require
from jboost._jax.host import as_numpy_if_known, committed_device, on_host_if_cheap
from jboost._jax.transforms import is_eager, is_traced, pytree
from jboost._kernels.sparse import SparseRows

UnknownCategories = Literal["missing", "error"]

OUTSIDE_CODES = "outside the codes that categorical_features gives its column"


@public_in("jboost")
@pytree
class Encoded(Versioned):
    """A table as a pytree of numbers, from `encode`. It goes wherever `X` does, and `table[rows]` picks rows.

    Examples:
        >>> table = jboost.encode(np.zeros((10, 3)))
        >>> table[:4].shape
        (4, 3)
    """

    _values: Any  # as `read_table` returns them
    _schema: Schema = static()

    @property
    def shape(self) -> tuple[int, ...]:
        """Rows and features."""
        *rows, columns = self._values.shape
        return (*rows, columns - len(self._schema.time_parts))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "Encoded":
        if isinstance(rows, tuple) or (not isinstance(rows, slice) and np.ndim(rows) != 1):
            raise TypeError(f"An encoded table takes a slice, a mask or an array of row numbers, but got {rows!r}")
        if isinstance(self._values, SparseRows):
            return Encoded(_on_device(as_float32_rows(take_rows(self._values, rows))), self._schema)
        if is_eager(self, rows) and isinstance(values := on_host_if_cheap(self._values), np.ndarray):
            picked = np.array(values[rows if isinstance(rows, slice) else np.asarray(rows)])
            return Encoded(jax.device_put(picked, committed_device(self)), self._schema)
        return Encoded(self._values[rows if isinstance(rows, slice) else jnp.asarray(rows)], self._schema)

    def _state(self) -> dict[str, Any]:
        values = self._values
        if isinstance(values, SparseRows):
            values = {name: getattr(values, name) for name in ("starts", "columns", "values", "absent")}
        return {"values": as_numpy_if_known(values), "features": self._schema.state()}

    def _restore(self, state: dict[str, Any]) -> None:
        values = restored_arrays(state["values"])
        vars(self).update(
            _values=SparseRows(**values) if isinstance(values, dict) else values,
            _schema=Schema.restored(state["features"]),
        )

    def __repr__(self) -> str:
        return f"Encoded({self._schema.n_features} features, {len(self._schema.categorical)} categorical)"


@unguarded
def encode(
    X: Any,
    like: Any = None,
    *,
    categorical_features: Any = None,
    missing: float = float("nan"),
    sparse_absent: str = "zero",
    unknown_categories: UnknownCategories = "missing",
) -> Encoded:
    """Reads a table once, so that it can be an argument of a function under `jit` or `vmap`.

    Args:
        X: Anything that `fit` takes as a table.
        like: A model, bins or another encoded table, whose column order and categories `X` is to follow.
        categorical_features: As in `Params`. This and the next two come from `like`, if that is given.
        missing: As in `Params`.
        sparse_absent: As in `Params`.
        unknown_categories: Whether a category that `like` does not have counts as "missing", or is an "error".

    Returns:
        The table, `[rows, features]`, with codes in the place of categories.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> model = jboost.fit(stump, X, y)
        >>> jax.jit(jboost.predict)(model, jboost.encode([[6.0]], like=model)).tolist()
        [4.0]
    """
    options = TableOptions(categorical_features=categorical_features, missing=missing, sparse_absent=sparse_absent)
    check_choice("unknown_categories", unknown_categories, ("missing", "error"))
    if like is None:
        values, schema = read_table(X, options)
        return Encoded(_on_device(values), schema)
    like = like._fitted_model() if hasattr(like, "_fitted_model") else like
    if not hasattr(like, "_schema"):
        raise TypeError(f"like must be a model, bins or an encoded table, but is a {type(like).__name__}")
    check_agreement(options, like._schema, "like was made")
    return Encoded(_on_device(read_like(X, like._schema, "X", unknown_categories)), like._schema)


def _on_device(values: Any) -> Any:
    """What was on the host is copied, since its owner may change it."""
    return jax.tree.map(lambda x: x if isinstance(x, Array) else jax.device_put(np.array(x, order="C")), values)


def read_table(X: Any, options: TableOptions, sample_weight: Any = None) -> tuple[Any, Schema]:
    """A training table as float32[rows, features] or `SparseRows`, with codes for categories and NaN for missing."""
    table = open_table(X, "X")
    values, schema, samples = learn_table(table, options)
    if isinstance(table, Encoded):
        return values, schema
    with in_own_precision(table):
        if samples and (present := present_rows(sample_weight, table.shape[0], options)) is not None:
            samples = sample_columns(table, schema, options, present)
        schema = with_knots(schema, samples, options)
        return apply_knots(values, table, schema, "X") if schema.knots else values, schema


def present_rows(sample_weight: Any, rows: int, options: TableOptions) -> np.ndarray | None:
    """A mask of the rows whose weight is not 0. It is None if all are, or if the weights cannot be read now."""
    is_readable = not is_traced(sample_weight) and getattr(sample_weight, "is_fully_addressable", True)
    if sample_weight is None or not is_readable or options._release < 3:
        return None
    with jax.ensure_compile_time_eval():
        present = np.asarray(as_floats(sample_weight, "sample_weight")) > 0
    return present if present.shape == (rows,) and present.any() and not present.all() else None


def learn_table(table: Any, options: TableOptions, is_whole: bool = True) -> tuple[Any, Schema, Samples]:
    """Read an open table, or a chunk of one, as `read_table` does. In the place of knots, give the samples for them."""
    if 0 in table.shape:
        raise ValueError(f"X must have at least one row and one column, but has shape {table.shape}")
    if isinstance(table, Encoded):
        check_agreement(options, table._schema, "X was encoded")
        for column, categories in (schema := table._schema).categorical:
            check_category_count(len(categories), schema.label(column), options._max_categories)
        values = table._values[:, : schema.n_features] if schema.time_parts else table._values
        return values, dataclasses.replace(schema, time_parts=()), {}
    schema = Schema(table.shape[1], options.missing, names_of(table, "X"), sparse_absent=options.sparse_absent)
    declared = declared_categories(options, schema)
    if isinstance(table, nw.DataFrame) or (isinstance(table, np.ndarray) and (declared or _holds_objects(table))):
        return learn_columns(table, schema, declared, options, is_whole)
    with in_own_precision(table):
        if isinstance(table, SparseRows):
            values, schema = _learn_sparse(table, dataclasses.replace(schema, was_sparse=True), declared)
        else:
            values, schema = _learn_array(table, schema, declared)
        return values, schema, sample_columns(table, schema, options)


def read_like(X: Any, schema: Schema, name: str = "X", unknown_categories: UnknownCategories = "missing") -> Any:
    """Another table, read as the training table was. A category that it did not have is missing, or -1 to go left."""
    check_choice("unknown_categories", unknown_categories, ("missing", "error"))
    table = as_rows(X, schema, name) if is_records(X) else open_table(as_plain_array(X, schema), name)
    refuse = unknown_categories == "error" and bool(schema.categorical or schema.ordinal)
    if not isinstance(table, nw.DataFrame) and table.shape[1] != schema.n_features:
        raise ValueError(f"{name} has {table.shape[1]} features, but the model was fitted on {schema.n_features}")
    if isinstance(table, Encoded):
        if not table._schema.reads_as(schema):
            raise ValueError(
                f"{name} was encoded with other columns, categories or settings. Use encode(X, like=model)."
            )
        if refuse:
            raise TypeError(f"{name} is encoded, and so has no unknown categories left. Give encode that keyword.")
        return table._values
    with in_own_precision(table):
        table = source_array(table, schema, name, refuse, is_records(X)) if schema.source else table
        if isinstance(table, nw.DataFrame):
            values = code_columns(aligned_columns(table, schema, name), schema, name, refuse)
        elif is_read_by_column(table, schema):
            values = code_columns(list(table.T), schema, name, refuse)
        elif schema.times:
            raise TypeError(
                f"{schema.label(schema.times[0].column, name)} held dates or times in training, which this array "
                "cannot. Pass a data frame, through jboost.encode(X, like=model) if it is for use under jit."
            )
        elif schema.ordinal and not schema.source:
            raise TypeError(
                f"{schema.label(schema.ordinal[0][0], name)} held ordered categories in training. Pass a data frame, "
                "through jboost.encode(X, like=model) if it is for use under jit."
            )
        elif refuse:
            values = _code_numbers(table, dataclasses.replace(schema, unseen_goes_left=True), name)
            values = refuse_new_codes(values, schema, name)
        else:
            values = _code_numbers(table, schema, name)
        values = apply_knots(values, table, schema, name) if schema.knots and schema.source != "lightgbm" else values
        values = keep_sides(values, table, schema, name) if schema.exact_thresholds else values
        values = with_time_parts(values, table, schema, name) if schema.time_parts else values
        return without_zeros(values, table if schema.source else values, schema) if schema.zero_is_missing else values


def with_time_parts(read: np.ndarray, given: Any, schema: Schema, name: str = "X") -> np.ndarray:
    sources = columns_of(given, schema, name)
    seconds = {column: read_numbers(sources[column], schema, column, name) for column, _, _ in schema.times}
    return np.concatenate([read, time_parts(seconds, schema)], axis=1)


def is_read_by_column(table: Any, schema: Schema) -> bool:
    needs_values = schema.times or schema.ordinal or (schema.categorical and not schema.arrays_hold_codes)
    return isinstance(table, np.ndarray) and (_holds_objects(table) or bool(needs_values and not schema.source))


def _code_numbers(table: Any, schema: Schema, name: str) -> Any:
    if isinstance(table, SparseRows):
        as_given = schema.missing is None and not schema.categorical and schema.sparse_absent == "zero"
        return as_float32_rows(table if as_given else code_entries(table, schema, name))
    if schema.missing is None and not schema.categorical:
        return to_float32(table)
    return code_array(table, schema, name)


def check_agreement(options: TableOptions, schema: Schema, origin: str) -> None:
    """Raises if the parameters ask for a reading of a table that was already read in another way."""
    if options.missing not in (None, schema.missing):
        raise ValueError(f"missing is {options.missing}, but {origin} without it")
    if options.sparse_absent not in ("zero", schema.sparse_absent):
        raise ValueError(f"sparse_absent is {options.sparse_absent!r}, but {origin} without it")
    known = dict(schema.categorical)
    for column, categories in declared_categories(options, schema).items():
        if column not in known or categories not in (None, known[column]):
            raise ValueError(f"categorical_features names column {column}, but {origin} without that setting")


def open_table(X: Any, name: str) -> Any:
    """An array, a narwhals frame, `SparseRows` or an `Encoded`, with two axes."""
    if isinstance(X, np.ndarray | jax.Array | list | tuple):
        table = as_array(X, name)
    elif isinstance(X, Encoded | SparseRows) or is_sparse(X):
        table = X
    elif hasattr(X, "_schema") and isinstance(X._schema, Schema):
        raise TypeError(f"{name} must be a table of values, but is a {type(X).__name__}")
    elif (table := as_frame(X, name)) is None:
        table = as_array(X, name)
    if len(table.shape) != 2:
        raise ValueError(f"{name} must be [rows, features], but is a {type(X).__name__} of shape {table.shape}")
    if isinstance(table.shape[0], int) and table.shape[0] > MAX_ROWS:
        raise ValueError(f"{name} has {table.shape[0]} rows, but the most is {MAX_ROWS}")
    return open_sparse(table, name) if not isinstance(table, np.ndarray | jax.Array) and is_sparse(table) else table


def _holds_objects(array: np.ndarray) -> bool:
    return array.dtype.kind in "OSUT"


def declared_categories(options: TableOptions, schema: Schema) -> dict[int, tuple[Category, ...] | None]:
    """The columns that `categorical_features` names, and their categories where it gives their number."""
    declared: dict[int, tuple[Category, ...] | None] = {}
    if isinstance(given := options.categorical_features, Mask):
        if len(given.chosen) != schema.n_features:
            raise ValueError(
                f"categorical_features has {len(given.chosen)} booleans, but X has {schema.n_features} features"
            )
        return dict.fromkeys(np.flatnonzero(given.chosen).tolist())
    for item in given or ():
        is_counted = isinstance(item, tuple) and not {str(item), xgboost_name(str(item))} & set(schema.names or ())
        named, count = item if is_counted else (str(item) if isinstance(item, tuple) else item, None)
        column = position_of("categorical_features", named, schema.n_features, schema.names)
        if count is not None and count < 1:
            raise ValueError(f"categorical_features must give at least 1 category, but gives {named!r} {count}")
        check_category_count(count or 0, schema.label(column), options._max_categories)
        declared[column] = None if count is None else tuple(range(count))
    return dict(sorted(declared.items()))


def _learn_array(array: Any, schema: Schema, declared: dict[int, Any]) -> tuple[Array, Schema]:
    if not declared:
        return read_like(array, schema), schema
    counted = [column for column, categories in declared.items() if categories]
    array = on_host_if_cheap(array)
    if unknown := _columns_to_scan(array, declared):
        with jax.ensure_compile_time_eval():
            on_host = np.asarray(array[:, np.array(unknown, np.int32)])
        for column, given in zip(unknown, on_host.T):
            declared[column] = find_categories(np.unique(given).tolist(), schema.missing, schema.label(column))
    plain, schema = schema, dataclasses.replace(schema, categorical=tuple(declared.items()))
    values = code_array(array, schema, "X")
    if counted:
        given = code_array(array[:, np.array(counted, np.int32)], plain, "X")
        xp = array_module(values)
        ok = xp.isnan(given) | ~xp.isnan(values[:, np.array(counted, np.int32)])
        values = enforce(require(ok, given, f"X holds {{value}} in row {{index}}, {OUTSIDE_CODES}"), values)
    return values, schema


def _learn_sparse(given: SparseRows, schema: Schema, declared: dict[int, Any]) -> tuple[SparseRows, Schema]:
    any_counted, table = any(declared.values()), as_float32_rows(given)
    if unknown := _columns_to_scan(given, declared):
        end = np.asarray(given.starts)[-1]
        columns, values = np.asarray(given.columns)[:end], np.asarray(given.values)[:end]
        wanted = np.isin(columns, unknown)
        columns, values = columns[wanted], values[wanted]
        for column in unknown:
            stored = values[columns == column]
            absent = [0] if len(stored) < table.shape[0] and schema.sparse_absent == "zero" else []
            declared[column] = find_categories(
                np.unique(stored).tolist() + absent, schema.missing, schema.label(column)
            )
    plain, schema = schema, dataclasses.replace(schema, categorical=tuple(declared.items()))
    coded = _code_numbers(given, schema, "X")
    if any_counted:
        xp = array_module(table)
        ok = xp.isnan(_code_numbers(given, plain, "X").values) | ~xp.isnan(coded.values)
        ok |= xp.arange(len(ok), dtype=np.int32) >= table.starts[-1]
        coded = enforce(require(ok, table.values, f"X holds {{value}}, {OUTSIDE_CODES}"), coded)
    return coded, schema


def _columns_to_scan(table: Any, declared: dict[int, Any]) -> list[int]:
    """The categorical columns whose categories must be found among their values."""
    unknown = [column for column, categories in declared.items() if categories is None]
    if unknown and is_traced(table):
        raise ValueError(
            f"X is traced, so the categories of column {unknown[0]} cannot be found. Give their number, as in "
            f"categorical_features={{{unknown[0]}: 10}} for the codes 0 to 9, or use jboost.encode outside jit."
        )
    return unknown


def arrays_among(*arguments: Any) -> list[Any]:
    """Those of a user's arguments that may tie a computation to a device. Reading may bring them to the host."""
    return [argument for argument in arguments if isinstance(argument, Array | Encoded)]
