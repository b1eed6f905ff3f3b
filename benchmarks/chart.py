"""Draws the README's chart from a results file: python -m benchmarks.chart results.json picture.png"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.workloads import WORKLOADS


def main(source: str, picture: str) -> None:
    seconds = {(row["workload"], row["library"]): row["total"] for row in json.loads(Path(source).read_text())}
    names = [name for name in WORKLOADS["gpu"] if (name, "xgboost") in seconds]
    own, peer = (np.array([seconds[name, library] for name in names]) for library in ("jboost", "xgboost"))
    shapes = (WORKLOADS["gpu"][name] for name in names)
    labels = [f"{name}\n{shape.rows:,} x {shape.features}" for name, shape in zip(names, shapes)]

    figure, ax = plt.subplots(figsize=(8, 4.6), layout="constrained")
    places = np.arange(len(names))
    theirs = ax.barh(places - 0.2, peer, 0.38, color="#b9c0ca", label="XGBoost")
    ours = ax.barh(places + 0.2, own, 0.38, color="#1f77b4", label="jboost")
    ax.bar_label(theirs, [f"{time:.2f} s" for time in peer], padding=3, fontsize=8)
    ax.bar_label(ours, [f"{a:.3f} s, {b / a:.1f}x as fast" for a, b in zip(own, peer)], padding=3, fontsize=8)
    ax.set_yticks(places, labels, fontsize=8)
    ax.set_title("Seconds to bin and train 100 rounds on an H100, once compiled", loc="left", weight="bold", size=11)
    ax.set_xticks([])
    ax.invert_yaxis()
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    ax.legend(frameon=False)
    figure.savefig(picture, dpi=130)


if __name__ == "__main__":
    main(*sys.argv[1:])
