"""Reads the structs in `native/*.h`. A kernel's struct is the one place that names and types its arguments."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

SOURCES = Path(__file__).parents[1] / "native"

SCALARS = {
    "float": ("float32",),
    "int": ("int32",),
    "u32": ("uint32",),
    "u8": ("uint8", "bool"),
    "i64": ("int64",),
    "u64": ("uint64", "int64"),
}

# The fields stand first, and a blank line parts them from any methods.
_STRUCT = re.compile(
    r"^struct (?:alignas\(\d+\) )?(\w+)(?: : (\w+))? \{\n(.*?)^(?:\};|\n(?!  //[^\n]*\n  [\w *,]+;))",
    re.MULTILINE | re.DOTALL,
)
_FIELDS = re.compile(r"^  (const )?(\w+)(\*?) ([\w *,]+);", re.MULTILINE)


class Field(NamedTuple):
    name: str
    type: str
    is_pointer: bool
    is_const: bool


@functools.cache
def structs() -> dict[str, tuple[Field, ...]]:
    found: dict[str, tuple[Field, ...]] = {}
    for header in sorted(SOURCES.glob("*.h")):
        for struct, base, body in _STRUCT.findall(header.read_text(encoding="utf-8")):
            found[struct] = found.get(base, ()) + tuple(
                Field(name.strip(" *"), kind, bool(star) or "*" in name, bool(const))
                for const, kind, star, names in _FIELDS.findall(body)
                for name in names.split(",")
            )
    return found


def size_of_type(name: str) -> int:
    """In bytes, or 0 for a type that is not made of plain fields."""
    if name in SCALARS:
        return np.dtype(SCALARS[name][0]).itemsize
    return sum(8 if field.is_pointer else size_of_type(field.type) for field in structs().get(name, ()))
