"""The seam: which kernels stand in for the hot array operations. Arrays in, arrays out, and no policy."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
from jax import lax

from jboost._errors import check_choice, warn
from jboost._kernels import reference
from jboost._kernels.cpu import Cpu, KernelsMissing
from jboost._kernels.cuda import Cuda
from jboost._kernels.interface import Kernels
from jboost._kernels.tuned import Tuned
from jboost._transforms import is_traced

T = TypeVar("T")
BackendName = Literal["auto", "tuned", "reference"]

DEVICES: dict[str, Callable[[], Any]] = {"cpu": Cpu, "cuda": Cuda}


@dataclasses.dataclass(frozen=True)
class Backend:
    """The platforms that a computation may run on, and those among them that get tuned kernels."""

    tuned: tuple[str, ...] = ()
    elsewhere: bool = True  # whether it may run on a platform besides these

    def run(self, function: Callable[..., T], *arrays: Any) -> T:
        """Calls `function(kernels, *arrays)`. Where the platform is not known yet, XLA's lowering picks one."""
        branches = {name: functools.partial(function, _tuned_kernels(name)) for name in self.tuned}
        if self.elsewhere:
            branches["default"] = functools.partial(function, reference)
        if len(branches) == 1:
            return branches.popitem()[1](*arrays)
        return lax.platform_dependent(*arrays, **branches)


def choose_backend(name: BackendName, *inputs: Any) -> Backend:
    """Resolves a `backend=` argument for a computation on these inputs."""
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
    return Backend(tuned, elsewhere=len(tuned) < len(possible))


def _possible_platforms(inputs: Any) -> tuple[str, ...]:
    """The likeliest first. A tracer does not say where it will run."""
    others = [_platform(jax.local_devices()[0]), "cpu"] if is_traced(inputs) else []
    return tuple(dict.fromkeys([_platform_of(inputs), *others]))


def _platform_of(inputs: Any) -> str:
    for leaf in jax.tree.leaves(inputs):
        if isinstance(leaf, jax.sharding.Mesh):
            return _platform(leaf.devices.flat[0])
        if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.committed:
            return _platform(next(iter(leaf.devices())))
    default = jax.config.jax_default_device
    return _platform(default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0])


@functools.cache
def _platform(device: Any) -> str:
    if device.platform == "gpu":
        return "cuda" if "cuda" in device.client.platform_version.lower() else "rocm"
    return device.platform


@functools.cache
def _load(platform: str) -> Tuned | str:
    """A platform's kernels, or why there are none."""
    if platform not in DEVICES:
        return "They exist for CPUs and NVIDIA GPUs."
    try:
        return Tuned(DEVICES[platform]())
    except KernelsMissing as problem:
        return str(problem)


def _tuned_kernels(platform: str) -> Kernels:
    kernels = _load(platform)
    if isinstance(kernels, str):  # a state that was pickled on another machine
        raise RuntimeError(f"jboost has no tuned kernels for {platform} here. {kernels}")
    return kernels


_warn_once = functools.cache(warn)
