"""The labels, weights, base margins and queries of some rows, and how objectives and metrics are bound to them.

On a mesh, what works row by row stays in its shard. Anything else is given all rows, as it would be on one device.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray, static
from jboost._data.arrays import check_margins, check_weights, read_margins, without_absent
from jboost._data.binning.placement import pad_rows
from jboost._data.labels.named_labels import packed
from jboost._data.labels.queries import agreed_queries, read_queries
from jboost._distributed.layout import Layout
from jboost._distributed.processes import Processes
from jboost._jax.checks import Report
from jboost._jax.transforms import pytree
from jboost._kernels.backend import Backend
from jboost._programs.capacity import SMALL_TABLE, margin_capacity, round_up
from jboost.metrics._base import BoundMetric, Metric
from jboost.objectives._base import BoundHessian, Gradients, LeafQuantiles, Objective


class RowShapes(NamedTuple):
    """The shapes of the arrays that an objective or a metric takes besides the margins."""

    labels: Any
    weights: Any
    qid: Any


@pytree
class Targets:
    """All that is known about some rows besides their features."""

    labels: AnyArray
    weights: AnyArray | None
    base_margin: AnyArray | None  # [outputs, rows]
    qid: AnyArray | None
    layout: Layout = static()
    n_rows: AnyArray | None = None  # int32: how many rows are real, if they are padded to their size class

    @property
    def is_real(self) -> Array | None:
        """A float32 mask that is 0 for the rows of padding, or None if there are none."""
        if self.n_rows is None:
            return self.layout.weights(None)
        return (lax.iota(jnp.int32, self.layout.rows) < self.n_rows).astype(jnp.float32)

    @property
    def real_weights(self) -> Array | None:
        """The rows' weights, with 0 for padding. They are None if there are neither weights nor padding."""
        return self.is_real if self.weights is None else self.weights

    @property
    def known_labels(self) -> Array:
        return without_absent(self.labels, self.weights)

    def shapes(self, in_folds: bool = False) -> RowShapes:
        """Describe the arrays that a user's function gets. A fold always has weights."""
        weights = jax.ShapeDtypeStruct((), np.float32) if in_folds else self.weights
        arrays = RowShapes(self.labels, weights, self.qid)
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((self.layout.rows, *x.shape[1:]), x.dtype), arrays)

    def times(self, factors: Array) -> "Targets":
        """Multiply each row's weight by a factor."""
        return dataclasses.replace(self, weights=factors if self.weights is None else factors * self.weights)

    def placed(self, max_rows: int | None, margins: int, is_cheap: bool, backend: Backend) -> "Targets":
        """Put the arrays on the device, padded to their size class but to at most `max_rows`. None means no padding.

        `margins` is how many numbers a round adds to each row. The padding may be generous if a row `is_cheap`.
        """
        if self.layout.mesh is not None:
            return self
        if max_rows is None:
            return jax.tree.map(jnp.asarray, self)
        rows = self.layout.rows
        if max_rows == round_up(max_rows) and rows * 8 * margins <= SMALL_TABLE:
            max_rows = min(max_rows, margin_capacity(rows, margins, backend.device, is_cheap))
        return self.padded(max_rows, backend)

    def padded(self, rows: int, backend: Backend) -> "Targets":
        """Put the arrays on the device with more rows, which weigh 0 and repeat the last label and query."""
        labels, qid = (pad_rows(x, rows, backend, repeat=True) for x in (self.labels, self.qid))
        weights = pad_rows(self.weights, rows, backend)
        margins = pad_rows(self.base_margin, rows, backend, axis=1)
        labels, weights, margins, qid = jax.device_put((labels, weights, margins, qid))
        return Targets(labels, weights, margins, qid, Layout((rows,)), np.int32(self.layout.rows))

    def report(self, objective: Objective, prefix: str = "") -> Report:
        own = objective._check_labels(self.known_labels, f"{prefix}y")
        own += check_weights(self.weights, f"{prefix}sample_weight")
        own += check_margins(self.base_margin, f"{prefix}base_margin")
        weights, qid = self.layout.gather((self.weights, self.qid))
        return own.by_number(self.layout.number_at) + objective._check_queries(qid, weights, prefix)

    def intercept(self, objective: Objective) -> Array:
        return jnp.asarray(objective.intercept(*self._arrays(objective._intercept_by_sums)[:2]), jnp.float32)

    def bind_gradients(self, objective: Objective, backend: Backend) -> Gradients:
        bound, layout = objective._bind_with_biases(*self._arrays(objective._by_row), backend), self.layout

        def of_all_rows(margins: Array, key: Array | None, biases: Array | None) -> tuple[Array, Array, Array | None]:
            grad, hess, biases = layout.replicate(bound(layout.gather(margins), key, biases))
            return *layout.spread((grad, hess)), biases

        return bound if objective._by_row else of_all_rows

    def bind_hessian(self, objective: Objective) -> BoundHessian:
        return objective._bind_hessian(*self._arrays(by_row=True)[:2])

    def bind_leaf_quantiles(self, objective: Objective, backend: Backend) -> LeafQuantiles | None:
        if (bound := objective._bind_leaf_quantiles(*self._arrays(by_row=False)[:2], backend)) is None:
            return None
        gather = self.layout.gather
        return lambda margins, leaves, sampled, nodes: bound(gather(margins, 1), *gather((leaves, sampled), 2), nodes)

    def bind_metric(self, metric: Metric, objective: Objective, backend: Backend) -> BoundMetric:
        bound = metric._bind_margins(objective, *self._arrays(metric._by_row), backend)
        return bound if metric._by_row else lambda margins: bound(self.layout.gather(margins))

    def _arrays(self, by_row: bool) -> tuple[Array, Array | None, Array | None]:
        if by_row:
            return self.known_labels, self.real_weights, self.qid
        weights = self.weights if self.n_rows is None else self.real_weights
        return self.layout.gather((self.known_labels, weights, self.qid))


