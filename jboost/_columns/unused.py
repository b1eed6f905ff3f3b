"""The step for columns that a model ignores, such as the identifiers that `auto_fit` leaves out."""

from typing import Any

import numpy as np

from jboost._columns.step import ColumnStep


class Unused(ColumnStep):
    """Reads columns as missing, whatever they hold."""

    key = "unused"
    version = 3
    parses = True
    is_numeric = False

    def parse(self, source: Any, column: int, reading: Any) -> np.ndarray:
        return np.full(len(source), np.nan, np.float32)
