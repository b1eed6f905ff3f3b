"""Says in words everything that a compiled program depends on, without tracing it."""

import dataclasses
import functools
import hashlib
import importlib.resources
import operator
import os
import platform
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from jboost._base.errors import PACKAGE

# JAX's settings that change no program. Any other, such as one that a later version adds, is part of the key.
_HARMLESS = re.compile(
    r"log|explain|cache|dump|traceback|transfer_guard|default_device|debug_(nans|infs)|num_cpu_devices|platform"
)
_CPU_FACTS = re.compile(r"^(?:vendor_id|cpu family|model|model name|flags|Features|CPU \w+)\s*:.*", re.MULTILINE)


class _NotOurs(Exception):
    pass


def describe(value: Any) -> str | None:
    """Static arguments or the structure of a pytree, in words that mean the same in any process.

    None if they hold anything but plain values and jboost's classes, such as a user's function or a mesh.
    """
    try:
        return _describe(value)
    except _NotOurs:
        return None


def is_built_in(tree: Any) -> bool:
    """Whether none of a user's code hides in a pytree."""
    return _is_ours(jax.tree.structure(tree))


@functools.lru_cache(64)
def _is_ours(structure: Any) -> bool:
    return describe(structure) is not None


def _describe(value: Any) -> str:
    if value is None or type(value) in (bool, int, float, str) or isinstance(value, np.dtype):
        return repr(value)
    if isinstance(value, type) and (
        value in (tuple, list, dict, type(None)) or value.__module__.partition(".")[0] == "jboost"
    ):
        return f"{value.__module__}.{value.__qualname__}"
    if isinstance(value, jax.tree_util.PyTreeDef):
        parts = [value.node_data(), *value.children()]
    elif isinstance(value, tuple | list):
        parts = [type(value), *value]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = [type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))]
    else:
        raise _NotOurs
    return f"({', '.join(map(_describe, parts))})"


def jax_settings() -> tuple[Any, ...]:
    values = jax.config.values
    return _relevant_items(tuple(values))(values)


@functools.cache
def _relevant_items(names: tuple[str, ...]) -> Callable[[dict[str, Any]], tuple[Any, ...]]:
    return operator.itemgetter(*(name for name in names if not _HARMLESS.search(name)))


def environment(device: Any) -> dict[str, Any]:
    """All that a program for this JAX device depends on besides its arguments."""
    return {
        "versions": (jax.__version__, jaxlib.__version__, np.__version__, sys.version),
        "sources": SOURCES_DIGEST,
        "flags": os.environ.get("XLA_FLAGS", ""),
        "settings": sorted(
            (name, repr(value)) for name, value in jax.config.values.items() if not _HARMLESS.search(name)
        ),
        "device": describe_device(device),
        "cpu": host_cpu(),
    }


def describe_device(device: Any) -> list[str]:
    facts = ("platform", "id", "device_kind", "compute_capability", "core_count", "shared_memory_per_block_optin")
    driver = _first_lines("/proc/driver/nvidia/version") if device.platform == "gpu" else ""
    return [*(str(getattr(device, name, "")) for name in facts), device.client.platform_version, driver]


@functools.cache
def host_cpu() -> list[str]:
    """XLA would run code that was made for another CPU, and machines often share a home folder."""
    return [
        platform.machine(),
        *(_CPU_FACTS.findall(_first_lines("/proc/cpuinfo").partition("\n\n")[0]) or [platform.node()]),
    ]


def _first_lines(path: str) -> str:
    try:
        with open(path, encoding="ascii", errors="replace") as file:
            return file.read(2**13)
    except OSError:
        return ""


def digest_sources(package: Path) -> str:
    library = Path(str(importlib.resources.files("jboost._kernels") / "libjboost.so"))
    digest = hashlib.sha256()
    for path in [*sorted(path for path in package.rglob("*") if path.suffix in (".py", ".h", ".cu", ".cuh")), library]:
        digest.update(path.name.encode() + (path.read_bytes() if path.is_file() else b""))
    return digest.hexdigest()


# Read now, since an upgrade may replace the files under a process that goes on with the old code.
SOURCES_DIGEST = digest_sources(PACKAGE)