def read_targets(
    objective: Objective, layout: Layout, y: Any, sample_weight: Any, base_margin: Any, qid: Any, prefix: str = ""
) -> Targets:
    """Read the rows' labels and what goes with them. Across processes, each array is global or has this one's rows."""
    processes = Processes(layout.mesh)

    def is_own(given: Any) -> bool:
        return processes.several and layout.is_own(given if isinstance(given, jax.Array) else None)

    def rows(given: Any) -> int:
        return layout.own_rows if is_own(given) else layout.rows

    def laid_out(x: Any, given: Any, axis: int = 0, fill: Any = None) -> Any:
        if x is None or layout.mesh is None:
            return x
        if is_own(given) or (not processes.several and layout.is_own(x)):
            return layout.place(x, axis, 0 if fill is None else fill)
        return layout.spread(x, axis, "constant" if fill is None else "edge")

    given_y = next(iter(y.values()), None) if isinstance(y, Mapping) else y
    labels = packed(y, objective._label_fields, rows(given_y), f"{prefix}y")
    queries, weights = read_queries(qid, sample_weight, rows(sample_weight if qid is None else qid), prefix)
    margins = read_margins(base_margin, rows(base_margin), objective.n_outputs(labels.shape), f"{prefix}base_margin")
    if layout.mesh is None:
        return Targets(labels, weights, margins, queries, layout)
    named = {"sample_weight": weights, "base_margin": margins, "qid": queries}
    given = [f"y of shape {('rows', *labels.shape[1:])}", *(name for name, x in named.items() if x is not None)]
    processes.check_same(given, f"{prefix}arguments")
    if qid is not None and is_own(qid):
        queries = agreed_queries(qid, processes)
    # Padding needs a valid label, and this process may have none.
    a_label = np.concatenate(processes.exchange(np.asarray(labels)[:1]))[0] if layout.is_own(labels) else True
    return Targets(
        laid_out(labels, given_y, fill=a_label),
        laid_out(weights, sample_weight),
        laid_out(margins, base_margin, axis=1),
        laid_out(queries, qid),
        layout,
    )
