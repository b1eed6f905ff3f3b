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
from jboost._kernels.runtime.declarations import SOURCES
from jboost._kernels.runtime.nvrtc import Compiler, target_for


@pytest.mark.skipif(sys.platform != "linux", reason="NVRTC is installed only on Linux")
def test_nvrtc_compiles_every_cuda_file():
    compiler, sources = Compiler(driver_version=0, extra="dev"), sorted(SOURCES.glob("cuda/*.cu"))
    binaries = {source: compiler.binary(source.stem, architecture=90) for source in sources}  # they compile at once
    assert len(binaries) > 20
    for source, binary in binaries.items():
        kernels = re.findall(r"^KERNEL\(.*?\) (\w+)\(", source.read_text(), re.MULTILINE)
        assert kernels and all(f".text.{name}\0".encode() in binary.result() for name in kernels), source.name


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

        def _find(self, file, function, shared_bytes, card):
            launch, kernel, size = super()._find(file, function, shared_bytes, card)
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
