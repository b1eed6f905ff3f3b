"""A normal distribution for each row, by jboost and by NGBoost: held-out NLL, and the seconds to fit and predict.

A table is a Parquet file with the columns `target` and `is_test`. Both libraries get the same numbers, in which
categories are codes and holes are medians, since NGBoost takes nothing else. Both stop early on a fifth of the
training rows. jboost runs twice, and the first time includes any compiling.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import jboost

ROUNDS, PATIENCE = 2000, 20
Rows = tuple[np.ndarray, np.ndarray]


def by_jboost(train: Rows, valid: Rows, X: np.ndarray, rate: float) -> np.ndarray:
    normal = jboost.objectives.distribution("normal")
    params = jboost.Params(objective=normal, max_depth=3, eta=rate, n_rounds=ROUNDS, early_stopping_rounds=PATIENCE)
    return np.asarray(jboost.predict(jboost.fit(params, *train, eval_set=valid, progress=False), X))


def by_ngboost(train: Rows, valid: Rows, X: np.ndarray, rate: float) -> np.ndarray:
    from ngboost import NGBRegressor

    model = NGBRegressor(n_estimators=ROUNDS, learning_rate=rate, verbose=False, random_state=0)  # of depth 3
    model.fit(*train, X_val=valid[0], Y_val=valid[1], early_stopping_rounds=PATIENCE)
    predicted = model.pred_dist(X, max_iter=model.best_val_loss_itr + 1)
    return np.c_[predicted.loc, predicted.scale]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.distributions", description=__doc__)
    parser.add_argument("tables", nargs="+", type=Path)
    parser.add_argument("--rate", type=float, default=0.01, help="by default NGBoost's")
    options = parser.parse_args()
    for table in options.tables:
        frame = pd.read_parquet(table)
        y, test = frame.pop("target").to_numpy(float), frame.pop("is_test").to_numpy()
        frame = frame.apply(lambda x: x if pd.api.types.is_numeric_dtype(x) else x.astype("category").cat.codes)
        X = frame.astype(float).fillna(frame.median()).to_numpy()
        valid = ~test & (np.random.default_rng(0).random(len(y)) < 0.2)
        rows, results = [(X[part], y[part]) for part in (~test & ~valid, valid)], []
        for fit in by_jboost, by_jboost, by_ngboost:
            start = time.perf_counter()
            predicted = fit(rows[0], rows[1], X[test], options.rate)
            results.append((-stats.norm.logpdf(y[test], *predicted.T).mean(), time.perf_counter() - start))
        (_, first), (own, warm), (other, seconds) = results
        print(
            f"{table.stem:20} NLL {own:.4f} against NGBoost's {other:.4f}. {warm:.2f} s, ratio {seconds / warm:.0f}. "
            f"At first {first:.2f} s, ratio {seconds / first:.0f}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
