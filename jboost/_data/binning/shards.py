"""Tables whose rows lie in shards. Inside `Layout.map`, each shard is an ordinary table."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._distributed.layout import WHOLE, Layout
from jboost._distributed.processes import Processes
from jboost._kernels.sparse import SparseRows
from jboost._kernels.tables import Table, table_specs
from jboost._programs.capacity import entry_capacity


def over_shards(layout: Layout, function: Callable[..., Array], table: Any, *whole: Any, axis: int) -> Array:
    """Call `function(table, *whole)` on each shard, and put the results side by side on an axis."""
    return layout.map(function, (table_specs(table, layout), *[WHOLE] * len(whole)), layout.spec(axis))(table, *whole)


def shard_table(table: Table, layout: Layout, name: str = "X") -> Table:
    if layout.mesh is None:
        return table
    if not isinstance(table, SparseRows):
        return layout.place(table) if layout.is_own(table) else layout.spread(table)
    if not layout.is_own(table):
        raise TypeError(f"{name} is sparse, so it can be sharded only outside jit. Use jboost.bin_features(mesh=).")
    starts, columns, values = shard_entries(layout, np.asarray(table.starts), table.columns, table.values)
    return SparseRows(starts, columns, values, jnp.asarray(np.asarray(table.absent)))


def shard_entries(layout: Layout, starts: np.ndarray, *by_entry: Any) -> list[Array]:
    """Shard the row starts and the entries of this process's sparse rows, padded to one length in all shards."""
    runs = [starts[run.start : run.stop + 1] for run in layout.own_runs()]
    capacity = entry_capacity(max(Processes(layout.mesh).exchange(max(int(run[-1] - run[0]) for run in runs))))
    shards = [[np.pad(run - run[0], (0, layout.size + 1 - len(run)), "edge").astype(np.int32) for run in runs]]
    for entries in map(np.asarray, by_entry):
        pieces = [entries[run[0] : run[-1]] for run in runs]
        shards.append([np.pad(piece, (0, capacity - len(piece))) for piece in pieces])
    return [layout.assemble(arrays) for arrays in shards]
