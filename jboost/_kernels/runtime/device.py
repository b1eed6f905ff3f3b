"""The devices that run operations, as plain JAX or as native kernels."""

import contextlib
from typing import Any, NamedTuple

import jax

from jboost._kernels.runtime.arguments import Word, pack

GRID_LIMIT = 65535  # the length of a CUDA grid's second and third axes


class Budget(NamedTuple):
    """The sizes of work that suit a device. None of them changes a result."""

    pool_bytes: int  # the histograms of one tree
    batch_bytes: int  # the scratch space of the trees that grow together
    lossguide_batch: int  # the nodes that a step may expand on speculation
    # A GPU waits for the host whenever a loop tests data, so it takes several turns between two tests.
    steps_a_test: int = 1  # of growing a tree
    rounds_a_test: int = 1
    few_cells: int = 0  # in a table of up to this many cells, the smaller child is the one with less Hessian
    cache_bytes: int = 2**62  # a batch of more than a few trees stays within this too
    spare_cells: int = 0  # padding a table to this size costs next to nothing
    cells_a_second: int = 0  # a low guess at the speed of growing, which sizes the first chunk of rounds


class Gpu(NamedTuple):
    """The facts about a GPU that decide how kernels are launched."""

    processors: int
    shared_bytes: int  # the most that a block can have


class Launch(NamedTuple):
    """One launch of a CUDA kernel."""

    kernel: str  # "file.function", for native/cuda/file.cu
    grid: tuple[int, ...]
    threads: int
    shared_bytes: int = 0
    # For a kernel that loops over its grid's first axis: that axis is cut to leave about this many blocks a processor.
    blocks_per_processor: int = 0

    def grid_on(self, gpu: Gpu) -> tuple[int, int, int]:
        x, y, z = (*self.grid, 1, 1)[:3]
        most = ceil_div(self.blocks_per_processor * gpu.processors, y * z) if self.blocks_per_processor else x
        return min(x, most), y, z


class Device:
    """A way to run operations. This base class has no native kernels, so each operation takes its reference."""

    description = "plain JAX"
    is_native = is_gpu = False
    skips_padding = False  # whether padded rows, features and nodes cost no time, so that size classes can be generous
    budget = Budget(pool_bytes=2**28, batch_bytes=2**27, lossguide_batch=32)
    gpu = Gpu(processors=0, shared_bytes=0)
    identity = ""  # whatever about the hardware decides how kernels are launched
    max_threads = 0  # the most threads of the host that a kernel may take, or 0 for no limit

    def run(self, kernel: str, launches: list[Launch], /, *records: Any, **arguments: Any) -> dict[str, Any]:
        """Run the CPU kernel `some_name`, or on a GPU the launches, and return the results by name.

        The struct `SomeName` declares the arguments, and `pack` says how they are given.
        """
        return self._call(kernel, launches, pack(kernel.title().replace("_", ""), *records, **arguments))

    def _call(self, kernel: str, launches: list[Launch], words: list[Word]) -> dict[str, Any]:
        raise NotImplementedError

    def loading_together(self, by_caller: bool = False) -> contextlib.AbstractContextManager[Any]:
        """Enter a context in which tracing does not wait for kernels, so that they compile side by side.

        They are loaded at its end, unless they are loaded `by_caller`, who must do that before they run.
        """
        return contextlib.nullcontext()

    def kernels_in(self, program: jax.stages.Lowered) -> list[str]:
        """List the kernels that must be loaded before the program runs."""
        return []

    def load(self, name: str) -> None:
        """Make one of the kernels that `kernels_in` lists ready to run."""
        raise NotImplementedError


REFERENCE = Device()


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
