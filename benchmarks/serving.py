"""Compares `jboost.serving.Predictor` with other libraries on a CPU. A ratio above 1 means that jboost is better.

oneDAL comes with scikit-learn-intelex, and is left out if that is not installed. The table is Adult's, or any other
whose `target` is a class. Measuring memory needs Linux.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost

import jboost
from jboost.serving import Predictor
from jboost.sklearn import JBoostClassifier

FORESTS = (100, 6), (1000, 6), (300, 10)  # trees and their depth
CALLS = {1: 200, 100: 50, 100_000: 1}  # in each turn, by the rows of a call
TURNS = 7
PAUSE = 0.05  # seconds, in which the threads of the library before stop spinning

FIRST_ANSWER = """
import re, sys
import numpy as np
{load}
model.predict(np.zeros((1, 30), np.float32))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
LOADS = {
    "model.jboost": "from jboost.serving import Predictor; model = Predictor(sys.argv[1])",
    "lightgbm.txt": "import lightgbm; model = lightgbm.Booster(model_file=sys.argv[1])",
}
DICTS_THROUGH_PREDICT = """
import json, statistics, sys, timeit
import numpy as np
import jboost
model, rows = jboost.load(sys.argv[1]), iter(json.load(sys.stdin))
print(statistics.median(timeit.repeat(lambda: np.asarray(jboost.predict(model, next(rows))), number=1, repeat=500)))
"""


@functools.cache
def make_table() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100_000, 30), dtype=np.float32)
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3:10].sum(axis=1) / 3 + rng.standard_normal(len(X))


@functools.cache
def make_booster(trees: int, depth: int) -> xgboost.Booster:
    X, y = make_table()
    return xgboost.train(dict(max_depth=depth, learning_rate=0.05), xgboost.DMatrix(X[:30_000], y[:30_000]), trees)


def in_turns(functions: Sequence[Callable[[Any], Any]], arguments: Sequence[Any]) -> list[float]:
    """Give each function's median seconds for a call. They take turns, so that a busy moment slows them alike."""
    seconds: list[list[float]] = [[] for _ in functions]
    for _ in range(TURNS):
        for function, own in zip(functions, seconds):
            time.sleep(PAUSE)
            for argument in arguments:
                start = time.perf_counter()
                function(argument)
                own.append(time.perf_counter() - start)
    return list(map(statistics.median, seconds))


def report(case: str, rival: str, ours: float, theirs: float, unit: str = "us") -> None:
    ours, theirs = (x * {"us": 1e6, "ms": 1e3, "MB": 1e-6}[unit] for x in (ours, theirs))
    print(f"{case:48} {ours:9.1f} {unit}   {rival:14} {theirs:9.1f} {unit}   ratio {theirs / ours:.2f}", flush=True)


def compare_arrays() -> None:
    try:
        from daal4py.mb import convert_model
    except ImportError:
        return print("oneDAL is not installed.")
    X = make_table()[0]
    for trees, depth in FORESTS:
        booster = make_booster(trees, depth)
        functions = Predictor(jboost.from_xgboost(booster)).predict, convert_model(booster).predict
        for function in functions:
            np.testing.assert_allclose(function(X[:100]), booster.inplace_predict(X[:100]), atol=1e-4)
        for rows, calls in CALLS.items():
            tables = [X[call * rows :][:rows] for call in range(calls)]
            report(
                f"{trees:,} trees of depth {depth}, rows in a call: {rows:,}", "oneDAL", *in_turns(functions, tables)
            )


def compare_dicts(frame: pd.DataFrame, y: pd.Series, folder: Path, earlier: Path | None) -> None:
    jboost.save(jboost.auto_fit(frame, y, effort="fast"), path := folder / "auto.json")
    rows = json.loads(frame[:500].to_json(orient="records"))
    (ours,) = in_turns([Predictor(path).predict], rows)
    for rival, source in {"jboost.predict": Path(jboost.__file__).parents[1], "the earlier one": earlier}.items():
        if source is not None:
            command, options = [sys.executable, "-c", DICTS_THROUGH_PREDICT, path], dict(cwd=source, text=True)
            theirs = float(subprocess.check_output(command, input=json.dumps(rows), **options))
            report('One row as a dict, for a "fast" model', rival, ours, theirs)


def compare_files(folder: Path) -> None:
    model = jboost.from_xgboost(booster := make_booster(1000, 6))

    def ours(folder: Path) -> None:
        jboost.save(model, folder / "model.jboost")
        jboost.load(folder / "model.jboost").intercept.block_until_ready()

    def theirs(folder: Path) -> None:
        booster.save_model(folder / "model.ubj")
        xgboost.Booster(model_file=folder / "model.ubj")

    report("Save and load 1,000 trees", "XGBoost", *in_turns([ours, theirs], [folder]), "ms")


def compare_first_answers(folder: Path) -> None:
    X, y = make_table()
    for trees, depth in FORESTS:
        params = dict(max_depth=depth, num_leaves=2**depth, min_data_in_leaf=1, learning_rate=0.05, verbose=-1)
        lightgbm.train(params, lightgbm.Dataset(X[:30_000], y[:30_000]), trees).save_model(folder / "lightgbm.txt")
        jboost.save(jboost.from_xgboost(make_booster(trees, depth)), folder / "model.jboost")
        peaks = {}

        def answer(name: str, folder: Path, peaks: dict[str, int] = peaks) -> None:
            command = [sys.executable, "-c", FIRST_ANSWER.format(load=LOADS[name]), folder / name]
            peaks[name] = 1024 * int(subprocess.check_output(command))

        case = f"First answer, {trees:,} trees of depth {depth}"
        report(f"{case}: time", "LightGBM", *in_turns([functools.partial(answer, x) for x in LOADS], [folder]), "ms")
        report(f"{case}: memory", "LightGBM", *peaks.values(), "MB")


def compare_estimators(frame: pd.DataFrame, y: pd.Series) -> None:
    array = frame.apply(lambda x: x.cat.codes if x.dtype == "category" else x).to_numpy(np.float32)
    cases = {"an array": (array, array[:1]), "a frame": (frame, frame[:1]), "a dict": (frame, frame.iloc[0].to_dict())}
    for name, (table, row) in cases.items():
        ours, theirs = (kind().fit(table, y).predict_proba for kind in (JBoostClassifier, xgboost.XGBClassifier))
        (our_seconds,), (their_seconds,) = in_turns([ours], [row] * 100), in_turns([theirs], [table[:1]] * 100)
        report(f"The classifier, one row as {name}", "XGBoost", our_seconds, their_seconds)  # XGBoost takes no dict


def main() -> None:
    parts = ["arrays", "dicts", "files", "processes", "estimators"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("table", type=Path, help="a Parquet file")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--earlier", type=Path, help="a built checkout of an earlier jboost, to compare dicts with")
    arguments = parser.parse_args()
    frame = pd.read_parquet(arguments.table).drop(columns="is_test", errors="ignore")
    y = frame.pop("target")
    print(f"{len(os.sched_getaffinity(0))} cores")
    with tempfile.TemporaryDirectory() as name:
        comparisons = {
            "arrays": compare_arrays,
            "dicts": functools.partial(compare_dicts, frame, y, Path(name), arguments.earlier),
            "files": functools.partial(compare_files, Path(name)),
            "processes": functools.partial(compare_first_answers, Path(name)),
            "estimators": functools.partial(compare_estimators, frame, y),
        }
        for part in arguments.only:
            comparisons[part]()


if __name__ == "__main__":
    main()
