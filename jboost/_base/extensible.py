"""What objectives and metrics share: users write subclasses of their own, and register them by name."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np

from jboost._base.settings import Kind, Number, Settings
from jboost._common.arrays import static
from jboost._jax.host import as_numpy_if_known
from jboost._jax.traces import HOLDS_TRACER, ConstantRecorder, digest_of, trace
from jboost._jax.transforms import is_traced, pytree

T = TypeVar("T")
Class = TypeVar("Class", bound=type["Extensible"])


class Extensible(Settings):
    """Settings that may also be declared as plain fields. Those annotated as floats or arrays are traced."""

    name: ClassVar[str]
    _pickled_as: ClassVar[str]  # of a built-in class; by default its name
    _built_in: ClassVar[dict[str, type]]  # by that name. Each public base has its own.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in cls._fields():
            raise TypeError(f"{cls.__name__} must set its name without an annotation: name = ...")
        if "name" not in vars(cls):
            cls.name = cls.__name__
        if cls.__module__.startswith("jboost."):
            cls._pickled_as = vars(cls).get("_pickled_as", cls.name)
            cls._built_in[cls._pickled_as] = cls

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A built-in class is private, so its pickle names the public base, which becomes it on loading."""
        if "_pickled_as" not in vars(type(self)):
            return super().__reduce_ex__(protocol)
        base = next(cls for cls in type(self).__mro__ if "_built_in" in vars(cls))
        version, state = self.__getstate__()
        return base, (), (version, state | {"kind": self._pickled_as})

    def _restore(self, state: dict[str, Any]) -> None:
        if "kind" in state:
            object.__setattr__(self, "__class__", self._built_in[state["kind"]])
        Settings._restore(self, state)

    def __init__(self, /, **values: Any) -> None:
        super().__init__(**values)
        for name, value in self._values().items():
            if value is dataclasses.MISSING:
                raise TypeError(f"{self.name} needs the parameter {name}")

    @property
    def _is_users(self) -> bool:
        """Whether it runs a user's code. That code sees exactly the user's rows, and is traced anew in each call."""
        return "_pickled_as" not in vars(type(self)) or hasattr(self, "closure")

    @property
    def _holds_tracer(self) -> bool:
        """Whether its code has closed over a tracer that could not be made a leaf."""
        return (self._structure.digest or "").startswith(HOLDS_TRACER)

    def _with_digest(self, digest: str | None) -> Self:
        """Return a copy that JAX's caches, and jboost's, tell apart from one with another digest."""
        return self._unchecked(vars(self) | {"_structure": self._structure._replace(digest=digest)})

    @classmethod
    def _kind(cls, name: str) -> Kind:
        field = cls._fields()[name]
        if (
            "kind" not in field.metadata
            and "Callable" not in str(field.type)
            and any(word in str(field.type) for word in ("float", "Array"))
        ):
            return Number(max_dims=1)
        return super()._kind(name)


@pytree
class Closure:
    """A user's callable with keyword arguments. The floats and arrays in either are leaves, and the rest is static."""

    numbers: tuple[Any, ...]  # None where `others` has the item
    others: tuple[Any, ...] = static()
    structure: Any = static()
    digest: str | None = static(default=None)  # of what it does now, where no objective or metric says so

    @classmethod
    def of(cls, function: Callable[..., Any], /, **keywords: Any) -> Self:
        if not callable(function):
            raise TypeError(f"A function is needed, but this is {function!r}")
        items, structure = jax.tree.flatten((function, keywords))
        is_number = [isinstance(item, float | np.floating | np.ndarray | jax.Array) for item in items]
        numbers = tuple(item if traced else None for item, traced in zip(items, is_number))
        return cls(numbers, tuple(None if traced else item for item, traced in zip(items, is_number)), structure)

    @property
    def parts(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        items = [other if number is None else number for number, other in zip(self.numbers, self.others)]
        return jax.tree.unflatten(self.structure, items)

    @property
    def function(self) -> Callable[..., Any]:
        function, keywords = self.parts
        return functools.partial(function, **keywords) if keywords else function

    def __repr__(self) -> str:
        return repr(self.function)


def as_it_is_now(value: T, use: Callable[..., Any], *arguments: Any) -> T:
    """Mark an objective, a metric or a `Closure` with what `use(value, *arguments)` traces to.

    A program that was compiled for it is then used again only while it does the same. Tracers that its functions have
    closed over become its leaves.
    """
    program = trace(use, value, *arguments)
    if is_traced(program.consts):
        recording = _with_functions(value, lambda f: ConstantRecorder(f))
        trace(use, recording, *arguments)
        value = _with_functions(recording, lambda f: f.replayed() if isinstance(f, ConstantRecorder) else f)
        program = trace(use, value, *arguments)
    marked: Any = value
    digest = digest_of(program)
    return dataclasses.replace(marked, digest=digest) if isinstance(value, Closure) else marked._with_digest(digest)


def _with_functions(value: T, change: Callable[[Any], Any]) -> T:
    def changed(part: Any) -> Any:
        return Closure.of(change(part.parts[0]), **part.parts[1]) if isinstance(part, Closure) else part

    return jax.tree.map(changed, value, is_leaf=lambda part: isinstance(part, Closure))


class Function(Kind):
    """A callable, as a `Closure`."""

    def clean(self, name: str, value: Any) -> Closure:
        return value if isinstance(value, Closure) else Closure.of(value)

    def is_traced(self, value: Any) -> bool:
        return True

    def stored(self, value: Any) -> Any:
        return as_numpy_if_known(value).parts if isinstance(value, Closure) else value

    def restored(self, stored: Any) -> Closure | None:
        if not isinstance(stored, tuple):
            return None if stored is None else Closure.of(stored)
        function, keywords = stored
        return Closure.of(function, **keywords)


def add_to(registry: dict[str, Any], cls: Class, base: type[Extensible]) -> Class:
    """Registers a class under its name. It may replace an earlier definition of itself, as in a notebook."""
    if not isinstance(cls, type) or not issubclass(cls, base):
        raise TypeError(f"Only a subclass of {base.__name__} can be registered, but this is {cls!r}")
    earlier = registry.get(cls.name, cls)
    if (earlier.__module__, earlier.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"The {base.__name__.lower()} name {cls.name!r} is registered already")
    registry[cls.name] = cls
    return cls
