"""The steps that treat zeros and infinite values as LightGBM does."""

import numpy as np

from jboost._columns.reading import Cells, Reading
from jboost._columns.step import ColumnStep
from jboost._common.arrays import FLOAT32, AnyArray, as_single

ZERO = np.float32(1e-35)  # up to this size, LightGBM takes a value for 0


class MissingZeros(ColumnStep):
    """Reads the zeros of some columns as missing, for LightGBM's `zero_as_missing`."""

    key = "zero_is_missing"
    version = 2

    def apply(self, reading: Reading) -> None:
        reading.update(_without_zeros, tuple(self.columns))


def _without_zeros(cells: Cells) -> AnyArray:
    given = cells.given if cells.reading.schema.rules.source else cells.values  # release 0.2 stored no source
    given = given if given.dtype == np.float64 else as_single(given)
    return cells.xp.where(abs(given) <= float(ZERO), np.float32(np.nan), cells.values)


class FiniteColumns(ColumnStep):
    """Refuses infinite values in the columns of LightGBM's linear leaves, which jboost's would take as missing.

    An exported function cannot raise, so it reads them as the largest float32.
    """

    key = "linear_columns"
    version = 3
    changes_values = False

    def apply(self, reading: Reading) -> None:
        reading.update(_finite, tuple(self.columns))


def _finite(cells: Cells) -> AnyArray:
    values, xp = cells.values, cells.xp
    if not cells.reading.can_raise:
        return xp.where(xp.isinf(values), xp.sign(values) * FLOAT32.max, values)
    message = f"{cells.reading.name} holds {{value}} in a column that linear leaves multiply. Make it NaN, or clip it."
    cells.require(~xp.isinf(values), values, message)
    return values
