"""Runs the C++ kernels on XLA's thread pool."""

import ctypes
from typing import Any

import jax
import numpy as np

from jboost._common.library import load_library
from jboost._kernels.runtime.arguments import Word, call
from jboost._kernels.runtime.device import Budget, Device, Launch


class Cpu(Device):
    """The C++ kernels."""

    is_native = skips_padding = True
    budget = Budget(
        pool_bytes=2**29,
        batch_bytes=2**27,
        lossguide_batch=8,
        cache_bytes=2**24,
        spare_cells=2**17,
        cells_a_second=2**27,
    )

    def __init__(self) -> None:
        library = load_library()
        jax.ffi.register_ffi_target("jboost_cpu", jax.ffi.pycapsule(library.jboost_cpu), platform="cpu")
        compiler, vectors = library.jboost_compiler, library.jboost_vectors
        compiler.restype = vectors.restype = ctypes.c_char_p
        self.description = f"C++ kernels with {vectors().decode()} vectors, compiled by {compiler().decode()}"

    def _call(self, kernel: str, launches: list[Launch], words: list[Word]) -> dict[str, Any]:
        return call("jboost_cpu", words, target_zeroes=True, name=kernel, max_threads=np.int64(self.max_threads))
