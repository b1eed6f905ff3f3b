"""Decorators that shield jboost's public functions from the settings of JAX that their caller has made."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax.sharding import AxisType

from jboost._common.xgboost_advice import refuse_xgboost_keywords
from jboost._distributed.meshes import automatic, sharding_of
from jboost._jax.callbacks import original_of
from jboost._jax.forks import refuse_if_forked
from jboost._jax.host import is_on_devices
from jboost._tables.containers import refuse_container

T = TypeVar("T")
P = ParamSpec("P")
MAX_SEARCHED = 64  # a longer list is not searched for arrays, but assumed to hold some


def entry_point(function: Callable[P, T]) -> Callable[P, T]:
    """Apply `unguarded`, and keep `jax.set_mesh` from placing and typing the arrays that a function makes."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> Any:
        current = jax.sharding.get_abstract_mesh()
        if current.empty or AxisType.Manual in current.axis_types:
            return function(*args, **kwargs)
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(jax.set_mesh(None))
            except ValueError:  # `set_mesh` refuses to run under a transformation
                stack.enter_context(jax.sharding.use_abstract_mesh(automatic(current)))
            result = function(*args, **kwargs)
        sharding = sharding_of(result)
        is_foreign = sharding is not None and sharding.mesh.axis_types != current.axis_types
        return jax.reshard(result, jax.P()) if is_foreign and not is_on_devices(result) else result

    return unguarded(wrapped)


def unguarded(function: Callable[P, T]) -> Callable[P, T]:
    """Turn off JAX's checks for NaN, infinity and transfers while a function runs.

    jboost moves arrays on purpose, pads its own with NaN and infinity, and checks its results itself.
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
            except TypeError:
                for argument in args:  # fit(params, dtrain) lacks y, but that is not what the caller needs to hear
                    refuse_container(argument, "An argument")
                refuse_xgboost_keywords(function, kwargs)
                raise
            except (ValueError, RuntimeError) as error:
                if (original := original_of(error)) is None:
                    raise
            raise original

    return wrapped


def _may_change(value: Any) -> bool:
    """Return whether an argument may hold a mutable array, which is any that is not JAX's."""
    if isinstance(value, tuple | list):
        return len(value) > MAX_SEARCHED or any(map(_may_change, value))
    return not (value is None or isinstance(value, jax.Array | str | int | float) or hasattr(value, "_schema"))
