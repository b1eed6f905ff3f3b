"""Test loss and CPU seconds out of the box, over a folder of tables.

The folder has `catalog.json`, which gives each table's `file`, `objective` and `metric`: rmse, logloss or mlogloss. A
table is a Parquet file with the columns `target` and `is_test`. Each contestant runs through all tables in a new
process with an empty cache, so its seconds include compiling, unless `--cache` names one that an earlier run filled.
Results gather in one file, from which the summary comes.
"""

import argparse
import functools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import cloudpickle
import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.model_selection import KFold

import jboost
from benchmarks.processes import empty_cache, in_new_process
from jboost._auto import portfolio

Predictor = Callable[[pd.DataFrame], Any]
Results = dict[str, dict[str, dict[str, float]]]  # by contestant and table
BASELINE = "catboost"
KEYS = ("loss", "cpu_seconds", "seconds", "microseconds_a_row", "megabytes")


def catboost(entry: dict[str, Any], X: pd.DataFrame, y: np.ndarray, held: Any = None, **settings: Any) -> Predictor:
    import catboost as library

    categorical = [name for name in X if X[name].dtype == "category"]

    def pool(rows: pd.DataFrame, labels: np.ndarray | None = None) -> Any:
        coded = rows.apply(lambda column: column.cat.codes if column.name in categorical else column)
        return library.Pool(coded, labels, cat_features=categorical)

    is_regression = entry["metric"] == "rmse"
    kind = library.CatBoostRegressor if is_regression else library.CatBoostClassifier
    model = kind(silent=True, allow_writing_files=False, **settings).fit(pool(X, y), eval_set=held and pool(*held))
    return lambda rows: model.predict(pool(rows)) if is_regression else model.predict_proba(pool(rows))


def catboost_bag(entry: dict[str, Any], X: pd.DataFrame, y: np.ndarray) -> Predictor:
    fit = functools.partial(catboost, entry, iterations=4000, learning_rate=0.05, early_stopping_rounds=100)
    folds = KFold(5, shuffle=True, random_state=0).split(X)
    bag = [fit(X.iloc[train], y[train], (X.iloc[held], y[held])) for train, held in folds]
    return lambda rows: np.mean([predict(rows) for predict in bag], axis=0)


def plain_fit(entry: dict[str, Any], X: pd.DataFrame, y: np.ndarray, **settings: Any) -> Predictor:
    params = jboost.Params(objective=entry["objective"], num_class=entry.get("num_class"), **settings)
    return functools.partial(jboost.predict, jboost.fit(params, X, y, progress=False))


def auto_fit(entry: dict[str, Any], X: pd.DataFrame, y: np.ndarray, effort: Any, settings: int = 99) -> Predictor:
    """With only the first `settings` of the effort's."""
    whole = portfolio.EFFORTS[effort]
    with mock.patch.dict(portfolio.EFFORTS, {effort: whole._replace(settings=whole.settings[:settings])}):
        model = jboost.auto_fit(X, y, objective=entry["objective"], effort=effort, progress=False)
    return functools.partial(jboost.predict, model)


CONTESTANTS: dict[str, Callable[..., Predictor]] = {
    "catboost": catboost,
    "catboost-bag": catboost_bag,
    "fit": plain_fit,
    "fit-target": functools.partial(plain_fit, categorical_encoding="target"),
    "one-setting": functools.partial(auto_fit, effort="fast", settings=1),
    **{effort: functools.partial(auto_fit, effort=effort) for effort in portfolio.EFFORTS},
}


def loss(metric: str, y: np.ndarray, predictions: np.ndarray) -> float:
    if metric == "rmse":
        return metrics.root_mean_squared_error(y, predictions)
    chances = np.stack([1 - predictions, predictions], axis=1) if predictions.ndim == 1 else predictions
    return float(-np.log(chances[np.arange(len(y)), y.astype(int)].clip(1e-12)).mean())


def compete(contestant: str, folder: Path, catalog: dict[str, Any]) -> dict[str, dict[str, float]]:
    results = {}
    for name, entry in catalog.items():
        X = pd.read_parquet(folder / entry["file"])
        is_test, y = X.pop("is_test").to_numpy(bool), X.pop("target").to_numpy(np.float32)
        started, cpu = time.perf_counter(), time.process_time()
        predict = CONTESTANTS[contestant](entry, X[~is_test], y[~is_test])
        predictions = np.asarray(predict(test := X[is_test]), np.float64)
        fitted, cpu = time.perf_counter(), time.process_time() - cpu
        np.asarray(predict(test))
        results[name] = {
            "loss": loss(entry["metric"], y[is_test], predictions),
            "cpu_seconds": round(cpu, 2),
            "seconds": round(fitted - started, 2),
            "microseconds_a_row": round((time.perf_counter() - fitted) / len(test) * 1e6, 2),
            "megabytes": round(len(cloudpickle.dumps(predict)) / 1e6, 2),
        }
        print(contestant, name, results[name], flush=True)
    return results


def summary(results: Results) -> str:
    """Losses over the baseline's, by table and on the whole."""
    by = {key: pd.DataFrame({name: pd.DataFrame(own).loc[key] for name, own in results.items()}) for key in KEYS}
    ratios = by["loss"].div(by["loss"][BASELINE], axis=0)
    baseline_cpu = ratios.notna().mul(by["cpu_seconds"][BASELINE], axis=0).sum()
    totals = {
        "geometric mean": np.exp(np.log(ratios).mean()),
        "tables won": (ratios < 1).sum(),
        "worst": ratios.max(),
        "CPU seconds": by["cpu_seconds"].sum(),
        "CPU over the baseline's": by["cpu_seconds"].sum() / baseline_cpu,
        "seconds, median": by["seconds"].median(),
        "microseconds a row, median": by["microseconds_a_row"].median(),
        "megabytes as a pickle, median": by["megabytes"].median(),
    }
    return pd.concat([ratios, pd.DataFrame(totals).T]).to_string(float_format="{:.3f}".format, na_rep="")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--run", nargs="*", choices=CONTESTANTS, default=[BASELINE, "fast", "normal"])
    parser.add_argument("--tables", nargs="+", help="by default all")
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results" / "accuracy.json")
    parser.add_argument(
        "--cache", help="a folder to keep compiled programs in, so that the next run is a second process"
    )
    options = parser.parse_args()
    catalog = json.loads((options.folder / "catalog.json").read_text())
    catalog = {name: catalog[name] for name in options.tables or catalog}
    results: Results = json.loads(options.results.read_text()) if options.results.exists() else {}
    for contestant in options.run:
        with mock.patch.dict(os.environ, JBOOST_CACHE_DIR=options.cache) if options.cache else empty_cache():
            results[contestant] = in_new_process(compete, contestant, options.folder, catalog)
        options.results.write_text(json.dumps(results, indent=1) + "\n")
    if BASELINE in results:
        print(summary(results))


if __name__ == "__main__":
    main()
