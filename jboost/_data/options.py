"""How a table is to be read and binned. `Params` has the same settings."""

import math
import numbers
from typing import Any, ClassVar

from jboost._base.columns import ColumnList
from jboost._base.settings import Choice, Count, Settings, Static, setting
from jboost._columns.schema import Schema
from jboost._tables.categories import MAX_CATEGORIES, MAX_ENCODED_CATEGORIES


def parse_missing(name: str, value: Any) -> float | None:
    """Read the value that marks a missing entry besides NaN. Return None if there is none."""
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, but is {value!r}")
    return None if math.isnan(value) else float(value)


class TableOptions(Settings):
    max_bin: int = setting(Count(2, 2**16), default=256)
    missing: float | None = setting(Static(parse_missing))
    sparse_absent: str = setting(Choice("zero", "missing"), default="zero")
    categorical_features: Any = setting(ColumnList())
    categorical_encoding: str = setting(Choice("native", "target"), default="native")
    # The minor version whose rules a fit follows. A checkpoint goes on with those of the release that wrote it.
    _release: int = setting(Count(), default=3)

    _takes_any_text: ClassVar[bool] = False  # or else identifiers and sentences are an error

    @property
    def _text_features(self) -> Any:
        """The columns that are declared as free text, as a `ColumnList` holds them."""
        return None

    def _monotone_columns(self, schema: Schema) -> dict[int, int]:
        """Find the direction of each column that has a monotone constraint."""
        return {}

    @property
    def _max_categories(self) -> int:
        return MAX_ENCODED_CATEGORIES if self.categorical_encoding == "target" else MAX_CATEGORIES
