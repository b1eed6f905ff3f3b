"""Packs named arguments as a kernel's struct declares them, and calls the kernel through XLA's FFI."""

import functools
import math
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._kernels.runtime.declarations import SCALARS, Field, scalars_in, structs

MAX_WORDS = 96  # as in native/arguments.h


class Out(NamedTuple):
    """A result that the kernel writes. Any pointer that is not given is one, so this is needed only to set a dtype."""

    dtype: Any = None


class InPlace(NamedTuple):
    """An array, or a record of arrays, that the kernel changes and that comes back as a result."""

    value: Any


class Word(NamedTuple):
    """Eight bytes of a kernel's struct: a number, or the address of an operand, of a result, or of both at once."""

    path: tuple[str, ...]  # the names of the field and of the structs around it
    number: int = 0
    operand: Any = None
    result: Any = None  # a `jax.ShapeDtypeStruct`
    is_zeroed: bool = False


def pack(struct: str, *records: Any, **given: Any) -> list[Word]:
    """Turn arguments into the words of a struct, in order, and check their types and shapes.

    An operand or a number that is not `given` comes from the field of that name in one of the `records`. Failing that,
    a number is the length of the axes that bear its name, and a pointer is a new result. A nested struct takes a
    mapping or a record. None stands for a null pointer, or for zeros.
    """
    inputs = {field.name for field in structs()[struct] if field.is_const or not field.is_pointer}
    given = {name: x for record in records for name, x in _as_mapping(record).items() if name in inputs} | given
    sizes: dict[str, Any] = {}
    arguments = list(_flatten(struct, given, sizes))
    for path, field, value in arguments:
        if field.is_pointer and not isinstance(value, Out | None):
            _check_array(".".join((struct, *path)), field, value, sizes)
    return [_word(struct, *argument, sizes) for argument in arguments]


def _as_mapping(record: Any) -> Mapping[str, Any]:
    if isinstance(record, InPlace):
        return {name: InPlace(x) for name, x in _as_mapping(record.value).items()}
    if isinstance(record, Out | dict):
        return {} if isinstance(record, Out) else record
    return record._asdict() if hasattr(record, "_asdict") else vars(record)


def _flatten(struct: str, given: Any, sizes: dict[str, Any], *outer: Field) -> Iterator[tuple[Any, Field, Any]]:
    """Yield the path, the declaration and the argument of each pointer and number. Given numbers go into `sizes`."""
    fields = structs()[struct]
    given = dict.fromkeys(field.name for field in fields) if given is None else _as_mapping(given)
    names = {name for field in fields for name in (field.name, *field.axes.replace(",", " ").split())}
    if unknown := given.keys() - names:
        raise TypeError(f"{struct} takes the arguments {[field.name for field in fields]}, and not {sorted(unknown)}")
    sizes |= {name: value for name, value in given.items() if isinstance(value, Integral)}
    for field in fields:
        field = field._replace(axes=field.axes.replace("...", outer[-1].axes)) if outer else field
        if field.is_pointer or field.type == "i64":
            yield tuple(x.name for x in (*outer, field)), field, given.get(field.name, Out())
        else:
            yield from _flatten(field.type, given.get(field.name, Out()), sizes, *outer, field)


def _check_array(name: str, field: Field, value: Any, sizes: dict[str, Any]) -> None:
    """Check an array against its declaration, and add the lengths of its named axes to `sizes`."""
    array = value.value if isinstance(value, InPlace) else value
    if not isinstance(array, Array | np.ndarray):
        raise TypeError(f"{name} must be an array, but is {value!r}")
    if field.is_const and isinstance(value, InPlace):
        raise TypeError(f"{name} is only read, so it cannot be a result")
    shape, fits = array.shape, field.type == "void" or array.dtype.name in SCALARS.get(field.type, ())
    if field.type in structs():  # the last axis holds one struct
        size = sum(dtype.itemsize for dtype in scalars_in(field.type))
        shape, fits = shape[:-1], size in (0, array.dtype.itemsize * math.prod(shape[-1:]))
    if not fits:
        raise TypeError(f"{name} points to {field.type}, but is given {array.dtype}{list(array.shape)}")
    for axis, length in zip(field.axes.split(", ")[::-1], shape[::-1]):
        if axis.isidentifier() and sizes.setdefault(axis, length) != length:
            raise TypeError(f"{name} must be [{field.axes}] with {axis} = {sizes[axis]}, but is {list(shape)}")


def _word(struct: str, path: tuple[str, ...], field: Field, value: Any, sizes: dict[str, Any]) -> Word:
    if value is None:
        return Word(path)
    if not field.is_pointer:
        number = sizes.get(field.name) if isinstance(value, Out) else value
        if not isinstance(number, Integral | np.bool_):
            raise TypeError(f"{struct}.{field.name} must be a whole number that is known while tracing, not {number!r}")
        return Word(path, int(number))
    if isinstance(value, InPlace):
        return Word(path, operand=value.value, result=jax.ShapeDtypeStruct(value.value.shape, value.value.dtype))
    if not isinstance(value, Out):
        return Word(path, operand=value)
    if field.is_const:
        raise TypeError(f"{struct}.{field.name} is only read, so it must be given")
    shape, scalars = [_length(axis, sizes) for axis in field.axes.split(", ")], scalars_in(field.type)
    result = jax.ShapeDtypeStruct(shape + [len(scalars)] * (len(scalars) > 1), value.dtype or scalars[0])
    return Word(path, result=result, is_zeroed=field.is_zeroed)


def _length(axis: str, sizes: dict[str, Any]) -> int:
    """Work out the length of a declared axis, which is a sum of products such as "2 * splits + 1"."""
    return sum(math.prod(int(x) if x.isdigit() else sizes[x] for x in term.split(" * ")) for term in axis.split(" + "))


def call(target: str, words: list[Word], *, target_zeroes: bool, **attributes: Any) -> dict[str, Any]:
    """Call an FFI target, and return its results by name. XLA zeroes those that ask for it, unless the target does."""
    if len(words) > MAX_WORDS:
        raise TypeError(f"A kernel takes at most {MAX_WORDS} pointers and numbers, but this one has {len(words)}")
    if not target_zeroes:
        words = [x._replace(operand=jnp.zeros_like(x.result)) if x.is_zeroed else x for x in words]
    # The pointer to an empty array stays null.
    operands = {place: x.operand for place, x in enumerate(words) if x.operand is not None and 0 not in x.operand.shape}
    results = {place: x.result for place, x in enumerate(words) if x.result is not None and 0 not in x.result.shape}
    if target_zeroes:
        attributes["zeroed"] = np.int64([nth for nth, place in enumerate(results) if words[place].is_zeroed])
    aliases = {nth: list(results).index(place) for nth, place in enumerate(operands) if place in results}
    function = jax.ffi.ffi_call(target, list(results.values()), input_output_aliases=aliases, vmap_method="sequential")
    attributes |= dict(words=np.int64([x.number for x in words]), places=np.int64([*operands, *results]))
    with jax.named_scope("to export, pass backend='reference'"):  # `jax.export` refuses the call, and quotes this
        arrays = dict(zip(results, function(*operands.values(), **attributes)))
    named: dict[str, Any] = {}
    for place, word in enumerate(words):
        if word.result is not None:
            struct = functools.reduce(lambda outer, name: outer.setdefault(name, {}), word.path[:-1], named)
            struct[word.path[-1]] = arrays[place] if place in arrays else jnp.zeros_like(word.result)
    return named
