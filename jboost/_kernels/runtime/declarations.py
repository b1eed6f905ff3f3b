"""Reads the structs in `native/*.h`. A kernel's struct is the one place that names, types and shapes its arguments."""

import functools
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

SOURCES = Path(__file__).parents[1] / "native"

# The dtypes that a pointer to each C type accepts. A result gets the first.
SCALARS = {
    "float": ("float32",),
    "int": ("int32",),
    "u32": ("uint32",),
    "u8": ("bool", "uint8"),
    "i64": ("int64",),
    "u64": ("int64", "uint64"),
}

# The fields stand first, and a blank line parts them from any methods.
_STRUCT = re.compile(
    r"^struct (?:alignas\(\d+\) )?(\w+)(?: : (\w+))? \{\n(.*?)^(?:\};|\n(?!  //[^\n]*\n  [\w *,]+;))",
    re.MULTILINE | re.DOTALL,
)
_FIELDS = re.compile(r"^  (const )?(\w+)(\*?) ([\w *,]+);(?: +// \[(.*?)\](, zeroed)?)?", re.MULTILINE)


class Field(NamedTuple):
    """One field of a C++ struct, with the shape that its comment declares."""

    name: str
    type: str
    is_pointer: bool = False
    is_const: bool = False
    axes: str = ""  # such as "trees, 2 * batch + 1"
    is_zeroed: bool = False


@functools.cache
def structs() -> dict[str, tuple[Field, ...]]:
    """Parse the headers, and return the fields of each struct by its name."""
    found: dict[str, tuple[Field, ...]] = {}
    for header in sorted(SOURCES.glob("*.h")):
        for struct, base, body in _STRUCT.findall(header.read_text(encoding="utf-8")):
            found[struct] = found.get(base, ()) + tuple(
                Field(name.strip(" *"), kind, bool(star) or "*" in name, bool(const), axes, bool(zeroed))
                for const, kind, star, names, axes, zeroed in _FIELDS.findall(body)
                for name in names.split(",")
            )
    return found


def scalars_in(name: str) -> list[np.dtype]:
    """List the dtypes of the numbers that a C type holds, in order. `void` holds none."""
    if name in SCALARS:
        return [np.dtype(SCALARS[name][0])]
    fields = structs().get(name, ())
    return [dtype for field in fields for dtype in scalars_in("i64" if field.is_pointer else field.type)]
