"""Tells whether two calls were given the same rows, whatever their shards and their padding."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._distributed.layout import WHOLE, Layout
from jboost._jax.bounded import bounded_jit
from jboost._kernels.sparse import SparseBins, SparseRows
from jboost._kernels.tables import TILE, DenseBins, table_specs
from jboost._numerics.draws import draw, mix
from jboost._numerics.segments import positions
from jboost._train.state import Carry, Training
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
    """Of 32-bit values and their row numbers, whatever the shards and the padding."""
    bits = lax.bitcast_convert_type(jnp.where(by_row == 0, 0, by_row), jnp.uint32).reshape(len(by_row), -1)
    place = draw(targets.layout.numbers().astype(jnp.uint32)[:, None], lax.iota(jnp.int32, bits.shape[1])[None])
    terms, is_real = draw(place, bits).sum(axis=1, dtype=jnp.uint32), targets.is_real
    return targets.layout.replicate(
        (terms if is_real is None else jnp.where(is_real > 0, terms, 0)).sum(dtype=jnp.uint32)
    )


@bounded_jit()
def table_checksums(training: Training) -> Array:
    """Of the bins, and of each evaluation set's table. These do depend on the shards."""
    pairs = [(training.bins, training.targets), *((s.table, s.targets) for s in training.sets)]
    return jnp.stack([_over_shards(lax.stop_gradient(table), targets.layout) for table, targets in pairs])


def _over_shards(table: Any, layout: Layout) -> Array:
    def in_shard(table: Any, counts: Array) -> Array:
        return layout.sum(_of_table(table, counts[0]))

    counts = np.array(layout.counts, np.int32)
    return layout.map(in_shard, (table_specs(table, layout), layout.spec()), WHOLE)(table, counts)


def _of_table(table: Any, rows: Array) -> Array:
    if isinstance(table, DenseBins):
        tile, row, lane = (lax.broadcasted_iota(jnp.int32, table.tiles.shape, axis) for axis in range(3))
        feature = tile * TILE + lane
        cells = _hash_sum(table.tiles, row, feature, (row < rows) & (feature < table.size[1]))
        feature, cut = (lax.broadcasted_iota(jnp.int32, table.edges.shape, axis) for axis in range(2))
        is_cut = (feature < table.size[1]) & (cut > 0) & (cut < table.n_bins[:, None])
        return cells + _hash_sum(table.edges, feature, cut, is_cut)
    if isinstance(table, SparseBins | SparseRows):
        entries = (table.cells,) if isinstance(table, SparseBins) else (table.columns, table.values)
        parts = [(table.starts, rows + 1), *((x, table.starts[rows]) for x in entries)]
        terms = [_hash_sum(x, positions(x), jnp.int32(i), positions(x) < end) for i, (x, end) in enumerate(parts)]
        return sum(terms[1:], terms[0])
    row, feature = (lax.broadcasted_iota(jnp.int32, table.shape, axis) for axis in range(2))
    return _hash_sum(jnp.where(jnp.isnan(table), jnp.nan, table), row, feature, row < rows)


def _hash_sum(x: Array, row: Array, column: Array, is_real: Array) -> Array:
    bits = x.view(jnp.uint32) if x.dtype.itemsize == 4 else x.astype(jnp.uint32)
    place = row.astype(jnp.uint32) * np.uint32(0x9E3779B9) + column.astype(jnp.uint32) * np.uint32(0x7FEB352D)
    return jnp.where(is_real, mix(bits ^ place), 0).sum(dtype=jnp.uint32)
