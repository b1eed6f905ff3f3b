"""One row through the classifiers of jboost and XGBoost, in microseconds. The table's `target` is a class."""

import argparse
import functools
import statistics
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from xgboost import XGBClassifier

from jboost.sklearn import JBoostClassifier


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("table", type=Path)
    frame = pd.read_parquet(parser.parse_args().table).drop(columns="is_test", errors="ignore")
    y = frame.pop("target")
    array = frame.apply(lambda x: x.cat.codes if x.dtype == "category" else x).to_numpy(np.float32)
    cases = {"array": (array, array[:1]), "frame": (frame, frame[:1]), "dict": (frame, frame.iloc[0].to_dict())}
    for name, (table, row) in cases.items():
        own, other = (
            timeit.repeat(functools.partial(kind().fit(table, y).predict_proba, given), number=1, repeat=600)
            for kind, given in ((JBoostClassifier, row), (XGBClassifier, table[:1]))  # XGBoost takes no dict
        )
        ours, theirs = (1e6 * statistics.median(seconds) for seconds in (own, other))
        print(f"{name:6} {ours:6.0f}, ratio {theirs / ours:.1f}")


if __name__ == "__main__":
    main()
