"""Installs the package outside the checkout in each way that users do, and fits with it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout"),
]

FIT = """
import sys, warnings
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in type(finder).__module__]
sys.path.insert(0, sys.argv[1])
import jboost
assert jboost.__file__.startswith(sys.argv[1]), jboost.__file__
params = dict(n_rounds=1, max_depth=1, learning_rate=1, reg_lambda=0)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    model = jboost.fit(params, [[0], [1]], [2, 4], backend=sys.argv[2])
    print(jboost.predict(model, [[0], [1]], backend=sys.argv[2]), *(warning.message for warning in caught), sep="|")
"""


def run(*command, cwd=None, **environment):
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": ""} | environment
    result = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the checkout's files as they are now."""
    folder = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in "init", "add .", "-c user.name=test -c user.email=test@example.com commit -m test":
        run("git", *command.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    """An sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, source)
    return folder


def install_and_fit(requirement, folder, backend="tuned", **environment):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-cache-dir", "-t", folder, requirement, **environment)
    assert (folder / "jboost/_kernels/native/cuda/histogram.cu").exists()
    return run(sys.executable, "-c", FIT, folder, backend, cwd=folder.parent).strip().split("|")


def test_a_wheel_that_is_built_from_the_sdist(built, tmp_path):
    assert install_and_fit(*built.glob("*.whl"), tmp_path) == ["[2. 4.]"]


def test_the_sdist(built, tmp_path):
    assert install_and_fit(*built.glob("*.tar.gz"), tmp_path) == ["[2. 4.]"]


def test_a_git_url(source, tmp_path):
    assert install_and_fit(f"git+{source.as_uri()}", tmp_path) == ["[2. 4.]"]


def test_without_a_compiler_it_warns_once_and_fits(source, tmp_path):
    predictions, warning = install_and_fit(source, tmp_path, "auto", CXX="/no/compiler")
    assert predictions == "[2. 4.]" and "installed without a C++ compiler" in warning
