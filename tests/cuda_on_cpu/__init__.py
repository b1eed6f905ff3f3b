"""A device that runs the CUDA sources on the CPU, through the same launcher and launch plans as a GPU."""

import ctypes
import fcntl
import functools
import os
import re
import subprocess
from pathlib import Path

import jax

from jboost._common.library import load_library
from jboost._kernels.runtime.cuda import Cuda
from jboost._kernels.runtime.declarations import SOURCES
from jboost._kernels.runtime.device import Gpu

FLAGS = "-std=c++17 -O1 -shared -fPIC -fwrapv -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique -U_FORTIFY_SOURCE"


@functools.cache
def build(file):
    """Load the emulated kernels of one file. The first worker or thread of a run that needs them compiles them."""
    source, library = SOURCES / "cuda" / f"{file}.cu", Path(os.environ["JBOOST_TEST_BUILDS"], f"{file}.so")
    entries = "".join(
        f'extern "C" void run_{name}(void* words) {{ emulator::unpack({name}, words); }}\n'
        f'extern "C" size_t size_{name}() {{ return emulator::argument_size({name}); }}\n'
        for name in re.findall(r"^KERNEL\(.*?\) (\w+)\(", source.read_text(), re.MULTILINE)
    )
    program = f'#include "{Path(__file__).with_name("emulator.h")}"\n#include "{source}"\n{entries}'
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            subprocess.run(["g++", *FLAGS.split(), "-xc++", "-", "-o", library], input=program.encode(), check=True)
    return ctypes.CDLL(str(library))


class EmulatedCuda(Cuda):
    target, digest = "jboost_cuda_on_host", "emulated"

    def __init__(self):
        self.library, self.gpu = load_library(), Gpu(processors=3, shared_bytes=96 * 1024)
        self.loaded, self.architectures = set(), {0: 90}
        jax.ffi.register_ffi_target(self.target, jax.ffi.pycapsule(self.library.jboost_cuda_on_host), platform="cpu")

    def _begin_compiling(self, kernel):
        pass

    def _find(self, source, shared_bytes, card):
        file, function = source.split(".")
        library = build(file)
        return library.launch, library[f"run_{function}"], ctypes.c_size_t(library[f"size_{function}"]())
