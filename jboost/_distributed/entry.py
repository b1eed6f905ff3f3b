"""What a public function does first."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

from jboost._distributed.meshes import ignoring_current_mesh
from jboost._jax.forks import refuse_if_forked

T = TypeVar("T")
P = ParamSpec("P")


def entry_point(function: Callable[P, T]) -> Callable[P, T]:
    return unguarded(ignoring_current_mesh(function))


def unguarded(function: Callable[P, T]) -> Callable[P, T]:
    """Lifts JAX's guards against accidents while it runs.

    jboost moves arrays on purpose, fills up its own with NaN and infinity, and checks its results itself.
    """

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> Any:
        refuse_if_forked()
        with jax.debug_nans(False), jax.debug_infs(False), jax.transfer_guard("allow"):
            return function(*args, **kwargs)

    return wrapped
