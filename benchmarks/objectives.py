"""Times evaluation sets, AUC and the objectives that sort, on jboost and on XGBoost if it is installed."""

import argparse
import functools
import importlib
import importlib.util
import os
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Workload, make_data, to_numpy

FIT_ROWS = {"gpu": 1_000_000, "cpu": 200_000}
AUC_ROWS = {"gpu": 10_000_000, "cpu": 2_000_000}
FEATURES, DEPTH, ROUNDS, QUERY_SIZE = 100, 6, 100, 100

Work = Callable[[], Any]


class Rows(NamedTuple):
    X: Any
    y: Any
    qid: Any = None


class Jboost:
    name = "jboost"

    def __init__(self, device: str) -> None:
        self.jax, self.jboost = map(importlib.import_module, ("jax", "jboost"))
        self.device = self.jax.devices(device)[0]
        self.jax.config.update("jax_default_device", self.device)

    def adopt(self, array: Any) -> Any:
        return None if array is None else self.jax.device_put(to_numpy(array), self.device)

    def fit(self, params: dict[str, Any], rows: Rows, held_out: Rows | None = None) -> Work:
        X, y, qid = map(self.adopt, rows)
        sets = None if held_out is None else [(self.adopt(held_out.X), self.adopt(held_out.y))]
        settings = self.jboost.Params(**params, n_rounds=ROUNDS)
        return lambda: self.jax.block_until_ready(
            self.jboost.fit(settings, X, y, qid=qid, eval_set=sets, backend="tuned", progress=False)
        )

    def margins(self, model: Any, X: Any) -> np.ndarray:
        return np.asarray(self.jboost.predict(model, self.adopt(X), output="margin"))

    def auc(self, scores: Any, y: Any) -> Work:
        scores, y, metric = self.adopt(scores), self.adopt(y), self.jboost.metrics.get("auc")
        return lambda: float(metric(scores, y))


class XGBoost:
    name = "xgboost"

    def __init__(self, device: str) -> None:
        self.xgboost = importlib.import_module("xgboost")
        self.runtime = {"device": "cuda" if device == "gpu" else "cpu", "verbosity": 0}

    def fit(self, params: dict[str, Any], rows: Rows, held_out: Rows | None = None) -> Work:
        def work() -> Any:
            matrix = self.xgboost.QuantileDMatrix(rows.X, rows.y, qid=rows.qid)
            sets = [] if held_out is None else [(self.xgboost.QuantileDMatrix(*held_out[:2], ref=matrix), "test")]
            return self.xgboost.train(params | self.runtime, matrix, ROUNDS, evals=sets, verbose_eval=False)

        return work

    def margins(self, model: Any, X: Any) -> np.ndarray:
        return to_numpy(model.inplace_predict(X, predict_type="margin"))

    def auc(self, scores: Any, y: Any) -> Work:
        """XGBoost scores only through a model, so this one has no trees and starts from the scores."""
        matrix = self.xgboost.QuantileDMatrix(scores[:, None], y, base_margin=scores)
        model = self.xgboost.train(self.runtime | {"eval_metric": "auc"}, matrix, 0)
        return lambda: float(model.eval(matrix).rpartition(":")[2])


