"""A table as small integers, ready for any number of fits."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jax import Array

from jboost._base.pickling import Versioned, public_in, restored_arrays
from jboost._columns.schema import Schema
from jboost._common.arrays import static
from jboost._distributed.layout import Layout
from jboost._jax.host import as_numpy_if_known
from jboost._jax.transforms import pytree
from jboost._kernels.grower.finish_tree import thresholds
from jboost._kernels.sparse import SparseBins
from jboost._kernels.tables import BinMatrix, DenseBins


@public_in("jboost")
@pytree
class Bins(Versioned):
    """A binned table, from `bin_features`. `fit`, `init` and `step` take it in place of `X`.

    Examples:
        >>> bins = jboost.bin_features([[1.0], [2.0], [5.0]], max_bin=4)
        >>> bins.shape, bins.cuts.tolist()
        ((3, 1), [[2.0, 5.0, inf]])
    """

    _matrix: BinMatrix
    _schema: Schema = static()
    _max_bin: int = static()
    _layout: Layout = static()

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of features."""
        return self._layout.rows, self._schema.n_features

    @property
    def max_bin(self) -> int:
        return self._max_bin

    @property
    def cuts(self) -> Array:
        """The values at which bins begin, as float32[features, max_bin - 1], ascending and padded with infinity."""
        by_row: Any = dict.fromkeys(
            ("tiles", "columns") if isinstance(self._matrix, DenseBins) else ("starts", "cells")
        )
        matrix = dataclasses.replace(self._matrix, **by_row)
        feature, cut = np.ogrid[: self.shape[1], 1 : self.max_bin]
        find = functools.partial(thresholds, feature=feature.astype(np.int32), cut=cut.astype(np.int32))
        for _ in matrix.n_bins.shape[:-1]:  # of a stack
            find = jax.vmap(find)
        return jax.device_put(find(as_numpy_if_known(matrix)))

    def _state(self) -> dict[str, Any]:
        if self._layout.mesh is not None:
            raise TypeError("Bins on a mesh cannot be pickled. Bin the table without one.")
        return {
            "matrix": as_numpy_if_known(vars(self._matrix)),
            "features": self._schema.write(),
            "max_bin": self._max_bin,
            "rows": self._layout.rows,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        matrix = (DenseBins if "tiles" in state["matrix"] else SparseBins)(**restored_arrays(state["matrix"]))
        vars(self).update(
            _matrix=matrix,
            _schema=Schema.restored(state["features"]),
            _max_bin=state["max_bin"],
            _layout=Layout((state["rows"],)),
        )

    def __repr__(self) -> str:
        return f"Bins({self._schema.n_features} features)"


def check_bins(bins: Bins) -> None:
    if not isinstance(bins, Bins):
        raise TypeError(f"Expected the result of jboost.bin_features, but got a {type(bins).__name__}")
    if batch_shape := bins._matrix.n_bins.shape[:-1]:
        raise ValueError(f"These are bins of several tables, with shape {batch_shape}. Use jax.vmap.")
