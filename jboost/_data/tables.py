"""Reads a user's table: `read_table` learns a schema from it, `read_like` applies one, and `encode` does either."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
import narwhals as nw
import numpy as np
from jax import Array

from jboost._base.pickling import Versioned, public_in, restored_arrays
from jboost._columns.large_numbers import LargeNumbers
from jboost._columns.numbers import Numbers
from jboost._columns.schema import Schema
from jboost._columns.time_parts import TimeParts
from jboost._common.arrays import static
from jboost._common.errors import check_choice
from jboost._data.arrays import as_floats, in_own_precision, numpy_or_jax_array, to_float32
from jboost._data.jax_sparse import from_jax_sparse
from jboost._data.knots import sample_columns, with_knots
from jboost._data.learning import declared_categories, learn_array, learn_columns
from jboost._data.options import TableOptions
from jboost._data.precision import Samples, is_readable
from jboost._data.reading import start_reading
from jboost._distributed.entry import unguarded
from jboost._jax.checks import require_concrete
from jboost._jax.host import as_numpy_if_known, committed_device, on_host_if_cheap
from jboost._jax.transforms import is_eager, pytree
from jboost._kernels.sparse import SparseRows
from jboost._tables import opening
from jboost._tables.categories import check_category_count
from jboost._tables.names import is_records, names_of
from jboost._tables.opening import holds_objects
from jboost._tables.sparse import as_float32_rows, is_sparse, take_rows

UnknownCategories = Literal["missing", "error"]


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
        """The number of rows and of features."""
        *rows, columns = self._values.shape
        return (*rows, columns - len(self._schema.parts))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> "Encoded":
        if isinstance(rows, tuple) or (not isinstance(rows, slice) and np.ndim(rows) != 1):
            raise TypeError(f"An encoded table takes a slice, a mask or an array of row numbers, but got {rows!r}")
        if isinstance(self._values, SparseRows):
            require_concrete(
                (self, rows), "Rows of a sparse table can be picked only outside jit, because that changes its size"
            )
            return Encoded(_on_device(as_float32_rows(take_rows(self._values, rows))), self._schema)
        if is_eager(self, rows) and isinstance(values := on_host_if_cheap(self._values), np.ndarray):
            picked = np.array(values[rows if isinstance(rows, slice) else np.asarray(rows)])
            return Encoded(jax.device_put(picked, committed_device(self)), self._schema)
        return Encoded(self._values[rows if isinstance(rows, slice) else jnp.asarray(rows)], self._schema)

    def _state(self) -> dict[str, Any]:
        values = self._values
        if isinstance(values, SparseRows):
            values = {name: getattr(values, name) for name in ("starts", "columns", "values", "absent")}
        return {"values": as_numpy_if_known(values), "features": self._schema.write()}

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
    """Read a table once, so that it can be an argument of a function under `jit` or `vmap`.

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
    """Put a table on the device. Arrays from the host are copied, since their owner may change them."""
    return jax.tree.map(lambda x: x if isinstance(x, Array) else jax.device_put(np.array(x, order="C")), values)


def read_table(X: Any, options: TableOptions, sample_weight: Any = None) -> tuple[Any, Schema]:
    """Learn a schema from a training table, and read the table by it, as float32[rows, features] or `SparseRows`."""
    table = open_table(X, "X")
    values, schema, samples = learn_table(table, options)
    if samples and (present := present_rows(sample_weight, table.shape[0], options)) is not None:
        with in_own_precision(table):
            samples = sample_columns(table, schema, options, present)
    if (extended := with_knots(schema, samples, options)) is schema:
        return values, schema
    # A dense table needs only the new step. In a sparse one, that step also changes what absent entries stand for.
    steps = None if isinstance(table, SparseRows) else [extended.step(LargeNumbers)]
    return start_reading(table, extended, values=values).run(steps), extended


def present_rows(sample_weight: Any, rows: int, options: TableOptions) -> np.ndarray | None:
    """Mark the rows whose weight is not 0. Return None if that is all of them, or if the weights cannot be read now."""
    if sample_weight is None or not is_readable(sample_weight) or options._release < 3:
        return None
    with jax.ensure_compile_time_eval():
        present = np.asarray(as_floats(sample_weight, "sample_weight")) > 0
    return present if present.shape == (rows,) and present.any() and not present.all() else None


