"""What a public function does first."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

from jboost._distributed.meshes import ignoring_current_mesh
from jboost._jax.callbacks import original_of
from jboost._jax.forks import refuse_if_forked
from jboost._jax.host import is_on_devices

T = TypeVar("T")
P = ParamSpec("P")
MAX_SEARCHED = 64  # items of a list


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
            try:
                result = function(*args, **kwargs)
                # JAX may read the host's memory where it lies, and the caller is free to change it after this call.
                if _may_change([*args, *kwargs.values()]):
                    arrays = jax.tree.leaves(result, is_leaf=lambda x: type(x) is dict)
                    jax.block_until_ready([x for x in arrays if is_on_devices(x)])
                return result
            except (ValueError, RuntimeError) as error:
                if (original := original_of(error)) is None:
                    raise
            raise original

    return wrapped


def _may_change(value: Any) -> bool:
    """Whether an argument may hold an array that is not JAX's."""
    if isinstance(value, tuple | list):
        return len(value) > MAX_SEARCHED or any(map(_may_change, value))
    return not (value is None or isinstance(value, jax.Array | str | int | float) or hasattr(value, "_schema"))
