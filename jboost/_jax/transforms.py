"""Helpers that keep jboost fast and right under JAX's transformations."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend.core import get_opaque_trace_state

from jboost._common.arrays import pad_axis, static

T = TypeVar("T")
P = ParamSpec("P")

with jax.core.eval_context():  # leaves any transformation that the import is under
    _NO_TRANSFORMATION = get_opaque_trace_state()


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree(cls: type[T]) -> type[T]:
    """Make a class an immutable dataclass that JAX can trace through."""
    own_repr = "__repr__" in vars(cls)
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False, repr=not own_repr)(cls))


def with_64_bits(function: Callable[P, T]) -> Callable[P, T]:
    """Let a function use 64-bit types, whatever the user's setting.

    JAX batches and lowers the operations after the function has returned, which breaks some of them. Inside, give
    every dtype explicitly, keep indices int32, and use no `argmax`, `ldexp`, random draws or derivatives.
    """

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True):
            return function(*args, **kwargs)

    return wrapped


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_eager(*trees: Any) -> bool:
    """Tell whether a computation on these arrays would run now, and not be traced."""
    return not (is_traced(trees) or is_compiling())


def is_transforming() -> bool:
    return get_opaque_trace_state() != _NO_TRANSFORMATION


def is_compiling() -> bool:
    """Tell whether even operations on constants are traced, as under `jit`, but not under `vmap` or `grad` alone."""
    return is_transforming() and is_traced(lax.stop_gradient(np.zeros((), np.float32)))


@custom_vmap
def any_in_batch(flag: Array) -> Array:
    """Tell whether the flag is set anywhere in the batch of a `vmap`. A branch on the result stays a branch."""
    return flag


@any_in_batch.def_vmap
def _any_in_batch_rule(batch_size: int, batched: Any, flags: Array) -> tuple[Array, bool]:
    return any_in_batch(flags.any(axis=0)), False


def merge_batch(function: Callable[[Any, Any], T]) -> Callable[[Any, Any], T]:
    """Make `vmap` lengthen a function's leading axis, so that the whole batch shares one call.

    `function(shared, items)` takes items, and returns results, whose arrays all have that axis. Members that differ in
    `shared` run one after another. The result has no derivative.
    """
    folded = custom_vmap(function)

    @folded.def_vmap
    def rule(batch_size: int, batched: Any, shared: Any, items: Any) -> tuple[Any, Any]:
        shared_batched, items_batched = batched
        items = jax.tree.map(
            lambda x, has: x if has else jnp.broadcast_to(x, (batch_size, *x.shape)), items, items_batched
        )
        if any(jax.tree.leaves(shared_batched)):

            def one_member(member: Array) -> T:
                own = jax.tree.map(lambda x, has: x[member] if has else x, shared, shared_batched)
                return folded(own, jax.tree.map(lambda x: x[member], items))

            results = lax.map(one_member, jnp.arange(batch_size, dtype=jnp.int32))
        else:
            length = jax.tree.leaves(items)[0].shape[1]
            results = folded(shared, jax.tree.map(lambda x: x.reshape(batch_size * length, *x.shape[2:]), items))
            results = jax.tree.map(lambda x: x.reshape(batch_size, length, *x.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return lambda shared, items: folded(*lax.stop_gradient((shared, items)))


def in_batches(function: Callable[[Any], T], items: Any, max_size: int) -> T:
    """Apply a function to at most `max_size` items of the leading axis at a time. Zeros fill the last batch."""
    length = len(jax.tree.leaves(items)[0])
    if length <= max_size:
        return function(items)
    batches = -(-length // max_size)
    size = -(-length // batches)

    def split(x: Array) -> Array:
        return pad_axis(x, batches * size).reshape(batches, size, *x.shape[1:])

    results = lax.map(function, jax.tree.map(split, items))
    return jax.tree.map(lambda x: x.reshape(batches * size, *x.shape[2:])[:length], results)


def first_true(mask: Array) -> Array:
    """Find the first index along the last axis where the mask is set, or else the length of that axis."""
    length = mask.shape[-1]
    return jnp.where(mask, lax.broadcasted_iota(jnp.int32, mask.shape, mask.ndim - 1), length).min(-1, initial=length)


def running_count(mask: Array) -> Array:
    """Take the `cumsum` of a short mask by counting bits. On a GPU, XLA would sum each prefix in one thread."""
    length, bit = len(mask), jnp.arange(32, dtype=jnp.uint32)[None]
    bits = pad_axis(mask, -(-length // 32) * 32).reshape(-1, 32).astype(jnp.uint32)
    words = (bits << bit).sum(axis=1, dtype=jnp.uint32, keepdims=True)
    in_word = lax.population_count(words)
    counts = jnp.cumsum(in_word, axis=0, dtype=jnp.uint32) - in_word + lax.population_count(words << 31 - bit)
    return counts.ravel()[:length].astype(jnp.int32)


def repeated(step: Callable[[T], T], times: int) -> Callable[[T], T]:
    """Make one step of a loop out of several. XLA knows their number, and so runs them without testing anything."""
    return step if times == 1 else lambda state: lax.fori_loop(0, times, lambda _, state: step(state), state)
