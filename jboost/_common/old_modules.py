"""The private modules that the first release's pickles name. Each loads `_io/old_pickles.py` once a pickle asks it."""

import functools
import importlib
import sys
import types
from typing import Any

GONE = (
    "_data.bins",
    "_data.schema",
    "_extensible",
    "_kernels.interface",
    "_params",
    "_settings",
    "_sharding",
    "_train.checkpoint",
)


def old_class(module: str, name: str) -> Any:
    """Find what stands in for a class that lived in this module in the first release."""
    if name[:1].isupper() and name in (classes := importlib.import_module("jboost._io.old_pickles").MOVED[module]):
        return classes[name]
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


for _name in GONE:
    _module = sys.modules[f"jboost.{_name}"] = types.ModuleType(f"jboost.{_name}")
    vars(_module)["__getattr__"] = functools.partial(old_class, _module.__name__)
