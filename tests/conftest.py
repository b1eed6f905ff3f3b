import gc
import os
import shutil
import sys
import tempfile

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import jax
import pytest

from jboost import metrics, objectives
from jboost._kernels import backend
from jboost._programs.program import forget_programs

gc.set_threshold(200_000, 30, 100)  # tracing makes many small objects, and collecting them took an eighth of the time
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """The run has folders for its cache and for the emulator's builds, which its workers and their children share."""
    if not hasattr(config, "workerinput"):
        for variable in ("JBOOST_CACHE_DIR", "JBOOST_TEST_BUILDS"):
            folder = tempfile.TemporaryDirectory(prefix="jboost-tests-")
            config.add_cleanup(folder.cleanup)
            os.environ[variable] = folder.name
        os.environ.pop("JBOOST_CACHE_MB", None)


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

        backend.DEVICES[name] = EmulatedCuda
    with jax.default_device(jax.devices("cuda" if name == "cuda" else "cpu")[0]):
        yield name


@pytest.fixture
def device(tuned_platform):
    """Each kind of tuned kernels."""
    return backend.native_device(tuned_platform)


@pytest.fixture
def tuned(tuned_platform, monkeypatch):
    """Makes `backend="tuned"` and `"auto"` mean each kind of tuned kernels, even for a prediction of few rows."""
    monkeypatch.setattr("jboost._predict.predict.MAX_WALKS_ON_HOST", -1)
    if tuned_platform == "emulated":
        monkeypatch.setattr(backend, "possible_platforms", lambda inputs: ("emulated",))
    return tuned_platform


@pytest.fixture
def recompile(monkeypatch):
    """Sets an attribute that compiled programs depend on, and keeps those of this test apart from all others."""

    def set_attribute(*arguments):
        monkeypatch.setenv("JBOOST_CACHE_MB", "0")
        monkeypatch.setattr(*arguments)
        forget()

    def forget():
        forget_programs()
        jax.clear_caches()

    yield set_attribute
    forget()


@pytest.fixture(autouse=True)
def _forget_registered_names(monkeypatch):
    for package in (metrics, objectives):
        monkeypatch.setattr(package._registry, "_BY_NAME", dict(package._registry._BY_NAME))
