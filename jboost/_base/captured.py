"""Turns the tracers that a function has closed over into leaves, so that they do not outlive their transformation."""

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any

import jax

from jboost._jax.transforms import is_traced, pytree, static


@dataclasses.dataclass(frozen=True, eq=False)
class _Shell:
    """A function without the cells that hold tracers."""

    code: types.CodeType
    namespace: dict[str, Any]
    cells: tuple[types.CellType | None, ...]


@pytree
class _Captured:
    values: tuple[Any, ...]  # of those cells, and then the defaults
    shell: _Shell = static()

    def function(self) -> Callable[..., Any]:
        *held, defaults, keyword_defaults = restored(self.values)
        contents = iter(held)
        cells = tuple(types.CellType(next(contents)) if cell is None else cell for cell in self.shell.cells)
        function = types.FunctionType(self.shell.code, self.shell.namespace, None, defaults, cells)
        function.__kwdefaults__ = keyword_defaults
        return function


def with_tracers_as_leaves(tree: Any, seen: frozenset[int] = frozenset()) -> Any:
    """Functions that hold no tracer stay as they are. `restored` undoes it."""

    def opened(leaf: Any) -> Any:
        if type(leaf) is functools.partial:
            parts = with_tracers_as_leaves((leaf.func, leaf.args, leaf.keywords), seen)
            return _Partial(*parts) if is_traced(parts) else leaf
        if not isinstance(leaf, types.FunctionType) or id(leaf) in seen:
            return leaf
        cells, inner = leaf.__closure__ or (), seen | {id(leaf)}
        held = [with_tracers_as_leaves(_contents(cell), inner) for cell in cells]
        defaults = with_tracers_as_leaves((leaf.__defaults__, leaf.__kwdefaults__), inner)
        if not is_traced((held, defaults)):
            return leaf
        shell = _Shell(leaf.__code__, leaf.__globals__, tuple(None if is_traced(x) else c for x, c in zip(held, cells)))
        return _Captured((*filter(is_traced, held), *defaults), shell)

    return jax.tree.map(opened, tree)


@pytree
class _Partial:
    inner: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]

    def function(self) -> Callable[..., Any]:
        return functools.partial(restored(self.inner), *restored(self.arguments), **restored(self.keywords))


def restored(tree: Any) -> Any:
    def is_opened(x: Any) -> bool:
        return isinstance(x, _Captured | _Partial)

    return jax.tree.map(lambda x: x.function() if is_opened(x) else x, tree, is_leaf=is_opened)


def _contents(cell: types.CellType) -> Any:
    """None for a variable that has no value yet, or one that JAX cannot look into."""
    try:
        jax.tree.structure(contents := cell.cell_contents)
    except (ValueError, TypeError, RecursionError):
        return None
    return contents
