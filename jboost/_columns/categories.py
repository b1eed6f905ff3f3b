"""The steps that replace each category by its code, which is its position among the column's categories."""

from typing import Any

import numpy as np

from jboost._columns.reading import Cells, Reading
from jboost._columns.step import LearnedStep
from jboost._common.arrays import AnyArray, array_module, as_single
from jboost._common.document import Entry
from jboost._common.errors import warn
from jboost._tables.categories import code_factor, searchable
from jboost._tables.frames import Factor, own_codes, read_column
from jboost._tables.sparse import SparseRows
from jboost._tables.spelling import Category
from jboost._tables.text import NEARLY_ALL

MIN_ROWS_TO_WARN = 10
NEW_CODE_CURE = "Make it NaN, or learn it in a fit on values that are not traced."


class Categories(LearnedStep):
    """Codes the columns that trees split by sets of categories. `columns` holds a tuple of categories for each.

    A new category is missing, or has the code -1 where the model sends it left.
    """

    key = "categorical"
    parses = True
    is_numeric = False

    def write_column(self, categories: tuple[Category, ...]) -> dict[str, Any]:
        return {"levels": categories}

    @classmethod
    def read_column(cls, entry: Entry) -> tuple[Category, ...]:
        return entry["levels"].categories()

    def factor(self, source: Any, column: int, reading: Reading) -> Factor:
        """Read a column as the values that are to be matched with its categories."""
        factor: Any = read_column(source, label := reading.label(column), categorical=True)
        return own_codes(source, factor, label) if reading.schema.rules.frames_hold_codes else factor

    def parse(self, source: Any, column: int, reading: Reading) -> np.ndarray:
        factor = self.factor(source, column, reading)
        codes = code_factor(factor, self.columns[column], reading.schema.missing, reading.label(column))
        return settle_new_values(codes, factor, column, reading)

    def apply(self, reading: Reading) -> None:
        if reading.is_by_column:  # `parse` has done the work
            return
        reading.update(_coded, tuple(self.columns), searches=not reading.schema.rules.arrays_hold_codes)
        if reading.unknown == "error" and isinstance(reading.values, SparseRows):
            _refuse_new_zeros(reading, np.array(list(self.columns), np.int32))


class OrderedCategories(Categories):
    """Codes columns by their categories' order. `columns` holds the categories of each, from lowest to highest."""

    key = "ordinal"
    version = 3

    def apply(self, reading: Reading) -> None:
        if not (reading.is_by_column or reading.schema.rules.source):
            raise TypeError(
                f"{reading.label(min(self.columns))} held ordered categories in training. Pass a data frame, through "
                "jboost.encode(X, like=model) if it is for use under jit."
            )


def settle_new_values(codes: np.ndarray, factor: Factor, column: int, reading: Reading) -> np.ndarray:
    """Refuse the new categories of a column, which have the code -1, or give them the code that the model expects."""
    if not (is_new := codes < 0).any():
        return codes
    first, label = factor.values[factor.positions[row := is_new.argmax()]], reading.label(column)
    if reading.unknown == "error":
        raise ValueError(f"{label} holds {first!r} in row {row}, which is no category that the model knows")
    new, rows = is_new.sum(), (codes == codes).sum()
    if rows >= MIN_ROWS_TO_WARN and new >= NEARLY_ALL * rows:
        warn(f"{label} holds new categories, such as {first!r}, in {new} of {rows} rows. Is it coded as in training?")
    return np.where(is_new, reading.schema.rules.unseen_code, codes)


def _coded(cells: Cells) -> AnyArray:
    """Code the cells of an array or a sparse table, which hold either the categories themselves or their codes."""
    reading, xp = cells.reading, cells.xp
    rules, categorical = reading.schema.rules, reading.schema.categorical
    given, values = cells.given, cells.values
    if rules.source == "lightgbm":  # it drops a code's fraction, and takes a negative code as missing
        given = given if given.dtype == np.float64 else as_single(given)
        given = values = xp.where(given > -1, abs(xp.trunc(given)), np.nan)
    if rules.arrays_hold_codes:
        codes = xp.floor(values)
        is_known = (codes >= 0) & (codes < cells.each([len(categorical[i]) for i in cells.columns], codes.dtype))
    else:
        given = comparable(given)
        keys, their_codes = zip(*(searchable(categorical[i], given.dtype, reading.label(i)) for i in cells.columns))
        places = cells.search(keys, given)
        codes = cells.take(their_codes, places)
        is_known = (cells.take(keys, places) == given) & (codes >= 0)
    ok, is_dense = is_known | xp.isnan(values), not isinstance(reading.table, SparseRows)
    if reading.unknown == "error":
        message = _unknown_message(reading, " of row {index}" * is_dense)
        cells.require(ok, cells.each(cells.columns, np.float32), message)
    elif reading.unknown == "undeclared":
        place = " in row {index}" * is_dense
        message = f"{reading.name} holds {{value}}{place}, outside the codes that categorical_features gives its column"
        cells.require(ok, cells.values, message)
    return xp.where(xp.isnan(values), np.float32(np.nan), xp.where(is_known, as_single(codes), rules.unseen_code))


def comparable(values: AnyArray) -> AnyArray:
    """Keep all the digits of whole numbers, and round fractions to float32."""
    if values.dtype.kind in "iu" and values.dtype.itemsize >= 4:
        return values
    single, xp = as_single(values), array_module(values)
    return xp.where(values == xp.floor(values), values, single.astype("f8")) if values.dtype == np.float64 else single


def _refuse_new_zeros(reading: Reading, columns: np.ndarray) -> None:
    """Raise if a sparse table leaves out a zero in a column where 0 is no category."""
    table, numbers, xp = reading.table, reading.schema.numbers, array_module(reading.table)
    if numbers.sparse_absent == "zero" and not np.isnan(numbers.rounded(np.zeros(1))).any():
        is_stored = xp.arange(len(table.columns), dtype=np.int32) < table.starts[-1]
        ascending = xp.sort(xp.where(is_stored, table.columns, -1))
        stored = xp.searchsorted(ascending, columns, "right") - xp.searchsorted(ascending, columns)
        ok = (reading.values.absent[columns] >= 0) | (stored == table.shape[0])
        reading.require(ok, columns, _unknown_message(reading, ""))


def _unknown_message(reading: Reading, row: str) -> str:
    return f"{reading.name} has a category that the model does not know in column {{value}}{row}. {NEW_CODE_CURE}"
