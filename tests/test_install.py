"""Installs the package outside the checkout in each way that users do, and fits with it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jboost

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
    (folder / "machine_code/sources/13/90").mkdir(parents=True)
    (folder / "machine_code/sources/13/90/file.function").write_bytes(b"cubin")
    run(sys.executable, "-m", "build", "--outdir", folder, source, JBOOST_MACHINE_CODE=str(folder / "machine_code"))
    return folder


def install_and_fit(requirement, folder, backend="tuned", **environment):
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-cache-dir", "-t", folder, requirement, **environment)
    assert (folder / "jboost/_kernels/native/cuda/histogram.cu").exists()
    return run(sys.executable, "-c", FIT, folder, backend, cwd=folder.parent).strip().split("|")


def test_a_wheel_that_is_built_from_the_sdist_needs_no_compiler(built, tmp_path):
    (wheel,) = built.glob("*.whl")
    if sys.platform == "linux":
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for patchelf
        run(sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", tmp_path, wheel, PATH=path)
        (wheel,) = tmp_path.glob("*manylinux*.whl")
    assert install_and_fit(wheel, tmp_path / "site", CXX="/no/compiler") == ["[2. 4.]"]
    assert (tmp_path / "site/jboost/_kernels/machine_code/sources/13/90/file.function").read_bytes() == b"cubin"


@pytest.mark.parametrize("way", ["sdist", "git"])
def test_an_install_from_source(way, built, source, tmp_path):
    """Both have the files that the wheel above was built from, so they leave out the minute that its kernels take."""
    requirement = next(built.glob("*.tar.gz")) if way == "sdist" else f"git+{source.as_uri()}"
    assert install_and_fit(requirement, tmp_path, "reference", JBOOST_NO_KERNELS="1") == ["[2. 4.]"]


def test_without_a_compiler_it_warns_once_and_fits(source, tmp_path):
    predictions, warning = install_and_fit(source, tmp_path, "auto", CXX="/no/compiler")
    assert predictions == "[2. 4.]" and "installed without a C++ compiler: it looked for /no/compiler" in warning
    assert "--no-cache-dir" in warning


def test_an_error_in_compiling_fails_the_install_unless_kernels_are_declined(source, tmp_path):
    broken = shutil.copytree(source, tmp_path / "source")
    (broken / "jboost/_kernels/native/common.h").write_text("#error no good\n#include <no/such/file>\n")
    with pytest.raises(AssertionError, match=r"(?s)no good.*set JBOOST_NO_KERNELS=1"):
        install_and_fit(broken, tmp_path / "site")
    predictions, warning = install_and_fit(broken, tmp_path / "site", "auto", JBOOST_NO_KERNELS="1")
    assert predictions == "[2. 4.]" and "installed with JBOOST_NO_KERNELS set" in warning


def test_show_versions_says_which_kernels_run(capsys, monkeypatch):
    jboost.show_versions()
    assert re.search(
        rf"jax {jax.__version__},.*cpu: C\+\+ kernels with \S+ vectors", capsys.readouterr().out, re.DOTALL
    )
    monkeypatch.setattr("jboost._kernels.backend._load", lambda platform: "A reason.")
    jboost.show_versions()
    assert "cpu: plain JAX, without tuned kernels. A reason." in capsys.readouterr().out
