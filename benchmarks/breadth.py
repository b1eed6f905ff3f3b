"""Times every public way to fit, predict and explain beside XGBoost, on the kinds of table that people hold.

A case is named `operation/table/size` or after an unusual setting. The worst ratios are listed last.
"""

import argparse
import fnmatch
import functools
import importlib.util
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
import xgboost

import jboost
from benchmarks.measure import repeated
from jboost.sklearn import JBoostClassifier, JBoostRegressor

Pair = tuple[Callable[[], Any], Callable[[], Any]]  # the same work for jboost and for XGBoost

ROWS = {"gpu": {"small": 20_000, "large": 2_000_000}, "cpu": {"small": 5_000, "large": 100_000}}
CATEGORIES = (3, 12, 50, 200, 900)
BASE = {"n_rounds": 100, "max_depth": 6}


def numbers(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns), dtype=np.float32)
    noise = rng.standard_normal(rows, dtype=np.float32)
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3:10].sum(axis=1) / 3 + noise


@functools.lru_cache(1)
def table(kind: str, rows: int) -> tuple[Any, np.ndarray]:
    """Make a table of 25 columns. In a frame, five of them are categorical."""
    X, y = numbers(rows, 25)
    if kind not in ("pandas", "polars"):
        return np.asfortranarray(X) if kind == "fortran" else (X * 20 if "int" in kind else X).astype(kind), y
    rng, frame = np.random.default_rng(1), pd.DataFrame(X[:, :20].astype(np.float64)).add_prefix("x")
    for count in CATEGORIES:
        codes = rng.integers(0, count, rows)
        frame[f"c{count}"] = pd.Categorical.from_codes(codes, [f"v{i}" for i in range(count)])
        y = y + rng.normal(size=count)[codes] / 2
    if kind == "pandas":
        return frame, y
    polars = importlib.import_module("polars")
    enums = {f"c{count}": polars.Enum(list(frame[f"c{count}"].cat.categories)) for count in CATEGORIES}
    return polars.from_pandas(frame).cast(enums), y


