"""Compiles the CUDA sources for the cards that are present, and keeps the binaries on disk."""

import hashlib
import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jboost._base import disk_cache
from jboost._kernels.runtime.declarations import SOURCES
from jboost._kernels.runtime.device import KernelsMissing

OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")


class Compiler:
    """NVRTC works on other threads while JAX traces, and is not even loaded if the binaries are on disk."""

    def __init__(self, architectures: set[int], driver_version: int) -> None:
        self.architectures = architectures
        files = sorted([*SOURCES.glob("*.h"), *SOURCES.glob("cuda/*.cu*")])
        inputs = (OPTIONS, sorted(architectures), driver_version, [file.read_bytes() for file in files])
        self.digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
        self.binaries: dict[str, Future[bytes]] = {}
        self.threads = ThreadPoolExecutor(thread_name_prefix="jboost-nvrtc")
        self.lock = threading.Lock()

    def binary(self, file: str) -> Future[bytes]:
        """What becomes of native/cuda/<file>.cu."""
        with self.lock:
            if file not in self.binaries:
                key = f"{file}.cu {self.digest}"
                if (stored := disk_cache.read(key)) is None:
                    self.binaries[file] = self.threads.submit(self._compile_and_store, _import_nvrtc(), file, key)
                else:
                    self.binaries[file] = Future()
                    self.binaries[file].set_result(stored)
            return self.binaries[file]

    def _compile_and_store(self, nvrtc: Any, file: str, key: str) -> bytes:
        known = _checked(nvrtc.nvrtcGetSupportedArchs())
        architecture = max(a for a in known if a <= min(self.architectures))
        # Mixed cards, and cards newer than NVRTC, get PTX for their driver to finish.
        machine_code = self.architectures == {architecture}
        options = [f"--gpu-architecture={'sm' if machine_code else 'compute'}_{architecture}", *OPTIONS]
        binary = _compile(nvrtc, SOURCES / "cuda" / f"{file}.cu", options, machine_code)
        disk_cache.write(key, binary)
        return binary


def _import_nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the first call loads the library
    except Exception as error:  # the loader of NVRTC raises types of its own
        raise KernelsMissing(f"NVRTC is missing ({error}). Install jboost with its extra 'cuda'.") from error
    return nvrtc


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
        raise RuntimeError(f"NVRTC reports {status!r}")
    return values[0] if values else None
