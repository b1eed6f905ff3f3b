"""Compiles the CUDA kernels for each architecture, and lists those that spill registers. It needs nvcc, but no GPU."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jboost._kernels.runtime.declarations import SOURCES

ARCHITECTURES = (75, 80, 86, 89, 90, 100, 103, 120)
REPORT = re.compile(r"entry function '(\w+)' for '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers", re.DOTALL)


def spills_in(source: Path, architectures: tuple[int, ...] = ARCHITECTURES) -> list[str]:
    targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures]
    with tempfile.TemporaryDirectory() as folder:
        command = ["nvcc", "--fatbin", "--resource-usage", "--std=c++17", "--fmad=false", *targets, str(source)]
        kernels = REPORT.findall(subprocess.run(command, capture_output=True, text=True, check=True, cwd=folder).stderr)
    if not kernels:
        raise RuntimeError(f"nvcc reports no kernel in {source}")
    return [
        f"{source.stem}.{name} on {target}: {size} bytes beside {registers} registers"
        for name, target, size, registers in kernels
        if int(size)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.spills", description=__doc__)
    parser.add_argument("files", nargs="*", default=["*"], help="names in native/cuda, without .cu; by default, all")
    sources = [source for name in parser.parse_args().files for source in sorted(SOURCES.glob(f"cuda/{name}.cu"))]
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        found = [line for lines in threads.map(spills_in, sources) for line in lines]
    print(*found, f"{len(found)} spills in {len(sources)} files on {len(ARCHITECTURES)} architectures", sep="\n")
    sys.exit(bool(found))


if __name__ == "__main__":
    main()
