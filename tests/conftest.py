import os
import shutil
import sys

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import pytest

from jboost import _kernels, metrics, objectives

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(params=["cpu", "cuda", "emulated"])
def tuned_platform(request):
    """Runs a test on each kind of tuned kernels, and gives their name for `Backend((name,), elsewhere=False)`."""
    name = request.param
    if name == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("needs an NVIDIA GPU")
    if name == "emulated":
        if sys.platform != "linux" or not shutil.which("g++"):
            pytest.skip("emulating CUDA needs Linux and g++")
        from cuda_on_cpu import EmulatedCuda

        _kernels.DEVICES[name] = EmulatedCuda
    with jax.default_device(jax.devices("cuda" if name == "cuda" else "cpu")[0]):
        yield name


@pytest.fixture
def kernels(tuned_platform):
    """Each kind of tuned kernels."""
    return _kernels._tuned_kernels(tuned_platform)


@pytest.fixture
def tuned(tuned_platform, monkeypatch):
    """Makes `backend="tuned"` and `"auto"` mean each kind of tuned kernels."""
    if tuned_platform == "emulated":
        monkeypatch.setattr(_kernels, "_possible_platforms", lambda inputs: ("emulated",))
    return tuned_platform


@pytest.fixture(autouse=True)
def _forget_registered_names(monkeypatch):
    for package in (metrics, objectives):
        monkeypatch.setattr(package._registry, "_BY_NAME", dict(package._registry._BY_NAME))


@pytest.fixture(scope="module", autouse=True)
def _compile_quickly(request):
    """Most tests check values on few rows, and would spend a third of their time in LLVM's optimiser."""
    quickly = not request.node.get_closest_marker("optimized") and not os.environ.get("JBOOST_EXHAUSTIVE")
    jax.config.update("jax_disable_most_optimizations", quickly and jax.default_backend() == "cpu")


@pytest.fixture(scope="module", autouse=True)
def _forget_compiled_programs():
    """Each holds memory maps, of which a process may have only so many."""
    yield
    jax.clear_caches()
