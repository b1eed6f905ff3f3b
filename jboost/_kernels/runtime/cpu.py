"""Runs the C++ kernels on XLA's thread pool."""

from typing import Any

import jax

from jboost._kernels.runtime.arguments import call, pack
from jboost._kernels.runtime.device import Budget, Device, Launches, load_library, struct_of


class Cpu(Device):
    is_native = True
    budget = Budget(
        pool_bytes=2**29, batch_bytes=2**27, lossguide_batch=8, free_branches=True, cache_bytes=2**24, spare_cells=2**17
    )

    def __init__(self) -> None:
        jax.ffi.register_ffi_target("jboost_cpu", jax.ffi.pycapsule(load_library().jboost_cpu), platform="cpu")

    def run(self, kernel: str, launches: Launches | None = None, /, **arguments: Any) -> dict[str, Any]:
        return call("jboost_cpu", list(pack(struct_of(kernel), arguments)), target_zeroes=True, name=kernel)
