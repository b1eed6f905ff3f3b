"""Calls native/cpu/prepared_forest.cc through ctypes, which releases the GIL meanwhile."""

import ctypes
import functools
import weakref
from ctypes import POINTER, c_bool, c_char, c_int64, c_void_p
from typing import Any

import numpy as np

from jboost._common.library import load_library
from jboost._forest.ensemble import Ensemble

FLOAT32 = np.dtype(np.float32)
MAX_COPIED_CELLS = 2**12  # copying a table of this size to bytes takes less time than asking NumPy for its address


class ForestArrays(ctypes.Structure):
    """The struct of this name in C++, with the fields of its nested structs spelled out."""

    _fields_ = (
        ("routes", c_void_p),
        *(("bits", c_void_p), ("bitset_words", c_int64), ("pool", c_void_p), ("pool_words", c_int64)),
        *(("nodes", c_int64), ("starts", c_void_p)),
        *((name, c_void_p) for name in ("values", "intercept", "constant", "feature", "slope", "origin")),
        *((name, c_int64) for name in ("terms", "rounds", "groups", "parallel", "outputs", "features")),
    )


class SparseEntries(ctypes.Structure):
    """The struct of this name in C++."""

    _fields_ = (("starts", c_void_p), ("columns", c_void_p), ("absent", c_void_p))


@functools.cache
def _library() -> ctypes.CDLL:
    library = load_library()
    library.jboost_prepare_forest.argtypes, library.jboost_prepare_forest.restype = [POINTER(ForestArrays)], c_void_p
    library.jboost_free_forest.argtypes, library.jboost_free_forest.restype = [c_void_p], None
    # `jboost_margins` has no `argtypes`, since converting by them would take longer than walking a row.
    library.jboost_margins.restype = c_bool
    return library


def _address(array: np.ndarray, dtype: Any = None) -> c_void_p:
    """Return a pointer to an array's data, or to a copy if that is not laid out for C. It keeps the data alive."""
    return np.require(array, dtype, ("C", "ALIGNED")).ctypes.data_as(c_void_p)


class NativeForest:
    """Packed, compact trees that the compiled library has prepared. It raises `KernelsMissing` if there is none."""

    def __init__(self, trees: Ensemble, intercept: np.ndarray, n_features: int) -> None:
        assert trees.flat is not None
        library, flat, linear = _library(), trees.flat, trees.linear
        arrays = dict(routes=trees.routes.nodes, bits=trees.routes.categories, pool=flat.pool, starts=flat.starts)
        arrays |= dict(values=trees.values, intercept=intercept) | (linear._asdict() if linear else {})
        self._addresses = {name: _address(array) for name, array in arrays.items()}
        struct = ForestArrays(
            **self._addresses,
            **dict(zip(("rounds", "groups", "parallel", "nodes"), flat.tree_shape)),
            bitset_words=flat.bitset_words,
            pool_words=len(flat.pool),
            terms=linear.feature.shape[-1] if linear else 0,
            outputs=len(intercept),
            features=n_features,
        )
        self._handle, self._outputs = c_void_p(library.jboost_prepare_forest(struct)), len(intercept)
        if not self._handle:
            raise MemoryError("There is not enough memory to prepare the model's trees")
        self._add_up = library.jboost_margins
        # At exit, a daemon thread may still be walking the trees.
        weakref.finalize(self, library.jboost_free_forest, self._handle).atexit = False

    def margins(self, table: Any, rounds: int, base_margin: np.ndarray | None, max_threads: int) -> np.ndarray:
        """Add up the first rounds for a dense or sparse table of float32, to margins of [outputs, rows]."""
        rows, sparse = table.shape[0], None
        margins = np.empty((self._outputs, rows), np.float32)
        if not rows:
            return margins
        if isinstance(table, np.ndarray):
            is_small = table.size <= MAX_COPIED_CELLS and table.dtype is FLOAT32
            values = table.tobytes() if is_small else _address(table, FLOAT32)
        else:
            values, indices = _address(table.values, FLOAT32), (table.starts, table.columns)
            entries = *(_address(x, np.int32) for x in indices), _address(table.absent, FLOAT32)
            sparse = ctypes.byref(SparseEntries(*entries))
        base = None if base_margin is None else _address(base_margin, FLOAT32)
        result = ctypes.byref(c_char.from_buffer(margins))
        if not self._add_up(self._handle, values, sparse, rows, rounds, base, max_threads, result):
            raise MemoryError("There is not enough memory to walk the model's trees")
        return margins
