"""Memory and memory maps of one process over many fits, each of another class. Linux only."""

import argparse
import os
from pathlib import Path

import numpy as np

import jboost


def footprint() -> str:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    maps = Path("/proc/self/maps").read_text().count("\n")
    return f"{pages * os.sysconf('SC_PAGE_SIZE') / 1e6:6.0f} MB {maps:6} maps"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.footprint", description=__doc__)
    parser.add_argument("--fits", type=int, default=300)
    fits, X = parser.parse_args().fits, np.random.default_rng(0).standard_normal((200, 4), np.float32)
    os.environ["JBOOST_CACHE_MB"] = "0"
    for fit in range(1, fits + 1):
        # Each number of parallel trees compiles its own programs.
        jboost.predict(jboost.fit({"n_rounds": 2, "max_depth": 2, "num_parallel_tree": fit}, X, X[:, 0]), X)
        if fit % max(fits // 10, 1) == 0:
            print(f"{fit:4} fits {footprint()}", flush=True)


if __name__ == "__main__":
    main()
