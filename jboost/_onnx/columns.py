"""A model's column steps in ONNX. Steps that only compute run as they are, and those that parse have a form here."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from jboost._columns.categories import Categories, OrderedCategories, comparable
from jboost._columns.exact_thresholds import ExactThresholds
from jboost._columns.large_numbers import LargeNumbers
from jboost._columns.library_rules import LibraryRules
from jboost._columns.numbers import Numbers
from jboost._columns.reading import Cells, Reading
from jboost._columns.schema import Schema
from jboost._columns.special_values import FiniteColumns, MissingZeros
from jboost._columns.time_parts import TimeParts
from jboost._columns.times import Times
from jboost._columns.unused import Unused
from jboost._common.arrays import FLOAT32, as_single
from jboost._onnx.dates import calendar
from jboost._onnx.tensor import Tensor, as_tensor
from jboost._tables.categories import searchable
from jboost._tables.knots import Knots
from jboost._tables.times import DAY
from jboost._tables.wide_numbers import LARGEST_EXACT, as_pairs, difference


class GraphCells(Cells):
    """One column of a graph, as a step converts it."""

    def take(self, runs: Sequence[np.ndarray], places: Any) -> Any:
        return as_tensor(np.concatenate(runs))[places]

    def require(self, ok: Any, values: Any, message: str) -> None:
        """Check nothing, because a graph cannot raise."""


@dataclasses.dataclass(eq=False)
class GraphReading(Reading):
    """Reads some columns of a graph's inputs, which its `table` holds by name. `values` has a tensor for each."""

    given: dict[int, Any] = dataclasses.field(default_factory=dict)  # doubles, or the strings of a column of text

    @classmethod
    def of_inputs(cls, schema: Schema, columns: set[int]) -> Self:
        """Make the inputs for a schema, and apply its steps to these columns. The others cost nothing."""
        unused = schema.step(Unused).columns
        if schema.names is None:
            inputs = {"X": Tensor("Input", [], np.float64, (1, schema.n_features))}
            given = {column: inputs["X"][:, column] for column in columns.difference(unused)}
        else:
            names = {column: name for column, name in enumerate(schema.names) if column not in unused}
            inputs = {x: Tensor("Input", [], "O" if _is_text(schema, i) else "f8", (1, 1)) for i, x in names.items()}
            given = {column: inputs[names[column]].with_row_shape() for column in columns.difference(unused)}
        if "" in inputs:
            raise ValueError("Column '' of X has no name, which an input of ONNX needs")
        reading = cls(inputs, schema, is_by_column=True, can_raise=False, given=given)
        reading.values = dict.fromkeys(columns, reading.blank())
        for step in schema.steps:
            if type(step) in _STEPS:
                _STEPS[type(step)](step, reading)
            else:
                first = min(getattr(step, "columns", None) or [0])
                raise ValueError(f"{schema.label(first)} is read by {type(step).__name__}, which has no form in ONNX")
        return reading

    def blank(self) -> Tensor:
        """Make a column in which every row is missing."""
        rows = Tensor("Shape", [next(iter(self.table.values()))], np.int64, (1,), end=1)
        return Tensor("Expand", [np.float32(np.nan), rows], np.float32, (1,))

    def numbers(self, column: int) -> Any:
        return self.given[column]

    def update(
        self, convert: Callable[[Cells], Any], columns: Sequence[int], searches: bool = False, needs_host: bool = False
    ) -> None:
        for column in sorted(self.given.keys() & columns):
            self.values[column] = convert(GraphCells(self.given[column], self.values[column], 0, (column,), self))

    @functools.cached_property
    def matched(self) -> set[int]:
        """The columns whose inputs hold categories, and not their codes."""
        return {column for column in self.given.keys() & self.schema.coded if _holds_values(self.schema, column)}


def _holds_values(schema: Schema, column: int) -> bool:
    """Tell whether a column with categories gives their values. A named input is read like a frame's column."""
    rules = schema.rules
    if not rules.arrays_hold_codes:
        return not rules.source or column in schema.categorical
    are_codes = rules.frames_hold_codes or (rules.source and rules.holds_values(schema.coded[column]))
    return schema.names is not None and not are_codes


def _is_text(schema: Schema, column: int) -> bool:
    return any(isinstance(x, str) for x in schema.coded.get(column, ())) and _holds_values(schema, column)


def _read_numbers(step: Numbers, reading: GraphReading) -> None:
    """Round each column to float32, and replace categories by their codes."""
    for column, given in reading.given.items():
        if column not in reading.matched:
            reading.values[column] = step.rounded(given)
            continue
        codes = (_code_text if _is_text(reading.schema, column) else _code_numbers)(given, column, reading)
        if reading.schema.rules.source and reading.schema.rules.arrays_hold_codes:
            codes = step.rounded(codes)  # in an imported model, `missing` is a code
        elif given.dtype == np.float64:
            codes = np.where(np.isnan(step.rounded(given)), np.nan, codes)
        reading.given[column], reading.values[column] = codes.astype(np.float64), codes


