"""What passes through the seam between policy and kernels. `reference.py` says what each kernel computes."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._kernels.sparse import SparseBins, SparseRows
from jboost._transforms import pytree, static

TILE = 32  # features that lie side by side: one row of a tile of bytes is one sector of GPU memory
# A partition reads one column. Up to this width, a second copy by column repays its memory.
WIDEST_WITH_COLUMNS = 128
NO_VALUE = np.uint32(2**32 - 1)
FLOAT32 = np.finfo(np.float32)


def canonical(x: Array) -> Array:
    """Feature values as they are compared: never subnormal, and always below a threshold of infinity."""
    return jnp.where(jnp.abs(x) < FLOAT32.tiny, 0, jnp.minimum(x, FLOAT32.max))


def index_dtype(count: int) -> np.dtype:
    """The narrowest type that can number `count` things."""
    return np.dtype(np.uint8 if count <= 2**8 else np.uint16 if count <= 2**16 else np.int32)


@pytree
class DenseBins:
    """A table of bins. A feature's values take bins [0, n_bins), and its missing values, if any, take the next."""

    tiles: Array  # uint8 or uint16 [tiles, rows, TILE]
    columns: Array | None  # the same as [features, rows], where a second copy pays
    n_bins: Array  # int32[features]
    offsets: Array  # int32[features + 1]: where each feature's cells begin in a histogram
    n_cells: int = static()  # the room for a histogram, at least offsets[-1]
    categorical: tuple[tuple[int, int], ...] = static(default=())  # each such feature and its n_bins: a bin per level

    @property
    def shape(self) -> tuple[int, int]:
        return self.tiles.shape[-2], self.n_bins.shape[-1]


BinMatrix = DenseBins | SparseBins
Table = Array | SparseRows


class Routes(NamedTuple):
    """Nodes that send rows left or right. The arrays share their leading axes."""

    left: Array  # int32: the left child, or -1 at a leaf; the right child is left + 1
    feature: Array  # int32
    threshold: Array  # int32 for bins, float32 for values; what is below goes left
    missing_left: Array  # bool
    categorical: Array  # bool: whether `categories` decides in place of `threshold`
    categories: Array  # uint32[..., words]: a bit for each category, set if it goes right

    def sanitized(self, n_features: int) -> tuple["Routes", Array]:
        """Trees along the last axis that a kernel can walk safely, and which nodes had to become leaves for that."""
        nodes = lax.broadcasted_iota(jnp.int32, self.left.shape, self.left.ndim - 1)
        splits = (self.left > nodes) & (self.left < self.left.shape[-1] - 1)
        splits &= (self.feature >= 0) & (self.feature < n_features)
        safe = self._replace(left=jnp.where(splits, self.left, -1), feature=jnp.where(splits, self.feature, 0))
        return safe, ~splits & (self.left >= 0)


class Penalties(NamedTuple):
    reg_lambda: Array
    reg_alpha: Array
    min_hess: Array  # of a child


class SplitJobs(NamedTuple):
    """Nodes to find splits for, as [models, batch], with siblings side by side."""

    slot: Array  # int32: where its histogram is, or -1 for no job
    sibling: Array  # int32: if not -1, `slot` holds the parent's histogram, and this slot is to be subtracted
    keep: Array  # bool: whether the difference will be read from `slot` later
    totals: Array  # int64[..., 2]
    bounds: Array  # float32[..., 2]: the lowest and highest weight of a child
    allowed: Array  # bool[..., features]


class Candidates(NamedTuple):
    """Each node's best split. Only `score` means anything where that is minus infinity."""

    score: Array  # float32: the sum over both children
    feature: Array  # int32
    cut: Array  # int32: the bins below go left
    missing_left: Array  # bool
    left_sums: Array  # int64[..., 2]


class Budget(NamedTuple):
    """How much a back end likes to hold at once. None of it changes a result."""

    pool_bytes: int  # the histograms of one model
    batch_bytes: int  # the scratch space of the models that grow together
    lossguide_batch: int  # the nodes that a step may expand on speculation
    free_branches: bool  # whether a loop can test data without stalling the device
    few_cells: int = 0  # so many of the table take less time to sum than a launch does
    cache_bytes: int = 2**62  # a batch of more than a few models stays within this too


class Kernels(Protocol):
    """The hot array operations. `rows` is a back end's own record of each row's gradients and node."""

    @property
    def budget(self) -> Budget: ...
    def sort(self, keys: Array, payload: Array) -> tuple[Array, Array]: ...
    def distinct_values(self, values: Array, counted: Array, wanted: Array, limit: int) -> Array: ...
    def assign_bins(self, values: Array, edges: Array, n_bins: Array) -> Array: ...
    def count_exponents(self, grad: Array, hess: Array) -> Array: ...
    def start_tree(
        self, grad: Array, hess: Array, scales: Array, keep_all: Array, n_nodes: int, pool_shape: tuple[int, int]
    ) -> tuple[Any, Array, Array]: ...
    def focus(self, bins: BinMatrix, rows: Any, in_tree: Array) -> Any: ...
    def partition(self, bins: BinMatrix, rows: Any, nodes: Array, routes: Routes) -> tuple[Any, Array]: ...
    def histogram(
        self, bins: BinMatrix, rows: Any, pool: Array, nodes: Array, slots: Array, in_tree: Array, unused: bool
    ) -> Array: ...
    def best_splits(
        self, bins: BinMatrix, pool: Array, jobs: SplitJobs, penalties: Penalties, directions: Array, in_tree: Array
    ) -> tuple[Array, Candidates]: ...
    def draw_columns(self, seeds: Array, counts: Array, n_features: int) -> Array: ...
    def best_first(self, children: Array, gains: Array, length: int) -> Array: ...
    def find_leaves(self, table: BinMatrix | Table, trees: Routes) -> Array: ...
    def sum_leaves(self, table: Table, trees: Routes, values: Array, n_rounds: Array) -> Array: ...
