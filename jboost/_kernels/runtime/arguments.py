"""Packs named arguments as a kernel's struct declares them, and calls it through XLA's FFI."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jboost._kernels.runtime.declarations import SCALARS, Field, size_of_type, structs

MAX_WORDS = 96  # as in native/arguments.h


@dataclasses.dataclass(frozen=True)
class Out:
    """A result that the kernel writes. It begins as junk, unless it is `zeroed`."""

    shape: tuple[int, ...]
    dtype: DTypeLike
    zeroed: bool = False


@dataclasses.dataclass(frozen=True)
class InPlace:
    """An array that the kernel changes, and that comes back as a result."""

    array: Array


Word = tuple[tuple[str, ...], Any]  # a field's path in the struct, and a number, an array, an `Out` or an `InPlace`


def pack(struct: str, given: Mapping[str, Any] | None, path: tuple[str, ...] = ()) -> Iterator[Word]:
    """The 8-byte words of a struct, in order. A nested struct takes a mapping. None stands for null, or for zeros."""
    fields = structs()[struct]
    if given is not None and given.keys() != (names := {field.name for field in fields}):
        raise TypeError(f"{struct} takes the arguments {sorted(names)}, but is given {sorted(given)}")
    for field in fields:
        value, own = None if given is None else given[field.name], (*path, field.name)
        if field.is_pointer:
            yield own, 0 if value is None else _checked_buffer(f"{struct}.{field.name}", field, value)
        elif field.type != "i64":
            yield from pack(field.type, value, own)
        elif value is None or isinstance(value, numbers.Integral | np.bool_):
            yield own, int(value or 0)
        else:
            raise TypeError(
                f"{struct}.{field.name} must be a whole number that is known while tracing, but is {value!r}"
            )


def _checked_buffer(name: str, field: Field, value: Any) -> Any:
    array = value.array if isinstance(value, InPlace) else value
    if not isinstance(array, Out | Array | np.ndarray):
        raise TypeError(f"{name} must be an array, but is {value!r}")
    if field.is_const and isinstance(value, Out | InPlace):
        raise TypeError(f"{name} is only read, so it cannot be a result")
    dtype = np.dtype(array.dtype)
    if field.type in SCALARS:
        fits = dtype.name in SCALARS[field.type]
    else:  # the last axis holds one struct
        fits = size_of_type(field.type) in (0, dtype.itemsize * math.prod(array.shape[-1:]))
    if not fits:
        raise TypeError(f"{name} points to {field.type}, but is given {dtype}{list(array.shape)}")
    return value


def call(target: str, words: list[Word], *, target_zeroes: bool, **attributes: Any) -> dict[str, Any]:
    """Returns each `Out` and `InPlace` under its name. XLA zeroes those that ask for it, unless the target does."""
    if len(words) > MAX_WORDS:
        raise TypeError(f"A kernel takes at most {MAX_WORDS} pointers and numbers, but this one has {len(words)}")
    operands: dict[int, Array] = {}
    results: dict[int, jax.ShapeDtypeStruct] = {}
    aliases: dict[int, int] = {}
    zeroed, empty = [], {}
    for place, (_, word) in enumerate(words):
        if isinstance(word, int):
            continue
        if isinstance(word, Out) and word.zeroed and not target_zeroes:
            word = InPlace(jnp.zeros(word.shape, word.dtype))
        array = word.array if isinstance(word, InPlace) else word
        if 0 in array.shape:  # it stays null
            if isinstance(word, Out | InPlace):
                empty[place] = jnp.zeros(array.shape, array.dtype)
            continue
        if isinstance(word, InPlace):
            aliases[len(operands)] = len(results)
        if not isinstance(word, Out):
            operands[place] = array
        elif word.zeroed:
            zeroed.append(len(results))
        if isinstance(word, Out | InPlace):
            results[place] = jax.ShapeDtypeStruct(array.shape, array.dtype)
    if target_zeroes:
        attributes["zeroed"] = np.array(zeroed, np.int64)
    function = jax.ffi.ffi_call(target, list(results.values()), input_output_aliases=aliases, vmap_method="sequential")
    # `jax.export` refuses the call, and quotes its scope in the error.
    arrays = jax.named_scope("to export, pass backend='reference'")(function)(
        *operands.values(),
        words=np.array([word if isinstance(word, int) else 0 for _, word in words], np.int64),
        places=np.array([*operands, *results], np.int64),
        **attributes,
    )
    named: dict[str, Any] = {}
    for place, array in (*zip(results, arrays), *empty.items()):
        *structs_above, name = words[place][0]
        functools.reduce(lambda outer, struct: outer.setdefault(struct, {}), structs_above, named)[name] = array
    return named
