"""Runs the examples as a user would, but in one process."""

import re
import runpy
import sys
from pathlib import Path

import jax
import pytest

# One that starts processes of its own has its own test.
EXAMPLES = [
    path
    for path in sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
    if "distributed.initialize" not in path.read_text()
]

# What each example sets out to show, in its own variables.
CLAIMS = {
    "bagging": lambda v: ((v["mean"] - v["y_test"]) ** 2).mean() < v["y_test"].var() and v["spread"].min() > 0,
    "causal_forest": lambda v: 1.2 * v["errors"].pop("the causal forest") < min(v["errors"].values()),
    "find_bad_labels": lambda v: v["roc_auc_score"](v["flipped"], v["gradients"]) > 0.8,
    "grid_search": lambda v: v["scores"][v["best"]] < v["scores"][v["default"]] < v["curves"][v["default"]][99],
    "intervals": lambda v: all(abs(held - v["shares"]).max() < 0.05 for held in v["coverage"]["a gamma for each row"]),
    "mean_and_variance": lambda v: v["log_deviation"][v["large"]].mean() > v["log_deviation"][~v["large"]].mean(),
    "optuna_search": lambda v: v["pruned"] and v["study"].best_value < v["default"],
    "plain_boosting": lambda v: (v["by_hand"] == v["by_fit"]).all(),
    "trees_and_network": lambda v: max(v["scores"]) < v["y"].std(),
    "tune_by_gradient": lambda v: min(s[0] for s, _ in v["descent"]) < v["descent"][0][0][0],
}


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example(path, tmp_path, monkeypatch, capsys):
    pytest.importorskip("matplotlib").use("agg")
    picture = tmp_path / "picture.png"
    draws = "[picture.png]" in path.read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path), *[str(picture)] * draws])
    plt = pytest.importorskip("matplotlib.pyplot")
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"), plt.rc_context():
        variables = runpy.run_path(str(path), run_name="__main__")
    plt.close("all")
    printed = capsys.readouterr().out
    print(printed)
    assert re.search(r"\d\.\d", printed) and not re.search(r"\b(nan|inf)\b", printed)
    assert picture.exists() == draws
    if path.stem in CLAIMS:
        assert CLAIMS[path.stem](variables)
