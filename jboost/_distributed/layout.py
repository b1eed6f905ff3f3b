"""`Layout`, which says how a table's rows are divided among the devices of a mesh.

Rows lie in shards of one size, each padded at its end with rows of weight 0. XLA partitions the work on single
rows and the integer sums over them. Native kernels are opaque to it, so they run under `shard_map`.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jboost._common.arrays import pad_axis
from jboost._common.limits import MAX_ROWS
from jboost._distributed.meshes import automatic, default_row_axes, is_global, row_sharding
from jboost._distributed.processes import Processes
from jboost._jax.transforms import is_compiling

T = TypeVar("T")
WHOLE = PartitionSpec()


@dataclasses.dataclass(frozen=True)
class Layout:
    """The division of rows into shards. Without a mesh there is one, and the methods change no array."""

    counts: tuple[int, ...]  # the number of rows in each shard, without padding
    mesh: Any = None  # a mesh with Auto axes
    row_axes: tuple[str, ...] = ()

    @classmethod
    def on(cls, mesh: Mesh | None, X: Any) -> Self:
        """Make a layout without rows yet: on the given mesh, or else on the one that `X` is spread over."""
        own = row_sharding(X)
        if mesh is None and own is None:
            return cls((0,))
        if mesh is not None and not isinstance(mesh, Mesh):
            raise TypeError(f"mesh must be a jax.sharding.Mesh, but is {mesh!r}")
        chosen: Any = own[0] if own is not None and mesh is None else mesh
        axes = own[1] if own is not None and own[0].shape == chosen.shape else default_row_axes(chosen)
        return cls((0,) * math.prod(chosen.shape[axis] for axis in axes), automatic(chosen), axes)

    def with_rows(self, rows: int, own: bool) -> Self:
        """Divide so many rows among the shards, in order. If they are each process's `own`, they stay with it."""
        holders = [(range(len(self.counts)), rows)]
        if own and (processes := Processes(self.mesh)).several:
            holders = processes.exchange((self.own_shards, rows))  # type: ignore[arg-type]
            if sum(len(shards) for shards, _ in holders) > len(self.counts):
                raise ValueError("Several processes hold the same rows of this mesh, so X must be a global jax.Array")
        counts = list(self.counts)
        for shards, count in holders:
            size = -(-count // len(shards))
            for nth, shard in enumerate(shards):
                counts[shard] = min(max(count - nth * size, 0), size)
        layout = dataclasses.replace(self, counts=tuple(counts))
        if layout.capacity > MAX_ROWS:
            raise ValueError(f"The table is padded to {layout.capacity} rows, but the most is {MAX_ROWS}")
        return layout

    @property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def size(self) -> int:
        """The number of rows in one shard, padding included."""
        return max(self.counts)

    @property
    def capacity(self) -> int:
        return self.size * len(self.counts)

    @property
    def firsts(self) -> np.ndarray:
        """The number of each shard's first row."""
        return np.cumsum((0, *self.counts[:-1]), dtype=np.int32)

    @property
    def batch_axes(self) -> tuple[str, ...]:
        return () if self.mesh is None else tuple(axis for axis in self.mesh.axis_names if axis not in self.row_axes)

    # These methods are for compiled code.

    def numbers(self) -> Array:
        """Return the row number at each padded position. Padding counts on from its shard's last row."""
        if self.capacity == self.rows:
            return self.keep_sharded(lax.iota(jnp.int32, self.rows))
        return self.keep_sharded((lax.iota(jnp.int32, self.size)[None] + self.firsts[:, None]).ravel())

    def number_at(self, place: Array) -> Array:
        """Return the number of the row at a padded position, or of the next row if that is padding."""
        if self.capacity == self.rows:
            return place
        shard, within = jnp.divmod(place, self.size)
        return jnp.asarray(self.firsts)[shard] + jnp.minimum(within, jnp.asarray(self.counts, jnp.int32)[shard])

    def weights(self, given: Array | None) -> Array | None:
        """Return the given weights, or else weights of 1 for rows and 0 for padding, or None if there is none."""
        if given is not None or self.capacity == self.rows:
            return given
        real = lax.iota(jnp.int32, self.size)[None] < jnp.asarray(self.counts, jnp.int32)[:, None]
        return self.keep_sharded(real.ravel().astype(jnp.float32))

    def spec(self, axis: int = 0) -> PartitionSpec:
        """Return the partition spec of an array that has its rows on this axis."""
        return PartitionSpec(*[None] * axis, self.row_axes or None)

    def map(self, function: Callable[..., T], in_specs: Any, out_specs: Any) -> Callable[..., T]:
        """Make a function run once on each shard."""
        if self.mesh is None:
            return function
        return jax.shard_map(function, mesh=self.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False)

    def sum(self, x: Array) -> Array:
        """Sum an array over the shards, inside a function that `map` runs."""
        return lax.psum(x, self.row_axes) if self.row_axes else x

    def max(self, x: Array) -> Array:
        return lax.pmax(x, self.row_axes) if self.row_axes else x

    def keep_sharded(self, arrays: T, axis: int = 0) -> T:
        """Tell XLA to keep the rows of these arrays in their shards."""
        return self._constrained(arrays, self.spec(axis))

    def replicate(self, arrays: T) -> T:
        """Give every device a whole copy of these arrays."""
        return self._constrained(arrays, WHOLE)

    def gather(self, arrays: T, axis: int = 0) -> T:
        """Give every device all rows of these arrays, without the padding."""

        def real_rows(x: Array) -> Array:
            runs = (lax.slice_in_dim(x, i * self.size, i * self.size + n, axis=axis) for i, n in enumerate(self.counts))
            return jnp.concatenate(list(runs), axis)

        whole = self.replicate(arrays)
        return whole if self.capacity == self.rows else self.replicate(jax.tree.map(real_rows, whole))

    def spread(self, arrays: T, axis: int = 0, mode: str = "constant") -> T:
        """Divide all rows among the shards. The padding is zeros, or with `mode="edge"` the last row again."""

        def padded(x: Array) -> Array:
            x = jnp.pad(x, [(0, self.capacity - self.rows if i == axis else 0) for i in range(x.ndim)], mode)
            if (self.firsts == np.minimum(np.arange(len(self.counts)) * self.size, self.rows)).all():
                return x
            runs = (lax.slice_in_dim(x, first, first + n, axis=axis) for first, n in zip(self.firsts, self.counts))
            last = lax.slice_in_dim(x, self.capacity - 1, self.capacity, axis=axis)
            filled = (jnp.concatenate([run, last.repeat(self.size - run.shape[axis], axis)], axis) for run in runs)
            return jnp.concatenate(list(filled), axis)

        return self.keep_sharded(arrays if self.capacity == self.rows else jax.tree.map(padded, arrays), axis)

    def _constrained(self, arrays: T, spec: PartitionSpec) -> T:
        return arrays if self.mesh is None else lax.with_sharding_constraint(arrays, NamedSharding(self.mesh, spec))

    # These methods run on the host, for the shards that this process holds.

    def is_own(self, arrays: Any) -> bool:
        """Return whether these arrays hold only this process's rows, which the host must divide among its shards."""
        return self.mesh is not None and not (is_global(arrays) or is_compiling())

    @property
    def own_shards(self) -> tuple[int, ...]:
        return tuple(sorted(set(self._shard_by_device().values())))

    @property
    def own_rows(self) -> int:
        return sum(self.counts[shard] for shard in self.own_shards)

    def own_runs(self) -> list[slice]:
        """Return the slice of this process's rows that each of its shards holds."""
        ends = np.cumsum([0, *(self.counts[shard] for shard in self.own_shards)]).tolist()
        return list(map(slice, ends, ends[1:]))

    def device_of(self, shard: int) -> Any:
        return next(device for device, held in self._shard_by_device().items() if held == shard)

    def assemble(self, shards: Sequence[Any], axis: int = 0) -> Array:
        """Make one global array from an array for each of `own_shards`."""
        if self.mesh is None:
            return jnp.asarray(shards[0])
        by_shard = dict(zip(self.own_shards, shards))
        shape = [length * len(self.counts) if i == axis else length for i, length in enumerate(shards[0].shape)]
        parts = [jax.device_put(by_shard[shard], device) for device, shard in self._shard_by_device().items()]
        return jax.make_array_from_single_device_arrays(tuple(shape), NamedSharding(self.mesh, self.spec(axis)), parts)

    def place(self, own: Any, axis: int = 0, fill: Any = 0) -> Array:
        """Make one global array from this process's rows."""
        shards = np.split(np.asarray(own), [run.stop for run in self.own_runs()], axis)[:-1]
        return self.assemble([pad_axis(shard, self.size, axis, fill) for shard in shards], axis)

    def fetch(self, x: Array) -> np.ndarray:
        """Bring this process's rows of a sharded array to the host, without the padding."""
        if self.mesh is None:
            return np.asarray(x)
        by_device = {part.device: part.data for part in x.addressable_shards}
        return np.concatenate([np.asarray(by_device[self.device_of(i)])[: self.counts[i]] for i in self.own_shards])

    def _shard_by_device(self) -> dict[Any, int]:
        if self.mesh is None:
            return {None: 0}
        indices = NamedSharding(self.mesh, self.spec()).addressable_devices_indices_map((len(self.counts),))
        return {device: index[0].start or 0 for device, index in indices.items()}  # type: ignore[index]
