"""Tells what a user's function does now, by tracing it.

JAX knows a function by its identity, so it would run an old program after an attribute, a closure or a global changed.
"""

import dataclasses
import functools
import hashlib
import inspect
import re
import secrets
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jboost._common.arrays import static
from jboost._jax.transforms import is_traced, pytree

HOLDS_TRACER = "traced "  # how the digest of a program that has closed over a tracer begins


def shapes_of(tree: Any) -> Any:
    """Replace each array or number in a pytree by its shape and dtype."""

    def shape_of(x: Any) -> jax.ShapeDtypeStruct:
        dtype = x.dtype if isinstance(x, jax.Array | jax.ShapeDtypeStruct) else jnp.result_type(x)
        return jax.ShapeDtypeStruct(np.shape(x), dtype)

    return jax.tree.map(shape_of, tree)


def trace(function: Callable[..., Any], *arguments: Any) -> core.ClosedJaxpr:
    """Trace a function afresh, on the shapes of its arguments."""
    return jax.make_jaxpr(lambda *arguments: function(*arguments))(*shapes_of(arguments))


def digest_of(program: core.ClosedJaxpr) -> str:
    """Hash a traced program and its constants. One that has closed over a tracer is like no other."""
    if is_traced(program.consts):
        return HOLDS_TRACER + secrets.token_hex(16)
    digest = hashlib.sha256()
    _describe(program, digest.update, {})
    return digest.hexdigest()


def _describe(part: Any, write: Callable[[bytes], None], names: dict[Any, int]) -> None:
    if isinstance(part, core.ClosedJaxpr | core.Jaxpr):  # later versions of JAX have one class for both
        jaxpr: Any = getattr(part, "jaxpr", part)
        steps = [[x.primitive.name, sorted(x.params.items()), x.invars, x.outvars] for x in jaxpr.eqns]
        _describe([getattr(part, "consts", []), jaxpr.constvars, jaxpr.invars, steps, jaxpr.outvars], write, {})
    elif isinstance(part, core.Literal):
        _describe(np.asarray(part.val), write, names)
    elif isinstance(part, core.Var):
        write(f"{names.setdefault(part, len(names))}:{part.aval} ".encode())
    elif isinstance(part, tuple | list):
        write(b"(")
        for item in part:
            _describe(item, write, names)
        write(b")")
    elif hasattr(part, "shape") and hasattr(part, "__array__") and not is_traced(part):
        is_key = jnp.issubdtype(part.dtype, jax.dtypes.prng_key)
        write(np.asarray(jax.random.key_data(part) if is_key else part).tobytes())
    else:
        write(re.sub(r"0x[0-9a-f]+", "", repr(part)).encode())


@dataclasses.dataclass(frozen=True)
class _Call:
    """The arguments of a call, with shapes and types in the place of their arrays."""

    structure: Any
    items: tuple[Any, ...]

    @classmethod
    def of(cls, arguments: Any) -> tuple[Self, list[Any]]:
        """Describe a call, and also return its arrays."""
        items, structure = jax.tree.flatten(arguments)
        described = tuple(shapes_of(x) if _is_array(x) else x for x in items)
        return cls(structure, described), [x for x in items if _is_array(x)]

    def trace(self, function: Callable[..., Any]) -> tuple[core.ClosedJaxpr, Any]:
        def of_arrays(*arrays: Any) -> Any:
            given = iter(arrays)
            items = [next(given) if isinstance(x, jax.ShapeDtypeStruct) else x for x in self.items]
            arguments, keywords = jax.tree.unflatten(self.structure, items)
            return function(*arguments, **keywords)

        shapes = (x for x in self.items if isinstance(x, jax.ShapeDtypeStruct))
        program, results = jax.make_jaxpr(of_arrays, return_shape=True)(*shapes)
        return program, jax.tree.structure(results)


def _is_array(x: Any) -> bool:
    return isinstance(x, float | np.generic | np.ndarray | jax.Array)


@dataclasses.dataclass(frozen=True)
class _Program:
    call: _Call
    digest: str
    results: Any
    jaxpr: core.Jaxpr = dataclasses.field(compare=False)


class ConstantRecorder:
    """Stands in for a function, and notes the shapes that it is called with."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.calls = function, dict[_Call, None]()
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = self.function(*arguments, **keywords)
        if is_traced(arguments):  # one that runs on the host is never traced
            self.calls[_Call.of((arguments, keywords))[0]] = None
        return result

    def replayed(self) -> Callable[..., Any]:
        """Return the function itself, or its traced programs if it has closed over a tracer."""
        traced = [(call, *call.trace(self.function)) for call in self.calls]
        if not is_traced([program.consts for _, program, _ in traced]):
            return self.function
        blanks = [core.ClosedJaxpr(x.jaxpr, [np.zeros(0)] * len(x.consts)) for _, x, _ in traced]
        programs = (_Program(call, digest_of(x), results, x.jaxpr) for (call, _, results), x in zip(traced, blanks))
        constants = [list(map(jnp.asarray, program.consts)) for _, program, _ in traced]
        return TracedFunction(constants, tuple(programs), tuple(inspect.signature(self.function).parameters))


@pytree
class TracedFunction:
    """A function as its traced programs. The values it closed over are leaves, so they can leave a transformation."""

    constants: list[list[Any]]
    programs: tuple[_Program, ...] = static()
    parameters: tuple[str, ...] = static()

    @property
    def __signature__(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(name, kind, default=None) for name in self.parameters])

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        call, arrays = _Call.of((arguments, keywords))
        for program, constants in zip(self.programs, self.constants):
            if program.call == call:
                results = core.jaxpr_as_fun(core.ClosedJaxpr(program.jaxpr, constants))(*arrays)
                return jax.tree.unflatten(program.results, results)
        if len(arguments) == len(arrays) == 1 and np.ndim(arrays[0]) and np.shape(arrays[0])[0] != 1:
            return jax.vmap(lambda row: self(row[None])[0])(arrays[0])  # a link, which was also traced for one row
        raise TypeError(
            "A function that closes over a traced value takes only the shapes that it had in training. Pass that "
            "value as a keyword of from_loss, or in a jax.tree_util.Partial."
        )
