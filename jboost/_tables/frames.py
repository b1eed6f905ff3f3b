"""Reads the columns of pandas, Polars and Arrow as NumPy arrays."""

import decimal
import itertools
import numbers
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from jboost._tables.wide_numbers import from_objects, with_nulls


class Factor(NamedTuple):
    """A column of repeating values, stored as a list of those values and each row's position in it."""

    positions: np.ndarray  # -1 for a null
    values: list[Any]
    floats: Any = None  # the type of float that held them, if one did


def as_frame(X: Any, name: str) -> nw.DataFrame[Any] | nw.Series[Any] | None:
    """Wrap a data frame or a series in narwhals. Return None for anything else."""
    if (dask := nw.dependencies.get_dask_dataframe()) and isinstance(X, dask.DataFrame):
        raise TypeError(f"{name} is a Dask frame. Use jboost.dask.fit and jboost.dask.predict, or compute it first.")
    arrow = nw.dependencies.get_pyarrow()
    if arrow and isinstance(X, arrow.Array | arrow.RecordBatch):
        X = arrow.chunked_array([X]) if isinstance(X, arrow.Array) else arrow.Table.from_batches([X])
    frame = nw.from_native(X, allow_series=True, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame. Collect it first.")
    return frame if isinstance(frame, nw.DataFrame | nw.Series) else None


def read_column(column: nw.Series[Any] | np.ndarray, label: str, categorical: bool = False) -> np.ndarray | Factor:
    """Read a column as numbers in their own precision, or as a `Factor` if it holds text or is `categorical`."""
    if isinstance(column, np.ndarray):
        return _read_array(column, label, categorical)
    dtype = column.dtype
    if dtype.is_temporal():
        raise _time_error(label, dtype)
    if dtype.is_nested():
        raise _vector_error(label, dtype)
    if dtype in (nw.Categorical, nw.Enum, nw.String):
        return _factorize(column)
    if dtype.is_numeric() or dtype == nw.Boolean:
        if categorical:
            floats = np.float32 if dtype == nw.Float32 else np.float64 if dtype.is_float() else None
            return _factorize(column)._replace(floats=floats)
        values = column.to_numpy()
        has_lost_integers = dtype.is_integer() and values.dtype.kind == "f"  # nulls make the library round them
        return _nullable_numbers(column) if has_lost_integers or values.dtype == object else values
    values = np.asarray(column.to_numpy())
    if values.dtype == object:
        values = np.where(column.is_null().to_numpy(), np.array(None), values)
    return _read_array(values, label, categorical)


def as_numbers(column: np.ndarray | Factor, label: str, cure: str) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column
    for value in column.values:
        if not is_number(value):
            raise TypeError(f"{label} must hold numbers, but holds {value!r}. {cure}")
    return from_objects([*column.values, None])[column.positions]


def own_codes(source: nw.Series[Any] | np.ndarray, column: Factor, label: str) -> Factor:
    """Replace the values of a categorical column by the frame's own codes. Numbers are codes already."""
    # A Polars Categorical is coded by whatever strings the process met first.
    if isinstance(source, nw.Series) and (
        source.dtype == nw.Enum or (source.dtype == nw.Categorical and not source.implementation.is_polars())
    ):
        return column._replace(values=list(range(len(column.values))))
    if not all(map(is_number, column.values)):
        raise TypeError(
            f"{label} holds strings, but the model does not record the values of its categories. Pass their codes, "
            "or a categorical column with the categories in the order of training."
        )
    return column


def ordered_categories(source: nw.Series[Any] | np.ndarray) -> list[Any] | None:
    """List a column's categories from the lowest to the highest, if its type declares an order."""
    if not isinstance(source, nw.Series):
        return None
    native = source.to_native()
    if source.implementation.is_pyarrow():
        return _factorize(source).values if getattr(native.type, "ordered", False) else None
    return list(source.dtype.categories) if isinstance(source.dtype, nw.Enum) else None


def has_category_type(source: nw.Series[Any] | np.ndarray) -> bool:
    return isinstance(source, nw.Series) and source.dtype in (nw.Categorical, nw.Enum)


def check_real(dtype: np.dtype, name: str) -> None:
    if dtype.kind == "c" or dtype.names:
        raise TypeError(f"{name} must hold real numbers, but has type {dtype}")


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real | np.bool_ | decimal.Decimal)


