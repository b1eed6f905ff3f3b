"""Immutable pytrees of checked fields, the base of `Params`, objectives and metrics.

Each field is a `setting`, declared once with its default, its aliases and its `Kind`. The kind checks a value, and
decides whether it is a leaf of the pytree or static.
"""

import dataclasses
import functools
import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._base.pickling import Versioned, public_in
from jboost._common.arrays import AnyArray, array_module, static
from jboost._common.errors import check_choice, unknown_name
from jboost._jax.checks import Report, require, require_concrete
from jboost._jax.host import as_numpy_if_known
from jboost._jax.transforms import pytree

LARGEST = float(np.finfo(np.float32).max)


@pytree
class UpTo:
    """A whole number that may differ within a `vmap` batch, within a capacity that sizes the arrays."""

    value: AnyArray
    capacity: int = static()
    has_zero: bool = static(default=False)  # 0 may mean "no limit", which needs the largest capacity


@public_in("jboost")
@pytree
class PerRound:
    """A learning rate for each round.

    Attributes:
        values: The rates, with shape `[n_rounds]`.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([0.0, 4.0], 4)
        >>> stump = jboost.Params(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
        >>> params = stump.replace(n_rounds=2, learning_rate=jboost.PerRound([0.5, 0.0]))
        >>> jboost.predict(jboost.fit(params, X, y), [[6.0]]).tolist()
        [3.0]
    """

    values: Any


@public_in("jboost")
@pytree
class PerOutput:
    """A `learning_rate` or a `reg_lambda` for each output.

    Attributes:
        values: The numbers, with shape `[outputs]`.

    Examples:
        >>> X, y = np.arange(8.0).reshape(8, 1), np.repeat([[0.0, 0.0], [4.0, 4.0]], 4, axis=0)
        >>> params = jboost.Params(n_rounds=1, reg_lambda=0, learning_rate=jboost.PerOutput([1.0, 0.5]))
        >>> jboost.predict(jboost.fit(params, X, y), [[6.0]]).tolist()
        [[4.0, 3.0]]
    """

    values: Any


def value_of(count: int | UpTo) -> Array:
    return array_module(count).asarray(count.value if isinstance(count, UpTo) else count, np.int32)


def capacity_of(count: int | UpTo) -> int:
    return count.capacity if isinstance(count, UpTo) else count


class Kind:
    """The values that a setting may take. This base takes anything hashable, and keeps it static."""

    leaf_type: ClassVar[type | tuple[type, ...]] = ()
    record_type: ClassVar[type | None] = None  # a private class of values, which a pickle holds as a dict of fields

    def clean(self, name: str, value: Any) -> Any:
        """Return a value in its one canonical form, or raise if it breaks a rule that can be checked now."""
        return value

    def is_leaf(self, value: Any) -> bool:
        """Return whether a cleaned value belongs to the pytree's leaves, and not to its static structure."""
        return isinstance(value, self.leaf_type)

    def check(self, name: str, value: Any) -> Report:
        """Check a leaf. Unlike `clean`, this works inside a compiled program too."""
        return Report()

    def stored(self, value: Any) -> Any:
        """Convert a value to the form in which a pickle holds it."""
        if type(value) is self.record_type:
            return as_numpy_if_known(vars(value))
        return as_numpy_if_known(value) if isinstance(value, Array | PerRound | PerOutput) else value

    def restored(self, stored: Any) -> Any:
        """Convert what a pickle holds back to a value."""
        return self.record_type(**stored) if self.record_type and isinstance(stored, dict) else stored


@dataclasses.dataclass(frozen=True)
class Number(Kind):
    """A finite number that sets no shape. It is a leaf, so a new value never recompiles."""

    low: float = -math.inf
    high: float = math.inf
    ends: str = "[]"  # or "(]", "[)", "()"
    max_dims: int = 0  # 1 allows a list

    @property
    def rule(self) -> str:
        if self.high < math.inf:
            return f"in {self.ends[0]}{self.low:g}, {self.high:g}{self.ends[1]}"
        if self.low > -math.inf:
            return f"finite and {'at least' if self.ends[0] == '[' else 'greater than'} {self.low:g}"
        return "finite"

    def holds(self, x: Any) -> Any:
        above = x >= self.low if self.ends[0] == "[" else x > self.low
        below = x <= self.high if self.ends[1] == "]" else x < self.high
        return above & below & (abs(x) <= LARGEST)

    def clean(self, name: str, value: Any) -> Any:
        if array_module(as_numpy_if_known(value)) is not np:  # `check` will see its values
            return jnp.asarray(value, jnp.float32)
        try:
            array = np.asarray(value, np.float64)  # strings too: XGBoost's configurations hold numbers as text
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be a number, but is {value!r}") from None
        if not (ok := self.holds(array)).all():
            raise ValueError(f"{name} must be {self.rule}, but is {value if array.ndim == 0 else array[~ok][0]}")
        return float(array) if array.ndim == 0 else array.astype(np.float32)

    def is_leaf(self, value: Any) -> bool:
        return not callable(value)

    def check(self, name: str, value: Any) -> Report:
        if isinstance(value, float | np.float32) and self.holds(value):
            return Report()
        if np.ndim(value) > self.max_dims:
            allowed = "a number or a list" if self.max_dims else "one number"
            raise ValueError(f"{name} must be {allowed}, but has shape {np.shape(value)}")
        return self._require(name, value)

    def _require(self, name: str, value: Any, place: str = "") -> Report:
        message = f"{name} must be {self.rule}, but is {{value}}{place}"
        return require(self.holds(array_module(value).asarray(value)), value, message)


