"""What objectives and metrics share: users subclass them, register them by name, and put functions into them."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeVar

import jax
import numpy as np

from jboost._base.settings import Kind, Number, Settings
from jboost._common.arrays import static
from jboost._common.errors import shape_text
from jboost._jax.checks import Report, require
from jboost._jax.host import as_numpy_if_known
from jboost._jax.traces import HOLDS_TRACER, ConstantRecorder, digest_of, trace
from jboost._jax.transforms import pytree

T = TypeVar("T")
Class = TypeVar("Class", bound=type["Extensible"])


class Extensible(Settings):
    """The base of `Objective` and `Metric`.

    A user's subclass may declare plain dataclass fields, of which those annotated as floats or arrays are leaves. A
    subclass inside jboost is built in: it is registered under its `name`, unless it sets `_built_in_name` itself.
    """

    name: ClassVar[str]
    _built_in_name: ClassVar[str]  # how pickles and links know a built-in class. A user's subclass inherits it.
    # `Objective` and `Metric` each have these two tables.
    _built_in: ClassVar[dict[str, type]]  # by `_built_in_name`
    _registry: ClassVar[dict[str, Any]]  # the classes that users can ask for, by `name`

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # `_fields` would cache its answer, but cloudpickle gives a class its fields only after this has run.
        if any(field.name == "name" for field in dataclasses.fields(cls)):
            raise TypeError(f"{cls.__name__} must set its name without an annotation: name = ...")
        is_built_in = cls.__module__.startswith("jboost.")
        if "name" not in vars(cls):
            cls.name = cls.__name__
        elif is_built_in and "_built_in_name" not in vars(cls):
            cls._registry[cls.name] = cls
        if is_built_in:
            cls._built_in_name = vars(cls).get("_built_in_name", cls.name)
            cls._built_in[cls._built_in_name] = cls

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle a built-in class, which is private, as its public base. `_migrated` then puts the class back."""
        if "_built_in_name" not in vars(type(self)):
            return super().__reduce_ex__(protocol)
        base = next(cls for cls in type(self).__mro__ if "_built_in" in vars(cls))
        version, state = self.__getstate__()
        return base, (), (version, state | {"kind": self._built_in_name})

    def _migrated(self, version: int, state: dict[str, Any]) -> dict[str, Any]:
        if "kind" not in state:
            return state
        object.__setattr__(self, "__class__", self._built_in[state.pop("kind")])
        return self._migrated(version, state)  # that class may have a step of its own

    def __init__(self, /, **values: Any) -> None:
        super().__init__(**values)
        for name, value in self._values().items():
            if value is dataclasses.MISSING:
                raise TypeError(f"{self.name} needs the parameter {name}")

    @property
    def _is_users(self) -> bool:
        """Whether the object runs a user's code, which never sees padding and is traced anew in each call."""
        return "_built_in_name" not in vars(type(self)) or hasattr(self, "closure")

    @property
    def _holds_tracer(self) -> bool:
        """Whether a user's code in the object has closed over a tracer that could not be made a leaf."""
        return (self._structure.digest or "").startswith(HOLDS_TRACER)

    def _with_digest(self, digest: str | None) -> Self:
        """Return a copy that JAX's caches, and jboost's, tell apart from one with another digest."""
        return self._unchecked(vars(self) | {"_structure": self._structure._replace(digest=digest)})

    def _check_one_label(self, shape: tuple[int, ...], condition: str = "") -> None:
        if len(shape) == 0 or shape[1:] not in ((), (1,)):
            raise ValueError(f"{self.name}{condition} needs one label per row, but y has shape {shape_text(shape)}")

    @classmethod
    def _kind(cls, name: str) -> Kind:
        field = cls._fields()[name]
        is_number = re.search("float|Array", str(field.type)) and "Callable" not in str(field.type)
        return Number(max_dims=1) if is_number and "kind" not in field.metadata else super()._kind(name)


def without_private_classes(value: Any) -> Any:
    """Store a built-in objective or metric, or those in a list, as plain values.

    skops, with which MLflow saves estimators, ignores `__reduce_ex__` and would ask users to trust the private class.
    """
    if type(value) in (list, tuple, set):
        has_any = any(isinstance(item, Extensible) for item in value)
        return {"listed": [*map(without_private_classes, value)], "type": type(value).__name__} if has_any else value
    if not isinstance(value, Extensible) or "_built_in_name" not in vars(type(value)):
        return value
    base, _, state = value.__reduce_ex__(None)
    return {"built_in": base.__name__, "state": state}