def reads_as_number(value: Any) -> bool:
    """Tell whether a value is a number, or text that a person would take for one, such as " $1,200"."""
    try:
        float(value.replace(",", "").strip().strip("$€£¥%") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        return False
    return True


def check_indexes(prefix: str = "", **arguments: Any) -> None:
    """Raise if two pandas objects label the same rows in different orders."""
    if (pandas := nw.dependencies.get_pandas()) is None:
        return
    arguments |= {f"y[{key!r}]": x for key, x in arguments["y"].items()} if isinstance(arguments.get("y"), dict) else {}
    indexes = {name: x.index for name, x in arguments.items() if isinstance(x, pandas.Series | pandas.DataFrame)}
    if len(indexes) < 2:
        return
    for (first, reference), (name, index) in itertools.combinations(indexes.items(), 2):
        if len(index) != len(reference) or index.nlevels != reference.nlevels or index.equals(reference):
            continue
        if index.isin(reference).all() and reference.isin(index).all():
            raise ValueError(
                f"{prefix}{name} has the index of {first} in another order, but rows go by position. Align them with "
                f"{name}.loc[{first}.index], or pass {name}.to_numpy() if the positions are right."
            )


def _nullable_numbers(column: nw.Series[Any]) -> np.ndarray:
    present, is_null = column.drop_nulls().to_numpy(), column.is_null().to_numpy()
    if present.dtype != object:
        return with_nulls(present, is_null)
    items = np.full(len(column), None)
    items[~is_null] = [
        int(x) if isinstance(x, decimal.Decimal) and x.is_finite() and x % 1 == 0 else x for x in present
    ]
    return from_objects(items.tolist())


def _read_array(values: np.ndarray, label: str, categorical: bool) -> np.ndarray | Factor:
    if values.dtype.kind in "mM":
        raise _time_error(label, values.dtype)
    check_real(values.dtype, label)
    if values.dtype.kind not in "OSUT":
        if not categorical:
            return values
        distinct, positions = np.unique(values, return_inverse=True)
        return Factor(positions, distinct.tolist(), values.dtype.type if values.dtype.kind == "f" else None)
    pandas = nw.dependencies.get_pandas()
    null = pandas.NA if pandas else None
    items: list[Any] = values.tolist()
    for kind in {*map(type, items)}:
        is_array = hasattr(kind, "__array__") and not issubclass(kind, np.generic)
        is_container = is_array or issubclass(kind, list | tuple)
        if is_container and any(np.ndim(items[i]) for i in range(len(items)) if type(items[i]) is kind):
            raise _vector_error(label, kind.__name__)
    items = [None if item is None or item is null or item != item else item for item in items]
    for item in {type(item): item for item in items}.values():
        if hasattr(item, "isoformat") or hasattr(item, "total_seconds"):
            raise _time_error(label, type(item).__name__)
        is_interval = categorical and pandas and isinstance(item, pandas.Interval)
        if not (item is None or isinstance(item, str | bytes) or is_number(item) or is_interval):
            raise TypeError(f"{label} holds a {type(item).__name__}, but each argument must be a string or a number")
    if not categorical and not any(isinstance(item, str | bytes) for item in items):
        return from_objects(items)
    places = {None: -1}
    return Factor(np.array([places.setdefault(item, len(places) - 1) for item in items], np.intp), list(places)[1:])


def _factorize(column: nw.Series[Any]) -> Factor:
    """Make a `Factor` that keeps unused declared categories too, so that every part of a table is coded alike."""
    native = column.to_native()
    if column.implementation.is_pandas():
        if hasattr(native.array, "codes"):
            return Factor(native.array.codes, native.array.categories.tolist())
        positions, distinct = native.factorize()
        return Factor(positions, distinct.tolist())
    if column.implementation.is_pyarrow():
        coded = native.dictionary_encode().unify_dictionaries().combine_chunks()
        return Factor(coded.indices.cast("int64").fill_null(-1).to_numpy(), coded.dictionary.to_pylist())
    if column.implementation.is_polars() and column.dtype in (nw.Categorical, nw.Enum):
        return _factorize_polars_categories(native, is_declared=column.dtype == nw.Enum)
    if column.dtype in (nw.Categorical, nw.Enum):
        column = column.cast(nw.String)
    present, positions = column.drop_nulls(), np.full(len(column), -1, np.intp)
    if distinct := present.unique().to_list():
        places = present.replace_strict(distinct, list(range(len(distinct))), return_dtype=nw.Int32)
        positions[~column.is_null().to_numpy()] = places.to_numpy()
    return Factor(positions, distinct)


def _factorize_polars_categories(series: Any, is_declared: bool) -> Factor:
    """Use the codes that Polars keeps. Those of a `Categorical` number all the strings that the process has met."""
    codes = series.to_physical().cast(int).fill_null(-1).to_numpy()
    if is_declared:
        return Factor(codes, series.dtype.categories.to_list())
    distinct = series.unique().drop_nulls()
    own = distinct.to_physical().to_numpy()
    positions = np.full(int(own.max(initial=0)) + 2, -1, np.int32)
    positions[own] = np.arange(len(own))
    return Factor(positions[codes], distinct.to_list())


def _vector_error(label: str, kind: object) -> TypeError:
    return TypeError(
        f"{label} holds several values in each cell ({kind}), but must hold numbers, strings or categories. Give each "
        "entry a column of its own, or drop it."
    )


def _time_error(label: str, kind: object) -> TypeError:
    return TypeError(
        f"{label} holds dates or times ({kind}), where numbers or categories are needed. Turn it into numbers, such "
        "as the days since a start date."
    )
