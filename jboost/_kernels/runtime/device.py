"""Where an operation runs: as plain JAX, or as native kernels."""

import contextlib
import ctypes
import importlib.resources
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

GRID_LIMIT = 65535  # of a CUDA grid's second and third axes
REBUILD = (
    "With g++ or clang++ at hand, install jboost again, and add pip's options --force-reinstall --no-deps "
    "--no-cache-dir, or pip will take the build that it kept."
)


class KernelsMissing(RuntimeError):
    """Says why tuned kernels cannot run, and the cure."""


class Budget(NamedTuple):
    """How much a device likes to hold at once. None of it changes a result."""

    pool_bytes: int  # the histograms of one tree
    batch_bytes: int  # the scratch space of the trees that grow together
    lossguide_batch: int  # the nodes that a step may expand on speculation
    free_branches: bool  # whether a loop can test data without stalling the device
    few_cells: int = 0  # up to so many in the table, the smaller child is the one with less Hessian
    cache_bytes: int = 2**62  # a batch of more than a few trees stays within this too
    spare_cells: int = 0  # padding a table to this size costs next to nothing
    cells_a_second: int = 2**27  # a low guess at the speed of growing, which sizes the first stretch


class Gpu(NamedTuple):
    processors: int
    shared_bytes: int  # the most that a block can have


class Launch(NamedTuple):
    kernel: str  # "file.function", for native/cuda/file.cu
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int = 0


Launches = Callable[[Gpu], list[Launch]]


class Device:
    """This base has no native kernels, so each operation takes its reference."""

    is_native = False
    is_gpu = False
    budget = Budget(pool_bytes=2**28, batch_bytes=2**27, lossguide_batch=32, free_branches=True)
    gpu = Gpu(processors=0, shared_bytes=0)
    identity = ""  # whatever about the hardware decides how kernels are launched

    @property
    def description(self) -> str:
        return "plain JAX"

    def with_threads(self, count: int) -> "Device":
        """The same, but its kernels take at most so many of the host's threads. 0 is no limit."""
        return self

    def run(self, kernel: str, launches: Launches | None = None, /, **arguments: Any) -> dict[str, Any]:
        """Runs the CPU kernel `some_name`, or on a GPU the launches, with the arguments that `SomeName` declares.

        Returns each `Out` and `InPlace` under its name.
        """
        raise NotImplementedError

    def loading_later(self) -> contextlib.AbstractContextManager[None]:
        """While this lasts, tracing does not wait for kernels. The caller must `load` them before they run."""
        return contextlib.nullcontext()

    def kernels_in(self, program: jax.stages.Lowered) -> list[str]:
        """The kernels that must be loaded before the program runs."""
        return []

    def load(self, name: str) -> None:
        raise NotImplementedError


REFERENCE = Device()


def struct_of(kernel: str) -> str:
    return kernel.title().replace("_", "")


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def load_library() -> ctypes.CDLL:
    folder = importlib.resources.files("jboost._kernels")
    if not (path := folder / "libjboost.so").is_file():
        if sys.platform == "win32":
            raise KernelsMissing("They are not built on Windows. Under WSL 2 they are, for a GPU too.")
        note = folder / "not_built.txt"  # from CMakeLists.txt
        cause = note.read_text().strip() if note.is_file() else "This is a source tree, in which nothing is compiled."
        raise KernelsMissing(f"{cause} {REBUILD}")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise KernelsMissing(f"Its library does not load ({error}). {REBUILD}") from error