def _code_text(text: Tensor, column: int, reading: GraphReading) -> Any:
    categories, label = reading.schema.coded[column], reading.label(column)
    if text.dtype != object:
        raise ValueError(f"{label} holds text, but a model without names of columns takes doubles. Fit on a frame.")
    strings = {x: code for code, x in enumerate(categories) if isinstance(x, str)}
    code_of = {str(x): code for code, x in enumerate(categories)} | strings
    if "" in code_of:
        raise ValueError(
            f'{label} has the category "", which in ONNX is a missing value. Make it missing before a fit.'
        )
    try:
        keys = [x.encode() for x in ("", *code_of)]
    except UnicodeEncodeError as error:
        raise ValueError(f"{label} has the category {error.object!r}, which UTF-8 cannot hold") from None
    codes, unseen = np.float32([np.nan, *code_of.values()]), float(reading.schema.rules.unseen_code)
    return Tensor("LabelEncoder", [text], "f4", (1,), keys_strings=keys, values_floats=codes, default_float=unseen)


def _code_numbers(numbers: Any, column: int, reading: GraphReading) -> Any:
    label = reading.label(column)
    try:
        keys, codes = searchable(reading.schema.coded[column], numbers.dtype, label)
    except ValueError:
        raise ValueError(
            f"{label} has categories that ONNX cannot tell apart as numbers. Fit on them as text."
        ) from None
    places = np.searchsorted(keys[:-1], numbers := comparable(numbers))
    found = as_tensor(codes)[places]
    found = np.where((as_tensor(keys)[places] == numbers) & (found >= 0), found, reading.schema.rules.unseen_code)
    return np.where(np.isnan(numbers), np.nan, found)


def _check_codes(step: Categories, reading: GraphReading) -> None:
    """Read the columns whose inputs hold codes, as the step reads an array."""
    own = Categories({column: x for column, x in step.columns.items() if column not in reading.matched})
    own.apply(dataclasses.replace(reading, is_by_column=False))


def _place_large_numbers(step: LargeNumbers, reading: GraphReading) -> None:
    if reading.schema.rules.source != "lightgbm":  # its knots are offsets, which `ExactThresholds` subtracts
        reading.update(_places, tuple(step.columns))


def _places(cells: Cells) -> Any:
    """Do what `Knots.places_of` does, for doubles."""
    (column,), schema = cells.columns, cells.reading.schema
    knots: Knots = schema.knots[column]
    if any(isinstance(x, int) and abs(x) > LARGEST_EXACT for x in knots.values[1:-1]) and not schema.rules.source:
        raise ValueError(
            f"{schema.label(column)} holds whole numbers beyond 2^53, which doubles would round. Fit on it as doubles."
        )
    given = as_single(cells.given).astype(np.float64) if schema.rules.is_xgboost else cells.given
    corners, places = as_pairs(np.array(knots.values, object)), np.array(knots.places, np.float64)
    below = np.searchsorted(corners.real[1:-1], given, "right")

    def of_piece(by_piece: np.ndarray) -> Any:
        return as_tensor(by_piece)[below]

    start = np.arange(len(places) - 1) + (places[:-1] < 0)
    distance = given - of_piece(corners.real[start]) - of_piece(corners.imag[start])
    share = distance / of_piece(difference(corners[1:], corners[:-1]))
    found = as_single((of_piece(places[start]) + share * of_piece(np.diff(places))).clip(FLOAT32.min, FLOAT32.max))
    limits = np.where(places == 0, -FLOAT32.tiny, np.nextafter(as_single(places), FLOAT32.min))
    for side in np.s_[:-1], np.s_[1:]:
        found = np.where(given < of_piece(corners.real[side]), np.minimum(found, of_piece(limits[side])), found)
    found = np.where(np.isinf(given), as_single(given), found)
    if schema.missing is None:
        return found
    return np.where((given == schema.missing) | (given == float(np.float32(schema.missing))), np.nan, found)


def _add_time_parts(step: TimeParts, reading: GraphReading) -> None:
    schema, seconds = reading.schema, reading.given
    calendar_of = functools.cache(lambda column: calendar(seconds[column], schema.times[column].zone))
    for place, (name, sources) in enumerate(step.parts, schema.n_features):
        if seconds.keys() >= set(sources):
            first, last = sources[0], sources[-1]
            part = (seconds[first] - seconds[last]) / DAY if name == "days" else calendar_of(first)[name]
            reading.values[place] = as_single(part)


# What each kind of step does in a graph. Any other kind is refused.
_STEPS: dict[type, Callable[[Any, GraphReading], None]] = {
    **dict.fromkeys((LibraryRules, Unused, Times, OrderedCategories), lambda *_: None),  # they decide on the inputs
    Numbers: _read_numbers,
    Categories: _check_codes,
    LargeNumbers: _place_large_numbers,
    ExactThresholds: ExactThresholds.apply,
    FiniteColumns: FiniteColumns.apply,
    MissingZeros: MissingZeros.apply,
    TimeParts: _add_time_parts,
}
