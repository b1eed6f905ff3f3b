"""Which device runs the operations of a computation."""

import contextlib
import contextvars
import dataclasses
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any, Literal, TypeVar

import jax
from jax import lax

from jboost._common.errors import check_choice, warn
from jboost._jax.forks import refuse_if_forked
from jboost._jax.host import device_of
from jboost._jax.transforms import is_traced
from jboost._kernels.runtime.cpu import Cpu
from jboost._kernels.runtime.cuda import Cuda
from jboost._kernels.runtime.device import REFERENCE, Device, KernelsMissing

T = TypeVar("T")
BackendName = Literal["auto", "tuned", "reference"]

DEVICES: dict[str, Callable[[], Device]] = {"cpu": Cpu, "cuda": Cuda}

_max_threads = contextvars.ContextVar("max_threads", default=0)


@dataclasses.dataclass(frozen=True)
class Backend:
    """The platforms that a computation may run on, and those among them that get tuned kernels."""

    tuned: tuple[str, ...] = ()
    elsewhere: bool = True  # whether it may run on a platform besides these
    max_threads: int = 0  # of a kernel on a CPU, or 0 for no limit

    @property
    def device(self) -> Device:
        """That of the likeliest platform."""
        return native_device(self.tuned[0], self.max_threads) if self.tuned else REFERENCE

    def run(self, function: Callable[..., T], *arrays: Any) -> T:
        """Calls `function(device, *arrays)`. Where the platform is not known yet, XLA's lowering picks one."""
        branches = {name: functools.partial(function, native_device(name, self.max_threads)) for name in self.tuned}
        if self.elsewhere:
            branches["default"] = functools.partial(function, REFERENCE)
        if len(branches) == 1:
            return branches.popitem()[1](*arrays)
        return lax.platform_dependent(*arrays, **branches)


def choose_backend(name: BackendName, *inputs: Any) -> Backend:
    """Resolves a `backend=` argument for a computation on these inputs."""
    refuse_if_forked()
    check_choice("backend", name, ("auto", "tuned", "reference"))
    if name == "reference":
        return Backend()
    possible = _possible_platforms(inputs)
    expected = possible[0]
    if isinstance(problem := _load(expected), str):
        if name == "tuned":
            raise RuntimeError(f"jboost has no tuned kernels for {expected} here. {problem}")
        if expected in DEVICES:
            _warn_once(f"jboost is using its reference kernels on {expected}, which are many times slower. {problem}")
    tuned = tuple(platform for platform in possible if not isinstance(_load(platform), str))
    return Backend(tuned, elsewhere=len(tuned) < len(possible), max_threads=_max_threads.get())


@contextlib.contextmanager
def limited_threads(count: int | None) -> Iterator[None]:
    """Holds for the back ends that are chosen meanwhile. A limit that cannot bind is none, and compiles nothing."""
    before = _max_threads.set(count if count and 0 < count < (os.cpu_count() or count + 1) else 0)
    try:
        yield
    finally:
        _max_threads.reset(before)


def describe_kernels(device: Any) -> str:
    """Those that `backend="auto"` takes on one of JAX's devices, and why."""
    if isinstance(found := _load(_platform(device)), str):
        return f"{REFERENCE.description}, without tuned kernels. {found}"
    return found.description


def _possible_platforms(inputs: Any) -> tuple[str, ...]:
    """The likeliest first. A tracer does not say where it will run."""
    others = [_platform(jax.local_devices()[0]), "cpu"] if is_traced(inputs) else []
    return tuple(dict.fromkeys([_platform(device_of(inputs)), *others]))


@functools.cache
def _platform(device: Any) -> str:
    if device.platform == "gpu":
        return "cuda" if "cuda" in device.client.platform_version.lower() else "rocm"
    return device.platform


@functools.cache
def _load(platform: str) -> Device | str:
    """A platform's kernels, or why there are none."""
    if platform not in DEVICES:
        return "They exist for CPUs and NVIDIA GPUs."
    try:
        return DEVICES[platform]()
    except KernelsMissing as problem:
        return str(problem)


@functools.cache
def native_device(platform: str, max_threads: int = 0) -> Device:
    device = _load(platform)
    if isinstance(device, str):  # a state that was pickled on another machine
        raise RuntimeError(f"jboost has no tuned kernels for {platform} here. {device}")
    return device.with_threads(max_threads)


_warn_once = functools.cache(warn)
