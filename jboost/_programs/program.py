"""`jax.jit` for eager calls: it compiles in the background, keeps a bounded number of programs, and stores them."""

import collections
import contextlib
import contextvars
import functools
import inspect
import pickle
import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array
from jax.experimental import serialize_executable

from jboost._base import disk_cache
from jboost._jax.bounded import bounded_jit
from jboost._jax.host import device_of, resident
from jboost._jax.transforms import is_eager
from jboost._kernels.backend import Backend
from jboost._programs import keys

MAX_IN_MEMORY = 64  # each holds memory maps, of which a process may have only so many
# XLA's autotuner chooses kernels by timing them, so the last bits of a result could differ from process to process.
OPTIONS_BY_PLATFORM: dict[str, Any] = {"gpu": {"xla_gpu_autotune_level": 0}}

# Called when a program is not in memory, before the wait for it begins.
on_compile: contextvars.ContextVar[Callable[[], object]] = contextvars.ContextVar("on_compile", default=lambda: None)

_in_memory: collections.OrderedDict[Any, "Executable"] = collections.OrderedDict()
_lock = threading.Lock()
_tracing = threading.RLock()  # so that threads that need the same program make it once


class Program:
    """A function of pytrees of arrays. Its keywords are static, and `backend` is one of them.

    Under a transformation it is plain `jax.jit`. If it `donates`, an eager call takes its first argument's memory.
    """

    def __init__(self, function: Callable[..., Any], *, donates: bool = False) -> None:
        self.function, self.donates = function, donates
        parameters = inspect.signature(function).parameters.values()
        self._jitted = bounded_jit(static_argnames=[p.name for p in parameters if p.kind is p.KEYWORD_ONLY])(function)

    def __call__(self, *arrays: Any, **static: Any) -> Any:
        return self.prepare(*arrays, **static)(*arrays) if is_eager(arrays) else self._jitted(*arrays, **static)

    def submit(self, *arrays: Any, **static: Any) -> "Job":
        """Begin to compile a call, so that the next program can be traced meanwhile."""
        if not is_eager(arrays):
            return Job.done(self._jitted(*arrays, **static))
        executable = self.prepare(*arrays, **static)
        if executable.shapes is None:
            return Job.done(executable(*arrays))
        return Job(executable.shapes, functools.cache(lambda: executable(*arrays)))

    def prepare(self, *arrays: Any, **static: Any) -> "Executable":
        """Find or make the program for arguments like these, of which any may be the `shapes` of a job."""
        leaves, structure = jax.tree.flatten(arrays)
        types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        is_spread = any(isinstance(leaf, Array) and len(leaf.sharding.device_set) > 1 for leaf in leaves)
        device = None if is_spread else device_of(leaves)
        signature = Signature(self, structure, types, tuple(sorted(static.items())), device)
        key = signature, keys.jax_settings()
        if (executable := _recall(key)) is not None:
            return executable
        on_compile.get()()
        with _tracing:
            if (executable := _recall(key)) is None:
                description = None if is_spread else keys.describe((structure, types, signature.static))
                executable = Executable(signature) if description is None else StoredExecutable(signature, description)
                _remember(key, executable)
        return executable


def _recall(key: Any) -> "Executable | None":
    with _lock:
        if (executable := _in_memory.get(key)) is None or executable.has_failed():
            return None
        _in_memory.move_to_end(key)
        return executable


def _remember(key: Any, executable: "Executable") -> None:
    with _lock:
        _in_memory[key] = executable
        while len(_in_memory) > MAX_IN_MEMORY:
            _in_memory.popitem(last=False)


class Job(NamedTuple):
    """A call that is made when its result is first asked for."""

    shapes: Any  # of the result, or the result itself
    result: Callable[[], Any]

    @classmethod
    def done(cls, result: Any) -> Self:
        return cls(result, lambda: result)


class Signature(NamedTuple):
    """All that tells one compiled form of a `Program` from another, besides JAX's settings."""

    program: Program
    structure: Any
    types: tuple[tuple[tuple[int, ...], np.dtype], ...]  # of the leaves
    static: tuple[tuple[str, Any], ...]
    device: Any

    @property
    def donated(self) -> int:
        """The number of leading arrays whose memory the program takes over."""
        return self.structure.children()[0].num_leaves if self.program.donates else 0

    def jit(self, suffix: str = "") -> Any:
        """Wrap a new function of the leaves in `jax.jit`, so that JAX forgets its programs when it is dropped."""
        function, structure, static = self.program.function, self.structure, dict(self.static)

        def of_leaves(*leaves: Any) -> Any:
            return function(*jax.tree.unflatten(structure, leaves), **static)

        of_leaves.__name__ = function.__name__ + suffix
        return jax.jit(of_leaves, donate_argnums=range(self.donated))