def learn_table(table: Any, options: TableOptions, is_whole: bool = True) -> tuple[Any, Schema, Samples]:
    """Read an open table, or a chunk of one, as `read_table` does. In the place of knots, give the samples for them."""
    if 0 in table.shape:
        raise ValueError(f"X must have at least one row and one column, but has shape {table.shape}")
    if options._text_features and not (isinstance(table, nw.DataFrame) or holds_objects(table)):
        raise TypeError("text_features names a column, but X holds only numbers. Pass the texts in a data frame.")
    if isinstance(table, Encoded):
        check_agreement(options, schema := table._schema, "X was encoded")
        if schema.texts:
            label = schema.label(min(schema.texts))
            raise TypeError(f"{label} was encoded from free text, by a model's own labels. Train on the table itself.")
        for column, categories in schema.categorical.items():
            check_category_count(len(categories), schema.label(column), options._max_categories)
        values = table._values[:, : schema.n_features] if schema.time_parts else table._values
        return values, schema.with_steps(TimeParts()), {}
    numbers = Numbers(options.missing, options.sparse_absent)
    schema = Schema(table.shape[1], names_of(table, "X"), (numbers,), was_sparse=isinstance(table, SparseRows))
    declared = declared_categories(options, schema)
    if isinstance(table, nw.DataFrame) or holds_objects(table) or (isinstance(table, np.ndarray) and declared):
        return learn_columns(table, schema, declared, options, is_whole)
    with in_own_precision(table):
        values, schema = learn_array(table, schema, declared)
        return values, schema, sample_columns(table, schema, options)


def read_like(X: Any, schema: Schema, name: str = "X", unknown_categories: UnknownCategories = "missing") -> Any:
    """Read a table by the schema of a training table. A new category becomes NaN, or -1 if the model sends it left."""
    check_choice("unknown_categories", unknown_categories, ("missing", "error"))
    if schema.plain_records and (values := schema.plain_records.read(X)) is not None:
        return values
    table = schema.open(X, name, open_table)
    only_rounds = not schema.column_steps and schema.missing is None
    if only_rounds and isinstance(table, np.ndarray | Array) and table.dtype.kind == "f":
        return to_float32(table)  # the commonest case, in which small calls are worth a shortcut
    if not isinstance(table, Encoded):
        return start_reading(table, schema, name=name, unknown=unknown_categories, is_records=is_records(X)).run()
    if not table._schema.reads_as(schema):
        raise ValueError(f"{name} was encoded with other columns, categories or settings. Use encode(X, like=model).")
    if unknown_categories == "error" and schema.coded:
        raise TypeError(f"{name} is encoded, and so has no unknown categories left. Give encode that keyword.")
    return table._values


def check_agreement(options: TableOptions, schema: Schema, origin: str) -> None:
    """Raise if the parameters ask to read a table in another way than this schema does."""
    if options.missing not in (None, schema.missing):
        raise ValueError(f"missing is {options.missing}, but {origin} without it")
    if options.sparse_absent not in ("zero", schema.numbers.sparse_absent):
        raise ValueError(f"sparse_absent is {options.sparse_absent!r}, but {origin} without it")
    for column, categories in declared_categories(options, schema).items():
        if column not in schema.categorical or categories not in (None, schema.categorical[column]):
            raise ValueError(f"categorical_features names column {column}, but {origin} without that setting")


def open_table(X: Any, name: str) -> Any:
    """Open a user's table as an array, a narwhals frame, `SparseRows` or an `Encoded`, with two axes."""
    if isinstance(X, Encoded):
        return opening.with_two_axes(X, X, name)
    if isinstance(getattr(X, "_schema", None), Schema):
        raise TypeError(f"{name} must be a table of values, but is a {type(X).__name__}")
    table = opening.open_table(X, name, numpy_or_jax_array)
    return from_jax_sparse(table, name) if is_sparse(table) and not isinstance(table, SparseRows) else table


def arrays_among(*arguments: Any) -> list[Any]:
    """Pick the arguments that may tie a computation to a device, before reading brings them to the host."""
    return [argument for argument in arguments if isinstance(argument, Array | Encoded)]
