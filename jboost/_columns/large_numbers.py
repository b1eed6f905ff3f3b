"""The step for columns that float32 is too coarse for, such as Unix times and 64-bit identifiers."""

from typing import Any

import numpy as np

from jboost._columns.reading import Cells, Reading
from jboost._columns.step import LearnedStep
from jboost._common.arrays import AnyArray, as_single
from jboost._common.document import Entry
from jboost._tables.knots import Knots
from jboost._tables.sparse import entries_by_column


class LargeNumbers(LearnedStep):
    """Maps values to float32 numbers in the same order, called places. `columns` holds the `Knots` of each map."""

    key = "knots"

    @property
    def version(self) -> int:
        return 2 if all(knots.is_numbered for knots in self.columns.values()) else 3

    def apply(self, reading: Reading) -> None:
        if reading.schema.rules.source != "lightgbm":  # its knots are offsets, which `ExactThresholds` subtracts
            reading.update(_places, tuple(self.columns), needs_host=True)

    def write_column(self, knots: Knots) -> dict[str, Any]:
        return {"values": knots.values} if knots.is_numbered else knots._asdict()

    @classmethod
    def read_column(cls, entry: Entry) -> Knots:
        rule = "two or more ascending numbers" + ("" if "places" in entry else " with 0 among them")
        values = tuple(entry["values"].ascending(rule, at_least=2))
        if "places" in entry:
            entry["places"].items(len(values))
            return Knots(values, tuple(entry["places"].ascending(dtype=np.float32).tolist()))
        if 0 not in values:
            raise entry["values"].wrong(rule)
        return Knots.numbered(values)


def _places(cells: Cells) -> AnyArray:
    reading, schema = cells.reading, cells.reading.schema
    for column in cells.columns:
        _check_type(cells.given.dtype, column, reading)

    def on_host(*arrays: np.ndarray) -> np.ndarray:
        given, nth = np.broadcast_arrays(*arrays)
        values, places = given.ravel(), np.zeros(given.size, np.float32)
        for column, own in zip(cells.columns, entries_by_column(nth.ravel(), range(len(cells.columns)))):
            places[own] = schema.knots[column].places_of(values[own], schema.missing)
        return places.reshape(given.shape)

    return reading.on_host(on_host, as_single(cells.given) if schema.rules.is_xgboost else cells.given, cells.nth)


def _check_type(dtype: np.dtype, column: int, reading: Reading) -> None:
    knots, fault = reading.schema.knots[column], None
    if dtype.kind == "f" and dtype.itemsize <= 4 and not knots.takes_float32:
        fault = "merges values that the model tells apart"
    elif reading.may_be_narrowed and dtype in (np.int32, np.uint32):
        inner, limits = knots.values[1:-1] or knots.values, np.iinfo(dtype)  # the outermost are no real values
        fault = "cannot hold its values in training" if inner[0] < limits.min or inner[-1] > limits.max else None
    if fault:
        raise ValueError(
            f"{reading.label(column)} has type {dtype}, which {fault}. Pass it as 64-bit numbers, through "
            "jboost.encode(X, like=model) if it is for use under jit."
        )
