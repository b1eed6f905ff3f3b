"""Seeded synthetic tables in the shapes of the usual public benchmarks, and real tables."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

TEST_ROWS = 100_000


@dataclasses.dataclass(frozen=True)
class Workload:
    rows: int
    features: int
    objective: str
    max_depth: int
    max_leaves: int = 0
    classes: int = 0
    rounds: int = 100
    skewed: bool = False  # half the columns binary or mostly one value, and a tenth of all values missing
    on_host: bool = False  # a GPU fit starts from NumPy arrays
    file: str = ""  # of a real table, in the folder that JBOOST_DATA names
    targets: int = 0  # of a regression with several, which mix a few scores
    settings: tuple[tuple[str, Any], ...] = ()  # further parameters

    @property
    def params(self) -> dict[str, Any]:
        """Under XGBoost's names."""
        params = {"objective": self.objective, "max_depth": self.max_depth, "learning_rate": 0.1} | dict(self.settings)
        if self.max_leaves:
            params |= {"max_leaves": self.max_leaves, "grow_policy": "lossguide"}
        return params | ({"num_class": self.classes} if self.classes else {})


# The real table: scikit-learn's copy of the UCI handwritten digits, by E. Alpaydin and C. Kaynak.
DIGITS = Workload(1437, 64, "multi:softprob", 6, classes=10)

WORKLOADS = {
    "gpu": {
        "small": Workload(10_000, 20, "reg:squarederror", 6),
        "mid": Workload(1_000_000, 100, "reg:squarederror", 6),
        "tall": Workload(10_000_000, 28, "binary:logistic", 8),
        "wide": Workload(400_000, 2000, "binary:logistic", 8),
        "multiclass": Workload(581_000, 54, "multi:softprob", 8, classes=7),
        "leafwise": Workload(10_000_000, 28, "binary:logistic", 0, max_leaves=255),
        "skewed": Workload(1_000_000, 100, "reg:squarederror", 6, skewed=True),
        "from-host": Workload(1_000_000, 100, "reg:squarederror", 6, on_host=True),
        "digits": DIGITS,
    },
    "cpu": {
        "small": Workload(10_000, 20, "reg:squarederror", 6),
        "mid": Workload(200_000, 100, "reg:squarederror", 6),
        "tall": Workload(1_000_000, 28, "binary:logistic", 8),
        "leafwise": Workload(1_000_000, 28, "binary:logistic", 0, max_leaves=255),
        "digits": DIGITS,
    },
}
# The flights from New York in 2013, by the US Bureau of Transportation Statistics. Categories count as their codes.
if Path(os.environ.get("JBOOST_DATA", ""), "nyc_flights.parquet").exists():
    WORKLOADS["cpu"]["flights"] = Workload(261_877, 19, "binary:logistic", 8, file="nyc_flights.parquet")


class Data(NamedTuple):
    X: Any
    y: Any
    X_test: Any
    y_test: Any


def make_data(workload: Workload, device: str) -> Data:
    """float32 arrays: NumPy's for a CPU, and CuPy's for a GPU."""
    if workload.file:
        return _read(workload.file)
    xp: Any = __import__("cupy") if device == "gpu" else np
    X, y = _digits() if workload == DIGITS else _synthetic(workload, xp)
    X, y, n = xp.asarray(X, "float32"), xp.asarray(y, "float32"), workload.rows
    data = Data(X[:n], y[:n], X[n:], y[n:])
    return Data(*map(to_numpy, data)) if workload.on_host else data


def to_numpy(array: Any) -> np.ndarray:
    return array.get() if hasattr(array, "get") else np.asarray(array)


def held_out_loss(workload: Workload, predictions: Any, y: Any) -> float:
    predictions, y = to_numpy(predictions).astype(float), to_numpy(y)
    if workload.classes:
        return float(-np.log(predictions[np.arange(len(y)), y.astype(int)] + 1e-12).mean())
    if workload.objective == "binary:logistic":
        positive = predictions[:, 1] if predictions.ndim == 2 else predictions
        return float(-np.log(np.where(y > 0, positive, 1 - positive) + 1e-12).mean())
    return float(np.sqrt(np.mean((predictions - y) ** 2)))


def _read(file: str) -> Data:
    frame = __import__("pandas").read_parquet(Path(os.environ["JBOOST_DATA"], file))
    is_test, y = frame.pop("is_test").to_numpy(bool), frame.pop("target").to_numpy(np.float32)
    X = np.stack([(x.cat.codes if hasattr(x, "cat") else x).to_numpy(np.float32) for _, x in frame.items()], axis=1)
    return Data(X[~is_test], y[~is_test], X[is_test], y[is_test])


def _digits() -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_digits

    X, y = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return X[order], y[order]


def _synthetic(workload: Workload, xp: Any) -> tuple[Any, Any]:
    rng = xp.random.default_rng(0)
    rows, features = workload.rows + TEST_ROWS, workload.features
    X = rng.standard_normal((rows, features), dtype=xp.float32)
    if workload.skewed:
        X[:, 1::4] = X[:, 1::4] > 0
        X[:, 3::4] *= abs(X[:, 3::4]) > 1.645
    stride = 7 if features % 7 else 1

    def noisy_score(first_column: int) -> Any:
        x = [X[:, (first_column + stride * j) % features] for j in range(20)]
        linear = sum(x[j] / (1 + j) ** 0.5 for j in range(10))
        waves = sum(xp.sin(2 * x[j]) * x[j + 5] for j in range(10, 15))
        return linear + waves + x[0] * x[1] + 2 * (x[2] > 0.5) * x[3] + rng.standard_normal(rows, dtype=xp.float32)

    if workload.classes:
        y = xp.stack([noisy_score(3 * k) for k in range(workload.classes)], axis=1).argmax(axis=1)
    elif workload.targets:
        mixing = rng.standard_normal((8, workload.targets), dtype=xp.float32) / 8**0.5
        y = xp.stack([noisy_score(3 * k) for k in range(8)], axis=1) @ mixing
    else:
        y = noisy_score(0) > 0 if workload.objective == "binary:logistic" else noisy_score(0)
    if workload.skewed:
        X[rng.random(X.shape, dtype=xp.float32) < 0.1] = xp.nan
    return X, y
