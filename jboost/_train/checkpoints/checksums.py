"""Tells whether two calls were given the same rows, whatever their shards and their padding."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._distributed.layout import WHOLE
from jboost._jax.bounded import bounded_jit
from jboost._kernels.sparse import SparseBins, SparseRows
from jboost._kernels.tables import TILE, DenseBins, as_matrix, table_specs, true_size
from jboost._numerics.draws import draw, mix
from jboost._numerics.segments import positions
from jboost._tables.sparse import owners
from jboost._train.runner.state import Carry, Training
from jboost._train.targets import Targets


@bounded_jit()
def target_checksums(training: Training) -> list[Array]:
    sums = []
    for t in training.all_targets:
        margins = None if t.base_margin is None else t.base_margin.T
        sums += [_checksum(x, t) for x in (t.labels, t.weights, margins, t.qid) if x is not None]
    return sums


@bounded_jit()
def margin_checksums(carry: Carry, training: Training) -> Array:
    pairs = zip((carry.sums, *carry.eval_sums), training.all_targets)
    return training.targets.layout.replicate(jnp.stack([_checksum(sums.T, targets) for sums, targets in pairs]))  # type: ignore[union-attr]


def _checksum(by_row: Array, targets: Targets) -> Array:
    """Hash 32-bit values together with their row numbers, in a way that shards and padding do not change."""
    bits = lax.bitcast_convert_type(jnp.where(by_row == 0, 0, by_row), jnp.uint32).reshape(len(by_row), -1)
    place = draw(targets.layout.numbers().astype(jnp.uint32)[:, None], lax.iota(jnp.int32, bits.shape[1])[None])
    terms, is_real = draw(place, bits).sum(axis=1, dtype=jnp.uint32), targets.is_real
    terms = terms if is_real is None else jnp.where(is_real > 0, terms, 0)
    return targets.layout.replicate(terms.sum(dtype=jnp.uint32))


@bounded_jit()
def table_checksums(training: Training) -> Array:
    """Hash the bins, each evaluation set's table, and the training table's values if the fit keeps them."""
    pairs = [(training.bins, training.targets), *((s.table, s.targets) for s in training.sets)]
    pairs += [] if training.table is None else [(training.table, training.targets)]
    sums = jnp.stack([_over_shards(lax.stop_gradient(table), targets) for table, targets in pairs])
    return training.targets.layout.replicate(sums)


def _over_shards(table: Any, targets: Targets) -> Array:
    layout = targets.layout

    def in_shard(table: Any, firsts: Array, counts: Array) -> Array:
        return layout.sum(_of_rows(table, firsts[0], counts[0]))

    counts = np.array(layout.counts, np.int32) if targets.n_rows is None else targets.n_rows[None]
    specs = table_specs(table, layout), layout.spec(), layout.spec()
    total = layout.map(in_shard, specs, WHOLE)(table, layout.firsts, counts)
    if isinstance(table, DenseBins):
        feature, cut = (lax.broadcasted_iota(jnp.int32, table.edges.shape, axis) for axis in range(2))
        is_cut = (feature < table.size[1]) & (cut > 0) & (cut < table.n_bins[:, None])
        return total + _hash_sum(table.edges, feature, cut, is_cut)
    if isinstance(table, SparseBins):
        cell = positions(table.edges)
        return total + _hash_sum(table.edges, cell, jnp.int32(0), cell < table.offsets[table.size[1]])
    return total


def _of_rows(table: Any, first: Array, rows: Array) -> Array:
    """Hash the real rows of one shard, the first of which has this number in the whole table."""
    if isinstance(table, DenseBins):
        tile, row, lane = (lax.broadcasted_iota(jnp.int32, table.tiles.shape, axis) for axis in range(3))
        feature = tile * TILE + lane
        return _hash_sum(table.tiles, first + row, feature, (row < rows) & (feature < table.size[1]))
    if isinstance(table, SparseBins | SparseRows):
        keys, values = (table.cells, table.cells) if isinstance(table, SparseBins) else (table.columns, table.values)
        return _hash_sum(values, first + owners(table.starts, len(keys)), keys, positions(keys) < table.starts[rows])
    values = as_matrix(table)
    row, feature = (lax.broadcasted_iota(jnp.int32, values.shape, axis) for axis in range(2))
    is_real = (row < rows) & (feature < true_size(table)[1])
    return _hash_sum(jnp.where(jnp.isnan(values), jnp.nan, values), first + row, feature, is_real)


def _hash_sum(x: Array, row: Array, column: Array, is_real: Array) -> Array:
    bits = x.view(jnp.uint32) if x.dtype.itemsize == 4 else x.astype(jnp.uint32)
    place = row.astype(jnp.uint32) * np.uint32(0x9E3779B9) + column.astype(jnp.uint32) * np.uint32(0x7FEB352D)
    return jnp.where(is_real, mix(bits ^ place), 0).sum(dtype=jnp.uint32)
