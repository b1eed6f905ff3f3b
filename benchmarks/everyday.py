"""An ordinary hour at the keyboard, compilation included: a table is fitted, edited and fitted again.

A table is a Parquet file. Its labels count as numbers. Imports and reading the table are not timed.
"""

import argparse
import importlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.processes import empty_cache, in_new_process

Steps = dict[str, Callable[[], Any]]
BASE = {"n_rounds": 100, "max_depth": 6, "learning_rate": 0.1}


class Jboost:
    def __init__(self, device: str) -> None:
        self.jax, self.jboost = map(importlib.import_module, ("jax", "jboost"))
        self.jax.config.update("jax_default_device", self.jax.devices(device)[0])

    def fit(self, params: dict[str, Any], X: Any, y: Any, valid: Any = None) -> Any:
        return self.jax.block_until_ready(self.jboost.fit(params, X, y, eval_set=valid, progress=False))

    def predict(self, model: Any, X: Any) -> np.ndarray:
        return np.asarray(self.jboost.predict(model, X))

    def classifier(self) -> Any:
        return importlib.import_module("jboost.sklearn").JBoostClassifier()


class XGBoost:
    def __init__(self, device: str) -> None:
        self.xgboost = importlib.import_module("xgboost")
        self.settings = {"device": "cuda" if device == "gpu" else "cpu", "verbosity": 0}

    def fit(self, params: dict[str, Any], X: Any, y: Any, valid: Any = None) -> Any:
        params, matrix = params | self.settings, self.xgboost.QuantileDMatrix
        rounds, patience = params.pop("n_rounds"), params.pop("early_stopping_rounds", None)
        train = matrix(X, y, enable_categorical=True)
        sets = [(matrix(*valid, ref=train, enable_categorical=True), "valid")] if valid else []
        return self.xgboost.train(params, train, rounds, evals=sets, early_stopping_rounds=patience, verbose_eval=False)

    def predict(self, model: Any, X: Any) -> np.ndarray:
        return model.inplace_predict(X)

    def classifier(self) -> Any:
        return self.xgboost.XGBClassifier(enable_categorical=True, **self.settings)


def edits(library: Any, X: pd.DataFrame, y: np.ndarray, X_test: pd.DataFrame, y_test: np.ndarray) -> Steps:
    models, stopping = [], {"n_rounds": 2000, "early_stopping_rounds": 20}
    return {
        "first fit": lambda: models.append(library.fit(BASE, X, y)),
        "first predict": lambda: library.predict(models[0], X_test),
        "the same fit": lambda: library.fit(BASE, X, y),
        "100 rows fewer": lambda: library.fit(BASE, X[100:], y[100:]),
        "a column fewer": lambda: library.fit(BASE, X.iloc[:, 1:], y),
        "max_depth 7": lambda: library.fit(BASE | {"max_depth": 7}, X, y),
        "150 rounds": lambda: library.fit(BASE | {"n_rounds": 150}, X, y),
        "subsample 0.8": lambda: library.fit(BASE | {"subsample": 0.8}, X, y),
        "early stopping": lambda: library.fit(BASE | stopping, X, y, (X_test, y_test)),
        "predict 20 batch sizes": lambda: [library.predict(models[0], X_test[:n]) for n in range(1, 200, 10)],
    }


def grid_search(library: Any, X: pd.DataFrame, y: np.ndarray, *_: Any) -> Steps:
    from sklearn.model_selection import GridSearchCV

    search = GridSearchCV(library.classifier(), {"max_depth": [4, 6, 8], "n_estimators": [50, 100, 200]}, cv=5)
    return {"3 depths x 3 sizes x 5 folds": lambda: search.fit(X, y)}


def optuna_search(library: Any, X: pd.DataFrame, y: np.ndarray, X_test: pd.DataFrame, y_test: np.ndarray) -> Steps:
    import optuna

    def held_out_loss(trial: optuna.Trial) -> float:
        classifier = library.classifier().set_params(
            max_depth=trial.suggest_int("max_depth", 3, 10),
            n_estimators=trial.suggest_int("n_estimators", 50, 400),
            learning_rate=trial.suggest_float("learning_rate", 0.01, 0.3, log=True),
        )
        return float(np.mean((classifier.fit(X, y).predict_proba(X_test)[:, 1] - y_test) ** 2))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))  # the same trials for each library
    return {"30 trials of depth, rounds and rate": lambda: study.optimize(held_out_loss, n_trials=30)}


def time_steps(library: type, options: argparse.Namespace, table: Path) -> dict[str, float]:
    frame = pd.read_parquet(table)
    y = frame.pop(options.target).to_numpy()
    test = frame.pop("is_test").to_numpy() if "is_test" in frame else np.arange(len(frame)) % 5 == 0
    seconds = {}
    for name, step in options.work(library(options.device), frame[~test], y[~test], frame[test], y[test]).items():
        start = time.perf_counter()
        step()
        seconds[name] = time.perf_counter() - start
    return seconds | {"total": sum(seconds.values())}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.everyday", description=__doc__)
    parser.add_argument("device", choices=["cpu", "gpu"])
    parser.add_argument("tables", nargs="+", type=Path, help="a column `is_test` holds rows out, or else each fifth is")
    parser.add_argument("--target", default="target", help="the column of labels")
    for flag, work in ("--grid-search", grid_search), ("--optuna", optuna_search):
        parser.add_argument(flag, dest="work", action="store_const", const=work, help="tune a classifier instead")
    parser.set_defaults(work=edits)
    options = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    for table in options.tables:
        with empty_cache():
            runs = {"XGBoost": XGBoost, "empty cache": Jboost, "second process": Jboost}
            seconds = pd.DataFrame({name: in_new_process(time_steps, runs[name], options, table) for name in runs})
        seconds.loc["XGBoost's over this"] = seconds["XGBoost"]["total"] / seconds.loc["total"]
        print(f"{table.stem}\n{seconds.round(2)}\n", flush=True)


if __name__ == "__main__":
    main()
