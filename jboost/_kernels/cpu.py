"""Loads the compiled library, and runs its C++ kernels on XLA's thread pool."""

import ctypes
import importlib.resources
from collections.abc import Callable, Sequence

import jax
from jax import Array

from jboost._kernels.calls import Gpu, Launch, Word, call
from jboost._kernels.interface import Budget


class KernelsMissing(RuntimeError):
    """Says why tuned kernels cannot run, and the cure."""


def load_library() -> ctypes.CDLL:
    path = importlib.resources.files("jboost._kernels") / "libjboost.so"
    if not path.is_file():
        raise KernelsMissing("jboost was installed without a C++ compiler. Install one, then reinstall jboost.")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise KernelsMissing(f"Its library does not load ({error}). Reinstall jboost on this machine.") from error


class Cpu:
    is_gpu = False
    budget = Budget(pool_bytes=2**29, batch_bytes=2**27, lossguide_batch=8, free_branches=True, cache_bytes=2**24)

    def __init__(self) -> None:
        jax.ffi.register_ffi_target("jboost_cpu", jax.ffi.pycapsule(load_library().jboost_cpu), platform="cpu")

    def run(self, name: str, words: Sequence[Word], launches: Callable[[Gpu], list[Launch]]) -> Sequence[Array]:
        return call("jboost_cpu", words, name=name)