def within(low: float = -math.inf, high: float = math.inf, ends: str = "[]") -> Callable[..., tuple[Array, str]]:
    """Make a `label_domain` method that accepts the finite labels in a range."""
    allowed = Number(low, high, ends)
    return lambda self, labels: (allowed.holds(labels), allowed.rule)


class ByOutput(Number):
    """A number, or a `PerOutput` of numbers."""

    places: ClassVar[dict[type, str]] = {PerOutput: " for output {index}"}  # how an error names an item of each list

    def clean(self, name: str, value: Any) -> Any:
        if type(value) in self.places:
            return type(value)(super().clean(name, value.values))
        return super().clean(name, value)

    def check(self, name: str, value: Any) -> Report:
        if type(value) in self.places:
            return self._require(name, value.values, self.places[type(value)])
        return super().check(name, value)


class Rate(ByOutput):
    """A learning rate: a number, a `PerOutput`, a `PerRound`, or a static function of the round."""

    places = ByOutput.places | {PerRound: " in round {index}"}

    def clean(self, name: str, value: Any) -> Any:
        return value if callable(value) else super().clean(name, value)


@dataclasses.dataclass(frozen=True)
class Count(Kind):
    """A whole number that sizes arrays, and is therefore static. If it is `sweepable`, a list becomes an `UpTo`."""

    low: int = 0
    high: int = 2**31 - 1
    sweepable: bool = False
    leaf_type = record_type = UpTo

    def clean(self, name: str, value: Any) -> Any:
        if isinstance(value, UpTo) and self.sweepable:
            return value
        cure = " Sweep it with jboost.grid." if self.sweepable else ""
        require_concrete(value, f"{name} sets the size of arrays, so it cannot be traced.{cure}")
        if isinstance(value, str) and value.lstrip("-").isdecimal():
            value = int(value)
        if isinstance(value, np.ndarray | Array | list | tuple):
            values = np.asarray(value)
            if values.ndim == 0:
                return self.clean(name, values.item())
            if self.sweepable and values.ndim == 1 and values.size:
                counts = [self.clean(name, count) for count in values.tolist()]
                return UpTo(np.array(counts, np.int32), max(counts), 0 in counts)
        rule = f"a whole number from {self.low} to {self.high}"
        if not isinstance(value, int | float | np.number) or isinstance(value, bool):
            raise TypeError(f"{name} must be {rule}, but is {value!r}")
        if not self.low <= value <= self.high or value != int(value):
            raise ValueError(f"{name} must be {rule}, but is {value}")
        return int(value)

    def check(self, name: str, value: UpTo) -> Report:
        ok = (value.value >= self.low) & (value.value <= value.capacity)
        return require(ok, value.value, f"{name} must be from {self.low} to {value.capacity}, but is {{value}}")


class Choice(Kind):
    """One of a few strings."""

    def __init__(self, *options: str) -> None:
        self.options = options

    def clean(self, name: str, value: Any) -> Any:
        check_choice(name, value, self.options)
        return str(value)


class Flag(Kind):
    """True or False, which may also be written as 1 or 0, or as text."""

    def clean(self, name: str, value: Any) -> bool:
        if isinstance(value, str | numbers.Integral | np.bool_) and str(value).lower() in ("true", "false", "1", "0"):
            return str(value).lower() in ("true", "1")
        raise TypeError(f"{name} must be True or False, but is {value!r}")


@dataclasses.dataclass(frozen=True)
class Static(Kind):
    """A static value, which the function `parse(name, value)` checks and makes hashable."""

    parse: Callable[[str, Any], Any]

    def clean(self, name: str, value: Any) -> Any:
        return self.parse(name, value)


def setting(kind: Kind, *aliases: str, default: Any = None) -> Any:
    """Declare a field of a `Settings` class."""
    return dataclasses.field(default=default, metadata={"kind": kind, "aliases": aliases})


