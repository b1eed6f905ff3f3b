"""Finds each CUDA kernel's machine code: in the package, in the cache on disk, or else by compiling it with NVRTC."""

import hashlib
import itertools
import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from jboost._base import disk_cache
from jboost._common.library import KernelsMissing
from jboost._kernels.runtime.declarations import SOURCES

OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")
SHIPPED = SOURCES.parent / "machine_code"
# Machine code runs on the later cards of its major version too, so these serve every card from Turing to Blackwell.
SHIPPED_ARCHITECTURES = (75, 80, 86, 90, 100, 120)

_KERNEL = re.compile(r"^KERNEL\(.*?\) (\w+)(?=\()", re.MULTILINE)


class Compiler:
    """Runs NVRTC on other threads while JAX traces. It does not even load NVRTC if the machine code is on disk."""

    def __init__(self, driver_version: int, extra: str, shipped: Path = SHIPPED) -> None:
        """Prepare to compile for a driver. `extra` names the extra of jboost that installs the right NVRTC."""
        sources = _sources_digest()
        self.digest, self.extra = f"{sources}_{driver_version}", extra
        # A driver loads the machine code of its own major version of CUDA, and of earlier ones.
        self.shipped = {
            int(folder.name): folder
            for folder in sorted(shipped.glob(f"{sources}/*/*"))
            if int(folder.parent.name) <= driver_version // 1000
        }
        self.binaries: dict[str, Future[bytes]] = {}
        self.threads = ThreadPoolExecutor(thread_name_prefix="jboost-nvrtc")
        self.lock = threading.Lock()

    def shipped_for(self, architecture: int) -> Path | None:
        """Find the folder of the package's machine code that a card can run, if there is one."""
        usable = [other for other in self.shipped if other <= architecture and other // 10 == architecture // 10]
        return self.shipped[max(usable)] if usable else None

    def binary(self, kernel: str, architecture: int) -> Future[bytes]:
        """Begin to compile "file.function" for an architecture, such as 90 for compute capability 9.0."""
        key = f"{kernel} {architecture} {self.digest}"
        with self.lock:
            if key not in self.binaries:
                folder = self.shipped_for(architecture)
                if (stored := (folder / kernel).read_bytes() if folder else disk_cache.read(key)) is None:
                    nvrtc = _import_nvrtc(self.extra)
                    target = target_for(architecture, _checked(nvrtc.nvrtcGetSupportedArchs()))
                    self.binaries[key] = self.threads.submit(_compile_and_store, nvrtc, kernel, target, key)
                else:
                    self.binaries[key] = Future()
                    self.binaries[key].set_result(stored)
            return self.binaries[key]


def all_kernels() -> list[str]:
    """List every kernel in native/cuda, as "file.function"."""
    files = sorted(SOURCES.glob("cuda/*.cu"))
    return [f"{file.stem}.{function}" for file in files for function in _KERNEL.findall(file.read_text("utf-8"))]


def write_machine_code(into: str | Path, architectures: Sequence[int] = SHIPPED_ARCHITECTURES) -> None:
    """Compile every kernel for a wheel to ship, under the digest of the sources and NVRTC's major version."""
    nvrtc = _import_nvrtc("dev")
    folder = Path(into, _sources_digest(), str(_checked(nvrtc.nvrtcVersion())))

    def write(architecture: int, kernel: str) -> None:
        (folder / str(architecture)).mkdir(parents=True, exist_ok=True)
        (folder / str(architecture) / kernel).write_bytes(_compile(nvrtc, kernel, f"sm_{architecture}"))

    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(write, *zip(*itertools.product(architectures, all_kernels()))))


def _sources_digest() -> str:
    files = sorted([*SOURCES.glob("*.h"), *SOURCES.glob("cuda/*.cu*")])
    return hashlib.sha256(repr((OPTIONS, [file.read_bytes() for file in files])).encode()).hexdigest()[:16]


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


def _compile_and_store(nvrtc: Any, kernel: str, target: str, key: str) -> bytes:
    disk_cache.write(key, binary := _compile(nvrtc, kernel, target))
    return binary


def _compile(nvrtc: Any, kernel: str, target: str) -> bytes:
    """Compile one kernel. The others in its file become templates, which cost next to nothing unless they are used."""
    file, function = kernel.split(".")
    source = SOURCES / "cuda" / f"{file}.cu"
    text = _KERNEL.sub(lambda x: x[0] if x[1] == function else f"template <int> void {x[1]}", source.read_text("utf-8"))
    program = _checked(nvrtc.nvrtcCreateProgram(text.encode(), source.name.encode(), 0, [], []))
    try:
        flags = [os.fsencode(x) for x in (f"--gpu-architecture={target}", *OPTIONS, f"--include-path={source.parent}")]
        if int(nvrtc.nvrtcCompileProgram(program, len(flags), flags)[0]):
            log = bytes(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC cannot compile {source.name}:\n{log.decode(errors='replace')}")
        form = "CUBIN" if target.startswith("sm") else "PTX"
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