class Cases:
    """Makes each case's pair of calls for one device."""

    def __init__(self, device: str) -> None:
        self.sizes, self.device = ROWS[device], "cuda" if device == "gpu" else "cpu"

    def __iter__(self) -> Iterator[tuple[str, Callable[[], Pair]]]:
        frames = ["pandas", *(["polars"] if importlib.util.find_spec("polars") else [])]
        for size, kind in itertools.product(self.sizes, [*frames, "float32", "float64", "fortran", "int8", "int64"]):
            others = [self.regressor, self.stopping, self.shap] if kind in (*frames, "float32") else []
            for operation in (self.fit, self.predict, *others):
                yield f"{operation.__name__}/{kind}/{size}", functools.partial(self._on, operation, kind, size)
        unusual = self.cross_validate, self.callbacks, self.many_classes, self.forest, self.fine_bins, self.stumps
        for case in (
            *unusual,
            self.very_wide,
            self.deep,
            self.monotone,
            self.predict_deep,
            self.bin_bytes,
            self.few_values,
        ):
            yield case.__name__, case
        yield "sets_of_categories", lambda: self.fit(*table("pandas", self.sizes["large"]), max_cat_to_onehot=4)
        yield "predict_sets", lambda: self.predict(*table("pandas", self.sizes["large"]), max_cat_to_onehot=4)
        yield "predict_with_nulls", lambda: self.predict(*self._with_nulls())

    def _with_nulls(self) -> tuple[pd.DataFrame, np.ndarray]:
        frame, y = table("pandas", self.sizes["large"])
        return frame.mask(np.random.default_rng(2).random(frame.shape) < 0.1), y

    def _on(self, operation: Callable[..., Pair], kind: str, size: str) -> Pair:
        return operation(*table(kind, self.sizes[size]))

    def _numbers(self, share: float, columns: int) -> tuple[np.ndarray, np.ndarray]:
        return numbers(int(self.sizes["large"] * share), columns)

    def fit(self, X: Any, y: np.ndarray, **changes: Any) -> Pair:
        params = BASE | changes
        theirs = {name: value for name, value in params.items() if name != "n_rounds"} | {"device": self.device}

        def train() -> Any:
            matrix = xgboost.QuantileDMatrix(X, y, enable_categorical=True, max_bin=params.get("max_bin", 256))
            return xgboost.train(theirs, matrix, params["n_rounds"])

        return lambda: jboost.fit(params, X, y), train

    def predict(self, X: Any, y: np.ndarray, **changes: Any) -> Pair:
        ours, theirs = (fit() for fit in self.fit(X[:100_000], y[:100_000], **{"n_rounds": 300} | changes))
        return lambda: np.asarray(jboost.predict(ours, X)), lambda: theirs.inplace_predict(X)

    def shap(self, X: Any, y: np.ndarray) -> Pair:
        ours, theirs = (fit() for fit in self.fit(X[:100_000], y[:100_000]))
        rows = X[: len(X) // 50]
        return (
            lambda: np.asarray(jboost.shap_values(ours, rows)),
            lambda: theirs.predict(xgboost.DMatrix(rows, enable_categorical=True), pred_contribs=True),
        )

    def regressor(self, X: Any, y: np.ndarray) -> Pair:
        theirs = xgboost.XGBRegressor(device=self.device, enable_categorical=True)
        return lambda: JBoostRegressor().fit(X, y).predict(X), lambda: theirs.fit(X, y).predict(X)

    def stopping(self, X: Any, y: np.ndarray) -> Pair:
        rows = min(len(X), self.sizes["large"] // 10)
        cut, labels = rows * 4 // 5, y[:rows] > 0
        options = dict(n_estimators=1000, learning_rate=0.05, early_stopping_rounds=50, eval_metric="auc")

        def fit(classifier: Any) -> None:
            classifier.fit(X[:cut], labels[:cut], eval_set=[(X[cut:rows], labels[cut:])], verbose=False)

        theirs = xgboost.XGBClassifier(**options, device=self.device, enable_categorical=True)
        return lambda: fit(JBoostClassifier(**options)), lambda: fit(theirs)

    def cross_validate(self) -> Pair:
        (X, y), params = self._numbers(0.05, 30), {"max_depth": 6, "learning_rate": 0.1}
        return (
            lambda: jboost.cross_validate(params | {"n_rounds": 200}, X, y, folds=5),
            lambda: xgboost.cv(params | {"device": self.device}, xgboost.DMatrix(X, y), 200, nfold=5),
        )

    def callbacks(self) -> Pair:
        X, y = self._numbers(0.05, 30)
        ours = functools.partial(jboost.fit, BASE | {"n_rounds": 300}, X, y, callbacks=[lambda round, scores: False])
        return ours, self.fit(X, y, n_rounds=300)[1]

    def many_classes(self) -> Pair:
        X, y = self._numbers(0.05, 40)
        return self.fit(
            X, y.argsort().argsort() * 100 // len(y), n_rounds=20, objective="multi:softprob", num_class=100
        )

    def forest(self) -> Pair:
        sampling = dict(subsample=0.63, colsample_bynode=0.3, learning_rate=1)
        return self.fit(*self._numbers(0.1, 30), n_rounds=1, num_parallel_tree=100, max_depth=14, **sampling)

    def fine_bins(self) -> Pair:
        return self.fit(*self._numbers(0.5, 50), max_bin=1024)

    def stumps(self) -> Pair:
        return self.fit(*self._numbers(0.05, 30), n_rounds=2000, max_depth=2)

    def very_wide(self) -> Pair:
        return self.fit(*numbers(2_000, self.sizes["large"] // 100), n_rounds=50, colsample_bytree=0.3)

    def deep(self) -> Pair:
        return self.fit(*self._numbers(0.5, 50), max_depth=12, learning_rate=0.1)

    def monotone(self) -> Pair:
        return self.fit(*self._numbers(0.5, 30), monotone_constraints=(0,) * 3 + (1,) * 7 + (0,) * 20)

    def predict_deep(self) -> Pair:
        return self.predict(*self._numbers(0.5, 30), n_rounds=200, max_depth=10, learning_rate=0.03)

    def bin_bytes(self) -> Pair:
        X, y = self._few_values()
        return lambda: jboost.bin_features(X), lambda: xgboost.QuantileDMatrix(self._where_it_trains(X), y)

    def few_values(self) -> Pair:
        X, y = self._few_values()
        bins, matrix = jboost.bin_features(X), xgboost.QuantileDMatrix(self._where_it_trains(X), y)
        params = {"max_depth": 6, "learning_rate": 0.05, "colsample_bytree": 0.1}
        theirs = params | {"device": self.device}
        return lambda: jboost.fit(params | {"n_rounds": 100}, bins, y), lambda: xgboost.train(theirs, matrix, 100)

    def _few_values(self) -> tuple[np.ndarray, np.ndarray]:
        """Make a wide int8 table in which each column has five values. It takes 3 GB on a GPU."""
        rng, shape = np.random.default_rng(0), (1_500_000, 2000) if self.device == "cuda" else (50_000, 1000)
        X = rng.integers(0, 5, shape, dtype=np.int8)
        return X, (X[:, :60] @ rng.normal(size=60) / 10 + rng.normal(size=len(X))).astype(np.float32)

    def _where_it_trains(self, X: np.ndarray) -> Any:
        return importlib.import_module("cupy").asarray(X) if self.device == "cuda" else X


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready([x for x in jax.tree.leaves(work()) if isinstance(x, jax.Array)])
    return time.perf_counter() - start


def settled_seconds(work: Callable[[], Any]) -> float:
    """Time a quick call many times over, since the other library's threads go on spinning for a while after theirs."""
    return statistics.median(repeated(lambda: (seconds(work), None), at_least=1))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.breadth", description=__doc__)
    parser.add_argument("device", choices=ROWS)
    parser.add_argument("patterns", nargs="*", default=["*"], help="the cases to run, such as 'fit/*/large'")
    parser.add_argument("--repeats", type=int, default=3, help="warm runs, in turns, of which the median counts")
    options = parser.parse_intermixed_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_default_device", jax.devices(options.device)[0])
    xgboost.set_config(verbosity=0)
    print(f"{'case':26}{'first s':>9}{'warm s':>9}{'XGBoost':>9}{'ratio':>7}")
    ratios = {}
    for name, make in Cases(options.device):
        if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns):
            pair = make()
            first, _ = map(seconds, pair)
            turns = [[settled_seconds(work) for work in pair] for _ in range(options.repeats)]
            ours, theirs = map(statistics.median, zip(*turns))
            ratios[name] = theirs / ours
            print(f"{name:26}{first:9.2f}{ours:9.4f}{theirs:9.4f}{ratios[name]:7.1f}", flush=True)
    print("Worst:", ", ".join(f"{name} {ratios[name]:.1f}" for name in sorted(ratios, key=ratios.__getitem__)[:5]))


if __name__ == "__main__":
    main()
