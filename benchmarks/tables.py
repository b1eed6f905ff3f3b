"""Compares jboost with XGBoost, if that is installed, on a sparse matrix, SHAP values, one row and real tables."""

import argparse
import functools
import importlib
import importlib.util
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import in_new_process
from benchmarks.workloads import Workload, make_data, to_numpy

SETTINGS = {"max_depth": 6, "learning_rate": 0.1}
MAX_BINS = range(249, 257)  # one score is noisy, so each is a mean over these
# 200 rounds overfit these, and a model could win by learning less.
FEW_ROUNDS = dict.fromkeys(("australian_claim_cost", "belgian_claim_severity", "flchain"), 10)


def libraries() -> list[str]:
    return ["jboost", *(["xgboost"] if importlib.util.find_spec("xgboost") else [])]


def jboost_on(device: str) -> Any:
    jax = importlib.import_module("jax")
    jax.config.update("jax_default_device", jax.devices(device)[0])
    return importlib.import_module("jboost")


def for_xgboost(params: dict[str, Any], device: str) -> dict[str, Any]:
    return params | {"device": "cuda" if device == "gpu" else "cpu", "verbosity": 0}


def clock(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    if "jax" in sys.modules:
        sys.modules["jax"].block_until_ready(result)
    return time.perf_counter() - start, result


def first_and_warm(work: Callable[[], Any], repeats: int) -> tuple[float, float, Any]:
    first, result = clock(work)
    return first, statistics.median([clock(work)[0] for _ in range(repeats)] or [first]), result


def word_counts(rows: int, columns: int, per_row: int = 50) -> tuple[Any, np.ndarray]:
    """Small counts of words whose frequencies fall as in a text, and a label that depends on some thousands."""
    rng, sparse = np.random.default_rng(0), importlib.import_module("scipy.sparse")
    words = np.empty((rows, per_row), np.int32)
    for block in np.array_split(words, max(rows // 10_000, 1)):
        draws = np.sort((columns - per_row) ** rng.random(block.shape), axis=1).astype(np.int32) - 1
        block[:] = draws + np.arange(per_row)  # which makes a row's words distinct
    counts = rng.integers(1, 4, words.size, np.uint8).astype(np.float32)
    starts = np.arange(rows + 1, dtype=np.int32) * per_row
    X = sparse.csr_matrix((counts, words.ravel(), starts), shape=(rows, columns))
    score = X @ (rng.normal(size=columns) * (np.arange(columns) < 5000)).astype(np.float32)
    return X, (score + rng.normal(0, 2, rows) > np.median(score)).astype(np.float32)


def measure_sparse(library: str, options: argparse.Namespace) -> dict[str, float]:
    X, y = word_counts(options.rows or 1_000_000, 100_000)
    params, rounds = SETTINGS | {"objective": "binary:logistic"}, options.rounds or 100
    if library == "jboost":
        jboost = jboost_on(options.device)
        first, warm, model = first_and_warm(
            lambda: jboost.fit(params | {"n_rounds": rounds}, X, y, backend="tuned"), options.repeats
        )
        _, predict, chances = first_and_warm(lambda: jboost.predict(model, X), 1)
    else:
        xgboost = importlib.import_module("xgboost")
        first, warm, model = first_and_warm(
            lambda: xgboost.train(for_xgboost(params, options.device), xgboost.QuantileDMatrix(X, y), rounds),
            options.repeats,
        )
        _, predict, chances = first_and_warm(lambda: model.inplace_predict(X), 1)
    loss = -np.log(np.where(y > 0, to_numpy(chances), 1 - to_numpy(chances))).mean()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"fit": warm, "first": first, "predict": predict, "memory": peak / 1e9, "loss": loss}


def sparse_case(options: argparse.Namespace) -> None:
    print(f"CSR of {options.rows or 1_000_000} x 100000, from the host. Memory is the whole process's, with the data.")
    print("library     fit s  first s predict s  host GB  train loss | over jboost's:")
    results = {}
    for library in libraries():
        result = results[library] = in_new_process(measure_sparse, library, options)
        ratios = ", ".join(f"{key} {result[key] / results['jboost'][key]:.3g}x" for key in ("fit", "predict", "memory"))
        row = "{fit:8.2f} {first:8.2f} {predict:9.3f} {memory:8.2f} {loss:11.4f}".format(**result)
        print(f"{library:8} {row}" + (f" | {ratios}" if library != "jboost" else ""))


def shap_case(options: argparse.Namespace) -> None:
    """Both libraries explain the same trees, and return the values to the host."""
    jboost, rows = jboost_on(options.device), options.rows or {"cpu": 2000, "gpu": 100_000}[options.device]
    print(f"SHAP values of {rows} x 50. The difference is a share of the largest value.")
    print("depth  jboost s   first s  xgboost s    ratio  difference")
    for depth in (6, 10):
        workload = Workload(100_000, 50, "reg:squarederror", depth, rounds=options.rounds or 100)
        data = make_data(workload, "cpu")
        model, X = jboost.fit(workload.params | {"n_rounds": workload.rounds}, data.X, data.y), data.X_test[:rows]
        first, warm, values = first_and_warm(
            lambda model=model, X=X: np.asarray(jboost.shap_values(model, X, backend="tuned")), options.repeats
        )
        print(f"{depth:5} {warm:9.3f} {first:9.3f}", end="")
        if "xgboost" in libraries():
            other, expected = xgboost_contributions(model, X, options)
            difference = np.abs(values - expected).max() / np.abs(expected).max()
            print(f" {other:10.3f} {other / warm:7.2f}x {difference:11.1e}", end="")
        print()


def interactions_case(options: argparse.Namespace) -> None:
    """As `shap_case`, at depth 6."""
    jboost, rows = jboost_on(options.device), options.rows or {"cpu": 500, "gpu": 10_000}[options.device]
    workload = Workload(100_000, 50, "reg:squarederror", 6)
    data = make_data(workload, "cpu")
    model, X = jboost.fit(workload.params, data.X, data.y), data.X_test[:rows]
    first, warm, values = first_and_warm(lambda: np.asarray(jboost.shap_interactions(model, X)), options.repeats)
    print(f"SHAP interactions of {rows} x 50 take {warm:.3f} s, and {first:.3f} s at first.")
    if "xgboost" in libraries():
        other, expected = xgboost_contributions(model, X, options, "pred_interactions")
        difference = np.abs(values - expected).max() / np.abs(expected).max()
        print(
            f"XGBoost takes {other:.3f} s, {other / warm:.2f}x, and differs by {difference:.1e} of the largest value."
        )


def as_booster(model: Any, device: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        sys.modules["jboost"].to_xgboost(model, path := Path(folder, "model.json"))
        return importlib.import_module("xgboost").Booster(for_xgboost({}, device), model_file=path)


def xgboost_contributions(
    model: Any, X: Any, options: argparse.Namespace, kind: str = "pred_contribs"
) -> tuple[float, np.ndarray]:
    booster, matrix = as_booster(model, options.device), importlib.import_module("xgboost").DMatrix(X)
    return first_and_warm(lambda: booster.predict(matrix, **{kind: True}), options.repeats)[1:]


def row_case(options: argparse.Namespace) -> None:
    """One row from NumPy to NumPy, through the same 100 trees. jboost's function closes over its model."""
    jboost, jax = jboost_on(options.device), sys.modules["jax"]
    print("One row of 28 features.\ndepth  jboost us  xgboost us    ratio")
    for depth in (6, 8, 10):
        workload = Workload(100_000, 28, "binary:logistic", depth)
        data = make_data(workload, "cpu")
        model, row = jboost.fit(workload.params, data.X, data.y), data.X_test[:1]
        servers = [jax.jit(functools.partial(jboost.predict, model))]
        servers += [as_booster(model, options.device).inplace_predict] if "xgboost" in libraries() else []
        own, *others = (
            1e6 * first_and_warm(lambda serve=serve, row=row: np.asarray(serve(row)), 2000)[1] for serve in servers
        )
        print(f"{depth:5} {own:10.0f}", *(f"{other:11.0f} {other / own:7.2f}x" for other in others))


def read_halves(path: Path, objective: str, numeric_only: bool) -> list[tuple[Any, Any, dict[str, Any]]]:
    """The training and test rows, each as a DataFrame, labels and further arguments."""
    frame, halves = importlib.import_module("pandas").read_parquet(path), []
    for is_test in (False, True):
        X = frame[frame["is_test"] == is_test].drop(columns="is_test")
        y, extras = X.pop("target").to_numpy(np.float32), {}
        if "event" in X:
            y = np.where(X.pop("event") > 0, y, -y)
        if "qid" in X:
            extras["qid"] = X.pop("qid").to_numpy()
        if objective == "count:poisson":
            extras["base_margin"] = np.log(X.pop("exposure").to_numpy(np.float32))
        halves.append((X.select_dtypes(exclude="category") if numeric_only else X, y, extras))
    return halves


def score_table(library: str, params: dict[str, Any], halves: Any, options: argparse.Namespace) -> list[float]:
    """The first and the warm time of a fit, and the test score, which jboost's metric gives for both libraries."""
    (X, y, extras), (X_test, y_test, test_extras) = halves
    jboost, params = jboost_on(options.device), dict(params)
    metric = jboost.metrics.get(params.pop("metric"))
    if library == "jboost":
        first, warm, model = first_and_warm(
            lambda: jboost.fit(params, X, y, **extras, backend="tuned"), options.repeats
        )
        predictions = jboost.predict(model, X_test, base_margin=test_extras.get("base_margin"))
    else:
        xgboost, rounds = importlib.import_module("xgboost"), params.pop("n_rounds")

        def train() -> Any:
            matrix = xgboost.QuantileDMatrix(X, y, **extras, max_bin=params["max_bin"], enable_categorical=True)
            return xgboost.train(for_xgboost(params, options.device), matrix, rounds)

        first, warm, booster = first_and_warm(train, options.repeats)
        predictions = booster.predict(xgboost.DMatrix(X_test, **test_extras, enable_categorical=True))
    return [first, warm, float(metric(predictions, y_test, qid=test_extras.get("qid")))]


def real_case(options: argparse.Namespace) -> None:
    if not options.data:
        print("No real tables: name a folder of Parquet files and their catalog.json with --data or JBOOST_DATA.")
        return
    catalog = json.loads(Path(options.data, "catalog.json").read_text())
    max_bins = [options.max_bin] if options.max_bin else MAX_BINS
    print(f"Real tables, as means over max_bin in {list(max_bins)}.")
    print(f"{'table':23} {'metric':19}    jboost   fit s first s   xgboost   fit s  worse by   ratio")
    for name in options.tables or catalog:
        params = SETTINGS | catalog[name] | {"n_rounds": FEW_ROUNDS.get(name, options.rounds or 200)}
        params.pop("xgboost", None)
        halves = read_halves(Path(options.data, f"{name}.parquet"), params["objective"], options.numeric_only)
        (first, warm, score), *peers = (
            np.mean([score_table(library, params | {"max_bin": n}, halves, options) for n in max_bins], axis=0)
            for library in libraries()
        )
        row = f"{name:23} {params['metric']:19} {score:9.5g} {warm:7.3f} {first:7.2f}"
        for _, its_time, its_score in peers:
            worse = (score / its_score - 1) * (-1 if params["metric"].startswith("ndcg") else 1)
            row += f" {its_score:9.5g} {its_time:7.3f} {worse:+9.2%} {its_time / warm:6.2f}x"
        print(row)
        sys.modules["jax"].clear_caches()  # a process may map only so many compiled programs


CASES = {
    "sparse": sparse_case,
    "shap": shap_case,
    "interactions": interactions_case,
    "row": row_case,
    "real": real_case,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tables", description=__doc__)
    parser.add_argument("device", choices=("cpu", "gpu"))
    parser.add_argument("cases", nargs="*", help=f"of {list(CASES)}; by default, all")
    parser.add_argument("--repeats", type=int, default=1, help="warm runs, of which the median counts")
    parser.add_argument("--rounds", type=int, help="by default 100, and 200 for real tables")
    parser.add_argument("--rows", type=int, help="of the sparse matrix, or to explain")
    parser.add_argument("--data", default=os.environ.get("JBOOST_DATA"), help="the folder of the real tables")
    parser.add_argument("--tables", nargs="+", help="by default, all in the folder's catalog.json")
    parser.add_argument("--numeric-only", action="store_true", help="leave out the categorical columns")
    parser.add_argument("--max-bin", type=int, help="one value in place of eight, each of which compiles anew")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {list(CASES)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    sys.stdout.reconfigure(line_buffering=True)
    for case in options.cases or CASES:
        CASES[case](options)
        print()


if __name__ == "__main__":
    main()
