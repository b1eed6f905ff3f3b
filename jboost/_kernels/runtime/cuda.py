"""Loads the CUDA kernels, and launches them on XLA's stream."""

import contextlib
import contextvars
import ctypes
import re
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jboost._common.library import KernelsMissing, load_library
from jboost._kernels.runtime.arguments import Word, call
from jboost._kernels.runtime.device import Budget, Device, Gpu, Launch
from jboost._kernels.runtime.nvrtc import Compiler

DRIVER_NEEDED = 12040  # for cuKernelGetParamInfo
SHARED_BYTES_NEEDED = 2**16
FIRST_KERNEL = "fixed_point.count_exponents"  # that every fit launches

# These constants are from cuda.h. Its Python bindings take longer to import than a small fit takes to run.
MULTIPROCESSOR_COUNT, COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 16, 75, 76
MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8

# A kernel's name is "file.function", its bytes of shared memory, and a digest that makes it safe in any cache.
_KERNEL_NAME = re.compile(r"(\w+\.\w+)\.(\d+)@\w+")
_to_load: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("to_load", default=None)


class Cuda(Device):
    """The CUDA kernels, for all of this process's cards."""

    target = "jboost_cuda"
    is_native = is_gpu = skips_padding = True
    budget = Budget(
        pool_bytes=2**31,
        batch_bytes=2**31,
        lossguide_batch=128,
        steps_a_test=4,
        rounds_a_test=10,
        few_cells=2**23,
        spare_cells=2**21,
    )

    def __init__(self) -> None:
        self.library, self.driver = load_library(), ctypes.CDLL("libcuda.so.1")
        if (driver_version := self._ask("cuDriverGetVersion")) < DRIVER_NEEDED:
            raise KernelsMissing("They need a driver for CUDA 12.4 or later. Upgrade NVIDIA's driver.")
        devices = jax.local_devices(backend="cuda")
        self.cards = [self._ask("cuDeviceGet", device.local_hardware_id) for device in devices]
        self.gpu = Gpu(
            max(self._of_cards(MULTIPROCESSOR_COUNT)), min(self._of_cards(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN))
        )
        if self.gpu.shared_bytes < SHARED_BYTES_NEEDED:
            raise KernelsMissing(f"They need 64 KiB of shared memory, and this GPU has {self.gpu.shared_bytes} bytes.")
        self.budget = self.budget._replace(cells_a_second=2**29 * self.gpu.processors)
        versions = zip(self._of_cards(COMPUTE_CAPABILITY_MAJOR), self._of_cards(COMPUTE_CAPABILITY_MINOR))
        self.architectures = {card: 10 * major + minor for card, (major, minor) in zip(self.cards, versions)}
        self.compiler = Compiler(
            driver_version, "cuda12" if "cuda 12" in devices[0].client.platform_version else "cuda"
        )
        self.digest, self.identity = self.compiler.digest, f"{self.gpu} {self.compiler.digest}"
        cards = " and ".join(str(architecture / 10) for architecture in sorted({*self.architectures.values()}))
        is_shipped = all(map(self.compiler.shipped_for, self.architectures.values()))
        self.description = (
            f"CUDA kernels, {'shipped' if is_shipped else 'compiled by NVRTC'} for compute capability {cards}"
        )
        self._begin_compiling(FIRST_KERNEL)  # This raises if NVRTC is needed and missing.
        self.modules: dict[tuple[str, int], ctypes.c_void_p] = {}
        self.loaded: set[str] = set()
        self.lock = threading.Lock()
        jax.ffi.register_ffi_target(self.target, jax.ffi.pycapsule(self.library.jboost_cuda), platform="CUDA")

    def _call(self, kernel: str, launches: list[Launch], words: list[Word]) -> dict[str, Any]:
        names = [f"{launch.kernel}.{launch.shared_bytes}@{self.digest}" for launch in launches]
        with self.loading_together() as to_load:
            to_load.update(names)
            for launch in launches:
                self._begin_compiling(launch.kernel)
        shapes = np.array([[*x.grid_on(self.gpu), x.threads, x.shared_bytes] for x in launches], np.int64).ravel()
        return call(self.target, words, target_zeroes=False, names=" ".join([*names, ""]), shapes=shapes)

    def _begin_compiling(self, kernel: str) -> None:
        for architecture in self.architectures.values():
            self.compiler.binary(kernel, architecture)

    @contextlib.contextmanager
    def loading_together(self, by_caller: bool = False) -> Iterator[set[str]]:
        if (to_load := _to_load.get()) is not None:
            yield to_load
            return
        before = _to_load.set(to_load := set())
        try:
            yield to_load
        finally:
            _to_load.reset(before)
        for name in () if by_caller else to_load:
            self.load(name)

    def kernels_in(self, program: jax.stages.Lowered) -> list[str]:
        return sorted({match[0] for match in _KERNEL_NAME.finditer(program.as_text())})

    def load(self, name: str) -> None:
        """Hand a kernel to the C++ launcher, once NVRTC has compiled it."""
        if name in self.loaded:
            return
        source, shared_bytes = _KERNEL_NAME.findall(name)[0]
        found = {card: self._find(source, int(shared_bytes), card) for card in self.architectures}
        launch, kernel, argument_bytes = next(iter(found.values()))
        handles, current_card = [kernel], None
        if len({*self.architectures.values()}) > 1:
            handles = [found[card][1] if card in found else None for card in range(max(found) + 1)]
            current_card = self.driver.cuCtxGetDevice
        array = (ctypes.c_void_p * len(handles))(*(ctypes.cast(handle, ctypes.c_void_p) for handle in handles))
        self.library.jboost_add_kernel(name.encode(), launch, argument_bytes, current_card, array, len(array))
        self.loaded.add(name)

    def _find(self, source: str, shared_bytes: int, card: int) -> tuple[Any, Any, ctypes.c_size_t]:
        """Find the function that launches a kernel on this card, the kernel's handle, and the size of its struct."""
        key, function = (source, self.architectures[card]), source.partition(".")[2]
        binary = self.compiler.binary(*key).result()
        with self.lock, self._in_context_of(card):
            if key not in self.modules:
                self._call_driver(
                    "cuLibraryLoadData", ctypes.byref(module := ctypes.c_void_p()), binary, None, None, 0, None, None, 0
                )
                self.modules[key] = module
            kernel, offset, size = ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
            self._call_driver("cuLibraryGetKernel", ctypes.byref(kernel), self.modules[key], function.encode())
            self._call_driver(
                "cuKernelGetParamInfo", kernel, ctypes.c_size_t(0), ctypes.byref(offset), ctypes.byref(size)
            )
            # A kernel's own shared variables count against the 48 KiB that it gets unasked.
            if shared_bytes and shared_bytes > self._ask(
                "cuKernelGetAttribute", MAX_DYNAMIC_SHARED_SIZE_BYTES, kernel, card
            ):
                self._call_driver("cuKernelSetAttribute", MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes, kernel, card)
        return self.driver.cuLaunchKernel, kernel, size

    @contextlib.contextmanager
    def _in_context_of(self, card: int) -> Iterator[None]:
        """Enter a card's primary context, which XLA uses too. A thread of jboost's has none of its own."""
        self._call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context := ctypes.c_void_p()), card)
        self._call_driver("cuCtxPushCurrent_v2", context)
        try:
            yield
        finally:
            self._call_driver("cuCtxPopCurrent_v2", ctypes.byref(context))
            self._call_driver("cuDevicePrimaryCtxRelease_v2", card)

    def _of_cards(self, attribute: int) -> list[int]:
        return [self._ask("cuDeviceGetAttribute", attribute, card) for card in self.cards]

    def _ask(self, function: str, *arguments: Any) -> int:
        """Call a function of the driver that writes an integer to its first argument, and return that."""
        self._call_driver(function, ctypes.byref(answer := ctypes.c_int()), *arguments)
        return answer.value

    def _call_driver(self, function: str, *arguments: Any) -> None:
        if status := getattr(self.driver, function)(*arguments):
            raise RuntimeError(f"CUDA reports error {status} in {function}")
