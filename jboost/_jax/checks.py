"""Checks on values, which raise the same error eagerly and under `jit` or `vmap`.

Compiled code only fills in a `Report`. The public function that called it then passes the report to `enforce`.
"""

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jboost._common.arrays import AnyArray, array_module, static
from jboost._jax.host import fetch
from jboost._jax.transforms import any_in_batch, is_traced, pytree, with_64_bits

T = TypeVar("T")
OnError = Literal["raise", "nan"]


@pytree
class Report:
    """The outcome of some checks. Reports add up, and the first failure is the one that is raised."""

    messages: tuple[str, ...] = static(default=())  # each may hold {value} and {index}
    outcomes: Any = None  # int32[checks, 2]: the index, or -1 for a pass, and the bits of the value

    def __add__(self, other: "Report") -> "Report":
        if not (self.messages and other.messages):
            return self if self.messages else other
        outcomes = array_module(self, other).concatenate([self.outcomes, other.outcomes], axis=-2)
        return Report(self.messages + other.messages, outcomes)

    def over_batch(self, kept_axes: int = 0) -> "Report":
        """Merge a stack of reports but for its first `kept_axes`, keeping each check's first failure."""
        if not self.messages:
            return self
        xp = array_module(self)
        stack = self.outcomes.reshape(*self.outcomes.shape[:kept_axes], -1, len(self.messages), 2)
        members = xp.arange(stack.shape[-3], dtype=np.int32).reshape(*[1] * kept_axes, -1, 1, 1)
        first = xp.where(stack[..., :1] >= 0, members, members.max()).min(axis=-3, keepdims=True)
        return Report(self.messages, xp.take_along_axis(stack, first, axis=-3)[..., 0, :, :])

    def by_number(self, number_at: Callable[[Array], Array]) -> "Report":
        """Turn the indices of failures from places among padded shards into the user's row numbers."""
        if not self.messages:
            return self
        index, bits = self.outcomes.T
        return Report(self.messages, jnp.stack([jnp.where(index < 0, -1, number_at(index)), bits], axis=-1))

    def about(self, prefix: str) -> "Report":
        """Put a prefix such as "valid's " in the place of each {set} in the messages."""
        return Report(tuple(message.replace("{set}", prefix) for message in self.messages), self.outcomes)

    @property
    def failed(self) -> Array:
        return self.outcomes[..., 0].max(axis=-1) >= 0


def require(ok: Array, values: Any, message: str) -> Report:
    """Check that `ok` holds everywhere. The message gets the first bad value and its index along the first axis."""
    if ok.size == 0:
        return Report()
    if array_module(ok, values) is np:
        if ok.all():
            return Report((message,), np.array([[-1, 0]], np.int32))
        place = np.unravel_index(ok.argmin(), ok.shape or (1,))
        value = np.float32(np.broadcast_to(values, ok.shape or (1,))[place])
        return Report((message,), np.array([[place[0], value.view(np.int32)]], np.int32))
    values = jnp.broadcast_to(lax.stop_gradient(jnp.asarray(values)), ok.shape).ravel().astype(jnp.float32)
    bad, bits = _first_failure(ok.ravel(), values.view(jnp.uint32))
    index = jnp.where(bad < ok.size, bad // (ok.size // len(ok) if ok.ndim else 1), -1)
    return Report((message,), jnp.stack([index, bits])[None])


@with_64_bits
def _first_failure(ok: Array, bits: Array) -> tuple[Array, Array]:
    """Find the index of the first failure, or the length, and the bits of its value.

    One reduction finds both, since indexing would gather sharded values on every device.
    """
    both = lax.iota(jnp.int64, len(ok)) << 32 | bits.astype(jnp.int64)
    first = jnp.where(ok, len(ok) << 32, both).min()
    return (first >> 32).astype(jnp.int32), first.astype(jnp.int32)


def check_if(is_needed: AnyArray, check: Callable[[], Report]) -> Report:
    """Make a check that can fail only if it `is_needed`. Where that is known to be false, nothing is computed."""
    return check() if is_traced(is_needed) or is_needed else Report()


def _raise_first(messages: tuple[str, ...], outcomes: Any) -> np.ndarray:
    """Raise the first failure anywhere in the batch."""
    for message, by_member in zip(messages, np.asarray(outcomes).reshape(-1, len(messages), 2).swapaxes(0, 1)):
        for index, bits in by_member:
            if index >= 0:
                value = f"{bits.view(np.float32):.8g}"
                raise ValueError(message.replace("{value}", value).replace("{index}", str(index)))
    return np.ones(np.shape(outcomes)[:-2], np.float32)


def enforce(report: Report, result: T, on_error: OnError = "raise") -> T:
    """Raise if a check failed, or with `on_error="nan"` turn the floats of `result` into NaN.

    With "nan", the report may have leading axes that the result has too. Only the parts that failed are then spoiled.
    Under a transformation the check runs only if some part of `result` is used.
    """
    if not report.messages:
        return result
    if on_error == "nan":
        factor = array_module(report).where(report.failed, np.float32(np.nan), np.float32(1))
    elif is_traced(report):
        on_host = functools.partial(_raise_first, report.messages)
        shape = jax.ShapeDtypeStruct((), jnp.float32)
        factor = lax.cond(
            any_in_batch(report.failed),
            lambda: jax.pure_callback(on_host, shape, report.outcomes, vmap_method="broadcast_all"),
            lambda: jnp.float32(1),
        )
    else:
        _raise_first(report.messages, fetch(report.outcomes))
        return result

    def tied_to_check(x: Any) -> Any:
        if x.dtype == jnp.float32:
            # A product spoils derivatives too, while `where` would leave them a plausible zero.
            return x * factor.reshape(factor.shape + (1,) * (x.ndim - factor.ndim))
        is_whole = on_error == "raise" and is_traced(x) and x.dtype.kind in "biu"
        return jnp.where(factor == 1, x, jnp.zeros((), x.dtype)) if is_whole else x

    return jax.tree.map(tied_to_check, result)


def require_concrete(arrays: Any, message: str) -> None:
    """Raise a TypeError if any of these arrays is traced, for work that needs their values now."""
    if is_traced(arrays):
        raise TypeError(message)
