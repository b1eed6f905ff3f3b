"""Named settings, each declared once with its default, its rule and its aliases. `Params` and objectives hold them."""

import dataclasses
import functools
import inspect
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jboost._base.pickling import Versioned, public_in
from jboost._common.arrays import AnyArray, array_module, static
from jboost._common.errors import check_choice, unknown_name
from jboost._jax.checks import Report, require
from jboost._jax.host import as_numpy_if_known
from jboost._jax.transforms import is_traced, pytree

LARGEST = float(np.finfo(np.float32).max)


@pytree
class UpTo:
    """A whole number that may differ within a `vmap` batch, within a capacity that sizes the arrays."""

    value: AnyArray
    capacity: int = static()
    has_zero: bool = static(
        default=False
    )  # which may mean "no limit", and so need a larger capacity than any other value


@public_in("jboost")
@pytree
class PerRound:
    """A learning rate for each round.

    Attributes:
        values: `[n_rounds]`.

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
        values: `[outputs]`.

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
    """What a setting may be. This base takes anything hashable and keeps it static."""

    def clean(self, name: str, value: Any) -> Any:
        """The value in its one canonical form. Raises if it breaks a rule that can be checked now."""
        return value

    def is_traced(self, value: Any) -> bool:
        return False

    def check(self, name: str, value: Any) -> Report:
        """Checks a traced value inside the compiled program."""
        return Report()

    def stored(self, value: Any) -> Any:
        """As a pickle holds it."""
        return as_numpy_if_known(value) if isinstance(value, Array | PerRound | PerOutput) else value

    def restored(self, stored: Any) -> Any:
        return stored


@dataclasses.dataclass(frozen=True)
class Number(Kind):
    """A finite number that sets no shape. It is traced, so a new value never recompiles."""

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
        if is_traced(value):
            return jnp.asarray(value, jnp.float32)
        try:
            array = np.asarray(value, np.float64)  # strings too: XGBoost's configurations hold numbers as text
        except (TypeError, ValueError):
            raise TypeError(f"{name} must be a number, but is {value!r}") from None
        if not (ok := self.holds(array)).all():
            raise ValueError(f"{name} must be {self.rule}, but is {value if array.ndim == 0 else array[~ok][0]}")
        return float(array) if array.ndim == 0 else array.astype(np.float32)

    def is_traced(self, value: Any) -> bool:
        return True

    def check(self, name: str, value: Any) -> Report:
        if isinstance(value, float | np.float32) and self.holds(value):
            return Report()
        if np.ndim(value) > self.max_dims:
            allowed = "a number or a list" if self.max_dims else "one number"
            raise ValueError(f"{name} must be {allowed}, but has shape {np.shape(value)}")
        return require(
            self.holds(array_module(value).asarray(value)), value, f"{name} must be {self.rule}, but is {{value}}"
        )


class ByOutput(Number):
    """A number, or `PerOutput`."""

    def clean(self, name: str, value: Any) -> Any:
        return (
            PerOutput(super().clean(name, value.values)) if isinstance(value, PerOutput) else super().clean(name, value)
        )

    def check(self, name: str, value: Any) -> Report:
        if isinstance(value, PerOutput):
            message = f"{name} must be {self.rule}, but is {{value}} for output {{index}}"
            return require(self.holds(array_module(value).asarray(value.values)), value.values, message)
        return super().check(name, value)


class Rate(ByOutput):
    """The same, a schedule from round to number, or `PerRound`."""

    def clean(self, name: str, value: Any) -> Any:
        if isinstance(value, PerRound):
            return PerRound(super().clean(name, value.values))
        return value if callable(value) else super().clean(name, value)

    def is_traced(self, value: Any) -> bool:
        return not callable(value)

    def check(self, name: str, value: Any) -> Report:
        if isinstance(value, PerRound):
            message = f"{name} must be {self.rule}, but is {{value}} in round {{index}}"
            return require(self.holds(value.values), value.values, message)
        return super().check(name, value)


@dataclasses.dataclass(frozen=True)
class Count(Kind):
    """A whole number that sizes arrays, and is therefore static."""

    low: int = 0
    high: int = 2**31 - 1
    sweepable: bool = False

    @property
    def rule(self) -> str:
        return f"a whole number from {self.low} to {self.high}"

    def clean(self, name: str, value: Any) -> Any:
        if isinstance(value, UpTo) and self.sweepable:
            return value
        if is_traced(value):
            cure = " Sweep it with jboost.grid." if self.sweepable else ""
            raise TypeError(f"{name} sets the size of arrays, so it cannot be traced.{cure}")
        if isinstance(value, str) and value.lstrip("-").isdecimal():
            value = int(value)
        if isinstance(value, np.ndarray | Array | list | tuple):
            values = np.asarray(value)
            if values.ndim == 0:
                return self.clean(name, values.item())
            if self.sweepable and values.ndim == 1 and values.size:
                counts = [self.clean(name, count) for count in values.tolist()]
                return UpTo(np.array(counts, np.int32), max(counts), 0 in counts)
        if not isinstance(value, int | float | np.number) or isinstance(value, bool):
            raise TypeError(f"{name} must be {self.rule}, but is {value!r}")
        if not self.low <= value <= self.high or value != int(value):
            raise ValueError(f"{name} must be {self.rule}, but is {value}")
        return int(value)

    def is_traced(self, value: Any) -> bool:
        return isinstance(value, UpTo)

    def stored(self, value: Any) -> Any:
        return as_numpy_if_known(vars(value)) if isinstance(value, UpTo) else value

    def restored(self, stored: Any) -> Any:
        return UpTo(**stored) if isinstance(stored, dict) else stored

    def check(self, name: str, value: UpTo) -> Report:
        ok = (value.value >= self.low) & (value.value <= value.capacity)
        return require(ok, value.value, f"{name} must be from {self.low} to {value.capacity}, but is {{value}}")


class Choice(Kind):
    def __init__(self, *options: str) -> None:
        self.options = options

    def clean(self, name: str, value: Any) -> Any:
        check_choice(name, value, self.options)
        return str(value)


class Flag(Kind):
    def clean(self, name: str, value: Any) -> bool:
        if isinstance(value, str | numbers.Integral | np.bool_) and str(value).lower() in ("true", "false", "1", "0"):
            return str(value).lower() in ("true", "1")
        raise TypeError(f"{name} must be True or False, but is {value!r}")


@dataclasses.dataclass(frozen=True)
class Static(Kind):
    """Whatever hashable value `parse(name, value)` makes of it."""

    parse: Callable[[str, Any], Any]

    def clean(self, name: str, value: Any) -> Any:
        return self.parse(name, value)


def setting(kind: Kind, *aliases: str, default: Any = None) -> Any:
    return dataclasses.field(default=default, metadata={"kind": kind, "aliases": aliases})


class Structure(NamedTuple):
    """The static part of some settings as a pytree."""

    traced: tuple[str, ...]  # the names of the leaves
    fixed: tuple[tuple[str, Any], ...]  # the other settings
    digest: str | None = None  # of what a user's code in them does


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings(Versioned):
    """An immutable pytree of `setting`s, checked when it is made. `None` stands for a setting's default."""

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
        """A copy with some settings changed."""
        return type(self)(**{**self._values(), **self._by_own_name(changes)})

    def _check_together(self) -> None:
        """Raises if settings that are each valid do not go together."""

    def _report(self) -> Report:
        """Checks the traced settings."""
        return sum((self._kind(name).check(name, vars(self)[name]) for name in self._structure.traced), Report())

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
        """By name or alias."""
        return {alias: name for name, f in cls._fields().items() for alias in (name, *f.metadata.get("aliases", ()))}

    @classmethod
    def _by_own_name(cls, values: dict[str, Any]) -> dict[str, Any]:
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

    def _is_traced(self, name: str, value: Any) -> bool:
        return value is not None and self._kind(name).is_traced(value)

    @functools.cached_property
    def _structure(self) -> Structure:
        values = self._values()
        traced = tuple(name for name, value in values.items() if self._is_traced(name, value))
        return Structure(traced, tuple(item for item in values.items() if item[0] not in traced))

    def _flatten(self) -> tuple[list[Any], Any]:
        return [vars(self)[name] for name in self._structure.traced], self._structure

    def _flatten_with_keys(self) -> tuple[list[tuple[Any, Any]], Any]:
        return [(jax.tree_util.GetAttrKey(name), vars(self)[name]) for name in self._structure.traced], self._structure

    @classmethod
    def _unflatten(cls, structure: Any, children: Any) -> Self:
        # The structure stays, whatever stands in for the leaves.
        return cls._unchecked(dict([*structure.fixed, *zip(structure.traced, children)], _structure=structure))

    @classmethod
    def _unchecked(cls, values: dict[str, Any]) -> Self:
        settings = object.__new__(cls)
        vars(settings).update(values)
        return settings

    def _state(self) -> dict[str, Any]:
        settings = {name: self._kind(name).stored(value) for name, value in self._values().items()}
        return {
            "settings": settings,
            "others": {k: v for k, v in vars(self).items() if k not in settings and k != "_structure"},
        }

    def _restore(self, state: dict[str, Any]) -> None:
        """A setting that came after the pickle gets its default."""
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
    (leaves, structure) = jax.tree.flatten(first)
    (other_leaves, other_structure) = jax.tree.flatten(second)
    return structure == other_structure and all(  # type: ignore[operator]
        a is b or (not is_traced((a, b)) and np.array_equal(a, b)) for a, b in zip(leaves, other_leaves)
    )


def as_float32(settings: Any) -> Any:
    """Gives Python's floats one type, so that their spelling never causes a new compilation."""
    return jax.tree.map(lambda x: np.float32(x) if isinstance(x, float) else x, settings)


def show_fields(function: Any, settings: type[Settings], **changes: Any) -> None:
    """Has `help` and notebooks show the settings in the place of a function's `**keywords`."""
    signature = inspect.signature(function)
    fields = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for name, field in settings._fields().items()
        if not name.startswith("_")
    )
    *named, _ = signature.parameters.values()
    function.__signature__ = signature.replace(parameters=[*named, *(field.replace(**changes) for field in fields)])