class Bench:
    def __init__(self, device: str, repeats: int, scale: float) -> None:
        self.device, self.repeats, self.scale = device, repeats, scale
        self.xp: Any = importlib.import_module("cupy") if device == "gpu" else np
        self.libraries: list[Any] = [Jboost(device)]
        if importlib.util.find_spec("xgboost"):
            self.libraries.append(XGBoost(device))

    @functools.cached_property
    def tables(self) -> tuple[Rows, Rows]:
        """Rows to train on, and a fifth as many more, with a noisy score as the label."""
        rows = int(FIT_ROWS[self.device] * self.scale)
        X, y, *_ = make_data(Workload(rows + rows // 5, FEATURES, "reg:squarederror", DEPTH), self.device)
        return Rows(X[:rows], y[:rows]), Rows(X[rows:], y[rows:])

    def once(self, work: Work) -> tuple[float, Any]:
        start, result = time.perf_counter(), work()
        if self.device == "gpu":
            self.xp.cuda.runtime.deviceSynchronize()
        return time.perf_counter() - start, result

    def clock(self, work: Work, times: int = 1) -> tuple[float, Any]:
        """The median of warm runs, and the result."""
        _, result = self.once(work)
        return statistics.median(self.once(work)[0] for _ in range(times * self.repeats)), result

    def race(self, case: str, run: Callable[[Any], tuple[float, str]]) -> None:
        own = None
        for library in self.libraries:
            seconds, score = run(library)
            ratio = "" if own is None else f" | {seconds / own:.2f}x jboost's time"
            print(f"{case:9} {library.name:8} {seconds:8.5f} s  {score}{ratio}", flush=True)
            own = own or seconds

    def evaluation(self) -> None:
        """The fits take turns, as the load on a host drifts by more than an evaluation set costs."""
        rows, held_out = (Rows(X, (y > 0).astype("float32")) for X, y, _ in self.tables)
        params = {"objective": "binary:logistic", "max_depth": DEPTH, "learning_rate": 0.1}
        metrics = ("logloss", "auc")
        for library in self.libraries:
            fits = [library.fit(params, rows)]
            fits += [library.fit(params | {"eval_metric": metric}, rows, held_out) for metric in metrics]
            turns = [[self.once(fit)[0] for fit in fits] for _ in range(1 + self.repeats)]
            plain, *scored = np.transpose(turns[1:])
            print(f"eval      {library.name:8} {np.median(plain):8.4f} s  no evaluation set", flush=True)
            for metric, seconds in zip(metrics, scored):
                added = np.median(seconds / plain) - 1
                print(f"eval      {library.name:8} {np.median(seconds):8.4f} s  {metric}: {added:+.1%}", flush=True)

    def auc(self) -> None:
        rng, rows = self.xp.random.default_rng(0), int(AUC_ROWS[self.device] * self.scale)
        scores, noise = rng.standard_normal((2, rows), dtype=self.xp.float32)
        labels = (scores + noise > 0).astype("float32")

        def run(library: Any) -> tuple[float, str]:
            seconds, area = self.clock(library.auc(scores, labels), times=50)  # as one call is so short
            return seconds, f"auc {area:.6f}"

        self.race("auc", run)

    def objective(self, case: str, objective: str, metric: str, label: Callable[[Rows], Rows]) -> None:
        rows, held_out = map(label, self.tables)
        params = {"objective": objective, "max_depth": DEPTH, "learning_rate": 0.1}
        jboost = self.libraries[0].jboost

        def run(library: Any) -> tuple[float, str]:
            seconds, model = self.clock(library.fit(params, rows))
            preds = jboost.objectives.get(objective).inverse_link(library.margins(model, held_out.X))
            qid = None if held_out.qid is None else to_numpy(held_out.qid)
            return seconds, f"held-out {metric} {jboost.metrics.get(metric)(preds, to_numpy(held_out.y), qid=qid):.4f}"

        self.race(case, run)

    def cox(self) -> None:
        def censored_times(rows: Rows) -> Rows:
            times, censored = self.xp.exp(-0.5 * rows.y), self.xp.arange(len(rows.y)) % 10 < 3
            return Rows(rows.X, self.xp.where(censored, -times, times))

        self.objective("cox", "survival:cox", "cox-nloglik", censored_times)

    def absolute(self) -> None:
        self.objective("absolute", "reg:absoluteerror", "mae", lambda rows: rows)

    def ndcg(self) -> None:
        def grades(rows: Rows) -> Rows:
            qid = self.xp.arange(len(rows.y), dtype="int32") // QUERY_SIZE
            return Rows(rows.X, self.xp.clip(self.xp.floor(rows.y / 1.5), 0, 4), qid)

        self.objective("ndcg", "rank:ndcg", "ndcg@10", grades)


CASES = {"eval": Bench.evaluation, "auc": Bench.auc, "cox": Bench.cox, "absolute": Bench.absolute, "ndcg": Bench.ndcg}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.objectives", description=__doc__)
    parser.add_argument("device", choices=FIT_ROWS)
    parser.add_argument("cases", nargs="*", help=f"by default, all of: {', '.join(CASES)}")
    parser.add_argument("--repeats", type=int, default=3, help="warm runs, of which the median counts")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the numbers of rows")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"unknown cases {sorted(unknown)}; choose from {list(CASES)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    fit_rows, auc_rows = (int(rows[options.device] * options.scale) for rows in (FIT_ROWS, AUC_ROWS))
    print(f"Fits bin {fit_rows} x {FEATURES} and grow {ROUNDS} trees of depth {DEPTH}. auc has {auc_rows} rows.")
    bench = Bench(options.device, options.repeats, options.scale)
    for case in options.cases or CASES:
        CASES[case](bench)


if __name__ == "__main__":
    main()
