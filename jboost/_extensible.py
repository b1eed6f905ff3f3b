"""What objectives and metrics share: users write subclasses of their own, and register them by name."""

import dataclasses
from typing import Any, ClassVar, TypeVar

from jboost._settings import Kind, Number, Settings

Class = TypeVar("Class", bound=type["Extensible"])


class Extensible(Settings):
    """Settings that may also be declared as plain fields. Those annotated as floats or arrays are traced."""

    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in cls._fields():
            raise TypeError(f"{cls.__name__} must set its name without an annotation: name = ...")
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def __init__(self, /, **values: Any) -> None:
        super().__init__(**values)
        for name, value in self._values().items():
            if value is dataclasses.MISSING:
                raise TypeError(f"{self.name} needs the parameter {name}")

    @classmethod
    def _kind(cls, name: str) -> Kind:
        field = cls._fields()[name]
        if "kind" not in field.metadata and any(word in str(field.type) for word in ("float", "Array")):
            return Number(most_dims=1)
        return super()._kind(name)


def add_to(registry: dict[str, Any], cls: Class, base: type[Extensible]) -> Class:
    """Registers a class under its name. It may replace an earlier definition of itself, as in a notebook."""
    if not isinstance(cls, type) or not issubclass(cls, base):
        raise TypeError(f"Only a subclass of {base.__name__} can be registered, but this is {cls!r}")
    earlier = registry.get(cls.name, cls)
    if (earlier.__module__, earlier.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f"The {base.__name__.lower()} name {cls.name!r} is registered already")
    registry[cls.name] = cls
    return cls
