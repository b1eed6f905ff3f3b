"""A kernel's struct declares its arguments, and a call that does not match it is refused."""

import re
import shutil
import subprocess

import jax
import numpy as np
import pytest

from jboost._kernels.runtime import arguments
from jboost._kernels.runtime.arguments import InPlace, Out, pack
from jboost._kernels.runtime.declarations import SOURCES, Field, scalars_in, structs
from jboost._kernels.runtime.device import Launch

ONES = np.ones((1, 4), np.float32)
GOOD = dict(size=np.int32([4, 1]), grad=ONES, hess=ONES)


def count(device, **changes):
    launch = Launch("fixed_point.count_exponents", (1, 1), 256)
    return device.run("count_exponents", [launch], **GOOD | changes)["counts"]


def test_numpys_integers_are_numbers(device):
    assert count(device, rows=np.int64(4), trees=np.int32(1))[0, 0, 127] == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(columns=3), "takes the arguments"),
        (dict(grad=np.int32(ONES)), r"CountExponents.grad points to float, but is given int32\[1, 4\]"),
        (dict(hess=ONES[:, :3]), r"CountExponents.hess must be \[trees, rows\] with rows = 4, but is \[1, 3\]"),
        (dict(rows=5), "grad must be .* with rows = 5"),
        (dict(grad=Out()), "grad is only read, so it must be given"),
        (dict(grad=7), "grad must be an array"),
        (dict(grad=InPlace(ONES)), "grad is only read"),
        (dict(rows=ONES), "rows must be a whole number"),
        (dict(rows=jax.export.symbolic_shape("rows")[0]), "rows must be a whole number that is known while tracing"),
    ],
)
def test_a_mismatched_argument_is_refused(change, message):
    with pytest.raises(TypeError, match=message):
        pack("CountExponents", **GOOD | change)


def test_an_array_of_structs_must_have_their_size():
    with pytest.raises(TypeError, match="Pool.cells points to Sums"):
        pack("Pool", cells=np.zeros((3, 4), np.int64))


def test_the_launchers_refuse_a_struct_of_another_size(device, monkeypatch):
    """As after a header has changed, and the kernel has not been built again."""
    longer = (*structs()["CountExponents"], Field("added", "i64"))
    monkeypatch.setattr(arguments, "structs", lambda: {"CountExponents": longer})
    with pytest.raises(Exception, match="does not match the call of"):
        jax.block_until_ready(count(device, added=1))


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_compiler_lays_every_argument_out_as_it_is_packed():
    sources = "".join(path.read_text() for path in SOURCES.glob("c*/*.c[cu]"))
    names = set(
        re.findall(r"CPU_KERNEL\(\w+, (\w+)\)", sources) + re.findall(r"^KERNEL.*\(const (\w+) call\)", sources, re.M)
    )
    lines = [
        "#include <cstddef>",
        *(f'#include "{header}"' for header in SOURCES.glob("*.h") if header.name != "arguments.h"),
    ]
    for name in names:
        paths = [".".join(word.path) for word in pack(name, **dict.fromkeys(x.name for x in structs()[name]))]
        size = sum(dtype.itemsize for dtype in scalars_in(name))
        lines += [f"static_assert(offsetof({name}, {path}) == {8 * place});" for place, path in enumerate(paths)]
        lines.append(f"static_assert(sizeof({name}) == {8 * len(paths)} && sizeof({name}) == {size});")
    assert len(names) > 20
    subprocess.run(
        ["g++", "-std=c++17", "-fsyntax-only", "-w", "-xc++", "-"], input="\n".join(lines).encode(), check=True
    )
