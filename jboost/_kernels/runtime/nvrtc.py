"""Compiles the CUDA sources for the cards that are present, and keeps the binaries on disk."""

import hashlib
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from jboost._base import disk_cache
from jboost._common.library import KernelsMissing
from jboost._kernels.runtime.declarations import SOURCES

OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")


class Compiler:
    """Runs NVRTC on other threads while JAX traces. It does not even load NVRTC if the binaries are on disk."""

    def __init__(self, driver_version: int, extra: str) -> None:
        """Prepare to compile for a driver. `extra` names the extra of jboost that installs the right NVRTC."""
        files = sorted([*SOURCES.glob("*.h"), *SOURCES.glob("cuda/*.cu*")])
        inputs = (OPTIONS, driver_version, [file.read_bytes() for file in files])
        self.digest, self.extra = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16], extra
        self.binaries: dict[str, Future[bytes]] = {}
        self.threads = ThreadPoolExecutor(thread_name_prefix="jboost-nvrtc")
        self.lock = threading.Lock()

    def binary(self, file: str, architecture: int) -> Future[bytes]:
        """Begin to compile native/cuda/<file>.cu for an architecture, such as 90 for compute capability 9.0."""
        key = f"{file}.cu {architecture} {self.digest}"
        with self.lock:
            if key not in self.binaries:
                if (stored := disk_cache.read(key)) is None:
                    nvrtc = _import_nvrtc(self.extra)
                    target = target_for(architecture, _checked(nvrtc.nvrtcGetSupportedArchs()))
                    self.binaries[key] = self.threads.submit(_compile_and_store, nvrtc, file, target, key)
                else:
                    self.binaries[key] = Future()
                    self.binaries[key].set_result(stored)
            return self.binaries[key]


def target_for(architecture: int, known: Sequence[int]) -> str:
    """Choose NVRTC's target for a card. Machine code is best, since a driver refuses the PTX of a later NVRTC."""
    if architecture < min(known):
        raise KernelsMissing(
            f"This NVRTC does not compile for compute capability {architecture / 10}, as that of CUDA 12 does. Install "
            "jboost with its extra 'cuda12' in a new environment."
        )
    nearest = max(other for other in known if other <= architecture)
    # Machine code runs on later cards of the same major version. A still later card has a newer driver too.
    return f"{'sm' if nearest // 10 == architecture // 10 else 'compute'}_{nearest}"


def _import_nvrtc(extra: str) -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the first call loads the library
    except Exception as error:  # the loader of NVRTC raises types of its own
        raise KernelsMissing(f"NVRTC is missing ({error}). Install jboost with its extra {extra!r}.") from error
    return nvrtc


def _compile_and_store(nvrtc: Any, file: str, target: str, key: str) -> bytes:
    source = SOURCES / "cuda" / f"{file}.cu"
    program = _checked(nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], []))
    try:
        flags = [os.fsencode(x) for x in (f"--gpu-architecture={target}", *OPTIONS, f"--include-path={source.parent}")]
        if int(nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0]):
            log = bytes(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC cannot compile {source.name}:\n{log.decode(errors='replace')}")
        form = "CUBIN" if target.startswith("sm") else "PTX"
        binary = bytes(_checked(getattr(nvrtc, f"nvrtcGet{form}Size")(program)))
        _checked(getattr(nvrtc, f"nvrtcGet{form}")(program, binary))
        disk_cache.write(key, binary)
        return binary
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(outcome: tuple[Any, ...]) -> Any:
    status, *values = outcome
    if int(status):
        raise RuntimeError(f"NVRTC reports {status!r}")
    return values[0] if values else None
