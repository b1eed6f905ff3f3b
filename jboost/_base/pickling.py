"""Versioned pickles. Like a saved file, a pickle holds plain values under a version, and names only public classes."""

import importlib
import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np

from jboost._common.arrays import with_items
from jboost._jax.forks import note_use

VERSION = 2
MIN_SHRUNK = 2**10  # an array with fewer items is pickled as it is

Class = TypeVar("Class", bound=type)


def public_in(module: str) -> Callable[[Class], Class]:
    """Make pickles, and `repr`, name a class by the module that exports it, so that its file is free to move."""

    def decorate(cls: Class) -> Class:
        cls.__module__ = module
        return cls

    return decorate


class Versioned:
    """The base of every class that users pickle.

    A change to what `_state` holds needs a new `VERSION`, and a step in `_migrated` that reads the one before.
    """

    def _state(self) -> dict[str, Any]:
        return dict(vars(self))

    def _restore(self, state: dict[str, Any]) -> None:
        """Set the attributes from a pickle. One that is newer than the pickle keeps the default of its class."""
        vars(self).update(state)

    def _migrated(self, version: int, state: dict[str, Any]) -> dict[str, Any]:
        """Bring the state of a pickle of this version up to date."""
        return state

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        return VERSION, self._state()

    def __setstate__(self, stored: Any) -> None:
        if isinstance(stored, dict):  # the first release wrote no version
            stored = 0, importlib.import_module("jboost._io.old_pickles").from_unversioned(self, stored)
        version, state = stored
        if version > VERSION:
            raise ValueError(
                f"This pickle has version {version}, but this jboost reads up to {VERSION}. Upgrade jboost."
            )
        self._restore(self._migrated(version, state))


def restored_arrays(tree: Any) -> Any:
    """Put the NumPy arrays of an unpickled pytree on the default device."""
    note_use()  # an error while unpickling would kill a pool's worker without a word
    return jax.tree.map(lambda x: jax.device_put(np.array(x)) if isinstance(x, np.ndarray) else x, tree)


def shrunk_array(x: Any) -> Any:
    """Store an array that mostly repeats its last item, as padding does, as that item and the exceptions."""
    if not isinstance(x, np.ndarray) or x.size < MIN_SHRUNK or x.itemsize not in (1, 4):
        return x
    bits = x.ravel().view(f"u{x.itemsize}")
    differs = bits != bits[-1]
    if np.count_nonzero(differs) * (8 + x.itemsize) > x.nbytes // 2:
        return x
    return x.shape, x.ravel()[-1:].copy(), np.flatnonzero(differs), x.ravel()[differs]


def expanded_array(stored: Any) -> Any:
    """Undo `shrunk_array`."""
    if not isinstance(stored, tuple):
        return stored
    shape, usual, places, exceptions = stored
    return with_items(np.repeat(usual, math.prod(shape)), places, exceptions).reshape(shape)
