"""Gradient-boosted trees as a pure JAX function."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from jboost._common import old_modules as _old_modules  # noqa: F401

# The names are loaded on first use, so that the parts that need no JAX can be imported without it.
if _typing.TYPE_CHECKING or "jax" in _sys.modules:
    from jboost._api import *  # noqa: F403
    from jboost._versions import __version__ as __version__


def __getattr__(name: str) -> _typing.Any:
    if name in ("dask", "plot", "serving", "sklearn", "metrics", "objectives", "trees"):
        return _importlib.import_module(f"jboost.{name}")
    if not name.startswith("_") or name in ("__all__", "__version__"):
        api = vars(_importlib.import_module("jboost._api"))
        public = {name: value for name, value in api.items() if not name.startswith("_")}
        globals().update(public, __all__=sorted(public), __version__=api["__version__"])
    if name not in globals():
        raise AttributeError(f"module 'jboost' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__getattr__("__all__"), *globals()})
