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

from jboost._common.errors import PACKAGE

# JAX's settings that change no program. Any other, such as one that a later version adds, is part of the key.
_HARMLESS = {
    *("jax_compilation_cache_check_contents", "jax_compilation_cache_dir", "jax_compilation_cache_expect_pgle"),
    *("jax_compilation_cache_include_metadata_in_key", "jax_compilation_cache_max_size"),
    *("jax_enable_compilation_cache", "jax_persistent_cache_enable_xla_caches", "jax_explain_cache_misses"),
    *("jax_persistent_cache_min_compile_time_secs", "jax_persistent_cache_min_entry_size_bytes"),
    *("jax_raise_persistent_cache_errors", "jax_compiler_detailed_logging_min_ops", "jax_debug_log_modules"),
    *("jax_log_checkpoint_residuals", "jax_log_compiles", "jax_logging_level", "jax_dump_ir_modes", "jax_dump_ir_to"),
    *("jax_include_debug_info_in_dumps", "jax_include_full_tracebacks_in_locations", "jax_traceback_filtering"),
    *("jax_traceback_in_locations_limit", "jax_tracer_error_num_traceback_frames", "jax_send_traceback_to_runtime"),
    *("jax_debug_infs", "jax_debug_nans", "jax_transfer_guard", "jax_transfer_guard_device_to_device"),
    *("jax_transfer_guard_device_to_host", "jax_transfer_guard_host_to_device", "jax_default_device"),
    *("jax_num_cpu_devices", "jax_platform_name", "jax_platforms"),
}
_CPU_FACTS = re.compile(r"^(?:vendor_id|cpu family|model|model name|flags|Features|CPU \w+)\s*:.*", re.MULTILINE)


class _NotOurs(Exception):
    """Raised for a value that has no description which is the same in every process."""


def describe(value: Any) -> str | None:
    """Describe static arguments or the structure of a pytree, in words that mean the same in any process.

    The result is None if they hold anything but plain values and jboost's classes, such as a user's function or a mesh.
    """
    try:
        return _describe(value)
    except _NotOurs:
        return None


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
    return operator.itemgetter(*(name for name in names if name not in _HARMLESS))


def environment(device: Any) -> dict[str, Any]:
    """List all that a program for this JAX device depends on besides its arguments."""
    return {
        "versions": (jax.__version__, jaxlib.__version__, np.__version__, sys.version),
        "sources": SOURCES_DIGEST,
        "flags": os.environ.get("XLA_FLAGS", ""),
        "settings": sorted((name, repr(value)) for name, value in jax.config.values.items() if name not in _HARMLESS),
        "device": describe_device(device),
        "cpu": host_cpu(),
    }


def describe_device(device: Any) -> list[str]:
    facts = ("platform", "id", "device_kind", "compute_capability", "core_count", "shared_memory_per_block_optin")
    driver = _first_lines("/proc/driver/nvidia/version") if device.platform == "gpu" else ""
    return [*(str(getattr(device, name, "")) for name in facts), device.client.platform_version, driver]


@functools.cache
def host_cpu() -> list[str]:
    """Describe this CPU. Machines often share a home folder, and XLA would run code that was made for another."""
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
