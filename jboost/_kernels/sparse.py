"""Sparse tables as the kernels see them: each row's entries side by side, as in CSR."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray, array_module, static
from jboost._jax.transforms import pytree


@pytree
class SparseBins:
    """As `DenseBins`, for a sparse table. A stored entry is one number: its cell in a histogram."""

    starts: Array  # int32[rows + 1]: where each row's entries begin
    cells: Array  # int32[entries]: offsets[feature] + bin, so ascending within a row
    absent: Array  # int32[features]: the bin of the rows that store nothing
    edges: Array  # float32[cells]
    n_bins: Array
    n_categories: Array
    offsets: Array
    size: Array
    bitset_words: int = static()

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts.shape[-1] - 1, self.n_bins.shape[-1]

    @property
    def n_cells(self) -> int:
        return self.edges.shape[-1]

    def read(self, row: Array, feature: Array) -> Array:
        first = self.offsets[feature]
        place, inside = _first_in_row(self, self.cells, row, first)
        stored = inside & (self.cells[place] < self.offsets[feature + 1])
        return jnp.where(stored, self.cells[place] - first, self.absent[feature])


@pytree
class SparseRows:
    """A sparse table of values. It has a capacity of at least one entry, and what follows the last row's is junk."""

    starts: AnyArray  # int32[rows + 1]: where each row's entries begin
    columns: AnyArray  # int32[entries]: in range, and strictly ascending within a row
    values: AnyArray  # float32[entries]
    absent: AnyArray  # float32[features]: the value of the rows that store nothing
    size: AnyArray | None = None  # int32[2]: the rows and features that are real, unless all are

    @property
    def shape(self) -> tuple[int, int]:
        return self.starts.shape[-1] - 1, self.absent.shape[-1]

    def read(self, row: Array, feature: Array) -> Array:
        place, inside = _first_in_row(self, self.columns, row, feature)
        return jnp.where(inside & (self.columns[place] == feature), self.values[place], self.absent[feature])

    def dense(self, first: Array | int, rows: int) -> Array:
        """Some rows from `first` on, as float32[rows, features]. Those past the end store nothing."""
        entries = min(len(self.values), rows * len(self.absent))
        starts = self.starts[jnp.minimum(first + jnp.arange(rows + 1, dtype=jnp.int32), self.shape[0])]
        places = starts[0] + jnp.arange(entries, dtype=jnp.int32)
        block = jnp.broadcast_to(self.absent[None], (rows, len(self.absent)))
        return block.at[owners(starts - starts[0], entries), self.columns[places]].set(self.values[places], mode="drop")


def owners(starts: Array, entries: int) -> Array:
    """The run that each place lies in, given where each begins and the last ends. After that, the number of runs."""
    return jnp.cumsum(jnp.zeros(entries, jnp.int32).at[starts[1:]].add(1, mode="drop"), dtype=jnp.int32)


def search_runs(keys: Array, begin: Array, end: Array, wanted: Array, longest: int, side: str = "left") -> Array:
    """`searchsorted` in a different ascending run `keys[begin:end]` for each wanted key. Gives places in `keys`."""

    def halve(_: Any, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = low + (high - low) // 2
        key = keys[xp.minimum(middle, len(keys) - 1)]
        before = (low < high) & (key < wanted if side == "left" else key <= wanted)
        return xp.where(before, middle + 1, low), xp.where(before, high, middle)

    if (xp := array_module(keys, begin, end, wanted)) is np:
        return functools.reduce(lambda bounds, _: halve(_, bounds), range(longest.bit_length()), (begin, end))[0]
    return lax.fori_loop(jnp.int32(0), jnp.int32(longest.bit_length()), halve, (begin, end))[0]


def _first_in_row(table: SparseBins | SparseRows, keys: Array, row: Array, least: Array) -> tuple[Array, Array]:
    place = search_runs(keys, table.starts[row], table.starts[row + 1], least, table.shape[1])
    return place, place < table.starts[row + 1]
