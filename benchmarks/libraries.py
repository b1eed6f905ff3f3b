"""jboost and its peers behind one interface, set up to do the same work."""

import importlib
import importlib.util
from typing import Any

from benchmarks.workloads import Workload, to_numpy


class Library:
    name: str
    devices = ("cpu", "gpu")
    predicts_on = ("cpu", "gpu")

    def __init__(self, workload: Workload, device: str) -> None:
        self.workload, self.device = workload, device
        self.module = importlib.import_module(self.name)

    def adopt(self, array: Any) -> Any:
        """The array as the library's users would hold it. This is not timed."""
        return array

    def wait(self, result: Any) -> Any:
        if self.device == "gpu":
            importlib.import_module("cupy").cuda.runtime.deviceSynchronize()
        return result

    def bin(self, X: Any, y: Any) -> Any:
        raise NotImplementedError

    def train(self, binned: Any) -> Any:
        raise NotImplementedError

    def fit(self, X: Any, y: Any) -> Any:
        return self.train(self.bin(X, y))

    def predict(self, model: Any, X: Any) -> Any:
        raise NotImplementedError


class Jboost(Library):
    name = "jboost"

    def __init__(self, workload: Workload, device: str) -> None:
        super().__init__(workload, device)
        self.jax = importlib.import_module("jax")
        self.jax.config.update("jax_default_device", self.jax.devices(device)[0])
        self.params = self.module.Params(**workload.params, n_rounds=workload.rounds)

    def adopt(self, array: Any) -> Any:
        if self.workload.on_host:
            return array
        return self.wait(
            self.jax.numpy.asarray(array) if self.device == "cpu" else self.jax.numpy.from_dlpack(array.copy())
        )

    def wait(self, result: Any) -> Any:
        return self.jax.block_until_ready(result)

    def bin(self, X: Any, y: Any) -> Any:
        return self.module.bin_features(X, backend="tuned"), y

    def train(self, binned: Any) -> Any:
        return self.module.fit(self.params, *binned, backend="tuned")

    def fit(self, X: Any, y: Any) -> Any:
        return self.train((X, y))

    def predict(self, model: Any, X: Any) -> Any:
        return self.module.predict(model, X, backend="tuned")


class XGBoost(Library):
    name = "xgboost"

    def bin(self, X: Any, y: Any) -> Any:
        return self.module.QuantileDMatrix(X, y)

    def train(self, binned: Any) -> Any:
        params = self.workload.params | {"device": "cuda" if self.device == "gpu" else "cpu", "verbosity": 0}
        return self.module.train(params, binned, self.workload.rounds)

    def predict(self, model: Any, X: Any) -> Any:
        return model.inplace_predict(X)


class LightGBM(Library):
    name = "lightgbm"
    devices = ("cpu",)

    @property
    def params(self) -> dict[str, Any]:
        w = self.workload
        return {
            "objective": {"reg": "l2", "bin": "binary", "mul": "multiclass"}[w.objective[:3]],
            "num_class": w.classes or 1,
            "learning_rate": 0.1,
            "max_depth": w.max_depth or -1,
            "num_leaves": w.max_leaves or 2**w.max_depth,
            "min_data_in_leaf": 1,
            "min_sum_hessian_in_leaf": 1,
            "lambda_l2": 1,
            "verbose": -1,
        } | dict(w.settings)

    def bin(self, X: Any, y: Any) -> Any:
        return self.module.Dataset(X, y, params=self.params).construct()

    def train(self, binned: Any) -> Any:
        return self.module.train(self.params, binned, self.workload.rounds)

    def predict(self, model: Any, X: Any) -> Any:
        return model.predict(X)


class Falcata(LightGBM):
    """A CUDA fork of LightGBM, with its low-bit gradients. It takes its table from the host."""

    name = "falcata"
    devices = ("gpu",)
    predicts_on = ("cpu",)

    @property
    def params(self) -> dict[str, Any]:
        return super().params | {"device_type": "cuda", "quant_mode": "stochastic"}

    def adopt(self, array: Any) -> Any:
        return to_numpy(array)


class Bonsai(Library):
    name = "bonsai"
    predicts_on = ("cpu",)

    def bin(self, X: Any, y: Any) -> Any:
        return self.module.Dataset(X, y)

    def train(self, binned: Any) -> Any:
        w = self.workload
        params = {
            "booster.n_iters": w.rounds,
            "booster.learning_rate": 0.1,
            "tree.max_depth": w.max_depth or 64,
            "tree.max_leaves": w.max_leaves or 2**w.max_depth,
            "tree.min_data_in_leaf": 1,
            "dispatch.grower_name": ("cuda_" if self.device == "gpu" else "")
            + ("leafwise" if w.max_leaves else "depthwise"),
            "dispatch.objective_name": {"reg": "mse", "bin": "logloss", "mul": "softmax"}[w.objective[:3]],
        }
        return self.module.train(params | ({"objective.n_classes": w.classes} if w.classes else {}), binned)

    def predict(self, model: Any, X: Any) -> Any:
        return (model.predict if self.workload.objective.startswith("reg") else model.predict_proba)(to_numpy(X))


class CatBoost(Library):
    """It takes its table from the host."""

    name = "catboost"
    predicts_on = ("cpu",)

    def adopt(self, array: Any) -> Any:
        return to_numpy(array)

    def bin(self, X: Any, y: Any) -> Any:
        pool = self.module.Pool(X, y)
        pool.quantize(border_count=254, task_type=self.device.upper())
        return pool

    def train(self, binned: Any) -> Any:
        w = self.workload
        params = {
            "loss_function": {"reg": "RMSE", "bin": "Logloss", "mul": "MultiClass"}[w.objective[:3]],
            "iterations": w.rounds,
            "learning_rate": 0.1,
            "depth": w.max_depth or 16,
            "l2_leaf_reg": 1,
            "score_function": "L2",
            "bootstrap_type": "No",
            "random_strength": 0,
            "leaf_estimation_iterations": 1,
            "task_type": self.device.upper(),
            "logging_level": "Silent",
            "allow_writing_files": False,
        }
        policy = {"grow_policy": "Lossguide", "max_leaves": w.max_leaves}
        return self.module.CatBoost(params | (policy if w.max_leaves else {"grow_policy": "Depthwise"})).fit(binned)

    def predict(self, model: Any, X: Any) -> Any:
        is_regression = self.workload.objective.startswith("reg")
        return model.predict(X, prediction_type="RawFormulaVal" if is_regression else "Probability")


LIBRARIES = {library.name: library for library in (Jboost, XGBoost, LightGBM, Falcata, Bonsai, CatBoost)}


def installed(device: str) -> list[str]:
    return [name for name, library in LIBRARIES.items() if device in library.devices and importlib.util.find_spec(name)]