class Executable:
    """A program with a user's function in it, or for a mesh. It compiles at its first call, and is never stored."""

    shapes: Any = None

    def __init__(self, signature: Signature) -> None:
        self.jitted = signature.jit()

    def __call__(self, *arrays: Any) -> Any:
        return self.jitted(*jax.tree.leaves(arrays))

    def has_failed(self) -> bool:
        return False

    def wait(self) -> Any:
        return self.jitted


class StoredProgram(NamedTuple):
    """A compiled program as the disk holds it."""

    serialized: bytes
    in_tree: Any
    out_tree: Any
    out_types: list[tuple[tuple[int, ...], np.dtype]]
    kernels: list[str]


class StoredExecutable(Executable):
    """A program that another thread loads from the disk, or compiles and stores."""

    def __init__(self, signature: Signature, description: str) -> None:
        self.signature, function = signature, signature.program.function
        self.backend: Backend = dict(signature.static)["backend"]
        environment = keys.environment(signature.device)
        self.key = (
            f"{function.__module__}.{function.__name__} {description} {self.backend.device.identity} {environment}"
        )
        stored = disk_cache.read(self.key)
        self.is_from_disk = stored is not None
        self.compiled = self._compile() if stored is None else self._load(pickle.loads(stored))

    def __call__(self, *arrays: Any) -> Any:
        leaves, device = jax.tree.leaves(arrays), self.signature.device
        if device.platform != "cpu":
            leaves[self.signature.donated :] = [resident(x, device) for x in leaves[self.signature.donated :]]
        result = self.wait()(*leaves)
        # In jax 0.12.2, what a loaded program returns has a type that equals no other, so that it cannot be the carry
        # of a loop. A view of it has the usual type.
        return jax.tree.map(lambda x: x.addressable_data(0), result) if self.is_from_disk else result

    def has_failed(self) -> bool:
        return self.compiled.done() and self.compiled.exception() is not None

    def wait(self) -> Any:
        if self.is_from_disk and self.compiled.exception() is not None:  # XLA refuses it
            self.is_from_disk, self.compiled = False, self._compile()
        return self.compiled.result()

    def _load(self, entry: StoredProgram) -> Future[Any]:
        device = self.signature.device
        self._set_shapes(entry.out_tree, entry.out_types)

        def load() -> Any:
            loaded = serialize_executable.deserialize_and_load(
                entry.serialized, entry.in_tree, entry.out_tree, backend=device.client, execution_devices=[device]
            )
            return self._with_kernels(loaded, entry.kernels)

        return _in_background(load)

    def _compile(self) -> Future[Any]:
        # A CPU program that came out of JAX's own cache is serialized without its code. A new name is not in it.
        suffix = secrets.token_hex(8) if jax.config.jax_compilation_cache_dir and disk_cache.is_enabled() else ""
        # JAX's settings belong to the thread, so only XLA's part can move to another.
        with jax.default_device(self.signature.device), self.backend.device.loading_together(by_caller=True):
            lowered = self.signature.jit(suffix).lower(*(jax.ShapeDtypeStruct(*kind) for kind in self.signature.types))
        kernels = self.backend.device.kernels_in(lowered)
        out_types = [(result.shape, result.dtype) for result in jax.tree.leaves(lowered.out_info)]
        self._set_shapes(lowered.out_tree, out_types)

        def compile_and_store() -> Any:
            compiled = lowered.compile(OPTIONS_BY_PLATFORM.get(self.signature.device.platform))
            if disk_cache.is_enabled():
                # Not every platform can serialize a program.
                with contextlib.suppress(ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
                    entry = StoredProgram._make([*serialize_executable.serialize(compiled), out_types, kernels])
                    disk_cache.write(self.key, pickle.dumps(entry))
            return self._with_kernels(compiled, kernels)

        return _in_background(compile_and_store)

    def _set_shapes(self, tree: Any, types: list[Any]) -> None:
        self.shapes = jax.tree.unflatten(tree, [jax.ShapeDtypeStruct(*kind) for kind in types])

    def _with_kernels(self, compiled: Any, kernels: list[str]) -> Any:
        for name in kernels:
            self.backend.device.load(name)
        return compiled


def _in_background(work: Callable[[], Any]) -> Future[Any]:
    thread = ThreadPoolExecutor(1, "jboost-compile")
    future = thread.submit(work)
    thread.shutdown(wait=False)
    return future


def forget_programs() -> None:
    """Clear the in-memory cache of compiled programs."""
    with _lock:
        _in_memory.clear()
