"""Compiles the CUDA kernels with NVRTC for the cards that are present, and launches them on XLA's stream."""

import contextlib
import ctypes
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from jboost._kernels.calls import Gpu, Launch, Word, call
from jboost._kernels.cpu import KernelsMissing, load_library
from jboost._kernels.interface import Budget

SOURCES = Path(__file__).parent / "native"
SHARED_BYTES_NEEDED = 2**16
EVERY_FIT_NEEDS = ("binning", "rows", "partition", "histogram", "selection", "splits", "walking")


class Cuda:
    is_gpu = True
    target = "jboost_cuda"
    budget = Budget(pool_bytes=2**31, batch_bytes=2**31, lossguide_batch=128, free_branches=False, few_cells=2**21)

    def __init__(self) -> None:
        self.library = load_library()
        try:
            from cuda.bindings import driver, nvrtc

            self.driver = driver
            nvrtc.nvrtcVersion()  # the first call loads the library
        except Exception as error:  # the loader of NVRTC raises types of its own
            raise KernelsMissing(f"NVRTC is missing ({error}). Install jboost with its extra 'cuda'.") from error
        self.cards = [
            _checked(driver.cuDeviceGet(card.local_hardware_id)) for card in jax.local_devices(backend="cuda")
        ]
        major, minor = self._of_cards("COMPUTE_CAPABILITY_MAJOR"), self._of_cards("COMPUTE_CAPABILITY_MINOR")
        self.architectures = {10 * a + b for a, b in zip(major, minor)}
        self.gpu = Gpu(
            max(self._of_cards("MULTIPROCESSOR_COUNT")), min(self._of_cards("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"))
        )
        if self.gpu.shared_bytes < SHARED_BYTES_NEEDED:
            raise KernelsMissing(f"They need 64 KiB of shared memory, and this GPU has {self.gpu.shared_bytes} bytes.")
        self.launch = ctypes.cast(ctypes.CDLL("libcuda.so.1").cuLaunchKernel, ctypes.c_void_p)
        # NVRTC works on other threads while JAX traces.
        self.compile = functools.partial(cached_binary, nvrtc, architectures=self.architectures)
        compilers = ThreadPoolExecutor(len(EVERY_FIT_NEEDS))
        self.under_way = {file: compilers.submit(self.compile, file) for file in EVERY_FIT_NEEDS}
        compilers.shutdown(wait=False)
        self.modules: dict[str, tuple[str, Any]] = {}
        jax.ffi.register_ffi_target(self.target, jax.ffi.pycapsule(self.library.jboost_cuda), platform="CUDA")

    def run(self, name: str, words: Sequence[Word], launches: Callable[[Gpu], list[Launch]]) -> Sequence[Array]:
        plan = launches(self.gpu)
        shapes = [[*(*launch.grid, 1, 1)[:3], launch.threads, launch.shared_bytes] for launch in plan]
        names = "".join(self.load(launch) + " " for launch in plan)
        return call(self.target, words, names=names, shapes=np.array(shapes, np.int64).ravel())

    def load(self, launch: Launch) -> str:
        """Hands a kernel to the launcher, under a name that is safe in JAX's persistent compilation cache."""
        file, function = launch.kernel.split(".")
        if file not in self.modules:
            digest, binary = self.under_way[file].result() if file in self.under_way else self.compile(file)
            self.modules[file] = digest, _checked(self.driver.cuLibraryLoadData(binary, [], [], 0, [], [], 0))
        digest, module = self.modules[file]
        kernel = _checked(self.driver.cuLibraryGetKernel(module, function.encode()))
        if launch.shared_bytes > 48 * 1024:
            limit = self.driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            for card in self.cards:
                if _checked(self.driver.cuKernelGetAttribute(limit, kernel, card)) < launch.shared_bytes:
                    _checked(self.driver.cuKernelSetAttribute(limit, launch.shared_bytes, kernel, card))
        name = f"{function}@{digest}"
        self.library.jboost_add_kernel(name.encode(), self.launch, ctypes.c_void_p(int(kernel)))
        return name

    def _of_cards(self, attribute: str) -> list[int]:
        which = getattr(self.driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{attribute}")
        return [_checked(self.driver.cuDeviceGetAttribute(which, card)) for card in self.cards]


def cached_binary(nvrtc: Any, file: str, architectures: set[int]) -> tuple[str, bytes]:
    """A digest of everything that goes into native/cuda/<file>.cu, and what NVRTC makes of it."""
    known = _checked(nvrtc.nvrtcGetSupportedArchs())
    architecture = max(a for a in known if a <= min(architectures))
    # Mixed cards, and cards newer than NVRTC, get PTX for their driver to finish.
    machine_code = architectures == {architecture}
    options = [
        f"--gpu-architecture={'sm' if machine_code else 'compute'}_{architecture}",
        "--std=c++17",
        "--fmad=false",
        "--device-as-default-execution-space",
    ]
    source = SOURCES / "cuda" / f"{file}.cu"
    inputs = [source, *sorted([*SOURCES.glob("*.h"), *SOURCES.glob("cuda/*.cuh")])]
    digest = hashlib.sha256(repr((options, nvrtc.nvrtcVersion()[1:], [p.read_bytes() for p in inputs])).encode())
    path = _cache_folder() / f"{file}-{digest.hexdigest()[:16]}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return path.name, stored[32:]
    binary = _compile(nvrtc, source, options, machine_code)
    with contextlib.suppress(OSError):  # without a cache, each process compiles for itself
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(hashlib.sha256(binary).digest() + binary)
        os.replace(draft.name, path)
    return path.name, binary


def _cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("JBOOST_CACHE_DIR") or Path(home, "jboost"))


def _compile(nvrtc: Any, source: Path, options: list[str], machine_code: bool) -> bytes:
    program = _checked(nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], []))
    try:
        flags = [os.fsencode(flag) for flag in (*options, f"--include-path={source.parent}")]
        if int(nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0]):
            log = bytes(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC cannot compile {source.name}:\n{log.decode(errors='replace')}")
        form = "CUBIN" if machine_code else "PTX"
        binary = bytes(_checked(getattr(nvrtc, f"nvrtcGet{form}Size")(program)))
        _checked(getattr(nvrtc, f"nvrtcGet{form}")(program, binary))
        return binary
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(outcome: tuple[Any, ...]) -> Any:
    status, *values = outcome
    if int(status):
        raise RuntimeError(f"CUDA reports {status!r}")
    return values[0] if values else None
