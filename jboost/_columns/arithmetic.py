"""A generated column that is the sum, difference, product or ratio of two numeric columns."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from jboost._common.arrays import FLOAT32, AnyArray, array_module
from jboost._common.document import Entry


class Arithmetic(NamedTuple):
    """The result of +, -, * or / on two numeric columns."""

    operator: str
    sources: tuple[int, int]
    scale: float = 1.0  # of the second source. It is a power of two, so that a fused multiply-add gives the same bits.

    def compute(self, table: AnyArray, statistics: Any) -> AnyArray:
        first, second = (flushed(table[:, source]) for source in self.sources)
        with np.errstate(all="ignore"):
            if self.operator in "+-":
                return flushed(first + second * np.float32(self.scale if self.operator == "+" else -self.scale))
            return flushed(first * second if self.operator == "*" else first / second)

    def formula(self, names: list[str], has_several_targets: bool) -> str:
        return f"{names[0]} {self.operator} {f'{self.scale:g} * ' * (self.scale != 1)}{names[1]}"

    @classmethod
    def read(cls, entry: Entry, sources: Any, schema: Any, levels: Any) -> Self:
        if len(sources) != 2 or any(source in schema.categorical for source in sources):
            raise entry["sources"].wrong("two numeric columns")
        operator, scale = entry["operator"].one_of("+", "-", "*", "/"), entry["scale"].value
        if type(scale) not in (int, float) or not 2**-126 <= scale <= 2**127 or math.frexp(scale)[0] != 0.5:
            raise entry["scale"].wrong("a power of two")
        return cls(operator, sources, float(scale))


def flushed(x: AnyArray) -> AnyArray:
    """Replace subnormal numbers by 0, as XLA does on a CPU, and also -0, by which a ratio would change its sign."""
    return array_module(x).where(abs(x) < FLOAT32.tiny, np.float32(0), x)


def with_safe_thresholds(thresholds: AnyArray, features: AnyArray, columns: tuple[Any, ...]) -> AnyArray:
    """Lower the thresholds of ratios a little. A row on a threshold must go right, though a GPU may round it down."""
    is_ratio = np.array([isinstance(column, Arithmetic) and column.operator == "/" for column in columns])
    return np.where(is_ratio[features], thresholds * (1 - np.sign(thresholds) * np.float32(2**-21)), thresholds)
