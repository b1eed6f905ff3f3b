"""A device that runs the CUDA sources on the CPU, through the same launcher and launch plans as a GPU."""

import ctypes
import functools
import re
import subprocess
import tempfile
import threading
from pathlib import Path

import jax

from jboost._kernels.runtime.cuda import Cuda
from jboost._kernels.runtime.declarations import SOURCES
from jboost._kernels.runtime.device import Gpu, load_library

BUILDING = threading.Lock()


@functools.cache
def build(file):
    source = SOURCES / "cuda" / f"{file}.cu"
    entries = "".join(
        f'extern "C" void run_{name}(void* words) {{ emulator::unpack({name}, words); }}\n'
        f'extern "C" size_t size_{name}() {{ return emulator::argument_size({name}); }}\n'
        for name in re.findall(r"^KERNEL\(.*?\) (\w+)\(", source.read_text(), re.MULTILINE)
    )
    program = f'#include "{Path(__file__).with_name("emulator.h")}"\n#include "{source}"\n{entries}'
    flags = (
        "-std=c++17 -O1 -shared -fPIC -fwrapv -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique -U_FORTIFY_SOURCE"
    )
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["g++", *flags.split(), "-xc++", "-", "-o", f"{folder}/{file}.so"], input=program.encode(), check=True
        )
        return ctypes.CDLL(f"{folder}/{file}.so")


class EmulatedCuda(Cuda):
    target, digest = "jboost_cuda_on_host", "emulated"

    def __init__(self):
        self.library, self.gpu = load_library(), Gpu(processors=3, shared_bytes=96 * 1024)
        self.loaded, self.architectures = set(), {0: 90}
        jax.ffi.register_ffi_target(self.target, jax.ffi.pycapsule(self.library.jboost_cuda_on_host), platform="cpu")

    def _find(self, file, function, shared_bytes, card):
        with BUILDING:
            library = build(file)
        return library.launch, library[f"run_{function}"], ctypes.c_size_t(library[f"size_{function}"]())
