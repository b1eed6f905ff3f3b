"""The CUDA sources on cards other than the one at hand."""

import ctypes
import re
import runpy
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, STUMP, assert_predicts

import jboost
from jboost._common.library import KernelsMissing
from jboost._kernels import backend
from jboost._kernels.runtime import nvrtc
from jboost._kernels.runtime.declarations import SOURCES
from jboost._kernels.runtime.nvrtc import Compiler, all_kernels, target_for

needs_nvrtc = pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed only on Linux")


def kernels_in(binary):
    return {name.decode() for name in re.findall(rb"\.text\.(\w+)\0", binary)}


@needs_nvrtc
def test_every_kernel_compiles_and_shipped_ones_need_no_nvrtc(tmp_path, monkeypatch):
    nvrtc.write_machine_code(tmp_path, [80])
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    compiler = Compiler(driver_version=13000, extra="cuda", shipped=tmp_path)
    assert {kernel.split(".")[0] for kernel in all_kernels()} == {x.stem for x in SOURCES.glob("cuda/*.cu")}
    for kernel in all_kernels():
        assert kernels_in(compiler.binary(kernel, 89).result()) == {kernel.split(".")[1]}
    # Another major version of card cannot run them, and neither can an older driver.
    for driver_version, architecture in (13990, 90), (13990, 75), (12990, 80):
        with pytest.raises(KernelsMissing, match="NVRTC is missing.*extra 'cuda'"):
            Compiler(driver_version, "cuda", tmp_path).binary("binning.assign_bins", architecture)


@needs_nvrtc
def test_a_source_install_compiles_a_kernel_alone_and_once(tmp_path, monkeypatch):
    binary = Compiler(13000, "cuda", tmp_path).binary("walking.find_leaves", 90).result()
    assert kernels_in(binary) == {"find_leaves"}
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    assert Compiler(13000, "cuda", tmp_path).binary("walking.find_leaves", 90).result() == binary


def test_each_card_gets_code_that_its_driver_takes():
    known = [75, 80, 86, 90, 100]
    assert [target_for(card, known) for card in (75, 89, 103, 120)] == ["sm_75", "sm_86", "sm_100", "compute_100"]
    with pytest.raises(KernelsMissing, match="compute capability 7.0.*extra 'cuda12'"):
        target_for(70, known)


@pytest.mark.parametrize("tuned_platform", ["emulated"], indirect=True)
def test_mixed_cards_each_launch_their_own_binary(tuned, recompile):
    from cuda_on_cpu import EmulatedCuda

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int))
    def second_card(card):
        card[0] = 2
        return 0

    class Mixed(EmulatedCuda):
        digest = "mixed"

        def _find(self, source, shared_bytes, card):
            launch, kernel, size = super()._find(source, shared_bytes, card)
            return launch, kernel if card == 2 else None, size

    mixed = Mixed()
    mixed.architectures, mixed.driver = {0: 75, 2: 90}, type("Driver", (), {"cuCtxGetDevice": second_card})
    model = jboost.fit(STUMP, [[0], [1]], [2, 4], backend="reference")
    recompile(backend, "native_device", lambda *_: mixed)
    assert_predicts(model, [[0], [1]], [2, 4])
    assert mixed.loaded


@pytest.mark.slow
def test_the_histogram_keeps_to_its_registers_on_blackwell():
    if not shutil.which("nvcc") or "sm_103" not in subprocess.check_output(["nvcc", "--list-gpu-code"], text=True):
        pytest.skip("needs nvcc 12.9 or later")
    spills_in = runpy.run_path(str(ROOT / "benchmarks" / "spills.py"))["spills_in"]
    assert not spills_in(SOURCES / "cuda" / "histogram.cu", (100, 103))
