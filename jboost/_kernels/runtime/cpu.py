"""Runs the C++ kernels on XLA's thread pool."""

import copy
import ctypes
from typing import Any

import jax
import numpy as np

from jboost._kernels.runtime.arguments import call, pack
from jboost._kernels.runtime.device import Budget, Device, Launches, load_library, struct_of


class Cpu(Device):
    is_native = True
    budget = Budget(
        pool_bytes=2**29, batch_bytes=2**27, lossguide_batch=8, free_branches=True, cache_bytes=2**24, spare_cells=2**17
    )

    max_threads = 0

    def __init__(self) -> None:
        self.library = load_library()
        jax.ffi.register_ffi_target("jboost_cpu", jax.ffi.pycapsule(self.library.jboost_cpu), platform="cpu")

    @property
    def description(self) -> str:
        compiler, vectors = self.library.jboost_compiler, self.library.jboost_vectors
        compiler.restype = vectors.restype = ctypes.c_char_p
        return f"C++ kernels with {vectors().decode()} vectors, compiled by {compiler().decode()}"

    def with_threads(self, count: int) -> Device:
        limited = copy.copy(self)
        limited.max_threads = count
        return limited

    def run(self, kernel: str, launches: Launches | None = None, /, **arguments: Any) -> dict[str, Any]:
        words = list(pack(struct_of(kernel), arguments))
        return call("jboost_cpu", words, target_zeroes=True, name=kernel, max_threads=np.int64(self.max_threads))
