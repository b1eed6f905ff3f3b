"""The step that reads a table as XGBoost or LightGBM would, for a model that was imported from one of them."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import narwhals as nw
import numpy as np

from jboost._columns.categories import settle_new_values
from jboost._columns.reading import Reading
from jboost._columns.step import Step
from jboost._common.arrays import as_single
from jboost._common.document import Entry
from jboost._tables.categories import kind_error
from jboost._tables.frames import Factor, as_numbers, has_category_type, is_number, own_codes, read_column
from jboost._tables.sparse import SparseRows

FLAGS = ("arrays_hold_codes", "frames_hold_codes", "unseen_goes_left")


@dataclasses.dataclass(frozen=True)
class LibraryRules(Step):
    """Turns a table into the array of numbers, with codes for categories, on which its library would walk the trees.

    Later steps consult the flags. The imports of release 0.2 have those alone, and no `source`.
    """

    source: str | None = None  # "xgboost" or "lightgbm"
    arrays_hold_codes: bool = False  # whether a plain array gives categories as codes, not as values
    frames_hold_codes: bool = False  # whether a frame's own codes count, because the categories' values are not known
    unseen_goes_left: bool = False  # XGBoost's rule for a new category, which otherwise is missing
    changes_values = False

    @property
    def version(self) -> int:
        return 3 if self.source else 1

    @property
    def is_xgboost(self) -> bool:
        """Whether the model came from XGBoost. Its imports have always had this flag, and no other model has."""
        return self.unseen_goes_left

    @property
    def unseen_code(self) -> np.float32:
        return np.float32(-1 if self.unseen_goes_left else np.nan)

    def holds_values(self, categories: Sequence[Any]) -> bool:
        """Tell whether a plain array gives a column's categories as themselves, which may be their codes too."""
        return not self.arrays_hold_codes or tuple(categories) == tuple(range(len(categories)))

    def apply(self, reading: Reading) -> None:
        if not self.source or isinstance(table := reading.table, SparseRows):
            return
        if not reading.is_by_column:
            reading.table = table if table.dtype.kind == "f" or reading.may_be_narrowed else as_single(table)
            return
        columns = self.read_columns(reading)
        # LightGBM keeps a frame's digits, but rounds any array that is not of floats.
        is_frame = reading.is_records or isinstance(table, nw.DataFrame) or any(isinstance(x, Factor) for x in columns)
        matrix = np.empty((len(columns), table.shape[0]), "f8" if self.source == "lightgbm" and is_frame else "f4")
        for position, column in enumerate(columns):
            if isinstance(column, Factor):
                code_of = {category: code for code, category in enumerate(reading.schema.coded[position])}
                codes = np.array([*(code_of.get(value, -1) for value in column.values), np.nan])[column.positions]
                column = settle_new_values(codes, column, position, reading)
            matrix[position] = column if matrix.dtype == np.float64 else as_single(column)
        reading.table, reading.is_by_column = matrix.T, False

    def read_columns(self, reading: Reading) -> list[np.ndarray | Factor]:
        """Read each column of a frame or an array of objects: as numbers or codes, or as values to be matched."""
        columns = [read_column(source, reading.label(position)) for position, source in enumerate(reading.sources)]
        # Both libraries take a table of plain numbers for codes, except that LightGBM refuses such a frame of pandas'.
        is_pandas = isinstance(reading.table, nw.DataFrame) and reading.table.implementation.is_pandas()
        is_plain = not (reading.is_records or any(isinstance(column, Factor) for column in columns))
        is_plain &= not (self.source == "lightgbm" and is_pandas)
        return [self._numbers_or_values(column, position, is_plain, reading) for position, column in enumerate(columns)]

    def _numbers_or_values(self, column: Any, position: int, is_plain: bool, reading: Reading) -> np.ndarray | Factor:
        """Decide whether the library would take a column as numbers or codes, or match its values by name."""
        source, label, missing = reading.sources[position], reading.label(position), reading.schema.missing
        categories, is_typed = reading.schema.coded.get(position, ()), has_category_type(source)
        if position not in reading.schema.coded:
            if not is_typed:
                return reading.numbers(position) if isinstance(column, Factor) else column
            if not self.frames_hold_codes or self._are_ambiguous(column.values):
                cure = ", or name it in from_lightgbm's category_columns" * (self.source == "lightgbm")
                raise TypeError(
                    f"{label} holds categories, but the model splits it as numbers. Convert it to its values or to "
                    f"its codes{cure}."
                )
        if isinstance(column, Factor) and (self.frames_hold_codes or not self.arrays_hold_codes):
            column = own_codes(source, column, label) if self.frames_hold_codes else column
            return as_numbers(column, label, "The model knows its categories by their codes.")
        if isinstance(column, np.ndarray) and (is_plain or self.holds_values(categories)):
            if isinstance(source, nw.Series) and self._are_ambiguous(categories):
                raise ValueError(
                    f"{label} holds plain numbers, which may be its categories, such as {categories[0]!r}, or their "
                    f"codes. Give it the type category for the first, or pass {reading.name}.to_numpy() for the second."
                )
            return column
        factor: Any = column if isinstance(column, Factor) else read_column(source, label, categorical=True)
        kinds = {is_number(value) for value in factor.values if value == value}
        if not is_typed and kinds and categories and kinds.isdisjoint(map(is_number, categories)):
            raise kind_error(label, "numbers" if True in kinds else "strings", categories)
        if is_typed and missing is not None and _differ_at(missing, factor.values, categories):
            raise ValueError(
                f"{label} is coded otherwise than in training, and XGBoost takes the code {missing:g} as missing. Give "
                "it the categories of training, in their order."
            )
        return factor

    def _are_ambiguous(self, categories: Sequence[Any]) -> bool:
        """Tell whether a number could mean one of these categories as a value, and another as a code."""
        return any(map(is_number, categories)) and not self.holds_values(categories)

    def write(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def read(cls, entry: Entry, earlier: Any) -> Self:
        source = entry.get("source", None).one_of(None, "xgboost", "lightgbm")
        return cls(source, **{flag: entry[flag].of_type(bool) for flag in FLAGS})


def _differ_at(code: float, given: Sequence[Any], known: Sequence[Any]) -> bool:
    """Tell whether one of the given categories has this code in only one of the two lists."""
    first, second = ([x for at, x in enumerate(own) if at == code and x in given] for own in (given, known))
    return first != second