def with_private_classes(stored: Any) -> Any:
    """Undo `without_private_classes`."""
    if not isinstance(stored, dict) or not stored.keys() & {"listed", "built_in"}:
        return stored
    if "listed" in stored:
        return {"list": list, "tuple": tuple, "set": set}[stored["type"]](map(with_private_classes, stored["listed"]))
    value = next(base for base in Extensible.__subclasses__() if base.__name__ == stored["built_in"])()
    value.__setstate__(stored["state"])
    return value


def require_labels(owner: str, domain: tuple[jax.Array, str], labels: jax.Array, argument: str) -> Report:
    """Check labels against the `label_domain` of the objective or the metric that is called `owner`."""
    is_valid, rule = domain
    message = f"{owner} needs labels that are {rule}, but {argument} has {{value}} in row {{index}}"
    return require(is_valid, labels, message)


@pytree
class Closure:
    """A user's callable with keyword arguments. The floats and arrays in either are leaves, and the rest is static."""

    numbers: tuple[Any, ...]  # None where `others` has the item
    others: tuple[Any, ...] = static()
    structure: Any = static()
    digest: str | None = static(default=None)  # a hash of what it does, unless an objective or a metric holds that

    @classmethod
    def of(cls, function: Callable[..., Any], /, **keywords: Any) -> Self:
        if not callable(function):
            raise TypeError(f"A function is needed, but this is {function!r}")
        items, structure = jax.tree.flatten((function, keywords))
        is_number = [isinstance(item, float | np.floating | np.ndarray | jax.Array) for item in items]
        numbers = tuple(item if is_leaf else None for item, is_leaf in zip(items, is_number))
        return cls(numbers, tuple(None if is_leaf else item for item, is_leaf in zip(items, is_number)), structure)

    @property
    def parts(self) -> tuple[Callable[..., Any], dict[str, Any]]:
        """The callable and its keyword arguments."""
        items = [other if number is None else number for number, other in zip(self.numbers, self.others)]
        return jax.tree.unflatten(self.structure, items)

    @property
    def function(self) -> Callable[..., Any]:
        """The callable, with its keyword arguments bound."""
        function, keywords = self.parts
        return functools.partial(function, **keywords) if keywords else function

    def __repr__(self) -> str:
        return repr(self.function)


def as_it_is_now(value: T, use: Callable[..., Any], *arguments: Any) -> T:
    """Mark an objective, a metric or a `Closure` with what `use(value, *arguments)` traces to.

    A program that was compiled for it is then used again only while it does the same. Tracers that its functions have
    closed over become its leaves.
    """
    digest = digest_of(trace(use, value, *arguments))
    if digest.startswith(HOLDS_TRACER):
        recording = _with_functions(value, ConstantRecorder)
        trace(use, recording, *arguments)
        value = _with_functions(recording, lambda f: f.replayed() if isinstance(f, ConstantRecorder) else f)
        digest = digest_of(trace(use, value, *arguments))
    marked: Any = value
    return dataclasses.replace(marked, digest=digest) if isinstance(value, Closure) else marked._with_digest(digest)


def _with_functions(value: T, change: Callable[[Any], Any]) -> T:
    def changed(part: Any) -> Any:
        if not isinstance(part, Closure):
            return part
        function, keywords = part.parts
        return Closure.of(change(function), **keywords)

    return jax.tree.map(changed, value, is_leaf=lambda part: isinstance(part, Closure))


class Function(Kind):
    """A setting that holds a user's callable, as a `Closure`."""

    leaf_type = Closure

    def clean(self, name: str, value: Any) -> Closure:
        return value if isinstance(value, Closure) else Closure.of(value)

    def stored(self, value: Any) -> Any:
        return as_numpy_if_known(value).parts if isinstance(value, Closure) else value

    def restored(self, stored: Any) -> Closure | None:
        if not isinstance(stored, tuple):
            return None if stored is None else Closure.of(stored)
        function, keywords = stored
        return Closure.of(function, **keywords)


def add_to(registry: dict[str, Any], cls: Class, base: type[Extensible]) -> Class:
    """Register a user's class under its name. It may replace an earlier definition of itself, as in a notebook."""
    if not isinstance(cls, type) or not issubclass(cls, base):
        raise TypeError(f"Only a subclass of {base.__name__} can be registered, but this is {cls!r}")
    earlier = registry.get(cls.name, cls)
    if (earlier.__module__, earlier.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"The {base.__name__.lower()} name {cls.name!r} is registered already")
    registry[cls.name] = cls
    return cls
