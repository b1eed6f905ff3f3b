"""A `jax.jit` that keeps only a few programs, for functions that live as long as the process."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
from jax.extend.backend import get_backend

from jboost._jax.transforms import is_compiling, is_transforming

F = TypeVar("F", bound=Callable[..., Any])

MAX_PROGRAMS = 16  # for each function, as a program holds hundreds of memory maps and Linux allows 65,530


def bounded_jit(**options: Any) -> Callable[[F], F]:
    """Decorate a function as `jax.jit` does, but let its compiled programs go once there are too many."""

    def decorate(function: F) -> F:
        return cast(F, functools.wraps(function)(_Bounded(function, options)))

    return decorate


class _FullError(Exception):
    """Stops a trace that would make one program too many."""


class _Bounded:
    """A jitted function that starts afresh when it is full. JAX frees programs with the function that it traced."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function, self.options = function, options
        self._start()

    def _start(self) -> None:
        @functools.wraps(self.function)
        def counted(*args: Any, **kwargs: Any) -> Any:
            if self.traces >= MAX_PROGRAMS:
                raise _FullError
            self.traces += 1
            return self.function(*args, **kwargs)

        self.jitted, self.traces, self.transformed = jax.jit(counted, **self.options), 0, 0

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        while True:
            try:
                return self._call(*args, **kwargs)
            except _FullError:  # starting afresh any sooner would drop the newest program before its second use
                self._start()

    def _call(self, *args: Any, **kwargs: Any) -> Any:
        if not is_transforming() or is_compiling():
            return self.jitted(*args, **kwargs)
        # Under `vmap` or `grad` alone, one trace compiles again for every size of batch.
        if self.transformed > MAX_PROGRAMS:
            self._start()
        before = len(get_backend().live_executables())
        result = self.jitted(*args, **kwargs)
        self.transformed += len(get_backend().live_executables()) > before
        return result
