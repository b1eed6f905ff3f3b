"""Sparse tables as the kernels see them: each row's entries side by side, as in CSR."""

import jax
import jax.numpy as jnp
from jax import Array

from jboost._common.arrays import static
from jboost._jax.transforms import pytree
from jboost._tables.sparse import SparseRows, search_runs

jax.tree_util.register_dataclass(SparseRows)


@pytree
class SparseBins:
    """A sparse table of bins, with the fields of `DenseBins`. A stored entry is its cell in a histogram."""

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
        place = search_runs(self.cells, self.starts[row], self.starts[row + 1], first, self.shape[1])
        stored = (place < self.starts[row + 1]) & (self.cells[place] < self.offsets[feature + 1])
        return jnp.where(stored, self.cells[place] - first, self.absent[feature])
