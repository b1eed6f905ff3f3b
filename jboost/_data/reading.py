"""Applies the column steps to tables that may hold JAX's arrays, eagerly or under a transformation."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jboost._columns.exact_thresholds import ExactThresholds
from jboost._columns.reading import Cells, Reading
from jboost._columns.schema import Schema
from jboost._common.arrays import AnyArray, array_module
from jboost._data.arrays import in_own_precision, owned
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, enforce, require
from jboost._jax.host import as_numpy_if_known, fetch, on_host_if_cheap
from jboost._jax.transforms import is_traced


@jax.tree_util.register_dataclass
@dataclasses.dataclass(eq=False)
class JaxReading(Reading):
    """A `Reading` that compiles the work on large or traced arrays, and raises its errors under `jit` too."""

    report: Report = dataclasses.field(default_factory=Report)

    def run(self, steps: Iterable[Any] | None = None) -> Any:
        with in_own_precision(self.table):
            values = super().run(steps)
            return jax.tree.map(owned, enforce(self.report, values))

    def update(
        self, convert: Callable[[Cells], Any], columns: Sequence[int], searches: bool = False, needs_host: bool = False
    ) -> None:
        self.table, self.values = jax.tree.map(on_host_if_cheap, (self.table, self.values))
        if needs_host or array_module(self.table, self.values) is np:
            super().update(convert, columns, searches, needs_host)
        else:
            self.values, self.report = _updated(self, convert, columns)

    def require(self, ok: AnyArray, values: AnyArray, message: str) -> None:
        self.report += require(ok, values, message)

    def on_host(self, function: Callable[..., np.ndarray], cells: AnyArray, nth: Any) -> AnyArray:
        if array_module(arrays := as_numpy_if_known((cells, nth))) is np:
            return super().on_host(function, *arrays)
        shape = jax.ShapeDtypeStruct(cells.shape, np.float32)
        return jax.pure_callback(function, shape, jax.lax.stop_gradient(cells), nth, vmap_method="expand_dims")


@bounded_jit(static_argnums=(1, 2))
def _updated(reading: JaxReading, convert: Callable[[Cells], Any], columns: Sequence[int]) -> tuple[Any, Report]:
    Reading.update(reading, convert, columns)
    return reading.values, reading.report


def start_reading(table: Any, schema: Schema, **options: Any) -> JaxReading:
    """Begin to read an open table, as `Reading.of` does."""
    reading = JaxReading.of(table, schema, **options)
    if is_traced(table):
        reading.may_be_narrowed = reading.can_raise = not jax.config.jax_enable_x64
    elif getattr(table, "dtype", None) != np.float32:
        # Only the host can compare integers with float64 thresholds.
        reading.table = fetch(table) if schema.step(ExactThresholds).columns else on_host_if_cheap(table)
    return reading
