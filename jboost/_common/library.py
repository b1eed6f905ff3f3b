"""Finds libjboost.so, which holds the compiled kernels."""

import ctypes
import importlib.resources
import sys

REBUILD = (
    "With g++ or clang++ at hand, install jboost again, and add pip's options --force-reinstall --no-deps "
    "--no-cache-dir, or pip will take the build that it kept."
)


class KernelsMissing(RuntimeError):
    """An error that says why the tuned kernels cannot run, and how to get them."""


def load_library() -> ctypes.CDLL:
    """Load the compiled library of kernels, or raise `KernelsMissing`."""
    folder = importlib.resources.files("jboost._kernels")
    if not (path := folder / "libjboost.so").is_file():
        if sys.platform == "win32":
            raise KernelsMissing("They are not built on Windows. Under WSL 2 they are, for a GPU too.")
        note = folder / "not_built.txt"  # from CMakeLists.txt
        cause = note.read_text().strip() if note.is_file() else "This is a source tree, in which nothing is compiled."
        raise KernelsMissing(f"{cause} {REBUILD}")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise KernelsMissing(f"Their library does not load ({error}). {REBUILD}") from error
