"""Turns bins back into values. A tree whose thresholds are all cuts cannot tell these from the original table."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._columns.schema import Schema
from jboost._data.binning.bins import Bins, check_bins
from jboost._distributed.layout import Layout
from jboost._forest.nodes import Routes
from jboost._jax.bounded import bounded_jit
from jboost._jax.checks import Report, require
from jboost._kernels.grower.finish_tree import thresholds
from jboost._kernels.sparse import SparseBins, SparseRows
from jboost._kernels.tables import BinMatrix, DenseBins, Table


def unbinned(bins: Bins, schema: Schema, name: str = "X") -> Table:
    """Make a table in which each cell holds the lowest value of its bin."""
    check_bins(bins)
    if not bins._schema.reads_as(schema):
        raise ValueError(f"{name} was binned with other columns or categories. Bin encode(X, like=model).")
    if isinstance(bins._matrix, SparseBins) and bins._layout.mesh is not None:
        raise TypeError(f"{name} is a sparse table that was binned on a mesh. Pass the table itself.")
    return _unbinned(bins._matrix, bins._layout, schema.n_features)


@bounded_jit(static_argnums=(1, 2))
def _unbinned(bins: BinMatrix, layout: Layout, features: int) -> Table:
    columns = jnp.arange(features, dtype=jnp.int32)
    if isinstance(bins, DenseBins):
        return _values(bins, columns[None], layout.gather(bin_numbers(bins, layout.capacity, features)))
    stored = jnp.minimum(jnp.searchsorted(bins.offsets[1:], bins.cells, side="right").astype(jnp.int32), features - 1)
    values = _values(bins, stored, bins.cells - bins.offsets[stored])
    return SparseRows(bins.starts[: layout.rows + 1], stored, values, _values(bins, columns, bins.absent[:features]))


def bin_numbers(bins: BinMatrix, rows: int, features: int) -> Array:
    """Expand bins to a plain matrix of int32[rows, features]."""
    if isinstance(bins, DenseBins):
        return bins.tiles[:, :rows].swapaxes(0, 1).reshape(rows, -1)[:, :features].astype(jnp.int32)
    return bins.read(*jnp.indices((rows, features), jnp.int32))


def _values(bins: BinMatrix, feature: Array, bin: Array) -> Array:
    lowest = jnp.where(bin == 0, -jnp.inf, thresholds(bins, feature, bin))
    values = jnp.where(bins.n_categories[feature] > 0, bin.astype(jnp.float32), lowest)
    return jnp.where(bin < bins.n_bins[feature], values, jnp.nan)


@bounded_jit(static_argnums=3)
def cuts_for(bins: BinMatrix, routes: Routes, used: Array | np.bool_, owner: str) -> tuple[Array, Report]:
    """Find the cut of each split, and check that the splits that are `used` lie exactly on one."""
    cut = _first_cut_from(bins, routes)
    needs_no_cut = (routes.left <= 0) | routes.categorical | ~used
    exact = needs_no_cut | (thresholds(bins, routes.feature, cut) == routes.threshold)
    message = f"{owner} has the threshold {{value}}, which is no cut of these bins. Pass X itself, not its bins."
    return cut, require(exact, routes.threshold, message)


def _first_cut_from(bins: BinMatrix, routes: Routes) -> Array:
    """Find by bisection the first cut of each node's feature that is not below its threshold."""

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) // 2
        below = (low < high) & (thresholds(bins, routes.feature, middle) < routes.threshold)
        return jnp.where(below, middle + 1, low), jnp.where(below, high, middle)

    return lax.fori_loop(0, 17, halve, (jnp.zeros_like(routes.feature), bins.n_bins[routes.feature]))[0]