class Structure(NamedTuple):
    """The static part of a `Settings` pytree."""

    leaves: tuple[str, ...]  # the names of the fields that are leaves
    fixed: tuple[tuple[str, Any], ...]  # the names and values of the other fields
    digest: str | None = None  # a hash of what a user's code in the pytree does


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings(Versioned):
    """An immutable pytree of `setting` fields, which are checked when it is made. `None` stands for a default."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, init=False, repr=False, eq=False, kw_only=True)
        jax.tree_util.register_pytree_with_keys(cls, cls._flatten_with_keys, cls._unflatten, cls._flatten)

    def __init__(self, /, **values: Any) -> None:
        given = self._by_own_name(values)
        for name, field in self._fields().items():
            value = given.get(name)
            vars(self)[name] = field.default if value is None else self._kind(name).clean(name, value)
        self._check_together()

    def replace(self, /, **changes: Any) -> Self:
        """Return a copy with some parameters changed."""
        return type(self)(**{**self._values(), **self._by_own_name(changes)})

    def _check_together(self) -> None:
        """Raise if fields that are each valid do not go together."""

    def _report(self) -> Report:
        """Check the fields that are leaves."""
        return sum((self._kind(name).check(name, vars(self)[name]) for name in self._structure.leaves), Report())

    @classmethod
    @functools.cache
    def _fields(cls) -> dict[str, dataclasses.Field]:
        return {field.name: field for field in dataclasses.fields(cls)}  # type: ignore[arg-type]

    @classmethod
    def _kind(cls, name: str) -> Kind:
        return cls.__dataclass_fields__[name].metadata.get("kind") or Kind()  # type: ignore[attr-defined]

    @classmethod
    @functools.cache
    def _own_names(cls) -> dict[str, str]:
        """Map each name and alias to the name of its field."""
        return {alias: name for name, f in cls._fields().items() for alias in (name, *f.metadata.get("aliases", ()))}

    @classmethod
    def _by_own_name(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Replace aliases by the names of their fields. Raise for an unknown name, or for two that disagree."""
        own = cls._own_names()
        spellings: dict[str, str] = {}
        for spelling, value in values.items():
            if spelling not in own:
                public = [name for name in own if not name.startswith("_")]
                raise unknown_name("parameter", spelling, public, list_known=len(public) < 12)
            if value is None and own[spelling] in spellings:
                continue
            other = spellings.get(own[spelling], spelling)
            if other != spelling and values[other] is not None and not _same(values[other], value):
                raise ValueError(f"{other}={values[other]!r} and {spelling}={value!r} set the same parameter; give one")
            spellings[own[spelling]] = spelling
        return {name: values[spelling] for name, spelling in spellings.items()}

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._fields()}

    @functools.cached_property
    def _structure(self) -> Structure:
        values = self._values()
        leaves = tuple(name for name, x in values.items() if x is not None and self._kind(name).is_leaf(x))
        return Structure(leaves, tuple((name, x) for name, x in values.items() if name not in leaves))

    def _flatten(self) -> tuple[list[Any], Any]:
        return [vars(self)[name] for name in self._structure.leaves], self._structure

    def _flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Any]:
        return [(jax.tree_util.GetAttrKey(name), vars(self)[name]) for name in self._structure.leaves], self._structure

    @classmethod
    def _unflatten(cls, structure: Any, children: Any) -> Self:
        # The structure stays, whatever stands in for the leaves.
        return cls._unchecked(dict([*structure.fixed, *zip(structure.leaves, children)], _structure=structure))

    @classmethod
    def _unchecked(cls, values: dict[str, Any]) -> Self:
        settings = object.__new__(cls)
        vars(settings).update(values)
        return settings

    def _state(self) -> dict[str, Any]:
        settings = {name: self._kind(name).stored(value) for name, value in self._values().items()}
        others = {name: x for name, x in vars(self).items() if name not in settings and name != "_structure"}
        return {"settings": settings, "others": others}

    def _restore(self, state: dict[str, Any]) -> None:
        """Set the fields from a pickle. A field that is newer than the pickle gets its default."""
        stored = state["settings"]
        vars(self).clear()
        vars(self).update(state["others"])
        for name, field in self._fields().items():
            vars(self)[name] = self._kind(name).restored(stored[name]) if name in stored else field.default

    def __eq__(self, other: object) -> bool:
        return _same(self, other)

    def __hash__(self) -> int:
        return hash(jax.tree.structure(self))

    def __repr__(self) -> str:
        fields = self._fields()
        changed = (
            f"{name}={value!r}"
            for name, value in self._values().items()
            if not name.startswith("_") and not _is_default(value, fields[name].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"


def _is_default(value: Any, default: Any) -> bool:
    return getattr(value, "dtype", None) != jax.dtypes.float0 and _same(value, default)


def _same(first: Any, second: Any) -> bool:
    """Compare two pytrees by value. A tracer has no value, so it equals only itself."""
    leaves, structure = jax.tree.flatten(first)
    other_leaves, other_structure = jax.tree.flatten(second)
    pairs = zip(leaves, other_leaves)
    return structure == other_structure and all(a is b or np.array_equal(a, b) for a, b in pairs)  # type: ignore[operator]


def as_float32(settings: Any) -> Any:
    """Turn a pytree's Python floats into float32, so that their type never causes a new compilation."""
    return jax.tree.map(lambda x: np.float32(x) if isinstance(x, float) else x, settings)


def show_fields(function: Any, settings: type[Settings], **changes: Any) -> None:
    """Make `help` and notebooks show the fields of a `Settings` class in the place of a function's `**keywords`."""
    signature = inspect.signature(function)
    fields = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for name, field in settings._fields().items()
        if not name.startswith("_")
    )
    *named, _ = signature.parameters.values()
    function.__signature__ = signature.replace(parameters=[*named, *(field.replace(**changes) for field in fields)])
