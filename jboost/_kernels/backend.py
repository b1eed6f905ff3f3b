"""Chooses the device that runs the operations of a computation."""

import copy
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from jax import lax

from jboost._common import threads
from jboost._common.errors import check_choice, warn
from jboost._common.library import KernelsMissing
from jboost._distributed.layout import WHOLE, Layout
from jboost._jax.forks import refuse_if_forked
from jboost._jax.host import platform_of, possible_platforms
from jboost._jax.transforms import merge_batch, with_64_bits
from jboost._kernels.runtime.cpu import Cpu
from jboost._kernels.runtime.cuda import Cuda
from jboost._kernels.runtime.device import REFERENCE, Device

T = TypeVar("T")
BackendName = Literal["auto", "tuned", "reference"]

DEVICES: dict[str, Callable[[], Device]] = {"cpu": Cpu, "cuda": Cuda}


@dataclasses.dataclass(frozen=True)
class Backend:
    """The platforms that a computation may run on, and those among them that get tuned kernels."""

    tuned: tuple[str, ...] = ()
    elsewhere: bool = True  # whether it may run on a platform besides these
    max_threads: int = 0  # the most that a kernel takes on a CPU, or 0 for no limit

    @property
    def device(self) -> Device:
        """The device of the likeliest platform."""
        return native_device(self.tuned[0], self.max_threads) if self.tuned else REFERENCE

    def run(self, function: Callable[..., T], *arrays: Any, **static: Any) -> T:
        """Call `function(device, *arrays, **static)`. Where the platform is not known yet, XLA's lowering picks one."""
        devices = {name: native_device(name, self.max_threads) for name in self.tuned}
        devices |= {"default": REFERENCE} if self.elsewhere else {}

        def on(device: Device, *arrays: Any) -> T:
            with device.loading_together():
                return function(device, *arrays, **static)

        branches = {name: functools.partial(on, device) for name, device in devices.items()}
        return branches.popitem()[1](*arrays) if len(branches) == 1 else lax.platform_dependent(*arrays, **branches)

    def run_batched(self, function: Callable[..., T], *items: Any, **static: Any) -> T:
        """Run a function whose arrays all have a leading axis of items. A `vmap` lengthens that axis."""
        return merge_batch(lambda _, items: self.run(function, *items, **static))((), items)

    def run_on_shards(
        self, function: Callable[..., T], layout: Layout, specs: Any, shared: tuple, items: tuple, **static: Any
    ) -> T:
        """Run `function(device, layout, *shared, *items)` with 64-bit types, on each shard of the rows.

        `specs` say how the arrays are divided, and the function must add up the shards' results itself. A `vmap`
        lengthens the leading axis of the items.
        """
        run = functools.partial(self.run, lambda device, *arrays: function(device, layout, *arrays, **static))
        in_shards = layout.map(with_64_bits(run), specs, WHOLE)
        return merge_batch(lambda shared, items: in_shards(*shared, *items))(shared, items)


def choose_backend(name: BackendName, *inputs: Any) -> Backend:
    """Resolve a `backend=` argument for a computation on these inputs."""
    refuse_if_forked()
    check_choice("backend", name, ("auto", "tuned", "reference"))
    if name == "reference":
        return Backend()
    possible = possible_platforms(inputs)
    expected = possible[0]
    if isinstance(problem := _load(expected), str):
        if name == "tuned":
            raise RuntimeError(f"jboost has no tuned kernels for {expected} here. {problem}")
        if expected in DEVICES:
            _warn_once(f"jboost is using its reference kernels on {expected}, which are many times slower. {problem}")
    tuned = tuple(platform for platform in possible if not isinstance(_load(platform), str))
    return Backend(tuned, elsewhere=len(tuned) < len(possible), max_threads=threads.max_threads.get())


def describe_kernels(device: Any) -> str:
    """Say which kernels `backend="auto"` takes on one of JAX's devices, and why."""
    if isinstance(found := _load(platform_of(device)), str):
        return f"{REFERENCE.description}, without tuned kernels. {found}"
    return found.description


@functools.cache
def _load(platform: str) -> Device | str:
    """Load a platform's kernels, or return a sentence that says why there are none."""
    if platform not in DEVICES:
        return "They exist for CPUs and NVIDIA GPUs."
    try:
        return DEVICES[platform]()
    except KernelsMissing as problem:
        return str(problem)


@functools.cache
def native_device(platform: str, max_threads: int = 0) -> Device:
    """Return a platform's native device, with a limit on its threads."""
    if isinstance(device := _load(platform), str):  # a state that was pickled on another machine
        raise RuntimeError(f"jboost has no tuned kernels for {platform} here. {device}")
    if max_threads and not device.is_gpu:
        device = copy.copy(device)
        device.max_threads = max_threads
    return device


_warn_once = functools.cache(warn)
